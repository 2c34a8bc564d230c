//! A real connection to a NameNode, for the reporter.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use ringfs_client::transport::Connection;
use ringfs_core::{Result, ensure};
use ringfs_rpc::members::ListMembers;
use ringfs_rpc::node::{BlockReport, DamageReport, Heartbeat, Orders, Register};
use ringfs_rpc::{Call, Hello, Role, Service};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::Instant;

use super::hadoop::within;
use super::namenodes::NameNodes;
use crate::local;
use crate::replicas::Replicas;
use crate::reporter::Line;

/// A NameNode answers from memory, so a longer silence means that it is frozen or cut off.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between two calls for the members.
const MEMBERS_PERIOD: Duration = Duration::from_secs(2);
const MEMORY_RETRY: Duration = Duration::from_secs(1);

pub(super) struct NameNodeLine<'a> {
    namenodes: &'a NameNodes<'a>,
    connection: Connection,
    /// Calls go one at a time.
    calling: Mutex<()>,
    registered: Notify,
    hurry: Mutex<watch::Receiver<()>>,
    opened: Instant,
    listed: Cell<Instant>,
    pub has_registered: Cell<bool>,
}

impl<'a> NameNodeLine<'a> {
    pub async fn open(namenodes: &'a NameNodes<'a>, address: &str) -> Result<Self> {
        let (identity, opened) = (&namenodes.agent.node.identity, Instant::now());
        let role = Role::DataNode(identity.node());
        let hello = Hello { service: Service::NameNode, cluster: identity.cluster(), role };
        let connection = Connection::connect(address, &hello).await?;
        identity.join(connection.welcome().cluster)?;
        let hurry = Mutex::new(namenodes.agent.node.hurry.subscribe());
        let (listed, has_registered) = (Cell::new(opened), Cell::new(false));
        let (calling, registered) = Default::default();
        let line = Self {
            namenodes,
            connection,
            calling,
            registered,
            hurry,
            opened,
            listed,
            has_registered,
        };
        // First, so that a member with a second name does not get two reporters.
        line.list_members().await?;
        ensure!(namenodes.includes(address), Unavailable, "no member has this address");
        Ok(line)
    }

    async fn call<C: Call + 'static>(&self, call: &C) -> Result<C::Reply> {
        let _alone = self.calling.lock().await;
        within(PATIENCE, self.connection.call(call)).await
    }

    /// Reports the memory replicas. After a failure it starts afresh, and heartbeats go on.
    pub async fn report_memory(&self) -> Infallible {
        self.registered.notified().await;
        loop {
            let Err(cause) =
                local::report(self.namenodes.agent, async |it| self.call(&it).await).await;
            tracing::debug!("cannot report the memory replicas: {cause}");
            tokio::time::sleep(MEMORY_RETRY).await;
        }
    }

    async fn list_members(&self) -> Result<()> {
        self.namenodes.learn(self.call(&ListMembers).await?);
        self.listed.set(Instant::now());
        Ok(())
    }

    fn with_absent_devices(&self, mut status: Heartbeat) -> Heartbeat {
        for (position, device) in &self.namenodes.agent.node.absent_devices {
            status.devices.insert(*position, device.clone());
        }
        status
    }
}

impl Line for NameNodeLine<'_> {
    fn shards(&self) -> u16 {
        self.namenodes.agent.shards.len() as u16
    }

    async fn ask<T: Send + 'static>(
        &self,
        shard: u16,
        job: impl AsyncFnOnce(&Replicas) -> T + Send + 'static,
    ) -> Result<T> {
        self.namenodes.agent.shards[usize::from(shard)].ask(job).await
    }

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    async fn hurried(&self) {
        self.hurry.lock().await.changed().await.expect("the node outlives its reporters");
    }

    async fn register(&self, status: Heartbeat) -> Result<()> {
        let agent = self.namenodes.agent;
        let register = Register {
            address: agent.address.clone(),
            rack: agent.config.rack.clone(),
            shards: self.shards(),
            pid: std::process::id(),
            status: self.with_absent_devices(status),
        };
        self.call(&register).await?;
        self.has_registered.set(true);
        self.registered.notify_one();
        tracing::info!("registered with the NameNode at {}", self.connection.address());
        Ok(())
    }

    async fn heartbeat(&self, status: Heartbeat) -> Result<Orders> {
        if self.listed.get().elapsed() >= MEMBERS_PERIOD {
            self.list_members().await?;
        }
        let orders = self.call(&self.with_absent_devices(status)).await?;
        self.namenodes.heard.set(Instant::now());
        Ok(orders)
    }

    async fn block_report(&self, report: BlockReport) -> Result<()> {
        self.call(&report).await
    }

    async fn damage_report(&self, report: DamageReport) -> Result<()> {
        self.call(&report).await
    }
}
