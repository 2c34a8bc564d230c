//! Finds damage, and remembers it.

use std::ops::Range;

use ringfs_core::{BlockId, Error, ErrorKind, Replica, Result};
use ringfs_nvme::{Buffer, Note, Store, View};

use super::{PIECE_BYTES, Replicas, Work};

/// Whether an error says that stored bytes are bad.
pub(super) fn is_damage(cause: &Error) -> bool {
    matches!(cause.kind, ErrorKind::Corrupt | ErrorKind::Io)
}

/// Whether the replica is known to be damaged, or lies on a failed device.
pub(super) fn is_damaged(store: &Store, block: BlockId) -> bool {
    store.volume().health().is_err() || store.notes().is_damaged(block)
}

impl Replicas {
    /// Remembers and reports the damage that reading `view` has met, if `cause` is such.
    pub(super) fn suspect(&self, view: &View<'_>, cause: &Error) {
        let block = view.replica().block;
        if is_damage(cause) && view.is_current() && !is_damaged(view.store(), block) {
            tracing::warn!("{} has a damaged replica: {cause}", view.store().volume().name());
            let _ = view.store().note(Note::Damage(block, true));
            self.announce(block);
        }
    }

    pub(super) fn clear_damage(&self, store: &Store, block: BlockId) {
        if store.notes().is_damaged(block) {
            let _ = store.note(Note::Damage(block, false));
            self.announce(block);
        }
    }

    /// The cells of `data`, verified.
    pub(super) async fn sound_cells(&self, view: &View<'_>, data: Range<u64>) -> Result<Buffer> {
        let read = async {
            let cells = view.cells(data.clone()).await?;
            let block = view.replica().block;
            view.format().verify(block, data.start, data.end - data.start, &cells)?;
            Ok(cells)
        };
        read.await.inspect_err(|cause| self.suspect(view, cause))
    }

    /// Reads all of a replica, as background work. Gives whether it is intact, or `None` if it has
    /// changed meanwhile.
    pub(super) async fn verify(&self, store: &Store, replica: Replica, work: Work) -> Option<bool> {
        let Replica { block, len, .. } = replica;
        let (was_damaged, mut offset) = (store.notes().is_damaged(block), 0);
        while offset < len {
            let step = self.host.turn(work, PIECE_BYTES.min(len - offset)).await;
            // A view that lasted would keep the store from reusing any space.
            let view = store.view(block).filter(|view| view.replica() == replica)?;
            let data = view.format().cover(offset..offset + step, len);
            offset = data.end;
            if self.sound_cells(&view, data).await.is_err() {
                return view.is_current().then_some(false);
            }
        }
        store.view(block).filter(|view| view.replica() == replica)?;
        if was_damaged {
            self.clear_damage(store, block);
        }
        Some(true)
    }
}
