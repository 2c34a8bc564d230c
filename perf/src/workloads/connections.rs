//! `connections`: what many clients cost the nodes, and whether any of them starves.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ringfs_client::{Client, ClientOptions};
use ringfs_core::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::bench::Bench;
use crate::data::{Files, PAGE_BYTES, Scatter};
use crate::load::{self, Plan, Stream};
use crate::process::{self, peak_bytes, reset_peak, resident_bytes};
use crate::row::{OPS_A_SECOND, Row};

pub const BUSY: usize = 1000;
/// For each busy client.
const IDLE_CLIENTS: usize = 5;
/// In units of `--duration`. What the writes leave to do is not idleness.
const REST: u32 = 4;
const CONNECTING: usize = 64;
/// For all but the clients' sockets.
const SPARE_DESCRIPTORS: usize = 200;
const MIB: f64 = (1 << 20) as f64;

type Clients = Arc<[OnceLock<Client>]>;

pub fn run(bench: &mut Bench, busy: usize, count: u64) -> Result<()> {
    let idle = busy * IDLE_CLIENTS;
    allow_descriptors((idle + busy) * (1 + bench.options.datanodes()) + SPARE_DESCRIPTORS)?;
    let files = bench.files("small", count, PAGE_BYTES as u64)?;
    bench.fill(files)?;
    let nodes = bench.own_cluster().pids();
    let total = |probe: fn(u32) -> Result<u64>| {
        nodes.iter().copied().map(probe).sum::<Result<u64>>().map(|sum| sum as f64)
    };
    bench.waiter.pause(bench.options.duration * REST)?;
    idle_cpu(bench, "idle-cpu", &nodes)?;
    let (memory, sockets) = (total(resident_bytes)?, total(process::sockets)?);

    let waiting: Clients = (0..idle).map(|_| OnceLock::new()).collect();
    let url: Arc<str> = bench.url.as_str().into();
    bench.prepare(Plan::counted(CONNECTING, idle as u64), |stream| {
        let (url, waiting) = (url.clone(), waiting.clone());
        load::each(stream, move |_, step| connect(url.clone(), waiting.clone(), step, files))
    })?;
    idle_cpu(bench, "idle-clients-cpu", &nodes)?;
    bench.emit(Row::new("idle-clients-sockets", total(process::sockets)? - sockets, "sockets"))?;
    bench.emit(Row::new("idle-clients-memory", (total(resident_bytes)? - memory) / MIB, "MiB"))?;

    // Each is made on the thread of the stream that will use it.
    let working: Clients = (0..busy).map(|_| OnceLock::new()).collect();
    bench.prepare(Plan::counted(busy, 0), |stream| {
        let connected = connect(url.clone(), working.clone(), stream.index, files);
        async { connected.await.map(|()| stream) }
    })?;
    nodes.iter().copied().try_for_each(reset_peak)?;
    let reads: Arc<[AtomicU64]> = (0..busy).map(|_| AtomicU64::new(0)).collect();
    let plan = Plan::timed(busy, bench.options.duration);
    bench.measure("busy-read", OPS_A_SECOND, plan, |mut stream| {
        stream.client = working[stream.index as usize].get().expect("it is connected").clone();
        read_files(stream, files, reads.clone())
    })?;
    let reads = || reads.iter().map(|count| count.load(Relaxed) as f64);
    let mean = reads().sum::<f64>() / busy as f64;
    bench.emit(Row::new("slowest-share", 100.0 * reads().fold(mean, f64::min) / mean, "%"))?;
    bench.emit(Row::new("busy-memory-peak", (total(peak_bytes)? - memory) / MIB, "MiB"))
}

/// The client reads a file, so that it has a connection to each kind of node.
async fn connect(url: Arc<str>, clients: Clients, number: u64, files: Files) -> Result<()> {
    let options = ClientOptions { shared_memory: false, ..ClientOptions::default() };
    let client = Client::connect_with(&url, options).await?;
    let client = clients[number as usize].get_or_init(|| client);
    files.read(client.clone(), number % files.count).await
}

async fn read_files(mut stream: Stream, files: Files, reads: Arc<[AtomicU64]>) -> Result<Stream> {
    let order = Scatter::new(files.count);
    while let Some(step) = stream.take_step() {
        files.read(stream.client.clone(), order.nth(step)).await?;
        reads[stream.index as usize].fetch_add(1, Relaxed);
        stream.record(1);
    }
    Ok(stream)
}

/// The share of one core that all nodes take while nobody calls.
fn idle_cpu(bench: &mut Bench, name: &str, nodes: &[u32]) -> Result<()> {
    let seconds = || nodes.iter().copied().filter_map(process::cpu_seconds).sum::<f64>();
    let (before, start) = (seconds(), Instant::now());
    bench.waiter.pause(bench.options.duration)?;
    bench.emit(Row::new(name, 100.0 * (seconds() - before) / start.elapsed().as_secs_f64(), "%"))
}

fn allow_descriptors(needed: usize) -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    ensure!(
        maximum.is_none_or(|most| most >= needed as u64),
        InvalidArgument,
        "the clients need {needed} descriptors; raise `ulimit -Hn`, or lower --streams"
    );
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    Ok(raised.map_err(std::io::Error::from)?)
}
