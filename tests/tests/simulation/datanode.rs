//! A DataNode's process: the real replicas and stores, on simulated devices.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use ringfs_core::{BlockId, LeaderId, NodeId, Replica, ReplicaState, Result, error};
use ringfs_dataplane::replicas::{Host, Replicas, SCRUB_SLICES, Work};
use ringfs_nvme::{Buffer, Effort, Pool, Signal, Store, Writer};
use ringfs_rpc::data::{Commit, Fence, Read, Seal, Stage, Write};
use ringfs_rpc::node::DeviceUsage;

use crate::network::Connection;
use crate::reporter;
use crate::runtime::{Process, count, note, now_ms, one_in, pick, random, skewed, sleep, spawn};
use crate::world::{Plant, World};

const TICK_MS: u64 = 1000;
/// For the last node of a chain. Each one before it waits longer, to name the right culprit.
const PATIENCE_MS: u64 = 1500;
/// The steps of one pass of the scrubber.
const SCRUB_STEPS: u64 = 4;
const SCRUB_STEP_MS: u64 = 4000;

thread_local! {
    /// A new pool would map and clear its pages for every process.
    static POOL: Rc<Pool> = Pool::new(1 << 40);
}

pub struct DataNode {
    pub world: Rc<World>,
    pub id: NodeId,
    pub pid: u32,
    pub shards: Vec<Replicas>,
    pub agent: Rc<Agent>,
    /// By the next node, and the length of the chain after it.
    links: RefCell<BTreeMap<(NodeId, usize), Connection<Self>>>,
}

/// What the shards of one process share.
pub struct Agent {
    world: Rc<World>,
    id: NodeId,
    /// The drive that it could not open.
    pub absent: Option<DeviceUsage>,
    /// How often the reporters were hurried.
    pub hurries: Cell<u64>,
    pub hurried: Signal,
}

impl Host for Agent {
    fn obeys(&self, leader: LeaderId) -> Result<bool> {
        let latest = &self.world.node(self.id).leader;
        latest.update(|latest| latest.max(leader));
        if leader < latest.get() {
            count("deposed leader ignored");
        }
        Ok(leader == latest.get())
    }

    fn turn(&self, _: Work, bytes: u64) -> LocalBoxFuture<'_, u64> {
        let is_slow = !self.world.is_calm.get() && one_in(10);
        let granted = if one_in(3) { random(bytes / 2..bytes.max(1)) + 1 } else { bytes };
        sleep(if is_slow { skewed(1000) } else { 0 }).map(move |()| granted).boxed_local()
    }

    fn hurry(&self) {
        self.hurries.update(|hurries| hurries + 1);
        self.hurried.raise();
    }

    fn lacks_a_device(&self) -> bool {
        self.absent.is_some()
    }
}

pub fn start(world: &Rc<World>, id: NodeId) {
    let (world, process) = (world.clone(), Process::new());
    world.node(id).process.set(Some(process));
    process.set_clock(world.node(id).clock);
    process.spawn_at(now_ms(), async move {
        let (host, shards) = (world.node(id), *pick(&[1, 1, 2, 3]));
        if ![0, shards].contains(&host.shards.replace(shards)) {
            count("shard count changed");
        }
        let mut drives = host.drives.clone();
        let lacks_a_device = drives.len() > 1 && !world.is_calm.get() && one_in(8);
        let absent = lacks_a_device.then(|| {
            count("started without a disk");
            drives.remove(random(0..2) as usize).leave_out()
        });
        let mut stores = vec![Vec::new(); shards.into()];
        for drive in drives {
            let opened = drive.open(shards, &POOL.with(Rc::clone)).await;
            for (stores, store) in stores.iter_mut().zip(opened) {
                stores.push(store.clone());
                spawn(maintain(world.clone(), store.clone()));
                spawn(async move { store.run().await });
            }
        }
        if let [one, other] = &host.drives[..]
            && one.holdings().iter().any(|(it, _)| other.holding(it.block).is_some())
        {
            count("started with a replica on two disks");
        }
        host.needs_restart.set(lacks_a_device);
        world.fates.borrow_mut().fetches.retain(|(node, _)| *node != id);
        let (hurries, hurried, links) = Default::default();
        let agent = Rc::new(Agent { world: world.clone(), id, absent, hurries, hurried });
        let most_writers = *pick(&[1, 100, 100]);
        let memory_bytes = *pick(&[0, 1 << 20]);
        let shard = |stores| {
            let shard = Replicas::new(stores, most_writers, agent.clone());
            shard.memory().start(memory_bytes, || Duration::ZERO);
            shard
        };
        let shards = stores.into_iter().map(shard).collect();
        let pid = random(1..1 << 22) as u32;
        let node = Rc::new(DataNode { world: world.clone(), id, pid, shards, agent, links });
        spawn(node.clone().tick());
        spawn(node.clone().scrub());
        (0..world.members.len()).for_each(|member| spawn(reporter::run(node.clone(), member)));
        host.port.listen(node).await;
    });
}

async fn maintain(world: Rc<World>, store: Rc<Store>) {
    while store.volume().health().is_ok() {
        sleep(random(TICK_MS..3 * TICK_MS)).await;
        let is_emptied = world.is_calm.get() && world.oracle.borrow().blocks.is_empty();
        let effort = if is_emptied || one_in(20) { Effort::Thorough } else { Effort::Routine };
        let outcome = store.maintain(effort).await;
        assert!(outcome.is_ok() || store.volume().health().is_err(), "upkeep failed: {outcome:?}");
    }
}

/// A copy of `cells`, after `headroom` bytes of a page.
pub fn buffer(headroom: usize, cells: &[u8]) -> Buffer {
    let end = headroom + cells.len();
    let mut buffer = POOL.with(|pool| pool.take(end)).slice(headroom..end);
    buffer.fill().copy_from_slice(cells);
    buffer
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

    async fn tick(self: Rc<Self>) {
        loop {
            sleep(TICK_MS).await;
            for shard in &self.shards {
                shard.watch();
                shard.tick().await;
            }
        }
    }

    /// Some processes leave rot unseen until the storm is over.
    async fn scrub(self: Rc<Self>) {
        let is_keen = one_in(2);
        loop {
            sleep(SCRUB_STEP_MS).await;
            for shard in self.shards.iter().filter(|_| is_keen || self.world.is_calm.get()) {
                shard.scrub(SCRUB_SLICES / SCRUB_STEPS, async |_| sleep(random(0..20)).await).await;
            }
        }
    }

    async fn write(self: Rc<Self>, mut call: Write, cells: Rc<[u8]>) -> Result<()> {
        call.commit = match (self.world.plant, call.commit) {
            (Some(Plant::SkippedSyncs), Commit::Sync) => Commit::Flush,
            (Some(Plant::SkippedFlushes), Commit::Flush) => Commit::None,
            (_, commit) => commit,
        };
        let buffer = buffer(Writer::headroom(call.format, call.offset), &cells);
        let forward = async |cells: &Buffer| self.forward(&call, cells);
        let outcome = self.shard(call.block).write(&call, buffer, forward).await;
        note(format_args!("node {}: {call:?} gives {outcome:?}", self.id.0));
        outcome.map_err(|error| error.blame(self.id))
    }

    fn forward(&self, call: &Write, cells: &[u8]) -> impl Future<Output = Result<()>> + use<> {
        let sent = call.onward().map(|(next, call)| {
            let mut links = self.links.borrow_mut();
            links.retain(|_, link| !link.is_broken());
            let dial = || self.world.node(next.id).port.dial();
            let link = links.entry((next.id, call.downstream.len())).or_insert_with(dial);
            (next.id, send(link, call, cells.into()))
        });
        async move {
            let Some((next, reply)) = sent else { return Ok(()) };
            reply.await.map_err(|error| error.blame(next))
        }
    }

    /// Gives the bytes of the range, verified as a client does.
    pub async fn read(self: Rc<Self>, call: Read) -> Result<Vec<u8>> {
        let shard = self.shard(call.block);
        let hits = shard.memory_usage().hits;
        let (reply, cells) = shard.read(call).await?;
        if shard.memory_usage().hits > hits {
            count("read from memory");
        }
        let verdict = reply.format.verify(call.block, reply.offset, reply.len.into(), &cells);
        let drives = &self.world.node(self.id).drives;
        let has_rotted = drives.iter().any(|drive| drive.has_rotted(call.block));
        assert!(verdict.is_ok() || has_rotted, "a replica is damaged: {verdict:?}");
        verdict?;
        let mut bytes = vec![0; call.len as usize];
        reply.format.copy_data(&cells, (call.offset - reply.offset) as usize, &mut bytes);
        Ok(bytes)
    }

    /// Gives `target` an open replica for a Java writer, as `dataplane/src/shard/hadoop/whole.rs` does.
    pub async fn transfer(self: Rc<Self>, known: Read, target: NodeId) -> Result<()> {
        let (block, shard) = (known.block, self.shard(known.block));
        let (replica, format) = shard.describe(block, known.stamp, known.len.into())?;
        let (stamp, stage) = (replica.stamp, Stage::Copy { len: replica.len });
        let (link, step) = (self.world.node(target).port.dial(), 4 * format.cell_data());
        for offset in (0..replica.len).step_by(step as usize) {
            let len = step.min(replica.len - offset) as u32;
            let (found, cells) = shard.read_verified(Read { block, stamp, offset, len }).await?;
            let commit = match replica.state {
                _ if offset + step < replica.len => Commit::None,
                ReplicaState::Finalized => Commit::Finalize,
                _ => Commit::Sync,
            };
            let (len, downstream, classes) = (found.len, Vec::new(), Vec::new());
            let call =
                Write { block, stamp, stage, format, offset, len, commit, downstream, classes };
            send(&link, call, cells[..].into()).await?;
        }
        Ok(())
    }

    pub async fn fence(self: Rc<Self>, call: Fence) -> Result<Option<Replica>> {
        if self.world.has(Plant::LateFence) {
            let held = self.shard(call.block).describe(call.block, call.min_stamp, 0);
            return Ok(held.ok().map(|(replica, _)| replica));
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
