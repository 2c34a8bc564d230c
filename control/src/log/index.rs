//! The log as memory knows it: where each entry lies, and the latest entries themselves.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use ringfs_core::limits::MIB;

use super::record::{Entry, EntryId, Marks, Record};
use super::segment::Place;

/// Written entries stay in memory up to this size, for the state machine and the followers.
const CACHE_BYTES: usize = 4 * MIB;

struct Slot {
    id: EntryId,
    bytes: u32,
    /// `None` until the entry is written.
    place: Option<Place>,
}

/// An entry, or where to read it.
pub enum Found {
    Cached(Entry),
    Stored(Place),
}

#[derive(Default)]
pub struct Index {
    pub marks: Marks,
    slots: BTreeMap<u64, Slot>,
    cache: BTreeMap<u64, Entry>,
    cached_bytes: usize,
}

impl Index {
    pub fn apply(&mut self, record: &Record) {
        self.marks.apply(record);
        match record {
            Record::Entry(entry) => {
                let (id, bytes) = (entry.id, entry.bytes());
                self.slots.insert(id.index, Slot { id, bytes: bytes as u32, place: None });
                let replaced = self.cache.insert(id.index, entry.clone());
                self.cached_bytes += bytes;
                self.cached_bytes -= replaced.map_or(0, |entry| entry.bytes());
            }
            Record::Truncate(from) => self.remove(*from..),
            Record::Purge(last) => self.remove(..=last.index),
            Record::Vote(_) | Record::Committed(_) | Record::Continue => {}
        }
    }

    fn remove(&mut self, range: impl RangeBounds<u64> + Clone) {
        self.slots.extract_if(range.clone(), |_, _| true).for_each(drop);
        for (_, entry) in self.cache.extract_if(range, |_, _| true) {
            self.cached_bytes -= entry.bytes();
        }
    }

    /// Records where an entry was written, unless it was dropped meanwhile.
    pub fn place(&mut self, id: EntryId, place: Place) {
        if let Some(slot) = self.slots.get_mut(&id.index).filter(|slot| slot.id == id) {
            slot.place = Some(place);
        }
        while self.cached_bytes > CACHE_BYTES
            && let Some(oldest) = self.cache.first_entry()
            && self.slots[oldest.key()].place.is_some()
        {
            self.cached_bytes -= oldest.remove().bytes();
        }
    }

    /// The first entries of `range` that fit in `most_bytes`, but at least one if it has any.
    pub fn find(&self, range: impl RangeBounds<u64>, most_bytes: usize) -> Vec<Found> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let slots = self.slots.range((range.start_bound(), std::ops::Bound::Unbounded));
        for (index, slot) in slots.take_while(|(index, _)| range.contains(index)) {
            bytes += slot.bytes as usize;
            if bytes > most_bytes && !found.is_empty() {
                break;
            }
            found.push(match self.cache.get(index) {
                Some(entry) => Found::Cached(entry.clone()),
                None => Found::Stored(slot.place.expect("only written entries leave the cache")),
            });
        }
        found
    }

    pub fn last(&self) -> Option<EntryId> {
        self.slots.last_key_value().map(|(_, slot)| slot.id).or(self.marks.purged)
    }

    pub fn contains(&self, id: EntryId) -> bool {
        self.slots.get(&id.index).is_some_and(|slot| slot.id == id)
    }

    /// The segment of the oldest entry, if that is written.
    pub fn oldest_segment(&self) -> Option<u64> {
        Some(self.slots.first_key_value()?.1.place?.segment)
    }

    /// The first index that should have an entry, and has none.
    pub fn first_hole(&self) -> Option<u64> {
        let expected = self.marks.purged.map_or(0, |purged| purged.index + 1)..;
        expected.zip(self.slots.keys()).find(|(wanted, found)| wanted != *found).map(|pair| pair.0)
    }
}
