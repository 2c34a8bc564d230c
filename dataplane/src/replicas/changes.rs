//! What the NameNodes are told: every replica once, and then the changes. Only durable facts leave.

use std::collections::BTreeSet;

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, Replica, ReplicaState, Result, error};
use ringfs_rpc::node::DeviceUsage;

use super::Replicas;
use super::damage::is_damaged;

/// A NameNode that falls further behind than this gets a full report instead.
const MOST_CHANGES: usize = 1 << 19;

#[derive(Default)]
pub(super) struct Changes {
    /// The changed blocks, for each NameNode that listens.
    listeners: Vec<Option<BTreeSet<BlockId>>>,
    failed_stores: usize,
}

/// A batch of facts for a NameNode.
#[derive(Debug, Default)]
pub struct News {
    pub replicas: Vec<(Replica, Class)>,
    /// Those of `replicas` that are damaged.
    pub damaged: Vec<Replica>,
    pub removed: Vec<BlockId>,
}

/// A position in a full report.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    store: usize,
    slot: usize,
}

impl Replicas {
    pub(super) fn changed(&self, block: BlockId) {
        for listener in &mut self.changes.borrow_mut().listeners {
            listener.take_if(|blocks| blocks.insert(block) && blocks.len() > MOST_CHANGES);
        }
    }

    /// Also has the change reported at once.
    pub(super) fn announce(&self, block: BlockId) {
        self.changed(block);
        self.host.hurry();
    }

    /// Notices devices that hang or have failed. Call it about every second.
    pub fn watch(&self) {
        self.stores.iter().for_each(|store| store.watch());
        let failed = self.stores.len() - self.working_stores().count();
        let changes = &mut *self.changes.borrow_mut();
        if std::mem::replace(&mut changes.failed_stores, failed) < failed {
            // All replicas of a device have changed, which takes a full report.
            changes.listeners.fill(None);
            self.host.hurry();
        }
    }

    /// The space is that of each whole device, and the replicas are those of this shard.
    pub fn devices(&self) -> Vec<DeviceUsage> {
        let devices = self.stores.iter().map(|store| {
            let (usage, failed) = (store.usage(), store.volume().health().is_err());
            DeviceUsage {
                path: store.volume().name().into(),
                class: store.class(),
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
        let listeners = &mut self.changes.borrow_mut().listeners;
        listeners.resize(listeners.len().max(listener + 1), None);
        listeners[listener] = on.then(BTreeSet::new);
    }

    /// Up to `most` of the changed replicas and the removed ones.
    pub async fn take_changes(&self, listener: usize, most: usize) -> Result<News> {
        let (mut found, mut news) = (Vec::new(), News::default());
        {
            let listeners = &mut self.changes.borrow_mut().listeners;
            let blocks = listeners.get_mut(listener).and_then(Option::as_mut);
            let blocks = blocks.ok_or_else(|| error!(Unavailable, "it needs a full report"))?;
            for block in std::iter::from_fn(|| blocks.pop_first()).take(most) {
                match self.find(block) {
                    Some((store, view)) => found.push((store, view.replica())),
                    None => news.removed.push(block),
                }
            }
        }
        if !found.is_empty() || !news.removed.is_empty() {
            self.sync_all().await;
        }
        // What a failed device was last told may not be on it.
        for (store, replica) in found.into_iter().filter(|(it, _)| it.volume().health().is_ok()) {
            news.replicas.push((replica, store.class()));
            news.damaged.extend(is_damaged(store, replica.block).then_some(replica));
        }
        Ok(news)
    }

    /// Up to `most` replicas of a full report, and where it goes on.
    pub async fn list(&self, cursor: Cursor, most: usize) -> (News, Option<Cursor>) {
        let store = &self.stores[cursor.store];
        let (mut replicas, slot) = store.scan(cursor.slot, most);
        if self.stores.len() > 1 {
            replicas.retain(|it| {
                self.find(it.block).is_some_and(|(best, _)| std::rc::Rc::ptr_eq(best, store))
            });
        }
        if store.sync().await.is_err() {
            // Closed replicas can still be read, and may be the only ones.
            replicas.retain(|replica| replica.state == ReplicaState::Finalized);
        }
        let damaged = replicas.iter().copied().filter(|it| is_damaged(store, it.block)).collect();
        let next_store = Cursor { store: cursor.store + 1, slot: 0 };
        let next = slot.map_or(next_store, |slot| Cursor { slot, ..cursor });
        let replicas = replicas.into_iter().map(|replica| (replica, store.class())).collect();
        let news = News { replicas, damaged, removed: Vec::new() };
        (news, (next.store < self.stores.len()).then_some(next))
    }
}
