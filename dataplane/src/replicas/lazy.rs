//! Replicas under `lazy_persist`, whose writers are answered before the sync.
//!
//! They are flushed, so only a power loss can take them. Reports and vouches sync first anyway.

use std::cell::Cell;

use ringfs_core::limits::MAX_LAZY_BYTES;

use super::Replicas;

/// Running totals of bytes.
#[derive(Default)]
pub(super) struct Debt {
    deferred: Cell<u64>,
    synced: Cell<u64>,
}

impl Debt {
    /// Whether the sync of `bytes`, which are committed, may wait for the next tick.
    pub fn defer(&self, bytes: u64) -> bool {
        let deferred = self.deferred.get() + bytes.max(1);
        let has_room = deferred - self.synced.get() <= MAX_LAZY_BYTES;
        if has_room {
            self.deferred.set(deferred);
        }
        has_room
    }
}

impl Replicas {
    /// Makes the syncs that were deferred.
    pub(super) async fn persist(&self) {
        let deferred = self.debt.deferred.get();
        if deferred > self.debt.synced.get() {
            self.sync_all().await;
            self.debt.synced.update(|synced| synced.max(deferred));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_debt_is_bounded_until_it_is_paid() {
        let debt = Debt::default();
        assert!(debt.defer(MAX_LAZY_BYTES - 10) && !debt.defer(11) && debt.defer(10));
        assert!(!debt.defer(0));
        debt.synced.set(debt.deferred.get());
        assert!(!debt.defer(MAX_LAZY_BYTES + 1) && debt.defer(MAX_LAZY_BYTES));
    }
}
