//! Moves replicas from a node's fuller devices to its emptier ones of the same class.
//!
//! Each shard evens out its own replicas. It counts their bytes, since the space of one that has
//! moved comes back only later.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::future::join_all;
use ringfs_core::tiers::Class;
use ringfs_core::{Replica, ReplicaState, Result, ensure};
use ringfs_nvme::{Store, let_others_run};
use ringfs_rpc::repair::BalanceDisks;

use super::Replicas;
use super::moves::as_closed;

/// How long one call has effect.
const PLAN_TICKS: u64 = 10;
/// Moved together, so that small ones share a sync.
const BATCH: usize = 64;

#[derive(Default)]
pub(super) struct Plan {
    threshold_percent: Cell<u8>,
    until: Cell<u64>,
    is_running: Cell<bool>,
    /// The last search found no replica that could move.
    is_stuck: Cell<bool>,
}

fn capacity(store: &Store) -> f64 {
    store.volume().shard_capacity().max(1) as f64
}

fn fill(store: &Store) -> f64 {
    store.data_bytes() as f64 / capacity(store)
}

impl Replicas {
    /// Gives this shard's bytes that are left to move, or 0 if none can. It is for
    /// [`move_replicas`](Self::move_replicas) to move them.
    pub fn balance_disks(&self, call: BalanceDisks) -> u64 {
        let (plan, now) = (&self.plan, self.ticks.get());
        let has_lapsed = plan.until.replace(now + PLAN_TICKS) <= now;
        let old_threshold = plan.threshold_percent.replace(call.threshold_percent);
        if has_lapsed || old_threshold != call.threshold_percent {
            plan.is_stuck.set(false);
        }
        if plan.is_stuck.get() { 0 } else { self.imbalance() }
    }

    /// Runs until the devices are even, or the time is up. A second call meanwhile does nothing.
    pub async fn move_replicas(&self) {
        if self.plan.is_running.replace(true) {
            return;
        }
        let mut has_moved = true;
        while has_moved && self.imbalance() > 0 {
            has_moved = false;
            for &class in Class::ALL {
                let by_fill = |a: &&Rc<Store>, b: &&Rc<Store>| fill(a).total_cmp(&fill(b));
                if let Some(from) = self.stores_of(class).max_by(by_fill)
                    && let Some(to) = self.stores_of(class).min_by(by_fill)
                {
                    has_moved |= self.even_out(from, to).await;
                }
            }
            self.plan.is_stuck.set(!has_moved);
        }
        self.plan.is_running.set(false);
    }

    fn stores_of(&self, class: Class) -> impl Iterator<Item = &Rc<Store>> {
        self.working_stores().filter(move |store| store.class() == class)
    }

    /// The bytes that must move to bring every device within the threshold, while the plan lasts.
    fn imbalance(&self) -> u64 {
        Class::ALL.iter().map(|class| self.imbalance_of(*class)).sum()
    }

    fn imbalance_of(&self, class: Class) -> u64 {
        if self.plan.until.get() <= self.ticks.get() || self.stores_of(class).count() < 2 {
            return 0;
        }
        let sum =
            |term: &dyn Fn(&Store) -> f64| self.stores_of(class).map(|it| term(it)).sum::<f64>();
        let mean = sum(&|it| it.data_bytes() as f64) / sum(&capacity);
        let threshold = f64::from(self.plan.threshold_percent.get()) / 100.0;
        let above = sum(&|it| (fill(it) - mean - threshold).max(0.0) * capacity(it));
        let below = sum(&|it| (mean - threshold - fill(it)).max(0.0) * capacity(it));
        above.max(below) as u64
    }

    /// Gives whether any replica moved.
    async fn even_out(&self, from: &Rc<Store>, to: &Rc<Store>) -> bool {
        let (mut next, mut has_moved) = (Some(0), false);
        let is_uneven = || self.imbalance_of(to.class()) > 0 && fill(from) > fill(to);
        while let Some(cursor) = next.filter(|_| is_uneven()) {
            // Any more would make `to` the fuller one, and replicas could go back and forth.
            let even = (fill(from) - fill(to)) / (capacity(from).recip() + capacity(to).recip());
            let (mut room, mut batch) = ((even as u64).min(to.usage().free), Vec::new());
            let replicas;
            (replicas, next) = from.scan(cursor, BATCH);
            for replica in replicas {
                let is_closed = replica.state == ReplicaState::Finalized;
                let fits = (1..=room).contains(&replica.len);
                if is_closed && fits && !from.notes().is_damaged(replica.block) {
                    room -= replica.len;
                    batch.push(self.move_one(replica, from, to));
                }
            }
            has_moved |= join_all(batch).await.iter().any(Result::is_ok);
            let_others_run().await;
        }
        has_moved
    }

    async fn move_one(&self, replica: Replica, from: &Rc<Store>, to: &Rc<Store>) -> Result<()> {
        let _claim = self.claim(as_closed(replica)).await;
        ensure!(self.imbalance_of(to.class()) > 0, Busy, "the balancing is over");
        self.move_to(as_closed(replica), from, to).await
    }
}
