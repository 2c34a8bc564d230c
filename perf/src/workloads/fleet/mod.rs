//! `fleet`: what thousands of DataNodes cost a real NameNode.

mod node;
mod orders;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringfs_cli::cluster::Node;
use ringfs_client::process_user;
use ringfs_client::transport::Connection;
use ringfs_core::limits::DEFAULT_BLOCK_BYTES;
use ringfs_core::{BlockId, Result, SessionId, ensure, error};
use ringfs_rpc::name::{Complete, Create, Once, Start, Ticket, Written};
use ringfs_rpc::repair::ClosedBlock;
use ringfs_rpc::{Hello, Role, Service};

use self::node::Fleet;
use crate::bench::Bench;
use crate::data::{Files, Scatter};
use crate::load::{Plan, Stream, Worker};
use crate::options::up_to;
use crate::process::cpu_seconds;
use crate::row::{OPS_A_SECOND, Row};

const NAMENODE: Node = Node::Name(1);
const RACKS: usize = 40;
const REPLICATION: u8 = 3;
/// The time after which a silent node is dead, so that repair starts then.
const REPAIR_DELAY: Duration = Duration::from_secs(5);
/// The nodes report their changes within this time.
const CHANGES_TIME: Duration = Duration::from_secs(2);
/// The NameNode starts to sweep its hints within this time after a full report.
const SWEEP_DELAY: Duration = Duration::from_secs(3);
const STAT_PAUSE: Duration = Duration::from_millis(2);
const POLL: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    /// Simulated DataNodes in each of the 40 racks
    #[arg(long, value_name = "N", default_value_t = DEFAULT.rack_nodes, value_parser = up_to(400))]
    rack_nodes: usize,
}

pub const DEFAULT: Size = Size { rack_nodes: 50 };

pub fn run(bench: &mut Bench, size: Size, streams: usize, count: u64) -> Result<()> {
    let cluster = bench.own_cluster();
    cluster.edit_namenode(NAMENODE, |config| config.repair_delay = REPAIR_DELAY)?;
    cluster.restart(NAMENODE)?;
    bench.reconnect()?;
    let files = bench.files("fleet", count, 0)?;
    let (client, nodes) = (bench.client(), size.rack_nodes * RACKS);
    let fleet = Fleet::new(client.cluster(), client.namenode(), nodes, RACKS);
    // The nodes have a thread of their own, so that the stats do not wait for them.
    let host =
        bench.waiter.wait(Worker::start(bench.url.clone(), Files::root(files.run), false))?;
    fleet.nodes.iter().for_each(|node| drop(host.runtime.spawn(fleet.clone().run(node.id))));
    let start = Instant::now();
    while fleet.reports.load(Relaxed) < nodes as u64 {
        check_time(&fleet, start)?;
        bench.waiter.pause(POLL)?;
    }

    let hello =
        Hello { service: Service::NameNode, cluster: None, role: Role::User(process_user()) };
    let line = bench.waiter.wait(Connection::connect(&bench.client().namenode(), &hello))?;
    bench.measure("fleet-write", OPS_A_SECOND, Plan::counted(streams, count), |stream| {
        write(stream, line.clone(), fleet.clone(), files)
    })?;
    bench.waiter.pause(CHANGES_TIME + SWEEP_DELAY)?;

    let duration = bench.options.duration;
    heartbeats(bench)?;
    let stats = watch(bench, "heartbeats", &fleet, files, move |_, time| time >= duration)?;
    bench.emit(stats)?;

    let reports = fleet.reports.load(Relaxed) + nodes as u64;
    fleet.nodes.iter().for_each(|node| node.redial.notify_one());
    let have_reported = move |fleet: &Fleet, _| fleet.reports.load(Relaxed) >= reports;
    let stats = watch(bench, "reports", &fleet, files, have_reported)?;
    emit_cost(bench, "reports", stats)?;
    let is_swept = move |_: &Fleet, time| time >= SWEEP_DELAY + duration;
    let stats = watch(bench, "sweep", &fleet, files, is_swept)?;
    emit_cost(bench, "sweep", stats)?;

    lose_rack(bench, &fleet, files)?;
    verify(bench, &fleet, count)
}

/// Makes the calls of a writer of one whole block a file. The nodes get the block without its bytes.
async fn write(
    mut stream: Stream,
    line: Connection,
    fleet: Arc<Fleet>,
    files: Files,
) -> Result<Stream> {
    let (session, mut calls) = (SessionId(fastrand::u64(1..)), 0);
    let mut ticket = || {
        calls += 1;
        Ticket { session, sequence: calls - 1, settled: calls - 1 }
    };
    while let Some(file) = stream.take_step() {
        let call = Create {
            path: files.path(file),
            mode: files.create.mode,
            replication: Some(REPLICATION),
            block_size: None,
            overwrite: false,
            parents: true,
            start: Start::WithBlock,
        };
        let opened = line.call(&Once { ticket: ticket(), call }).await?;
        let placed = opened.block.ok_or_else(|| error!(NoReplicas, "no node took a block"))?;
        let (id, stamp, len) = (placed.id, placed.stamp, DEFAULT_BLOCK_BYTES);
        let nodes = Vec::from_iter(placed.nodes.iter().map(|node| node.id));
        for &node in &nodes {
            fleet.node(node).store.lock().put(ClosedBlock { id, stamp, len });
        }
        let last = Some(Written { block: id, stamp, len, nodes });
        line.call(&Once { ticket: ticket(), call: Complete { handle: opened.handle, last } })
            .await?;
        stream.record(1);
    }
    Ok(stream)
}

/// The NameNode's share of a core, with no client.
fn heartbeats(bench: &mut Bench) -> Result<()> {
    let pid = bench.own_cluster().pid(NAMENODE).expect("it was started");
    let cpu = || cpu_seconds(pid).ok_or_else(|| error!(Io, "the NameNode has ended"));
    let (before, start) = (cpu()?, Instant::now());
    bench.waiter.pause(bench.options.duration)?;
    let share = (cpu()? - before) / start.elapsed().as_secs_f64();
    bench.emit(Row::new("heartbeats-cpu", 100.0 * share, "%"))
}

fn lose_rack(bench: &mut Bench, fleet: &Arc<Fleet>, files: Files) -> Result<()> {
    // The fullest, so that it has blocks however few there are.
    let mut replicas = [0; RACKS];
    fleet.nodes.iter().for_each(|it| replicas[it.rack] += it.store.lock().blocks.len() as u64);
    let (rack, lost) = replicas.into_iter().enumerate().max_by_key(|it| it.1).expect("it has some");
    let early = fleet.fetched.load(Relaxed);
    ensure!(early == 0, Unavailable, "the NameNode repaired {early} blocks before any was lost");
    for node in fleet.nodes.iter().filter(|node| node.rack == rack) {
        node.is_lost.send_replace(true);
    }
    let is_repaired = move |fleet: &Fleet, _| fleet.fetched.load(Relaxed) >= lost;
    let stats = watch(bench, "rack", fleet, files, is_repaired)?;
    let repairing = fleet.first_fetch.get().expect("a block was repaired").elapsed();
    emit_cost(bench, "rack", stats)?;
    bench.emit(Row::new("rack-blocks", lost as f64, "blocks"))?;
    bench.emit(Row::new("rack-repair", lost as f64 / repairing.as_secs_f64(), OPS_A_SECOND))
}

/// Has one client stat files, with pauses, until `is_over` after the time so far.
fn watch(
    bench: &Bench,
    phase: &str,
    fleet: &Arc<Fleet>,
    files: Files,
    is_over: impl Fn(&Fleet, Duration) -> bool + Copy + Send + 'static,
) -> Result<Row> {
    let (plan, order) = (Plan::counted(1, u64::MAX), Scatter::new(files.count));
    bench.row(&format!("{phase}-stat"), OPS_A_SECOND, plan, |mut stream| {
        let (fleet, start) = (fleet.clone(), Instant::now());
        async move {
            while let Some(step) = stream.take_step() {
                stream.skip();
                stream.client.stat(&files.path(order.nth(step))).await?;
                stream.record(1);
                if is_over(&fleet, start.elapsed()) {
                    break;
                }
                check_time(&fleet, start)?;
                tokio::time::sleep(STAT_PAUSE).await;
            }
            Ok(stream)
        }
    })
}

fn emit_cost(bench: &mut Bench, phase: &str, stats: Row) -> Result<()> {
    let cost = stats.cost.expect("a load has a cost");
    let cpu = cost.server_cpu_s.ok_or_else(|| error!(Io, "the NameNode has ended"))?;
    bench.emit(Row::new(format!("{phase}-time"), cost.seconds.0, "s"))?;
    bench.emit(Row::new(format!("{phase}-cpu"), cpu.0, "s"))?;
    bench.emit(stats)
}

fn check_time(fleet: &Fleet, start: Instant) -> Result<()> {
    if start.elapsed() < TIMEOUT {
        return Ok(());
    }
    let late = format!("the fleet is not done after {TIMEOUT:?}");
    let cause = fleet.last_failure.lock().take();
    Err(cause.map_or_else(|| error!(Unavailable, "{late}"), |cause| cause.context(&late)))
}

/// Checks that every block is in three racks that are left, and that the NameNode agrees.
fn verify(bench: &Bench, fleet: &Fleet, count: u64) -> Result<()> {
    let mut racks = HashMap::<BlockId, u64>::new();
    for node in fleet.nodes.iter().filter(|node| !*node.is_lost.borrow()) {
        for &id in node.store.lock().blocks.keys() {
            *racks.entry(id).or_default() |= 1 << node.rack;
        }
    }
    let whole = racks.values().filter(|racks| racks.count_ones() == u32::from(REPLICATION)).count();
    ensure!(whole as u64 == count, Corrupt, "only {whole} of {count} blocks are in three racks");
    let start = Instant::now();
    loop {
        let report = bench.waiter.wait(bench.client().report())?;
        if report.under_replicated_blocks + report.missing_blocks == 0 {
            return Ok(());
        }
        check_time(fleet, start)?;
        bench.waiter.pause(POLL)?;
    }
}
