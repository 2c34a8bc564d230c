//! Copies that are being made. The store knows nothing of one until it is complete, so a crash
//! leaves the old replica as it was, and frees the new one's space.

use std::rc::Rc;

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, CellFormat, Replica, ReplicaState, Result, Stamp, ensure, error};
use ringfs_nvme::{Buffer, Store, Writer};
use ringfs_rpc::data::{Commit, Write};

use super::open::{IDLE_TICKS, Open};
use super::{Replicas, rules};

pub(super) struct Draft {
    pub writer: Writer,
    store: Rc<Store>,
}

impl Draft {
    pub fn new(store: &Rc<Store>, block: BlockId, format: CellFormat, len: u64) -> Self {
        Self { writer: Writer::create(store, block, format, len), store: store.clone() }
    }
}

/// A copy that another node sends, between two of its packets.
pub(super) struct Incoming {
    draft: Draft,
    /// The stamp, the length and the format that each packet must name.
    shape: (Stamp, u64, CellFormat),
    used_at: u64,
}

impl Replicas {
    /// The store for a copy of `len` bytes: that of the replica which it replaces, if possible.
    pub(super) fn place_copy(
        &self,
        block: BlockId,
        len: u64,
        wanted: Option<Class>,
    ) -> Result<&Rc<Store>> {
        let fits = |it: &&Rc<Store>| it.volume().health().is_ok() && it.usage().free >= len;
        let own = self.find(block).map(|(store, _)| store).filter(fits);
        let own = own.filter(|store| wanted.is_none_or(|class| class == store.class()));
        let store = own.map_or_else(|| self.place(len, wanted), Ok)?;
        ensure!(fits(&store), NoSpace, "no device of this DataNode has room for {len} bytes");
        Ok(store)
    }

    /// Makes a complete draft the block's only replica, durably, if it is `allowed`. The caller
    /// holds the block's lock.
    pub(super) async fn install(
        &self,
        Draft { mut writer, store }: Draft,
        replica: Replica,
        open: &mut Option<Open>,
        allowed: Result<()>,
    ) -> Result<()> {
        let committed = async {
            allowed?;
            let _ = self.park(replica.block, open).await;
            writer.commit(replica.stamp, replica.state).await
        };
        let outcome = committed.await;
        writer.close().await;
        outcome?;
        self.clear_damage(&store, replica.block);
        self.sync_kept(&store).await?;
        self.announce(replica.block);
        self.delete_copies(replica.block, Some(&store))
    }

    /// Stores one packet of a copy of `len` bytes. The caller holds the block's lock.
    pub(super) async fn receive_copy(
        &self,
        (call, len): (&Write, u64),
        cells: &mut Buffer,
        open: &mut Option<Open>,
    ) -> Result<()> {
        let Write { block, stamp, format, offset, .. } = *call;
        if !rules::copy(self.held(block, open), call, len)? {
            return Ok(());
        }
        self.check_fences(block, stamp)?;
        let shape = (stamp, len, format);
        let mut draft = if offset == 0 {
            self.drop_incoming(block).await;
            Draft::new(
                self.place_copy(block, len, call.classes.first().copied())?,
                block,
                format,
                len,
            )
        } else {
            let continues = |_: &BlockId, it: &mut Incoming| {
                it.shape == shape && it.draft.writer.end() == offset
            };
            let found = self.incoming.borrow_mut().extract_if(block..=block, continues).next();
            found
                .ok_or_else(|| error!(MissingReplica, "the copy of block {block} broke off"))?
                .1
                .draft
        };
        let end = offset + u64::from(call.len);
        let appended = draft.writer.append(end, cells).await;
        if end < len && appended.is_ok() {
            let incoming = Incoming { draft, shape, used_at: self.ticks.get() };
            self.incoming.borrow_mut().insert(block, incoming);
            return Ok(());
        }
        let is_closed = call.commit == Commit::Finalize;
        let state = if is_closed { ReplicaState::Finalized } else { ReplicaState::Writing };
        self.install(draft, Replica { block, stamp, len: end, state }, open, appended).await
    }

    async fn drop_incoming(&self, block: BlockId) {
        let incoming = self.incoming.borrow_mut().remove(&block);
        if let Some(incoming) = incoming {
            incoming.draft.writer.close().await;
        }
    }

    /// Frees the copies whose sender has gone.
    pub(super) async fn drop_idle_copies(&self) {
        let is_idle = |_: &BlockId, it: &mut Incoming| self.ticks.get() - it.used_at > IDLE_TICKS;
        let idle: Vec<_> = self.incoming.borrow_mut().extract_if(.., is_idle).collect();
        for (_, incoming) in idle {
            incoming.draft.writer.close().await;
        }
    }
}
