//! One run against one cluster: it measures rows, and cleans up when it is dropped.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Instant;

use ringfs_cli::cluster::{self, LocalCluster, Network, Node};
use ringfs_client::{Client, ClusterReport};
use ringfs_core::config::DataNodeConfig;
use ringfs_core::{Error, Result, ensure};

use crate::data::Files;
use crate::load::{self, Generator, Plan, Step, Stream, Work};
use crate::meter::Meter;
use crate::options::Options;
use crate::process;
use crate::row::{OPS_A_SECOND, Row, Sink};
use crate::scratch::Scratch;
use crate::waiter::Waiter;
use crate::workloads::local;

/// For the writes that only prepare a row.
pub const FILL_STREAMS: usize = 1024;

/// How a run differs from the usual one.
#[derive(Clone)]
pub struct Setup<'a> {
    pub network: Option<Network>,
    /// Changes the settings of each DataNode.
    pub datanode: &'a dyn Fn(&mut DataNodeConfig),
    /// Lets the clients read through shared memory, and not only over TCP.
    pub shared_memory: bool,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self { network: None, datanode: &|_| {}, shared_memory: false }
    }
}

pub struct Bench<'a> {
    pub options: &'a Options,
    pub waiter: &'a Waiter,
    pub sink: Sink<'a>,
    pub url: String,
    /// Makes the leader write checkpoints back to back while a row runs.
    pub checkpointing: bool,
    shared_memory: bool,
    run: u32,
    generator: Generator,
    /// The nodes are killed before their folder is removed.
    own: Option<(LocalCluster, Scratch)>,
}

impl<'a> Bench<'a> {
    pub fn start(
        options: &'a Options,
        setup: Setup,
        waiter: &'a Waiter,
        sink: Sink<'a>,
    ) -> Result<Self> {
        let (url, own) = match &options.url {
            Some(url) => (url.clone(), None),
            None => start_cluster(options, &setup).map(|own| (own.0.url(), Some(own)))?,
        };
        let (run, Setup { shared_memory, .. }) = (fastrand::u32(..), setup);
        let root = Files::root(run);
        let generator =
            waiter.wait(Generator::start(options.threads, &url, &root, shared_memory))?;
        let checkpointing = false;
        Ok(Self { options, waiter, sink, url, checkpointing, shared_memory, run, generator, own })
    }

    pub fn client(&self) -> &Client {
        self.generator.client()
    }

    /// The cluster, if this run started it.
    pub fn cluster(&mut self) -> Option<&mut LocalCluster> {
        self.own.as_mut().map(|(cluster, _)| cluster)
    }

    /// For a workload that refuses `--url`.
    pub fn own_cluster(&mut self) -> &mut LocalCluster {
        self.cluster().expect("it is this run's own")
    }

    pub fn shared_bytes(&self) -> u64 {
        self.generator.shared_bytes()
    }

    /// Describes files of this run. With data, each must be able to get all its replicas.
    pub fn files(&self, set: &'static str, count: u64, len: u64) -> Result<Files> {
        let report = self.waiter.wait(self.client().report())?;
        let live = report.datanodes.iter().filter(|node| node.is_live).count();
        let wanted = self.options.replication;
        ensure!(
            len == 0 || live >= wanted.into(),
            NoReplicas,
            "--replication {wanted} needs as many DataNodes, and the cluster has {live}"
        );
        Ok(Files::new(self.run, set, count, len, self.options.create()))
    }

    /// Runs a load that is not measured.
    pub fn prepare<W: Work>(&self, plan: Plan, work: impl Fn(Stream) -> W) -> Result<()> {
        self.waiter.wait(self.generator.run(plan, work)).map(drop)
    }

    /// Writes small or empty files, unmeasured.
    pub fn fill(&self, files: Files) -> Result<()> {
        let write = move |client, file| files.write(client, file);
        self.prepare(Plan::counted(FILL_STREAMS, files.count), |stream| load::each(stream, write))
    }

    /// Measures a load in which each step is one operation.
    pub fn measure_each<S: Step>(
        &mut self,
        name: &str,
        plan: Plan,
        step: impl Fn(Client, u64) -> S + Copy + Send + 'static,
    ) -> Result<()> {
        self.measure(name, OPS_A_SECOND, plan, |stream| load::each(stream, step))
    }

    pub fn measure<W: Work>(
        &mut self,
        name: &str,
        unit: &'static str,
        plan: Plan,
        work: impl Fn(Stream) -> W,
    ) -> Result<()> {
        let row = self.row(name, unit, plan, work)?;
        self.emit(row)
    }

    pub fn emit(&mut self, row: Row) -> Result<()> {
        (self.sink)(row)
    }

    /// Measures a load, and keeps the result to the caller.
    pub fn row<W: Work>(
        &self,
        name: &str,
        unit: &'static str,
        plan: Plan,
        work: impl Fn(Stream) -> W,
    ) -> Result<Row> {
        let servers = self.server_pids()?;
        let (checkpoints, shared) = (Cell::new(0), self.shared_bytes());
        let (meter, start) = (Meter::start(std::process::id(), servers), Instant::now());
        let tally = self.waiter.wait(async {
            tokio::select! {
                tally = self.generator.run(plan, work) => tally,
                error = self.checkpoint_for_ever(&checkpoints), if self.checkpointing => Err(error),
            }
        });
        let tally = tally.map_err(|error| error.context(name))?;
        let row = meter.row(name, unit, plan.streams, start.elapsed(), &tally);
        if self.shared_memory {
            local::check(&row, &tally, self.shared_bytes() - shared)?;
        }
        Ok(Row { checkpoints: self.checkpointing.then_some(checkpoints.get()), ..row })
    }

    /// Empties the DataNodes' memory by restarting them, if they are this run's own.
    pub fn make_cold(&mut self) -> Result<()> {
        let Some(cluster) = self.cluster() else {
            crate::note("with --url the DataNodes are not restarted, so the cold row may be warm");
            return Ok(());
        };
        restart_datanodes(cluster)?;
        self.reconnect()
    }

    /// Waits for restarted nodes, and takes new clients that know nothing of their absence.
    pub fn reconnect(&mut self) -> Result<()> {
        self.cluster().map_or(Ok(()), LocalCluster::wait_ready)?;
        let root = Files::root(self.run);
        let start = Generator::start(self.options.threads, &self.url, &root, self.shared_memory);
        self.generator = self.waiter.wait(start)?;
        Ok(())
    }

    /// Runs a workload, and adds to its failure what the nodes said.
    pub fn explained(mut self, workload: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        workload(&mut self).map_err(|error| match self.cluster() {
            Some(cluster) => explain(cluster, error),
            None => error,
        })
    }

    async fn checkpoint_for_ever(&self, count: &Cell<u64>) -> Error {
        let marker = format!("{}/checkpoint", Files::root(self.run));
        let options = ringfs_client::CreateOptions { overwrite: true, ..self.options.create() };
        loop {
            let outcome = async {
                // With no change since the last one, a NameNode would have nothing to write.
                self.client().create_empty(&marker, &options).await?;
                self.client().checkpoint().await
            };
            match outcome.await {
                Ok(()) => count.set(count.get() + 1),
                Err(error) => return error.context("checkpoint"),
            }
        }
    }

    fn server_pids(&self) -> Result<Option<Vec<u32>>> {
        match &self.own {
            Some((cluster, _)) => Ok(Some(cluster.pids())),
            None => Ok(local_pids(&self.waiter.wait(self.client().report())?)),
        }
    }
}

impl Drop for Bench<'_> {
    fn drop(&mut self) {
        if self.own.is_some() {
            return;
        }
        let root = Files::root(self.run);
        let cleanup = async {
            self.client().delete(&root, true).await?;
            self.generator.close().await
        };
        if let Err(error) = self.waiter.wait(cleanup) {
            crate::note(error.context(format_args!("{root} may be left on the cluster")));
        }
    }
}

pub fn start_cluster(options: &Options, setup: &Setup) -> Result<(LocalCluster, Scratch)> {
    let scratch = Scratch::new(&options.dir)?;
    let mut cluster = LocalCluster::prepare(&cluster::Options {
        namenodes: Some(options.namenodes),
        datanodes: Some(options.datanodes()),
        shards: options.shards,
        network: setup.network.clone(),
        ..cluster::Options::new(scratch.ringfs()?, scratch.cluster_dir())
    })?;
    for node in cluster.datanodes() {
        cluster.edit_datanode(node, setup.datanode)?;
    }
    cluster.start_all()?;
    Ok((cluster, scratch))
}

pub fn restart_datanodes(cluster: &mut LocalCluster) -> Result<()> {
    let mut datanodes = cluster.nodes().into_iter().filter(|node| matches!(node, Node::Data(_)));
    datanodes.try_for_each(|node| cluster.restart(node))
}

/// Adds to a failure what the nodes said, which is lost with their folder.
pub fn explain(cluster: &LocalCluster, mut error: Error) -> Error {
    for node in cluster.nodes() {
        for line in cluster.log(node).lines() {
            error.message += &format!("\n{node}: {line}");
        }
    }
    error
}

/// The processes of all nodes, if they run here. A report names no follower's process.
fn local_pids(report: &ClusterReport) -> Option<Vec<u32>> {
    let [leader] = &report.namenodes[..] else { return None };
    let datanodes = report.datanodes.iter().filter(|node| node.is_live);
    let nodes =
        datanodes.map(|node| (&node.address, node.pid)).chain([(&leader.address, report.pid)]);
    let is_here = |address: &str| address.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback());
    nodes
        .map(|(address, pid)| (is_here(address) && process::is_ringfs(pid)).then_some(pid))
        .collect()
}
