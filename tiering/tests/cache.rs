//! The memory tier's policy, under seeded loads.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use ringfs_core::BlockId;
use ringfs_core::limits::{KIB, MIB};
use ringfs_tiering::cache::{Cache, Part, Segment, Span, Ticket};

const BUDGET: usize = 64 * MIB;
const CELL: u32 = 4096;
/// Blocks and reads: large ones in packets, large ones by the page, and small ones whole.
const SHAPES: [(usize, usize); 3] = [(8 * MIB, 992 * KIB), (MIB, 4 * KIB), (6000, 6000)];

thread_local!(static MAPPED: Cell<usize> = const { Cell::new(0) });

/// It keeps, for each item, its place and what it stands for.
struct Fake {
    capacity: usize,
    items: RefCell<Vec<Item>>,
}

type Item = (Range<usize>, (BlockId, u32));

impl Fake {
    fn append(&self, size: usize, label: (BlockId, u32)) {
        let items = &mut self.items.borrow_mut();
        let at = items.last().map_or(0, |(place, _)| place.end);
        assert!(at + size <= self.capacity);
        items.push((at..at + size, label));
    }

    fn label(&self, at: usize) -> (BlockId, u32) {
        let items = self.items.borrow();
        items[items.binary_search_by_key(&at, |(place, _)| place.start).unwrap()].1
    }
}

impl Segment for Fake {
    fn new(capacity: usize) -> Option<Self> {
        MAPPED.set(MAPPED.get() + capacity);
        Some(Self { capacity, items: RefCell::default() })
    }

    fn copy_from(&self, other: &Self, part: Range<usize>) {
        self.append(part.len(), other.label(part.start));
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        MAPPED.set(MAPPED.get() - self.capacity);
    }
}

struct Tier(Cache<Fake>);

impl Tier {
    fn new() -> Self {
        Self(Cache::new(BUDGET))
    }

    fn insert(&mut self, span: &Span, ticket: Ticket) {
        let size = |len: u32| (len + len.div_ceil(512) * 4) as usize;
        self.0.insert(span, ticket, size, |data, to| {
            to.append(size(data.end - data.start), (span.block, data.start));
        });
        assert!(MAPPED.get() <= self.0.bytes() && self.0.bytes() <= BUDGET + BUDGET / 32);
    }

    fn get(&mut self, span: &Span) -> Option<Vec<Part<Fake>>> {
        let (parts, mut next) = (self.0.get(span)?, None);
        for part in &parts {
            assert_eq!(part.segment.label(part.at), (span.block, part.data.start));
            assert!(next.replace(part.data.end).is_none_or(|it| it == part.data.start));
        }
        assert!(parts[0].data.start <= span.data.start && next >= Some(span.data.end));
        Some(parts)
    }

    /// Gives the share of the reads that hit.
    fn read(&mut self, spans: &[Span]) -> f64 {
        let mut hits = 0;
        for span in spans {
            if self.get(span).is_some() {
                hits += 1;
            } else if let Some(ticket) = self.0.missed(span) {
                self.insert(span, ticket);
            }
        }
        f64::from(hits) / spans.len() as f64
    }

    fn write(&mut self, spans: &[Span]) {
        for span in spans {
            let ticket = self.0.written(span);
            self.insert(span, ticket);
        }
    }

    /// Reads a set some times, and gives the share that hit in the last.
    fn reread(&mut self, spans: &[Span], times: usize) -> f64 {
        (0..times).map(|_| self.read(spans)).last().unwrap()
    }
}

/// The reads that go once through `bytes` of the blocks of set `number`.
fn set(number: u64, bytes: usize, (block_len, step): (usize, usize)) -> Vec<Span> {
    let blocks = (1..=(bytes / block_len) as u64).map(|it| BlockId::new(1, (number << 24) + it));
    let spans = blocks.flat_map(|block| {
        let data = move |start: usize| start as u32..block_len.min(start + step) as u32;
        (0..block_len).step_by(step).map(move |start| Span { block, data: data(start), cell: CELL })
    });
    spans.collect()
}

fn shuffled(mut spans: Vec<Span>, seed: u64) -> Vec<Span> {
    fastrand::Rng::with_seed(seed).shuffle(&mut spans);
    spans
}

#[test]
fn a_first_read_takes_no_memory_and_a_second_one_admits() {
    for shape in SHAPES {
        let (mut tier, spans) = (Tier::new(), shuffled(set(1, BUDGET / 2, shape), 1));
        assert_eq!((tier.read(&spans), tier.0.bytes()), (0.0, 0));
        assert!(tier.reread(&spans, 2) > 0.95, "{shape:?}");
    }
}

#[test]
fn written_cells_enter_at_once_or_at_their_first_read() {
    for shape in SHAPES {
        let (mut tier, taken, passed) =
            (Tier::new(), set(1, BUDGET / 2, shape), set(2, 8 * MIB, shape));
        tier.write(&taken);
        assert_eq!(tier.read(&taken), 1.0);
        passed.iter().for_each(|span| _ = tier.0.written(span));
        assert!(tier.read(&passed) == 0.0 && tier.read(&passed) > 0.9, "{shape:?}");
    }
}

#[test]
fn no_kind_of_scan_evicts_a_hot_set() {
    type Scan = fn(&mut Tier, &[Span]);
    let scans: [(&str, Scan); 4] = [
        ("read", |tier, spans| _ = tier.reread(spans, 2)),
        ("write", Tier::write),
        ("write and read back", |tier, spans| {
            spans.chunks(4).for_each(|some| _ = (tier.write(some), tier.read(some)));
        }),
        ("two readers", |tier, spans| spans.chunks(4).for_each(|some| _ = tier.reread(some, 2))),
    ];
    for (seed, hot_shape) in SHAPES.into_iter().enumerate() {
        for (scan_shape, (name, scan)) in SHAPES.into_iter().cycle().skip(seed).zip(scans) {
            let (mut tier, hot) = (Tier::new(), set(1, BUDGET * 3 / 4, hot_shape));
            assert!(tier.reread(&hot, 4) > 0.97);
            scan(&mut tier, &set(2, 10 * BUDGET, scan_shape));
            let kept = tier.read(&hot);
            assert!(kept > 0.95, "{name} in {scan_shape:?} left {kept} of {hot_shape:?}");
        }
    }
}

#[test]
fn a_new_hot_set_displaces_an_old_one() {
    for shape in SHAPES {
        let mut tier = Tier::new();
        for number in 1..5 {
            let hot = shuffled(set(number, BUDGET * 3 / 4, shape), number);
            let share = tier.reread(&hot, 6);
            assert!(share > 0.95, "set {number} of {shape:?} has {share}");
        }
    }
}

#[test]
fn hot_cells_outlive_the_cold_ones_that_they_were_written_among() {
    let (mut tier, all) = (Tier::new(), set(1, BUDGET / 2, SHAPES[2]));
    let hot: Vec<Span> = all.iter().step_by(5).cloned().collect();
    tier.write(&all);
    tier.reread(&hot, 2);
    tier.write(&set(2, 3 * BUDGET, SHAPES[0]));
    assert_eq!(tier.read(&hot), 1.0);
    assert!(tier.read(&all) < 0.21);
}

#[test]
fn reserved_memory_and_segments_under_send_count() {
    let (mut tier, spans) = (Tier::new(), set(1, BUDGET, SHAPES[0]));
    tier.write(&spans);
    let sent: Vec<_> = spans.iter().rev().take(16).map(|span| tier.get(span).unwrap()).collect();
    tier.write(&set(2, 3 * BUDGET, SHAPES[0]));
    assert!(MAPPED.get() <= BUDGET);
    drop(sent);
    tier.0.set_reserved(BUDGET / 2);
    tier.write(&spans);
    assert!((BUDGET / 4..BUDGET / 2).contains(&MAPPED.get()));
    tier.0.set_reserved(BUDGET);
    tier.write(&spans);
    assert_eq!((tier.0.bytes(), MAPPED.get()), (0, 0));
}

#[test]
fn random_calls_keep_items_apart_and_leak_nothing() {
    for seed in 0..20 {
        let (mut rng, mut tier) = (fastrand::Rng::with_seed(seed), Tier(Cache::new(4 * MIB)));
        for _ in 0..3000 {
            let (block, start) = (BlockId::new(1, rng.u64(1..9)), rng.u32(..300) * CELL);
            let len = [rng.u32(1..9000), rng.u32(1..60) * CELL][rng.usize(..2)];
            let span = Span { block, data: start..start + len, cell: CELL };
            match rng.u8(..20) {
                0 => {
                    tier.0.forget(block, start);
                    assert!(tier.get(&span).is_none());
                }
                1 => tier.0.set_reserved(rng.usize(..3 * MIB)),
                2..6 => tier.write(&[span]),
                _ => _ = tier.read(&[span]),
            }
            assert!(tier.0.bytes() <= 4 * MIB + 128 * KIB);
        }
        (1..9).for_each(|number| tier.0.forget(BlockId::new(1, number), 0));
        assert_eq!((tier.0.bytes(), MAPPED.get()), (0, 0));
    }
}
