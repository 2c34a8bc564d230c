//! One file: the calls on it, and what they must give.
//!
//! Each opening for writing is a *turn*. A byte is its turn plus noise that depends on the file and
//! the offset, so a reader can tell who wrote it, and a wrong byte names a wrong turn.

use std::ops::Range;

use fastrand::Rng;

use crate::history::Object;

pub type Turn = u8;
/// A read with more runs than this has wrong bytes, and its other runs add nothing.
const MOST_RUNS: usize = Turn::MAX as usize + 2;

/// Each length is that of the whole file.
#[derive(Clone, Debug)]
pub enum Call {
    Create(Turn),
    Append(Turn),
    /// Recorded as done before it is made, since readers may see its bytes from then on.
    Write(Turn, u64),
    /// An `hflush` or an `hsync`.
    Flush(Turn, u64),
    Close(Turn, u64),
    Recover,
    Truncate(u64),
    Read,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    /// Where an append starts.
    At(u64),
    /// Who wrote the bytes from some offset to the end of the file.
    Bytes {
        is_open: bool,
        len: u64,
        runs: Vec<(Turn, Range<u64>)>,
    },
    NotFound,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct File {
    exists: bool,
    writer: Option<Turn>,
    /// The bytes that must be there.
    least: u64,
    /// The bytes that may be there.
    most: u64,
    /// Where each turn started.
    turns: Vec<(Turn, u64)>,
}

impl Object for File {
    type Call = Call;
    type Reply = Reply;

    fn accepts(&mut self, call: &Call, reply: Option<&Reply>) -> bool {
        match (call, reply) {
            (_, Some(Reply::NotFound)) => !self.exists,
            (&Call::Create(turn), _) => {
                !std::mem::replace(&mut self.exists, true) && self.open(turn)
            }
            _ if !self.exists => false,
            (&Call::Append(turn), Some(&Reply::At(len))) => self.close_at(len) && self.open(turn),
            (&Call::Write(turn, len), _) => {
                if self.writer == Some(turn) {
                    self.most = len;
                }
                true
            }
            (&Call::Flush(turn, len), _) => {
                self.least = len;
                self.writer == Some(turn)
            }
            (&Call::Close(turn, len), _) => self.writer == Some(turn) && self.close_at(len),
            (Call::Recover, _) => {
                self.writer = None;
                true
            }
            (&Call::Truncate(len), _) => {
                self.least = 0;
                self.close_at(len)
            }
            (Call::Read, Some(Reply::Bytes { is_open, len, runs })) => {
                let start = runs.first().map_or(*len, |(_, range)| range.start);
                let can_grow = *is_open && self.writer.is_some();
                let fits = if can_grow { self.allows(*len) } else { self.close_at(*len) };
                fits && *runs == self.runs(start..*len)
            }
            _ => false,
        }
    }

    fn matters_unanswered(call: &Call) -> bool {
        // An unanswered append, close or recovery leaves a length that is allowed anyway.
        matches!(call, Call::Create(_) | Call::Truncate(_))
    }

    /// A writer's successor has the same number, but another session.
    fn settles(_: &Reply) -> bool {
        false
    }
}

impl File {
    fn allows(&self, len: u64) -> bool {
        (self.least..=self.most).contains(&len)
    }

    fn open(&mut self, turn: Turn) -> bool {
        self.writer = Some(turn);
        self.turns.push((turn, self.least));
        true
    }

    fn close_at(&mut self, len: u64) -> bool {
        let is_allowed = self.allows(len);
        (self.writer, self.least, self.most) = (None, len, len);
        self.turns.retain(|&(_, start)| start < len);
        is_allowed
    }

    fn runs(&self, range: Range<u64>) -> Vec<(Turn, Range<u64>)> {
        let ends = self.turns.iter().skip(1).map(|&(_, start)| start).chain([u64::MAX]);
        let runs = self.turns.iter().zip(ends);
        let runs = runs.map(|(&(turn, at), end)| (turn, at.max(range.start)..end.min(range.end)));
        runs.filter(|(_, run)| !run.is_empty()).collect()
    }
}

/// What `turn` writes to this range of the file that has this seed.
pub fn encode(seed: u64, turn: Turn, range: Range<u64>) -> Vec<u8> {
    const PAGE: u64 = 4096;
    let pages = range.start / PAGE..range.end.div_ceil(PAGE);
    let mut bytes = vec![0; ((pages.end - pages.start) * PAGE) as usize];
    for (page, out) in pages.zip(bytes.chunks_mut(PAGE as usize)) {
        Rng::with_seed(Rng::with_seed(seed ^ page).u64(..)).fill(out);
    }
    let wanted = &bytes[(range.start % PAGE) as usize..][..(range.end - range.start) as usize];
    wanted.iter().map(|noise| noise.wrapping_add(turn)).collect()
}

/// Who wrote the `bytes` that were read at `offset`.
pub fn decode(seed: u64, mut offset: u64, bytes: &[u8]) -> Vec<(Turn, Range<u64>)> {
    let mut turns = encode(seed, 0, offset..offset + bytes.len() as u64);
    turns.iter_mut().zip(bytes).for_each(|(noise, byte)| *noise = byte.wrapping_sub(*noise));
    let runs = turns.chunk_by(|one, next| one == next).take(MOST_RUNS).map(|run| {
        let start = offset;
        offset += run.len() as u64;
        (run[0], start..offset)
    });
    runs.collect()
}
