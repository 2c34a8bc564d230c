//! Calls with which the leader makes, checks and removes replicas of closed blocks.
//!
//! Any of them may be lost, repeated, or arrive late. A DataNode refuses one with `NotLeader` if it
//! has seen a later leader, and records the leader durably before it answers. It refuses a
//! [`Discard`] with `Busy` if it has taken a [`Fetch`] or a [`Vouch`] for that block with a later
//! [`Authority`], or one for any block before a restart or very many orders ago. So a replica that
//! was fetched or vouched for outlives every earlier order.
//!
//! A [`Fetch`], a [`Vouch`] or a [`Move`] gives way to clients, and so may take minutes.

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, LeaderId, Stamp};

use crate::data::{Cells, NodeAddress, Read};
use crate::{calls, messages};

calls! {
    0x0310 => Fetch => ();
    0x0311 => Lend => Cells;
    0x0312 => Vouch => Finding;
    0x0313 => Discard => ();
    0x0314 => BalanceDisks => u64;
    0x0315 => Move => ();
}

messages! {
    /// Places an order among all orders of all leaders.
    #[derive(Copy, PartialOrd, Ord)]
    pub struct Authority {
        pub leader: LeaderId,
        /// Rises with each order of that leader.
        pub serial: u64,
    }

    /// A closed block, as the leader knows it.
    #[derive(Copy)]
    pub struct ClosedBlock {
        pub id: BlockId,
        pub stamp: Stamp,
        pub len: u64,
    }

    /// Makes the node hold a verified, finalized and synced replica.
    ///
    /// Each cell comes from the first of `sources` that has it undamaged, or from the node's own
    /// replica of the same stamp. The copy replaces the node's replica in one step, and only when it
    /// is complete. The call is refused with `Busy` if that replica has a later stamp, or the same
    /// stamp and either more bytes or a writer. It fails with `Corrupt` if no copy of a cell is good.
    pub struct Fetch {
        pub authority: Authority,
        pub block: ClosedBlock,
        pub sources: Vec<NodeAddress>,
        /// Where a new copy goes, if that class has room. An intact replica stays where it is.
        pub class: Option<Class>,
    }

    /// Moves the node's replica to a device of exactly this class, unless it is on one. The copy is
    /// synced, read back and verified before its source goes, and the change is reported at once.
    ///
    /// It fails with `NoSpace` if the class is absent or full, with `MissingReplica` if the node has
    /// no such closed replica, and with `Corrupt` if either copy is bad. The source then stays.
    #[derive(Copy)]
    pub struct Move {
        pub authority: Authority,
        pub block: ClosedBlock,
        pub class: Class,
    }

    /// A read for a [`Fetch`], which gives way to clients. The replica must be finalized, with
    /// exactly this stamp. The reply may end early, after at least one cell.
    #[derive(Copy)]
    pub struct Lend {
        pub read: Read,
    }

    /// Reads a whole replica from its device, and verifies it.
    #[derive(Copy)]
    pub struct Vouch {
        pub authority: Authority,
        pub block: ClosedBlock,
    }

    #[derive(Copy)]
    pub enum Finding {
        /// It is finalized and synced with this stamp and length, on a working device.
        Intact,
        /// It fails its checksums, is incomplete, or lies on a failed device.
        Damaged,
        /// The node has no replica, or one of an earlier stamp.
        Absent,
        /// It has been reopened or extended.
        Changed,
    }

    /// Deletes a replica of a block that lives on, durably. It is refused with `Busy` if the replica
    /// has a later stamp, or the same stamp and either more bytes or a writer.
    #[derive(Copy)]
    pub struct Discard {
        pub authority: Authority,
        pub block: ClosedBlock,
    }

    /// For the next 10 s, the node moves replicas between its devices until each is within
    /// `threshold_percent` of their mean fill. The reply comes at once: the bytes left to move.
    #[derive(Copy)]
    pub struct BalanceDisks {
        pub threshold_percent: u8,
    }
}
