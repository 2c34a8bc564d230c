//! What the NameNodes are told: every replica once, and then the changes. Only durable facts leave.

use std::collections::BTreeSet;

use ringfs_core::{BlockId, Replica, Result, error};
use ringfs_rpc::node::DeviceUsage;

use super::Replicas;

/// A NameNode that falls further behind than this gets a full report instead.
const MOST_CHANGES: usize = 1 << 19;

/// The changed blocks, for each NameNode that listens.
#[derive(Default)]
pub(super) struct Changes(Vec<Option<BTreeSet<BlockId>>>);

/// A position in a full report.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    store: usize,
    slot: usize,
}

impl Replicas {
    pub(super) fn changed(&self, block: BlockId) {
        for listener in &mut self.changes.borrow_mut().0 {
            listener.take_if(|blocks| blocks.insert(block) && blocks.len() > MOST_CHANGES);
        }
    }

    /// The space is that of each whole device, and the replicas are those of this shard.
    pub fn devices(&self) -> Vec<DeviceUsage> {
        let devices = self.stores.iter().map(|store| {
            let (usage, failed) = (store.usage(), store.volume().health().is_err());
            DeviceUsage {
                path: store.volume().name().into(),
                capacity_bytes: usage.capacity,
                used_bytes: usage.used,
                free_bytes: if failed { 0 } else { usage.free },
                replicas: store.replicas() as u64,
                failed,
            }
        });
        devices.collect()
    }

    /// Starts or stops collecting changes for NameNode number `listener`.
    pub fn listen(&self, listener: usize, on: bool) {
        let listeners = &mut self.changes.borrow_mut().0;
        listeners.resize(listeners.len().max(listener + 1), None);
        listeners[listener] = on.then(BTreeSet::new);
    }

    /// Up to `most` of the changed replicas and the removed ones.
    pub async fn take_changes(
        &self,
        listener: usize,
        most: usize,
    ) -> Result<(Vec<Replica>, Vec<BlockId>)> {
        let (mut replicas, mut removed) = (Vec::new(), Vec::new());
        {
            let listeners = &mut self.changes.borrow_mut().0;
            let blocks = listeners.get_mut(listener).and_then(Option::as_mut);
            let blocks = blocks.ok_or_else(|| error!(Unavailable, "it fell too far behind"))?;
            for block in std::iter::from_fn(|| blocks.pop_first()).take(most) {
                match self.find(block) {
                    Some((store, view)) => replicas.push((store, view.replica())),
                    None => removed.push(block),
                }
            }
        }
        if !replicas.is_empty() || !removed.is_empty() {
            for store in &self.stores {
                let _ = store.sync().await;
            }
        }
        // What a failed device was last told may not be on it.
        let durable = replicas.into_iter().filter(|(store, _)| store.volume().health().is_ok());
        Ok((durable.map(|(_, replica)| replica).collect(), removed))
    }

    /// Up to `most` replicas of a full report, and where it goes on.
    pub async fn list(&self, cursor: Cursor, most: usize) -> (Vec<Replica>, Option<Cursor>) {
        let store = &self.stores[cursor.store];
        let (mut replicas, slot) = store.scan(cursor.slot, most);
        if self.stores.len() > 1 {
            replicas.retain(|it| {
                self.find(it.block).is_some_and(|(best, _)| std::rc::Rc::ptr_eq(best, store))
            });
        }
        if store.sync().await.is_err() {
            // Closed replicas can still be read, and may be the only ones.
            replicas.retain(|replica| replica.state == ringfs_core::ReplicaState::Finalized);
        }
        let next_store = Cursor { store: cursor.store + 1, slot: 0 };
        let next = slot.map_or(next_store, |slot| Cursor { slot, ..cursor });
        (replicas, (next.store < self.stores.len()).then_some(next))
    }
}
