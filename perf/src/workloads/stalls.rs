//! `stalls`: calls that arrive at a fixed rate while the NameNode does heavy work.
//!
//! A closed loop would stop calling during a stall, and so count it once.

use std::time::{Duration, Instant};

use ringfs_client::Client;
use ringfs_core::{Result, ensure};
use tokio::task::JoinSet;

use crate::bench::Bench;
use crate::data::{Files, Scatter};
use crate::load::{Step, Tally, Worker, joined};
use crate::row::{Latency, OPS_A_SECOND, Row};

/// Between two arrivals. Stats and creates take turns.
const INTERVAL: Duration = Duration::from_micros(250);
const FILE_BYTES: u64 = 16;
const MOST_STATTED: u64 = 100_000;
const POLL: Duration = Duration::from_millis(100);
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(600);

struct Arrivals {
    /// The heavy work has its own, so that only the NameNode can make the calls wait.
    workers: [Worker; 2],
    statted: Files,
    created: Files,
}

pub fn run(bench: &mut Bench, count: u64) -> Result<()> {
    let tree = bench.files("tree", count, FILE_BYTES)?;
    let statted = bench.files("statted", count.min(MOST_STATTED), 0)?;
    [tree, statted].into_iter().try_for_each(|files| bench.fill(files))?;
    let worker =
        || bench.waiter.wait(Worker::start(bench.url.clone(), Files::root(tree.run), false));
    let created = bench.files("created", 0, 0)?;
    let mut arrivals = Arrivals { workers: [worker()?, worker()?], statted, created };
    let duration = bench.options.duration;
    arrivals.measure(bench, "alone", |_| async { Ok(()) })?;
    arrivals.measure(bench, "in-checkpoint", |client| {
        repeat(duration, client, |client| async move { client.checkpoint().await })
    })?;
    arrivals.measure(bench, "in-du", |client| repeat(duration, client, move |it| du(it, tree)))?;
    arrivals.measure(bench, "in-delete", |client| delete(client, tree))
}

async fn repeat<S: Step>(time: Duration, client: Client, step: impl Fn(Client) -> S) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < time {
        step(client.clone()).await?;
    }
    Ok(())
}

async fn du(client: Client, tree: Files) -> Result<()> {
    let found = client.summarize(&tree.top()).await?.files;
    ensure!(found == tree.count, Corrupt, "{} has {found} of {} files", tree.top(), tree.count);
    Ok(())
}

/// The call returns at once, and the work lasts until the NameNode has let go of the blocks.
async fn delete(client: Client, tree: Files) -> Result<()> {
    client.delete(&tree.top(), true).await?;
    let deadline = Instant::now() + RECLAIM_TIMEOUT;
    while client.report().await?.blocks > 0 {
        ensure!(Instant::now() < deadline, Unavailable, "the deleted blocks stay");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

impl Arrivals {
    /// Makes calls until `work` is done, and for at least `--duration`.
    fn measure<S: Step>(
        &mut self,
        bench: &mut Bench,
        name: &str,
        work: impl FnOnce(Client) -> S,
    ) -> Result<()> {
        let ([caller, other], Self { statted, created, .. }) = (&self.workers, &*self);
        let (statted, created, order) = (*statted, *created, Scatter::new(statted.count));
        let (start, mut calls) = (Instant::now(), JoinSet::new());
        let work = other.runtime.spawn(work(other.client.clone()));
        let mut tallies = [Tally::new(), Tally::new()];
        let mut record = |outcome| {
            joined(outcome).map(|(kind, latency): (usize, _)| tallies[kind].record(1, latency))
        };
        let mut arrived = 0;
        while !work.is_finished() || INTERVAL * arrived < bench.options.duration {
            let (planned, client) = (start + INTERVAL * arrived, caller.client.clone());
            let (kind, step) = (arrived as usize % 2, created.count + u64::from(arrived / 2));
            // Tokio's timers would add up to a millisecond.
            std::thread::sleep(planned.saturating_duration_since(Instant::now()));
            let call = async move {
                match kind {
                    0 => statted.stat(client, order.nth(step)).await?,
                    _ => created.write(client, step).await?,
                }
                Ok((kind, planned.elapsed()))
            };
            calls.spawn_on(call, &caller.runtime);
            std::iter::from_fn(|| calls.try_join_next()).try_for_each(&mut record)?;
            arrived += 1;
        }
        bench.waiter.wait(async {
            while let Some(outcome) = calls.join_next().await {
                record(outcome)?;
            }
            joined(work.await).map_err(|error| error.context(name))
        })?;
        self.created.count += u64::from(arrived.div_ceil(2));
        let seconds = start.elapsed().as_secs_f64();
        for (call, tally) in ["stat", "create"].into_iter().zip(tallies) {
            let row =
                Row::new(format!("{call}-{name}"), tally.amount as f64 / seconds, OPS_A_SECOND);
            bench.emit(Row { latency_us: Some(Latency::of(&tally)), ..row })?;
        }
        Ok(())
    }
}
