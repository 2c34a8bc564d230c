//! Verifies every replica in turn, to find rot while other copies are still good.
//!
//! A pass goes through slices of a hash of the block ids. So its position is one number, which
//! means the same after a restart.

use std::rc::Rc;

use ringfs_core::BlockId;
use ringfs_nvme::{Note, Store};

use super::damage::is_damaged;
use super::{Replicas, Work};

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
        if !self.has_swept.replace(true) && self.stores.len() > 1 {
            self.sweep(&pause).await;
        }
        let start = self.stores.iter().map(|it| it.notes().scrubbed()).max().unwrap_or(0);
        let is_due = |block: &BlockId| slice_of(*block).wrapping_sub(start) % SCRUB_SLICES < slices;
        let due = self.search(is_due, &pause).await;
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

    /// The wanted replicas on the working devices.
    async fn search(
        &self,
        is_wanted: impl Fn(&BlockId) -> bool,
        pause: &impl AsyncFn(f64),
    ) -> Vec<(&Rc<Store>, BlockId)> {
        let mut found = Vec::new();
        for store in self.working_stores() {
            let mut next = Some(0);
            while let Some(cursor) = next {
                if cursor > 0 {
                    pause(0.0).await;
                }
                let replicas;
                (replicas, next) = store.scan(cursor, SEARCH_STEP);
                let blocks = replicas.iter().map(|it| it.block);
                found.extend(blocks.filter(&is_wanted).map(|it| (store, it)));
            }
        }
        found
    }

    /// A crash during a move between devices, or a device that was away, leaves a second copy.
    fn has_second_copy(&self, block: BlockId) -> bool {
        let copies = self.stores.iter().filter(|it| it.view(block).is_some());
        copies.count() > 1 && !self.unproven.borrow().contains_key(&block)
    }

    /// Keeps one good copy of each block that has several.
    async fn sweep(&self, pause: &impl AsyncFn(f64)) {
        // Each comes up once for each copy, and a damaged copy is the best one only once.
        for (_, block) in self.search(|it| self.has_second_copy(*it), pause).await {
            let best = self.find(block).map(|(store, _)| store);
            if let Some(best) = best.filter(|_| self.has_second_copy(block)) {
                self.scrub_one(best, block).await;
            }
        }
    }

    async fn scrub_one(&self, store: &Rc<Store>, block: BlockId) {
        let Some(replica) = store.view(block).map(|view| view.replica()) else { return };
        let is_intact = self.verify(store, replica, Work::on(store.class())).await == Some(true);
        if is_intact && self.has_second_copy(block) {
            self.lock(block, async |open| {
                let is_best = self.find(block).is_some_and(|(best, _)| Rc::ptr_eq(best, store));
                if is_best
                    && self.has_second_copy(block)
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
