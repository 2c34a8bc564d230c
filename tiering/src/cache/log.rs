//! Where the cached bytes lie, and which of them go when room is needed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::{Rc, Weak};

use ringfs_core::BlockId;
use ringfs_core::limits::{KIB, MIB};
use slab::Slab;

use super::{Part, Segment};

/// The most that an item takes outside its segment, in the index and in the list of keys.
const ITEM_BYTES: usize = 128;
/// Probation may take one part of the memory in this many from protected items.
const PROBATION_PARTS: usize = 16;
/// The segments that one admission may examine.
const MOST_STEPS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    Probation,
    Protected,
}

/// A block, and where an item starts in its data.
type Key = (BlockId, u32);

/// Consecutive cells. Those of one block do not overlap.
#[derive(Clone, Copy)]
struct Item {
    /// In the block's data.
    end: u32,
    shelf: u32,
    at: u32,
    size: u32,
    /// The bytes that must be read of it, if it is to outlive its segment's turn.
    owed: u32,
}

/// A segment, and what was put in it.
struct Shelf<S> {
    segment: Rc<S>,
    filled: usize,
    /// With those of items that are gone.
    keys: Vec<Key>,
    live: usize,
    place: (Queue, u64),
}

pub(super) struct Log<S> {
    pub segment_bytes: usize,
    items: BTreeMap<Key, Item>,
    shelves: Slab<Shelf<S>>,
    /// The shelves of each queue, from the oldest.
    queues: [BTreeMap<u64, usize>; 2],
    serial: u64,
    /// The shelf that takes each queue's new items.
    open: [Option<usize>; 2],
    /// The memory of each queue.
    bytes: [usize; 2],
    /// Segments that are evicted, and that a reader may still hold.
    lingering: Vec<Weak<S>>,
}

impl<S: Segment> Log<S> {
    pub fn new(budget: usize) -> Self {
        let segment_bytes = 1 << (budget / 32).clamp(128 * KIB, 2 * MIB).ilog2();
        let (items, shelves, queues, serial, open, bytes, lingering) = Default::default();
        Self { segment_bytes, items, shelves, queues, serial, open, bytes, lingering }
    }

    pub fn bytes(&self) -> usize {
        let lingering = self.lingering.iter().filter(|it| it.strong_count() > 0).count();
        self.bytes[0] + self.bytes[1] + lingering * self.segment_bytes
    }

    /// Whether protected items can grow at the cost of probation alone.
    pub fn can_protect(&self, limit: usize) -> bool {
        self.bytes[Queue::Protected as usize] + 2 * self.segment_bytes + limit / PROBATION_PARTS
            < limit
    }

    /// Gives the items that have some of `data`, in order, and counts the read for them.
    pub fn read(&mut self, block: BlockId, data: &Range<u32>, mut visit: impl FnMut(Part<S>)) {
        let keys = self.keys(block, data);
        for (&(_, start), item) in self.items.range_mut(keys) {
            item.owed = item.owed.saturating_sub(item.end.min(data.end) - start.max(data.start));
            let segment = self.shelves[item.shelf as usize].segment.clone();
            visit(Part { segment, at: item.at as usize, data: start..item.end });
        }
    }

    /// The data of those items.
    pub fn held(&self, block: BlockId, data: &Range<u32>) -> Vec<Range<u32>> {
        self.items.range(self.keys(block, data)).map(|(key, item)| key.1..item.end).collect()
    }

    fn keys(&self, block: BlockId, data: &Range<u32>) -> Range<Key> {
        let before = self.items.range(..=(block, data.start)).next_back();
        let first = before.filter(|(key, item)| key.0 == block && item.end > data.start);
        first.map_or((block, data.start), |(key, _)| *key)..(block, data.end)
    }

    pub fn remove(&mut self, key: Key) {
        let Some(item) = self.items.remove(&key) else { return };
        let shelf = &mut self.shelves[item.shelf as usize];
        shelf.live -= 1;
        if shelf.live == 0 {
            self.release(item.shelf as usize);
        }
    }

    /// Whether an item of `size` bytes fits within `limit`, after a bounded effort to make it so.
    pub fn make_room(&mut self, queue: Queue, size: usize, limit: usize) -> bool {
        for _ in 0..MOST_STEPS {
            let segment = if self.open_for(queue, size).is_some() { 0 } else { self.segment_bytes };
            if self.bytes() + segment + ITEM_BYTES <= limit {
                return true;
            }
            self.evict(limit);
        }
        false
    }

    /// `fill` appends the item's `size` bytes.
    pub fn append(
        &mut self,
        queue: Queue,
        (block, data): (BlockId, Range<u32>),
        (size, owed): (usize, u32),
        fill: impl FnOnce(&S),
    ) {
        let Some(number) = self.open_for(queue, size).or_else(|| self.start(queue)) else { return };
        let shelf = &mut self.shelves[number];
        fill(&shelf.segment);
        let (at, key) = (shelf.filled as u32, (block, data.start));
        let item = Item { end: data.end, shelf: number as u32, at, size: size as u32, owed };
        assert!(self.items.insert(key, item).is_none());
        shelf.keys.push(key);
        shelf.filled += size;
        shelf.live += 1;
        self.bytes[queue as usize] += ITEM_BYTES;
    }

    fn open_for(&self, queue: Queue, size: usize) -> Option<usize> {
        self.open[queue as usize].filter(|number| {
            let shelf = &self.shelves[*number];
            shelf.filled + size <= self.segment_bytes && shelf.keys.len() < self.most_items()
        })
    }

    /// The allocator keeps what the index frees, so that must stay a small part of the budget.
    fn most_items(&self) -> usize {
        self.segment_bytes / 16 / ITEM_BYTES
    }

    fn start(&mut self, queue: Queue) -> Option<usize> {
        let segment = Rc::new(S::new(self.segment_bytes)?);
        let shelf = Shelf { segment, filled: 0, keys: Vec::new(), live: 0, place: (queue, 0) };
        let number = self.shelves.insert(shelf);
        self.enqueue(number, queue);
        self.open[queue as usize] = Some(number);
        Some(number)
    }

    fn enqueue(&mut self, number: usize, queue: Queue) {
        let shelf = &mut self.shelves[number];
        self.serial += 1;
        shelf.place = (queue, self.serial);
        self.queues[queue as usize].insert(self.serial, number);
        self.bytes[queue as usize] += self.segment_bytes + shelf.keys.len() * ITEM_BYTES;
    }

    fn dequeue(&mut self, number: usize) {
        let Shelf { place: (queue, serial), ref keys, .. } = self.shelves[number];
        self.queues[queue as usize].remove(&serial);
        self.bytes[queue as usize] -= self.segment_bytes + keys.len() * ITEM_BYTES;
        self.open[queue as usize].take_if(|open| *open == number);
    }

    fn release(&mut self, number: usize) {
        self.dequeue(number);
        self.lingering.push(Rc::downgrade(&self.shelves.remove(number).segment));
        self.lingering.retain(|it| it.strong_count() > 0);
    }

    /// Gives the oldest segment of one queue its turn. The items that were read enough are
    /// protected for another round, and the others go. Gives whether there was a segment.
    pub fn evict(&mut self, limit: usize) -> bool {
        let [probation, protected] = self.queues.each_ref().map(|it| it.values().next().copied());
        let is_swollen = self.bytes[Queue::Probation as usize] > limit / PROBATION_PARTS;
        let oldest = if is_swollen { probation } else { protected.or(probation) };
        let Some(number) = oldest else { return false };
        let (segment, keys) = {
            let shelf = &self.shelves[number];
            (shelf.segment.clone(), shelf.keys.clone())
        };
        let mut kept = Vec::new();
        for key in keys {
            match self.items.get(&key).filter(|item| item.shelf as usize == number) {
                Some(item) if item.owed == 0 => kept.push((key, *item)),
                Some(_) => self.remove(key),
                None => {}
            }
        }
        // A key is listed again if its item was forgotten and came back.
        kept.sort_unstable_by_key(|(_, item)| item.at);
        kept.dedup_by_key(|(_, item)| item.at);
        let size: usize = kept.iter().map(|(_, item)| item.size as usize).sum();
        let stays = size * 4 >= self.segment_bytes * 3 || kept.len() * 4 >= self.most_items() * 3;
        if !kept.is_empty() {
            self.dequeue(number);
            self.enqueue(number, Queue::Protected);
        }
        for (key @ (block, start), item) in kept {
            let (owed, at) = (toll(start..item.end), item.at as usize);
            if stays {
                self.items.insert(key, Item { owed, ..item });
            } else {
                self.remove(key);
                let size = item.size as usize;
                let copy = |to: &S| to.copy_from(&segment, at..at + size);
                self.append(Queue::Protected, (block, start..item.end), (size, owed), copy);
            }
        }
        true
    }
}

/// What must be read of an item in one round.
pub(super) fn toll(data: Range<u32>) -> u32 {
    (data.end - data.start) / 2 + 1
}
