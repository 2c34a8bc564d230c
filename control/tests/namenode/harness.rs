//! Starts and stops the members of one cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ringfs_client::transport::Connection;
use ringfs_client::{Client, ClientOptions};
use ringfs_core::config::NameNodeConfig;
use ringfs_core::{ClusterId, Result};
use ringfs_rpc::{Hello, Role, Service};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::sync::oneshot;

pub const CLUSTER: ClusterId = ClusterId(0x00c1_05e7);
pub const FIRST_SEGMENT: &str = "raft/log/000000000000.segment";
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Cluster {
    pub configs: Vec<NameNodeConfig>,
    running: Vec<Option<Running>>,
    /// Bound but not listening, which keeps the ports from other tests while a member is down.
    _ports: Vec<TcpSocket>,
    _dir: TempDir,
}

struct Running {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Cluster {
    /// Configures the members, and creates nothing.
    pub fn plan(members: usize) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let reserve = |_| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket
        };
        let ports: Vec<TcpSocket> = (0..members).map(reserve).collect();
        let binds: Vec<SocketAddr> = ports.iter().map(|port| port.local_addr().unwrap()).collect();
        let config = |bind: &SocketAddr| NameNodeConfig {
            dir: dir.path().join(bind.port().to_string()),
            bind: *bind,
            members: binds.iter().map(ToString::to_string).collect(),
            ..NameNodeConfig::default()
        };
        let (configs, running) = binds.iter().map(|bind| (config(bind), None)).unzip();
        Self { configs, running, _ports: ports, _dir: dir }
    }

    pub fn create(members: usize) -> Self {
        let mut cluster = Self::plan(members);
        ringfs_control::init(&cluster.configs[0], CLUSTER).unwrap();
        (0..members).for_each(|member| cluster.start(member));
        cluster
    }

    pub fn start(&mut self, member: usize) {
        let (config, (stop, stopped)) = (self.configs[member].clone(), oneshot::channel());
        let stopped = async { stopped.await.unwrap_or_default() };
        let thread = thread::spawn(move || ringfs_control::run_until(config, stopped));
        self.running[member] = Some(Running { stop, thread });
    }

    pub fn stop(&mut self, member: usize) {
        let Running { stop, thread } = self.running[member].take().unwrap();
        drop(stop);
        thread.join().unwrap().unwrap();
    }

    pub fn address(&self, member: usize) -> String {
        self.configs[member].bind.to_string()
    }

    /// A file in a member's folder.
    pub fn file(&self, member: usize, name: &str) -> PathBuf {
        self.configs[member].dir.join(name)
    }

    /// Waits until a member has dropped the start of its log.
    pub async fn truncated(&self, member: usize) {
        eventually(async || (!self.file(member, FIRST_SEGMENT).exists()).then_some(())).await;
    }

    pub async fn client(&self) -> Client {
        let url = format!("ringfs://{}", self.configs[0].members.join(","));
        let options = ClientOptions { patience: PATIENCE, ..ClientOptions::default() };
        eventually(async || Client::connect_with(&url, options.clone()).await.ok()).await
    }

    /// A connection to one member, which never retries a call.
    pub async fn dial(&self, member: usize, role: Role) -> Connection {
        let (address, hello) = (self.address(member), hello(role));
        eventually(async || Connection::connect(&address, &hello).await.ok()).await
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for Running { stop, thread } in self.running.drain(..).flatten() {
            drop(stop);
            let outcome = thread.join().unwrap();
            assert!(outcome.is_ok() || thread::panicking(), "{outcome:?}");
        }
    }
}

pub fn hello(role: Role) -> Hello {
    Hello { service: Service::NameNode, cluster: Some(CLUSTER), role }
}

pub fn user() -> Role {
    Role::User(ringfs_client::process_user())
}

/// Why a member does not start.
pub fn refusal(config: &NameNodeConfig) -> String {
    let run =
        || ringfs_control::run_until(config.clone(), async { tokio::time::sleep(PATIENCE).await });
    thread::scope(|scope| scope.spawn(run).join().unwrap()).unwrap_err().message
}

pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let attempts = async {
        loop {
            match attempt().await {
                Some(value) => break value,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, attempts).await.expect("the condition comes true")
}

/// Makes `count` directories in `parent`, all at once. A repeated mkdir would fail.
pub async fn fill(client: &Client, parent: &str, count: usize) {
    client.mkdir(parent).await.unwrap();
    let mkdir = async |number| client.mkdir(&format!("{parent}/{number}")).await;
    futures_util::future::try_join_all((0..count).map(mkdir)).await.unwrap();
}

pub async fn children(client: &Client, path: &str) -> u64 {
    client.stat(path).await.unwrap().attributes.children
}
