//! Counts clients' reads of each block, and sums them up once a period.

use std::cmp::Reverse;

use foldhash::HashMap;
use ringfs_core::BlockId;
use ringfs_core::limits::{HEAT_PERIOD, KIB, MAX_HEAT_BLOCKS};
use ringfs_rpc::node::Heat;

use super::Replicas;

/// At this many blocks, all but the hottest are forgotten.
const MOST_COUNTED: usize = 3 * MAX_HEAT_BLOCKS;
/// What a read weighs besides its bytes.
const READ_BYTES: u64 = 64 * KIB as u64;

#[derive(Default)]
pub(super) struct Tally {
    counts: HashMap<BlockId, Heat>,
    /// The number of the last period that has ended, and its blocks from the hottest.
    period: u64,
    summary: Vec<Heat>,
}

fn rank(heat: &Heat) -> (Reverse<u64>, BlockId) {
    (Reverse(heat.bytes.saturating_add(u64::from(heat.reads) * READ_BYTES)), heat.block)
}

impl Tally {
    fn add(&mut self, block: BlockId, bytes: u64, from_memory: bool) {
        if self.counts.len() >= MOST_COUNTED {
            let hottest = self.take_hottest();
            self.counts.extend(hottest.into_iter().map(|heat| (heat.block, heat)));
        }
        let cold = Heat { block, reads: 0, bytes: 0, memory_reads: 0, memory_bytes: 0 };
        let heat = self.counts.entry(block).or_insert(cold);
        heat.reads = heat.reads.saturating_add(1);
        heat.bytes = heat.bytes.saturating_add(bytes);
        if from_memory {
            heat.memory_reads = heat.memory_reads.saturating_add(1);
            heat.memory_bytes = heat.memory_bytes.saturating_add(bytes);
        }
    }

    fn take_hottest(&mut self) -> Vec<Heat> {
        let mut all: Vec<Heat> = self.counts.drain().map(|(_, heat)| heat).collect();
        if all.len() > MAX_HEAT_BLOCKS {
            all.select_nth_unstable_by_key(MAX_HEAT_BLOCKS, rank);
            all.truncate(MAX_HEAT_BLOCKS);
        }
        all
    }

    pub fn tick(&mut self, ticks: u64) {
        if ticks.is_multiple_of(HEAT_PERIOD.as_secs()) {
            (self.period, self.summary) = (self.period + 1, self.take_hottest());
            self.summary.sort_unstable_by_key(rank);
        }
    }
}

impl Replicas {
    /// Counts one read by a client.
    pub fn warm(&self, block: BlockId, bytes: u64, from_memory: bool) {
        self.tally.borrow_mut().add(block, bytes, from_memory);
    }

    /// The number of the last period that has ended and, unless that is `seen`, up to `most` of its
    /// hottest blocks.
    pub fn heat(&self, seen: u64, most: usize) -> (u64, Vec<Heat>) {
        let Tally { period, summary, .. } = &*self.tally.borrow();
        (*period, summary.iter().take(if *period == seen { 0 } else { most }).copied().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_neither_hides_a_hot_block_nor_grows_the_tally() {
        let (mut tally, hot) = (Tally::default(), BlockId::new(1, 1 << 30));
        for number in 0..100_000 {
            tally.add(BlockId::new(1, number + 1), 4096, false);
            if number >= 50_000 && number % 100 == 0 {
                tally.add(hot, 10, number % 500 == 0);
            }
            assert!(tally.counts.len() <= MOST_COUNTED);
        }
        tally.tick(0);
        let heat =
            Heat { block: hot, reads: 500, bytes: 5000, memory_reads: 100, memory_bytes: 1000 };
        assert_eq!((tally.summary[0], tally.summary.len()), (heat, MAX_HEAT_BLOCKS));
        tally.tick(0);
        assert_eq!(tally.summary, []);
    }
}
