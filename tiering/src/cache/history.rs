//! Remembers which cells were touched lately, in a table of fixed size.

use std::ops::Range;

use ringfs_core::BlockId;

use super::Span;

/// The cells of one slot.
const REGION: u32 = u32::BITS;
const WAYS: usize = 8;
/// The clock counts in these. There is a slot for each one in the window.
const UNIT_BYTES: usize = 2048;

/// A tag, the time from which it ages, and the cells that were touched once and twice. These are
/// plain arrays so that the system supplies the zeros, page by page as they are used.
type Slot = [u32; 4];

/// Its time is the number of bytes that have passed.
pub(super) struct History {
    buckets: Vec<[Slot; WAYS]>,
    window: u32,
    now: u32,
}

impl History {
    pub fn new(window_bytes: usize) -> Self {
        let window = (window_bytes / UNIT_BYTES).clamp(WAYS, 1 << 30);
        Self { buckets: vec![[[0; 4]; WAYS]; window / WAYS], window: window as u32, now: 0 }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.buckets[..])
    }

    /// Lets time pass, and gives whether most of `span` was touched within the window.
    pub fn pass(&mut self, span: &Span) -> bool {
        let seen = regions(span.cells()).map(|(region, cells)| {
            let (bucket, tag) = self.place(span.block, region);
            let slot = self.buckets[bucket].iter().find(|slot| self.holds(slot, tag));
            slot.map_or(0, |[_, _, once, _]| (once & cells).count_ones())
        });
        let seen = seen.sum();
        self.advance(span);
        is_most(seen, span)
    }

    /// Records a touch, and gives the earlier ones of most of `span`: none, one or two.
    pub fn touch(&mut self, span: &Span) -> usize {
        let mut seen = [0; 2];
        for (region, cells) in regions(span.cells()) {
            let now = self.now;
            let [_, time, once, twice] = self.slot(span.block, region);
            // If any touch renewed a slot, scattered reads would in time mark all cells of a file.
            if *once & cells == cells {
                *time = now;
            }
            seen[0] += (*once & cells).count_ones();
            seen[1] += (*twice & cells).count_ones();
            *twice |= *once & cells;
            *once |= cells;
        }
        self.advance(span);
        seen.into_iter().filter(|seen| is_most(*seen, span)).count()
    }

    fn advance(&mut self, span: &Span) {
        self.now = self.now.wrapping_add(span.data.len().div_ceil(UNIT_BYTES) as u32);
    }

    fn slot(&mut self, block: BlockId, region: u32) -> &mut Slot {
        let (bucket, tag) = self.place(block, region);
        let slots = &self.buckets[bucket];
        if let Some(way) = slots.iter().position(|slot| self.holds(slot, tag)) {
            return &mut self.buckets[bucket][way];
        }
        let oldest = (0..WAYS).max_by_key(|way| self.age(&slots[*way])).expect("there are ways");
        let slot = &mut self.buckets[bucket][oldest];
        *slot = [tag, self.now, 0, 0];
        slot
    }

    fn holds(&self, slot: &Slot, tag: u32) -> bool {
        slot[0] == tag && self.age(slot) < self.window
    }

    fn age(&self, &[_, time, once, _]: &Slot) -> u32 {
        if once == 0 { u32::MAX } else { self.now.wrapping_sub(time) }
    }

    fn place(&self, block: BlockId, region: u32) -> (usize, u32) {
        let hash = fold(fold(block.raw()) ^ u64::from(region));
        ((hash >> 32) as usize % self.buckets.len(), hash as u32)
    }
}

fn fold(value: u64) -> u64 {
    let product = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// The reads of a scan may share the cells at their ends.
fn is_most(cells: u32, span: &Span) -> bool {
    cells as usize * 2 > span.cells().len()
}

/// Each region that has some of `cells`, with their bits.
fn regions(cells: Range<u32>) -> impl Iterator<Item = (u32, u32)> {
    (cells.start / REGION..cells.end.div_ceil(REGION)).map(move |region| {
        let below = |cell: u32| (1u64 << cell.saturating_sub(region * REGION).min(REGION)) - 1;
        (region, (below(cells.end) - below(cells.start)) as u32)
    })
}
