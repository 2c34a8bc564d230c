//! `failover`: how long writes stop when the leader is lost, and whether load alone deposes it.

mod watcher;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytesize::ByteSize;
use ringfs_cli::cluster::{LocalCluster, Network, Node};
use ringfs_client::transport::Connection;
use ringfs_core::Result;
use ringfs_rpc::members::ListMembers;
use ringfs_rpc::{Hello, Role, Service};

use self::watcher::{Stock, Watcher};
use crate::bench::Bench;
use crate::java::Java;
use crate::load::{self, Plan};
use crate::options::{Options, cores, up_to};
use crate::rounds::median;
use crate::row::{Figure, OPS_A_SECOND, Row, Sink};
use crate::waiter::Waiter;

pub const NAMENODES: usize = 3;
pub const TRIALS: usize = 9;
/// It leads at the start of each trial.
const LEADER: Node = Node::Name(1);
const REST: Duration = Duration::from_millis(500);
const HEAP: ByteSize = ByteSize::mib(256);
const STREAMS: usize = 64;
/// The saturated row lasts this many times `--duration`.
const SATURATED_DURATIONS: u32 = 10;

#[derive(Clone, Copy, clap::Args)]
pub struct Failover {
    /// Faults of each kind
    #[arg(long, value_name = "N", default_value_t = TRIALS, value_parser = up_to(1000))]
    pub trials: usize,
    /// Measure Hadoop's Java client instead of the native one
    #[arg(long)]
    pub java: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Freeze,
    Cut,
    Planned,
}

const FAULTS: [(&str, Fault); 4] = [
    ("kill", Fault::Kill),
    ("freeze", Fault::Freeze),
    ("cut", Fault::Cut),
    ("planned", Fault::Planned),
];

impl Failover {
    /// Leaves this thread in a network of its own.
    pub fn run(self, options: &Options, waiter: &Waiter, sink: Sink) -> Result<()> {
        let compile = || Java::compile(None, HEAP, &options.dir, waiter);
        let java = self.java.then(compile).transpose()?;
        let network = Network::create()?;
        let mut bench = Bench::start(options, Some(network.clone()), waiter, sink)?;
        self.measure(&mut bench, &network, java).map_err(|error| bench.explain(error))
    }

    fn measure(self, bench: &mut Bench, network: &Network, java: Option<Java>) -> Result<()> {
        let mut failed_calls = 0;
        for (name, fault) in FAULTS {
            let mut gaps_ms: Vec<(&str, Vec<Figure>)> = Vec::new();
            for number in 0..self.trials {
                make_leader(bench)?;
                // An untuned client waits two minutes for a silent NameNode, whatever the cause.
                let has_untuned = number == 0 && fault != Fault::Cut;
                let root = format!("/{name}-{number}");
                let mut watchers = watchers(bench, java.as_ref(), has_untuned, &root)?;
                trial(bench, network, fault, &mut watchers)?;
                for (at, watcher) in watchers.iter().enumerate() {
                    if at == gaps_ms.len() {
                        gaps_ms.push((watcher.name, Vec::new()));
                    }
                    gaps_ms[at].1.push(Figure(watcher.seen.longest_gap.as_secs_f64() * 1e3));
                    failed_calls += watcher.seen.failed;
                }
            }
            for (client, rounds) in gaps_ms {
                let middle = median(rounds.iter().copied(), |gap| gap.0).expect("there is a trial");
                let row = Row::new(format!("{name}-{client}"), middle.0, "ms");
                bench.emit(Row { rounds, ..row })?;
            }
        }
        bench.emit(Row::new("failed-calls", failed_calls as f64, "calls"))?;
        if self.java { Ok(()) } else { saturate(bench) }
    }
}

fn cluster<'a>(bench: &'a mut Bench) -> &'a mut LocalCluster {
    bench.cluster().expect("it is this run's own")
}

fn make_leader(bench: &mut Bench) -> Result<()> {
    cluster(bench).wait_ready()?;
    let address = cluster(bench).address(LEADER).to_owned();
    bench.waiter.wait(async {
        tokio::time::sleep(REST).await;
        bench.client().failover(Some(&address)).await.map(drop)
    })
}

fn watchers(
    bench: &mut Bench,
    java: Option<&Java>,
    has_untuned: bool,
    root: &str,
) -> Result<Vec<Watcher>> {
    let Some(java) = java else {
        return Ok(vec![Watcher::native(&bench.url, root, bench.waiter)?]);
    };
    let cluster = cluster(bench);
    let addresses = Vec::from_iter(cluster.namenodes().into_iter().map(|it| cluster.address(it)));
    let kinds = [Stock::OnFollower, Stock::Tuned].into_iter();
    let kinds = kinds.chain(has_untuned.then_some(Stock::Untuned));
    kinds.map(|kind| Watcher::stock(java, kind, &addresses, root)).collect()
}

/// Leaves in each watcher what it saw of the fault.
fn trial(
    bench: &mut Bench,
    network: &Network,
    fault: Fault,
    watchers: &mut [Watcher],
) -> Result<()> {
    let waiter = bench.waiter;
    let mut look = |pause: Duration| {
        waiter.wait(async {
            tokio::time::sleep(pause).await;
            for watcher in &mut *watchers {
                watcher.look().await?;
            }
            Ok(())
        })
    };
    look(Duration::ZERO)?;
    // So that the fault meets the heartbeats at any phase.
    look(REST.mul_f64(1.0 + fastrand::f64()))?;
    match fault {
        Fault::Kill => cluster(bench).kill(LEADER),
        Fault::Freeze => cluster(bench).freeze(LEADER),
        Fault::Cut => network.isolate(LEADER)?,
        Fault::Planned => drop(waiter.wait(bench.client().failover(None))?),
    }
    look(REST)?;
    match fault {
        Fault::Kill => cluster(bench).restart(LEADER)?,
        Fault::Freeze => cluster(bench).thaw(LEADER),
        Fault::Cut => network.heal()?,
        Fault::Planned => {}
    }
    Ok(())
}

/// Creates files at full speed, with checkpoints, beside two spinning threads for each core.
fn saturate(bench: &mut Bench) -> Result<()> {
    make_leader(bench)?;
    let before = term(bench)?;
    let files = bench.files("saturated", u64::MAX, 0)?;
    let plan = Plan::timed(STREAMS, bench.options.duration * SATURATED_DURATIONS);
    let create = move |client, file| files.write(client, file);
    let is_over = AtomicBool::new(false);
    bench.checkpointing = true;
    let row = std::thread::scope(|scope| {
        for _ in 0..2 * cores() {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    std::hint::black_box(fastrand::u64(..));
                }
            });
        }
        let row = bench.row("saturated-create", OPS_A_SECOND, plan, |it| load::each(it, create));
        is_over.store(true, Ordering::Relaxed);
        row
    })?;
    bench.emit(row)?;
    let elections = term(bench)? - before;
    bench.emit(Row::new("false-elections", elections as f64, "terms"))
}

fn term(bench: &mut Bench) -> Result<u64> {
    let address = cluster(bench).address(LEADER).to_owned();
    let role = Role::User(bench.client().user().into());
    let hello = Hello { service: Service::NameNode, cluster: None, role };
    bench.waiter.wait(async {
        Ok(Connection::connect(&address, &hello).await?.call(&ListMembers).await?.term)
    })
}
