//! A DataNode's calls to one member, in the order of the real reporter, with small batches.

use std::convert::Infallible;
use std::rc::Rc;

use ringfs_control::state::State;
use ringfs_core::{Result, Stamp};
use ringfs_dataplane::replicas::{Cursor, Replicas};
use ringfs_rpc::node::{BlockReport, DeviceUsage, Heartbeat, Orders, Register, ReportPart};

use crate::datanode::DataNode;
use crate::member::Member;
use crate::network::Connection;
use crate::runtime::{count, note, now_ms, random, sleep};
use crate::world::{Plant, now};

const HEARTBEAT_MS: u64 = 1000;
const PATIENCE_MS: u64 = 5000;
const BATCH: usize = 6;

struct Reporter<'a> {
    node: &'a DataNode,
    member: usize,
    connection: Connection<Member>,
}

pub async fn run(node: Rc<DataNode>, member: usize) {
    loop {
        let connection = node.world.members[member].port.dial();
        node.shards.iter().for_each(|shard| shard.listen(member, true));
        let Err(_) = Reporter { node: &node, member, connection }.report().await;
        node.shards.iter().for_each(|shard| shard.listen(member, false));
        sleep(random(5..500)).await;
    }
}

impl Reporter<'_> {
    async fn call<T: 'static>(
        &self,
        serve: impl FnOnce(&mut State) -> Result<T> + 'static,
    ) -> Result<T> {
        self.connection.call(PATIENCE_MS, |member| async move { member.drive(serve) }).await
    }

    async fn send(&self, report: BlockReport) -> Result<()> {
        let (id, member) = (self.node.id, self.member);
        self.call(move |state| {
            note(format_args!("member {member} hears from node {}: {report:?}", id.0));
            state.block_report(id, &report, now())
        })
        .await
    }

    async fn report(&self) -> Result<Infallible> {
        let (id, shards) = (self.node.id, &self.node.shards);
        let register = Register {
            address: format!("node{}:1", id.0),
            rack: format!("/rack{}", id.0 % 2),
            shards: shards.len() as u16,
            pid: 0,
            status: self.status(),
        };
        self.call(move |state| state.register(id, register, now())).await?;
        let (mut due_ms, mut first) = (now_ms() + HEARTBEAT_MS, true);
        for (number, shard) in shards.iter().enumerate() {
            let mut next = Some(Cursor::default());
            while let Some(cursor) = next {
                let replicas;
                (replicas, next) = shard.list(cursor, BATCH).await;
                let last = next.is_none() && number + 1 == shards.len();
                let part = ReportPart::Full { first: std::mem::take(&mut first), last };
                self.send(BlockReport { part, replicas, removed: Vec::new() }).await?;
                if now_ms() >= due_ms {
                    due_ms = self.beat().await? + now_ms();
                }
            }
        }
        loop {
            sleep(self.beat().await?).await;
        }
    }

    /// Sends the changes and a heartbeat, and gives the pause before the next.
    async fn beat(&self) -> Result<u64> {
        let mut is_behind = false;
        for shard in &self.node.shards {
            let (replicas, removed) = shard.take_changes(self.member, BATCH).await?;
            is_behind |= replicas.len() + removed.len() == BATCH;
            if !replicas.is_empty() || !removed.is_empty() {
                self.send(BlockReport { part: ReportPart::Changes, replicas, removed }).await?;
            }
        }
        let (id, status) = (self.node.id, self.status());
        let orders = self.call(move |state| state.heartbeat(id, status, now())).await?;
        is_behind |= !orders.delete.is_empty();
        self.obey(orders).await;
        Ok(if is_behind { 5 } else { HEARTBEAT_MS })
    }

    async fn obey(&self, orders: Orders) {
        let (world, Some(leader)) = (&self.node.world, orders.leader) else { return };
        let latest = &world.node(self.node.id).leader;
        if leader < latest.get() {
            return count("deposed leader ignored");
        }
        latest.set(leader);
        for mut order in orders.delete {
            if world.has(Plant::WideDeletions) {
                order.max_stamp = Stamp::MAX;
            }
            note(format_args!("node {}: {order:?}", self.node.id.0));
            world.oracle.borrow().check_deletion(order);
            if !world.has(Plant::IgnoredDeletions) {
                self.node.shard(order.block).delete(&[order]).await;
            }
        }
    }

    fn status(&self) -> Heartbeat {
        let shards = &self.node.shards;
        let devices = shards[0].devices().into_iter().map(|it| DeviceUsage { replicas: 0, ..it });
        let load = shards.iter().map(Replicas::load).sum::<usize>() as u32;
        Heartbeat { devices: devices.collect(), load }
    }
}
