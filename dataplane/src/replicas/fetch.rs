//! Both ends of copying a closed block.

use ringfs_core::limits::{KIB, MAX_BLOCK_BYTES, MIB};
use ringfs_core::{BlockId, ReplicaState, Result, ensure};
use ringfs_nvme::Buffer;
use ringfs_rpc::data::{Cells, NodeAddress, Read};
use ringfs_rpc::repair::{ClosedBlock, Fetch, Finding, Lend};
use tokio::sync::SemaphorePermit;

use super::damage::is_damaged;
use super::sources::{Sources, WINDOW_BYTES};
use super::{Replicas, Work, rules};

/// What the copies and checks that a shard runs at once may hold. Further ones wait.
pub(super) const BACKGROUND_BYTES: usize = 8 * MIB;
/// The least that one counts for.
const LEAST_BYTES: u64 = 32 * KIB as u64;

/// The right to copy one block.
pub(super) struct Claim<'a> {
    replicas: &'a Replicas,
    block: BlockId,
    _memory: Option<SemaphorePermit<'a>>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.replicas.claimed.borrow_mut().remove(&self.block);
        self.replicas.released.raise();
    }
}

impl Replicas {
    /// `lend` makes the call to a source. Its future may be dropped.
    pub async fn fetch(
        &self,
        call: &Fetch,
        lend: impl AsyncFn(&NodeAddress, Lend) -> Result<(Cells, Buffer)>,
    ) -> Result<()> {
        let Fetch { authority, block, .. } = *call;
        ensure!(block.len <= MAX_BLOCK_BYTES, InvalidArgument, "a block has at most 2 GiB");
        self.keep(block.id, authority)?;
        let _claim = self.claim(block).await;
        let allowed = |open: &_| {
            self.obey(authority.leader)?;
            rules::replace(self.held(block.id, open), block)
        };
        self.lock(block.id, async |open| allowed(open)).await?;
        let seems_good = self.find(block.id).is_some_and(|(it, _)| !is_damaged(it, block.id));
        if seems_good && self.examine(authority.leader, block).await? == Finding::Intact {
            self.announce(block.id);
            return Ok(());
        }
        let store = self.place_copy(block.id, block.len, call.class)?;
        let work = if call.sources.is_empty() { Work::on(store.class()) } else { Work::Fetch };
        let draft =
            Sources::new(self, block, &call.sources, lend, Some(work)).copy_to(store).await?;
        self.lock(block.id, async |open| {
            let allowed = allowed(open);
            self.install(draft, rules::closed(block), open, allowed).await
        })
        .await
    }

    /// The cells are as stored, so that the caller can use the good ones of a damaged replica.
    pub async fn lend(&self, Lend { read }: Lend) -> Result<(Cells, Buffer)> {
        let lendable = || -> Result<()> {
            let (view, _) = self.cover(read)?;
            let replica = view.replica();
            ensure!(
                replica.stamp == read.stamp && replica.state == ReplicaState::Finalized,
                StaleStamp,
                "block {} is not closed under stamp {} here",
                read.block,
                read.stamp
            );
            Ok(())
        };
        lendable()?;
        self.persist().await;
        let len = self.host.turn(Work::Lend, read.len.into()).await as u32;
        lendable()?;
        self.read_to_copy(Read { len, ..read }).await
    }

    /// Gives the cells as they are on the device, and reports any damage in them.
    pub(super) async fn read_to_copy(&self, read: Read) -> Result<(Cells, Buffer)> {
        let (view, cells) = self.cover(read)?;
        let buffer = view.cells(cells.data()).await.inspect_err(|it| self.suspect(&view, it))?;
        let verdict = cells.format.verify(read.block, cells.offset, cells.len.into(), &buffer);
        verdict.unwrap_or_else(|cause| self.suspect(&view, &cause));
        Ok((cells, buffer))
    }

    /// Waits until no other copy of the block is being made, and there is memory for one.
    pub(super) async fn claim(&self, block: ClosedBlock) -> Claim<'_> {
        self.released.until(|| self.claimed.borrow_mut().insert(block.id)).await;
        let _memory = self.reserve(block.len.min(WINDOW_BYTES)).await;
        Claim { replicas: self, block: block.id, _memory }
    }

    pub(super) async fn reserve(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        self.background.acquire_many(bytes.max(LEAST_BYTES) as u32).await.ok()
    }
}
