//! Mutations: as they arrive, as they are logged, and as they are answered.

use std::net::IpAddr;

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, InodeId, NodeId, Result, SessionId, Stamp, codec};
use ringfs_rpc::Outbox;
use ringfs_rpc::cache::{Edit, EditCache};
use ringfs_rpc::inspect::ReleaseKept;
use ringfs_rpc::name::{
    AbandonBlock, AddBlock, Append, Complete, Concat, Create, Delete, EndSession, LocatedBlock,
    Mkdir, Mutation, Once, Opened, RecoverLease, Release, Rename, ReserveStamp, SetAttributes,
    Ticket, Truncate, UpdateBlock,
};
use ringfs_rpc::policy::SetPolicy;
use ringfs_rpc::roster::{EditAllowList, SetDuty};
use rkyv::{Archive, Deserialize, Serialize};

use super::{Caller, hadoop};

macro_rules! requests {
    ($($name:ident),*) => {
        /// Any mutation. The position of a variant is its code in the log, so only append.
        #[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
        pub enum Request {
            Hadoop(Box<hadoop::Call>),
            $($name($name)),*
        }

        impl Request {
            /// Decodes the body of a frame, or gives `None` if the opcode is not a mutation's.
            pub fn decode(opcode: u16, body: &[u8]) -> Option<Result<(Ticket, Self)>> {
                match opcode {
                    $(<$name as Mutation>::OPCODE => Some(
                        codec::decode::<Once<$name>>(body).map(|once| (once.ticket, once.call.into()))
                    ),)*
                    _ => None,
                }
            }
        }

        $(impl From<$name> for Request {
            fn from(call: $name) -> Self {
                Self::$name(call)
            }
        })*

        impl Reply {
            /// Queues the answer to request `id`, which had `opcode`.
            pub fn queue<B: AsRef<[u8]>>(
                outcome: Result<Self>,
                opcode: u16,
                id: u32,
                outbox: &mut Outbox<B>,
            ) {
                match opcode {
                    $(<$name as Mutation>::OPCODE => {
                        outbox.reply::<Once<$name>>(id, outcome.and_then(TryInto::try_into));
                    })*
                    _ => unreachable!("{opcode:#x} is not the opcode of a mutation"),
                }
            }
        }
    };
}

requests!(
    Mkdir,
    Rename,
    Delete,
    SetAttributes,
    Concat,
    Truncate,
    RecoverLease,
    Create,
    Append,
    AddBlock,
    AbandonBlock,
    ReserveStamp,
    UpdateBlock,
    Complete,
    Release,
    EndSession,
    SetDuty,
    EditAllowList,
    ReleaseKept,
    SetPolicy,
    EditCache
);

impl Request {
    /// The log's reserve is for the other calls, which free space or close what is open already.
    pub fn takes_space(&self) -> bool {
        use hadoop::Request::*;
        let adds = |edit: &Edit| !matches!(edit, Edit::RemovePool(_) | Edit::RemoveDirective(_));
        match self {
            Self::EditCache(call) => adds(&call.0),
            Self::Hadoop(call) if matches!(&call.request, Cache(call) if adds(&call.0)) => true,
            Self::Hadoop(call) => matches!(
                call.request,
                Mkdir(_)
                    | Create(_)
                    | Append { .. }
                    | AddBlock { .. }
                    | Move { .. }
                    | Rename { .. }
                    | Concat(_)
                    | SetAttributes(_)
                    | SetReplication { .. }
                    | SetPolicy(_)
            ),
            Self::Mkdir(_) | Self::Create(_) | Self::Append(_) | Self::AddBlock(_) => true,
            Self::Rename(_) | Self::Concat(_) | Self::SetAttributes(_) | Self::SetPolicy(_) => true,
            _ => false,
        }
    }
}

/// One mutation of one user.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Call {
    pub caller: Caller,
    /// Of a call of Hadoop's, only the session counts.
    pub ticket: Ticket,
    pub request: Request,
}

/// The reply to any mutation. `try_into` gives the reply type of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    Opened(Opened),
    Block(LocatedBlock),
    Stamp(Stamp),
    Number(u64),
    /// For Hadoop's clients only, as the next is.
    Declined,
    Started(Box<hadoop::Started>),
}

macro_rules! replies {
    ($($type:ty: $pattern:pat => $value:expr;)*) => {$(
        impl TryFrom<Reply> for $type {
            type Error = ringfs_core::Error;

            fn try_from(reply: Reply) -> Result<Self> {
                match reply {
                    $pattern => Ok($value),
                    _ => Err(ringfs_core::error!(Protocol, "the ticket belongs to another call")),
                }
            }
        }
    )*};
}

replies! {
    (): Reply::Done => ();
    Opened: Reply::Opened(opened) => opened;
    LocatedBlock: Reply::Block(block) => block;
    Stamp: Reply::Stamp(stamp) => stamp;
    u64: Reply::Number(number) => number;
}

/// One record of the log. Its encoding is version [`Command::VERSION`].
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Command {
    pub(super) time_ms: u64,
    pub(super) op: Op,
}

impl Command {
    pub const VERSION: u8 = 5;
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every command is a call")]
pub(super) enum Op {
    Call {
        call: Call,
        plan: Plan,
    },
    /// Names the superuser and gives it the root, once.
    Found {
        superuser: String,
    },
    /// Revokes a session's leases, and with `forget` ends it, unless it has made a call since its
    /// count was `calls`.
    Expire {
        session: SessionId,
        calls: u64,
        forget: bool,
    },
    /// Starts another attempt at recovery, with two new stamps, unless `lease` has ended.
    Recover {
        file: InodeId,
        lease: u64,
    },
    Close(Sealed),
    /// Frees one slice of what was deleted.
    Reclaim,
}

/// Ends the attempt at recovery that fenced with `fence`. A `len` of zero drops the block.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub(super) struct Sealed {
    pub file: InodeId,
    pub lease: u64,
    pub fence: Stamp,
    pub len: u64,
    pub nodes: Vec<NodeId>,
}

/// What the leader decided from knowledge that other members lack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub(super) struct Plan {
    /// The chain of a new block, or the holders of `block`.
    pub nodes: Vec<NodeId>,
    /// The class that a new block should get on each of `nodes`.
    pub classes: Vec<Class>,
    /// The closed block that the call reopens.
    pub block: Option<(BlockId, Stamp)>,
    /// A lease on the file that is past its soft limit.
    pub expired_lease: Option<u64>,
    /// If a new block has no nodes, it is because their disks are full.
    pub disks_full: bool,
    /// The DataNodes that can take a block, counted to one past the highest replication.
    pub usable: u8,
    /// Where a client of Hadoop's calls from.
    pub host: Option<IpAddr>,
    /// The superuser, if the log may not have named one yet.
    pub founder: Option<String>,
    /// What the other directives of a cache pool need.
    pub pool_bytes: u64,
    /// The checksum of the allow-list against which an edit of it was judged.
    pub allow_list: u32,
}
