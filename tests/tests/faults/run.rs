//! A run: one cluster, taken through rounds of faults.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringfs_client::ErrorKind;

use crate::audit::{audit, await_no_leftovers};
use crate::clock::Moment;
use crate::crew::{Crew, Failure};
use crate::ledger::Ledger;
use crate::nemesis::Nemesis;
use crate::plan::Plan;
use crate::world::{Shape, Verdict, World};

/// The files of the first round stay, and those of the latest few.
const KEPT_ROUNDS: usize = 3;

/// Where a run leaves its logs, and if it fails also its histories and its cluster.
pub fn folder(name: &str) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("faults").join(name);
    let _ = fs::remove_dir_all(&dir);
    dir
}

/// The seed fixes the cluster's shape and the faults, though not their timing. With `may_unshare`,
/// this thread enters namespaces of its own.
pub fn run(seed: u64, rounds: usize, may_unshare: bool) -> Result<(), String> {
    let dir = folder(&format!("{}-{seed}", if may_unshare { "seed" } else { "loopback" }));
    let mut rng = Rng::with_seed(seed);
    let shape = Shape::random(&mut rng, may_unshare);
    println!("seed {seed}: {shape:?}");
    let outcome = World::start(shape, &dir).and_then(|mut world| {
        let outcome = play(&mut world, seed, rounds, &mut rng);
        if let Err(cause) = &outcome {
            world.note(cause);
            let histories: String = world.ledgers.iter().map(|ledger| ledger.text()).collect();
            fs::write(dir.join("history.txt"), histories)?;
        }
        outcome
    });
    outcome.map_err(|cause| format!("seed {seed}: {cause}\n  see {}", dir.display()))?;
    fs::remove_dir_all(dir.join("cluster")).map_err(|cause| cause.to_string())
}

fn play(world: &mut World, seed: u64, rounds: usize, rng: &mut Rng) -> Verdict {
    for number in 1..=rounds {
        let (plan, start) = (Plan::random(rng, world.shape), Instant::now());
        let outcome = round(world, number, &plan, &mut rng.fork());
        outcome.map_err(|cause| format!("round {number}, {plan:?}: {cause}"))?;
        let (calls, unanswered) = world.ledgers.last().expect("the round has one").count();
        let (took, (wait, what)) = (start.elapsed(), std::mem::take(&mut world.longest_wait));
        println!(
            "seed {seed} round {number}: {:?}; {calls} calls, {unanswered} unanswered; \
             {took:.1?}, with {wait:.1?} until {what}",
            plan.faults
        );
    }
    await_no_leftovers(world)?;
    world.cluster.stop()?;
    world.check_logs()
}

pub fn round(world: &mut World, number: usize, plan: &Plan, rng: &mut Rng) -> Verdict {
    world.note(format_args!("round {number}: {plan:?}"));
    if world.ledgers.len() > KEPT_ROUNDS {
        let oldest = world.ledgers.remove(1);
        world.runtime.block_on(world.operator.delete(&oldest.root, true))?;
    }
    let ledger = Arc::new(Ledger::new(format!("/round-{number}")));
    world.runtime.block_on(world.operator.mkdir_all(&ledger.tree_root()))?;
    world.ledgers.push(ledger.clone());

    let mut crew = Crew::start(&world.cluster, ledger, &mut rng.fork());
    let outcome = disturb(world, &crew, plan, rng).and_then(|()| Ok(crew.stop()?));
    let failures = crew.failures();
    failures.iter().for_each(|failure| world.note(failure));
    outcome?;
    audit(world)?;
    world.check_logs()?;
    match failures.iter().find(|failure| !is_excused(failure, plan)) {
        Some(failure) => Err(failure.to_string().into()),
        None => Ok(()),
    }
}

fn disturb(world: &mut World, crew: &Crew, plan: &Plan, rng: &mut Rng) -> Verdict {
    let await_progress = |world: &mut World, what, only_patient| {
        let since = Moment::now();
        world.wait(what, |world| crew.has_progressed(since, &world.cluster, only_patient))
    };
    await_progress(world, "all clients work", false)?;
    let mut nemesis = Nemesis::new(world)?;
    for &fault in &plan.faults {
        std::thread::sleep(Duration::from_millis(rng.u64(..100).pow(2) / 25));
        crew.rush();
        nemesis.strike(fault, world, crew, rng)?;
    }
    let start = Instant::now();
    if plan.is_masked() {
        await_progress(world, "patient clients work despite the fault", true)?;
    }
    std::thread::sleep(plan.hold.saturating_sub(start.elapsed()));
    crew.rush();
    nemesis.heal(world)?;
    nemesis.finish(world)?;
    await_progress(world, "all clients work again", false)
}

fn is_excused(failure: &Failure, plan: &Plan) -> bool {
    use ErrorKind::{Busy, Corrupt, LeaseLost, NoReplicas, NoSpace, NotLeader, Unavailable};
    let kind = failure.error.kind;
    let is_outage = matches!(kind, Unavailable | NotLeader | NoReplicas | NoSpace | Corrupt);
    (is_outage || matches!(kind, Busy | LeaseLost)) && !(failure.is_patient && plan.is_masked())
}
