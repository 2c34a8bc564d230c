//! The leader's orders to keep a replica and to delete it, and which of them prevails.
//!
//! Each is judged under the block's lock, just before it takes effect.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use ringfs_core::{BlockId, LeaderId, Result, ensure};
use ringfs_nvme::{Note, Store};
use ringfs_rpc::node::Deletion;
use ringfs_rpc::repair::{Authority, ClosedBlock, Discard, Finding, Vouch};

use super::damage::is_damaged;
use super::open::Open;
use super::{PIECE_BYTES, Replicas, Work, rules};

const MOST_KEPT: usize = 1 << 13;

/// The orders to keep a replica that a shard has taken.
pub(super) struct Kept {
    by_block: BTreeMap<BlockId, Authority>,
    /// The keys, from the oldest.
    queue: VecDeque<BlockId>,
    /// The latest of those that are forgotten. It stands for every block.
    floor: Authority,
    latest: Authority,
}

impl Kept {
    pub fn new(stores: &[Rc<Store>]) -> Self {
        let (leader, serial) = stores.iter().map(|it| it.notes().order()).max().unwrap_or_default();
        let floor = Authority { leader, serial };
        Self { by_block: BTreeMap::new(), queue: VecDeque::new(), floor, latest: floor }
    }

    fn add(&mut self, block: BlockId, authority: Authority) {
        self.latest = self.latest.max(authority);
        let known = self.by_block.entry(block).or_insert_with(|| {
            self.queue.push_back(block);
            authority
        });
        *known = authority.max(*known);
        if self.queue.len() > MOST_KEPT
            && let Some(oldest) = self.queue.pop_front().and_then(|it| self.by_block.remove(&it))
        {
            self.floor = self.floor.max(oldest);
        }
    }

    fn outranks(&self, block: BlockId, authority: Authority) -> bool {
        self.floor > authority || self.by_block.get(&block).is_some_and(|it| *it > authority)
    }
}

impl Replicas {
    pub(super) fn obey(&self, leader: LeaderId) -> Result<()> {
        ensure!(self.host.obeys(leader)?, NotLeader, "this DataNode has heard from a later leader");
        Ok(())
    }

    /// Takes an order to keep a replica.
    pub(super) fn keep(&self, block: BlockId, authority: Authority) -> Result<()> {
        self.obey(authority.leader)?;
        self.kept.borrow_mut().add(block, authority);
        Ok(())
    }

    /// Syncs a store, so that its replicas outrank earlier orders after a restart too.
    pub(super) async fn sync_kept(&self, store: &Store) -> Result<()> {
        let Authority { leader, serial } = self.kept.borrow().latest;
        if store.notes().order() < (leader, serial) {
            store.note(Note::Order(leader, serial))?;
        }
        store.sync().await
    }

    pub async fn vouch(&self, call: Vouch) -> Result<Finding> {
        self.keep(call.block.id, call.authority)?;
        // Damage that a reader has reported may lie in memory.
        self.memory.forget(call.block.id);
        let _memory = self.reserve(call.block.len.min(PIECE_BYTES)).await;
        self.examine(call.authority.leader, call.block).await
    }

    pub(super) async fn examine(&self, leader: LeaderId, block: ClosedBlock) -> Result<Finding> {
        let mut verified: Option<&Rc<Store>> = None;
        loop {
            let look = self.lock(block.id, async |open| -> Result<_> {
                self.obey(leader)?;
                let finding = rules::vouch(self.held(block.id, open), block);
                Ok((finding, self.find(block.id).map(|(store, _)| store)))
            });
            let store = match look.await? {
                (Finding::Intact, Some(store)) => store,
                (finding, _) => return Ok(finding),
            };
            if verified.is_some_and(|it| Rc::ptr_eq(it, store)) {
                let is_intact = !is_damaged(store, block.id);
                return Ok(if is_intact { Finding::Intact } else { Finding::Damaged });
            }
            verified = match self.verify(store, rules::closed(block), Work::on(store.class())).await
            {
                Some(true) if self.sync_kept(store).await.is_ok() => Some(store),
                Some(_) => return Ok(Finding::Damaged),
                None => None,
            };
        }
    }

    pub async fn discard(&self, call: Discard) -> Result<()> {
        let Discard { authority, block } = call;
        let removed = self.lock(block.id, async |open| {
            self.obey(authority.leader)?;
            ensure!(
                !self.kept.borrow().outranks(block.id, authority),
                Busy,
                "a later order may count on this replica of block {}",
                block.id
            );
            rules::replace(self.held(block.id, open), block)?;
            self.note_discarded(block.id);
            self.remove(block.id, open).await
        });
        removed.await?;
        self.host.hurry();
        self.sync_all().await;
        Ok(())
    }

    fn note_discarded(&self, block: BlockId) {
        let mut discarded = self.discarded.borrow_mut();
        if discarded.insert(block) && discarded.len() > MOST_KEPT {
            discarded.pop_first();
        }
    }

    /// Records `leader`, and carries out its deletions unless a later one is known. They become
    /// durable with the next report of changes, if not before. Those that it refuses are in that
    /// report too, since nobody else may know of them.
    pub async fn delete(&self, leader: LeaderId, orders: &[Deletion]) -> Result<()> {
        let is_obeyed = self.host.obeys(leader)?;
        for &Deletion { block, max_stamp } in orders {
            let removed = self.lock(block, async |open| {
                self.changed(block);
                self.obey(leader)?;
                if self.held(block, open).is_some_and(|replica| replica.stamp > max_stamp) {
                    return Ok(());
                }
                self.remove(block, open).await
            });
            if let Err(cause) = removed.await {
                tracing::debug!("block {block} is not deleted: {cause}");
            }
        }
        // A deposed leader answers the report with the same orders.
        if is_obeyed && !orders.is_empty() {
            self.host.hurry();
        }
        Ok(())
    }

    async fn remove(&self, block: BlockId, open: &mut Option<Open>) -> Result<()> {
        if let Some(open) = open.take() {
            open.writer.close().await;
        }
        self.changed(block);
        self.delete_copies(block, None)
    }

    /// Deletes the block from every store but `spared`.
    pub(super) fn delete_copies(&self, block: BlockId, spared: Option<&Rc<Store>>) -> Result<()> {
        let others = self.stores.iter().filter(|it| spared.is_none_or(|own| !Rc::ptr_eq(own, it)));
        others.filter(|store| store.view(block).is_some()).try_for_each(|store| store.delete(block))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_that_is_forgotten_still_outranks_earlier_ones() {
        let order = |serial| Authority { leader: LeaderId::default(), serial };
        let (mut kept, count) = (Kept::new(&[]), 2 * MOST_KEPT as u64);
        (1..=count).for_each(|number| kept.add(BlockId::new(1, number), order(2 * number)));
        assert_eq!((kept.by_block.len(), kept.queue.len()), (MOST_KEPT, MOST_KEPT));
        assert!((1..=count).all(|it| kept.outranks(BlockId::new(1, it), order(2 * it - 1))));
        assert!(!kept.outranks(BlockId::new(1, 1), order(count + 1)));
        assert!(!kept.outranks(BlockId::new(1, count), order(2 * count + 1)));
    }
}
