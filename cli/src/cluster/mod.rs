//! A cluster whose nodes are child processes, for `ringfs up`, `dfsperf` and tests. They talk over
//! loopback, or over a private [`Network`].
//!
//! ```no_run
//! use ringfs_cli::cluster::{LocalCluster, Node, Options};
//!
//! let options = Options { datanodes: Some(3), ..Options::new("target/release/ringfs", "data") };
//! let mut cluster = LocalCluster::start(&options)?;
//! println!("serving {}", cluster.url());
//! cluster.kill(Node::Data(2));
//! cluster.restart(Node::Data(2))?;
//! cluster.wait_ready()?;
//! # Ok::<(), ringfs_core::Error>(())
//! ```

mod layout;
mod network;
mod port;
mod process;
mod ready;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use ringfs_core::config::{DataNodeConfig, NameNodeConfig};
use ringfs_core::{Result, ensure, error};
use ringfs_rpc::name::ClusterReport;
use rustix::process::Signal;

use layout::Layout;
pub use network::{Network, Party, leave_host_network};
use process::Process;

/// How long the nodes get to exit by themselves before they are killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// A node of a local cluster. Each kind is numbered from 1, like its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Name(usize),
    Data(usize),
}

impl Node {
    /// The `ringfs` command that runs this kind of node.
    pub fn command(self) -> &'static str {
        match self {
            Self::Name(_) => "namenode",
            Self::Data(_) => "datanode",
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Name(number) | Self::Data(number)) = self;
        write!(f, "{}-{number}", self.command())
    }
}

/// What to start.
#[derive(Clone, Debug)]
pub struct Options {
    /// The `ringfs` program.
    pub binary: PathBuf,
    /// Holds a folder for each node. A cluster that is there already is reopened.
    pub dir: PathBuf,
    /// Of the first NameNode; the others take the next ports. Zero takes free ports.
    pub port: u16,
    /// Like `port`, for HTTP. By default each NameNode's configuration stays as it is.
    pub http_port: Option<u16>,
    /// By default as many as `dir` has, or one.
    pub namenodes: Option<usize>,
    /// By default as many as `dir` has, or one.
    pub datanodes: Option<usize>,
    /// Written to each DataNode's configuration, which otherwise stays as it is.
    pub shards: Option<u16>,
    /// In bytes, and written like `shards`.
    pub cache_memory: Option<u64>,
    /// Copies the nodes' logs to standard error.
    pub echo: bool,
    /// Appends each node's log to a file in this folder, such as `datanode-1.log`.
    pub log_dir: Option<PathBuf>,
    /// Gives each node an address of its own there, with fixed ports, instead of loopback.
    pub network: Option<Network>,
}

impl Options {
    /// A quiet cluster on free ports.
    pub fn new(binary: impl Into<PathBuf>, dir: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            dir: dir.into(),
            port: 0,
            http_port: None,
            namenodes: None,
            datanodes: None,
            shards: None,
            cache_memory: None,
            echo: false,
            log_dir: None,
            network: None,
        }
    }
}

/// A running cluster. Its nodes are killed when it is dropped, or when this process dies.
///
/// Every method blocks, and may be called inside or outside a Tokio runtime.
pub struct LocalCluster {
    // Declared first, so that the nodes are gone before the layout unlocks their folder.
    running: BTreeMap<Node, Process>,
    layout: Layout,
    options: Options,
}

impl LocalCluster {
    /// Creates or reopens the cluster, and returns when it can serve.
    pub fn start(options: &Options) -> Result<Self> {
        let mut cluster = Self::prepare(options)?;
        cluster.start_all()?;
        Ok(cluster)
    }

    /// Creates or reopens the cluster's folders, and starts no node. Their configuration files
    /// may be edited before [`start_all`](Self::start_all).
    pub fn prepare(options: &Options) -> Result<Self> {
        let layout = Layout::open(options)?;
        Ok(Self { running: BTreeMap::new(), layout, options: options.clone() })
    }

    /// Starts each node that is not running, and returns when the cluster can serve.
    pub fn start_all(&mut self) -> Result<()> {
        for node in self.nodes() {
            if !self.running.contains_key(&node) {
                self.restart(node)?;
            }
        }
        self.wait_ready()
    }

    /// The `ringfs://` address of all the NameNodes.
    pub fn url(&self) -> String {
        format!("ringfs://{}", self.layout.namenodes().join(","))
    }

    /// The address for Hadoop's clients. They take one NameNode, which reaches the leader for them.
    pub fn hdfs_url(&self) -> String {
        format!("hdfs://{}", self.layout.namenodes()[0])
    }

    /// The `http://` address of the first NameNode, if [`Options::http_port`] is set.
    pub fn http_url(&self) -> Option<String> {
        Some(format!("http://{}", self.http_address(self.layout.nodes().next()?)?))
    }

    /// The `host:port` at which a NameNode serves HTTP, if [`Options::http_port`] is set.
    pub fn http_address(&self, node: Node) -> Option<&str> {
        self.layout.http_address(node)
    }

    /// Every node, running or not, with the NameNodes first.
    pub fn nodes(&self) -> Vec<Node> {
        self.layout.nodes().collect()
    }

    /// Every NameNode, running or not.
    pub fn namenodes(&self) -> Vec<Node> {
        self.layout.nodes().filter(|node| matches!(node, Node::Name(_))).collect()
    }

    /// Every DataNode, running or not.
    pub fn datanodes(&self) -> Vec<Node> {
        self.layout.nodes().filter(|node| matches!(node, Node::Data(_))).collect()
    }

    /// The node that has this `host:port`.
    pub fn node_at(&self, address: &str) -> Option<Node> {
        self.layout.nodes().find(|&node| self.address(node) == address)
    }

    /// The `host:port` of a node, which it keeps through restarts.
    pub fn address(&self, node: Node) -> &str {
        self.layout.address(node)
    }

    /// The folder of a node.
    pub fn dir(&self, node: Node) -> PathBuf {
        self.layout.dir(node)
    }

    /// The configuration file of a node.
    pub fn config_path(&self, node: Node) -> PathBuf {
        self.layout.config_path(node)
    }

    /// Changes a NameNode's configuration, for its next start.
    pub fn edit_namenode(&self, node: Node, edit: impl FnOnce(&mut NameNodeConfig)) -> Result<()> {
        self.layout.configure(node, edit)
    }

    /// Changes a DataNode's configuration, for its next start. Paths start at its folder.
    pub fn edit_datanode(&self, node: Node, edit: impl FnOnce(&mut DataNodeConfig)) -> Result<()> {
        self.layout.configure(node, edit)
    }

    /// Makes the folder of one more node of a kind, `Node::Name` or `Node::Data`, with the settings
    /// of the first. It is not started, and the other nodes' files do not change. A NameNode has
    /// no data, and is not a member until it is admitted.
    pub fn add(&mut self, kind: fn(usize) -> Node) -> Result<Node> {
        self.layout.add(kind, &self.options)
    }

    /// Kills a node, and leaves it out from now on. The other nodes are not told.
    pub fn remove(&mut self, node: Node) {
        self.kill(node);
        self.layout.forget(node);
    }

    /// Kills a node, and deletes all in its folder but its configuration.
    pub fn wipe(&mut self, node: Node) -> Result<()> {
        self.kill(node);
        self.layout.wipe(node)
    }

    /// Sends SIGSTOP to a node, and returns when it has stopped.
    pub fn freeze(&mut self, node: Node) {
        self.running.entry(node).and_modify(Process::freeze);
    }

    /// Lets a frozen node carry on.
    pub fn thaw(&mut self, node: Node) {
        self.running.entry(node).and_modify(Process::thaw);
    }

    /// The process id of a running node.
    pub fn pid(&self, node: Node) -> Option<u32> {
        self.running.get(&node).map(Process::pid)
    }

    /// The process ids of all running nodes.
    pub fn pids(&self) -> Vec<u32> {
        self.running.values().map(Process::pid).collect()
    }

    /// The last lines that a running node logged.
    pub fn log(&self, node: Node) -> String {
        self.running.get(&node).map(Process::log).unwrap_or_default()
    }

    /// Sends SIGKILL to a node, and waits for its end.
    pub fn kill(&mut self, node: Node) {
        self.running.remove(&node);
    }

    /// Asks a node to exit, and fails if it does not do so cleanly.
    pub fn terminate(&mut self, node: Node) -> Result<()> {
        stop(self.running.remove_entry(&node).into_iter().collect())
    }

    /// Sends SIGKILL to all nodes at once, and waits for their end.
    pub fn kill_all(&mut self) {
        self.running.values_mut().for_each(|process| process.signal(Signal::KILL));
        self.running.clear();
    }

    /// Starts a node from its configuration file, after killing it if it runs. It does not wait
    /// for the node to serve: [`wait_ready`](Self::wait_ready) does.
    pub fn restart(&mut self, node: Node) -> Result<()> {
        self.kill(node);
        let process = Process::spawn(&self.options, node, &self.config_path(node))?;
        self.running.insert(node, process);
        Ok(())
    }

    /// Waits until a NameNode leads and every DataNode that runs, and is not frozen, has joined
    /// it. Fails at once, with the node's own words, if one exits.
    pub fn wait_ready(&mut self) -> Result<()> {
        let namenodes = self.layout.namenodes();
        let datanodes = self.running.range(Node::Data(0)..).map(|(_, process)| process);
        let pids: Vec<u32> = datanodes.filter(|it| !it.is_frozen()).map(Process::pid).collect();
        let running = &mut self.running;
        ready::wait(&namenodes, &pids, || running.values_mut().try_for_each(Process::check))?;
        if self.options.echo {
            self.running.values().for_each(Process::echo);
        }
        Ok(())
    }

    /// The leader's view of the cluster. Fails if no NameNode leads now.
    pub fn report(&self) -> Result<ClusterReport> {
        ready::report(&self.layout.namenodes())
    }

    /// The NameNode that leads. Fails if none does now.
    pub fn leader(&self) -> Result<Node> {
        let pid = self.report()?.pid;
        let leader = self.layout.nodes().find(|&node| self.pid(node) == Some(pid));
        leader.ok_or_else(|| error!(Unavailable, "the leader, pid {pid}, is not a child"))
    }

    /// The nodes that have exited by themselves since the last call.
    pub fn take_exited(&mut self) -> Vec<(Node, ExitStatus)> {
        let exited: Vec<_> = (self.running.iter_mut())
            .filter_map(|(&node, process)| Some((node, process.exit_status()?)))
            .collect();
        exited.iter().for_each(|(node, _)| self.kill(*node));
        exited
    }

    /// Asks the nodes to exit, DataNodes first, and fails if one does not do so cleanly.
    pub fn stop(&mut self) -> Result<()> {
        let datanodes = self.running.split_off(&Node::Data(0));
        let namenodes = std::mem::take(&mut self.running);
        stop(datanodes).and(stop(namenodes))
    }
}

/// Runs `work` on a new thread, and waits for it.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let outcome = std::thread::scope(|scope| scope.spawn(work).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn stop(mut nodes: BTreeMap<Node, Process>) -> Result<()> {
    nodes.values_mut().for_each(Process::thaw);
    nodes.values_mut().for_each(|process| process.signal(Signal::TERM));
    let deadline = Instant::now() + STOP_TIMEOUT;
    while Instant::now() < deadline && nodes.values_mut().any(|node| node.exit_status().is_none()) {
        std::thread::sleep(Duration::from_millis(2));
    }
    for (node, process) in &mut nodes {
        let status = process.exit_status().ok_or_else(|| {
            error!(Unavailable, "{node} did not stop in {STOP_TIMEOUT:?}, and was killed")
        })?;
        ensure!(status.success(), Io, "{node} stopped with {status}");
    }
    Ok(())
}
