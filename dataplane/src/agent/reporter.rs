//! Keeps one NameNode informed, and carries out its orders.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use ringfs_client::transport::Connection;
use ringfs_core::limits::MAX_REPORT_BATCH;
use ringfs_core::{ErrorKind, Result};
use ringfs_rpc::node::{BlockReport, Heartbeat, Orders, Register, ReportPart};
use ringfs_rpc::{Hello, Role, Service};
use tokio::time::{Instant, sleep, sleep_until};

use super::Agent;
use crate::replicas::{Cursor, Replicas};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Between attempts to connect. It grows with the outage.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));
/// An outage is logged once it has lasted this long.
const QUIET: Duration = Duration::from_secs(3);

/// `number` is the NameNode's position in the configuration.
pub async fn run(agent: Arc<Agent>, number: usize) -> Infallible {
    let address = &agent.config.namenodes[number];
    let (mut since, mut logged) = (Instant::now(), None);
    loop {
        let cause = match Reporter::register(&agent, number).await {
            Ok(reporter) => {
                tracing::info!("registered with the NameNode at {address}");
                let Err(cause) = reporter.report().await;
                (since, logged) = (Instant::now(), None);
                cause
            }
            Err(cause) => cause,
        };
        let _ = agent.ask_all(async move |replicas| replicas.listen(number, false)).await;
        let is_foreign = cause.kind == ErrorKind::WrongPeer;
        if (is_foreign || since.elapsed() > QUIET) && logged.replace(cause.kind) != Some(cause.kind)
        {
            let cure = match is_foreign {
                true => "correct namenodes in the configuration; no block is deleted",
                false => "still trying",
            };
            tracing::warn!("cannot register with the NameNode at {address}: {cause}; {cure}");
        }
        sleep((since.elapsed() / 16).clamp(PAUSES.0, PAUSES.1)).await;
    }
}

struct Reporter<'a> {
    agent: &'a Agent,
    number: usize,
    connection: Connection,
}

impl<'a> Reporter<'a> {
    async fn register(agent: &'a Agent, number: usize) -> Result<Self> {
        let identity = &agent.identity;
        let role = Role::DataNode(identity.node());
        let hello = Hello { service: Service::NameNode, cluster: identity.cluster(), role };
        let connection = Connection::connect(&agent.config.namenodes[number], &hello).await?;
        identity.join(connection.welcome().cluster)?;
        agent.ask_all(async move |replicas| replicas.listen(number, true)).await?;
        let register = Register {
            address: agent.address.clone(),
            rack: agent.config.rack.clone(),
            shards: agent.shards.len() as u16,
            pid: std::process::id(),
            status: agent.status().await?,
        };
        connection.call(&register).await?;
        Ok(Self { agent, number, connection })
    }

    async fn report(&self) -> Result<Infallible> {
        let mut due = Instant::now() + HEARTBEAT;
        let mut first = true;
        for (number, shard) in self.agent.shards.iter().enumerate() {
            let mut next = Some(Cursor::default());
            while let Some(cursor) = next {
                let list = async move |it: &Replicas| it.list(cursor, MAX_REPORT_BATCH).await;
                let replicas;
                (replicas, next) = shard.ask(list).await?;
                let last = next.is_none() && number + 1 == self.agent.shards.len();
                let part = ReportPart::Full { first: std::mem::take(&mut first), last };
                self.connection.call(&BlockReport { part, replicas, removed: Vec::new() }).await?;
                if Instant::now() >= due {
                    due = self.beat().await?;
                }
            }
        }
        loop {
            sleep_until(self.beat().await?).await;
        }
    }

    /// Sends the changes and a heartbeat, and gives the time of the next.
    async fn beat(&self) -> Result<Instant> {
        let (number, mut is_behind) = (self.number, false);
        for shard in &self.agent.shards {
            let take = async move |it: &Replicas| it.take_changes(number, MAX_REPORT_BATCH).await;
            let (replicas, removed) = shard.ask(take).await??;
            is_behind |= replicas.len() + removed.len() == MAX_REPORT_BATCH;
            if !replicas.is_empty() || !removed.is_empty() {
                let report = BlockReport { part: ReportPart::Changes, replicas, removed };
                self.connection.call(&report).await?;
            }
        }
        let orders = self.connection.call(&self.agent.status().await?).await?;
        is_behind |= !orders.delete.is_empty();
        self.obey(orders).await?;
        Ok(Instant::now() + if is_behind { PAUSES.0 } else { HEARTBEAT })
    }

    async fn obey(&self, orders: Orders) -> Result<()> {
        let Some(leader) = orders.leader else { return Ok(()) };
        if self.agent.identity.obeys(leader)? && !orders.delete.is_empty() {
            let count = self.agent.shards.len() as u16;
            let delete = |(number, shard)| {
                let is_own =
                    |order: &&ringfs_rpc::node::Deletion| order.block.shard(count) == number;
                let own: Vec<_> = orders.delete.iter().filter(is_own).copied().collect();
                crate::shard::Handle::ask(shard, async move |it: &Replicas| it.delete(&own).await)
            };
            try_join_all((0..).zip(&self.agent.shards).map(delete)).await?;
        }
        Ok(())
    }
}

impl Agent {
    async fn ask_all<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(&Replicas) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let mut answers = Vec::new();
        for shard in &self.shards {
            answers.push(shard.ask(job.clone()).await?);
        }
        Ok(answers)
    }

    async fn status(&self) -> Result<Heartbeat> {
        let of_shard = async |replicas: &Replicas| Heartbeat {
            devices: replicas.devices(),
            load: replicas.load() as u32,
        };
        let total = self.ask_all(of_shard).await?.into_iter().reduce(|mut total, shard| {
            total.load += shard.load;
            for (sum, device) in total.devices.iter_mut().zip(shard.devices) {
                sum.replicas += device.replicas;
            }
            total
        });
        Ok(total.expect("a node has a shard"))
    }
}
