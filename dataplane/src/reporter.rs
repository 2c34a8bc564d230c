//! Keeps one NameNode informed, and carries out its orders. It has no sockets and no clock of its
//! own, so a simulation can drive it.
//!
//! Reports, heartbeats and deletions are three loops, so that a slow device delays no heartbeat.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{select, try_join_all, try_join3};
use ringfs_core::limits::MAX_HEAT_BLOCKS;
use ringfs_core::{Error, LeaderId, Result, error};
use ringfs_rpc::node::{BlockReport, DamageReport, Deletion, Heartbeat, Heat, Orders, ReportPart};
use tokio::sync::{Mutex, mpsc};

use crate::replicas::{Cursor, News, Replicas};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The least time between two heartbeats, and between two rounds of changes.
const BREATH: Duration = Duration::from_millis(5);
/// The replies to heartbeats whose deletions may wait.
const MOST_WAITING: usize = 32;

/// A DataNode's shards, and one connection from it to a NameNode. Any future may be dropped.
pub trait Line {
    fn shards(&self) -> u16;

    /// Runs `job` on a shard, to its end even if the future is dropped.
    fn ask<T: Send + 'static>(
        &self,
        shard: u16,
        job: impl AsyncFnOnce(&Replicas) -> T + Send + 'static,
    ) -> impl Future<Output = Result<T>>;

    /// The time since any fixed moment.
    fn now(&self) -> Duration;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()>;

    /// Ends once [`Host::hurry`](crate::replicas::Host::hurry) was called since it last ended.
    fn hurried(&self) -> impl Future<Output = ()>;

    fn register(&self, status: Heartbeat) -> impl Future<Output = Result<()>>;

    fn heartbeat(&self, status: Heartbeat) -> impl Future<Output = Result<Orders>>;

    fn block_report(&self, report: BlockReport) -> impl Future<Output = Result<()>>;

    fn damage_report(&self, report: DamageReport) -> impl Future<Output = Result<()>>;
}

/// Registers, and reports up to `batch` replicas at a time until something fails. The shards
/// collect their changes under the number `listener`, until the caller stops them.
pub async fn report(line: &impl Line, listener: usize, batch: usize) -> Error {
    let Err(cause) = Reporter { line, listener, batch, calling: Mutex::new(()) }.run().await;
    cause
}

struct Reporter<'a, L> {
    line: &'a L,
    listener: usize,
    batch: usize,
    /// Calls go one at a time.
    calling: Mutex<()>,
}

type Deletions = (LeaderId, Vec<Deletion>);

impl<L: Line> Reporter<'_, L> {
    async fn run(&self) -> Result<Infallible> {
        let listener = self.listener;
        for shard in 0..self.line.shards() {
            self.line.ask(shard, async move |it: &Replicas| it.listen(listener, true)).await?;
        }
        self.line.register(self.status().await?).await?;
        let (orders, waiting) = mpsc::channel(MOST_WAITING);
        let (never, ..) = try_join3(self.inform(), self.beat(orders), self.obey(waiting)).await?;
        Ok(never)
    }

    async fn inform(&self) -> Result<Infallible> {
        let (line, batch) = (self.line, self.batch);
        let (mut due, mut first) = (line.now() + HEARTBEAT, true);
        for shard in 0..line.shards() {
            let mut next = Some(Cursor::default());
            while let Some(cursor) = next {
                let news;
                (news, next) = line
                    .ask(shard, async move |it: &Replicas| it.list(cursor, batch).await)
                    .await?;
                let last = next.is_none() && shard + 1 == line.shards();
                self.send(ReportPart::Full { first: std::mem::take(&mut first), last }, news)
                    .await?;
                if line.now() >= due {
                    self.send_changes().await?;
                    due = line.now() + HEARTBEAT;
                }
            }
        }
        loop {
            let is_behind = self.send_changes().await?;
            line.sleep(BREATH).await;
            if !is_behind {
                select(pin!(line.sleep(HEARTBEAT)), pin!(line.hurried())).await;
            }
        }
    }

    /// Gives whether more are left.
    async fn send_changes(&self) -> Result<bool> {
        let (listener, batch, mut is_behind) = (self.listener, self.batch, false);
        for shard in 0..self.line.shards() {
            let take = async move |it: &Replicas| it.take_changes(listener, batch).await;
            let news = self.line.ask(shard, take).await??;
            let count = news.replicas.len() + news.removed.len();
            is_behind |= count == batch;
            if count > 0 {
                self.send(ReportPart::Changes, news).await?;
            }
        }
        Ok(is_behind)
    }

    async fn send(&self, part: ReportPart, news: News) -> Result<()> {
        let News { replicas, removed, damaged } = news;
        let _alone = self.calling.lock().await;
        self.line.block_report(BlockReport { part, replicas, removed }).await?;
        if !damaged.is_empty() {
            self.line.damage_report(DamageReport { replicas: damaged }).await?;
        }
        Ok(())
    }

    async fn beat(&self, orders: mpsc::Sender<Deletions>) -> Result<Infallible> {
        let (mut known, mut periods) = (None, vec![0; self.line.shards().into()]);
        loop {
            let status = Heartbeat { heat: self.heat(&mut periods).await?, ..self.status().await? };
            let Orders { leader, delete } = {
                let _alone = self.calling.lock().await;
                self.line.heartbeat(status).await?
            };
            let (is_idle, may_have_more) = (orders.capacity() == MOST_WAITING, !delete.is_empty());
            if let Some(leader) = leader
                && (known.replace(leader) != Some(leader) || may_have_more)
            {
                let queued = orders.try_send((leader, delete));
                queued.map_err(|_| error!(Unavailable, "deletions fell too far behind"))?;
            }
            self.line.sleep(if is_idle && may_have_more { BREATH } else { HEARTBEAT }).await;
        }
    }

    async fn obey(&self, mut waiting: mpsc::Receiver<Deletions>) -> Result<()> {
        let shards = self.line.shards();
        while let Some((leader, orders)) = waiting.recv().await {
            let delete = async |shard| {
                let is_own = |order: &&Deletion| order.block.shard(shards) == shard;
                let own: Vec<_> = orders.iter().filter(is_own).copied().collect();
                self.line
                    .ask(shard, async move |it: &Replicas| it.delete(leader, &own).await)
                    .await?
            };
            try_join_all((0..shards).map(delete)).await?;
        }
        Ok(())
    }

    /// What is new since `periods`, which has the last one that each shard has reported.
    async fn heat(&self, periods: &mut [u64]) -> Result<Vec<Heat>> {
        let (most, mut all) = (MAX_HEAT_BLOCKS / periods.len(), Vec::new());
        for (shard, period) in (0..).zip(periods) {
            let seen = *period;
            let heat;
            (*period, heat) =
                self.line.ask(shard, async move |it: &Replicas| it.heat(seen, most)).await?;
            all.extend(heat);
        }
        Ok(all)
    }

    async fn status(&self) -> Result<Heartbeat> {
        let of_shard = async |it: &Replicas| Heartbeat {
            devices: it.devices(),
            load: it.load() as u32,
            memory: it.memory_usage(),
            ..Default::default()
        };
        let mut total = self.line.ask(0, of_shard).await?;
        for shard in 1..self.line.shards() {
            let Heartbeat { devices, load, memory, .. } = self.line.ask(shard, of_shard).await?;
            total.load += load;
            total.memory += memory;
            total.devices.iter_mut().zip(devices).for_each(|(sum, it)| sum.replicas += it.replicas);
        }
        Ok(total)
    }
}
