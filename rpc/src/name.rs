//! Calls from a client to a NameNode. Times are milliseconds since 1970.

use ringfs_core::codec::Message;
use ringfs_core::tiers::{Class, Policy};
use ringfs_core::{BlockId, ClusterId, InodeId, NodeId, SessionId, Stamp};

use crate::data::NodeAddress;
use crate::node::{DeviceUsage, MemoryUsage};
use crate::{Call, calls, messages, mutations};

calls! {
    0x0101 => Stat => Status;
    0x0102 => List => Listing;
    0x0103 => Locate => Located;
    0x0104 => Summarize => Summary;
    0x0105 => Report => ClusterReport;
    0x0106 => RenewLeases => Vec<Advice>;
    0x0107 => ReportCorrupt => ();
    0x0108 => Checkpoint => ();
}

/// A change to the namespace. It travels inside [`Once`].
pub trait Mutation: Message {
    const OPCODE: u16;
    type Reply: Message;
}

mutations! {
    0x0140 => Mkdir => ();
    0x0141 => Rename => ();
    0x0142 => Delete => ();
    0x0143 => SetAttributes => ();
    0x0144 => Concat => ();
    0x0145 => Truncate => ();
    0x0146 => RecoverLease => ();
    0x0147 => Create => Opened;
    0x0148 => Append => Opened;
    0x0149 => AddBlock => LocatedBlock;
    0x014a => AbandonBlock => ();
    0x014b => ReserveStamp => Stamp;
    0x014c => UpdateBlock => ();
    0x014d => Complete => ();
    0x014e => Release => ();
    0x014f => EndSession => ();
}

impl<M: Mutation> Call for Once<M>
where
    Self: Message,
{
    const OPCODE: u16 = M::OPCODE;
    type Reply = M::Reply;
}

messages! {
    /// Names one mutation of one client, so that a retry gets the first answer again.
    #[derive(Copy)]
    pub struct Ticket {
        pub session: SessionId,
        /// Counts from 0. Calls may arrive in any order.
        pub sequence: u64,
        /// The client will never again send or await a sequence below this. A late copy of one
        /// must not be applied.
        pub settled: u64,
    }

    pub struct Once<M> {
        pub ticket: Ticket,
        pub call: M,
    }

    /// The fixed-size facts about a file or a directory.
    #[derive(Copy, serde::Serialize)]
    pub struct Attributes {
        pub id: InodeId,
        pub is_dir: bool,
        /// A writer holds its lease, so it may be longer than `len`.
        pub is_open: bool,
        /// Its own storage policy, or the one that it inherits.
        pub policy: Option<Policy>,
        /// The bytes in a file that the NameNode knows of. Zero for a directory.
        pub len: u64,
        /// The entries of a directory.
        pub children: u64,
        /// The replicas that are wanted, which a small cluster may not have.
        pub replication: u8,
        pub block_size: u64,
        /// The permission bits, and the sticky bit.
        pub mode: u16,
        pub modified_ms: u64,
        pub accessed_ms: u64,
    }

    /// A file or a directory.
    #[derive(serde::Serialize)]
    pub struct Status {
        #[serde(flatten)]
        pub attributes: Attributes,
        pub owner: String,
        pub group: String,
    }

    pub struct Stat {
        pub path: String,
    }

    /// Asks for the entries of a directory that follow `after`, in signed-byte order of name.
    pub struct List {
        pub path: String,
        /// Empty for the first page.
        pub after: String,
        /// Capped at `MAX_LIST_PAGE`.
        pub limit: u32,
    }

    pub struct ListEntry {
        pub name: String,
        pub attributes: Attributes,
        /// Positions in the page's `principals`.
        pub owner: u16,
        pub group: u16,
    }

    pub struct Listing {
        pub entries: Vec<ListEntry>,
        pub principals: Vec<String>,
        pub more: bool,
    }

    pub enum Target {
        Path(String),
        /// Follows the file through renames.
        Id(InodeId),
    }

    /// Asks for a file's blocks, from the one that holds `offset`.
    pub struct Locate {
        pub file: Target,
        pub offset: u64,
        /// Capped at `MAX_LOCATE_BLOCKS`.
        pub limit: u32,
    }

    /// A block, and where it is.
    #[derive(serde::Serialize)]
    pub struct LocatedBlock {
        pub id: BlockId,
        pub stamp: Stamp,
        /// Its position in the file.
        pub offset: u64,
        /// Of an open block, the bytes that the NameNode knows to be flushed.
        pub len: u64,
        /// Best first. For a writer, the chain.
        pub nodes: Vec<NodeAddress>,
        /// The class of the replica on each of `nodes`. For a new block, the one that it should get.
        pub classes: Vec<Class>,
        /// Those of `nodes` that are told to keep the block in memory, and have it there.
        pub cached: Vec<NodeId>,
    }

    pub struct Located {
        pub attributes: Attributes,
        /// Closed blocks only.
        pub blocks: Vec<LocatedBlock>,
        /// The block that is being written, whatever the offset. Its DataNodes know its length.
        pub open_block: Option<LocatedBlock>,
        /// Its writer is one of Hadoop's, which may have flushed to it while its `len` is still zero.
        pub has_hadoop_writer: bool,
    }

    pub struct Summarize {
        pub path: String,
    }

    /// The totals of a subtree, its root included.
    #[derive(Copy, Default, serde::Serialize)]
    pub struct Summary {
        pub files: u64,
        pub directories: u64,
        pub bytes: u64,
        /// Each file's bytes, times its wanted replication.
        pub replicated_bytes: u64,
    }

    pub struct Report;

    /// A NameNode.
    #[derive(serde::Serialize)]
    pub struct MemberReport {
        pub id: u64,
        pub address: String,
        pub is_leader: bool,
        /// A new member votes once it has caught up.
        pub is_voter: bool,
        /// The log entries that it lacks, if the leader knows.
        pub lag: Option<u64>,
    }

    /// A DataNode.
    #[derive(serde::Serialize)]
    pub struct NodeReport {
        pub id: NodeId,
        pub address: String,
        pub rack: String,
        pub is_live: bool,
        /// `None` if it has not been heard since this NameNode started.
        pub silent_ms: Option<u64>,
        pub shards: u16,
        pub pid: u32,
        pub devices: Vec<DeviceUsage>,
        pub memory: MemoryUsage,
    }

    /// The state of the cluster, as its leader sees it.
    #[derive(serde::Serialize)]
    pub struct ClusterReport {
        pub cluster: ClusterId,
        /// Of the leader.
        pub pid: u32,
        pub namenodes: Vec<MemberReport>,
        pub datanodes: Vec<NodeReport>,
        pub default_replication: u8,
        pub totals: Summary,
        pub open_files: u64,
        pub blocks: u64,
        /// Closed blocks with some known replicas, but fewer than their file wants.
        pub under_replicated_blocks: u64,
        /// Closed blocks with no known good replica.
        pub missing_blocks: u64,
        pub corrupt_replicas: u64,
    }

    /// Keeps all the leases of a session. Any mutation does too.
    pub struct RenewLeases {
        pub session: SessionId,
    }

    /// Asks a writer to end its open block, so that its next one gets a better chain.
    pub struct Advice {
        pub file: InodeId,
        pub block: BlockId,
        /// A node of the chain is being drained, retired or taken into maintenance, and another
        /// node can take a block.
        pub must_leave: bool,
        /// If the chain has fewer live nodes than the file wants: a few nodes outside it that could
        /// take a block.
        pub spares: Vec<NodeId>,
    }

    /// A reader found that a replica fails its checksum.
    pub struct ReportCorrupt {
        pub block: BlockId,
        pub stamp: Stamp,
        pub node: NodeId,
    }

    /// Makes the NameNode that receives it write a checkpoint, and is answered when that is durable.
    pub struct Checkpoint;

    pub struct Mkdir {
        pub path: String,
        pub mode: u16,
        /// Creates missing parents, and accepts a directory that exists.
        pub parents: bool,
    }

    /// Gives `from` the exact name `to`, atomically.
    pub struct Rename {
        pub from: String,
        pub to: String,
        /// Lets a file replace a file, and a directory an empty directory.
        pub overwrite: bool,
    }

    pub struct Delete {
        pub path: String,
        pub recursive: bool,
    }

    /// The attributes to change. `None` leaves one as it is.
    #[derive(Default)]
    pub struct Changes {
        pub owner: Option<String>,
        pub group: Option<String>,
        pub mode: Option<u16>,
        pub modified_ms: Option<u64>,
        pub accessed_ms: Option<u64>,
        /// For files only.
        pub replication: Option<u8>,
    }

    pub struct SetAttributes {
        pub path: String,
        pub changes: Changes,
    }

    /// Moves the blocks of `sources` to the end of `target`, and removes their names.
    pub struct Concat {
        pub target: String,
        pub sources: Vec<String>,
    }

    /// Answered when the file is closed at its new length.
    pub struct Truncate {
        pub path: String,
        pub len: u64,
    }

    /// Takes a file from its writer. Answered when the file is closed, with every flushed byte.
    pub struct RecoverLease {
        pub path: String,
    }

    /// How far a `Create` goes.
    #[derive(Copy)]
    pub enum Start {
        /// The file is created empty and closed.
        Closed,
        /// It is left open with no block.
        Open,
        /// It is left open, with its first block placed if any DataNode can take one.
        WithBlock,
    }

    pub struct Create {
        pub path: String,
        pub mode: u16,
        /// `None` takes the cluster's default.
        pub replication: Option<u8>,
        pub block_size: Option<u64>,
        /// Replaces a file, unless a live writer holds it.
        pub overwrite: bool,
        pub parents: bool,
        pub start: Start,
    }

    pub struct Append {
        pub path: String,
    }

    /// One opening of one file for writing. It works through renames, until the lease is lost.
    #[derive(Copy)]
    pub struct Handle {
        pub file: InodeId,
        pub lease: u64,
    }

    pub struct Opened {
        pub handle: Handle,
        pub len: u64,
        pub block_size: u64,
        /// The open block: a new one with no bytes, or a short last block that was reopened.
        /// To add to the latter takes `ReserveStamp`, `Stage::Resume` and `UpdateBlock`.
        pub block: Option<LocatedBlock>,
        /// Renew within a third of this.
        pub lease_ms: u64,
    }

    /// What a writer knows of its open block: `nodes` have acknowledged `len` bytes under `stamp`.
    pub struct Written {
        pub block: BlockId,
        pub stamp: Stamp,
        pub len: u64,
        pub nodes: Vec<NodeId>,
    }

    /// Closes the open block as `previous` describes it, if there is one, and places another.
    /// If none can be placed, nothing changes.
    pub struct AddBlock {
        pub handle: Handle,
        pub previous: Option<Written>,
        pub exclude: Vec<NodeId>,
    }

    /// Drops an open block of which the NameNode knows no bytes.
    pub struct AbandonBlock {
        pub handle: Handle,
        pub block: BlockId,
    }

    /// Gives a stamp later than any that the open block has had. The block keeps its own.
    pub struct ReserveStamp {
        pub handle: Handle,
        pub block: BlockId,
    }

    /// Records the open block's stamp, chain and flushed length. A writer sends it after a
    /// `Resume`, before any data; and after the first flush of a block, before that flush returns,
    /// which proves that no recovery began while the replicas did not exist yet.
    pub struct UpdateBlock {
        pub handle: Handle,
        pub written: Written,
    }

    /// Closes the file. `last` describes the open block, which is finalized on its nodes. With
    /// `None`, an open block that the writer never touched is dropped if it is new, and otherwise
    /// closed as it was.
    pub struct Complete {
        pub handle: Handle,
        pub last: Option<Written>,
    }

    /// Gives up a file that cannot be completed. The NameNode recovers it in the background.
    pub struct Release {
        pub handle: Handle,
    }

    /// Lets the NameNode forget a session's answers, and releases its files.
    pub struct EndSession;
}
