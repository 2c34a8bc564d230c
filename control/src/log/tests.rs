//! The log under crashes and damage.
//!
//! A crash may keep any subset of the sectors of the one write that is not synced. Damage may
//! change any byte, or cut or remove any file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use fastrand::Rng;
use ringfs_core::limits::{KIB, MIB};
use ringfs_core::{ErrorKind, LeaderId};
use tempfile::TempDir;

use super::segment::{HEADER_BYTES, PAGE_BYTES, SEGMENT_BYTES};
use super::*;

const SALT: u64 = 0x1122_3344_5566_7788;
const SECTOR_BYTES: usize = 512;

/// A log, and a model of what it should hold.
struct Fixture {
    segments: Segments,
    entries: Vec<Entry>,
    marks: Marks,
    term: u64,
    rng: Rng,
    _dir: TempDir,
}

impl Fixture {
    fn new(seed: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let segments = Segments { dir: dir.path().join("log"), salt: SALT };
        Log::create(&segments.dir, SALT, []).unwrap();
        let (entries, marks) = Default::default();
        Self { segments, entries, marks, term: 1, rng: Rng::with_seed(seed), _dir: dir }
    }

    fn open(&self) -> Result<Log> {
        Log::open(&self.segments.dir, SALT)
    }

    async fn append(&mut self, log: &Log, bytes: usize) {
        let last = self.entries.last().map(|entry| entry.id).or(self.marks.purged);
        let leader = LeaderId { term: self.term, member: 1 };
        let id = EntryId { leader, index: last.map_or(0, |last| last.index + 1) };
        let mut commands = vec![0; bytes];
        self.rng.fill(&mut commands);
        let payload = Payload::Batch(Arc::new(Batch { version: 1, serial: id.index, commands }));
        self.entries.push(Entry { id, payload });
        log.write(Record::Entry(self.entries.last().unwrap().clone())).await.unwrap();
    }

    async fn purge(&mut self, log: &Log, count: usize) {
        self.marks.purged = self.entries.drain(..count).next_back().map(|entry| entry.id);
        log.purge(self.marks.purged.unwrap());
        synced(log).await;
    }

    async fn check(&self, log: &Log) {
        assert_eq!(log.marks(), self.marks);
        assert!(log.read(.., usize::MAX).await.unwrap() == self.entries);
    }

    /// Every write on disk: its segment, its offset, and its length without padding.
    fn writes(&self) -> Vec<(u64, usize, usize)> {
        let mut writes = Vec::new();
        for segment in self.segments.list().unwrap() {
            let bytes = fs::read(self.segments.path(segment)).unwrap();
            for offset in (0..SEGMENT_BYTES).step_by(PAGE_BYTES) {
                let records = self.segments.records(segment, &bytes, offset);
                writes.extend(records.map(|it| (segment, offset, HEADER_BYTES + it.len())));
            }
        }
        writes
    }

    fn file(&self, segment: u64) -> File {
        self.segments.open(segment).unwrap()
    }

    fn refusal(&self) -> String {
        let refusal = self.open().err().expect("the damage is noticed");
        assert_eq!(refusal.kind, ErrorKind::Corrupt, "{refusal}");
        refusal.message
    }
}

fn flip(file: &File, offset: usize, mask: u8) {
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset as u64).unwrap();
    file.write_all_at(&[byte[0] ^ mask], offset as u64).unwrap();
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

#[tokio::test]
async fn agrees_with_a_model_through_restarts_and_recycling() {
    for seed in 0..3 {
        let mut it = Fixture::new(seed);
        let mut log = it.open().unwrap();
        for _ in 0..150 {
            let held = it.entries.len();
            match it.rng.u8(..20) {
                0 => {
                    drop(log);
                    log = it.open().unwrap();
                    it.check(&log).await;
                }
                1 if held > 0 => {
                    let count = it.rng.usize(1..=held);
                    it.purge(&log, count).await;
                }
                2 if held > 0 => {
                    let cut = it.entries.split_off(it.rng.usize(..held));
                    log.write(Record::Truncate(cut[0].id.index)).await.unwrap();
                    it.term += 1;
                }
                3 => {
                    let leader = LeaderId { term: it.term, member: 2 };
                    it.marks.vote = Some(Vote { leader, committed: it.rng.bool() });
                    log.write(Record::Vote(it.marks.vote.unwrap())).await.unwrap();
                }
                kind => {
                    let most = if kind < 7 { MAX_ENTRY_BYTES - 64 } else { 10 * KIB };
                    let bytes = it.rng.usize(..=most);
                    it.append(&log, bytes).await;
                }
            }
        }
        it.check(&log).await;
        drop(log);
        assert!(it.segments.list().unwrap()[0] > 0, "seed {seed} recycled nothing");
        it.check(&it.open().unwrap()).await;
    }
}

#[tokio::test]
async fn a_torn_last_write_is_dropped_and_the_log_goes_on() {
    let mut it = Fixture::new(7);
    for _ in 0..24 {
        let log = it.open().unwrap();
        it.check(&log).await;
        let (kept, torn) = (it.rng.usize(..400 * KIB), it.rng.usize(KIB..400 * KIB));
        it.append(&log, kept).await;
        it.append(&log, torn).await;
        drop(log);

        // The crash came during the second append, so whatever followed it never happened.
        let mut writes = it.writes();
        let (segment, offset, len) = loop {
            match writes.pop().unwrap() {
                write @ (_, _, KIB..) => break write,
                (segment, offset, _) => {
                    it.file(segment).write_all_at(&[0; PAGE_BYTES], offset as u64).unwrap();
                }
            }
        };
        let sectors = len / SECTOR_BYTES;
        for _ in 0..it.rng.usize(1..4) {
            let lost = if it.rng.u8(..4) == 0 { 0 } else { it.rng.usize(..sectors) };
            let at = (offset + lost * SECTOR_BYTES) as u64;
            it.file(segment).write_all_at(&[0; SECTOR_BYTES], at).unwrap();
        }
        it.entries.pop();
    }
    it.check(&it.open().unwrap()).await;
}

/// A closed log of three segments.
async fn long_log() -> Fixture {
    let mut it = Fixture::new(11);
    let log = it.open().unwrap();
    for bytes in [100, 3 * MIB, 5000, 2 * MIB, 10, 3 * MIB, 0, 200] {
        it.append(&log, bytes).await;
    }
    it
}

#[tokio::test]
async fn a_changed_byte_in_any_synced_write_refuses_the_start() {
    let mut it = long_log().await;
    let mut writes = it.writes();
    // The last is empty, and only vouches for the one before it.
    assert_eq!(writes.pop().unwrap().2, HEADER_BYTES);
    for (segment, offset, len) in writes {
        for within in [it.rng.usize(..HEADER_BYTES), it.rng.usize(..len)] {
            let (file, mask) = (it.file(segment), 1 << it.rng.u8(..8));
            flip(&file, offset + within, mask);
            let place = format!("{segment:012}.segment has a bad write at byte {offset},");
            assert!(it.refusal().contains(&place));
            flip(&file, offset + within, mask);
        }
    }
    it.check(&it.open().unwrap()).await;
}

#[tokio::test]
async fn a_lost_or_cut_segment_refuses_the_start() {
    let it = long_log().await;
    let aside = it.segments.dir.join("aside");
    for (segment, symptom) in [(0, "lost entry 0"), (1, "is missing"), (2, "is missing")] {
        if segment == 2 {
            // With no spare behind it, only the segment before it knows that it existed.
            let spares = it.segments.list().unwrap().into_iter().filter(|spare| *spare > 2);
            spares.for_each(|spare| fs::remove_file(it.segments.path(spare)).unwrap());
        }
        fs::rename(it.segments.path(segment), &aside).unwrap();
        assert!(it.refusal().contains(symptom));
        fs::rename(&aside, it.segments.path(segment)).unwrap();
    }
    it.file(2).set_len(PAGE_BYTES as u64).unwrap();
    assert!(it.refusal().contains("has 4096 bytes"));
}

#[tokio::test]
async fn an_entry_that_rots_while_the_log_is_open_is_not_returned() {
    let it = long_log().await;
    let log = it.open().unwrap();
    flip(&it.file(0), MIB, 1);
    assert_eq!(log.read(1..2, 0).await.unwrap_err().kind, ErrorKind::Corrupt);
    assert!(log.read(2.., 3 * MIB).await.unwrap() == it.entries[2..5]);
}

#[tokio::test]
async fn the_commit_point_outlives_a_stop() {
    let mut it = Fixture::new(0);
    let log = it.open().unwrap();
    it.append(&log, 10).await;
    it.marks.committed = Some(it.entries[0].id);
    log.commit(it.marks.committed);
    it.append(&log, 10).await;
    drop(log);
    it.check(&it.open().unwrap()).await;
}

#[tokio::test]
async fn a_log_that_cannot_grow_uses_its_reserve_and_recovers() {
    let mut it = Fixture::new(0);
    let log = it.open().unwrap();
    until(|| log.shared.inner.lock().ring.spares() == spares::MIN_SPARES).await;
    // No segment can be created while its draft's name is taken.
    fs::create_dir(it.segments.dir.join("draft")).unwrap();
    for used in 0..=spares::MIN_SPARES {
        it.append(&log, 3 * MIB).await;
        until(|| used == 0 || log.room() != Room::Plenty).await;
        assert_eq!(matches!(log.room(), Room::Exhausted(_)), used == spares::MIN_SPARES);
    }
    it.purge(&log, it.entries.len()).await;
    until(|| log.room() == Room::Plenty).await;
    it.append(&log, 3 * MIB).await;
    drop(log);
    it.check(&it.open().unwrap()).await;
}

#[tokio::test]
async fn a_record_is_acknowledged_only_by_a_sync() {
    let mut it = Fixture::new(0);
    let log = it.open().unwrap();
    until(|| log.shared.inner.lock().ring.spares() == spares::MIN_SPARES).await;
    // The next segment takes every write, and fails every sync.
    fs::remove_file(it.segments.path(1)).unwrap();
    std::os::unix::fs::symlink("/dev/null", it.segments.path(1)).unwrap();
    it.append(&log, 3 * MIB).await;
    let mut next = it.entries[0].clone();
    next.id.index += 1;
    log.write(Record::Entry(next)).await.unwrap_err();
    log.write(Record::Truncate(1)).await.unwrap_err();
}

/// Waits until all that was appended is durable.
async fn synced(log: &Log) {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    log.append([], move |outcome| drop(sender.send(outcome)));
    receiver.await.unwrap().unwrap();
}
