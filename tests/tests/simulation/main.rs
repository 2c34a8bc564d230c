//! A seeded simulation of a whole cluster, on one thread and in virtual time.
//!
//! The NameNode's state and the DataNode's replicas, reporter and stores are the real ones. The log,
//! the network, the devices and the clients are models.
//!
//! `RINGFS_FULL=1` runs many more seeds. `RINGFS_SEED=7` runs one, and prints all that happens in
//! it; `RINGFS_SEED=100..200` runs a range. `scripts/simulate` does so on every core.

mod calm;
mod copies;
mod coverage;
mod datanode;
mod deeds;
mod drive;
mod log;
mod member;
mod network;
mod operator;
mod oracle;
mod placer;
mod reader;
mod repair;
mod reporter;
mod restore;
mod runtime;
mod session;
mod storm;
mod workload;
mod world;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use coverage::EVENTS;
use runtime::{Process, Trace, now_ms, one_in, spawn};
use world::{Plant, World};

const QUICK_SEEDS: u64 = 150;
const FULL_SEEDS: u64 = 2000;
/// A planted fault must be noticed within this many seeds.
const PLANTED_SEEDS: u64 = 1000;

/// Starts the log, and gives the process that watches the blocks.
fn start(world: &Rc<World>) -> Process {
    spawn(log::replicate(world.clone()));
    spawn(log::watch_leader(world.clone()));
    let watch = Process::new();
    watch.spawn_at(now_ms(), copies::watch(world.clone()));
    watch
}

async fn scenario(plant: Option<Plant>) {
    let mut world = World::new(plant);
    let (watch, operator) = (start(&world), operator::start(&world));
    let backup = storm::run(&world).await;
    calm::mend(&world, operator).await;
    if let Some(backup) = backup.filter(|_| one_in(4)) {
        world = restore::run(&world, backup, watch).await;
        calm::mend(&world, async {}).await;
    }
    calm::empty(&world).await;
}

/// Gives the message of the check that failed.
fn simulate(seed: u64, plant: Option<Plant>, is_verbose: bool) -> Result<Trace, String> {
    let outcome = std::panic::catch_unwind(|| runtime::run(seed, is_verbose, scenario(plant)));
    outcome.map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().into(),
    })
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("RINGFS_SEED").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("RINGFS_SEED is like 7 or 100..200");
    Some(match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn every_promise_holds_through_every_fault() {
    let is_full = std::env::var_os("RINGFS_FULL").is_some_and(|value| value == "1");
    let seeds = chosen_seeds().unwrap_or(0..if is_full { FULL_SEEDS } else { QUICK_SEEDS });
    let is_verbose = seeds.end - seeds.start == 1;
    let (mut counts, mut failures) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds {
        match simulate(seed, None, is_verbose) {
            Ok(it) => {
                it.counts.iter().for_each(|(event, n)| *counts.entry(*event).or_default() += n)
            }
            Err(message) => failures.push(format!("RINGFS_SEED={seed}: {message}")),
        }
    }
    println!("{counts:#?}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let missed: Vec<_> = EVENTS.iter().filter(|event| !counts.contains_key(*event)).collect();
    assert!(missed.is_empty() || chosen_seeds().is_some(), "these never happened: {missed:?}");
}

#[test]
fn a_seed_repeats_exactly() {
    let traces = || (0..4).map(|seed| simulate(seed, None, false).unwrap()).collect::<Vec<_>>();
    let first = traces();
    assert_eq!(first, traces());
    assert_ne!(first[0].digest, first[1].digest);
}

#[track_caller]
fn assert_noticed(plant: Plant, symptom: &str) {
    let fails =
        |seed: &u64| simulate(*seed, Some(plant), false).is_err_and(|it| it.contains(symptom));
    let seed = (0..PLANTED_SEEDS).find(fails).unwrap_or_else(|| panic!("no seed says: {symptom}"));
    println!("seed {seed} notices {plant:?}");
}

#[test]
fn a_fence_that_lets_the_writer_go_on_is_noticed() {
    assert_noticed(Plant::LateFence, "bytes are lost");
}

#[test]
fn a_device_that_never_syncs_is_noticed() {
    assert_noticed(Plant::LyingDevices, "a store must open");
}

#[test]
fn skipped_syncs_are_noticed() {
    assert_noticed(Plant::SkippedSyncs, "synced bytes are lost");
}

#[test]
fn skipped_flushes_are_noticed() {
    assert_noticed(Plant::SkippedFlushes, "flushed bytes are lost");
}

#[test]
fn an_order_that_deletes_too_much_is_noticed() {
    assert_noticed(Plant::WideDeletions, "a good replica");
}

#[test]
fn a_skipped_vouch_is_noticed() {
    assert_noticed(Plant::SkippedVouch, "a needed copy");
}

#[test]
fn a_discard_that_skips_the_leader_check_is_noticed() {
    assert_noticed(Plant::SkippedAuthority, "a needed copy");
}

#[test]
fn a_skipped_fetch_is_noticed() {
    assert_noticed(Plant::SkippedFetch, "repair does not end");
}

#[test]
fn a_skipped_move_is_noticed() {
    assert_noticed(Plant::SkippedMove, "a wrong class");
}

#[test]
fn a_read_that_skips_the_leader_check_is_noticed() {
    assert_noticed(Plant::StaleReads, "not linearizable");
}

#[test]
fn ignored_deletions_are_noticed() {
    assert_noticed(Plant::IgnoredDeletions, "a deleted replica stays");
}

#[test]
fn a_member_that_skips_an_entry_is_noticed() {
    assert_noticed(Plant::SkippedEntry, "members disagree");
}

#[test]
fn a_wrong_byte_is_noticed() {
    assert_noticed(Plant::FlippedByte, "wrong bytes");
}
