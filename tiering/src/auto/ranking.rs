//! The heat of blocks, in a table of fixed size.

use ringfs_core::BlockId;
use ringfs_core::limits::HEAT_PERIOD;

const HALF_LIFE_MS: f32 = 5.0 * 60.0 * 1000.0;
/// A block that has moved stays for at least this long.
const STAY_MS: u64 = 20_000;
/// Reads below this mean size are random, and each costs a disk as much as `SEEK_BYTES` do.
const SMALL_READ_BYTES: u64 = 64 << 10;
const SEEK_BYTES: u64 = 1 << 20;
/// More than a scan gives.
const WARM: f32 = 1.5;
/// A scan of one block may straddle two periods.
const STEADY_PERIODS: u8 = 3;
const WAYS: usize = 8;
const SET_BITS: u32 = 15;

#[derive(Clone, Copy, Default)]
struct Entry {
    id: Option<BlockId>,
    /// As of `read_ms`.
    heat: f32,
    read_ms: u64,
    /// It may not move before this.
    stay_ms: u64,
    /// In how many periods it was read.
    periods: u8,
}

impl Entry {
    fn heat(&self, now_ms: u64) -> f32 {
        self.heat * (-(now_ms.saturating_sub(self.read_ms) as f32) / HALF_LIFE_MS).exp2()
    }
}

/// Heat is how many times over a block was read lately. The table takes 8 MiB from its first entry
/// on, and forgets the coldest of 262,144 blocks.
#[derive(Default)]
pub struct Ranking {
    sets: Vec<[Entry; WAYS]>,
}

fn set_of(id: BlockId) -> usize {
    (id.sequence().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SET_BITS)) as usize
}

impl Ranking {
    fn get(&self, id: BlockId) -> Option<&Entry> {
        self.sets.get(set_of(id))?.iter().find(|entry| entry.id == Some(id))
    }

    fn entry(&mut self, id: BlockId, now_ms: u64) -> &mut Entry {
        self.sets.resize(1 << SET_BITS, Default::default());
        let set = &mut self.sets[set_of(id)];
        let at = set.iter().position(|entry| entry.id == Some(id)).unwrap_or_else(|| {
            let worth = |it: &Entry| (it.stay_ms > now_ms, it.heat(now_ms).to_bits(), it.id);
            let at = (0..WAYS).min_by_key(|&at| worth(&set[at])).expect("a set has ways");
            set[at] = Entry { id: Some(id), ..Entry::default() };
            at
        });
        &mut set[at]
    }

    /// Takes one node's summary of one period for a block of `len` bytes.
    pub fn record(&mut self, id: BlockId, len: u64, (reads, bytes): (u64, u64), now_ms: u64) {
        let is_random = bytes < reads.saturating_mul(SMALL_READ_BYTES);
        let seeks = if is_random { reads.saturating_mul(SEEK_BYTES.min(len)) } else { 0 };
        let entry = self.entry(id, now_ms);
        // Several nodes may report the same period.
        let period = |ms: u64| u128::from(ms) / HEAT_PERIOD.as_millis();
        let (is_new, heat) = (period(now_ms) != period(entry.read_ms), entry.heat(now_ms));
        entry.periods = match heat < 0.25 && entry.read_ms + HALF_LIFE_MS as u64 <= now_ms {
            true => 1,
            false => entry.periods.saturating_add(is_new.into()).max(1),
        };
        entry.heat = heat + bytes.max(seeks) as f32 / len.max(1) as f32;
        entry.read_ms = now_ms;
    }

    /// Never negative, so its bits sort as it does.
    pub fn heat(&self, id: BlockId, now_ms: u64) -> f32 {
        self.get(id).map_or(0.0, |entry| entry.heat(now_ms))
    }

    /// Whether it is worth free room on the fast tier.
    pub fn is_warm(&self, id: BlockId, now_ms: u64) -> bool {
        self.heat(id, now_ms) >= WARM
    }

    /// Whether it has been read for longer than a scan takes.
    pub(super) fn is_steady(&self, id: BlockId) -> bool {
        self.get(id).is_some_and(|entry| entry.periods >= STEADY_PERIODS)
    }

    pub fn note_move(&mut self, id: BlockId, now_ms: u64) {
        self.entry(id, now_ms).stay_ms = now_ms + STAY_MS;
    }

    pub(super) fn may_move(&self, id: BlockId, now_ms: u64) -> bool {
        self.get(id).is_none_or(|entry| entry.stay_ms <= now_ms)
    }
}
