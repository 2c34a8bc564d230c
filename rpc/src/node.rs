//! Calls from a DataNode to each NameNode, one at a time on one connection.
//!
//! On every new connection a DataNode registers, and then sends a full report between heartbeats.
//! After any error it starts again on a new connection.

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, LeaderId, Replica, Stamp};

use crate::{calls, messages};

calls! {
    0x0201 => Register => ();
    0x0202 => Heartbeat => Orders;
    0x0203 => BlockReport => ();
    0x0204 => DamageReport => ();
}

messages! {
    #[derive(serde::Serialize)]
    pub struct DeviceUsage {
        pub path: String,
        /// Never `Memory`.
        pub class: Class,
        pub capacity_bytes: u64,
        pub used_bytes: u64,
        /// What new blocks can still take.
        pub free_bytes: u64,
        pub replicas: u64,
        pub failed: bool,
    }

    /// The node is the one that the connection's `Hello` named.
    pub struct Register {
        pub address: String,
        pub rack: String,
        pub shards: u16,
        pub pid: u32,
        pub status: Heartbeat,
    }

    /// A node's memory tier. The counts of reads are since the node started.
    #[derive(Copy, Default, serde::Serialize)]
    pub struct MemoryUsage {
        pub budget_bytes: u64,
        pub held_bytes: u64,
        /// A part of `held_bytes`.
        pub pinned_bytes: u64,
        pub hits: u64,
        pub misses: u64,
        pub hit_bytes: u64,
        pub miss_bytes: u64,
    }

    /// Clients' reads of one block on one node, during one `HEAT_PERIOD`.
    #[derive(Copy)]
    pub struct Heat {
        pub block: BlockId,
        pub reads: u32,
        pub bytes: u64,
        /// The parts of these that the memory tier served.
        pub memory_reads: u32,
        pub memory_bytes: u64,
    }

    /// Sent every second, and again at once after a reply that was full.
    #[derive(Default)]
    pub struct Heartbeat {
        pub devices: Vec<DeviceUsage>,
        /// The replicas that are being written.
        pub load: u32,
        pub memory: MemoryUsage,
        /// The hottest blocks of a period that has ended, at most `MAX_HEAT_BLOCKS`. A connection
        /// carries each read at most once, so the counts can be added up.
        pub heat: Vec<Heat>,
    }

    /// Deletes the replica of `block`, unless its stamp is later than `max_stamp`. Whether or not
    /// the node obeys, it then reports the block.
    #[derive(Copy)]
    pub struct Deletion {
        pub block: BlockId,
        pub max_stamp: Stamp,
    }

    pub struct Orders {
        /// `None` from a follower. A DataNode obeys no leader older than the latest that it has seen.
        pub leader: Option<LeaderId>,
        pub delete: Vec<Deletion>,
    }

    #[derive(Copy)]
    pub enum ReportPart {
        /// What changed since the last one. These also come between the parts of a full report.
        Changes,
        /// A part of the list of all replicas. One that changes meanwhile may be missing from the
        /// list, and is then in a later `Changes`.
        Full { first: bool, last: bool },
    }

    /// Durable facts about at most `MAX_REPORT_BATCH` replicas. A block appears once.
    pub struct BlockReport {
        pub part: ReportPart,
        /// Each with the class of its device.
        pub replicas: Vec<(Replica, Class)>,
        pub removed: Vec<BlockId>,
    }

    /// At most `MAX_REPORT_BATCH` replicas that fail their checksums, or lie on a failed device. It
    /// follows each `BlockReport` that names such a replica.
    pub struct DamageReport {
        pub replicas: Vec<Replica>,
    }
}

impl std::ops::AddAssign for MemoryUsage {
    fn add_assign(&mut self, other: Self) {
        self.budget_bytes += other.budget_bytes;
        self.held_bytes += other.held_bytes;
        self.pinned_bytes += other.pinned_bytes;
        self.hits += other.hits;
        self.misses += other.misses;
        self.hit_bytes += other.hit_bytes;
        self.miss_bytes += other.miss_bytes;
    }
}
