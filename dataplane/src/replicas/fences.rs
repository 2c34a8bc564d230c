//! The fences that found no replica.
//!
//! Such a block may be dropped from its file while its writer is only paused. A writer that never
//! tells the NameNode of its flushes, as HBase's does not, must then fail to start the replica.

use std::collections::BTreeMap;

use ringfs_core::{BlockId, Result, Stamp, ensure};

const MOST_FENCES: usize = 1 << 14;

/// Past the limit, those of the oldest blocks are forgotten.
#[derive(Default)]
pub(super) struct Fences(BTreeMap<BlockId, Stamp>);

impl Fences {
    pub fn add(&mut self, block: BlockId, stamp: Stamp) {
        self.0.entry(block).and_modify(|old| *old = stamp.max(*old)).or_insert(stamp);
        if self.0.len() > MOST_FENCES {
            self.0.pop_first();
        }
    }

    /// Whether a writer with `stamp` may start a replica of `block`.
    pub fn check(&self, block: BlockId, stamp: Stamp) -> Result<()> {
        let is_later = self.0.get(&block).is_none_or(|fence| stamp > *fence);
        ensure!(is_later, StaleStamp, "block {block} was recovered before its writer got here");
        Ok(())
    }
}
