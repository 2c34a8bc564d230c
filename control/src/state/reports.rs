//! What DataNodes and readers tell a member about replicas, and which replicas must then go.

use std::collections::BTreeSet;

use ringfs_core::limits::{MAX_HEAT_BLOCKS, MAX_REPORT_BATCH};
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, NodeId, Replica, ReplicaState, Result, Stamp, ensure};
use ringfs_rpc::name::ReportCorrupt;
use ringfs_rpc::node::{
    BlockReport, DamageReport, Deletion, Heartbeat, Orders, Register, ReportPart,
};

use super::blocks::{Damage, Health, Hint, older_than};
use super::nodes::{CHANGES_LAG_MS, Census, Nodes};
use super::{Now, State};

/// The blocks that one slice of a sweep looks at.
const SWEEP_SLICE: usize = 1024;
/// The stale replicas that may wait for a survivor. A later full report finds the rest.
const MAX_SPARED: usize = 1 << 20;

/// A pass over all blocks. It drops the hints that a full report did not confirm, and judges
/// health anew after a node has died or come back.
#[derive(Default)]
pub struct Sweep {
    /// Where the running pass goes on.
    next: Option<BlockId>,
    pub is_wanted: bool,
    /// Stale replicas, with their nodes, that were reported while no survivor was known.
    spared: BTreeSet<(BlockId, u16)>,
    /// Those that the present round over `spared` has yet to judge.
    unjudged: BTreeSet<(BlockId, u16)>,
}

/// What a reported replica is to its block.
enum Verdict {
    Kept,
    RightLength,
    WrongLength,
    Stale,
}

impl State {
    pub fn register(&mut self, node: NodeId, call: Register, now: Now) -> Result<()> {
        self.check_allowed(node, &call.address)?;
        self.wake(now);
        let next_sequence = self.stored.blocks.head.next_sequence;
        let position = self.nodes.register(node, call, next_sequence, now.steady_ms)?;
        self.repairs.overtake_all(position);
        self.forget_memory(node);
        self.judge_nodes();
        Ok(())
    }

    /// Fails for a node that has not registered with this `State`, as after loading an image. It
    /// also fails to get a full report, as on a leader that lacks some of the node's deletions.
    pub fn heartbeat(&mut self, node: NodeId, mut call: Heartbeat, now: Now) -> Result<Orders> {
        let position = self.registered(node)?;
        let heat = std::mem::take(&mut call.heat);
        self.note_demand(&heat);
        self.hear_heat(&heat[..heat.len().min(MAX_HEAT_BLOCKS)], now.steady_ms);
        let node = &mut self.nodes[position];
        let is_report_due = node.report_due_ms <= now.steady_ms;
        ensure!(!is_report_due, Unavailable, "the NameNode needs a full report; register again");
        node.hear(call, now.steady_ms);
        let leader = self.leader.as_ref().map(|leader| leader.id);
        let delete = if leader.is_some() { node.take_deletions()? } else { Vec::new() };
        Ok(Orders { leader, delete })
    }

    /// Fails for a node that has not registered. A full batch takes a few milliseconds.
    pub fn block_report(&mut self, node: NodeId, call: &BlockReport, now: Now) -> Result<()> {
        check_batch(call.replicas.len().max(call.removed.len()))?;
        let position = self.registered(node)?;
        let call = self.inherit(position, call);
        let node = &mut self.nodes[position];
        if let ReportPart::Full { first, last } = call.part {
            node.hear_report(now.steady_ms);
            if first {
                node.begin_census();
            }
            if last && node.census == Census::Reporting {
                node.census = Census::Reported { due_ms: now.steady_ms + CHANGES_LAG_MS };
            }
        }
        for (replica, class) in &call.replicas {
            self.repairs.overtake(replica.block, position);
            self.take_replica(position, replica, *class, now);
        }
        for &block in &call.removed {
            self.repairs.overtake(block, position);
            self.stored.blocks.forget(&self.nodes, block, position);
        }
        let node = &mut self.nodes[position];
        node.has_reported |= matches!(node.census, Census::Reported { .. });
        Ok(())
    }

    /// Fails for a node that has not registered.
    pub fn damage_report(&mut self, node: NodeId, call: &DamageReport, now: Now) -> Result<()> {
        check_batch(call.replicas.len())?;
        let position = self.registered(node)?;
        self.wake(now);
        let blocks = &mut self.stored.blocks;
        for replica in &call.replicas {
            if blocks.table.get(&replica.block).is_some_and(|block| block.stamp <= replica.stamp) {
                blocks.mark_corrupt(&self.nodes, replica.block, position, Damage::Checksum);
            }
        }
        Ok(())
    }

    /// Notes that a node reports ahead of the log. The entries that follow may name it for replicas
    /// that have since moved, so no node may stop until it has registered and reported again.
    pub fn doubt_reports(&mut self, node: NodeId) {
        if let Some(position) = self.nodes.position(node) {
            self.nodes[position].doubt();
        }
    }

    /// Drops what readers have alleged, which only a leader can settle.
    pub(super) fn drop_allegations(&mut self) {
        let blocks = &mut self.stored.blocks;
        let alleged = blocks.corrupt.iter().filter(|(_, damage)| **damage == Damage::Alleged);
        let alleged: Vec<_> = alleged.map(|(&replica, _)| replica).collect();
        for (id, node) in alleged {
            blocks.clear_damage(&self.nodes, id, node, |_| true);
        }
    }

    fn take_replica(&mut self, node: u16, replica: &Replica, class: Class, now: Now) {
        let (blocks, id) = (&mut self.stored.blocks, replica.block);
        let verdict = blocks.edit(&self.nodes, id, |block, hints| {
            let is_open = block.health() == Health::Open;
            if !is_open && replica.stamp < block.stamp {
                return Verdict::Stale;
            }
            // A report can be ahead of this member's log, or behind a writer's word. Either way
            // it confirms a hint, but makes none.
            let is_final = replica.stamp == block.stamp && replica.state == ReplicaState::Finalized;
            let fresh = Hint::fresh(&self.nodes, node, class);
            match hints.iter_mut().find(|hint| hint.node() == node) {
                Some(hint) => *hint = fresh,
                None if is_open || is_final => hints.push(fresh),
                None => {}
            }
            match replica.len == u64::from(block.len) {
                _ if is_open || replica.stamp > block.stamp => Verdict::Kept,
                _ if replica.state == ReplicaState::Interrupted => Verdict::WrongLength,
                _ if !is_final => Verdict::Kept,
                true => Verdict::RightLength,
                false => Verdict::WrongLength,
            }
        });
        match verdict {
            // It may be the last report of this replica, as one that comes just before a close is.
            Some(Verdict::Kept) => blocks.withdraw_damage(id, node),
            // A report of damage follows if there is any. The leader settles a reader's by a vouch.
            Some(Verdict::RightLength) => blocks.clear_damage(&self.nodes, id, node, |damage| {
                damage != Damage::Alleged || self.leader.is_none()
            }),
            Some(Verdict::WrongLength) => {
                blocks.mark_corrupt(&self.nodes, id, node, Damage::Length)
            }
            Some(Verdict::Stale) => self.judge_stale(id, node, now),
            // Ids are never reused, so a block that was created and is not here has been freed.
            None => {
                let was_created = id.pool() == blocks.head.pool
                    && (blocks.head.first_sequence..blocks.head.next_sequence)
                        .contains(&id.sequence());
                if was_created {
                    self.nodes.order(node, Deletion { block: id, max_stamp: Stamp::MAX });
                }
            }
        }
    }

    /// Orders a stale replica deleted, or spares it until that is safe.
    fn judge_stale(&mut self, id: BlockId, node: u16, now: Now) {
        match self.stored.blocks.table.get(&id) {
            None => self.nodes.order(node, Deletion { block: id, max_stamp: Stamp::MAX }),
            Some(block) if block.health() != Health::Open && self.has_survivor(id, node, now) => {
                self.nodes.order(node, older_than(id, block.stamp));
            }
            Some(_) if self.sweep.spared.len() + self.sweep.unjudged.len() < MAX_SPARED => {
                self.sweep.spared.insert((id, node));
            }
            Some(_) => {}
        }
    }

    /// Judges a slice of the spared replicas again.
    fn judge_spared(&mut self) {
        if self.sweep.unjudged.is_empty() {
            self.sweep.unjudged = std::mem::take(&mut self.sweep.spared);
        }
        for _ in 0..SWEEP_SLICE {
            let Some((id, node)) = self.sweep.unjudged.pop_first() else { return };
            self.judge_stale(id, node, self.now);
        }
    }

    /// Whether a live node other than `except` is known, not only remembered, to hold the block.
    fn has_survivor(&self, id: BlockId, except: u16, now: Now) -> bool {
        let blocks = &self.stored.blocks;
        blocks.hints(id, blocks.get(id)).iter().any(|hint| {
            let node = &self.nodes[hint.node()];
            hint.node() != except
                && node.is_live(now.steady_ms)
                && node.census != Census::NotBegun
                && hint.is_fresh(&self.nodes)
                && !blocks.is_corrupt(id, hint.node())
        })
    }

    pub fn report_corrupt(&mut self, call: &ReportCorrupt) {
        let blocks = &mut self.stored.blocks;
        if let Some(node) = self.nodes.position(call.node)
            && let Some(block) = blocks.table.get(&call.block)
            && block.stamp == call.stamp
        {
            blocks.mark_corrupt(&self.nodes, call.block, node, Damage::Alleged);
            self.distrust_memory(call.block, node);
        }
    }

    /// Takes the time from the driver.
    pub(super) fn wake(&mut self, now: Now) {
        self.now = now;
        self.nodes.wake(now.steady_ms);
    }

    pub(super) fn judge_nodes(&mut self) {
        self.sweep.is_wanted |= self.nodes.judge(self.now, self.settings.repair_delay_ms);
    }

    pub(super) fn tick_nodes(&mut self, now_ms: u64) {
        self.nodes.started_ms.get_or_insert(now_ms);
        self.judge_nodes();
        self.judge_spared();
        if self.sweep.next.is_some() {
            return;
        }
        for node in &mut self.nodes.all {
            match node.census {
                Census::Sweeping => node.end_census(),
                Census::Reported { due_ms } if due_ms <= now_ms => {
                    (node.census, self.sweep.is_wanted) = (Census::Sweeping, true);
                }
                _ => {}
            }
        }
        if std::mem::take(&mut self.sweep.is_wanted) {
            self.sweep.next = BlockId::from_raw(1);
        }
    }

    /// Does one slice of background work, well under a millisecond, on any member. Gives whether
    /// there is more, or there are actions to poll. With nothing to do, it costs next to nothing.
    pub fn work(&mut self) -> bool {
        let actions = |state: &Self| state.leader.as_ref().map_or(0, |it| it.actions.len());
        let before = actions(self);
        self.sweep_slice() | self.label_slice() | self.plan_caching() | self.plan_repairs()
            || actions(self) > before
    }

    fn sweep_slice(&mut self) -> bool {
        let Some(from) = self.sweep.next else { return false };
        let (blocks, nodes) = (&mut self.stored.blocks, &self.nodes);
        let mut rest = blocks.table.iter_from(&from);
        let wrong: Vec<BlockId> = (rest.by_ref().take(SWEEP_SLICE))
            .filter(|&(&id, block)| {
                let hints = blocks.hints(id, block);
                hints.iter().any(|&hint| is_disproved(hint, nodes))
                    || blocks.is_misjudged(id, block, &hints, nodes)
            })
            .map(|(&id, _)| id)
            .collect();
        self.sweep.next = rest.next().map(|(&id, _)| id);
        drop(rest);
        for id in wrong {
            blocks.edit(nodes, id, |block, hints| {
                if block.health() != Health::Open {
                    return hints.retain(|hint| !is_disproved(*hint, nodes));
                }
                // The node may have yet to start its replica.
                for hint in hints.iter_mut().filter(|hint| is_disproved(**hint, nodes)) {
                    *hint = Hint::unconfirmed(nodes, hint.node(), hint.class);
                }
            });
        }
        self.sweep.next.is_some()
    }
}

fn check_batch(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_REPORT_BATCH,
        InvalidArgument,
        "the report has {count} replicas, and the limit is {MAX_REPORT_BATCH}"
    );
    Ok(())
}

fn is_disproved(hint: Hint, nodes: &Nodes) -> bool {
    nodes[hint.node()].census == Census::Sweeping && !hint.is_fresh(nodes)
}
