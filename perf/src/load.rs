//! The load generator: closed loops, spread over threads that share nothing but a counter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use ringfs_client::{Client, ClientOptions};
use ringfs_core::{Result, error};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinSet};

use crate::waiter;

/// How much to do. A load ends at whichever limit comes first.
#[derive(Clone, Copy)]
pub struct Plan {
    pub streams: usize,
    pub steps: u64,
    pub duration: Option<Duration>,
}

impl Plan {
    pub fn counted(streams: usize, steps: u64) -> Self {
        Self { streams, steps, duration: None }
    }

    pub fn timed(streams: usize, duration: Duration) -> Self {
        Self { streams, steps: u64::MAX, duration: Some(duration) }
    }
}

/// What was done.
pub struct Tally {
    /// Bytes, entries or operations.
    pub amount: u64,
    pub latency_ns: Histogram<u64>,
}

impl Tally {
    pub fn new() -> Self {
        Self { amount: 0, latency_ns: Histogram::new(2).expect("two digits are allowed") }
    }

    pub fn record(&mut self, amount: u64, latency: Duration) {
        self.amount += amount;
        self.latency_ns.record(latency.as_nanos() as u64).expect("the histogram grows");
    }
}

/// One closed loop.
pub struct Stream<C = Client> {
    pub client: C,
    pub index: u64,
    next_step: Arc<AtomicU64>,
    steps: u64,
    deadline: Option<Instant>,
    /// The end of the last operation, and so the start of this one.
    mark: Instant,
    tally: Tally,
}

impl<C> Stream<C> {
    /// A step that no other stream has taken, until the plan is done.
    pub fn take_step(&self) -> Option<u64> {
        let step = (!self.is_late()).then(|| self.next_step.fetch_add(1, Ordering::Relaxed));
        step.filter(|&step| step < self.steps)
    }

    /// Never true before the first operation, so that every row has one.
    pub fn is_late(&self) -> bool {
        self.tally.amount > 0 && self.deadline.is_some_and(|deadline| self.mark >= deadline)
    }

    /// Leaves what came before out of the next latency. It still counts against the rate.
    pub fn skip(&mut self) {
        self.mark = Instant::now();
    }

    /// Ends an operation, and starts the next.
    pub fn record(&mut self, amount: u64) {
        let start = std::mem::replace(&mut self.mark, Instant::now());
        self.tally.record(amount, self.mark - start);
    }
}

/// The body of a stream, which gives the stream back.
pub trait Work<C = Client>: Future<Output = Result<Stream<C>>> + Send + 'static {}

impl<C, F: Future<Output = Result<Stream<C>>> + Send + 'static> Work<C> for F {}

/// One step of a stream.
pub trait Step: Future<Output = Result<()>> + Send + 'static {}

impl<F: Future<Output = Result<()>> + Send + 'static> Step for F {}

/// A stream in which each step is one operation.
pub async fn each<C: Clone, S: Step>(
    mut stream: Stream<C>,
    step: impl Fn(C, u64) -> S,
) -> Result<Stream<C>> {
    while let Some(number) = stream.take_step() {
        step(stream.client.clone(), number).await?;
        stream.record(1);
    }
    Ok(stream)
}

/// A thread with its own runtime and client. The runtime runs its tasks in order, so the calls of
/// all streams that are ready leave in one socket write.
pub struct Worker<C = Client> {
    pub runtime: Handle,
    pub client: C,
    _ends_thread: oneshot::Sender<()>,
}

impl Worker {
    pub async fn start(url: String, root: String, shared_memory: bool) -> Result<Self> {
        Self::with(connect(url, root, shared_memory)).await
    }
}

/// What makes a client, on the thread that is to run it.
pub trait Connect<C>: Future<Output = Result<C>> + Send + 'static {}

impl<C, F: Future<Output = Result<C>> + Send + 'static> Connect<C> for F {}

async fn connect(url: String, root: String, shared_memory: bool) -> Result<Client> {
    let options = ClientOptions { shared_memory, ..ClientOptions::default() };
    let client = Client::connect_with(&url, options).await?;
    // This also finds the leader before any clock starts.
    client.mkdir_all(&root).await.map(|()| client)
}

impl<C: Send + 'static> Worker<C> {
    async fn with(connect: impl Connect<C>) -> Result<Self> {
        let (started, handle) = oneshot::channel();
        let (ends_thread, ended) = oneshot::channel();
        std::thread::Builder::new().name("load".into()).spawn(|| match waiter::runtime() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(ended);
            }
            Err(error) => drop(started.send(Err(error))),
        })?;
        let runtime = handle.await.expect("the thread answers")?;
        let connect = runtime.spawn(connect);
        Ok(Self { client: joined(connect.await)?, runtime, _ends_thread: ends_thread })
    }
}

pub struct Generator<C = Client>(Vec<Worker<C>>);

impl<C: Clone + Send + 'static> Generator<C> {
    pub async fn with<F: Connect<C>>(threads: usize, connect: impl Fn() -> F) -> Result<Self> {
        let mut workers = Vec::new();
        for _ in 0..threads {
            workers.push(Worker::with(connect()).await?);
        }
        Ok(Self(workers))
    }

    /// Runs the streams of `plan` to their end, or to the first error.
    pub async fn run<W: Work<C>>(
        &self,
        plan: Plan,
        work: impl Fn(Stream<C>) -> W,
    ) -> Result<Tally> {
        let (next_step, mut tasks) = (Arc::<AtomicU64>::default(), JoinSet::new());
        let deadline = plan.duration.map(|duration| Instant::now() + duration);
        for (index, worker) in (0..).zip(self.0.iter().cycle().take(plan.streams)) {
            let stream = Stream {
                client: worker.client.clone(),
                index,
                next_step: next_step.clone(),
                steps: plan.steps,
                deadline,
                mark: Instant::now(),
                tally: Tally::new(),
            };
            tasks.spawn_on(work(stream), &worker.runtime);
        }
        let mut total = Tally::new();
        while let Some(outcome) = tasks.join_next().await {
            let tally = joined(outcome)?.tally;
            total.amount += tally.amount;
            total.latency_ns += tally.latency_ns;
        }
        Ok(total)
    }
}

impl Generator {
    /// Connects each thread to the cluster, and creates the directory `root`.
    pub async fn start(threads: usize, url: &str, root: &str, shared_memory: bool) -> Result<Self> {
        Self::with(threads, || connect(url.into(), root.into(), shared_memory)).await
    }

    pub fn client(&self) -> &Client {
        &self.0[0].client
    }

    /// The bytes that the clients have read through shared memory.
    pub fn shared_bytes(&self) -> u64 {
        self.0.iter().map(|worker| worker.client.shared_memory_bytes()).sum()
    }

    /// Ends the clients' sessions.
    pub async fn close(&self) -> Result<()> {
        for worker in &self.0 {
            worker.client.close().await?;
        }
        Ok(())
    }
}

pub fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    outcome.map_err(|cause| error!(Io, "a stream failed: {cause}"))?
}
