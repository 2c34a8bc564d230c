//! What the shards of one device share: its free space, its superblock and its health.
//!
//! Free space is *claimed* if the file system has promised it, so that writing there cannot fail
//! for lack of room. A reserve of claimed segments is kept from new data, which lets a full store
//! log deletes, compact, and restart. The lock is taken once for each extent or segment.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use ringfs_core::config::ByteSize;
use ringfs_core::{Error, Result, error};

use crate::device::Io;
use crate::ranges::{Ranges, segment_span, whole_segments};
use crate::superblock::{Root, Superblock};
use crate::{Operation, SEGMENT};

/// No extent is shorter, unless it ends its replica. This bounds the size of a record.
pub(crate) const LEAST_EXTENT: u64 = 128 << 10;
/// Claimed at once, if there is that much.
const CLAIM_STEP: u64 = 16 << 20;
/// Released at once, which holds up the file's I/O for a few milliseconds.
const RELEASE_STEP: u64 = 256 << 20;

/// The space of one device, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub capacity: u64,
    pub used: u64,
    /// What new replicas can take.
    pub free: u64,
}

#[derive(Default)]
struct Space {
    claimed: Ranges,
    unclaimed: Ranges,
    /// The least that was claimed and free since the last `shrink`.
    idle: u64,
}

pub struct Volume {
    name: String,
    capacity: u64,
    /// The addresses in use reach past the capacity if that was lowered.
    end: u64,
    space: Mutex<Space>,
    /// Whether the reserve was whole when `space` was last unlocked.
    has_reserve: AtomicBool,
    /// The bytes that a checkpoint of each shard takes.
    checkpoints: Vec<AtomicU64>,
    /// Held while a range is on its way between claimed and unclaimed.
    resizing: tokio::sync::Mutex<()>,
    superblock: tokio::sync::Mutex<Superblock>,
    failure: OnceLock<Error>,
}

impl Volume {
    pub(crate) fn new(
        (name, superblock): (String, Superblock),
        (capacity, end): (u64, u64),
        unclaimed: Ranges,
        checkpoints: impl Iterator<Item = u64>,
    ) -> Self {
        Self {
            name,
            capacity,
            end,
            space: Mutex::new(Space { unclaimed, ..Space::default() }),
            has_reserve: AtomicBool::new(false),
            checkpoints: checkpoints.map(AtomicU64::new).collect(),
            resizing: tokio::sync::Mutex::default(),
            superblock: superblock.into(),
            failure: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// An equal share of the capacity for each shard.
    pub fn shard_capacity(&self) -> u64 {
        self.capacity / self.checkpoints.len() as u64
    }

    /// Fails once a write or a sync has: what the device holds is unknown from then on.
    pub fn health(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    pub(crate) fn fail(&self, cause: impl std::fmt::Display) -> Error {
        let failure = self.failure.get_or_init(|| {
            let failure = error!(Io, "the device {} has failed: {cause}", self.name);
            tracing::error!("{failure}; it takes no writes until the DataNode restarts");
            failure
        });
        failure.clone()
    }

    pub(crate) fn usage(&self, io: &Io) -> Usage {
        let claimable = io.device.claimable();
        let space = self.space.lock();
        let (claimed, unclaimed) = (space.claimed.bytes(), space.unclaimed.bytes());
        let used = self.end - claimed - unclaimed;
        let free = (claimed + unclaimed.min(claimable)).min(self.capacity.saturating_sub(used));
        Usage { capacity: self.capacity, used, free: free.saturating_sub(self.reserve() * SEGMENT) }
    }

    pub(crate) fn set_checkpoint_bytes(&self, shard: usize, bytes: u64) {
        self.checkpoints[shard].store(bytes, Relaxed);
    }

    /// In segments.
    fn reserve(&self) -> u64 {
        let each = |bytes: &AtomicU64| 4 + 2 * bytes.load(Relaxed).div_ceil(SEGMENT).max(1);
        4 + self.checkpoints.iter().map(each).sum::<u64>()
    }

    fn change<T>(&self, change: impl FnOnce(&mut MutexGuard<'_, Space>) -> T) -> T {
        let mut space = self.space.lock();
        let outcome = change(&mut space);
        space.idle = space.idle.min(space.claimed.bytes());
        self.has_reserve.store(space.claimed.segments() >= self.reserve(), Relaxed);
        outcome
    }

    pub(crate) fn full(&self) -> Error {
        let capacity = ByteSize(self.capacity);
        error!(NoSpace, "the device {} ({capacity}) is full; delete files or add room", self.name)
    }

    /// A segment for a journal, from the reserve if need be.
    pub(crate) fn take_segment(&self) -> Result<u64> {
        self.change(|space| space.claimed.take_segment()).ok_or_else(|| self.full())
    }

    pub(crate) fn free(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        self.change(|space| ranges.into_iter().for_each(|range| space.claimed.add(range)));
    }

    /// Succeeds when the reserve is whole, so that a journal may take new data.
    pub(crate) async fn make_room(&self, io: &Io) -> Result<()> {
        while !self.has_reserve.load(Relaxed) {
            let _alone = self.resizing.lock().await;
            if !self.has_reserve.load(Relaxed) && !self.claim(io, 2 * SEGMENT, true).await? {
                return Err(self.full());
            }
        }
        Ok(())
    }

    /// An extent of `want` bytes, or else of `need`, or else a short one; at `near` if it can.
    pub(crate) async fn allocate(
        &self,
        io: &Io,
        near: Option<u64>,
        need: u64,
        want: u64,
    ) -> Result<Range<u64>> {
        if let Some(extent) = self.take_extent(near, want) {
            return Ok(extent);
        }
        let _alone = self.resizing.lock().await;
        // Guesses must not crowd out the other writers of a device that is nearly full.
        let want = if want <= self.usage(io).free / 16 { want } else { need };
        for (len, scraps) in [(want, false), (need, false), (need.min(LEAST_EXTENT), true)] {
            loop {
                if let Some(extent) = self.take_extent(near, len) {
                    return Ok(extent);
                }
                if !self.claim(io, len, scraps).await? {
                    break;
                }
            }
        }
        Err(self.full())
    }

    fn take_extent(&self, near: Option<u64>, len: u64) -> Option<Range<u64>> {
        self.change(|space| {
            let (claimed, reserve) = (&mut space.claimed, self.reserve());
            let keep = reserve.min(claimed.segments());
            // Each extent needs a record, and the other half is for deletes and a checkpoint.
            if keep < reserve / 2 {
                return None;
            }
            [near, None].into_iter().find_map(|near| {
                let extent = match near {
                    Some(start) => claimed.take(start..start + len)?,
                    None => claimed.take_fit(len)?,
                };
                if claimed.segments() < keep {
                    claimed.add(extent);
                    return None;
                }
                Some(extent)
            })
        })
    }

    /// Claims a range of at least `len` bytes, or with `scraps` any range. Gives whether it did.
    async fn claim(&self, io: &Io, len: u64, scraps: bool) -> Result<bool> {
        let most = io.device.claimable().min(self.capacity.saturating_sub(self.taken()));
        let range = self.change(|space| {
            let mut sizes = [len.max(CLAIM_STEP), len].into_iter().filter(|size| *size <= most);
            let fitting = sizes.find_map(|size| space.unclaimed.take_fit(size));
            let scrap = scraps && most >= LEAST_EXTENT;
            fitting.or_else(|| space.unclaimed.take_longest(scrap.then_some(LEAST_EXTENT)?))
        });
        match range {
            Some(range) => self.claim_range(io, range).await,
            None => Ok(false),
        }
    }

    /// The bytes that are used or claimed.
    fn taken(&self) -> u64 {
        self.end - self.space.lock().unclaimed.bytes()
    }

    async fn claim_range(&self, io: &Io, range: Range<u64>) -> Result<bool> {
        let outcome = io.start(Operation::Claim(range.clone())).await;
        self.change(|space| match outcome {
            Ok(_) => space.claimed.add(range),
            Err(_) => space.unclaimed.add(range),
        });
        match outcome {
            Ok(_) => Ok(true),
            Err(cause) if is_out_of_room(&cause) => Ok(false),
            Err(cause) => Err(error!(Io, "cannot allocate space in {}: {cause}", self.name)),
        }
    }

    /// Claims the reserve after a restart, when nothing is known to be claimed. On a full file
    /// system that works only where it lay before, so every free segment below `written` is tried.
    pub(crate) async fn claim_reserve(&self, io: &Io, written: u64) -> Result<()> {
        let free: Vec<_> = self.space.lock().unclaimed.iter().collect();
        let segments = free.iter().flat_map(|range| {
            let first = range.start.div_ceil(SEGMENT);
            (first..first + whole_segments(range)).map(segment_span)
        });
        for span in segments {
            let beyond = span.start >= written;
            let taken = self.change(|space| space.unclaimed.take(span)).expect("it is free");
            if (!self.claim_range(io, taken).await? && beyond) || self.has_reserve.load(Relaxed) {
                break;
            }
        }
        Ok(())
    }

    /// Gives back what an earlier run may have left claimed below `written`.
    pub(crate) async fn release_leftovers(&self, io: &Io, written: u64) {
        let free: Vec<_> = self.space.lock().unclaimed.iter().collect();
        for range in free.into_iter().map(|range| range.start..range.end.min(written)) {
            if range.end >= range.start + SEGMENT {
                let _ = io.start(Operation::Release(range)).await;
            }
        }
    }

    /// Gives the file system the space that has been free since the last call.
    pub(crate) async fn shrink(&self, io: &Io) {
        let keep = self.reserve() * SEGMENT + CLAIM_STEP;
        loop {
            let _alone = self.resizing.lock().await;
            let range = self.change(|space| {
                let excess = space.idle.checked_sub(keep).filter(|excess| *excess >= SEGMENT)?;
                let range = space.claimed.take_longest(excess.min(RELEASE_STEP))?;
                if space.claimed.segments() < self.reserve() {
                    space.claimed.add(range);
                    return None;
                }
                space.idle -= range.end - range.start;
                Some(range)
            });
            let Some(range) = range else { break };
            // If it fails, the space merely stays with the store.
            let _ = io.start(Operation::Release(range.clone())).await;
            self.change(|space| space.unclaimed.add(range));
        }
        self.change(|space| space.idle = u64::MAX);
    }

    /// Durably changes where journals start.
    pub(crate) async fn publish(&self, io: &Io, change: impl FnOnce(&mut Vec<Root>)) -> Result<()> {
        let mut superblock = self.superblock.lock().await;
        self.health()?;
        change(&mut superblock.roots);
        superblock.write(io).await.map_err(|cause| self.fail(cause))
    }
}

fn is_out_of_room(cause: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
