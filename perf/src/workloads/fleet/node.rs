//! Simulated DataNodes. They speak the real protocol over loopback, and hold no bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringfs_client::transport::Connection;
use ringfs_core::limits::MAX_REPORT_BATCH;
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, ClusterId, Error, NodeId, Replica, ReplicaState, Result};
use ringfs_rpc::local::MemoryReport;
use ringfs_rpc::node::{BlockReport, DeviceUsage, Heartbeat, Register, ReportPart};
use ringfs_rpc::repair::ClosedBlock;
use ringfs_rpc::{Hello, Role, Service};
use ringfs_server::net;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::orders;

const HEARTBEAT: Duration = Duration::from_secs(1);
const REDIAL: Duration = Duration::from_millis(200);
const CAPACITY_BYTES: u64 = 1 << 50;

pub struct Fleet {
    pub cluster: ClusterId,
    namenode: String,
    /// A node's id is its position.
    pub nodes: Vec<Node>,
    /// The full reports that the NameNode has taken.
    pub reports: AtomicU64,
    /// The replicas that were made by order, and when the first was.
    pub fetched: AtomicU64,
    pub first_fetch: OnceLock<Instant>,
    pub last_failure: Mutex<Option<Error>>,
}

pub struct Node {
    pub id: NodeId,
    pub rack: usize,
    pub store: Mutex<Store>,
    /// Makes it start again on a new connection, and so send a full report.
    pub redial: Notify,
    pub is_lost: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Store {
    pub blocks: BTreeMap<BlockId, ClosedBlock>,
    bytes: u64,
    unreported: BTreeSet<BlockId>,
}

impl Store {
    /// Gives whether the block is new here.
    pub fn put(&mut self, block: ClosedBlock) -> bool {
        let is_new = !self.remove(block.id);
        self.blocks.insert(block.id, block);
        self.bytes += block.len;
        is_new
    }

    /// Gives whether the block was here.
    pub fn remove(&mut self, id: BlockId) -> bool {
        self.unreported.insert(id);
        self.blocks.remove(&id).map(|block| self.bytes -= block.len).is_some()
    }

    fn status(&self) -> Heartbeat {
        let device = DeviceUsage {
            path: "data".into(),
            class: Class::Nvme,
            capacity_bytes: CAPACITY_BYTES,
            used_bytes: self.bytes,
            free_bytes: CAPACITY_BYTES.saturating_sub(self.bytes),
            replicas: self.blocks.len() as u64,
            failed: false,
        };
        Heartbeat { devices: vec![device], ..Heartbeat::default() }
    }

    fn report(&self, part: ReportPart, ids: &[BlockId]) -> BlockReport {
        let mut report = BlockReport { part, replicas: Vec::new(), removed: Vec::new() };
        for &block in ids {
            match self.blocks.get(&block) {
                Some(&ClosedBlock { stamp, len, .. }) => {
                    let replica = Replica { block, stamp, len, state: ReplicaState::Finalized };
                    report.replicas.push((replica, Class::Nvme));
                }
                None => report.removed.push(block),
            }
        }
        report
    }
}

impl Fleet {
    /// The nodes are dealt over the racks.
    pub fn new(cluster: ClusterId, namenode: String, nodes: usize, racks: usize) -> Arc<Self> {
        let node = |position| Node {
            id: NodeId(position as u64),
            rack: position % racks,
            store: Mutex::default(),
            redial: Notify::new(),
            is_lost: watch::Sender::new(false),
        };
        let nodes = (0..nodes).map(node).collect();
        let (reports, fetched, first_fetch, last_failure) = Default::default();
        Arc::new(Self { cluster, namenode, nodes, reports, fetched, first_fetch, last_failure })
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    /// Runs a node until it is lost.
    pub async fn run(self: Arc<Self>, id: NodeId) {
        let node = self.node(id);
        let life = async {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let address = listener.local_addr()?.to_string();
            let serve = |socket, _, _| orders::serve(self.clone(), id, socket);
            tokio::select! {
                never = net::accept(listener, serve) => Ok::<_, Error>(never),
                never = self.keep_reporting(node, &address) => Ok(never),
            }
        };
        tokio::select! {
            Err(cause) = life => *self.last_failure.lock() = Some(cause),
            () = node.lost() => {}
        }
    }

    async fn keep_reporting(&self, node: &Node, address: &str) -> Infallible {
        loop {
            tokio::select! {
                Err(cause) = self.report(node, address) => {
                    *self.last_failure.lock() = Some(cause);
                    sleep(REDIAL).await;
                }
                () = node.redial.notified() => {}
            }
        }
    }

    /// Registers and reports in full. Then it makes the calls of a real node each second.
    async fn report(&self, node: &Node, address: &str) -> Result<Infallible> {
        let (cluster, role) = (Some(self.cluster), Role::DataNode(node.id));
        let hello = Hello { service: Service::NameNode, cluster, role };
        let line = Connection::connect(&self.namenode, &hello).await?;
        let (address, rack) = (address.into(), format!("/rack-{}", node.rack));
        let (pid, status) = (std::process::id(), node.store.lock().status());
        line.call(&Register { address, rack, shards: 1, pid, status }).await?;
        let all = Vec::from_iter(node.store.lock().blocks.keys().copied());
        let parts = all.len().div_ceil(MAX_REPORT_BATCH).max(1);
        for at in 0..parts {
            let ids = all.chunks(MAX_REPORT_BATCH).nth(at).unwrap_or_default();
            let part = ReportPart::Full { first: at == 0, last: at + 1 == parts };
            let report = node.store.lock().report(part, ids);
            line.call(&report).await?;
        }
        self.reports.fetch_add(1, Relaxed);
        // Real nodes do not beat in step.
        sleep(HEARTBEAT.mul_f64(fastrand::f64())).await;
        let mut first = true;
        loop {
            node.beat(&line, std::mem::take(&mut first)).await?;
            sleep(HEARTBEAT).await;
        }
    }
}

impl Node {
    pub async fn lost(&self) {
        let _ = self.is_lost.subscribe().wait_for(|is_lost| *is_lost).await;
    }

    async fn beat(&self, line: &Connection, first: bool) -> Result<()> {
        let status = self.store.lock().status();
        for order in line.call(&status).await?.delete {
            let mut store = self.store.lock();
            if store.blocks.get(&order.block).is_none_or(|it| it.stamp <= order.max_stamp) {
                store.remove(order.block);
            }
        }
        let changed = Vec::from_iter(std::mem::take(&mut self.store.lock().unreported));
        for ids in changed.chunks(MAX_REPORT_BATCH) {
            let report = self.store.lock().report(ReportPart::Changes, ids);
            line.call(&report).await?;
        }
        let (more, held, gone, capacity_bytes, used_bytes) = Default::default();
        let memory = MemoryReport { first, more, held, gone, capacity_bytes, used_bytes };
        line.call(&memory).await.map(drop)
    }
}
