//! One shard's replicas, on all devices. Every protocol reads and writes through here. It has no
//! sockets and no clock, so a simulation can drive it.

mod balance;
mod changes;
mod damage;
mod drafts;
mod fetch;
mod heat;
mod host;
mod lazy;
pub mod memory;
mod moves;
mod open;
mod orders;
mod placement;
mod recovery;
mod rules;
mod scrub;
mod sources;
mod write;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use futures_util::future::join_all;
use ringfs_core::crc::crc32c_append;
use ringfs_core::limits::{KIB, MAX_PACKET_BYTES};
use ringfs_core::{BlockId, CellFormat, Replica, ReplicaState, Result, Stamp, ensure};
use ringfs_nvme::{Buffer, Signal, Store, View};
use ringfs_rpc::data::{BlockCrc, Cells, Read, VisibleLength};
use tokio::sync::Semaphore;

pub use self::changes::{Cursor, News};
pub use self::host::{Host, Work};
use self::memory::Memory;
use self::open::Slot;
pub use self::scrub::SCRUB_SLICES;

/// The most data in one step through a whole replica. With the usual checksums it fills a buffer.
const PIECE_BYTES: u64 = 992 * KIB as u64;

pub struct Replicas {
    stores: Vec<Rc<Store>>,
    host: Rc<dyn Host>,
    memory: Rc<Memory>,
    /// The blocks that have a writer, or a change under way.
    slots: RefCell<HashMap<BlockId, Slot>>,
    most_writers: usize,
    ticks: Cell<u64>,
    /// One for each store.
    shares: RefCell<Vec<placement::Share>>,
    changes: RefCell<changes::Changes>,
    kept: RefCell<orders::Kept>,
    incoming: RefCell<BTreeMap<BlockId, drafts::Incoming>>,
    /// The blocks that are being fetched or moved.
    claimed: RefCell<BTreeSet<BlockId>>,
    /// The latest closed blocks whose replicas were discarded. No packet may start one again.
    discarded: RefCell<BTreeSet<BlockId>>,
    released: Signal,
    /// The bytes of buffers that background work may still take.
    background: Semaphore,
    plan: balance::Plan,
    /// The copies that moves have yet to read back, with their stores.
    unproven: RefCell<BTreeMap<BlockId, Rc<Store>>>,
    /// Whether the scrubber has looked for second copies since the start.
    has_swept: Cell<bool>,
    debt: lazy::Debt,
    tally: RefCell<heat::Tally>,
}

impl Replicas {
    /// Past `most_writers`, each packet of a further block is committed at once, to bound memory.
    pub fn new(stores: Vec<Rc<Store>>, most_writers: usize, host: Rc<dyn Host>) -> Self {
        let (slots, ticks, changes, incoming, claimed, released, plan) = Default::default();
        let memory = Rc::<Memory>::default();
        stores.iter().for_each(|store| store.observe(memory.clone()));
        let replicas = Self {
            shares: RefCell::new(vec![placement::Share::default(); stores.len()]),
            kept: RefCell::new(orders::Kept::new(&stores)),
            background: Semaphore::new(fetch::BACKGROUND_BYTES),
            stores,
            host,
            memory,
            slots,
            most_writers,
            ticks,
            changes,
            incoming,
            claimed,
            discarded: RefCell::default(),
            released,
            plan,
            unproven: RefCell::default(),
            has_swept: Cell::default(),
            debt: lazy::Debt::default(),
            tally: RefCell::default(),
        };
        replicas.weigh_devices();
        replicas
    }

    pub fn stores(&self) -> &[Rc<Store>] {
        &self.stores
    }

    fn working_stores(&self) -> impl Iterator<Item = &Rc<Store>> {
        self.stores.iter().filter(|store| store.volume().health().is_ok())
    }

    /// Afterwards each store is synced, or has failed.
    async fn sync_all(&self) {
        join_all(self.working_stores().map(|store| store.sync())).await;
    }

    /// The committed replica of `block`, and its store.
    fn find(&self, block: BlockId) -> Option<(&Rc<Store>, View<'_>)> {
        let views = self.stores.iter().filter_map(|store| Some((store, store.view(block)?)));
        // A device that was away may bring back a second copy, and so may a crash during a move.
        let rank = |(store, view): &(&Rc<Store>, View<'_>)| {
            let Replica { stamp, len, state, .. } = view.replica();
            let (is_proven, is_closed) =
                (!self.is_unproven(store, block), state == ReplicaState::Finalized);
            (is_proven, stamp, len, is_closed, !damage::is_damaged(store, block))
        };
        views.max_by(|one, other| rank(one).cmp(&rank(other)))
    }

    /// Whether the node may claim that it has no replica of `block`, which others take for proof
    /// that none of its bytes were flushed.
    fn check_absence(&self, block: BlockId) -> Result<()> {
        let is_sure = !self.host.lacks_a_device();
        ensure!(is_sure, Io, "block {block} may lie on a device that this DataNode could not open");
        Ok(())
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

    /// The replica that serves a read, and the cells that cover it.
    fn cover(&self, call: Read) -> Result<(View<'_>, Cells)> {
        let view = self.readable(call.block, call.stamp, end_of(call)?)?;
        let cells = cells_of(call, view.format(), view.replica().len);
        Ok((view, cells))
    }

    /// Always reads the device.
    pub async fn read_verified(&self, call: Read) -> Result<(Cells, Buffer)> {
        let (view, cells) = self.cover(call)?;
        Ok((cells, self.sound_cells(&view, cells.data()).await?))
    }

    pub async fn block_crc(&self, call: BlockCrc) -> Result<u32> {
        let view = self.readable(call.block, call.stamp, call.len)?;
        let (format, mut crc) = (view.format(), 0);
        let step = format.cell_floor(PIECE_BYTES);
        for start in (0..call.len).step_by(step as usize) {
            let end = call.len.min(start + step);
            let cells =
                self.sound_cells(&view, format.cover(start..end, view.replica().len)).await?;
            crc = format.data(&cells, 0..(end - start) as usize).fold(crc, crc32c_append);
        }
        Ok(crc)
    }

    pub async fn visible_length(&self, call: VisibleLength) -> Result<u64> {
        self.lock(call.block, async |open| {
            let Some(replica) = self.held(call.block, open) else {
                self.check_absence(call.block)?;
                return Err(rules::missing(call.block));
            };
            rules::read(replica, call.stamp, 0)?;
            Ok(open.as_ref().map_or(replica.len, |open| open.visible.get()))
        })
        .await
    }
}

fn end_of(call: Read) -> Result<u64> {
    let most = MAX_PACKET_BYTES;
    ensure!(call.len <= most, InvalidArgument, "a read has at most {most} bytes");
    Ok(call.offset.saturating_add(call.len.into()))
}

/// The cells that cover a read which lies within a replica of `len` bytes.
fn cells_of(call: Read, format: CellFormat, len: u64) -> Cells {
    let data = format.cover(call.offset..call.offset + u64::from(call.len), len);
    Cells { format, offset: data.start, len: (data.end - data.start) as u32, is_planar: false }
}
