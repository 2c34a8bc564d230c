//! The blocks that wait for repair, and how much work each node has.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ringfs_core::BlockId;
use ringfs_core::limits::MIB;

use super::needs::Urgency;

/// The blocks of one urgency that may wait. A later survey finds the rest.
const MAX_QUEUED: usize = if cfg!(test) { 512 } else { 1 << 16 };
const MAX_DEFERRED: usize = MAX_QUEUED;
/// A node always has room for a few jobs, and for many while they are small.
const FEW_JOBS: u32 = 4;
const MANY_JOBS: u32 = 64;
const SMALL_JOBS_BYTES: u64 = 64 * MIB as u64;
/// The pause after a failure. That of a block doubles up to `MAX_DOUBLINGS` times.
const PAUSE_MS: u64 = 1000;
const MAX_DOUBLINGS: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Ready,
    /// It waits for this node to have room, and holds up no block that can do without the node.
    Behind(u16),
}

#[derive(Default)]
struct Load {
    jobs: u32,
    bytes: u64,
    /// It has failed a call, and gets no other before this.
    rest_ms: u64,
}

#[derive(Default)]
struct Retry {
    failures: u32,
    /// The node that failed last.
    culprit: Option<u16>,
    due_ms: Option<u64>,
}

#[derive(Default)]
pub struct Backlog {
    order: BTreeSet<(Lane, Urgency, BlockId)>,
    places: HashMap<BlockId, (Lane, Urgency)>,
    counts: [usize; Urgency::OffTier as usize + 1],
    loads: HashMap<u16, Load>,
    /// The nodes whose lanes may be able to move.
    woken: BTreeSet<u16>,
    retries: HashMap<BlockId, Retry>,
    deferred: BTreeSet<(u64, BlockId)>,
    /// The blocks whose pause is over.
    due: Vec<BlockId>,
}

impl Backlog {
    pub fn len(&self) -> usize {
        let failed = self.retries.values().filter(|it| it.failures > 0 && it.due_ms.is_some());
        self.places.len() + failed.count()
    }

    pub fn wants_more(&self, urgency: Urgency) -> bool {
        self.counts[urgency as usize] < MAX_QUEUED / 4
    }

    /// Whether blocks wait that lack replicas.
    pub fn has_urgent(&self) -> bool {
        self.counts[..=Urgency::Short as usize].iter().any(|&count| count > 0)
    }

    /// Whether a further block that fails would be forgotten.
    pub fn is_forgetful(&self) -> bool {
        self.retries.len() == MAX_DEFERRED
    }

    /// Gives false if there is no room. A block that waits already moves only to be more urgent.
    pub fn push(&mut self, id: BlockId, urgency: Urgency, lane: Lane) -> bool {
        if self.places.get(&id).is_some_and(|&(_, old)| old <= urgency) {
            return true;
        }
        if self.counts[urgency as usize] == MAX_QUEUED {
            return false;
        }
        self.remove(id);
        self.order.insert((lane, urgency, id));
        self.places.insert(id, (lane, urgency));
        self.counts[urgency as usize] += 1;
        true
    }

    fn remove(&mut self, id: BlockId) {
        if let Some((lane, urgency)) = self.places.remove(&id) {
            self.order.remove(&(lane, urgency, id));
            self.counts[urgency as usize] -= 1;
        }
    }

    fn first(&self, lane: Lane) -> Option<(Urgency, BlockId)> {
        let from = (lane, Urgency::Endangered, BlockId::from_raw(1)?);
        let first = self.order.range(from..).next().filter(|first| first.0 == lane);
        first.map(|&(_, urgency, id)| (urgency, id))
    }

    /// The most urgent block that may be able to start. Of the ready ones, none below `least`.
    pub fn pop(&mut self, least: Urgency, now_ms: u64) -> Option<BlockId> {
        if let Some(id) = self.due.pop() {
            return Some(id);
        }
        let mut best = self.first(Lane::Ready).filter(|&(urgency, _)| urgency <= least);
        let mut woken = std::mem::take(&mut self.woken);
        woken.retain(|&node| {
            let first = self.first(Lane::Behind(node)).filter(|_| self.has_room(node, now_ms));
            best = best.into_iter().chain(first).min();
            first.is_some()
        });
        self.woken = woken;
        let (_, id) = best?;
        self.remove(id);
        Some(id)
    }

    pub fn jobs(&self, node: u16) -> u32 {
        self.loads.get(&node).map_or(0, |load| load.jobs)
    }

    pub fn has_room(&self, node: u16, now_ms: u64) -> bool {
        self.loads.get(&node).is_none_or(|load| {
            let most = if load.bytes < SMALL_JOBS_BYTES { MANY_JOBS } else { FEW_JOBS };
            load.jobs < most && load.rest_ms <= now_ms
        })
    }

    pub fn charge(&mut self, node: u16, bytes: u64) {
        let load = self.loads.entry(node).or_default();
        (load.jobs, load.bytes) = (load.jobs + 1, load.bytes + bytes);
    }

    pub fn release(&mut self, node: u16, bytes: u64) {
        let load = self.loads.get_mut(&node).expect("the node was charged");
        (load.jobs, load.bytes) = (load.jobs - 1, load.bytes - bytes);
        self.woken.insert(node);
    }

    pub fn rest(&mut self, node: u16, now_ms: u64) {
        self.loads.entry(node).or_default().rest_ms = now_ms + PAUSE_MS;
    }

    pub fn failures(&self, id: BlockId) -> u32 {
        self.retries.get(&id).map_or(0, |retry| retry.failures)
    }

    pub fn culprit(&self, id: BlockId) -> Option<u16> {
        self.retries.get(&id)?.culprit
    }

    pub fn is_deferred(&self, id: BlockId) -> bool {
        self.retries.get(&id).is_some_and(|retry| retry.due_ms.is_some())
    }

    /// Leaves a block alone until `due_ms`. Gives false if there is no room to remember that.
    pub fn defer(&mut self, id: BlockId, due_ms: u64) -> bool {
        if self.is_forgetful() && !self.retries.contains_key(&id) {
            return false;
        }
        if let Some(old_ms) = self.retries.entry(id).or_default().due_ms.replace(due_ms) {
            self.deferred.remove(&(old_ms, id));
        }
        self.deferred.insert((due_ms, id))
    }

    /// Defers a block for longer than the last time.
    pub fn fail(&mut self, id: BlockId, culprit: Option<u16>, now_ms: u64) -> bool {
        let failures = self.failures(id);
        let is_kept = self.defer(id, now_ms + (PAUSE_MS << failures.min(MAX_DOUBLINGS)));
        if let Some(retry) = self.retries.get_mut(&id) {
            (retry.failures, retry.culprit) = (failures.wrapping_add(1), culprit);
        }
        is_kept
    }

    /// Forgets the failures of a block that is not deferred.
    pub fn forgive(&mut self, id: BlockId) {
        self.retries.remove(&id);
    }

    /// Forgets all failures, since the nodes have changed.
    pub fn forgive_all(&mut self) {
        self.retries.retain(|_, retry| retry.failures == 0);
        self.deferred.retain(|(_, id)| self.retries.contains_key(id));
    }

    /// Ends the pauses that are over.
    pub fn tick(&mut self, now_ms: u64) {
        while let Some(&(_, id)) = self.deferred.first().filter(|&&(due_ms, _)| due_ms <= now_ms) {
            self.deferred.pop_first();
            self.retries.get_mut(&id).expect("the block is deferred").due_ms = None;
            self.due.push(id);
        }
        self.loads.retain(|&node, load| {
            if (1..=now_ms).contains(&load.rest_ms) {
                load.rest_ms = 0;
                self.woken.insert(node);
            }
            load.jobs > 0 || load.rest_ms > 0
        });
    }
}
