//! Where a replica's bytes lie, and the journal records that say so.

use std::ops::Range;

use bytes::{Buf, BufMut};
use ringfs_core::cells::CrcKind;
use ringfs_core::{BlockId, CellFormat, Replica, ReplicaState, Stamp};
use smallvec::SmallVec;

use crate::{Note, Pool};

/// Consecutive ranges of device bytes that hold one run of a replica's encoding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spans(pub SmallVec<[Range<u64>; 1]>);

impl Spans {
    pub fn len(&self) -> u64 {
        self.0.iter().map(|span| span.end - span.start).sum()
    }

    pub fn push(&mut self, span: Range<u64>) {
        match self.0.last_mut() {
            _ if span.is_empty() => {}
            Some(last) if last.end == span.start => last.end = span.end,
            _ => self.0.push(span),
        }
    }

    /// The device bytes that hold `wanted`, as far as these spans reach.
    pub fn part(&self, wanted: Range<u64>) -> Self {
        Self(locate(&self.0, wanted).collect())
    }
}

fn locate<'a>(
    spans: impl IntoIterator<Item = &'a Range<u64>>,
    wanted: Range<u64>,
) -> impl Iterator<Item = Range<u64>> {
    let mut position = 0;
    spans.into_iter().filter_map(move |span| {
        let start = position;
        position += span.end - span.start;
        let (from, to) = (wanted.start.max(start), wanted.end.min(position));
        (from < to).then(|| span.start + (from - start)..span.start + (to - start))
    })
}

/// All that the store knows of a replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub replica: Replica,
    pub format: CellFormat,
    /// Whole pages. If there is no tail, the last one may end in padding.
    pub body: Spans,
    /// Pieces of journal frames.
    pub tail: Spans,
}

impl Stored {
    /// The device bytes that hold a part of the encoding.
    pub fn locate(&self, wanted: Range<u64>) -> Spans {
        Spans(locate(self.body.0.iter().chain(&self.tail.0), wanted).collect())
    }
}

/// What some pages of a body were written with, at most one buffer of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Proof {
    pub span: Range<u64>,
    pub crc: u32,
}

/// A change to a shard's replicas. It does not depend on earlier ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    Put(Stored),
    Delete(BlockId),
    /// Changes nothing. It is for the `Put` of the same block in the same frame.
    Proof(Proof),
    Note(Note),
}

/// A record's tag is its state's position here. A deletion, a proof and a note have the next.
const STATES: [ReplicaState; 3] =
    [ReplicaState::Writing, ReplicaState::Interrupted, ReplicaState::Finalized];
const DELETE: u8 = STATES.len() as u8;
const PROOF: u8 = DELETE + 1;
const NOTE: u8 = PROOF + 1;
const KINDS: [CrcKind; 2] = [CrcKind::Crc32c, CrcKind::Crc32];

impl Record {
    pub const DELETE_BYTES: usize = 9;
    pub const PROOF_BYTES: usize = 25;
    pub const NOTE_BYTES: usize = 9 + Note::BYTES;

    pub const fn put_bytes(spans: usize) -> usize {
        26 + 12 * spans
    }

    pub fn encode_put(stored: &Stored, out: &mut Vec<u8>) {
        let Stored { replica, format, body, tail } = stored;
        out.put_u64_le(replica.block.raw());
        out.put_u8(STATES.iter().take_while(|state| **state != replica.state).count() as u8);
        out.put_u8(KINDS.iter().take_while(|kind| **kind != format.kind).count() as u8);
        out.put_u32_le(format.chunk_bytes);
        out.put_u32_le(replica.stamp.0);
        out.put_u32_le(replica.len as u32);
        for spans in [body, tail] {
            out.put_u16_le(u16::try_from(spans.0.len()).expect("extents have a least size"));
            spans.0.iter().for_each(|span| encode_span(span, out));
        }
    }

    pub fn encode_delete(block: BlockId, out: &mut Vec<u8>) {
        out.put_u64_le(block.raw());
        out.put_u8(DELETE);
    }

    pub fn encode_proof(block: BlockId, proof: &Proof, out: &mut Vec<u8>) {
        out.put_u64_le(block.raw());
        out.put_u8(PROOF);
        encode_span(&proof.span, out);
        out.put_u32_le(proof.crc);
    }

    pub fn encode_note(note: Note, out: &mut Vec<u8>) {
        // In the place of a block.
        out.put_u64_le(u64::MAX);
        out.put_u8(NOTE);
        note.encode(out);
    }

    /// Takes one record off the front of `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let block = BlockId::from_raw(bytes.try_get_u64_le().ok()?)?;
        let state = match bytes.try_get_u8().ok()? {
            DELETE => return Some(Self::Delete(block)),
            NOTE => return Note::decode(bytes).map(Self::Note),
            PROOF => {
                let fits = |span: &Range<u64>| span.end - span.start <= Pool::MAX_BYTES as u64;
                let (span, crc) = (decode_span(bytes).filter(fits)?, bytes.try_get_u32_le().ok()?);
                return Some(Self::Proof(Proof { span, crc }));
            }
            tag => *STATES.get(usize::from(tag))?,
        };
        let kind = *KINDS.get(usize::from(bytes.try_get_u8().ok()?))?;
        let mut word = || bytes.try_get_u32_le().ok();
        let format = CellFormat { kind, chunk_bytes: word()? };
        let replica = Replica { block, stamp: Stamp(word()?), len: word()?.into(), state };
        let mut spans = || {
            let count = bytes.try_get_u16_le().ok()?;
            (0..count).map(|_| decode_span(bytes)).collect::<Option<_>>().map(Spans)
        };
        Some(Self::Put(Stored { replica, format, body: spans()?, tail: spans()? }))
    }
}

fn encode_span(span: &Range<u64>, out: &mut Vec<u8>) {
    out.put_u64_le(span.start);
    out.put_u32_le((span.end - span.start) as u32);
}

fn decode_span(bytes: &mut &[u8]) -> Option<Range<u64>> {
    let start = bytes.try_get_u64_le().ok()?;
    Some(start..start.checked_add(bytes.try_get_u32_le().ok()?.into())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes() {
        let block = BlockId::new(1, 1);
        let replica = Replica { block, stamp: Stamp(7), len: 4100, state: ReplicaState::Finalized };
        let [body, tail] = [8192..12288, 300..340].map(|span| Spans([span].into()));
        let stored = Stored { replica, format: CellFormat::default(), body, tail };
        let mut bytes = Vec::new();
        Record::encode_put(&stored, &mut bytes);
        Record::encode_delete(block, &mut bytes);
        let proof = Proof { span: 8192..12288, crc: 5 };
        Record::encode_proof(block, &proof, &mut bytes);
        let golden = b"\x10\0\0\0\0\0\x01\0\x02\0\0\x02\0\0\x07\0\0\0\x04\x10\0\0\
            \x01\0\0\x20\0\0\0\0\0\0\0\x10\0\0\x01\0\x2c\x01\0\0\0\0\0\0\x28\0\0\0\
            \x10\0\0\0\0\0\x01\0\x03\
            \x10\0\0\0\0\0\x01\0\x04\0\x20\0\0\0\0\0\0\0\x10\0\0\x05\0\0\0";
        assert_eq!(bytes, golden);
        assert_eq!(bytes.len(), Record::put_bytes(2) + Record::DELETE_BYTES + Record::PROOF_BYTES);
        let mut rest = &bytes[..];
        assert_eq!(Record::decode(&mut rest), Some(Record::Put(stored)));
        assert_eq!(Record::decode(&mut rest), Some(Record::Delete(block)));
        assert_eq!(Record::decode(&mut rest), Some(Record::Proof(proof)));

        let mut bytes = Vec::new();
        Record::encode_note(Note::Scrubbed(1), &mut bytes);
        assert_eq!(bytes[..11], *b"\xff\xff\xff\xff\xff\xff\xff\xff\x05\x04\x01");
        assert_eq!(bytes.len(), Record::NOTE_BYTES);
        assert_eq!(Record::decode(&mut &bytes[..]), Some(Record::Note(Note::Scrubbed(1))));
    }
}
