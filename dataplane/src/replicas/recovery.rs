//! The two steps of recovering a block whose writer is gone.

use ringfs_core::{BlockId, Replica, ReplicaState, Result, Stamp, ensure, error};
use ringfs_nvme::Note;
use ringfs_rpc::data::{Fence, Seal};

use super::{Replicas, rules};

impl Replicas {
    pub async fn fence(&self, call: Fence) -> Result<Option<Replica>> {
        let fenced = self.lock(call.block, async |open| -> Result<_> {
            if rules::fence(self.held(call.block, open), &call)?.is_some() {
                // If this fails, only bytes that were never flushed are lost.
                let _ = self.park(call.block, open).await;
                if let Some((store, view)) = self.find(call.block)
                    && let Some(replica) = rules::fence(Some(view.replica()), &call)?
                {
                    store.relabel(replica)?;
                    self.changed(call.block);
                    return Ok(Some((store, replica)));
                }
            }
            self.fence_absent(call).await.map(|()| None)
        });
        let Some((store, replica)) = fenced.await? else { return Ok(None) };
        store.sync().await?;
        Ok(Some(replica))
    }

    /// Such a block may be dropped from its file while its writer is only paused. A writer that
    /// never tells the NameNode of its flushes, as HBase's does not, must then fail to start it.
    async fn fence_absent(&self, Fence { block, stamp, .. }: Fence) -> Result<()> {
        let note = Note::Fence(block, stamp);
        let noted: Vec<_> = self.stores.iter().filter(|store| store.note(note).is_ok()).collect();
        self.sync_all().await;
        let durable = noted.iter().find(|store| store.volume().health().is_ok());
        durable.ok_or_else(|| error!(Io, "no device of this DataNode can record a fence"))?;
        self.check_absence(block)
    }

    /// Whether a writer with `stamp` may start a replica of `block`.
    pub(super) fn check_fences(&self, block: BlockId, stamp: Stamp) -> Result<()> {
        let is_fenced = self.stores.iter().any(|store| store.notes().is_fenced(block, stamp));
        ensure!(!is_fenced, StaleStamp, "block {block} was recovered before its writer got here");
        Ok(())
    }

    pub async fn seal(&self, call: Seal) -> Result<()> {
        let store = self.lock(call.block, async |open| -> Result<_> {
            let sealed = rules::seal(self.held(call.block, open), &call)?;
            self.park(call.block, open).await?;
            let (store, view) = self.find(call.block).ok_or_else(|| rules::missing(call.block))?;
            if view.replica().len == sealed.len {
                store.relabel(sealed)?;
            } else {
                let mut writer = self.reopen(store, &view, sealed.len).await?;
                let outcome = writer.commit(sealed.stamp, ReplicaState::Finalized).await;
                writer.close().await;
                outcome?;
            }
            self.changed(call.block);
            Ok(store)
        });
        store.await?.sync().await
    }
}
