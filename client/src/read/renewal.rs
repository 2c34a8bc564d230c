//! Locates the blocks of a busy reader again, so that it finds the replicas that they have gained.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use ringfs_core::InodeId;
use ringfs_core::limits::{KIB, MIB};
use ringfs_rpc::name::{Locate, LocatedBlock, Target};

use crate::Client;

/// A reader is busy when its reads come to this, each counting for at least the second.
const BUSY_BYTES: u64 = 64 * MIB as u64;
const LEAST_READ_BYTES: u64 = 64 * KIB as u64;
const PERIOD: Duration = Duration::from_secs(10);
/// Around the one that is being read.
const BLOCKS: usize = 64;

/// The blocks that are located so far, by offset.
pub(super) type Blocks = Arc<RwLock<Vec<Arc<LocatedBlock>>>>;

pub(super) struct Renewal {
    bytes: AtomicU64,
    last: Mutex<Instant>,
}

impl Renewal {
    pub fn new() -> Self {
        Self { bytes: AtomicU64::new(0), last: Mutex::new(Instant::now()) }
    }

    /// Counts a read, and gives whether it is time.
    pub fn is_due(&self, bytes: u32) -> bool {
        if self.bytes.fetch_add(LEAST_READ_BYTES.max(bytes.into()), Relaxed) < BUSY_BYTES {
            return false;
        }
        self.bytes.store(0, Relaxed);
        let mut last = self.last.lock();
        (last.elapsed() >= PERIOD).then(|| *last = Instant::now()).is_some()
    }
}

/// Runs beside the reads. A block that has changed, or has no replica, stays as it was.
pub(super) async fn renew(client: Client, file: InodeId, blocks: Blocks, around: u64) {
    let offset = {
        let blocks = blocks.read();
        let first = blocks.partition_point(|it| it.offset < around).saturating_sub(BLOCKS / 2);
        blocks.get(first).map_or(around, |it| it.offset)
    };
    let call = Locate { file: Target::Id(file), offset, limit: BLOCKS as u32 };
    let Ok(located) = client.look(&call).await else { return };
    let mut blocks = blocks.write();
    for fresh in located.blocks.into_iter().filter(|it| !it.nodes.is_empty()) {
        if let Ok(at) = blocks.binary_search_by_key(&fresh.offset, |it| it.offset)
            && (blocks[at].id, blocks[at].stamp, blocks[at].len)
                == (fresh.id, fresh.stamp, fresh.len)
        {
            blocks[at] = Arc::new(fresh);
        }
    }
}
