//! The answers that Hadoop's clients may ask for again. They never say what they have heard, so
//! an answer goes when it is old, or when the cache is full.

use ringfs_core::limits::MIB;
use ringfs_core::{Result, codec};
use rkyv::{Archive, Deserialize, Serialize};

use super::RetryId;
use crate::state::cow::Map;
use crate::state::sessions::Answer;

/// The log depends on these five.
pub const MAX_BYTES: u64 = 64 * MIB as u64;
pub const KEEP_MS: u64 = 10 * 60 * 1000;
/// The most that one command can age the answers, since a leader's clock may jump.
pub const MAX_STEP_MS: u64 = 10_000;
/// What an entry takes beside its answer, at most.
const ENTRY_BYTES: u64 = 144;
/// The old entries that a new one clears away.
const EXPIRIES: usize = 4;

#[derive(Clone, Copy, Default, Archive, Serialize, Deserialize)]
pub struct RetriesHead {
    added: u64,
    bytes: u64,
    /// The time of the last answer by its leader's clock, and by the one that ages answers.
    wall_ms: u64,
    clock_ms: u64,
}

#[derive(Clone, Default)]
pub struct Retries {
    pub head: RetriesHead,
    /// Encoded, and empty for `Answer::Done`.
    pub answers: Map<RetryId, Vec<u8>>,
    /// Each id and its time, oldest first.
    pub ages: Map<u64, (RetryId, u64)>,
}

impl Retries {
    pub fn get(&self, id: RetryId) -> Option<Result<Answer>> {
        Some(match &self.answers.get(&id)?[..] {
            [] => Ok(Answer::Done),
            bytes => codec::decode(bytes).expect("it was encoded here"),
        })
    }

    /// Adds the answer to a call that has none.
    pub fn remember(&mut self, id: RetryId, answer: &Result<Answer>, wall_ms: u64) {
        let step_ms = wall_ms.saturating_sub(std::mem::replace(&mut self.head.wall_ms, wall_ms));
        self.head.clock_ms += step_ms.min(MAX_STEP_MS);
        let time_ms = self.head.clock_ms;
        let mut bytes =
            if matches!(answer, Ok(Answer::Done)) { Vec::new() } else { codec::encode(answer) };
        bytes.shrink_to_fit();
        self.head.bytes += ENTRY_BYTES + bytes.len() as u64;
        self.answers.insert(&id, bytes);
        self.ages.insert(&self.head.added, (id, time_ms));
        self.head.added += 1;

        for gone in 0.. {
            let oldest = self.head.added - self.ages.len() as u64;
            let &(id, added_ms) = self.ages.get(&oldest).expect("the new entry stays");
            let is_old = gone < EXPIRIES && time_ms.saturating_sub(added_ms) > KEEP_MS;
            if !is_old && self.head.bytes <= MAX_BYTES {
                break;
            }
            self.ages.remove(&oldest);
            let answer = self.answers.remove(&id).expect("every id has an answer");
            self.head.bytes -= ENTRY_BYTES + answer.len() as u64;
        }
    }
}
