//! Memory replicas: the leader's orders, a DataNode's reports, and sharing them with local clients.
//!
//! A memory replica is a verified copy of a closed block. It never counts as a durable replica, and
//! does not outlive its node's process.

use ringfs_core::codec::{self, Message};
use ringfs_core::{BlockId, InodeId, LeaderId};

use crate::data::NodeAddress;
use crate::repair::ClosedBlock;
use crate::{calls, messages};

calls! {
    0x0220 => MemoryReport => MemoryOrders;
    0x0320 => FindSocket => Option<LocalSocket>;
}

/// The most memory replicas that a node holds or loads by order.
pub const MAX_HELD: usize = 1 << 17;
/// The most entries in each list of a report, or of its reply.
pub const MAX_BATCH: usize = 1024;

messages! {
    /// Tells a NameNode of the memory replicas that were ordered. It goes to every member, on the
    /// connection of the heartbeats and after `Register`: each second, and soon after a change.
    pub struct MemoryReport {
        /// The first on this connection. The NameNode forgets what it knew of the node's memory,
        /// and all that the node holds follows in this report and the next ones.
        pub first: bool,
        /// More changes wait, and follow at once.
        pub more: bool,
        /// Now served. Each replaces any earlier entry for its block.
        pub held: Vec<ClosedBlock>,
        /// No longer held, or ordered on this connection and not loaded.
        pub gone: Vec<BlockId>,
        /// What ordered replicas may take in all.
        pub capacity_bytes: u64,
        /// What they take, with those that are being loaded. Each shard has an equal part of the
        /// capacity, so an order can fail before the node is full.
        pub used_bytes: u64,
    }

    /// Orders a memory replica, which stays until it is dropped or outdated. Repeating it is
    /// harmless. It replaces one of another stamp or length.
    pub struct Hold {
        pub block: ClosedBlock,
        /// Where to read it, if the node has no good replica of its own.
        pub sources: Vec<NodeAddress>,
    }

    /// A node with no durable replica learns only from `drop` that a block was reopened, cut or
    /// deleted. It serves no stamp but the one that it holds, and drops such replicas when no
    /// leader has answered for 10 s.
    #[derive(Default)]
    pub struct MemoryOrders {
        /// `None` from a follower, whose orders count for nothing, as do an earlier leader's.
        pub leader: Option<LeaderId>,
        /// Carried out first. It also cancels a load.
        pub drop: Vec<BlockId>,
        pub hold: Vec<Hold>,
    }

    /// Asks a DataNode, on its port, where it shares memory replicas.
    pub struct FindSocket;

    pub struct LocalSocket {
        /// In Linux's abstract namespace. It is drawn at random when the node starts.
        pub name: String,
        /// The node's user. A socket of any other is not the node's.
        pub uid: u32,
    }

    /// Why a caller may read a block. The node checks it with a NameNode.
    pub struct Claim {
        pub user: String,
        pub file: InodeId,
        /// The block's position in the file.
        pub offset: u64,
    }

    /// What a client sends on the local socket, in a [`frame`].
    ///
    /// The node speaks first: one byte, with the descriptor of its *board*, an array of 64-bit words.
    pub enum LocalRequest {
        /// Is answered by a [`LocalReply`], framed in the same way.
        Map { block: ClosedBlock, claim: Claim },
        /// The client has unmapped what one reply with this serial gave it. It has no answer.
        Release { serial: u64 },
    }

    #[derive(Copy)]
    pub enum LocalReply {
        /// Comes with a sealed descriptor of the block's bytes, which the node has verified. They
        /// are current while word `place` of the board is `serial`.
        Granted { place: u32, serial: u64 },
        /// The node has no such memory replica now.
        Absent,
        /// The claim does not hold, or cannot be checked.
        Refused,
    }
}

/// A message on the local socket: its length in two little-endian bytes, and then itself.
pub fn frame(message: &impl Message) -> Vec<u8> {
    let body = codec::encode(message);
    [&(body.len() as u16).to_le_bytes()[..], &body].concat()
}
