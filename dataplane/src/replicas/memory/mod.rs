//! One shard's memory tier. `ringfs_tiering::cache` decides what it keeps.
//!
//! It cannot serve outdated bytes, for three reasons:
//!
//! 1. A store tells it of every change to a replica, in the same step as the change.
//! 2. Cells from a device enter only if they are sound, and their replica is still the same.
//! 3. Each read is first checked against the store's replica, as one from the device is.

mod budget;
mod pins;
mod reads;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use ringfs_core::{BlockId, CellFormat};
use ringfs_nvme::{Buffer, Observer, Scroll};
use ringfs_rpc::data::Cells;
use ringfs_rpc::node::MemoryUsage;
use ringfs_tiering::Allowance;
use ringfs_tiering::cache::{Cache, Segment, Span, Ticket};

pub use self::budget::default_budget;
pub use self::pins::{Pinned, Reservation, Watch};
pub use self::reads::{Body, Planar};

/// Each item is the data of its cells, and then their checksums.
struct Pages(Scroll);

impl Segment for Pages {
    fn new(bytes: usize) -> Option<Self> {
        Scroll::new(bytes).map(Self)
    }

    fn copy_from(&self, other: &Self, part: Range<usize>) {
        self.0.append(&other.as_ref()[part]);
    }
}

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

struct Tier {
    cache: Cache<Pages>,
    /// Copying takes time, and so does the first touch of fresh memory. Writes give only this.
    allowance: Allowance,
    clock: Box<dyn Fn() -> Duration>,
}

/// It is off until it is started.
#[derive(Default)]
pub struct Memory {
    tier: RefCell<Option<Tier>>,
    pins: RefCell<pins::Pins>,
    usage: Cell<MemoryUsage>,
}

impl Memory {
    /// Call it once, before the first read. `clock` counts from any fixed moment.
    pub fn start(&self, budget: usize, clock: impl Fn() -> Duration + 'static) {
        self.usage.set(MemoryUsage { budget_bytes: budget as u64, ..MemoryUsage::default() });
        let (allowance, clock) = (Allowance::default(), Box::new(clock));
        let tier = (budget > 0).then(|| Tier { cache: Cache::new(budget), allowance, clock });
        self.tier.replace(tier);
    }

    pub fn usage(&self) -> MemoryUsage {
        let cached = self.tier.borrow().as_ref().map_or(0, |tier| tier.cache.bytes());
        let usage = self.usage.get();
        MemoryUsage { held_bytes: usage.pinned_bytes + cached as u64, ..usage }
    }

    /// Drops all that it has of a block, for when that is in doubt.
    pub fn forget(&self, block: BlockId) {
        self.changed(block, 0);
    }

    /// Offers the verified cells of `data`, which a writer that extends its replica has just taken.
    pub(super) fn written(
        &self,
        (block, format): (BlockId, CellFormat),
        data: Range<u64>,
        cells: &[u8],
        is_last: bool,
    ) {
        let Some(Tier { cache, allowance, clock }) = &mut *self.tier.borrow_mut() else { return };
        let mut span = span(block, format, data.clone());
        let (ticket, start) = (cache.written(&span), clock());
        // The next packet would outdate a short cell. That of a small block usually has no next.
        if !is_last && data.start > 0 {
            span.data.end = format.cell_floor(data.end) as u32;
        }
        if allowance.is_open(start) {
            insert(cache, &span, ticket, format, cells);
            allowance.spend(start, clock());
        }
    }

    fn count(&self, is_hit: bool, bytes: u32) {
        self.usage.update(|mut usage| {
            let (reads, sum) = match is_hit {
                true => (&mut usage.hits, &mut usage.hit_bytes),
                false => (&mut usage.misses, &mut usage.miss_bytes),
            };
            *reads += 1;
            *sum += u64::from(bytes);
            usage
        });
    }

    fn cached(&self, block: BlockId, cells: Cells) -> Option<Planar> {
        let (format, span) = (cells.format, span(block, cells.format, cells.data()));
        let parts = self.tier.borrow_mut().as_mut()?.cache.get(&span)?;
        let mut sums = Vec::with_capacity(format.sums_len(span.data.len()));
        let data = parts.into_iter().map(|part| {
            let from = span.data.start.saturating_sub(part.data.start) as usize;
            let to = (span.data.end.min(part.data.end) - part.data.start) as usize;
            let segment = Buffer::frozen(part.segment);
            let own = &segment[part.at + part.data.len()..];
            sums.extend_from_slice(&own[format.sums_len(from)..format.sums_len(to)]);
            segment.slice(part.at + from..part.at + to)
        });
        let data = data.collect();
        Some(Planar { sums, data })
    }
}

impl Observer for Memory {
    fn changed(&self, block: BlockId, from: u64) {
        if let (Some(tier), Ok(from)) = (&mut *self.tier.borrow_mut(), from.try_into()) {
            tier.cache.forget(block, from);
        }
        self.outdate_pins(block);
    }
}

impl super::Replicas {
    pub fn memory(&self) -> &Rc<Memory> {
        &self.memory
    }

    pub fn memory_usage(&self) -> MemoryUsage {
        self.memory.usage()
    }
}

/// A block has at most 2 GiB.
fn span(block: BlockId, format: CellFormat, data: Range<u64>) -> Span {
    Span { block, data: data.start as u32..data.end as u32, cell: format.cell_data() as u32 }
}

/// `cells` start where `span` does.
fn insert(cache: &mut Cache<Pages>, span: &Span, ticket: Ticket, format: CellFormat, cells: &[u8]) {
    let size = |len: u32| format.encoded_len(len.into()) as usize;
    cache.insert(span, ticket, size, |data, Pages(scroll)| {
        let split = || format.split(&cells[size(data.start - span.data.start)..], data.len());
        split().for_each(|(data, _)| scroll.append(data));
        split().for_each(|(_, sums)| scroll.append(sums));
    });
}
