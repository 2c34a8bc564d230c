//! Calls from a DataNode to each NameNode, one at a time on one connection.
//!
//! On every new connection a DataNode registers, and then sends a full report between heartbeats.
//! After any error it starts again on a new connection.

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

    /// Sent every second, and again at once after a reply that was full.
    pub struct Heartbeat {
        pub devices: Vec<DeviceUsage>,
        /// The replicas that are being written.
        pub load: u32,
    }

    /// Deletes the replica of `block`, unless its stamp is later than `max_stamp`.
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
        pub replicas: Vec<Replica>,
        pub removed: Vec<BlockId>,
    }

    /// At most `MAX_REPORT_BATCH` replicas that fail their checksums, or lie on a failed device. It
    /// follows each `BlockReport` that names such a replica.
    pub struct DamageReport {
        pub replicas: Vec<Replica>,
    }
}
