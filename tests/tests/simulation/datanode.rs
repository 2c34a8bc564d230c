//! A DataNode's process: the real replicas and stores, on simulated devices.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, select};
use ringfs_core::{BlockId, NodeId, Replica, ReplicaState, Result, error};
use ringfs_dataplane::replicas::Replicas;
use ringfs_nvme::sim::SimDevice;
use ringfs_nvme::{Buffer, Device, Done, Effort, Operation, Pool, Shard, Store, Writer};
use ringfs_rpc::data::{Commit, Fence, Read, Seal, Write};

use crate::network::Connection;
use crate::reporter;
use crate::runtime::{
    Process, count, note, now_ms, one_in, pick, random, record, skewed, sleep, spawn,
};
use crate::world::{Plant, World};

const TICK_MS: u64 = 1000;
/// For the last node of a chain. Each one before it waits longer, to name the right culprit.
const PATIENCE_MS: u64 = 1500;

pub struct DataNode {
    pub world: Rc<World>,
    pub id: NodeId,
    pub shards: Vec<Replicas>,
    pool: Rc<Pool>,
    /// By the next node, and the length of the chain after it.
    links: RefCell<BTreeMap<(NodeId, usize), Connection<Self>>>,
}

/// Finishes some operation a little after each one is submitted.
struct TimedDevice {
    device: Rc<SimDevice>,
    skips_syncs: bool,
}

impl Device for TimedDevice {
    fn submit(&self, operation: Operation, done: Done) {
        match &operation {
            Operation::Sync if self.skips_syncs => return drop(done.send(Ok(None))),
            Operation::Write(at, buffer) => record((at, buffer.len())),
            _ => {}
        }
        self.device.submit(operation, done);
        let device = self.device.clone();
        let latency_ms = if one_in(100) { skewed(500) } else { random(0..3) };
        Process::current().spawn_at(now_ms() + latency_ms, async move { _ = device.step() });
    }

    fn claimable(&self) -> u64 {
        self.device.claimable()
    }
}

pub fn start(world: &Rc<World>, id: NodeId) {
    let (world, process) = (world.clone(), Process::new());
    world.node(id).process.set(Some(process));
    process.spawn_at(now_ms(), async move {
        let (host, shards, pool) = (world.node(id), random(1..4) as u16, Pool::new(64 << 20));
        if ![0, shards].contains(&host.shards.replace(shards)) {
            count("shard count changed");
        }
        let mut stores = vec![Vec::new(); shards.into()];
        for device in &host.devices {
            let skips_syncs = world.has(Plant::LyingDevices);
            let timed = Rc::new(TimedDevice { device: device.clone(), skips_syncs });
            for (stores, shard) in stores.iter_mut().zip(recover(device, shards).await) {
                let store = Store::new(shard, timed.clone(), pool.clone());
                stores.push(store.clone());
                spawn(maintain(store.clone()));
                spawn(async move { store.run().await });
            }
        }
        let most_writers = *pick(&[1, 100, 100]);
        let shards = stores.into_iter().map(|it| Replicas::new(it, most_writers)).collect();
        let links = RefCell::default();
        let node = Rc::new(DataNode { world: world.clone(), id, shards, pool, links });
        spawn(node.clone().tick());
        (0..world.members.len()).for_each(|member| spawn(reporter::run(node.clone(), member)));
        host.port.listen(node).await;
    });
}

/// It takes time, so that it can be interrupted too.
async fn recover(device: &Rc<SimDevice>, shards: u16) -> Vec<Shard> {
    let steps = async {
        loop {
            sleep(random(0..5)).await;
            device.step();
        }
    };
    let (recovered, _) = select(pin!(device.recover(shards)), pin!(steps)).await.factor_first();
    recovered.expect("a store must open after any crash")
}

async fn maintain(store: Rc<Store>) {
    while store.volume().health().is_ok() {
        sleep(TICK_MS).await;
        let effort = if one_in(20) { Effort::Thorough } else { Effort::Routine };
        let outcome = store.maintain(effort).await;
        assert!(outcome.is_ok() || store.volume().health().is_err(), "upkeep failed: {outcome:?}");
    }
}

/// Sends a packet at once, and gives the future of the whole chain's reply.
pub fn send(
    connection: &Connection<DataNode>,
    call: Write,
    cells: Rc<[u8]>,
) -> LocalBoxFuture<'static, Result<()>> {
    let patience_ms = PATIENCE_MS * (1 + call.downstream.len() as u64);
    connection.call_with_copies(patience_ms, move |node| node.write(call, cells)).boxed_local()
}

impl DataNode {
    pub fn shard(&self, block: BlockId) -> &Replicas {
        &self.shards[usize::from(block.shard(self.shards.len() as u16))]
    }

    /// All that its stores have committed.
    pub fn replicas(&self) -> Vec<Replica> {
        let stores = self.shards.iter().flat_map(Replicas::stores);
        stores.flat_map(|store| store.scan(0, usize::MAX).0).collect()
    }

    async fn tick(self: Rc<Self>) {
        loop {
            sleep(TICK_MS).await;
            for shard in &self.shards {
                shard.tick().await;
            }
        }
    }

    async fn write(self: Rc<Self>, mut call: Write, cells: Rc<[u8]>) -> Result<()> {
        call.commit = match (self.world.plant, call.commit) {
            (Some(Plant::SkippedSyncs), Commit::Sync) => Commit::Flush,
            (Some(Plant::SkippedFlushes), Commit::Flush) => Commit::None,
            (_, commit) => commit,
        };
        let headroom = Writer::headroom(call.format, call.offset);
        let end = headroom + cells.len();
        let mut buffer = self.pool.take(end).slice(headroom..end);
        buffer.fill().copy_from_slice(&cells);
        let forward = async |cells: &Buffer| self.forward(&call, cells);
        let outcome = self.shard(call.block).write(&call, buffer, forward).await;
        note(format_args!("node {}: {call:?} gives {outcome:?}", self.id.0));
        outcome.map_err(|error| error.blame(self.id))
    }

    fn forward(&self, call: &Write, cells: &[u8]) -> impl Future<Output = Result<()>> + use<> {
        let sent = call.downstream.split_first().map(|(next, rest)| {
            let mut links = self.links.borrow_mut();
            links.retain(|_, link| !link.is_broken());
            let dial = || self.world.node(next.id).port.dial();
            let link = links.entry((next.id, rest.len())).or_insert_with(dial);
            (next.id, send(link, Write { downstream: rest.to_vec(), ..*call }, cells.into()))
        });
        async move {
            let Some((next, reply)) = sent else { return Ok(()) };
            reply.await.map_err(|error| error.blame(next))
        }
    }

    /// Gives the bytes of the range, which no fault of this simulation may damage.
    pub async fn read(self: Rc<Self>, call: Read) -> Result<Vec<u8>> {
        let (reply, cells) = self.shard(call.block).read(call).await?;
        let verdict = reply.format.verify(call.block, reply.offset, reply.len.into(), &cells);
        verdict.expect("a replica is damaged");
        let mut bytes = vec![0; call.len as usize];
        reply.format.copy_data(&cells, (call.offset - reply.offset) as usize, &mut bytes);
        Ok(bytes)
    }

    pub async fn fence(self: Rc<Self>, call: Fence) -> Result<Option<Replica>> {
        if self.world.has(Plant::LateFence) {
            return Ok(self.replicas().into_iter().find(|replica| replica.block == call.block));
        }
        let outcome = self.shard(call.block).fence(call).await;
        note(format_args!("node {}: {call:?} gives {outcome:?}", self.id.0));
        count(match outcome.as_ref().map(|replica| replica.map(|it| it.state)) {
            Ok(Some(ReplicaState::Writing)) => "open replica fenced",
            Ok(Some(ReplicaState::Interrupted)) => "interrupted replica fenced",
            Ok(Some(ReplicaState::Finalized)) => "closed replica fenced",
            Ok(None) => "fence found nothing",
            Err(_) => "fence refused",
        });
        outcome
    }

    pub async fn seal(self: Rc<Self>, call: Seal) -> Result<()> {
        let (block, shard) = (call.block, self.shard(call.block));
        if self.world.has(Plant::LateFence) {
            let fence = Fence { block, min_stamp: ringfs_core::Stamp::FIRST, stamp: call.fence };
            shard.fence(fence).await?.ok_or_else(|| error!(MissingReplica, "it is gone"))?;
        }
        let outcome = shard.seal(call).await;
        note(format_args!("node {}: {call:?} gives {outcome:?}", self.id.0));
        outcome
    }
}
