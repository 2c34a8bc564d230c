//! The memory tier's policy: what it admits, and what it evicts.
//!
//! Items are runs of cells, appended to large segments. A segment is freed whole, so items of any
//! size leave no fragments. There are two queues of segments:
//!
//! - *Probation* has what was just written, or may be hot. It gives way first.
//! - *Protected* has what was read again. It gives way only when probation is down to a sixteenth.
//!
//! A first read of old data is only remembered. So a scan costs no memory and no copy, and a flood
//! of writes passes through probation.

mod history;
mod log;

use std::ops::Range;
use std::rc::Rc;

use ringfs_core::BlockId;

use self::history::History;
use self::log::{Log, Queue, toll};

/// Memory that is only appended to.
pub trait Segment: Sized {
    /// `None` if the system has no memory.
    fn new(bytes: usize) -> Option<Self>;

    /// Appends a part of another.
    fn copy_from(&self, other: &Self, part: Range<usize>);
}

/// Whole cells of a block. Only the block's last cell may be short.
#[derive(Clone, Debug)]
pub struct Span {
    pub block: BlockId,
    pub data: Range<u32>,
    /// The data in a full cell.
    pub cell: u32,
}

impl Span {
    fn cells(&self) -> Range<u32> {
        self.data.start / self.cell..self.data.end.div_ceil(self.cell)
    }
}

/// An item. Its segment counts against the budget for as long as it is held.
pub struct Part<S> {
    pub segment: Rc<S>,
    /// Where it starts in the segment.
    pub at: usize,
    /// What it has of the block.
    pub data: Range<u32>,
}

/// The terms on which cells may enter.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    queue: Queue,
    is_unread: bool,
}

pub struct Cache<S> {
    log: Log<S>,
    budget: usize,
    reserved: usize,
    missed: History,
    written: History,
}

impl<S: Segment> Cache<S> {
    /// The budget covers the segments, the index and the histories.
    pub fn new(budget: usize) -> Self {
        let (missed, written) = (History::new(budget), History::new(budget / 4));
        Self { log: Log::new(budget), budget, reserved: 0, missed, written }
    }

    /// The memory of the items, without the histories.
    pub fn bytes(&self) -> usize {
        self.log.bytes()
    }

    /// Leaves this much of the budget to others, and evicts until that is so.
    pub fn set_reserved(&mut self, bytes: usize) {
        self.reserved = bytes;
        while self.log.bytes() > self.limit() && self.log.evict(self.limit()) {}
    }

    fn limit(&self) -> usize {
        self.budget.saturating_sub(self.reserved + self.missed.bytes() + self.written.bytes())
    }

    /// The items that cover all of `span`, in order, if there are such.
    pub fn get(&mut self, span: &Span) -> Option<Vec<Part<S>>> {
        let (mut parts, mut reached) = (Vec::new(), span.data.start);
        self.log.read(span.block, &span.data, |part| {
            if part.data.start <= reached {
                reached = part.data.end;
                parts.push(part);
            }
        });
        // A short cell's last checksum is of no other length.
        let Range { end, .. } = span.data;
        (reached == end || (reached > end && end.is_multiple_of(span.cell))).then_some(parts)
    }

    /// Notes a read that went to a device, and gives whether its cells should enter.
    pub fn missed(&mut self, span: &Span) -> Option<Ticket> {
        let queue = match (self.missed.touch(span), self.written.pass(span)) {
            (0, false) => return None,
            (0, true) => Queue::Probation,
            // Two readers of one scan must not displace what is protected.
            (1, _) if !self.log.can_protect(self.limit()) => Queue::Probation,
            _ => Queue::Protected,
        };
        Some(Ticket { queue, is_unread: false })
    }

    /// Notes a write. If its cells do not enter now, they will at their first read.
    pub fn written(&mut self, span: &Span) -> Ticket {
        self.written.touch(span);
        Ticket { queue: Queue::Probation, is_unread: true }
    }

    /// Adds what it lacks of `span`, as far as it can make room. For each new item, `fill` must
    /// append as many bytes as `size` gives for that much data.
    pub fn insert(
        &mut self,
        span: &Span,
        Ticket { queue, is_unread }: Ticket,
        size: impl Fn(u32) -> usize,
        mut fill: impl FnMut(Range<u32>, &S),
    ) {
        // Sixteen items fill a segment, so that little is lost at its end.
        let step = (self.log.segment_bytes / 16 / size(span.cell)).max(1) as u32 * span.cell;
        for gap in self.gaps(span) {
            for start in gap.clone().step_by(step as usize) {
                let data = start..gap.end.min(start + step);
                let len = data.end - start;
                if !self.log.make_room(queue, size(len), self.limit()) {
                    return;
                }
                let owed = toll(data.clone()) + if is_unread { len } else { 0 };
                let item = (span.block, data.clone());
                self.log.append(queue, item, (size(len), owed), |to| fill(data, to));
            }
        }
    }

    /// An item whose short cell has grown makes way.
    fn gaps(&mut self, span: &Span) -> Vec<Range<u32>> {
        let (mut gaps, mut from) = (Vec::new(), span.data.start);
        for held in self.log.held(span.block, &span.data) {
            if held.end < span.data.end && !held.end.is_multiple_of(span.cell) {
                self.log.remove((span.block, held.start));
            } else {
                gaps.push(from..held.start);
                from = held.end;
            }
        }
        gaps.push(from..span.data.end);
        gaps
    }

    /// Drops the items that have any of the block's data at or after `from`.
    pub fn forget(&mut self, block: BlockId, from: u32) {
        for held in self.log.held(block, &(from..u32::MAX)) {
            self.log.remove((block, held.start));
        }
    }
}
