//! `scale`: memory and restarts with a large namespace.

use std::time::{Duration, Instant};

use ringfs_cli::cluster::{LocalCluster, Node};
use ringfs_client::{Client, ClientOptions};
use ringfs_core::{ErrorKind, Result, ensure};

use crate::bench::{Bench, FILL_STREAMS};
use crate::data::{Files, Scatter};
use crate::load::{self, Plan};
use crate::process::{peak_bytes, reset_peak, resident_bytes};
use crate::row::Row;

const FILE_BYTES: u64 = 16;
/// One file for each this many is written after the checkpoint, so that a restart replays a log.
const TAIL_RATIO: u64 = 100;
/// The files of each set that are read back at the end.
const VERIFIED_FILES: u64 = 100_000;
const RESTART_TIMEOUT: Duration = Duration::from_secs(300);
/// Short, so that a client's growing pauses between retries are not taken for downtime.
const PROBE_PATIENCE: Duration = Duration::from_millis(20);

pub fn run(bench: &mut Bench, streams: usize, count: u64) -> Result<()> {
    let (namenodes, datanodes): (Vec<Node>, Vec<Node>) =
        cluster(bench).nodes().into_iter().partition(|node| matches!(node, Node::Name(_)));
    let empty: u64 = each(bench, &datanodes, resident_bytes)?.iter().sum();
    let files = bench.files("scale", count, FILE_BYTES)?;
    let plan = Plan::counted(streams, count);
    bench.measure_each("scale-write", plan, move |client, file| files.write(client, file))?;

    bench.waiter.pause(bench.options.duration)?;
    let full: u64 = each(bench, &datanodes, resident_bytes)?.iter().sum();
    let replicas = count * u64::from(bench.options.replication);
    let per_block = full.saturating_sub(empty) as f64 / replicas as f64;
    (bench.sink)(Row::new("datanode-memory", per_block, "B/block"))?;
    let per_file = |bench: &mut Bench, name: &str, bytes: fn(u32) -> Result<u64>| {
        let largest = each(bench, &namenodes, bytes)?.into_iter().fold(0, u64::max);
        (bench.sink)(Row::new(name, largest as f64 / count as f64, "B/file"))
    };
    per_file(bench, "namenode-memory", resident_bytes)?;
    per_file(bench, "namenode-peak-writing", peak_bytes)?;

    each(bench, &namenodes, reset_peak)?;
    let start = Instant::now();
    bench.waiter.wait(bench.client().checkpoint())?;
    (bench.sink)(Row::new("checkpoint", start.elapsed().as_secs_f64(), "s"))?;
    per_file(bench, "namenode-peak-checkpoint", peak_bytes)?;

    let tail = bench.files("tail", count.div_ceil(TAIL_RATIO), FILE_BYTES)?;
    bench.fill(tail)?;
    restart(bench, "restart-all", &[&namenodes[..], &datanodes].concat(), tail)?;
    restart(bench, "restart-namenode", &namenodes, tail)?;
    verify(bench, files)?;
    verify(bench, tail)
}

fn cluster<'a>(bench: &'a mut Bench) -> &'a mut LocalCluster {
    bench.cluster().expect("scale refuses --url")
}

/// Applies `probe` to the process of each node.
fn each<T>(bench: &mut Bench, nodes: &[Node], probe: fn(u32) -> Result<T>) -> Result<Vec<T>> {
    let cluster = cluster(bench);
    nodes.iter().map(|&node| probe(cluster.pid(node).expect("the node was started"))).collect()
}

/// Kills `nodes`, and times from their start to a read of the last file, and to a new file.
fn restart(bench: &mut Bench, name: &'static str, nodes: &[Node], files: Files) -> Result<()> {
    nodes.iter().for_each(|&node| cluster(bench).kill(node));
    let start = Instant::now();
    nodes.iter().try_for_each(|&node| cluster(bench).restart(node))?;
    let fresh = Files { set: name, ..files };
    let read = first_success(&bench.url, start, |client, _| files.read(client, files.count - 1));
    // An attempt that fails may leave its file, so each takes another name.
    let write = first_success(&bench.url, start, |client, attempt| fresh.write(client, attempt));
    let (read, write) = bench.waiter.wait(async { tokio::try_join!(read, write) })?;
    (bench.sink)(Row::new(format!("{name}-read"), read.as_secs_f64(), "s"))?;
    (bench.sink)(Row::new(format!("{name}-write"), write.as_secs_f64(), "s"))?;
    bench.reconnect()
}

async fn first_success<S: load::Step>(
    url: &str,
    start: Instant,
    step: impl Fn(Client, u64) -> S,
) -> Result<Duration> {
    let options = ClientOptions { patience: PROBE_PATIENCE, ..ClientOptions::default() };
    let mut attempt = 0;
    loop {
        let outcome =
            async { step(Client::connect_with(url, options.clone()).await?, attempt).await };
        let Err(error) = outcome.await else { return Ok(start.elapsed()) };
        // A missing file or wrong bytes would be a loss, which no wait may hide.
        let is_early = matches!(error.kind, ErrorKind::Unavailable | ErrorKind::NoReplicas);
        if !is_early || start.elapsed() > RESTART_TIMEOUT {
            return Err(error.context("after the restart"));
        }
        attempt += 1;
        tokio::time::sleep(PROBE_PATIENCE).await;
    }
}

/// Counts the files, and reads a sample.
fn verify(bench: &Bench, files: Files) -> Result<()> {
    let set = files.top();
    let totals = bench.waiter.wait(bench.client().summarize(&set))?;
    ensure!(
        (totals.files, totals.bytes) == (files.count, files.count * files.len),
        Corrupt,
        "after the restart {set} has {} bytes in {} of its {} files",
        totals.bytes,
        totals.files,
        files.count
    );
    let order = Scatter::new(files.count);
    let plan = Plan::counted(FILL_STREAMS, files.count.min(VERIFIED_FILES));
    let read = move |client, step| files.read(client, order.nth(step));
    bench.prepare(plan, |stream| load::each(stream, read))
}
