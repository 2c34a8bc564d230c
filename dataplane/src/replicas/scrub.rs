//! Verifies every replica in turn, to find rot while other copies are still good.
//!
//! A pass goes through slices of a hash of the block ids. So its position is one number, which
//! means the same after a restart.

use std::rc::Rc;

use ringfs_core::BlockId;
use ringfs_nvme::{Note, Store};

use super::Replicas;
use super::damage::is_damaged;

/// The slices of one pass.
pub const SCRUB_SLICES: u64 = 1 << 10;
/// The slots of a store's index that are searched between two pauses.
const SEARCH_STEP: usize = 2048;

/// It must not follow the hash that picks a block's shard.
fn slice_of(block: BlockId) -> u64 {
    block.raw().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SCRUB_SLICES.ilog2())
}

impl Replicas {
    /// Verifies the next `slices` slices. It calls `pause` before each small step, with shares of
    /// the whole work that add up to 1. Calls must not overlap.
    pub async fn scrub(&self, slices: u64, pause: impl AsyncFn(f64)) {
        let start = self.stores.iter().map(|it| it.notes().scrubbed()).max().unwrap_or(0);
        let is_due = |block: &BlockId| slice_of(*block).wrapping_sub(start) % SCRUB_SLICES < slices;
        let mut due = Vec::new();
        for store in self.working_stores() {
            let mut next = Some(0);
            while let Some(cursor) = next {
                if cursor > 0 {
                    pause(0.0).await;
                }
                let replicas;
                (replicas, next) = store.scan(cursor, SEARCH_STEP);
                due.extend(replicas.iter().map(|it| it.block).filter(is_due).map(|it| (store, it)));
            }
        }
        if due.is_empty() {
            pause(1.0).await;
        }
        for (store, block) in &due {
            pause(1.0 / due.len() as f64).await;
            self.scrub_one(store, *block).await;
        }
        for store in self.working_stores().filter(|store| store.replicas() > 0) {
            let _ = store.note(Note::Scrubbed(start + slices));
        }
    }

    async fn scrub_one(&self, store: &Rc<Store>, block: BlockId) {
        let Some(replica) = store.view(block).map(|view| view.replica()) else { return };
        let is_intact = self.verify(store, replica).await == Some(true);
        // A crash during a move between devices, or a device that was away, leaves a second copy.
        if is_intact && self.stores.iter().filter(|it| it.view(block).is_some()).count() > 1 {
            self.lock(block, async |open| {
                let is_best = self.find(block).is_some_and(|(best, _)| Rc::ptr_eq(best, store));
                if is_best
                    && open.is_none()
                    && store.sync().await.is_ok()
                    && !is_damaged(store, block)
                {
                    let _ = self.delete_copies(block, Some(store));
                }
            })
            .await;
        }
    }
}
