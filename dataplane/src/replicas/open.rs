//! The writers of open replicas, and the lock that orders the changes to one block.
//!
//! A writer is only a cache: *parking* commits what it has received and drops it, and the next
//! packet makes a new one.

use std::cell::Cell;
use std::rc::Rc;

use ringfs_core::{BlockId, Replica, ReplicaState, Result, Stamp};
use ringfs_nvme::{Store, View, Writer};
use tokio::sync::Mutex;

use super::Replicas;

/// A writer that gets no packet for this many ticks is parked.
pub(super) const IDLE_TICKS: u64 = 20;

/// The mutex is fair, so packets keep their order.
pub(super) type Slot = Rc<Mutex<Option<Open>>>;

pub(super) struct Open {
    pub writer: Writer,
    pub store: Rc<Store>,
    pub stamp: Stamp,
    /// What the rest of the chain has flushed too.
    pub visible: Rc<Cell<u64>>,
    pub used_at: u64,
    /// Of a lazy replica, its length when a sync was last asked for.
    pub lazy_from: Option<u64>,
}

impl Replicas {
    /// Runs `change` after all that were asked for before. Its future must not be dropped.
    pub(super) async fn lock<T>(
        &self,
        block: BlockId,
        change: impl AsyncFnOnce(&mut Option<Open>) -> T,
    ) -> T {
        let slot = self.slots.borrow_mut().entry(block).or_default().clone();
        let mut open = slot.lock().await;
        let outcome = change(&mut open).await;
        if open.is_none() && Rc::strong_count(&slot) == 2 {
            self.slots.borrow_mut().remove(&block);
        }
        outcome
    }

    /// The replica, with the bytes that are not committed yet.
    pub(super) fn held(&self, block: BlockId, open: &Option<Open>) -> Option<Replica> {
        let Some(open) = open else { return self.find(block).map(|(_, view)| view.replica()) };
        let (stamp, len) = (open.stamp, open.writer.end());
        Some(Replica { block, stamp, len, state: ReplicaState::Writing })
    }

    /// A writer that goes on from the first `len` bytes of `view`.
    pub(super) async fn reopen(
        &self,
        store: &Rc<Store>,
        view: &View<'_>,
        len: u64,
    ) -> Result<Writer> {
        Writer::reopen(store, view, len).await.inspect_err(|cause| self.suspect(view, cause))
    }

    /// Drops the writer, even if its bytes cannot be committed.
    pub(super) async fn park(&self, block: BlockId, open: &mut Option<Open>) -> Result<()> {
        self.finish(block, open, ReplicaState::Writing).await
    }

    pub(super) async fn finish(
        &self,
        block: BlockId,
        open: &mut Option<Open>,
        state: ReplicaState,
    ) -> Result<()> {
        let Some(Open { mut writer, stamp, .. }) = open.take() else { return Ok(()) };
        let outcome = writer.commit(stamp, state).await;
        writer.close().await;
        self.changed(block);
        outcome
    }

    /// The replicas that are being written.
    pub fn load(&self) -> usize {
        self.slots.borrow().len()
    }

    /// Call it about every second.
    pub async fn tick(&self) {
        self.ticks.update(|ticks| ticks + 1);
        self.weigh_devices();
        self.tally.borrow_mut().tick(self.ticks.get());
        self.persist().await;
        let is_idle = |open: &Open| self.ticks.get() - open.used_at > IDLE_TICKS;
        // A block that is locked is in use, perhaps by a wait for a device that hangs.
        let is_free_and_idle =
            |slot: &Slot| slot.try_lock().is_ok_and(|it| it.as_ref().is_some_and(is_idle));
        self.park_where(is_free_and_idle, is_idle).await;
        self.drop_idle_copies().await;
    }

    /// Makes all that was received durable, before the process ends.
    pub async fn settle(&self) {
        self.park_where(|_| true, |_| true).await;
        for store in &self.stores {
            if let Err(cause) = store.settle().await {
                tracing::warn!("{cause}");
            }
        }
    }

    async fn park_where(&self, seems_due: impl Fn(&Slot) -> bool, is_due: impl Fn(&Open) -> bool) {
        let due = |(block, slot): (&BlockId, &Slot)| seems_due(slot).then_some(*block);
        let mut blocks: Vec<BlockId> = self.slots.borrow().iter().filter_map(due).collect();
        // The order of a hash map would keep a simulation from repeating.
        blocks.sort_unstable();
        for block in blocks {
            self.lock(block, async |open| {
                if open.as_ref().is_some_and(&is_due)
                    && let Err(cause) = self.park(block, open).await
                {
                    tracing::warn!("block {block} drops the bytes after its last flush: {cause}");
                }
            })
            .await;
        }
    }
}
