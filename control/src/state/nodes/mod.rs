//! The DataNodes, as this member knows them. Only their duties are in the log.

mod room;
mod sample;
mod standing;

use std::collections::VecDeque;
use std::iter::Sum;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use ringfs_core::config::check_label;
use ringfs_core::limits::MAX_REPORT_BATCH;
use ringfs_core::{BlockId, NodeId, Result, ensure, error};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::inspect::Kept;
use ringfs_rpc::name::NodeReport;
use ringfs_rpc::node::{Deletion, DeviceUsage, Heartbeat, Register};
use ringfs_rpc::roster::Duty;
use rkyv::{Archive, Deserialize, Serialize};

use self::room::{Room, Supply};
pub use self::standing::Standing;

/// A location hint has 14 bits for a node, and one value for none.
pub const MAX_NODES: usize = (1 << 14) - 1;
/// A node that is silent for this long is dead.
pub const DEAD_MS: u64 = 5000;
/// A node sends a full report this often, and each later position a second later.
const RECOUNT_MS: u64 = 6 * 3600 * 1000;
/// A replica that has changed is reported within this time, also during a full report.
pub const CHANGES_LAG_MS: u64 = 3000;
/// A hint has two bits of epoch, and a sweep leaves two epochs in use. With more than four, a wrong
/// hint could pass for a fresh one.
const MAX_UNSWEPT: u8 = 2;
/// The orders that wait for one node. It finds the rest through a full report.
pub const MAX_DELETIONS: usize = 16 * MAX_REPORT_BATCH;

/// What an image keeps of a node.
#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Known {
    pub id: NodeId,
    /// Empty while only the log has named the node.
    pub address: String,
    pub rack: String,
    /// Counts its full reports.
    pub epoch: u8,
    /// Those that have begun since its hints were last swept.
    unswept: u8,
    /// Its replicas do not count. A node that is not heard yet after a start is not dead.
    pub is_dead: bool,
    pub duty: Duty,
}

/// The bytes of some working devices.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    used: f64,
    pub capacity: f64,
}

impl Usage {
    fn of(device: &DeviceUsage) -> Self {
        Self { used: device.used_bytes as f64, capacity: device.capacity_bytes as f64 }
    }

    pub fn fill(self) -> f64 {
        self.used / self.capacity.max(1.0)
    }

    pub fn plus(self, bytes: f64) -> Self {
        Self { used: self.used + bytes, ..self }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let add = |a: Self, b: Self| Self { capacity: a.capacity + b.capacity, ..a.plus(b.used) };
        parts.fold(Self::default(), add)
    }
}

/// How far a node's latest full report has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Census {
    NotBegun,
    Reporting,
    /// From `due_ms` on, the hints that it has not confirmed are wrong.
    Reported {
        due_ms: u64,
    },
    /// The running sweep removes those hints.
    Sweeping,
    Swept,
}

pub struct Node {
    pub known: Known,
    pub ip: Option<IpAddr>,
    shards: u16,
    pid: u32,
    pub status: Heartbeat,
    /// `None` until it registers.
    heard_ms: Option<u64>,
    /// The blocks placed on it since its last heartbeat.
    pub placed: u32,
    pub room: Room,
    pub census: Census,
    deletions: VecDeque<Deletion>,
    /// An order was dropped, so the leader needs a full report.
    pub missed_orders: bool,
    /// From then on its heartbeats are refused, which makes it send a full report.
    pub report_due_ms: u64,
    /// When it first registered, and whether a full report has ended, since it was last lost.
    first_heard_ms: Option<u64>,
    pub has_reported: bool,
    /// It has run without a break since before the block of this sequence was created.
    running_since: u64,
    /// Since that break, a sweep has removed the hints that it did not confirm.
    pub is_confirmed: bool,
    /// Since it registered, a report was taken ahead of the log, so its reports confirm nothing.
    pub is_ahead: bool,
    pub standing: Standing,
    /// Its duty lets it take new blocks.
    pub is_on_duty: bool,
    /// When it got its duty.
    pub assigned_ms: u64,
    /// Its replicas that no file of a restored namespace has.
    pub kept: Kept,
}

impl Node {
    pub fn is_live(&self, now_ms: u64) -> bool {
        self.heard_ms.is_some_and(|heard_ms| now_ms.saturating_sub(heard_ms) < DEAD_MS)
    }

    pub fn address(&self) -> Option<NodeAddress> {
        let Known { id, address, .. } = &self.known;
        (!address.is_empty()).then(|| NodeAddress { id: *id, address: address.clone() })
    }

    pub fn hear(&mut self, status: Heartbeat, now_ms: u64) {
        (self.status, self.heard_ms, self.placed) = (status, Some(now_ms), 0);
        self.room.hear();
    }

    pub fn begin_census(&mut self) {
        let known = &mut self.known;
        known.epoch = known.epoch.wrapping_add((known.unswept < MAX_UNSWEPT).into());
        known.unswept = known.unswept.saturating_add(1);
        (self.census, self.missed_orders) = (Census::Reporting, false);
    }

    /// A report that had no epoch of its own has disproved too little, so another is needed.
    pub fn end_census(&mut self) {
        self.census = Census::Swept;
        if std::mem::take(&mut self.known.unswept) > MAX_UNSWEPT {
            self.report_due_ms = 0;
        } else {
            self.is_confirmed = !self.is_ahead;
        }
    }

    /// A node that sends a long report is not silent.
    pub fn hear_report(&mut self, now_ms: u64) {
        self.heard_ms = Some(now_ms);
    }

    pub fn keep(&mut self, len: u64) {
        self.kept.unknown_replicas += 1;
        self.kept.bytes = self.kept.bytes.saturating_add(len);
    }

    /// Whether it would still have a replica of the block if it ever had one. A node that has been
    /// restarted may have had a disk replaced.
    pub fn remembers(&self, block: BlockId, now_ms: u64) -> bool {
        self.is_live(now_ms) && self.running_since <= block.sequence()
    }

    /// It reports ahead of the log, so this member cannot tell which blocks are older than its run.
    pub fn doubt(&mut self) {
        (self.is_ahead, self.is_confirmed, self.running_since) = (true, false, u64::MAX);
    }

    pub fn unregister(&mut self) {
        (self.heard_ms, self.known.is_dead, self.standing) = (None, true, Standing::Lost);
    }

    /// Those that work.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceUsage> {
        self.status.devices.iter().filter(|device| !device.failed)
    }

    pub fn usage(&self) -> Usage {
        self.devices().map(Usage::of).sum()
    }

    /// As of its last heartbeat.
    pub fn replicas(&self) -> Option<u64> {
        let counts = self.status.devices.iter().map(|device| device.replicas);
        self.heard_ms.map(|_| counts.fold(0, u64::saturating_add))
    }

    /// The next batch of orders. When some were dropped, the error makes the node start again.
    pub fn take_deletions(&mut self) -> Result<Vec<Deletion>> {
        ensure!(
            !self.missed_orders || !self.deletions.is_empty(),
            Unavailable,
            "the leader needs a full report to find deleted blocks; register again"
        );
        let batch = self.deletions.drain(..self.deletions.len().min(MAX_REPORT_BATCH)).collect();
        if self.deletions.is_empty() {
            self.deletions.shrink_to_fit();
        }
        Ok(batch)
    }

    pub fn report(&self, now_ms: u64) -> NodeReport {
        NodeReport {
            id: self.known.id,
            address: self.known.address.clone(),
            rack: self.known.rack.clone(),
            is_live: self.is_live(now_ms),
            silent_ms: self.heard_ms.map(|heard_ms| now_ms.saturating_sub(heard_ms)),
            shards: self.shards,
            pid: self.pid,
            devices: self.status.devices.clone(),
            memory: self.status.memory,
        }
    }
}

/// Each node has a position, which only this member and its images use.
#[derive(Default)]
pub struct Nodes {
    pub all: Vec<Node>,
    positions: HashMap<NodeId, u16>,
    /// The nodes that have each IP address.
    hosts: HashMap<IpAddr, Vec<u16>>,
    /// Only a leader keeps orders.
    pub leads: bool,
    /// The first tick.
    pub started_ms: Option<u64>,
    /// When this member last ran, and when it last heard no node at all.
    pub awake_ms: Option<u64>,
    alone_ms: u64,
    /// Rises whenever a change to a node may change what blocks need.
    pub version: u64,
    /// No node is awaited that may have replicas of which the hints do not know.
    pub is_settled: bool,
    /// How many nodes serve, and whether they are in more than one rack.
    pub serving: usize,
    pub has_racks: bool,
    /// The racks of those nodes, and the `version` and `serving` at which they were counted.
    racks: usize,
    racks_counted_at: (u64, usize),
    pub supply: Supply,
}

impl Nodes {
    pub fn add(&mut self, known: Known) -> u16 {
        let position = self.all.len() as u16;
        self.positions.insert(known.id, position);
        self.all.push(Node {
            known,
            ip: None,
            shards: 0,
            pid: 0,
            status: Heartbeat::default(),
            heard_ms: None,
            placed: 0,
            room: Room::default(),
            census: Census::NotBegun,
            deletions: VecDeque::new(),
            missed_orders: false,
            report_due_ms: 0,
            first_heard_ms: None,
            has_reported: false,
            running_since: u64::MAX,
            is_confirmed: false,
            is_ahead: false,
            standing: Standing::Away,
            is_on_duty: true,
            assigned_ms: 0,
            kept: Kept::default(),
        });
        position
    }

    pub fn position(&self, id: NodeId) -> Option<u16> {
        self.positions.get(&id).copied()
    }

    /// The position of a node, which is added if it is new and there is room.
    pub fn intern(&mut self, id: NodeId) -> Option<u16> {
        self.position(id).or_else(|| {
            let (address, rack) = Default::default();
            let known = Known {
                id,
                address,
                rack,
                epoch: 0,
                unswept: 0,
                is_dead: false,
                duty: Duty::Serve,
            };
            (self.all.len() < MAX_NODES).then(|| self.add(known))
        })
    }

    pub fn address(&self, id: NodeId) -> Option<NodeAddress> {
        self[self.position(id)?].address()
    }

    /// `next_sequence` is that of the next block. Gives the node's position.
    pub fn register(
        &mut self,
        id: NodeId,
        call: Register,
        next_sequence: u64,
        now_ms: u64,
    ) -> Result<u16> {
        check_label("address", &call.address)?;
        check_label("rack", &call.rack)?;
        let position = self.intern(id).ok_or_else(|| {
            error!(NoSpace, "the cluster has reached its limit of {MAX_NODES} DataNodes")
        })?;
        self.version += u64::from(self[position].known.rack != call.rack);
        let node = &mut self[position];
        if node.pid != call.pid || !node.is_live(now_ms) || node.is_ahead {
            (node.running_since, node.is_confirmed) = (next_sequence, false);
        }
        let ip = call.address.parse().ok().map(|address: SocketAddr| address.ip().to_canonical());
        (node.known.address, node.known.rack) = (call.address, call.rack);
        (node.shards, node.pid) = (call.shards, call.pid);
        // The full report that follows finds what is left to delete.
        (node.census, node.missed_orders, node.is_ahead) = (Census::NotBegun, false, false);
        node.report_due_ms = now_ms + RECOUNT_MS + 1000 * u64::from(position);
        node.first_heard_ms.get_or_insert(now_ms);
        node.hear(call.status, now_ms);
        self.set_ip(position, ip);
        Ok(position)
    }

    pub fn registered(&self, id: NodeId) -> Result<u16> {
        let position = self.position(id).filter(|&position| self[position].heard_ms.is_some());
        position.ok_or_else(|| error!(Unavailable, "DataNode {id} must register first"))
    }

    /// Whether a node that was alive before this member started has yet to register.
    pub fn any_awaited(&self) -> bool {
        self.all.iter().any(|node| node.heard_ms.is_none() && !node.known.is_dead)
    }

    /// Has a later sweep remove the hints that the node does not confirm meanwhile.
    pub fn sweep_again(&mut self, position: u16) {
        let due_ms = self.awake_ms.unwrap_or(0) + CHANGES_LAG_MS;
        let node = &mut self[position];
        if !matches!(node.census, Census::NotBegun | Census::Reporting) {
            (node.census, node.is_confirmed) = (Census::Reported { due_ms }, false);
        }
    }

    /// Asks every node for a full report.
    pub fn recount(&mut self) {
        self.all.iter_mut().for_each(|node| node.report_due_ms = 0);
    }

    pub fn set_leads(&mut self, leads: bool) {
        self.leads = leads;
        self.forget_promises();
        for node in self.all.iter_mut().filter(|_| !leads) {
            node.missed_orders |= !std::mem::take(&mut node.deletions).is_empty();
        }
    }

    pub fn order(&mut self, position: u16, deletion: Deletion) {
        let leads = self.leads;
        let node = &mut self[position];
        if leads && node.deletions.len() < MAX_DELETIONS {
            node.deletions.push_back(deletion);
        } else {
            node.missed_orders = true;
        }
    }
}

impl Index<u16> for Nodes {
    type Output = Node;

    fn index(&self, position: u16) -> &Node {
        &self.all[usize::from(position)]
    }
}

impl IndexMut<u16> for Nodes {
    fn index_mut(&mut self, position: u16) -> &mut Node {
        &mut self.all[usize::from(position)]
    }
}
