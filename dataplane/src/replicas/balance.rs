//! Moves replicas from a node's fuller devices to its emptier ones.
//!
//! Each shard evens out its own replicas. It counts their bytes, since the space of one that has
//! moved comes back only later.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::future::join_all;
use ringfs_core::{Replica, ReplicaState, Result, ensure};
use ringfs_nvme::{Store, let_others_run};
use ringfs_rpc::repair::{BalanceDisks, ClosedBlock};

use super::sources::Sources;
use super::{Replicas, rules};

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
        let by_fill = |a: &&Rc<Store>, b: &&Rc<Store>| fill(a).total_cmp(&fill(b));
        while self.imbalance() > 0
            && let Some(from) = self.working_stores().max_by(by_fill)
            && let Some(to) = self.working_stores().min_by(by_fill)
        {
            let has_moved = self.even_out(from, to).await;
            self.plan.is_stuck.set(!has_moved);
            if !has_moved {
                break;
            }
        }
        self.plan.is_running.set(false);
    }

    /// The bytes that must move to bring every device within the threshold, while the plan lasts.
    fn imbalance(&self) -> u64 {
        if self.plan.until.get() <= self.ticks.get() {
            return 0;
        }
        let sum =
            |term: &dyn Fn(&Store) -> f64| self.working_stores().map(|it| term(it)).sum::<f64>();
        let mean = sum(&|it| it.data_bytes() as f64) / sum(&capacity);
        let threshold = f64::from(self.plan.threshold_percent.get()) / 100.0;
        let above = sum(&|it| (fill(it) - mean - threshold).max(0.0) * capacity(it));
        let below = sum(&|it| (mean - threshold - fill(it)).max(0.0) * capacity(it));
        above.max(below) as u64
    }

    /// Gives whether any replica moved.
    async fn even_out(&self, from: &Rc<Store>, to: &Rc<Store>) -> bool {
        let (mut next, mut has_moved) = (Some(0), false);
        while let Some(cursor) = next.filter(|_| self.imbalance() > 0 && fill(from) > fill(to)) {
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
                    batch.push(self.move_one(replica, to));
                }
            }
            has_moved |= join_all(batch).await.iter().any(Result::is_ok);
            let_others_run().await;
        }
        has_moved
    }

    async fn move_one(&self, replica: Replica, to: &Rc<Store>) -> Result<()> {
        let block = ClosedBlock { id: replica.block, stamp: replica.stamp, len: replica.len };
        let _claim = self.claim(block).await;
        ensure!(self.imbalance() > 0, Busy, "the balancing is over");
        let no_lender = async |_: &_, _| Err(rules::missing(block.id));
        let draft = Sources::new(self, block, &[], no_lender).copy_to(to).await?;
        self.lock(block.id, async |open| {
            let held = self.held(block.id, open).filter(|held| *held == replica);
            let allowed = held.map(drop).ok_or_else(|| rules::missing(block.id));
            self.install(draft, replica, open, allowed).await
        })
        .await
    }
}
