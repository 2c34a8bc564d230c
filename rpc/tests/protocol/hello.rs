//! Who is let in.

use ringfs_core::{BlockId, ClusterId, ErrorKind, NodeId};
use ringfs_rpc::{Hello, Role, Service, Welcome};

const OURS: ClusterId = ClusterId(0xa);
const NODE: NodeId = NodeId(0xb);

fn hello(service: Service) -> Hello {
    Hello { service, cluster: None, role: Role::User("ann".into()) }
}

fn datanode(node: NodeId) -> Hello {
    hello(Service::DataNode { node, block: BlockId::new(1, 1) })
}

#[test]
fn a_namenode_admits_its_own_cluster_and_newcomers() {
    for cluster in [None, Some(OURS)] {
        for role in [Role::User("ann".into()), Role::DataNode(NODE), Role::NameNode] {
            let welcome = Hello { service: Service::NameNode, cluster, role }.admit(OURS, None, 1);
            assert_eq!(welcome, Ok(Welcome { cluster: OURS, shard: 0, shards: 1 }));
        }
    }
}

#[test]
fn a_datanode_names_the_shard_of_the_block() {
    for block in (1..50).map(|sequence| BlockId::new(1, sequence)) {
        let welcome = hello(Service::DataNode { node: NODE, block }).admit(OURS, Some(NODE), 7);
        assert_eq!(welcome, Ok(Welcome { cluster: OURS, shard: block.shard(7), shards: 7 }));
    }
}

#[test]
fn a_refusal_names_what_was_wanted_and_what_was_found() {
    let foreign = Hello { cluster: Some(ClusterId(0xc)), ..datanode(NODE) };
    let cases = [
        (foreign, Some(NODE), ["cluster 000000000000000c", "cluster 000000000000000a"]),
        (datanode(NodeId(0xd)), Some(NODE), ["000000000000000b, not", "000000000000000d"]),
        (datanode(NODE), None, ["serves a NameNode", "not DataNode"]),
        (hello(Service::NameNode), Some(NODE), ["serves DataNode", "not a NameNode"]),
    ];
    for (hello, node, words) in cases {
        let error = hello.admit(OURS, node, 1).unwrap_err();
        assert_eq!(error.kind, ErrorKind::WrongPeer);
        assert!(words.iter().all(|word| error.message.contains(word)), "{error}");
    }
}

#[test]
fn a_user_name_must_be_a_label() {
    let admit = |user: &str| {
        let hello = Hello { role: Role::User(user.into()), ..hello(Service::NameNode) };
        hello.admit(OURS, None, 1).map(drop).map_err(|error| error.kind)
    };
    assert_eq!(admit(&"x".repeat(255)), Ok(()));
    for user in ["", "a\nb", &"x".repeat(256)] {
        assert_eq!(admit(user), Err(ErrorKind::InvalidArgument));
    }
}
