//! Rounds of random faults on real processes, while clients record what they see.
//!
//! `cargo test` plays a few rounds on loopback. `scripts/faults` plays as many as asked, and adds
//! partitions and full disks, which need namespaces.

mod audit;
mod clock;
mod crew;
mod disk;
mod file;
mod history;
mod ledger;
mod nemesis;
mod plan;
mod planted;
mod rot;
mod run;
mod tree;
mod worker;
mod world;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

const ROUNDS_PER_RUN: u64 = 10;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a number")))
}

#[test]
fn random_faults_break_no_promise() {
    let seed = setting("RINGFS_SEED").unwrap_or(1);
    let Some(rounds) = setting("RINGFS_FAULT_ROUNDS") else {
        return run::run(seed, 3, false).unwrap_or_else(|failure| panic!("{failure}"));
    };
    let next = AtomicU64::new(0);
    let play_runs = || {
        let mut failures = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let count = rounds.saturating_sub(index * ROUNDS_PER_RUN).min(ROUNDS_PER_RUN) as usize;
            if count == 0 {
                return failures;
            }
            // On a thread of its own, whose namespaces end with it.
            let run = thread::spawn(move || run::run(seed.wrapping_add(index), count, true));
            failures.extend(run.join().unwrap().inspect_err(|it| println!("FAILED {it}")).err());
        }
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let jobs = 0..setting("RINGFS_FAULT_JOBS").unwrap_or(1).max(1);
        let jobs: Vec<_> = jobs.map(|_| scope.spawn(play_runs)).collect();
        jobs.into_iter().flat_map(|job| job.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{} runs failed", failures.len());
    println!("{rounds} rounds from seed {seed} broke no promise");
}
