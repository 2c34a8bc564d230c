//! Brings one block's memory replicas up, or down, to the number that is wanted.

use ringfs_core::BlockId;
use ringfs_rpc::cache::Obstacle;
use ringfs_rpc::repair::ClosedBlock;
use smallvec::SmallVec;

use super::holdings::{Holding, Phase};
use crate::state::State;
use crate::state::nodes::Standing;

/// A node without a durable replica is the best of this many.
const CANDIDATES: usize = 32;
/// No further node is tried while so many are pausing after a failure.
const MAX_FAILED: usize = 3;

type Some8<T> = SmallVec<[T; 8]>;

impl State {
    fn serves(&self, node: u16) -> bool {
        let node = &self.nodes[node];
        node.standing == Standing::Serving && node.is_live(self.now.steady_ms)
    }

    /// Notes that the running pass wants replicas of a block, and orders those that it lacks.
    /// Gives how many of them are held, and what is in the way of the rest.
    pub(super) fn supply(
        &mut self,
        block: ClosedBlock,
        wanted: u8,
        is_extra: bool,
    ) -> (u64, Option<Obstacle>) {
        let known: Some8<Holding> = self.cache.holdings.of(block.id).collect();
        let count = |is: fn(&Holding) -> bool| {
            known.iter().filter(|it| is(it) && it.block == block && self.serves(it.node)).count()
        };
        let (held, coming) = (count(|it| it.phase == Phase::Held), count(Holding::is_coming));
        let mut lacking = usize::from(wanted).saturating_sub(held + coming);
        // The node that drops it may be the best one to load it.
        if self.cache.passes.is_early
            || known.iter().any(|it| it.is_going() && self.serves(it.node))
        {
            lacking = 0;
        }
        let obstacle = (0..lacking).try_for_each(|_| self.order_load(block, is_extra)).err();
        if let Some(entry) = self.cache.holdings.entries.get_mut(&block.id) {
            entry.wanted = entry.wanted.max(wanted);
        }
        (held.min(wanted.into()) as u64, obstacle)
    }

    fn order_load(&mut self, block: ClosedBlock, is_extra: bool) -> Result<(), Obstacle> {
        let holders = self.good_holders(block.id);
        if holders.is_empty() {
            return Err(Obstacle::Unreadable);
        }
        let (count, now_ms) = (self.nodes.all.len(), self.now.steady_ms);
        let start = self.rng.usize(..count);
        let holdings = &self.cache.holdings;
        let known: Some8<Holding> = holdings.of(block.id).collect();
        let is_over = |it: &Holding| it.phase == Phase::Failed && it.due_ms <= now_ms;
        let failed = known.iter().filter(|it| it.phase == Phase::Failed && !is_over(it)).count();
        let is_free = |node: &u16| {
            self.serves(*node) && known.iter().all(|it| it.node != *node || is_over(it))
        };
        let room = |node: &u16| holdings.memory(*node).map_or(0, |it| it.room(is_extra));
        let fits = |node: &u16| room(node) >= block.len.max(1);
        let others = (0..count).map(|at| ((start + at) % count) as u16).filter(is_free);
        let chosen = (holders.iter().copied().filter(is_free).filter(fits).max_by_key(room))
            .or_else(|| others.clone().take(CANDIDATES).filter(fits).max_by_key(room));
        let Some(node) = chosen.filter(|_| failed < MAX_FAILED) else {
            return Err(match others.clone().next() {
                _ if failed > 0 => Obstacle::LoadFailed,
                Some(_) => Obstacle::NoMemory,
                None => Obstacle::TooFewNodes,
            });
        };
        let failures = known.iter().find(|it| it.node == node).map_or(0, |it| it.failures);
        let holding = Holding { failures, is_extra, ..Holding::new(node, block, Phase::Ordered) };
        self.cache.holdings.put(holding);
        Ok(())
    }

    /// On the leader, at the end of a pass: drops what is outdated or surplus. A replica stays for
    /// one more pass than it is wanted, since a pass can miss a file that is being renamed.
    pub(super) fn trim(&mut self, id: BlockId) {
        let Some(entry) = self.cache.holdings.entries.get_mut(&id) else { return };
        let wanted = std::mem::take(&mut entry.wanted);
        let keep = usize::from(wanted.max(std::mem::replace(&mut entry.wanted_before, wanted)));
        let mut known: Some8<Holding> = self.cache.holdings.of(id).collect();
        self.cache.passes.is_stale |= keep > wanted.into();
        let (block, now_ms) = (self.closed(id), self.now.steady_ms);
        if known.len() > keep && block.is_some() {
            let holders = self.good_holders(id);
            known.sort_by_key(|it| {
                let is_remote = !holders.contains(&it.node);
                (!self.serves(it.node), it.phase != Phase::Held, it.is_extra, is_remote)
            });
        }
        // A node that leaves keeps its replica until others have theirs.
        let (mut held, mut kept) = (0, 0);
        for holding in known {
            let (serves, is_held) = (self.serves(holding.node), holding.phase == Phase::Held);
            let is_counted = serves && (is_held || holding.is_coming());
            let is_needed = match holding.phase {
                _ if is_counted => kept < keep,
                Phase::Held | Phase::Failed => held < keep,
                _ => false,
            };
            let holdings = &mut self.cache.holdings;
            let is_overdue = holding.due_ms <= now_ms;
            if holding.phase == Phase::Dropping && is_overdue {
                holdings.put(Holding { phase: Phase::Doomed, ..holding });
            } else if !is_needed || block != Some(holding.block) {
                holdings.doom(holding);
            } else if is_counted {
                (held, kept) = (held + usize::from(is_held), kept + 1);
                if holding.phase == Phase::Loading && is_overdue {
                    holdings.put(Holding { phase: Phase::Ordered, ..holding });
                }
            }
        }
    }

    /// On a follower: takes back the orders that it gave as the leader.
    pub(super) fn withdraw(&mut self, id: BlockId) {
        let holdings = &mut self.cache.holdings;
        for holding in holdings.of(id).collect::<Some8<_>>() {
            if holding.is_going() {
                holdings.put(Holding { phase: Phase::Held, ..holding });
            } else if holding.phase != Phase::Held {
                holdings.take(id, holding.node);
            }
        }
    }
}
