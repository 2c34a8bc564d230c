//! The first exchange on every connection.

use ringfs_core::config::check_label;
use ringfs_core::{BlockId, ClusterId, NodeId, Result, ensure};

use crate::{calls, messages};

calls! {
    0x0001 => Hello => Welcome;
}

messages! {
    /// What the caller wants to reach.
    #[derive(Copy)]
    pub enum Service {
        NameNode,
        /// The shard of `node` that owns `block`. It serves its other blocks too.
        DataNode { node: NodeId, block: BlockId },
        /// For calls about the whole of `node`. The first shard takes them.
        AnyShard { node: NodeId },
    }

    /// Who calls.
    pub enum Role {
        User(String),
        DataNode(NodeId),
        NameNode,
    }

    pub struct Hello {
        pub service: Service,
        /// `None` from a client or a new DataNode, which learn it from the reply.
        pub cluster: Option<ClusterId>,
        pub role: Role,
    }

    #[derive(Copy)]
    pub struct Welcome {
        pub cluster: ClusterId,
        /// The shard that has the connection, and their number: 0 and 1 on a NameNode.
        pub shard: u16,
        pub shards: u16,
    }
}

impl Hello {
    /// Decides whether the caller has reached the node that it meant: a NameNode of `cluster` if
    /// `node` is `None`, or else that DataNode.
    pub fn admit(&self, cluster: ClusterId, node: Option<NodeId>, shards: u16) -> Result<Welcome> {
        if let Some(theirs) = self.cluster {
            ensure!(
                theirs == cluster,
                WrongPeer,
                "the caller belongs to cluster {theirs}, but this address serves cluster {cluster}"
            );
        }
        if let Role::User(user) = &self.role {
            check_label("user name", user)?;
        }
        let (wanted, shard) = match self.service {
            Service::NameNode => (None, 0),
            Service::DataNode { node, block } => (Some(node), block.shard(shards)),
            Service::AnyShard { node } => (Some(node), 0),
        };
        let name =
            |node: Option<NodeId>| node.map_or("a NameNode".into(), |id| format!("DataNode {id}"));
        ensure!(
            wanted == node,
            WrongPeer,
            "this address serves {}, not {}",
            name(node),
            name(wanted)
        );
        Ok(Welcome { cluster, shard, shards })
    }
}
