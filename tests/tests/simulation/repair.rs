//! A DataNode's side of the leader's orders to make, check and remove replicas.

use std::rc::Rc;

use ringfs_core::{BlockId, ErrorKind, NodeId, Result};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::repair::{Authority, BalanceDisks, Discard, Fetch, Finding, Lend, Move, Vouch};

use crate::copies;
use crate::datanode::{DataNode, buffer};
use crate::network::LATEST_MS;
use crate::runtime::{Process, count, note, now_ms, one_in, pick, random, sleep, spawn};
use crate::world::Plant;

const PATIENCE_MS: u64 = 2000;

impl DataNode {
    /// Orders often wait in the storm, so that later ones overtake them.
    async fn dawdle(&self) {
        let due_ms = now_ms() + if one_in(4) { random(0..LATEST_MS) } else { 0 };
        while now_ms() < due_ms && !self.world.is_calm.get() {
            sleep(500).await;
        }
    }

    /// A copy takes so little time that the storm would seldom hit one.
    fn ambush(&self, node: NodeId) {
        let (world, process) = (self.world.clone(), self.world.node(node).process.get());
        Process::new().spawn_at(now_ms() + random(0..20), async move {
            let host = world.node(node);
            if !world.is_calm.get() && process.is_some() && host.process.get() == process {
                count("node stopped in a copy");
                world.stop_node(host, one_in(2));
            }
        });
    }

    /// Runs `copy`, during which this node's replica of `block` may not be durable.
    async fn copy(&self, block: BlockId, copy: impl Future<Output = Result<()>>) -> Result<()> {
        self.world.fates.borrow_mut().fetches.push((self.id, block));
        let outcome = copy.await;
        // The drives must see that it has replaced any rot.
        self.world.node(self.id).drives.iter().for_each(|drive| _ = drive.holding(block));
        let fetches = &mut self.world.fates.borrow_mut().fetches;
        let at = fetches.iter().position(|fetch| *fetch == (self.id, block));
        fetches.swap_remove(at.expect("it was added above"));
        outcome
    }

    pub async fn fetch(self: Rc<Self>, call: Fetch) -> Result<()> {
        let (world, block) = (&self.world, call.block.id);
        if world.has(Plant::SkippedFetch) {
            return Ok(());
        }
        if one_in(3) {
            self.dawdle().await;
        }
        let lend = async |source: &NodeAddress, call: Lend| {
            let serve = move |it: Rc<Self>| async move {
                let (reply, cells) = it.shard(block).lend(call).await?;
                Ok((reply, cells.to_vec()))
            };
            let (reply, cells) = world.node(source.id).port.dial().call(PATIENCE_MS, serve).await?;
            Ok((reply, buffer(0, &cells)))
        };
        let held = world.node(self.id).drives.iter().find_map(|drive| drive.holding(block));
        world.fates.borrow_mut().add_voucher(block, self.id);
        let is_move = copies::is_move(world, block, call.class);
        if is_move && one_in(20) {
            self.ambush(*pick(&[self.id, call.sources.first().map_or(self.id, |it| it.id)]));
        }
        let outcome = self.copy(block, self.shard(block).fetch(&call, lend)).await;
        note(format_args!("node {}: {call:?} gives {outcome:?}", self.id.0));
        count(match (outcome.as_ref().map_err(|error| error.kind), held) {
            (Ok(()), None) if is_move => "replica moved to another node",
            (Ok(()), None) => "replica fetched",
            (Ok(()), Some((_, false))) => "rotten replica mended in place",
            (Ok(()), Some((held, _))) if held.stamp < call.block.stamp => "old replica replaced",
            (Ok(()), Some(_)) => "fetch repeated",
            (Err(ErrorKind::NotLeader | ErrorKind::Busy), _) => "late fetch refused",
            (Err(_), _) => "fetch failed",
        });
        outcome
    }

    pub async fn vouch(self: Rc<Self>, call: Vouch) -> Result<Finding> {
        if self.world.has(Plant::SkippedVouch) {
            return Ok(Finding::Intact);
        }
        self.world.fates.borrow_mut().add_voucher(call.block.id, self.id);
        let outcome = self.shard(call.block.id).vouch(call).await;
        note(format_args!("node {}: {call:?} gives {outcome:?}", self.id.0));
        count(match outcome {
            Ok(Finding::Intact) => "replica vouched for",
            Ok(Finding::Damaged) => "vouch found damage",
            Ok(Finding::Absent | Finding::Changed) => "vouch found another replica or none",
            Err(_) => "vouch refused",
        });
        outcome
    }

    pub async fn discard(self: Rc<Self>, mut call: Discard) -> Result<()> {
        self.dawdle().await;
        if self.world.has(Plant::SkippedAuthority) {
            let leader = self.world.node(self.id).leader.get();
            call.authority = Authority { leader, serial: u64::MAX };
        }
        let removal = self.shard(call.block.id).discard(call);
        let outcome = copies::guard(&self.world, self.id, call.block.id, removal).await;
        note(format_args!("node {}: {call:?} gives {outcome:?}", self.id.0));
        count(if outcome.is_ok() { "replica discarded" } else { "discard refused" });
        outcome
    }

    pub async fn relocate(self: Rc<Self>, call: Move) -> Result<()> {
        let (world, block) = (&self.world, call.block.id);
        if world.has(Plant::SkippedMove) {
            return Ok(());
        }
        if one_in(3) {
            self.dawdle().await;
        }
        if one_in(20) {
            self.ambush(self.id);
        }
        let was_there = copies::class_on(world, self.id, block) == Some(call.class);
        let outcome = self.copy(block, self.shard(block).relocate(call)).await;
        note(format_args!("node {}: {call:?} gives {outcome:?}", self.id.0));
        count(match outcome {
            Ok(()) if was_there => "move repeated",
            Ok(()) => "replica moved within its node",
            Err(_) => "move failed",
        });
        outcome
    }

    pub async fn balance_disks(self: Rc<Self>, call: BalanceDisks) -> Result<u64> {
        let bytes_left = self.shards.iter().map(|shard| shard.balance_disks(call)).sum();
        if bytes_left > 0 {
            count("disks out of balance");
        }
        for number in 0..self.shards.len() {
            let node = self.clone();
            spawn(async move { node.shards[number].move_replicas().await });
        }
        Ok(bytes_left)
    }
}
