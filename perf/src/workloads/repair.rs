//! `repair`: how fast replicas are made, and what that costs clients.

use std::time::{Duration, Instant};

use ringfs_cli::cluster::Node;
use ringfs_client::{Changes, Client};
use ringfs_core::Result;

use super::{hsync, large};
use crate::bench::{Bench, FILL_STREAMS};
use crate::data::{Files, PAGE_BYTES};
use crate::load::{self, Plan};
use crate::row::{GB_A_SECOND, OPS_A_SECOND, Row};

pub const DATANODES: usize = 2;
const POLL: Duration = Duration::from_millis(10);
/// Progress shows in whole blocks.
const BACKLOG_BLOCK_BYTES: u64 = 8 << 20;
const RANDOM_STREAMS: usize = 32;

pub fn run(bench: &mut Bench, small_files: u64) -> Result<()> {
    let large = large::written(bench, "large", bench.options.size, large::STREAMS)?;
    let seconds = repair(bench, large)?;
    bench.emit(Row::new("repair", bytes(large) / 1e9 / seconds, GB_A_SECOND))?;

    let small = bench.files("small", small_files, PAGE_BYTES as u64)?;
    bench.fill(small)?;
    let seconds = repair(bench, small)?;
    bench.emit(Row::new("repair-small", small.count as f64 / seconds, OPS_A_SECOND))?;

    let plan = Plan::timed(RANDOM_STREAMS, bench.options.duration);
    beside_repair(bench, "randread", |bench, name| {
        bench.row(name, OPS_A_SECOND, plan, |stream| large::read_pages(stream, large))
    })?;
    beside_repair(bench, "hsync", |bench, name| hsync::row(bench, name, 1))?;

    // About half of what the remaining node holds came by repair.
    bench.cluster().expect("it is this run's own").kill(Node::Data(1));
    bench.prepare(large::once(large), |stream| large::read_file(stream, large))?;
    let read = move |client, file| small.read(client, file);
    bench.prepare(Plan::counted(FILL_STREAMS, small.count), |stream| load::each(stream, read))
}

/// Runs a load alone, and again while large files are repaired.
fn beside_repair(
    bench: &mut Bench,
    name: &'static str,
    load: impl Fn(&mut Bench, &'static str) -> Result<Row>,
) -> Result<()> {
    let len = large::file_len(bench.options.size, large::STREAMS);
    let mut backlog = bench.files("backlog", large::STREAMS as u64, len)?;
    backlog.create.block_size = Some(BACKLOG_BLOCK_BYTES);
    bench.prepare(large::once(backlog), |stream| large::write_file(stream, backlog))?;
    let alone = load(bench, name)?;
    let blocks = bench.waiter.wait(bench.client().locate(&backlog.path(0)))?.len();
    let blocks = (blocks as u64 * backlog.count) as f64;
    let start = Instant::now();
    want_another_replica(bench, backlog)?;
    let beside = load(bench, name)?;
    let left = bench.waiter.wait(blocks_left(bench.client()))?;
    if left == 0 {
        crate::note("repair ended before the load did, so its cost is understated; raise --size");
    }
    let repaired = bytes(backlog) * (1.0 - left as f64 / blocks);
    let rate = repaired / 1e9 / start.elapsed().as_secs_f64();
    let p99 = |row: &Row| row.latency_us.expect("a load has latencies").p99.0;
    let growth = p99(&beside) / p99(&alone);
    bench.emit(Row { row: format!("{name}-alone"), ..alone })?;
    bench.emit(Row { row: format!("{name}-in-repair"), ..beside })?;
    bench.emit(Row::new(format!("{name}-p99-growth"), growth, "times"))?;
    bench.emit(Row::new(format!("repair-beside-{name}"), rate, GB_A_SECOND))?;
    await_repair(bench)?;
    bench.waiter.wait(bench.client().delete(&backlog.directory(0), true))
}

/// The seconds that it takes to give `files` a second replica.
fn repair(bench: &Bench, files: Files) -> Result<f64> {
    let start = Instant::now();
    want_another_replica(bench, files)?;
    await_repair(bench).map(|()| start.elapsed().as_secs_f64())
}

fn want_another_replica(bench: &Bench, files: Files) -> Result<()> {
    let raise = move |client: Client, file| async move {
        let changes = Changes { replication: Some(2), ..Changes::default() };
        client.set_attributes(&files.path(file), changes).await
    };
    bench.prepare(Plan::counted(FILL_STREAMS, files.count), |stream| load::each(stream, raise))
}

fn await_repair(bench: &Bench) -> Result<()> {
    bench.waiter.wait(async {
        while blocks_left(bench.client()).await? > 0 {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    })
}

async fn blocks_left(client: &Client) -> Result<u64> {
    Ok(client.report().await?.under_replicated_blocks)
}

fn bytes(files: Files) -> f64 {
    (files.count * files.len) as f64
}
