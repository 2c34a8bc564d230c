//! The mutations of Hadoop's `ClientProtocol`.

use ringfs_core::tiers::Policy;
use ringfs_core::{BlockId, NodeId, SessionId, Stamp};
use ringfs_rpc::cache::EditCache;
use ringfs_rpc::name::{
    Concat, Delete, LocatedBlock, Mkdir, RecoverLease, SetAttributes, Status, Target, Ticket,
    Truncate,
};
use ringfs_rpc::policy::SetPolicy;
use rkyv::{Archive, Deserialize, Serialize};

use crate::state::{self, Caller};

/// Names one call of one client. A retry repeats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct RetryId {
    pub client: [u8; 16],
    pub call: i32,
}

/// A block, as its writer names it. `len` is what all its DataNodes have acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Acked {
    pub block: BlockId,
    pub stamp: Stamp,
    pub len: u64,
}

/// The arguments of `create`.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Create {
    pub path: String,
    pub mode: u16,
    pub replication: u32,
    pub block_size: u64,
    /// Without it, the file must exist.
    pub create: bool,
    pub overwrite: bool,
    pub parents: bool,
    /// The file's own, in place of the one that it would inherit.
    pub policy: Option<Policy>,
}

/// Unless a variant names another, the reply is `Reply::Done`, which is `true`, or
/// `Reply::Declined`, which is `false`. The position of a variant is its code in the log.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Request {
    Mkdir(Mkdir),
    /// `rename`, which moves into `to` if that is a directory.
    Move {
        from: String,
        to: String,
    },
    /// `rename2`.
    Rename {
        from: String,
        to: String,
        overwrite: bool,
        to_trash: bool,
    },
    Delete(Delete),
    /// `setPermission`, `setOwner` and `setTimes`.
    SetAttributes(SetAttributes),
    SetReplication {
        path: String,
        replication: u32,
    },
    Concat(Concat),
    /// Answered when the file is closed again.
    Truncate(Truncate),
    /// Answered when the file is closed. After `NoReplicas`, the recovery goes on.
    RecoverLease(RecoverLease),
    /// Gives `Reply::Started`.
    Create(Create),
    /// Gives `Reply::Started`.
    Append {
        path: String,
        new_block: bool,
    },
    /// Gives `Reply::Block`.
    AddBlock {
        file: Target,
        previous: Option<Acked>,
        exclude: Vec<NodeId>,
    },
    AbandonBlock {
        file: Target,
        block: BlockId,
    },
    /// `fsync`. A `len` of zero says nothing of the open block.
    Sync {
        file: Target,
        len: u64,
    },
    /// `updateBlockForPipeline`. Gives `Reply::Stamp`.
    ReserveStamp {
        block: BlockId,
    },
    UpdatePipeline {
        block: Acked,
        nodes: Vec<NodeId>,
    },
    Complete {
        file: Target,
        last: Option<Acked>,
    },
    SetSafeMode(bool),
    /// Gives `Reply::Number`.
    Cache(EditCache),
    /// `setStoragePolicy` and `unsetStoragePolicy`.
    SetPolicy(SetPolicy),
}

/// One mutation of one client.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Call {
    /// The name that holds leases. It is empty if the call carries none.
    pub client: String,
    /// `None` if the client sent no id.
    pub retry: Option<RetryId>,
    pub request: Request,
}

impl Call {
    /// The call to prepare.
    pub fn by(self, caller: Caller) -> state::Call {
        let ticket = Ticket { session: session(&self.client), sequence: 0, settled: 0 };
        state::Call { caller, ticket, request: state::Request::Hadoop(Box::new(self)) }
    }
}

/// The session that holds the leases of a client name: its FNV-1a hash. The log depends on it.
pub fn session(client: &str) -> SessionId {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    SessionId(client.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// The reply to `create` and `append`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Started {
    /// Its replication is at most 2 if no DataNode is spare. From 3 on, Java's writer gives up
    /// unless it gets a replacement for each node that it lacks.
    pub status: Status,
    /// The last block if it was reopened, and for `new_block` the last block without its nodes.
    pub block: Option<LocatedBlock>,
}
