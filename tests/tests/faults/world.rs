//! The cluster of one run, its surroundings, and its operator.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringfs_cli::cluster::{LocalCluster, Network, Node, Options, Party};
use ringfs_client::Client;
use ringfs_core::config::{ByteSize, DeviceConfig};
use tokio::runtime::{self, Runtime};

use crate::clock::Moment;
use crate::disk::{Disk, PrivateMounts};
use crate::ledger::Ledger;

const RINGFS: &str = env!("CARGO_BIN_EXE_ringfs-under-test");
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

/// An error is a broken promise, or else a run that could not be set up.
pub type Verdict<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub namenodes: usize,
    pub datanodes: usize,
    pub racks: usize,
    pub devices: usize,
    pub shards: u16,
    /// Each node has a network namespace.
    pub has_network: bool,
    /// Each node has a file system in memory. Otherwise they share the real disk and its delays.
    pub has_disks: bool,
}

impl Shape {
    /// Only with `may_unshare` does it need more than a plain user has.
    pub fn random(rng: &mut Rng, may_unshare: bool) -> Self {
        Self {
            namenodes: if rng.u8(..4) == 0 { 5 } else { 3 },
            datanodes: rng.usize(4..=5),
            racks: rng.usize(1..=2),
            devices: rng.usize(1..=2),
            shards: rng.u16(1..=2),
            has_network: may_unshare,
            has_disks: rng.u8(..3) > 0 && may_unshare,
        }
    }
}

pub struct World {
    pub shape: Shape,
    /// Holds the logs, and whatever else explains a failure.
    pub dir: PathBuf,
    pub operator: Client,
    pub runtime: Runtime,
    pub cluster: LocalCluster,
    pub network: Option<Network>,
    pub disks: BTreeMap<Node, Disk>,
    /// Of the rounds whose files still exist, oldest first.
    pub ledgers: Vec<Arc<Ledger>>,
    /// A member that is being removed, and so may exit.
    pub leaving: Option<Node>,
    /// The longest wait since this was last taken, and for what.
    pub longest_wait: (Duration, String),
    mounts: Option<PrivateMounts>,
    events: Arc<File>,
}

impl World {
    /// This thread enters the namespaces that the shape needs, and stays there.
    pub fn start(shape: Shape, dir: &Path) -> Verdict<Self> {
        fs::create_dir_all(dir)?;
        let network = shape.has_network.then(Network::create).transpose()?;
        let mounts = shape.has_disks.then(PrivateMounts::enter).transpose()?;
        let mut cluster = LocalCluster::prepare(&Options {
            namenodes: Some(shape.namenodes),
            datanodes: Some(shape.datanodes),
            shards: Some(shape.shards),
            log_dir: Some(dir.into()),
            network: network.clone(),
            ..Options::new(
                std::env::var_os("RINGFS_BIN").unwrap_or(RINGFS.into()),
                dir.join("cluster"),
            )
        })?;
        configure(&cluster, shape)?;
        let mut disks = BTreeMap::new();
        if let Some(mounts) = &mounts {
            for node in cluster.nodes() {
                disks.insert(node, mounts.make_disk(&cluster.dir(node))?);
            }
        }
        cluster.start_all()?;
        network.iter().try_for_each(|network| try_out(network, &cluster))?;
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let operator = runtime.block_on(Client::connect(&cluster.url()))?;
        let events = Arc::new(File::create(dir.join("events.log"))?);
        let (dir, ledgers, leaving) = (dir.into(), Vec::new(), None);
        Ok(Self {
            shape,
            dir,
            operator,
            runtime,
            cluster,
            network,
            disks,
            ledgers,
            leaving,
            longest_wait: Default::default(),
            mounts,
            events,
        })
    }

    /// Adds a line to `events.log`.
    pub fn note(&self, event: impl Display) {
        self.notes()(event.to_string());
    }

    /// The same, for a task that outlives this call.
    pub fn notes(&self) -> impl Fn(String) + use<> {
        let events = self.events.clone();
        move |event| {
            (&*events).write_all(format!("{} {event}\n", Moment::now()).as_bytes()).unwrap()
        }
    }

    /// Starts a NameNode that is not a member yet.
    pub fn add_namenode(&mut self) -> Verdict<Node> {
        let node = self.cluster.add(Node::Name)?;
        if let Some(mounts) = &self.mounts {
            self.disks.insert(node, mounts.make_disk(&self.cluster.dir(node))?);
        }
        self.cluster.restart(node)?;
        Ok(node)
    }

    /// Sends SIGTERM to a node, once it is old enough to have a handler for that.
    pub fn terminate(&mut self, node: Node) -> Verdict {
        self.cluster.thaw(node);
        if let Some(pid) = self.cluster.pid(node) {
            self.wait("the node handles SIGTERM", |_| -> Verdict {
                let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
                let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
                let caught = u64::from_str_radix(caught.unwrap_or_default().trim(), 16)?;
                if caught >> (libc::SIGTERM - 1) & 1 == 1 { Ok(()) } else { Err(status.into()) }
            })?;
        }
        Ok(self.cluster.terminate(node)?)
    }

    /// Waits until `condition` has no complaint. Fails at once if a node exits by itself.
    pub fn wait<T, E: Display>(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&Self) -> Result<T, E>,
    ) -> Verdict<T> {
        let start = Instant::now();
        loop {
            self.check_nodes()?;
            match condition(self) {
                Ok(outcome) => {
                    self.note(format_args!("{what}, after {:.0?}", start.elapsed()));
                    if start.elapsed() > self.longest_wait.0 {
                        self.longest_wait = (start.elapsed(), what.into());
                    }
                    return Ok(outcome);
                }
                Err(cause) if start.elapsed() > PATIENCE => {
                    return Err(format!("gave up waiting until {what}: {cause}").into());
                }
                Err(_) => std::thread::sleep((start.elapsed() / 8).max(Duration::from_millis(20))),
            }
        }
    }

    /// Like [`wait`](Self::wait), for a condition that makes calls.
    pub fn wait_for_calls<T>(
        &mut self,
        what: &str,
        condition: impl AsyncFn(&Self) -> Verdict<T>,
    ) -> Verdict<T> {
        self.wait(what, |world| {
            let limited = async { tokio::time::timeout(PATIENCE, condition(world)).await? };
            world.runtime.block_on(limited)
        })
    }

    fn check_nodes(&mut self) -> Verdict {
        for (node, status) in self.cluster.take_exited() {
            let log = fs::read_to_string(self.dir.join(format!("{node}.log")))?;
            let last = log.lines().last().unwrap_or_default();
            if !(self.leaving == Some(node) && last.contains("removed")) {
                return Err(format!("{node} exited by itself with {status}: {last}").into());
            }
        }
        Ok(())
    }

    /// Fails if a node has logged a panic, which need not have ended it.
    pub fn check_logs(&self) -> Verdict {
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "log")
                && let Some(line) =
                    fs::read_to_string(&path)?.lines().find(|it| it.contains("panicked"))
            {
                return Err(format!("{}: {line}", path.display()).into());
            }
        }
        Ok(())
    }
}

/// Fails unless a cut silently drops packets on this kernel, in either direction, until it heals.
fn try_out(network: &Network, cluster: &LocalCluster) -> Verdict {
    let node = Node::Data(1);
    let address = cluster.address(node).parse()?;
    for (from, to) in [(Party::Clients, node.into()), (node.into(), Party::Clients)] {
        network.cut_one_way(from, to)?;
        let outcome = TcpStream::connect_timeout(&address, Duration::from_millis(100));
        if !outcome.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::TimedOut) {
            return Err(format!("a dial through a cut from {from} to {to} gave {outcome:?}").into());
        }
        network.heal()?;
        TcpStream::connect_timeout(&address, PATIENCE)?;
    }
    Ok(())
}

/// Only the waits for a lease, for repair and for the scrubber are shorter than by default.
fn configure(cluster: &LocalCluster, shape: Shape) -> Verdict {
    for node in cluster.namenodes() {
        cluster.edit_namenode(node, |config| {
            config.lease_soft_limit = Duration::from_secs(2);
            config.lease_hard_limit = Duration::from_secs(30);
            config.repair_delay = Duration::from_secs(5);
        })?;
    }
    let device = |at| DeviceConfig { path: format!("disk-{at}").into(), ..Default::default() };
    for (index, node) in cluster.datanodes().into_iter().enumerate() {
        cluster.edit_datanode(node, |config| {
            config.shard_memory = ByteSize::mib(16);
            config.cache_memory = Some(ByteSize::mib(8));
            config.scrub_period = Duration::from_secs(10);
            config.rack = format!("/rack-{}", index % shape.racks);
            config.devices = (1..=shape.devices).map(device).collect();
        })?;
    }
    Ok(())
}
