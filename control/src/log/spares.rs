//! The thread that keeps segments ready ahead of the writer, and recycles those behind it.

use std::fs;
use std::time::Duration;

use parking_lot::MutexGuard;
use ringfs_core::{Error, Result};
use ringfs_server::folder::{At, rename, sync_dir};

use super::Shared;

/// Spares are created up to this many. On a full disk, they are the reserve for deletes.
pub const MIN_SPARES: u64 = 4;
/// Old segments are recycled up to this many, and removed beyond.
const MAX_SPARES: u64 = 32;
const RETRY: Duration = Duration::from_millis(250);

/// The segments on disk: `first <= needed <= active <= last`.
pub struct Ring {
    pub first: u64,
    /// Those before this one hold only purged entries.
    pub needed: u64,
    /// The one that is being written. Later ones are spares.
    pub active: u64,
    pub last: u64,
    /// Why a spare that is due could not be made.
    pub shortage: Option<Error>,
}

impl Ring {
    pub fn new(first: u64, active: u64, last: u64) -> Self {
        Self { first, needed: first, active, last, shortage: None }
    }

    pub fn spares(&self) -> u64 {
        self.last - self.active
    }
}

pub fn run(shared: &Shared) {
    let segments = &shared.segments;
    let mut inner = shared.inner.lock();
    while !inner.closing {
        let ring = &mut inner.ring;
        let (oldest, next) = (ring.first, ring.last + 1);
        let retire = ring.first < ring.needed;
        let extend = ring.spares() < if retire { MAX_SPARES } else { MIN_SPARES };
        if !retire && !extend {
            ring.shortage = None;
            shared.ring_changed.wait(&mut inner);
            continue;
        }
        let outcome = MutexGuard::unlocked(&mut inner, || -> Result<()> {
            let old = segments.path(oldest);
            match (retire, extend) {
                (true, true) => rename(&old, &segments.path(next)),
                (true, false) => fs::remove_file(&old).at(&old).and(sync_dir(&segments.dir)),
                (false, _) => segments.create(next),
            }
        });
        match outcome {
            Ok(()) => {
                inner.ring.first += u64::from(retire);
                inner.ring.last += u64::from(extend);
                shared.ring_changed.notify_all();
            }
            Err(cause) => {
                if inner.ring.shortage.is_none() {
                    tracing::warn!("the log cannot grow: {cause}");
                }
                inner.ring.shortage = Some(cause);
                shared.ring_changed.wait_for(&mut inner, RETRY);
            }
        }
    }
}
