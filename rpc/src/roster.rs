//! An operator's calls about DataNodes. All but [`ListRoster`] are for the superuser.

use ringfs_core::NodeId;

use crate::{calls, messages, mutations};

calls! {
    0x0110 => ListRoster => Roster;
    0x0111 => Balance => BalanceProgress;
}

mutations! {
    0x0150 => SetDuty => ();
    0x0151 => EditAllowList => ();
}

messages! {
    /// What the operator wants of a DataNode.
    #[derive(Copy, serde::Serialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Duty {
        Serve,
        /// It takes no new blocks, and those that it has are copied elsewhere.
        Drain,
        /// It takes no new blocks, and may be away until this time. Meanwhile only the blocks that
        /// would otherwise be out of reach, or down to one copy, are repaired.
        Maintenance { until_ms: u64 },
        /// It is gone for good: its blocks are repaired at once, and reports leave it out. A node
        /// that is live can only be retired when it is drained.
        Retire,
    }

    pub struct SetDuty {
        pub node: NodeId,
        pub duty: Duty,
    }

    #[derive(Copy)]
    pub enum ListEdit {
        Set,
        Add,
        /// Refused if an entry is not on the list, or if none would be left.
        Remove,
    }

    /// Only those on the list may register: node ids, IP addresses or `ip:port`. An empty list
    /// allows all.
    pub struct EditAllowList {
        pub edit: ListEdit,
        pub entries: Vec<String>,
    }

    pub struct ListRoster;

    #[derive(serde::Serialize)]
    pub struct RosterEntry {
        pub id: NodeId,
        pub address: String,
        pub is_live: bool,
        pub duty: Duty,
        /// It is drained, or in maintenance, and no block needs it now.
        pub can_stop: bool,
        /// The closed and the open blocks that keep it from that.
        pub closed_blocks_left: u64,
        pub open_blocks_left: u64,
    }

    #[derive(serde::Serialize)]
    pub struct Roster {
        pub nodes: Vec<RosterEntry>,
        pub allow_list: Vec<String>,
        /// Blocks that wait for repair, and those under way.
        pub repairs_queued: u64,
        pub repairs_running: u64,
    }

    /// For the next 10 s, blocks move until each node is within `threshold_percent` of the cluster's
    /// fill, and each device of its node's. The caller repeats it until it is done.
    #[derive(Copy)]
    pub struct Balance {
        pub threshold_percent: u8,
    }

    #[derive(Copy, serde::Serialize)]
    pub struct BalanceProgress {
        pub bytes_left: u64,
        /// Nothing is under way, and no more can move. `bytes_left` may be above zero.
        pub is_done: bool,
    }
}
