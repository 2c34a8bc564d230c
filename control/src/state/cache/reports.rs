//! The talk with DataNodes about their memory replicas, and what readers are told of those.

use std::net::IpAddr;

use ringfs_core::limits::MAX_BLOCK_BYTES;
use ringfs_core::{BlockId, NodeId, Result, ensure};
use ringfs_rpc::local::{Hold, MAX_BATCH, MAX_HELD, MemoryOrders, MemoryReport};
use ringfs_rpc::repair::ClosedBlock;
use smallvec::SmallVec;

use super::holdings::{Holding, Phase};
use crate::state::blocks::Health;
use crate::state::{Now, State};

/// An order that has had no effect for this long is sent again.
const REPEAT_MS: u64 = 30_000;
/// The pause after a failed load. It doubles with each of the first few failures.
const BACK_OFF_MS: u64 = 2000;
const MAX_DOUBLINGS: u8 = 7;
/// The loads that one node is given at once.
const MAX_LOADING: usize = MAX_BATCH;

impl State {
    /// Fails for a node that has not registered.
    pub fn memory_report(
        &mut self,
        node: NodeId,
        call: &MemoryReport,
        now: Now,
    ) -> Result<MemoryOrders> {
        ensure!(
            call.held.len().max(call.gone.len()) <= MAX_BATCH
                && call.held.iter().all(|block| block.len <= MAX_BLOCK_BYTES),
            InvalidArgument,
            "a report has at most {MAX_BATCH} memory replicas, of {MAX_BLOCK_BYTES} bytes each"
        );
        let node = self.registered(node)?;
        if call.first {
            self.cache.holdings.forget(node);
        }
        call.gone.iter().for_each(|&block| self.take_gone(node, block, now));
        call.held.iter().for_each(|&block| self.take_held(node, block));
        if call.first || !call.held.is_empty() || !call.gone.is_empty() {
            self.cache.passes.is_stale = true;
        }
        let memory = self.cache.holdings.memory_mut(node);
        // Orders that wait count too, so a node that keeps to its limit stays below twice that.
        if memory.count > 2 * MAX_HELD {
            self.cache.holdings.forget(node);
            return Err(ringfs_core::error!(
                NoSpace,
                "the node has over {MAX_HELD} memory replicas"
            ));
        }
        memory.has_reported |= !call.more;
        memory.capacity_bytes = call.capacity_bytes;
        memory.overhead_bytes = call.used_bytes.saturating_sub(memory.bytes);
        let Some(leader) = &self.leader else { return Ok(MemoryOrders::default()) };
        let (leader, due_ms) = (Some(leader.id), now.steady_ms + REPEAT_MS);
        let (drop, hold) = (self.send_drops(node, due_ms), self.send_loads(node, due_ms));
        Ok(MemoryOrders { leader, drop, hold })
    }

    fn take_gone(&mut self, node: u16, block: BlockId, now: Now) {
        let holdings = &mut self.cache.holdings;
        match holdings.get(block, node) {
            Some(holding @ Holding { phase: Phase::Loading, failures, .. }) => {
                let due_ms = now.steady_ms + (BACK_OFF_MS << failures);
                let failures = MAX_DOUBLINGS.min(failures + 1);
                holdings.put(Holding { phase: Phase::Failed, due_ms, failures, ..holding });
            }
            Some(Holding { phase: Phase::Ordered | Phase::Failed, .. }) | None => {}
            Some(_) => drop(holdings.take(block, node)),
        }
    }

    /// A follower keeps what it cannot place, since a report may be ahead of its log.
    fn take_held(&mut self, node: u16, block: ClosedBlock) {
        let known = self.cache.holdings.get(block.id, node);
        let is_unwanted = self.leader.is_some()
            && (self.closed(block.id) != Some(block) || known.is_some_and(|it| it.is_going()));
        let phase = if is_unwanted { Phase::Doomed } else { Phase::Held };
        let is_extra = known.is_some_and(|it| it.is_extra);
        self.cache.holdings.put(Holding { is_extra, ..Holding::new(node, block, phase) });
    }

    fn send_drops(&mut self, node: u16, due_ms: u64) -> Vec<BlockId> {
        let holdings = &mut self.cache.holdings;
        let ids = Vec::from_iter(holdings.memory_mut(node).doomed.iter().take(MAX_BATCH).copied());
        for &id in &ids {
            let holding = holdings.get(id, node).expect("it is queued");
            holdings.put(Holding { phase: Phase::Dropping, due_ms, ..holding });
        }
        ids
    }

    fn send_loads(&mut self, node: u16, due_ms: u64) -> Vec<Hold> {
        let memory = self.cache.holdings.memory_mut(node);
        let most = MAX_LOADING.saturating_sub(memory.loading);
        let ids = Vec::from_iter(memory.ordered.iter().take(most).copied());
        let mut orders = Vec::with_capacity(ids.len());
        for id in ids {
            let holding = self.cache.holdings.take(id, node).expect("it is queued");
            if self.closed(id) != Some(holding.block) {
                continue;
            }
            self.cache.holdings.put(Holding { phase: Phase::Loading, due_ms, ..holding });
            let mut others = self.good_holders(id);
            others.retain(|other| *other != node);
            self.rng.shuffle(&mut others);
            let sources = others.iter().filter_map(|&other| self.nodes[other].address());
            orders.push(Hold { block: holding.block, sources: sources.take(3).collect() });
        }
        orders
    }

    /// The block as a memory replica must have it.
    pub(super) fn closed(&self, id: BlockId) -> Option<ClosedBlock> {
        let block = self.stored.blocks.table.get(&id).filter(|it| it.health() != Health::Open)?;
        Some(ClosedBlock { id, stamp: block.stamp, len: block.len.into() })
    }

    /// The live nodes that have an undamaged, durable replica.
    pub(super) fn good_holders(&self, id: BlockId) -> SmallVec<[u16; 8]> {
        let blocks = &self.stored.blocks;
        let is_good = |node: &u16| {
            self.nodes[*node].is_live(self.now.steady_ms) && !blocks.is_corrupt(id, *node)
        };
        blocks.hints(id, blocks.get(id)).iter().map(|hint| hint.node()).filter(is_good).collect()
    }

    /// Call it after each command. It dooms the memory replicas that the command has outdated.
    pub(in crate::state) fn follow_command(&mut self) {
        self.cache.passes.is_stale = true;
        while let Some(id) = self.stored.blocks.outdated.pop() {
            if self.leader.is_some() {
                let holdings = Vec::from_iter(self.cache.holdings.of(id));
                holdings.into_iter().for_each(|holding| self.cache.holdings.doom(holding));
            }
        }
    }

    /// A reader has found a node's bytes wrong, and they may have come from its memory.
    pub(in crate::state) fn distrust_memory(&mut self, id: BlockId, node: u16) {
        if let Some(holding) = self.cache.holdings.get(id, node) {
            self.cache.holdings.doom(holding);
        }
    }

    /// A node that registers has a new connection, on which it lists its memory replicas anew.
    pub(in crate::state) fn forget_memory(&mut self, node: NodeId) {
        if let Some(node) = self.nodes.position(node) {
            self.cache.holdings.forget(node);
        }
    }

    /// The live nodes that serve the block, as it is now, from a memory replica.
    pub(in crate::state) fn cached_on(&self, id: BlockId) -> SmallVec<[u16; 8]> {
        if self.cache.holdings.entries.is_empty() {
            return SmallVec::new();
        }
        let serves = |it: &Holding| {
            it.phase == Phase::Held
                && self.nodes[it.node].is_live(self.now.steady_ms)
                && !self.stored.blocks.is_corrupt(id, it.node)
                && self.closed(id) == Some(it.block)
        };
        self.cache.holdings.of(id).filter(serves).map(|holding| holding.node).collect()
    }

    /// Puts the memory replicas in front of `holders`: those on the host `reader` first, and
    /// otherwise in a new order each time, so that readers spread over them.
    pub(in crate::state) fn put_cached_first(
        &self,
        id: BlockId,
        holders: &mut SmallVec<[u16; 8]>,
        reader: Option<IpAddr>,
    ) {
        let mut cached = self.cached_on(id);
        if cached.is_empty() {
            return;
        }
        let turn = &self.cache.holdings.turn;
        let mut rng = fastrand::Rng::with_seed(turn.get());
        rng.shuffle(&mut cached);
        turn.set(rng.get_seed());
        cached.sort_by_key(|&node| {
            (!self.nodes[node].is_on_duty, reader.is_some() && self.nodes[node].ip != reader)
        });
        holders.retain(|node| !cached.contains(node));
        holders.insert_from_slice(0, &cached);
    }
}
