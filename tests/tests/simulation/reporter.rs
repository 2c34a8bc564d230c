//! The line over which a DataNode's real reporter calls one member.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use ringfs_control::state::State;
use ringfs_core::{Result, Stamp, ensure};
use ringfs_dataplane::replicas::Replicas;
use ringfs_dataplane::reporter::{Line, report};
use ringfs_rpc::node::{BlockReport, DamageReport, Heartbeat, Orders, Register};
use tokio::sync::oneshot;

use crate::datanode::DataNode;
use crate::member::Member;
use crate::network::Connection;
use crate::runtime::{count, note, random, sleep, spawn};
use crate::world::{Plant, now};

const PATIENCE_MS: u64 = 5000;
/// Small, so that a full report has many parts.
const BATCH: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Register,
    Heartbeat,
    Report,
}

struct Link<'a> {
    node: &'a Rc<DataNode>,
    member: usize,
    connection: Connection<Member>,
    serial: u64,
    /// The member took a report without knowing that it had applied the log.
    is_ahead: Rc<Cell<bool>>,
    /// The hurries that it has followed.
    hurries: Cell<u64>,
}

pub async fn run(node: Rc<DataNode>, member: usize) {
    loop {
        let connection = node.world.members[member].port.dial();
        let (serial, hurries) = (random(0..u64::MAX), node.agent.hurries.clone());
        let link =
            Link { node: &node, member, connection, serial, is_ahead: Rc::default(), hurries };
        report(&link, member, BATCH).await;
        node.shards.iter().for_each(|shard| shard.listen(member, false));
        sleep(random(5..1000)).await;
    }
}

impl Link<'_> {
    /// Serves a call as the NameNode's server does.
    async fn call<T: 'static>(
        &self,
        kind: Kind,
        serve: impl FnOnce(&mut State) -> Result<T> + 'static,
    ) -> Result<T> {
        let (id, serial, is_ahead) = (self.node.id, self.serial, self.is_ahead.clone());
        let serve = move |member: Rc<Member>| async move {
            if kind != Kind::Heartbeat {
                is_ahead.set(is_ahead.get() || member.barrier().await.is_err());
            } else if is_ahead.get() && member.barrier().await.is_ok() {
                count("report ahead of the log");
                member.links.borrow_mut().remove(&id);
            }
            if kind == Kind::Register {
                member.links.borrow_mut().insert(id, serial);
            }
            let is_latest = member.links.borrow().get(&id) == Some(&serial);
            ensure!(is_latest, Unavailable, "the node must register first");
            member.drive(|state| {
                if is_ahead.get() {
                    state.doubt_reports(id);
                }
                serve(state)
            })
        };
        self.connection.call(PATIENCE_MS, serve).await
    }
}

impl Line for Link<'_> {
    fn shards(&self) -> u16 {
        self.node.shards.len() as u16
    }

    async fn ask<T: Send + 'static>(
        &self,
        shard: u16,
        job: impl AsyncFnOnce(&Replicas) -> T + Send + 'static,
    ) -> Result<T> {
        let (node, (answer, answered)) = (self.node.clone(), oneshot::channel());
        spawn(async move { drop(answer.send(job(&node.shards[usize::from(shard)]).await)) });
        Ok(answered.await.expect("a job runs to its end"))
    }

    fn now(&self) -> Duration {
        Duration::from_millis(now().steady_ms)
    }

    async fn sleep(&self, pause: Duration) {
        sleep(pause.as_millis() as u64).await;
    }

    async fn hurried(&self) {
        let agent = &self.node.agent;
        agent.hurried.until(|| agent.hurries.get() > self.hurries.get()).await;
        self.hurries.set(agent.hurries.get());
    }

    async fn register(&self, mut status: Heartbeat) -> Result<()> {
        status.devices.extend(self.node.agent.absent.clone());
        let (id, host) = (self.node.id, self.node.world.node(self.node.id));
        let (address, rack) = (host.address(), host.rack.clone());
        let call = Register { address, rack, shards: self.shards(), pid: self.node.pid, status };
        self.call(Kind::Register, move |state| state.register(id, call, now())).await
    }

    async fn heartbeat(&self, mut status: Heartbeat) -> Result<Orders> {
        status.devices.extend(self.node.agent.absent.clone());
        let (id, world) = (self.node.id, &self.node.world);
        let mut orders =
            self.call(Kind::Heartbeat, move |state| state.heartbeat(id, status, now())).await?;
        for order in &mut orders.delete {
            if world.has(Plant::WideDeletions) {
                order.max_stamp = Stamp::MAX;
            }
            note(format_args!("node {}: {order:?}", id.0));
            world.oracle.borrow().check_deletion(*order);
        }
        if world.has(Plant::IgnoredDeletions) {
            orders.delete.clear();
        }
        Ok(orders)
    }

    async fn block_report(&self, call: BlockReport) -> Result<()> {
        let (id, member) = (self.node.id, self.member);
        self.call(Kind::Report, move |state| {
            note(format_args!("member {member} hears from node {}: {call:?}", id.0));
            state.block_report(id, &call, now())
        })
        .await
    }

    async fn damage_report(&self, call: DamageReport) -> Result<()> {
        let (id, member) = (self.node.id, self.member);
        count("damage reported");
        self.call(Kind::Report, move |state| {
            note(format_args!("member {member} hears from node {}: {call:?}", id.0));
            state.damage_report(id, &call, now())
        })
        .await
    }
}
