//! Whole replicas that others keep in memory. They share the budget, and serve reads.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use foldhash::HashMap;
use ringfs_core::limits::KIB;
use ringfs_core::{BlockId, CellFormat, Replica, Result, Stamp};
use ringfs_nvme::Buffer;
use ringfs_rpc::data::{Cells, Read};

use super::{Memory, Planar};
use crate::replicas::{Replicas, cells_of};

/// The least that a read adds to a tally.
const LEAST_TALLY_BYTES: u64 = 32 * KIB as u64;

/// A verified copy of a replica. The kernel may send from its pages after it is dropped, so they
/// must never be written again, unless it has less than 64 KiB.
pub trait Pinned {
    fn data(&self) -> &[u8];

    /// The CRC of each chunk, unmasked and big-endian.
    fn sums(&self) -> &[u8];

    /// The replica has just changed, and this copy is no longer pinned. It must not use a store.
    fn outdated(&self);
}

struct Pin {
    copy: Rc<dyn Pinned>,
    replica: Replica,
    format: CellFormat,
    /// The node has the replica on a device too, so it hears of every change.
    is_stored: bool,
}

impl AsRef<[u8]> for Pin {
    fn as_ref(&self) -> &[u8] {
        self.copy.data()
    }
}

#[derive(Default)]
pub(super) struct Pins {
    held: HashMap<BlockId, Rc<Pin>>,
    watched: HashMap<BlockId, Weak<Watched>>,
    tallies: HashMap<BlockId, Weak<Cell<u64>>>,
}

/// A part of the budget, until it is dropped.
pub struct Reservation {
    memory: Weak<Memory>,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.upgrade() {
            memory.set_pinned(memory.usage.get().pinned_bytes - self.bytes);
        }
    }
}

/// Notices a change to a block while it is copied.
pub struct Watch(Rc<Watched>);

struct Watched {
    memory: Weak<Memory>,
    block: BlockId,
    is_outdated: Cell<bool>,
}

impl Watch {
    pub fn is_outdated(&self) -> bool {
        self.0.is_outdated.get()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.upgrade().filter(|_| !self.is_outdated.get()) {
            memory.pins.borrow_mut().watched.remove(&self.block);
        }
    }
}

impl Memory {
    pub fn budget(&self) -> usize {
        self.usage.get().budget_bytes as usize
    }

    /// Counts the bytes that clients read of a block over TCP, for as long as it is held.
    pub fn tally(&self, block: BlockId) -> Rc<Cell<u64>> {
        let tallies = &mut self.pins.borrow_mut().tallies;
        if tallies.len() == tallies.capacity() {
            tallies.retain(|_, tally| tally.strong_count() > 0);
        }
        let tally = tallies.get(&block).and_then(Weak::upgrade).unwrap_or_default();
        tallies.insert(block, Rc::downgrade(&tally));
        tally
    }

    pub(super) fn add_to_tally(&self, call: Read) {
        if let Some(tally) = self.pins.borrow().tallies.get(&call.block).and_then(Weak::upgrade) {
            tally.update(|sum| sum + LEAST_TALLY_BYTES.max(call.len.into()));
        }
    }

    /// Serves a replica that the node does not store, to readers that name exactly its stamp.
    pub fn pin_extra(&self, replica: Replica, format: CellFormat, copy: Rc<dyn Pinned>) {
        self.hold(Pin { copy, replica, format, is_stored: false });
    }

    fn hold(&self, pin: Pin) {
        let (block, len) = (pin.replica.block, pin.replica.len as usize);
        assert_eq!((pin.copy.data().len(), pin.copy.sums().len()), (len, pin.format.sums_len(len)));
        if let Some(tier) = &mut *self.tier.borrow_mut() {
            tier.cache.forget(block, 0);
        }
        let replaced = self.pins.borrow_mut().held.insert(block, Rc::new(pin));
        drop(replaced);
    }

    /// The bytes that can still be reserved.
    pub fn room(&self) -> usize {
        let usage = self.usage.get();
        (usage.budget_bytes - usage.pinned_bytes) as usize
    }

    /// Evicts cached cells to make the room.
    pub fn reserve(self: &Rc<Self>, bytes: usize) -> Option<Reservation> {
        (bytes <= self.room()).then(|| {
            self.set_pinned(self.usage.get().pinned_bytes + bytes as u64);
            Reservation { memory: Rc::downgrade(self), bytes: bytes as u64 }
        })
    }

    fn set_pinned(&self, pinned_bytes: u64) {
        self.usage.update(|usage| super::MemoryUsage { pinned_bytes, ..usage });
        if let Some(tier) = &mut *self.tier.borrow_mut() {
            tier.cache.set_reserved(pinned_bytes as usize);
        }
    }

    pub fn unpin(&self, block: BlockId) {
        let pin = self.pins.borrow_mut().held.remove(&block);
        drop(pin);
    }

    pub fn watch(self: &Rc<Self>, block: BlockId) -> Watch {
        let watched = &mut self.pins.borrow_mut().watched;
        let watch = watched.get(&block).and_then(Weak::upgrade).unwrap_or_else(|| {
            Rc::new(Watched { memory: Rc::downgrade(self), block, is_outdated: Cell::new(false) })
        });
        watched.insert(block, Rc::downgrade(&watch));
        Watch(watch)
    }

    pub(super) fn outdate_pins(&self, block: BlockId) {
        let (pin, watch) = {
            let pins = &mut *self.pins.borrow_mut();
            (pins.held.remove(&block), pins.watched.remove(&block))
        };
        watch.and_then(|it| it.upgrade()).inspect(|it| it.is_outdated.set(true));
        pin.inspect(|pin| pin.copy.outdated());
    }

    /// The pin that has the first `len` bytes for a reader that knows `stamp`.
    fn pin_for(&self, block: BlockId, stamp: Stamp, len: u64) -> Option<Rc<Pin>> {
        let pin = self.pins.borrow().held.get(&block)?.clone();
        let fits = pin.replica.stamp == stamp || (pin.is_stored && pin.replica.stamp > stamp);
        (fits && len <= pin.replica.len).then_some(pin)
    }

    pub(super) fn pinned(&self, call: Read, end: u64) -> Option<(Cells, Planar)> {
        let pin = self.pin_for(call.block, call.stamp, end)?;
        let cells = cells_of(call, pin.format, pin.replica.len);
        let (format, data) = (pin.format, cells.offset as usize..cells.data().end as usize);
        let mut mask = format.masker(call.block, cells.offset);
        let own = format.sums_len(data.start)..format.sums_len(data.end);
        let mut sums = pin.copy.sums()[own].to_vec();
        sums.as_chunks_mut().0.iter_mut().for_each(|sum| *sum = mask(u32::from_be_bytes(*sum)));
        Some((cells, Planar { sums, data: vec![Buffer::frozen(pin).slice(data)] }))
    }
}

impl Replicas {
    /// Serves reads from `copy`, until the block changes. Gives whether it still has `replica`.
    pub fn pin(&self, replica: Replica, copy: Rc<dyn Pinned>) -> bool {
        let view = self.find(replica.block).filter(|(_, view)| view.replica() == replica);
        let Some(format) = view.map(|(_, view)| view.format()) else { return false };
        self.memory.hold(Pin { copy, replica, format, is_stored: true });
        true
    }

    /// The format in which a reader that knows `stamp` can have the first `len` bytes.
    pub fn format_for_read(&self, block: BlockId, stamp: Stamp, len: u64) -> Result<CellFormat> {
        match self.memory.pin_for(block, stamp, len) {
            Some(pin) => Ok(pin.format),
            None => self.describe(block, stamp, len).map(|(_, format)| format),
        }
    }
}
