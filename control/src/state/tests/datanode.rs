//! A DataNode that keeps only the lengths of its replicas, and where they are damaged.

use std::collections::BTreeMap;

use ringfs_core::limits::MAX_REPORT_BATCH;
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, LeaderId, NodeId, Replica, ReplicaState, Result, ensure, error};
use ringfs_rpc::data::{Fence, Seal};
use ringfs_rpc::node::{BlockReport, DamageReport, DeviceUsage, Heartbeat, Register, ReportPart};
use ringfs_rpc::repair::{Authority, ClosedBlock, Discard, Fetch, Finding, Move, Vouch};

use crate::state::{Now, State};

#[derive(Default)]
pub struct DataNode {
    pub rack: String,
    pub is_up: bool,
    pub free_bytes: u64,
    /// Classes and their sizes. Without them it has one SSD, of which `free_bytes` stay free.
    pub devices: Vec<(Class, u64)>,
    pub classes: BTreeMap<BlockId, Class>,
    pub load: u32,
    pub has_failed_device: bool,
    pub replicas: BTreeMap<BlockId, Replica>,
    /// A bit for each cell that is bad.
    pub rot: BTreeMap<BlockId, u8>,
    pub leader: LeaderId,
    /// Of the latest fetch or vouch.
    pub pledges: BTreeMap<BlockId, Authority>,
}

impl DataNode {
    pub fn status(&self) -> Heartbeat {
        let device = |failed| DeviceUsage {
            path: String::new(),
            class: Class::Ssd,
            capacity_bytes: self.free_bytes,
            used_bytes: self.replicas.values().map(|replica| replica.len).sum(),
            free_bytes: self.free_bytes,
            replicas: self.replicas.len() as u64,
            failed,
        };
        let failed = self.has_failed_device.then(|| device(true));
        let sized = self.devices.iter().map(|&(class, capacity_bytes)| {
            let used_bytes = self.used(class);
            let free_bytes = capacity_bytes.saturating_sub(used_bytes);
            DeviceUsage { class, capacity_bytes, used_bytes, free_bytes, ..device(false) }
        });
        let sole = self.devices.is_empty().then(|| device(false));
        Heartbeat {
            devices: failed.into_iter().chain(sole).chain(sized).collect(),
            load: self.load,
            ..Default::default()
        }
    }

    pub fn class_of(&self, block: BlockId) -> Class {
        self.classes.get(&block).copied().unwrap_or(Class::Ssd)
    }

    pub fn used(&self, class: Class) -> u64 {
        self.replicas.values().filter(|it| self.class_of(it.block) == class).map(|it| it.len).sum()
    }

    fn has_room(&self, class: Class, len: u64) -> bool {
        self.devices.iter().any(|&(of, size)| of == class && self.used(class) + len <= size)
    }

    /// A new replica goes to the class of the `wish`, or else to any with room.
    pub fn keep(&mut self, replica: Replica, wish: Option<Class>) {
        let mut classes = wish.into_iter().chain(self.devices.iter().map(|device| device.0));
        if !self.replicas.contains_key(&replica.block)
            && let Some(class) = classes.find(|&class| self.has_room(class, replica.len))
        {
            self.classes.insert(replica.block, class);
        }
        self.replicas.insert(replica.block, replica);
    }

    fn listing(&self, part: ReportPart, replicas: Vec<Replica>) -> BlockReport {
        let replicas = replicas.into_iter().map(|it| (it, self.class_of(it.block))).collect();
        BlockReport { part, replicas, removed: Vec::new() }
    }

    pub fn register(&self, id: NodeId, state: &mut State, now: Now) -> Result<()> {
        let (address, rack) = (format!("10.0.0.{}:1", id.0), self.rack.clone());
        let register = Register { address, rack, shards: 1, pid: 1, status: self.status() };
        state.register(id, register, now)
    }

    pub fn connect(&self, id: NodeId, state: &mut State, now: Now) {
        self.register(id, state, now).unwrap();
        let all: Vec<Replica> = self.replicas.values().copied().collect();
        for at in 0..=all.len() / MAX_REPORT_BATCH {
            let part =
                ReportPart::Full { first: at == 0, last: at == all.len() / MAX_REPORT_BATCH };
            let replicas = all.chunks(MAX_REPORT_BATCH).nth(at).unwrap_or_default().to_vec();
            state.block_report(id, &self.listing(part, replicas), now).unwrap();
        }
    }

    /// Tells a member what it has of a block, and of the damage that it would have found.
    pub fn report(&self, id: NodeId, block: BlockId, state: &mut State, now: Now) -> Result<()> {
        let replicas = Vec::from_iter(self.replicas.get(&block).copied());
        let removed = Vec::from_iter(replicas.is_empty().then_some(block));
        let report = BlockReport { removed, ..self.listing(ReportPart::Changes, replicas.clone()) };
        state.block_report(id, &report, now)?;
        let replicas = if self.rot.contains_key(&block) { replicas } else { Vec::new() };
        state.damage_report(id, &DamageReport { replicas }, now)
    }

    /// The bad cells of its replica, if that is one of `block`.
    pub fn bad_cells(&self, block: ClosedBlock) -> Option<u8> {
        let replica = self.replicas.get(&block.id).filter(|it| it.stamp == block.stamp)?;
        let missing = if replica.len < block.len { u8::MAX } else { 0 };
        Some(missing | self.rot.get(&block.id).copied().unwrap_or(0))
    }

    fn has_changed(&self, block: ClosedBlock) -> bool {
        self.replicas.get(&block.id).is_some_and(|it| {
            (it.stamp, it.len, it.state == ReplicaState::Writing) > (block.stamp, block.len, false)
        })
    }

    fn obey(&mut self, authority: Authority) -> Result<()> {
        ensure!(self.is_up, Unavailable, "it is down");
        ensure!(authority.leader >= self.leader, NotLeader, "it has seen a later leader");
        self.leader = authority.leader;
        Ok(())
    }

    fn pledge(&mut self, authority: Authority, block: BlockId) -> Result<()> {
        self.obey(authority)?;
        let pledge = self.pledges.entry(block).or_insert(authority);
        *pledge = authority.max(*pledge);
        Ok(())
    }

    /// `bad_cells` are those that no source has.
    pub fn fetch(&mut self, call: &Fetch, bad_cells: u8) -> Result<()> {
        let ClosedBlock { id: block, stamp, len } = call.block;
        self.pledge(call.authority, block)?;
        ensure!(!self.has_changed(call.block), Busy, "its replica is newer");
        ensure!(bad_cells & self.bad_cells(call.block).unwrap_or(u8::MAX) == 0, Corrupt, "a cell");
        self.keep(Replica { block, stamp, len, state: ReplicaState::Finalized }, call.class);
        self.rot.remove(&block);
        Ok(())
    }

    pub fn relocate(&mut self, &Move { authority, block, class }: &Move) -> Result<()> {
        self.obey(authority)?;
        let bad_cells = self.bad_cells(block).ok_or_else(|| error!(MissingReplica, "none"))?;
        ensure!(bad_cells == 0, Corrupt, "a cell");
        ensure!(
            self.class_of(block.id) == class || self.has_room(class, block.len),
            NoSpace,
            "full"
        );
        self.classes.insert(block.id, class);
        Ok(())
    }

    pub fn vouch(&mut self, call: &Vouch) -> Result<Finding> {
        self.pledge(call.authority, call.block.id)?;
        Ok(match self.bad_cells(call.block) {
            _ if self.has_changed(call.block) => Finding::Changed,
            None => Finding::Absent,
            Some(0) => Finding::Intact,
            Some(_) => Finding::Damaged,
        })
    }

    pub fn discard(&mut self, call: &Discard) -> Result<()> {
        self.obey(call.authority)?;
        let is_void = self.pledges.get(&call.block.id).is_some_and(|it| *it > call.authority);
        ensure!(!is_void && !self.has_changed(call.block), Busy, "the order is out of date");
        self.replicas.remove(&call.block.id);
        self.rot.remove(&call.block.id);
        Ok(())
    }

    pub fn fence(&mut self, call: &Fence) -> Result<Option<Replica>> {
        ensure!(self.is_up, Unavailable, "it is down");
        let replica = self.replicas.get_mut(&call.block).filter(|it| it.stamp >= call.min_stamp);
        Ok(replica.map(|replica| {
            replica.stamp = replica.stamp.max(call.stamp);
            *replica
        }))
    }

    pub fn seal(&mut self, call: &Seal) -> Result<()> {
        let replica = self.replicas.get_mut(&call.block).filter(|it| it.stamp == call.fence);
        let replica = replica.filter(|_| self.is_up).ok_or_else(|| error!(StaleStamp, "no"))?;
        assert!(replica.len >= call.len);
        (replica.stamp, replica.len, replica.state) =
            (call.stamp, call.len, ReplicaState::Finalized);
        Ok(())
    }
}
