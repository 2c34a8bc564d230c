//! What a shard remembers beside its replicas. Notes are journal records, and as durable.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use ringfs_core::{BlockId, LeaderId, Stamp};

/// Past this many, the fence of the oldest block gives way to a [`Note::FenceUpTo`].
const MOST_FENCES: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// No replica of the block may start under this stamp, or an earlier one.
    Fence(BlockId, Stamp),
    /// The same for the block and all earlier ones of its pool.
    FenceUpTo(BlockId, Stamp),
    /// Whether the replica is damaged. Deleting it ends that.
    Damage(BlockId, bool),
    /// An order that was carried out, by its leader and serial. The latest is kept.
    Order(LeaderId, u64),
    /// How far the scrubber has got.
    Scrubbed(u64),
}

impl Note {
    pub(crate) const BYTES: usize = 25;

    /// The one block that it concerns.
    pub(crate) fn block(self) -> Option<BlockId> {
        match self {
            Self::Fence(block, _) | Self::Damage(block, _) => Some(block),
            _ => None,
        }
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        let (kind, words) = match self {
            Self::Fence(block, stamp) => (0, [block.raw(), stamp.0.into(), 0]),
            Self::FenceUpTo(block, stamp) => (1, [block.raw(), stamp.0.into(), 0]),
            Self::Damage(block, is_damaged) => (2, [block.raw(), is_damaged.into(), 0]),
            Self::Order(leader, serial) => (3, [leader.term, leader.member, serial]),
            Self::Scrubbed(position) => (4, [position, 0, 0]),
        };
        out.put_u8(kind);
        words.into_iter().for_each(|word| out.put_u64_le(word));
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut fields = bytes.split_off(..Self::BYTES)?;
        let kind = fields.get_u8();
        let [first, second, third] = [(); 3].map(|()| fields.get_u64_le());
        let (block, stamp) = (BlockId::from_raw(first), Stamp(second as u32));
        Some(match kind {
            0 => Self::Fence(block?, stamp),
            1 => Self::FenceUpTo(block?, stamp),
            2 => Self::Damage(block?, second != 0),
            3 => Self::Order(LeaderId { term: first, member: second }, third),
            4 => Self::Scrubbed(first),
            _ => return None,
        })
    }
}

/// The sum of a shard's notes.
#[derive(Default)]
pub struct Notes {
    fences: BTreeMap<BlockId, Stamp>,
    /// By pool.
    fences_up_to: BTreeMap<u16, (BlockId, Stamp)>,
    damaged: BTreeSet<BlockId>,
    order: (LeaderId, u64),
    scrubbed: u64,
}

impl Notes {
    /// Whether a replica of `block` may not start under `stamp`.
    pub fn is_fenced(&self, block: BlockId, stamp: Stamp) -> bool {
        let covers = |(last, fence): &(BlockId, Stamp)| block <= *last && stamp <= *fence;
        self.fences.get(&block).is_some_and(|fence| stamp <= *fence)
            || self.fences_up_to.get(&block.pool()).is_some_and(covers)
    }

    pub fn is_damaged(&self, block: BlockId) -> bool {
        self.damaged.contains(&block)
    }

    pub fn order(&self) -> (LeaderId, u64) {
        self.order
    }

    pub fn scrubbed(&self) -> u64 {
        self.scrubbed
    }

    pub(crate) fn add(&mut self, note: Note) {
        match note {
            Note::Fence(block, stamp) => {
                let fence = self.fences.entry(block).or_insert(stamp);
                *fence = stamp.max(*fence);
                if self.fences.len() > MOST_FENCES {
                    self.merge_a_fence(block.pool());
                }
            }
            Note::FenceUpTo(block, stamp) => {
                let fence = self.fences_up_to.entry(block.pool()).or_insert((block, stamp));
                *fence = (block.max(fence.0), stamp.max(fence.1));
            }
            Note::Damage(block, true) => drop(self.damaged.insert(block)),
            Note::Damage(block, false) => drop(self.damaged.remove(&block)),
            Note::Order(leader, serial) => self.order = self.order.max((leader, serial)),
            Note::Scrubbed(position) => self.scrubbed = position,
        }
    }

    /// Those of other pools than the one in use go first.
    fn merge_a_fence(&mut self, in_use: u16) {
        let foreign = self.fences.last_entry().filter(|last| last.key().pool() != in_use);
        let oldest = foreign.map(|it| it.remove_entry()).or_else(|| self.fences.pop_first());
        let (block, stamp) = oldest.expect("there are many");
        self.add(Note::FenceUpTo(block, stamp));
    }

    /// The notes that give this sum.
    pub(crate) fn list(&self) -> impl Iterator<Item = Note> {
        let fences = self.fences.iter().map(|(block, stamp)| Note::Fence(*block, *stamp));
        let merged = self.fences_up_to.values().map(|it| Note::FenceUpTo(it.0, it.1));
        let damaged = self.damaged.iter().map(|block| Note::Damage(*block, true));
        let rest = [Note::Order(self.order.0, self.order.1), Note::Scrubbed(self.scrubbed)];
        fences.chain(merged).chain(damaged).chain(rest)
    }

    /// The length of [`list`](Self::list).
    pub(crate) fn count(&self) -> usize {
        self.fences.len() + self.fences_up_to.len() + self.damaged.len() + 2
    }

    /// Gives each of `shards` shards what concerns it of the notes of the shards before a restart.
    pub(crate) fn deal(old: &[Self], shards: u16) -> Vec<Self> {
        let mut new: Vec<Self> = (0..shards).map(|_| Self::default()).collect();
        let slowest = old.iter().map(Self::scrubbed).min().map(Note::Scrubbed);
        for note in old.iter().flat_map(Self::list).chain(slowest) {
            match note.block() {
                Some(block) => new[usize::from(block.shard(shards))].add(note),
                None => new.iter_mut().for_each(|notes| notes.add(note)),
            }
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes() {
        let block = BlockId::from_raw(7).unwrap();
        let cases = [
            (Note::Fence(block, Stamp(8)), [7u64, 8, 0]),
            (Note::FenceUpTo(block, Stamp(8)), [7, 8, 0]),
            (Note::Damage(block, true), [7, 1, 0]),
            (Note::Order(LeaderId { term: 7, member: 8 }, 9), [7, 8, 9]),
            (Note::Scrubbed(7), [7, 0, 0]),
        ];
        for (kind, (note, words)) in (0..).zip(cases) {
            let mut bytes = Vec::new();
            note.encode(&mut bytes);
            assert_eq!(bytes, [&[kind][..], &words.map(u64::to_le_bytes).concat()].concat());
            assert_eq!(Note::decode(&mut &bytes[..]), Some(note));
        }
    }

    #[test]
    fn fences_are_bounded_and_none_is_lifted() {
        let mut notes = Notes::default();
        let of_pool = |pool| (1..=20_000).map(move |number| BlockId::new(pool, 2 * number));
        let fenced: Vec<_> = [5, 3, 4].into_iter().flat_map(of_pool).collect();
        fenced.iter().for_each(|block| notes.add(Note::Fence(*block, Stamp(2))));
        assert_eq!(notes.fences.len(), MOST_FENCES);
        assert!(fenced.iter().all(|block| notes.is_fenced(*block, Stamp(2))));
        assert!(!fenced.iter().any(|block| notes.is_fenced(*block, Stamp(3))));
        assert!(!notes.is_fenced(BlockId::new(4, 20_001), Stamp::FIRST));
    }
}
