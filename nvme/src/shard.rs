//! One shard's part of a store, as synchronous state: each change updates the index, joins the
//! journal, and notes the space that it frees.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ringfs_core::{BlockId, Result};

use crate::index::Index;
use crate::journal::Journal;
use crate::layout::{Proof, Record, Spans, Stored};
use crate::ranges::segment_span;
use crate::superblock::Root;
use crate::{Note, Notes, SEGMENT, Volume};

/// A segment that is in the journal's chain, or still holds tails.
#[derive(Default)]
pub(crate) struct Segment {
    /// The bytes that moving its tails would write.
    pub live: u64,
    /// No replay reads it.
    pub retired: bool,
    /// After a change in the number of shards, several may have tails in one segment.
    pub share: Arc<()>,
}

/// Space that no record refers to any more.
#[derive(Default)]
pub(crate) struct Garbage {
    extents: Vec<Range<u64>>,
    segments: Vec<(u64, Arc<()>)>,
}

impl Garbage {
    pub fn is_empty(&self) -> bool {
        self.extents.is_empty() && self.segments.is_empty()
    }

    pub fn has_extents(&self) -> bool {
        !self.extents.is_empty()
    }

    pub fn free(self, volume: &Volume) {
        let last_share = |(number, share)| Arc::into_inner(share).map(|()| segment_span(number));
        let segments = self.segments.into_iter().filter_map(last_share);
        volume.free(self.extents.into_iter().chain(segments));
    }
}

/// What one shard gets from recovery. It can be sent to the thread that will run it.
pub struct Shard {
    pub(crate) volume: Arc<Volume>,
    pub(crate) number: usize,
    pub(crate) index: Index,
    pub(crate) notes: Notes,
    pub(crate) journal: Journal,
    pub(crate) segments: HashMap<u64, Segment>,
    pub(crate) garbage: Garbage,
    /// Whether a proof was logged since the root last said how far the journal is synced.
    pub(crate) has_proofs: bool,
}

/// The segment of a piece of a tail, and what the piece adds to its `live`.
pub(crate) fn weigh(piece: &Range<u64>) -> (u64, u64) {
    (piece.start / SEGMENT, piece.end - piece.start + Record::put_bytes(1) as u64)
}

pub(crate) fn checkpoint_bytes(index: &Index, notes: &Notes) -> u64 {
    index.record_bytes() + (notes.count() * Record::NOTE_BYTES) as u64
}

impl Shard {
    /// Logs `stored`, with `more` at the end of its tail. Its body starts with `kept` bytes of the
    /// one that it replaces, and is synced but for the pages of `proofs`.
    pub(crate) fn put(
        &mut self,
        mut stored: Stored,
        more: &[u8],
        kept: u64,
        proofs: &[Proof],
    ) -> Result<()> {
        let records = Record::put_bytes(stored.body.0.len() + stored.tail.0.len() + 1)
            + proofs.len() * Record::PROOF_BYTES;
        let frame = self.journal.frame(&self.volume, more.len() + records)?;
        if !more.is_empty() {
            let start = frame.span().end - frame.records.len() as u64;
            stored.tail.0.push(start..start + more.len() as u64);
            frame.tails.extend_from_slice(more);
        }
        Record::encode_put(&stored, &mut frame.records);
        for proof in proofs {
            Record::encode_proof(stored.replica.block, proof, &mut frame.records);
            self.has_proofs = true;
        }
        for (number, weight) in stored.tail.0.iter().map(weigh) {
            self.segments.entry(number).or_default().live += weight;
        }
        if let Some(old) = self.index.put(stored) {
            self.discard(&old.body.part(kept..u64::MAX), &old.tail);
        }
        Ok(())
    }

    pub(crate) fn delete(&mut self, block: BlockId) -> Result<()> {
        let frame = self.journal.frame(&self.volume, Record::DELETE_BYTES)?;
        Record::encode_delete(block, &mut frame.records);
        self.forget(block);
        Ok(())
    }

    /// Removes a replica from memory alone.
    pub(crate) fn forget(&mut self, block: BlockId) {
        self.notes.add(Note::Damage(block, false));
        if let Some(old) = self.index.remove(block) {
            self.discard(&old.body, &old.tail);
        }
    }

    pub(crate) fn log_note(&mut self, note: Note) -> Result<()> {
        let frame = self.journal.frame(&self.volume, Record::NOTE_BYTES)?;
        Record::encode_note(note, &mut frame.records);
        Ok(())
    }

    /// Starts a checkpoint, with the notes. Gives the root of a replay from there.
    pub(crate) fn restart(&mut self) -> Result<Root> {
        let root = self.journal.restart(&self.volume)?;
        let notes: Vec<Note> = self.notes.list().collect();
        notes.into_iter().try_for_each(|note| self.log_note(note))?;
        Ok(root)
    }

    /// Logs the replicas in some slots of the index again, as a part of a checkpoint.
    pub(crate) fn relog(&mut self, slots: Range<usize>) -> Result<()> {
        for stored in self.index.scan(slots) {
            let record = Record::put_bytes(stored.body.0.len() + stored.tail.0.len());
            Record::encode_put(&stored, &mut self.journal.frame(&self.volume, record)?.records);
        }
        Ok(())
    }

    /// Drops the segments before `first` from the chain, once the root is there.
    pub(crate) fn retire_before(&mut self, first: u64) {
        while let Some(number) = self.journal.chain.pop_front_if(|number| *number != first) {
            self.segments.entry(number).or_default().retired = true;
            self.lighten(number, 0);
        }
    }

    fn discard(&mut self, body: &Spans, tail: &Spans) {
        self.garbage.extents.extend(body.0.iter().cloned());
        tail.0.iter().map(weigh).for_each(|(number, weight)| self.lighten(number, weight));
    }

    fn lighten(&mut self, number: u64, weight: u64) {
        let segment = self.segments.get_mut(&number).expect("a tail lies in a known segment");
        segment.live -= weight;
        if segment.live == 0 && segment.retired {
            let share = self.segments.remove(&number).expect("it was just seen").share;
            self.garbage.segments.push((number, share));
        }
    }
}
