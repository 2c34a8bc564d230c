//! The replicas of one shard, at about 40 bytes each.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use ringfs_core::cells::CrcKind;
use ringfs_core::{BlockId, CellFormat, Replica, ReplicaState, Stamp};
use slab::Slab;

use crate::PAGE;
use crate::layout::{Record, Spans, Stored};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// One extent, at `start`.
    Body,
    /// One piece of the journal, at `start`.
    Tail,
    /// In `Index::scattered`.
    Scattered,
}

struct Entry {
    block: BlockId,
    start: u64,
    stamp: Stamp,
    len: u32,
    chunk_bytes: u32,
    kind: CrcKind,
    state: ReplicaState,
    shape: Shape,
}

#[derive(Default)]
pub(crate) struct Index {
    entries: Slab<Entry>,
    slots: HashTable<u32>,
    hasher: RandomState,
    /// The body and the tail of the few replicas that have more than one span.
    scattered: HashMap<BlockId, (Spans, Spans)>,
    /// One past the last slot that was ever used.
    end: usize,
    record_bytes: usize,
    data_bytes: u64,
}

impl Index {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The size of a record for every replica.
    pub fn record_bytes(&self) -> u64 {
        self.record_bytes as u64
    }

    /// The sum of the replicas' lengths.
    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    pub fn get(&self, block: BlockId) -> Option<Stored> {
        self.slot(block).map(|slot| self.expand(&self.entries[slot]))
    }

    /// A replica keeps its slot while it lives, so a scan in steps misses none that was there.
    pub fn scan(&self, slots: Range<usize>) -> impl Iterator<Item = Stored> {
        slots.filter_map(|slot| self.entries.get(slot)).map(|entry| self.expand(entry))
    }

    pub fn end(&self) -> usize {
        self.end
    }

    /// Gives what it replaces.
    pub fn put(&mut self, stored: Stored) -> Option<Stored> {
        self.record_bytes += record_bytes(&stored);
        self.data_bytes += stored.replica.len;
        let Stored { replica: Replica { block, stamp, len, state }, format, body, tail } = stored;
        let slot = self.slot(block);
        let old = slot.map(|slot| self.forget(slot));
        let (shape, start) = match (&body.0[..], &tail.0[..]) {
            ([extent], []) => (Shape::Body, extent.start),
            ([], [piece]) => (Shape::Tail, piece.start),
            _ => {
                self.scattered.insert(block, (body, tail));
                (Shape::Scattered, 0)
            }
        };
        let CellFormat { kind, chunk_bytes } = format;
        let entry = Entry { block, start, stamp, len: len as u32, chunk_bytes, kind, state, shape };
        if let Some(slot) = slot {
            self.entries[slot] = entry;
        } else {
            let slot = self.entries.insert(entry);
            self.end = self.end.max(slot + 1);
            let rehash = |slot: &u32| self.hasher.hash_one(self.entries[*slot as usize].block);
            self.slots.insert_unique(self.hasher.hash_one(block), slot as u32, rehash);
        }
        old
    }

    pub fn remove(&mut self, block: BlockId) -> Option<Stored> {
        let matches = |slot: &u32| self.entries[*slot as usize].block == block;
        let (slot, _) = self.slots.find_entry(self.hasher.hash_one(block), matches).ok()?.remove();
        let old = self.forget(slot as usize);
        self.entries.remove(slot as usize);
        Some(old)
    }

    fn slot(&self, block: BlockId) -> Option<usize> {
        let matches = |slot: &u32| self.entries[*slot as usize].block == block;
        self.slots.find(self.hasher.hash_one(block), matches).map(|slot| *slot as usize)
    }

    /// Undoes what `put` did beside the entry.
    fn forget(&mut self, slot: usize) -> Stored {
        let old = self.expand(&self.entries[slot]);
        self.record_bytes -= record_bytes(&old);
        self.data_bytes -= old.replica.len;
        if self.entries[slot].shape == Shape::Scattered {
            self.scattered.remove(&old.replica.block);
        }
        old
    }

    fn expand(&self, entry: &Entry) -> Stored {
        let &Entry { block, start, stamp, len, chunk_bytes, kind, state, shape } = entry;
        let format = CellFormat { kind, chunk_bytes };
        let encoded = || format.encoded_len(len.into());
        let one = |len| Spans(std::iter::once(start..start + len).collect());
        let (body, tail) = match shape {
            Shape::Body => (one(encoded().next_multiple_of(PAGE)), Spans::default()),
            Shape::Tail => (Spans::default(), one(encoded())),
            Shape::Scattered => self.scattered[&block].clone(),
        };
        Stored { replica: Replica { block, stamp, len: len.into(), state }, format, body, tail }
    }
}

fn record_bytes(stored: &Stored) -> usize {
    Record::put_bytes(stored.body.0.len() + stored.tail.0.len())
}

const _: () = assert!(size_of::<Entry>() == 32);
