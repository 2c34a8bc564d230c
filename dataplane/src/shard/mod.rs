//! The thread of one shard, and the handle through which the agent reaches it.

mod hadoop;
mod links;
mod serve;
mod splice;
mod wire;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use ringfs_core::limits::KIB;
use ringfs_core::{ErrorKind, NodeId, Result, error};
use ringfs_nvme::{Buffer, Effort, Pool, Store};
use ringfs_rpc::data::{Cells, NodeAddress, Write};
use ringfs_rpc::repair::Lend;
use tokio::sync::oneshot;

pub use self::hadoop::Connection as HadoopConnection;
use self::links::Links;
use self::serve::Admission;
use self::wire::Wires;
use crate::gate::Drive;
use crate::local::Holdings;
use crate::node::{Node, ShardHost};
use crate::replicas::{Replicas, SCRUB_SLICES};
use crate::runtime;

const TICK: Duration = Duration::from_secs(1);
/// What an open replica may hold outside the pool.
const WRITER_BYTES: usize = 128 * KIB;
const MAILBOX: usize = 1024;
/// The scrubber is planned to finish this early, so that delays do not make it late.
const SCRUB_MARGIN: f64 = 0.1;
/// Its pauses, in seconds. The least lets the shard serve others.
const SCRUB_PAUSES: (f64, f64) = (100e-6, 1e7);

pub struct Setup {
    pub number: u16,
    pub count: u16,
    pub cpu: Option<usize>,
    pub memory: usize,
    /// Its part of the memory tier's budget.
    pub cache_memory: usize,
    pub scrub_period: Duration,
    pub node: Arc<Node>,
    pub stores: Vec<(Drive, ringfs_nvme::Shard)>,
    /// All shards, once they have started.
    pub peers: Arc<OnceLock<Vec<Handle>>>,
    /// Resolves names and dials, which may block or need timers.
    pub agent: tokio::runtime::Handle,
}

pub struct Shard {
    pub replicas: Replicas,
    pub holdings: Rc<Holdings>,
    id: NodeId,
    node: Arc<Node>,
    number: u16,
    count: u16,
    pool: Rc<Pool>,
    admission: Admission,
    links: Links,
    wires: Wires,
    peers: Arc<OnceLock<Vec<Handle>>>,
    hadoop: hadoop::Shared,
}

type Job = Box<dyn FnOnce(Rc<Shard>) + Send>;

#[derive(Clone)]
pub struct Handle(async_channel::Sender<Job>);

impl Handle {
    /// Starts the thread. It runs until the process ends, and its panic ends the process.
    pub fn start(setup: Setup) -> Result<Self> {
        let (jobs, mailbox) = async_channel::bounded::<Job>(MAILBOX);
        let (started, outcome) = mpsc::channel();
        let thread = std::thread::Builder::new().name(format!("shard-{}", setup.number));
        thread.spawn(move || {
            let serve = || -> Result<()> {
                let shard = Shard::start(setup)?;
                let _ = started.send(Ok(()));
                runtime::spawn(async move {
                    while let Ok(job) = mailbox.recv().await {
                        job(shard.clone());
                    }
                });
                runtime::run()
            };
            match catch_unwind(AssertUnwindSafe(serve)) {
                Ok(failure) => drop(started.send(failure)),
                Err(_) => std::process::abort(),
            }
        })?;
        outcome.recv().expect("the thread answers, or aborts").map(|()| Self(jobs))
    }

    /// Runs `job` as a task of the shard.
    pub async fn spawn(&self, job: impl AsyncFnOnce(Rc<Shard>) + Send + 'static) -> Result<()> {
        self.send(Box::new(|shard| runtime::spawn(async move { job(shard).await }))).await
    }

    async fn send(&self, job: Job) -> Result<()> {
        self.0.send(job).await.map_err(|_| stopped())
    }

    /// Also waits for what it gives.
    pub async fn ask<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(&Replicas) -> T + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.spawn(async move |shard| drop(answer.send(job(&shard.replicas).await))).await?;
        answered.await.map_err(|_| stopped())
    }

    /// Like [`ask`](Self::ask), for a job that needs the whole shard and does not wait.
    pub async fn with<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Rc<Shard>) -> T + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.send(Box::new(move |shard| drop(answer.send(job(&shard))))).await?;
        answered.await.map_err(|_| stopped())
    }
}

fn stopped() -> ringfs_core::Error {
    error!(Unavailable, "a shard has stopped")
}

impl Shard {
    fn start(setup: Setup) -> Result<Rc<Self>> {
        let (ring, pool) = (runtime::start(setup.cpu)?, Pool::new(setup.memory));
        let open = |(disk, shard): (Drive, _)| Store::new(shard, disk.attach(&ring), pool.clone());
        let stores: Vec<Rc<Store>> = setup.stores.into_iter().map(open).collect();
        for store in &stores {
            runtime::spawn(maintain(store.clone()));
            let store = store.clone();
            runtime::spawn(async move { store.run().await });
        }
        let host = Rc::new(ShardHost { node: setup.node.clone(), shard: setup.number });
        let replicas = Replicas::new(stores, setup.memory / WRITER_BYTES, host);
        let memory = replicas.memory().clone();
        let shard = Rc::new(Self {
            replicas,
            holdings: Holdings::new(setup.node.clone(), memory, setup.agent.clone()),
            id: setup.node.identity.node(),
            node: setup.node.clone(),
            number: setup.number,
            count: setup.count,
            pool: pool.clone(),
            admission: Admission::default(),
            links: Links::new(setup.node, setup.agent, pool),
            wires: Wires::default(),
            peers: setup.peers,
            hadoop: hadoop::Shared::default(),
        });
        let start = Instant::now();
        shard.replicas.memory().start(setup.cache_memory, move || start.elapsed());
        let pulsing = shard.clone();
        runtime::spawn(async move { pulsing.hadoop.pulse.run().await });
        runtime::spawn(every_tick(shard.clone(), async |shard| shard.replicas.tick().await));
        runtime::spawn(every_tick(shard.clone(), async |shard| {
            shard.wires.tick();
            shard.links.tick();
            shard.replicas.watch();
            shard.pool.trim();
        }));
        runtime::spawn(every_tick(shard.clone(), async |shard| shard.tend_holdings().await));
        runtime::spawn(scrub(shard.clone(), setup.scrub_period));
        Ok(shard)
    }

    /// Stores a packet here and on the rest of its chain. An error names the node that failed.
    async fn write(&self, call: &Write, cells: Buffer) -> Result<()> {
        let forward = async |cells: &Buffer| self.links.forward(&self.wires, call, cells).await;
        self.replicas.write(call, cells, forward).await.map_err(|error| error.blame(self.id))
    }

    /// Reads cells of another node's replica.
    pub async fn borrow_cells(&self, source: &NodeAddress, call: Lend) -> Result<(Cells, Buffer)> {
        self.links.lend(&self.wires, source, call).await
    }

    fn peers(&self) -> &[Handle] {
        self.peers.get().expect("all shards start before the first connection")
    }
}

async fn every_tick(shard: Rc<Shard>, work: impl AsyncFn(&Rc<Shard>)) {
    loop {
        runtime::sleep(TICK).await;
        work(&shard).await;
    }
}

async fn scrub(shard: Rc<Shard>, period: Duration) {
    let steps = 1 << period.as_secs().clamp(1, SCRUB_SLICES).ilog2();
    let step = period.as_secs_f64() * (1.0 - SCRUB_MARGIN) / steps as f64;
    let (start, due) = (Instant::now(), Cell::new(0.0));
    let pause = async |share: f64| {
        due.update(|due| due + share * step);
        let wait = due.get() - start.elapsed().as_secs_f64();
        runtime::sleep(Duration::from_secs_f64(wait.clamp(SCRUB_PAUSES.0, SCRUB_PAUSES.1))).await;
    };
    loop {
        shard.replicas.scrub(SCRUB_SLICES / steps, &pause).await;
    }
}

async fn maintain(store: Rc<Store>) {
    while store.volume().health().is_ok() {
        runtime::sleep(TICK).await;
        match store.maintain(Effort::Routine).await {
            Err(cause) if cause.kind != ErrorKind::NoSpace => tracing::warn!("{cause}"),
            _ => {}
        }
    }
}
