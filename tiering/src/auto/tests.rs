//! One shelf under simulated loads.

use std::collections::BTreeSet;

use super::*;

const BLOCKS: usize = 500;
const LEN: u64 = 8 << 20;
const PERIOD_MS: u64 = 2000;

struct World {
    ranking: Ranking,
    fast: BTreeSet<usize>,
    waiting: BTreeSet<usize>,
    now_ms: u64,
    rng: fastrand::Rng,
    /// The blocks, the most popular first.
    ranks: Vec<usize>,
    /// The running sum of their Zipf weights.
    sums: Vec<f64>,
}

fn id(block: usize) -> BlockId {
    BlockId::new(1, block as u64 + 1)
}

impl World {
    /// A fifth of the blocks fit under the mark, and the shelf starts full of arbitrary ones.
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut ranks: Vec<_> = (0..BLOCKS).collect();
        rng.shuffle(&mut ranks);
        let add = |sum: &mut f64, rank| {
            *sum += (rank as f64).powf(-1.2);
            Some(*sum)
        };
        let (fast, sums) = ((0..BLOCKS / 5).collect(), (1..=BLOCKS).scan(0.0, add).collect());
        let (ranking, waiting) = Default::default();
        Self { ranking, fast, waiting, now_ms: 0, rng, ranks, sums }
    }

    /// Takes the reads of one period, each of `bytes`, and gives the moves.
    fn period(&mut self, reads: &[u64], bytes: u64) -> usize {
        self.now_ms += PERIOD_MS;
        for (block, &reads) in reads.iter().enumerate().filter(|it| *it.1 > 0) {
            self.ranking.record(id(block), LEN, (reads, reads * bytes), self.now_ms);
            self.waiting.insert(block);
        }
        let item = |&block| Item { id: id(block), bytes: LEN, is_old: false };
        let risers = self.waiting.difference(&self.fast).map(item).collect();
        let capacity = (BLOCKS as u64 / 5 * 10 / 9 + 1) * LEN;
        let shelf = Shelf { used: self.fast.len() as u64 * LEN, capacity };
        let residents = self.fast.iter().map(item).collect();
        let plan = plan(&self.ranking, shelf, risers, residents, self.now_ms);
        let block = |id: &BlockId| id.sequence() as usize - 1;
        self.waiting = plan.waits.iter().map(block).collect();
        plan.rises.iter().for_each(|id| assert!(self.fast.insert(block(id))));
        assert!(self.fast.len() as u64 * LEN <= capacity);
        plan.sinks.iter().for_each(|id| assert!(self.fast.remove(&block(id))));
        let moved = plan.rises.iter().chain(&plan.sinks);
        moved.map(|&id| self.ranking.note_move(id, self.now_ms)).count()
    }

    fn zipf(&mut self, seconds: u64, reads_a_second: u64, bytes: u64) -> usize {
        let period = |_| {
            let mut reads = [0; BLOCKS];
            for _ in 0..2 * reads_a_second {
                let draw = self.rng.f64() * self.sums[BLOCKS - 1];
                reads[self.ranks[self.sums.partition_point(|&sum| sum < draw)]] += 1;
            }
            self.period(&reads, bytes)
        };
        (0..seconds / 2).map(period).sum()
    }

    /// The share of reads that the fast tier serves, over the best that it could.
    fn score(&self) -> f64 {
        let weight =
            |rank: usize| self.sums[rank] - rank.checked_sub(1).map_or(0.0, |it| self.sums[it]);
        let fast = (0..BLOCKS).filter(|&rank| self.fast.contains(&self.ranks[rank]));
        fast.map(weight).sum::<f64>() / self.sums[BLOCKS / 5 - 1]
    }
}

#[test]
fn a_zipf_load_settles_within_a_minute_and_then_moves_stop() {
    for (seed, (rate, bytes)) in [(100, LEN), (800, 1 << 20), (800, 4096)].into_iter().enumerate() {
        let mut world = World::new(seed as u64);
        let early = world.zipf(60, rate, bytes);
        assert!(world.score() > 0.98, "{bytes}: {}", world.score());
        assert!(early < 2 * BLOCKS / 5, "{bytes}: {early}");
        world.zipf(600, rate, bytes);
        let late = world.zipf(600, rate, bytes);
        assert!(late <= 4 && world.score() > 0.99, "{bytes}: {late}, {}", world.score());
    }
}

#[test]
fn a_new_hot_set_takes_over() {
    let mut world = World::new(1);
    world.zipf(600, 100, LEN);
    world.ranks.reverse();
    world.zipf(180, 100, LEN);
    assert!(world.score() > 0.8, "{}", world.score());
    world.zipf(1200, 100, LEN);
    assert!(world.score() > 0.98, "{}", world.score());
}

#[test]
fn a_scan_displaces_not_even_unread_blocks() {
    for bytes in [4096, 1 << 20] {
        let mut world = World::new(1);
        for first in (0..BLOCKS).step_by(10) {
            // Each block is read over two periods.
            let mut reads = [0; BLOCKS];
            reads[first..first + 10].fill(LEN / bytes / 2);
            assert_eq!(world.period(&reads, bytes) + world.period(&reads, bytes), 0);
        }
    }
}

#[test]
fn a_block_stays_for_a_while_after_it_has_moved() {
    let mut ranking = Ranking::default();
    (1..=3).for_each(|period| ranking.record(id(0), LEN, (9, 9 * LEN), period * PERIOD_MS));
    ranking.note_move(id(1), 6000);
    let item = |block| vec![Item { id: id(block), bytes: LEN, is_old: true }];
    let shelf = Shelf { used: LEN, capacity: LEN * 3 / 2 };
    let sinks = |now_ms| plan(&ranking, shelf, item(0), item(1), now_ms).sinks;
    assert_eq!((sinks(7000), sinks(30_000)), (vec![], vec![id(1)]));
}

#[test]
fn a_flood_of_cold_blocks_does_not_make_the_table_forget_a_hot_one() {
    let mut ranking = Ranking::default();
    ranking.record(id(0), LEN, (5, 5 * LEN), 0);
    (1..400_000).for_each(|block| ranking.record(id(block), LEN, (1, LEN), 0));
    assert_eq!(ranking.heat(id(0), 0), 5.0);
}
