//! One shard's replicas, on all devices. Every protocol reads and writes through here. It has no
//! sockets and no clock, so a simulation can drive it.

mod changes;
mod fences;
mod open;
mod rules;
mod write;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use ringfs_core::crc::crc32c_append;
use ringfs_core::limits::MAX_PACKET_BYTES;
use ringfs_core::{BlockId, CellFormat, Replica, ReplicaState, Result, Stamp, ensure};
use ringfs_nvme::{Buffer, Store, View, Writer};
use ringfs_rpc::data::{BlockCrc, Cells, Fence, Read, Seal, VisibleLength};
use ringfs_rpc::node::Deletion;

pub use self::changes::Cursor;
use self::open::Slot;

pub struct Replicas {
    stores: Vec<Rc<Store>>,
    /// The blocks that have a writer, or a change under way.
    slots: RefCell<HashMap<BlockId, Slot>>,
    most_writers: usize,
    ticks: Cell<u64>,
    /// Picks the device of the next new replica.
    rotation: RefCell<write::Rotation>,
    changes: RefCell<changes::Changes>,
    fences: RefCell<fences::Fences>,
}

impl Replicas {
    /// Past `most_writers`, each packet of a further block is committed at once, to bound memory.
    pub fn new(stores: Vec<Rc<Store>>, most_writers: usize) -> Self {
        let (slots, ticks, changes, fences) = Default::default();
        let rotation = RefCell::new(write::Rotation::new(&stores));
        Self { stores, slots, most_writers, ticks, rotation, changes, fences }
    }

    pub fn stores(&self) -> &[Rc<Store>] {
        &self.stores
    }

    /// The committed replica of `block`, and its store.
    fn find(&self, block: BlockId) -> Option<(&Rc<Store>, View<'_>)> {
        let views = self.stores.iter().filter_map(|store| Some((store, store.view(block)?)));
        // A device that was away may bring back an older copy.
        views.max_by_key(|(_, view)| (view.replica().stamp, view.replica().len))
    }

    /// A replica that has at least this stamp and this length.
    fn readable(&self, block: BlockId, stamp: Stamp, len: u64) -> Result<View<'_>> {
        let (_, view) = self.find(block).ok_or_else(|| rules::missing(block))?;
        rules::read(view.replica(), stamp, len)?;
        Ok(view)
    }

    /// The committed state of such a replica.
    pub fn describe(
        &self,
        block: BlockId,
        stamp: Stamp,
        len: u64,
    ) -> Result<(Replica, CellFormat)> {
        self.readable(block, stamp, len).map(|view| (view.replica(), view.format()))
    }

    /// The cells are as stored: verifying them is the reader's job.
    pub async fn read(&self, call: Read) -> Result<(Cells, Buffer)> {
        let most = MAX_PACKET_BYTES;
        ensure!(call.len <= most, InvalidArgument, "a read has at most {most} bytes");
        let end = call.offset.saturating_add(call.len.into());
        let view = self.readable(call.block, call.stamp, end)?;
        let format = view.format();
        let data = format.cover(call.offset..end, view.replica().len);
        let cells = Cells { format, offset: data.start, len: (data.end - data.start) as u32 };
        Ok((cells, view.cells(data).await?))
    }

    pub async fn block_crc(&self, call: BlockCrc) -> Result<u32> {
        let view = self.readable(call.block, call.stamp, call.len)?;
        let (format, mut crc) = (view.format(), 0);
        let step = format.cell_floor(u64::from(MAX_PACKET_BYTES) * 3 / 4);
        for start in (0..call.len).step_by(step as usize) {
            let end = call.len.min(start + step);
            let data = format.cover(start..end, view.replica().len);
            let cells = view.cells(data.clone()).await?;
            format.verify(call.block, start, data.end - start, &cells)?;
            crc = format.data(&cells, 0..(end - start) as usize).fold(crc, crc32c_append);
        }
        Ok(crc)
    }

    pub async fn visible_length(&self, call: VisibleLength) -> Result<u64> {
        self.lock(call.block, async |open| {
            let replica = self.held(call.block, open).ok_or_else(|| rules::missing(call.block))?;
            rules::read(replica, call.stamp, 0)?;
            Ok(open.as_ref().map_or(replica.len, |open| open.visible.get()))
        })
        .await
    }

    pub async fn fence(&self, call: Fence) -> Result<Option<Replica>> {
        let fenced = self.lock(call.block, async |open| -> Result<_> {
            if rules::fence(self.held(call.block, open), &call)?.is_none() {
                self.fences.borrow_mut().add(call.block, call.stamp);
                return Ok(None);
            }
            // If this fails, only bytes that were never flushed are lost.
            let _ = self.park(call.block, open).await;
            let Some((store, view)) = self.find(call.block) else { return Ok(None) };
            let fenced = rules::fence(Some(view.replica()), &call)?;
            fenced.map(|replica| store.relabel(replica)).transpose()?;
            self.changed(call.block);
            Ok(fenced.map(|replica| (store, replica)))
        });
        let Some((store, replica)) = fenced.await? else { return Ok(None) };
        store.sync().await?;
        Ok(Some(replica))
    }

    pub async fn seal(&self, call: Seal) -> Result<()> {
        let store = self.lock(call.block, async |open| -> Result<_> {
            let sealed = rules::seal(self.held(call.block, open), &call)?;
            self.park(call.block, open).await?;
            let (store, view) = self.find(call.block).ok_or_else(|| rules::missing(call.block))?;
            if view.replica().len == sealed.len {
                store.relabel(sealed)?;
            } else {
                let mut writer = Writer::reopen(store, &view, sealed.len).await?;
                let outcome = writer.commit(sealed.stamp, ReplicaState::Finalized).await;
                writer.close().await;
                outcome?;
            }
            self.changed(call.block);
            Ok(store)
        });
        store.await?.sync().await
    }

    /// The deletions become durable with the next report of changes, if not before.
    pub async fn delete(&self, orders: &[Deletion]) {
        for &Deletion { block, max_stamp } in orders {
            self.lock(block, async |open| {
                if self.held(block, open).is_some_and(|replica| replica.stamp > max_stamp) {
                    return;
                }
                if let Some(open) = open.take() {
                    open.writer.close().await;
                }
                for store in self.stores.iter().filter(|store| store.view(block).is_some()) {
                    if let Err(cause) = store.delete(block) {
                        tracing::debug!("cannot delete block {block} yet: {cause}");
                    }
                }
            })
            .await;
            self.changed(block);
        }
    }
}
