//! Moves replicas between a node's devices.
//!
//! The copy is synced and read back before its source goes. Until then it is *unproven*, and every
//! call sees the source. A crash leaves one copy or both, and the scrubber's first act is to drop
//! one of each pair.

use std::rc::Rc;

use ringfs_core::limits::MAX_BLOCK_BYTES;
use ringfs_core::{BlockId, Replica, Result, ensure, error};
use ringfs_nvme::Store;
use ringfs_rpc::data::Write;
use ringfs_rpc::repair::{ClosedBlock, Move};

use super::damage::is_damaged;
use super::drafts::Draft;
use super::open::Open;
use super::sources::Sources;
use super::{Replicas, Work, rules};

impl Replicas {
    pub async fn relocate(&self, Move { authority, block, class }: Move) -> Result<()> {
        ensure!(block.len <= MAX_BLOCK_BYTES, InvalidArgument, "a block has at most 2 GiB");
        let _claim = self.claim(block).await;
        self.obey(authority.leader)?;
        let from = self.lock(block.id, async |open| self.holder(block, open)).await?;
        if from.class() == class {
            self.announce(block.id);
            return Ok(());
        }
        let to = self.place_in(block.len, class).ok_or_else(|| {
            error!(NoSpace, "no {class} device of this DataNode has room for {} bytes", block.len)
        })?;
        self.move_to(block, from, to).await
    }

    /// The store that has this very replica.
    fn holder(&self, block: ClosedBlock, open: &Option<Open>) -> Result<&Rc<Store>> {
        let held = self.held(block.id, open);
        rules::replace(held, block)?;
        let found = self.find(block.id).filter(|_| held == Some(rules::closed(block)));
        found.map(|(store, _)| store).ok_or_else(|| rules::missing(block.id))
    }

    /// The caller has claimed the block.
    pub(super) async fn move_to(
        &self,
        block: ClosedBlock,
        from: &Rc<Store>,
        to: &Rc<Store>,
    ) -> Result<()> {
        let (id, replica) = (block.id, rules::closed(block));
        let slowest = from.class().max(to.class());
        let is_unmoved = |open: &_| -> Result<()> {
            let is_there = Rc::ptr_eq(self.holder(block, open)?, from);
            ensure!(is_there, Busy, "block {id} has been replaced here");
            Ok(())
        };
        let mut draft =
            self.copy_own(block, to, Some(Work::Move { spins: slowest.spins() })).await?;
        let committed = self.lock(id, async |open| {
            let outcome = async {
                is_unmoved(open)?;
                self.unproven.borrow_mut().insert(id, to.clone());
                draft.writer.commit(replica.stamp, replica.state).await
            };
            let outcome = outcome.await;
            draft.writer.close().await;
            outcome
        });
        let proof = async {
            committed.await?;
            self.sync_kept(to).await?;
            Ok(self.verify(to, replica, Work::on(slowest)).await)
        };
        let proof: Result<_> = proof.await;
        let settled = self.lock(id, async |open| {
            let outcome = proof.and_then(|is_intact| {
                is_unmoved(open)?;
                let (name, is_kept) = (to.volume().name(), to.view(id).is_some());
                let is_good = is_intact == Some(true) && is_kept && !is_damaged(to, id);
                ensure!(is_good, Corrupt, "the copy of block {id} on {name} does not read back");
                Ok(())
            });
            let survivor = if outcome.is_ok() { Some(to) } else { self.find(id).map(|it| it.0) };
            let was_copied = self.unproven.borrow_mut().remove(&id).is_some();
            if was_copied {
                self.announce(id);
                self.delete_copies(id, survivor)?;
            }
            outcome
        });
        settled.await?;
        // A source that fails now has lost nothing.
        let _ = from.sync().await;
        Ok(())
    }

    pub(super) fn is_unproven(&self, store: &Rc<Store>, block: BlockId) -> bool {
        self.unproven.borrow().get(&block).is_some_and(|it| Rc::ptr_eq(it, store))
    }

    /// Takes an open replica off a device that has no room for this packet, if another has. The
    /// caller holds the block's lock.
    pub(super) async fn make_way(&self, call: &Write, open: &mut Option<Open>) -> Result<()> {
        let (id, end) = (call.block, call.offset + u64::from(call.len));
        let (store, len) = match open.as_ref() {
            Some(open) if open.writer.has_room_for(end) => return Ok(()),
            Some(open) => (&open.store, open.writer.end()),
            None => match self.find(id) {
                Some((store, view)) => (store, view.replica().len),
                None => return Ok(()),
            },
        };
        let refuge = (end > len).then(|| self.refuge(store, len, end - len));
        let Some(to) = refuge.flatten() else { return Ok(()) };
        // Boxed, to keep the rare path out of every packet's future.
        Box::pin(async {
            self.park(id, open).await?;
            let replica = self.held(id, open).ok_or_else(|| rules::missing(id))?;
            // A writer waits for this, so it is not paced.
            let draft = self.copy_own(as_closed(replica), to, None).await?;
            self.install(draft, replica, open, Ok(())).await
        })
        .await
    }

    async fn copy_own(
        &self,
        block: ClosedBlock,
        to: &Rc<Store>,
        pace: Option<Work>,
    ) -> Result<Draft> {
        let no_lender = async |_: &_, _| Err(rules::missing(block.id));
        Sources::new(self, block, &[], no_lender, pace).copy_to(to).await
    }
}

pub(super) fn as_closed(Replica { block, stamp, len, .. }: Replica) -> ClosedBlock {
    ClosedBlock { id: block, stamp, len }
}
