//! SeaweedFS's processes on loopback: one with the master, the filer and a volume server, and one
//! for each further volume server.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hyper::Method;
use ringfs_core::{Error, Result, ensure, error};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::Value;

use super::http::Http;
use crate::options::Options;
use crate::scratch::Scratch;
use crate::waiter::Waiter;

/// The second is its own advice for large reads.
pub const VOLUME_TUNING: [&str; 2] = ["max=100", "hasSlowRead=false"];
/// As with a JVM's fixed heap, memory is traded for fewer collections.
pub const ENVIRONMENT: [(&str, &str); 1] = [("GOGC", "400")];
/// The volumes of the files. Deleting it frees their space at once.
pub const COLLECTION: &str = "dfsperf";
/// As many as it would make at the first write, which would wait for them.
const VOLUMES: usize = 7;
const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);
const LOG_LINES: usize = 10;

pub struct Cluster {
    pub filer: SocketAddr,
    master: Http,
    nodes: Vec<Child>,
    /// Those that it makes in `/tmp`, whatever it is told.
    sockets: Vec<PathBuf>,
    scratch: Scratch,
}

impl Cluster {
    pub fn start(weed: &Path, options: &Options, waiter: &Waiter) -> Result<Self> {
        let ports = free_ports(2 * (2 + options.datanodes()))?;
        let ([master, filer, volumes @ ..], _) = ports.as_chunks::<2>() else {
            unreachable!("there are at least three pairs")
        };
        let address = |[http, _]: &[u16; 2]| SocketAddr::from((Ipv4Addr::LOCALHOST, *http));
        let socket = |(role, [_, grpc]): (&str, &[u16; 2])| {
            PathBuf::from(format!("/tmp/seaweedfs-{role}-grpc-{grpc}.sock"))
        };
        let mut cluster = Self {
            filer: address(filer),
            master: Http::new(address(master)),
            nodes: Vec::new(),
            sockets: [("master", master), ("filer", filer), ("volume", &volumes[0])]
                .map(socket)
                .into(),
            scratch: Scratch::new(&options.dir)?,
        };
        let placement = format!("00{}", options.replication - 1);
        let first = format!(
            "server -master.peers=none -master.telemetry=false -filer -filer.localSocket=socket \
             -master.defaultReplication={placement} {} {} {}",
            port_options("master.", master),
            port_options("filer.", filer),
            volume_options("volume.", &volumes[0]),
        );
        cluster.spawn(weed, &first)?;
        for ports in &volumes[1..] {
            let own = volume_options("", ports);
            cluster
                .spawn(weed, &format!("volume -master={}.{} {own}", address(master), master[1]))?;
        }
        let ready = waiter.wait(cluster.get_ready());
        ready.map_err(|error| cluster.explain(error))?;
        Ok(cluster)
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.nodes.iter().map(Child::id).collect()
    }

    /// Adds to a failure the nodes' last words.
    pub fn explain(&self, mut error: Error) -> Error {
        for node in 0..self.nodes.len() {
            let log = fs::read_to_string(self.node_folder(node).join("log")).unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            for line in &lines[lines.len().saturating_sub(LOG_LINES)..] {
                error.message += &format!("\nweed {node}: {line}");
            }
        }
        error
    }

    fn node_folder(&self, node: usize) -> PathBuf {
        self.folder().join(node.to_string())
    }

    fn spawn(&mut self, weed: &Path, line: &str) -> Result<()> {
        let folder = self.node_folder(self.nodes.len());
        fs::create_dir(&folder)?;
        let mut command = Command::new(weed);
        command.arg("-logtostderr").args(line.split(' '));
        command.args(["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."]);
        // It would take settings from its variables, and from the home folder.
        command.current_dir(&folder).env_clear().env("HOME", &folder).envs(ENVIRONMENT);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(folder.join("log"))?);
        // SAFETY: the closure makes one system call, and does not allocate.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        self.nodes.push(command.spawn().map_err(|it| Error::from(it).context(weed.display()))?);
        Ok(())
    }

    async fn get_ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while let Err(error) = self.probe().await {
            for node in &mut self.nodes {
                ensure!(node.try_wait()?.is_none(), Io, "SeaweedFS ended as it started");
            }
            ensure!(Instant::now() < deadline, Unavailable, "SeaweedFS did not start: {error}");
            tokio::time::sleep(POLL).await;
        }
        self.make_volumes().await
    }

    pub async fn renew_volumes(&self) -> Result<()> {
        self.master.call(Method::GET, &format!("/col/delete?collection={COLLECTION}")).await?;
        self.make_volumes().await
    }

    async fn make_volumes(&self) -> Result<()> {
        let target = format!("/vol/grow?collection={COLLECTION}&count={VOLUMES}");
        self.master.call(Method::GET, &target).await.map(drop)
    }

    /// Whether all volume servers have joined, and the filer answers.
    async fn probe(&self) -> Result<()> {
        let status: Value = self.master.json("/dir/status").await?;
        let joined = status.pointer("/Topology/DataCenters/0/Racks/0/DataNodes");
        let joined = joined.and_then(Value::as_array).map_or(0, Vec::len);
        if joined < self.nodes.len() {
            return Err(error!(Unavailable, "{joined} volume servers have joined"));
        }
        Http::new(self.filer).json::<Value>("/").await.map(drop)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in &mut self.nodes {
            let _ = node.kill();
            let _ = node.wait();
        }
        self.sockets.iter().for_each(|socket| drop(fs::remove_file(socket)));
    }
}

fn free_ports(count: usize) -> Result<Vec<u16>> {
    let held = (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let held: Vec<_> = held.collect::<Result<_, _>>()?;
    held.iter().map(|listener| Ok(listener.local_addr()?.port())).collect()
}

fn port_options(prefix: &str, [http, grpc]: &[u16; 2]) -> String {
    format!("-{prefix}port={http} -{prefix}port.grpc={grpc}")
}

fn volume_options(prefix: &str, ports: &[u16; 2]) -> String {
    let tuning = VOLUME_TUNING.map(|option| format!(" -{prefix}{option}"));
    port_options(prefix, ports) + &tuning.concat()
}
