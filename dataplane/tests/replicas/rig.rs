//! A DataNode of one shard, and the few steps that every test takes.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_util::future::{FutureExt, LocalBoxFuture};
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, CellFormat, LeaderId, NodeId, Result, Stamp, error};
use ringfs_dataplane::replicas::{Cursor, Host, News, Replicas, Work};
use ringfs_nvme::sim::SimDevice;
use ringfs_nvme::{Effort, Pool, Store};
use ringfs_rpc::data::{Commit, NodeAddress, Read, Stage, Write};
use ringfs_rpc::repair::{Authority, ClosedBlock, Fetch, Lend};

pub const MIB: usize = 1 << 20;

thread_local!(static POOL: Rc<Pool> = Pool::new(64 << 20));

#[derive(Default)]
pub struct Machine {
    leader: Cell<LeaderId>,
    /// The largest step of background work.
    pub step: Cell<Option<u64>>,
    pub lacks_a_device: Cell<bool>,
}

impl Host for Machine {
    fn obeys(&self, leader: LeaderId) -> Result<bool> {
        self.leader.update(|known| known.max(leader));
        Ok(self.leader.get() == leader)
    }

    fn turn(&self, _: Work, bytes: u64) -> LocalBoxFuture<'_, u64> {
        std::future::ready(self.step.get().map_or(bytes, |most| most.min(bytes))).boxed_local()
    }

    fn hurry(&self) {}

    fn lacks_a_device(&self) -> bool {
        self.lacks_a_device.get()
    }
}

pub struct Node {
    pub machine: Rc<Machine>,
    pub devices: Vec<Rc<SimDevice>>,
    pub replicas: Replicas,
    /// The class that writes and fetches ask for.
    pub wanted: Cell<Option<Class>>,
    journals: RefCell<Vec<LocalBoxFuture<'static, ()>>>,
}

pub fn device(seed: u64) -> Rc<SimDevice> {
    SimDevice::new(64 << 20, seed)
}

impl Node {
    pub fn new() -> Self {
        Self::on(vec![device(1)])
    }

    pub fn on(devices: Vec<Rc<SimDevice>>) -> Self {
        let open = |device: &Rc<SimDevice>| {
            let shard = device.block_on(device.recover(1)).unwrap().remove(0);
            Store::new(shard, device.clone(), POOL.with(Rc::clone))
        };
        let (stores, machine) =
            (devices.iter().map(open).collect::<Vec<_>>(), Rc::<Machine>::default());
        let journals = stores.iter().cloned().map(|it| async move { it.run().await }.boxed_local());
        let journals = RefCell::new(journals.collect());
        let replicas = Replicas::new(stores, 100, machine.clone());
        replicas.listen(0, true);
        Self { machine, devices, replicas, wanted: Cell::default(), journals }
    }

    /// Cuts the power, and starts again.
    pub fn crash(self) -> Self {
        self.devices.iter().for_each(|device| device.cut_power());
        Self::on(self.devices)
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        run(&[self], future)
    }

    /// Sends `data` from its start, in packets. The last one has `commit`.
    pub fn send(
        &self,
        block: ClosedBlock,
        format: CellFormat,
        stage: Stage,
        data: &[u8],
        commit: Commit,
    ) -> Result<()> {
        let step = format.cell_floor(500_000) as usize;
        for offset in (0..data.len().max(1)).step_by(step) {
            let part = &data[offset..data.len().min(offset + step)];
            let commit = if offset + step >= data.len() { commit } else { Commit::None };
            self.run(self.packet(block, format, stage, offset as u64, part, commit))?;
        }
        Ok(())
    }

    pub async fn packet(
        &self,
        block: ClosedBlock,
        format: CellFormat,
        stage: Stage,
        offset: u64,
        data: &[u8],
        commit: Commit,
    ) -> Result<()> {
        let call = Write {
            block: block.id,
            stamp: block.stamp,
            stage,
            format,
            offset,
            len: data.len() as u32,
            commit,
            downstream: Vec::new(),
            classes: Vec::from_iter(self.wanted.get()),
        };
        let encoded = format.encode(block.id, offset, data);
        let mut cells = POOL.with(|pool| pool.take(encoded.len()));
        cells.fill().copy_from_slice(&encoded);
        self.replicas.write(&call, cells, async |_| async { Ok(()) }).await
    }

    pub fn write(&self, block: ClosedBlock, data: &[u8], commit: Commit) -> Result<()> {
        let stage = Stage::Create { expected_len: data.len() as u64 };
        self.send(block, CellFormat::default(), stage, data, commit)
    }

    pub fn put(&self, block: ClosedBlock, data: &[u8]) {
        self.write(block, data, Commit::Finalize).unwrap();
    }

    /// The stamp and the verified bytes.
    pub fn get(&self, block: BlockId) -> Result<(Stamp, Vec<u8>)> {
        let (replica, format) = self.replicas.describe(block, Stamp::FIRST, 0)?;
        let (mut data, step) = (vec![0; replica.len as usize], format.cell_floor(500_000) as usize);
        for (offset, out) in (0..).step_by(step).zip(data.chunks_mut(step)) {
            let read = Read { block, stamp: replica.stamp, offset, len: out.len() as u32 };
            format.copy_data(&self.run(self.replicas.read_verified(read))?.1, 0, out);
        }
        Ok((replica.stamp, data))
    }

    /// Flips a bit of the cell of `data` at `offset`.
    pub fn rot(&self, data: &[u8], offset: usize) {
        let hits = |at: usize| self.devices.iter().any(|it| it.rot(&data[at..at + 16], 0));
        // One of the two places may span two pages.
        assert!(hits(offset) || hits(offset + 16));
    }

    /// A source that is `None` cannot be reached.
    pub async fn fetching(
        &self,
        authority: Authority,
        block: ClosedBlock,
        sources: &[Option<&Node>],
    ) -> Result<()> {
        let address = |number| NodeAddress { id: NodeId(number), address: String::new() };
        let call = Fetch {
            authority,
            block,
            sources: (0..sources.len() as u64).map(address).collect(),
            class: self.wanted.get(),
        };
        let lend = async |source: &NodeAddress, call: Lend| match sources[source.id.0 as usize] {
            Some(source) => source.replicas.lend(call).await,
            None => Err(error!(Unavailable, "it is down")),
        };
        self.replicas.fetch(&call, lend).await
    }

    pub fn fetch(&self, block: ClosedBlock, sources: &[&Node]) -> Result<()> {
        let reachable: Vec<_> = sources.iter().copied().map(Some).collect();
        run(&[&[self], sources].concat(), self.fetching(order(1, 1), block, &reachable))
    }

    pub fn changes(&self) -> News {
        self.run(self.replicas.take_changes(0, usize::MAX)).unwrap()
    }

    /// The blocks that a full report calls damaged.
    pub fn damaged(&self) -> Vec<BlockId> {
        let (mut next, mut damaged) = (Some(Cursor::default()), Vec::new());
        while let Some(cursor) = next {
            let news;
            (news, next) = self.run(self.replicas.list(cursor, 100));
            damaged.extend(news.damaged.iter().map(|replica| replica.block));
        }
        damaged.sort_unstable();
        damaged
    }

    /// The space in use, once all garbage is collected.
    pub fn used(&self) -> u64 {
        let used = |store: &Rc<Store>| {
            self.run(store.maintain(Effort::Thorough)).unwrap();
            store.usage().used
        };
        self.replicas.stores().iter().map(used).sum()
    }

    /// The replicas on each device.
    pub fn counts(&self) -> Vec<usize> {
        self.replicas.stores().iter().map(|store| store.replicas()).collect()
    }
}

/// Drops the future if it needs more than `steps` operations of each device.
pub fn run_for<T>(steps: usize, nodes: &[&Node], future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
    for _ in 0..steps {
        if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
            return Some(output);
        }
        for node in nodes {
            node.journals.borrow_mut().retain_mut(|it| it.poll_unpin(&mut context).is_pending());
            node.devices.iter().for_each(|device| _ = device.step());
        }
    }
    None
}

pub fn run<T>(nodes: &[&Node], future: impl Future<Output = T>) -> T {
    run_for(1_000_000, nodes, future).expect("it is stuck")
}

pub fn order(term: u64, serial: u64) -> Authority {
    Authority { leader: LeaderId { term, member: 1 }, serial }
}

/// Block `number` under stamp 2, and its bytes.
pub fn block(number: u64, len: usize) -> (ClosedBlock, Vec<u8>) {
    let mut data = vec![0; len];
    fastrand::Rng::with_seed(number).fill(&mut data);
    (ClosedBlock { id: BlockId::new(1, number + 1), stamp: Stamp(2), len: len as u64 }, data)
}

pub fn stamped(block: ClosedBlock, stamp: u32) -> ClosedBlock {
    ClosedBlock { stamp: Stamp(stamp), ..block }
}
