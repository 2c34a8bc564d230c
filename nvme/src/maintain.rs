//! Background work: checkpoints, compaction, and giving space back.

use std::rc::Rc;

use foldhash::HashSet;
use futures_util::future::join_all;
use ringfs_core::{ErrorKind, Result};

use crate::layout::{Spans, Stored};
use crate::shard::checkpoint_bytes;
use crate::{SEGMENT, Store, let_others_run};

/// The slots of the index that one step covers.
pub(crate) const SLICE: usize = 4096;
/// A segment with less than this alive is worth emptying.
const SPARSE: u64 = SEGMENT * 2 / 5;
/// Space goes back to the file system after it has been free for this many calls.
const SHRINK_PERIOD: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// What pays for itself.
    Routine,
    /// All that can be done.
    Thorough,
}

pub(crate) struct Upkeep {
    calls: u64,
    /// The journal's last frame at the last call.
    seen: u64,
    /// The last frame that needs no later one to show that it was synced.
    vouched: u64,
}

impl Upkeep {
    pub fn new(last: u64) -> Self {
        Self { calls: 0, seen: last, vouched: last }
    }
}

impl Store {
    /// Does one pass of background work. Calls must not overlap.
    pub async fn maintain(&self, effort: Effort) -> Result<()> {
        let thorough = effort == Effort::Thorough;
        self.collect().await?;
        let tight = self.volume.make_room(&self.io).await.is_err();
        let reclaim = async {
            if thorough || self.wants_checkpoint(tight) {
                self.checkpoint().await?;
                self.collect().await?;
            }
            self.compact(thorough, tight).await?;
            self.collect().await?;
            self.vouch(thorough).await
        };
        reclaim.await.or_else(|it| if it.kind == ErrorKind::NoSpace { Ok(()) } else { Err(it) })?;

        let (number, bytes) = {
            let shard = self.shard.borrow();
            (shard.number, checkpoint_bytes(&shard.index, &shard.notes))
        };
        self.volume.set_checkpoint_bytes(number, bytes);
        self.upkeep.borrow_mut().calls += 1;
        let due = self.upkeep.borrow().calls.is_multiple_of(SHRINK_PERIOD);
        if number == 0 && (thorough || due) {
            self.volume.shrink(&self.io).await;
        }
        Ok(())
    }

    /// Frees the garbage so far, once that is safe.
    async fn collect(&self) -> Result<()> {
        let garbage = std::mem::take(&mut self.shard.borrow_mut().garbage);
        if !garbage.is_empty() {
            let epoch = self.epoch.take();
            let has_proofs =
                garbage.has_extents() && std::mem::take(&mut self.shard.borrow_mut().has_proofs);
            self.sync().await?;
            if has_proofs {
                // A replay must not check them against the next user's bytes.
                let (number, synced) = (self.shard.borrow().number, self.progress.synced.get());
                self.volume.publish(&self.io, |roots| roots[number].synced = synced).await?;
            }
            self.view_dropped.until(|| Rc::strong_count(&epoch) == 1).await;
            garbage.free(&self.volume);
        }
        Ok(())
    }

    /// Whether the journal is slow to replay, or mostly dead.
    fn wants_checkpoint(&self, tight: bool) -> bool {
        let shard = self.shard.borrow();
        let chain = &shard.journal.chain;
        let cost = checkpoint_bytes(&shard.index, &shard.notes).div_ceil(SEGMENT);
        let live = |number| shard.segments.get(number).map_or(0, |segment| segment.live);
        let sparse = chain.iter().filter(|number| live(number) < SPARSE).count() as u64;
        let worthwhile = if tight { cost + 2 } else { 2 * cost + 8 };
        sparse > worthwhile || chain.len() as u64 > 4 * cost + 256
    }

    /// Logs every replica again, among the other changes, and moves the root to the first.
    async fn checkpoint(&self) -> Result<()> {
        let mut root = self.shard.borrow_mut().restart()?;
        let (number, end) = (self.shard.borrow().number, self.shard.borrow().index.end());
        for start in (0..end).step_by(SLICE) {
            self.shard.borrow_mut().relog(start..end.min(start + SLICE))?;
            self.flush().await?;
            let _ = self.volume.make_room(&self.io).await;
        }
        self.sync().await?;
        root.synced = self.progress.synced.get();
        self.volume.publish(&self.io, |roots| roots[number] = root).await?;
        self.shard.borrow_mut().retire_before(root.segment);
        Ok(())
    }

    /// Moves the tails out of sparse segments.
    async fn compact(&self, thorough: bool, tight: bool) -> Result<()> {
        let victims = self.sparse_segments(thorough, tight);
        let is_victim = |piece: &std::ops::Range<u64>| victims.contains(&(piece.start / SEGMENT));
        let end = if victims.is_empty() { 0 } else { self.shard.borrow().index.end() };
        for start in (0..end).step_by(SLICE) {
            let views: Vec<_> = (self.shard.borrow().index.scan(start..end.min(start + SLICE)))
                .filter(|stored| stored.tail.0.iter().any(is_victim))
                .map(|stored| self.pin(stored))
                .collect();
            for batch in views.chunks(16) {
                let reads = batch.iter().map(|view| {
                    let body = view.stored.body.len();
                    view.read(body..body + view.stored.tail.len())
                });
                for (view, tail) in batch.iter().zip(join_all(reads).await) {
                    // A tail that cannot be read stays where it is.
                    if let Ok(tail) = tail
                        && view.is_current()
                    {
                        let moved = Stored { tail: Spans::default(), ..view.stored.clone() };
                        self.shard.borrow_mut().put(moved, &tail, u64::MAX, &[])?;
                    }
                }
                if self.shard.borrow().journal.unwritten().len() > 1 {
                    self.flush().await?;
                }
                if self.volume.make_room(&self.io).await.is_err() && !tight {
                    return Ok(());
                }
            }
            let_others_run().await;
        }
        Ok(())
    }

    fn sparse_segments(&self, thorough: bool, tight: bool) -> HashSet<u64> {
        let shard = self.shard.borrow();
        let mut sparse: Vec<(u64, u64)> = (shard.segments.iter())
            .filter(|(_, segment)| segment.retired && segment.live < SPARSE)
            .map(|(number, segment)| (segment.live, *number))
            .collect();
        // A pass scans the whole index, so it waits until there is enough to gain.
        if !thorough && !tight && sparse.len() < 4 + shard.segments.len() / 64 {
            return HashSet::default();
        }
        sparse.sort_unstable();
        // On a full device, the copies come out of the reserve.
        let mut allowance = if tight { SEGMENT } else { 256 * SEGMENT };
        let affordable = |(live, number)| {
            allowance = allowance.checked_sub(live)?;
            Some(number)
        };
        sparse.into_iter().map_while(affordable).collect()
    }

    /// Ends an idle journal with an empty frame, so that rot in the frames before it is not taken
    /// for a torn write.
    async fn vouch(&self, at_once: bool) -> Result<()> {
        let last = self.shard.borrow().journal.last;
        let is_idle = std::mem::replace(&mut self.upkeep.borrow_mut().seen, last) == last;
        if (is_idle || at_once) && self.upkeep.borrow().vouched < last {
            self.settle().await?;
        }
        Ok(())
    }

    /// Syncs, and records that it did. Call it before stopping.
    pub async fn settle(&self) -> Result<()> {
        self.sync().await?;
        let (sequence, is_empty) = {
            let mut shard = self.shard.borrow_mut();
            let frame = shard.journal.frame(&self.volume, 0)?;
            (frame.sequence, frame.records.is_empty())
        };
        if is_empty {
            self.upkeep.borrow_mut().vouched = sequence;
        }
        self.sync().await
    }
}
