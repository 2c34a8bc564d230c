//! The NameNode's own calls, to a scripted DataNode.

use std::io::IoSlice;

use ringfs_client::CreateOptions;
use ringfs_core::tiers::Class;
use ringfs_core::{NodeId, Replica, ReplicaState, codec};
use ringfs_rpc::data::{Fence, Seal};
use ringfs_rpc::node::{DeviceUsage, Heartbeat, Register};
use ringfs_rpc::{Call, Hello, Inbox, Outbox, Role};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::harness::{CLUSTER, Cluster};

const NODE: NodeId = NodeId(7);
const FLUSHED_BYTES: u64 = 1234;

/// Claims to hold `FLUSHED_BYTES` of any block, and gives the length that it is told to seal.
async fn datanode(listener: TcpListener) -> u64 {
    let (mut socket, _) = listener.accept().await.unwrap();
    let mut inbox = Inbox::default();
    loop {
        let Some((header, body)) = inbox.frame().unwrap() else {
            let count = socket.read(inbox.space()).await.unwrap();
            assert_ne!(count, 0);
            inbox.filled(count);
            continue;
        };
        let (mut outbox, mut sealed) = (Outbox::<Vec<u8>>::default(), None);
        match header.opcode {
            Hello::OPCODE => {
                let hello: Hello = codec::decode(body).unwrap();
                outbox.reply::<Hello>(header.id, hello.admit(CLUSTER, Some(NODE), 1));
            }
            Fence::OPCODE => {
                let Fence { block, stamp, .. } = codec::decode(body).unwrap();
                let replica =
                    Replica { block, stamp, len: FLUSHED_BYTES, state: ReplicaState::Interrupted };
                outbox.reply::<Fence>(header.id, Ok(Some(replica)));
            }
            _ => {
                sealed = Some(codec::decode::<Seal>(body).unwrap().len);
                outbox.reply::<Seal>(header.id, Ok(()));
            }
        }
        socket.write_all(&outbox.gather(&mut [IoSlice::new(&[])])[0]).await.unwrap();
        if let Some(len) = sealed {
            return len;
        }
    }
}

#[tokio::test]
async fn recovering_a_lease_fences_and_seals_before_it_is_answered() {
    let cluster = Cluster::create(1);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (capacity_bytes, free_bytes) = (1 << 40, 1 << 40);
    let path = "/disk".into();
    let device = DeviceUsage {
        path,
        class: Class::Ssd,
        capacity_bytes,
        used_bytes: 0,
        free_bytes,
        replicas: 0,
        failed: false,
    };
    let status = Heartbeat { devices: vec![device], ..Default::default() };
    let address = listener.local_addr().unwrap().to_string();
    let register = Register { address, rack: "/rack".into(), shards: 1, pid: 1, status };
    cluster.dial(0, Role::DataNode(NODE)).await.call(&register).await.unwrap();

    let client = cluster.client().await;
    let _writer = client.create("/file", &CreateOptions::default()).await.unwrap();
    let (sealed, recovered) = tokio::join!(datanode(listener), client.recover_lease("/file"));
    recovered.unwrap();
    let file = client.stat("/file").await.unwrap().attributes;
    assert_eq!((sealed, file.len, file.is_open), (FLUSHED_BYTES, FLUSHED_BYTES, false));
}
