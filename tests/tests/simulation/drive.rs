//! A DataNode's disk: a simulated device that takes time, and the truth about what it holds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::{Rc, Weak};

use futures_util::FutureExt;
use futures_util::future::select;
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, Replica, Result};
use ringfs_nvme::sim::{Defect, SimDevice};
use ringfs_nvme::{Device, Done, Operation, Pool, Store, View};
use ringfs_rpc::node::DeviceUsage;

use crate::runtime::{Process, count, now_ms, one_in, pick, random, record, skewed, sleep};
use crate::world::Plant;

/// The bytes by which a place in a replica is found on the device.
const PATTERN_BYTES: usize = 12;
/// Nobody swaps a disk so fast that its node never counts as silent.
const SWAP_MS: u64 = 7000;

pub struct Drive {
    pub device: RefCell<Rc<SimDevice>>,
    pub class: Class,
    capacity: u64,
    skips_syncs: bool,
    /// It will never work again.
    is_lost: Cell<bool>,
    /// It keeps its bytes, but is of no use until it has been opened again.
    pub has_failed: Cell<bool>,
    /// By shard, while its node runs.
    stores: RefCell<Vec<Weak<Store>>>,
    /// What it held when its node stopped, and whether each was intact.
    remembered: RefCell<Vec<(Replica, bool)>>,
    /// The blocks in which a bit was ever flipped, and whether each was intact when last read.
    rotted: RefCell<BTreeMap<BlockId, bool>>,
    /// While the harness reads: the device's bytes that it has asked for.
    probed: RefCell<Option<Vec<Range<u64>>>>,
}

/// Finishes some operation a little after each one is submitted.
impl Device for Drive {
    fn submit(&self, mut operation: Operation, done: Done) {
        let device = self.device.borrow().clone();
        if let Some(probed) = &mut *self.probed.borrow_mut()
            && let Operation::Read(at, mut buffer) = operation
        {
            probed.push(at..at + buffer.len() as u64);
            device.peek(at, buffer.fill());
            return drop(done.send(Ok(Some(buffer))));
        }
        match &mut operation {
            Operation::Sync if self.skips_syncs => return drop(done.send(Ok(None))),
            Operation::Write(at, buffer) => record((at, buffer.len())),
            _ => {}
        }
        device.submit(operation, done);
        let latency_ms = if one_in(100) { skewed(500) } else { random(0..3) };
        Process::current().spawn_at(now_ms() + latency_ms, async move { _ = device.step() });
    }

    fn claimable(&self) -> u64 {
        self.device.borrow().claimable()
    }

    fn class(&self) -> Class {
        self.class
    }
}

impl Drive {
    pub fn new(plant: Option<Plant>, class: Class) -> Rc<Self> {
        let capacity = *pick(&[96, 128, 256]) << 20;
        let device = SimDevice::new(capacity, random(0..u64::MAX)).into();
        let skips_syncs = plant == Some(Plant::LyingDevices);
        let (is_lost, has_failed, stores, remembered, rotted, probed) = Default::default();
        Rc::new(Self {
            device,
            class,
            capacity,
            skips_syncs,
            is_lost,
            has_failed,
            stores,
            remembered,
            rotted,
            probed,
        })
    }

    /// Gives a store for each shard. It takes time, so that it can be interrupted too.
    pub async fn open(self: &Rc<Self>, shards: u16, pool: &Rc<Pool>) -> Vec<Rc<Store>> {
        if self.is_lost.get() {
            sleep(SWAP_MS).await;
            self.is_lost.set(false);
            count("disk replaced");
            self.device.replace(SimDevice::new(self.capacity, random(0..u64::MAX)));
        }
        let device = self.device.borrow().clone();
        device.set_defect(Defect::None);
        let steps = async {
            loop {
                sleep(random(0..5)).await;
                (0..random(1..8)).for_each(|_| _ = device.step());
            }
        };
        let both = select(Box::pin(device.recover(shards)), Box::pin(steps));
        let shards = both.await.factor_first().0.expect("a store must open after any crash");
        let store = |shard| Store::new(shard, self.clone(), pool.clone());
        let stores: Vec<_> = shards.into_iter().map(store).collect();
        self.has_failed.set(false);
        self.stores.replace(stores.iter().map(Rc::downgrade).collect());
        stores
    }

    /// Its node starts without it. Gives what the node then reports of it.
    pub fn leave_out(&self) -> DeviceUsage {
        self.has_failed.set(true);
        let (path, class) = (String::new(), self.class);
        let [capacity_bytes, used_bytes, free_bytes, replicas] = [0; 4];
        DeviceUsage { path, class, capacity_bytes, used_bytes, free_bytes, replicas, failed: true }
    }

    /// Call it before its node's process ends.
    pub fn remember(&self) {
        let holdings = self.holdings();
        self.remembered.replace(holdings);
        self.stores.take();
    }

    pub fn stop(&self, cuts_power: bool) {
        let device = self.device.borrow();
        if cuts_power { device.cut_power() } else { device.kill() }
    }

    /// Its node finds a blank one in its place when it starts again.
    pub fn lose(&self) {
        self.device.borrow().set_defect(Defect::Dead);
        self.is_lost.set(true);
        self.stores.take();
        self.remembered.take();
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.get()
    }

    /// The bytes in use beyond those that empty stores need.
    pub fn surplus_bytes(&self) -> u64 {
        let stores = self.stores.borrow();
        let used = stores.first().and_then(Weak::upgrade).map_or(0, |store| store.usage().used);
        used.saturating_sub((1 + 3 * stores.len() as u64) << 20)
    }

    pub fn has_rotted(&self, block: BlockId) -> bool {
        self.rotted.borrow().contains_key(&block)
    }

    fn store(&self, block: BlockId) -> Option<Rc<Store>> {
        let stores = self.stores.borrow();
        stores.get(usize::from(block.shard(stores.len() as u16)))?.upgrade()
    }

    /// Its replica of `block`, and whether that is intact.
    pub fn holding(&self, block: BlockId) -> Option<(Replica, bool)> {
        let Some(store) = self.store(block) else {
            return self.remembered.borrow().iter().find(|it| it.0.block == block).copied();
        };
        let view = store.view(block)?;
        let (replica, format) = (view.replica(), view.format());
        let mut rotted = self.rotted.borrow_mut();
        let Some(is_intact) = rotted.get_mut(&block) else { return Some((replica, true)) };
        // A tail that compaction is moving cannot be read, and takes its rot along.
        if let Some((cells, _)) = self.probe(&view, 0..replica.len) {
            *is_intact = format.verify(block, 0, replica.len, &cells).is_ok();
        }
        Some((replica, *is_intact))
    }

    pub fn holdings(&self) -> Vec<(Replica, bool)> {
        let stores = self.stores.borrow();
        if stores.is_empty() {
            return self.remembered.borrow().clone();
        }
        let replicas = stores.iter().filter_map(Weak::upgrade).flat_map(|it| it.scan(0, 1 << 30).0);
        replicas.filter_map(|replica| self.holding(replica.block)).collect()
    }

    /// Reads cells in no time, unless they have yet to be written. Gives where they lie, too.
    fn probe(&self, view: &View, data: Range<u64>) -> Option<(Vec<u8>, Vec<Range<u64>>)> {
        self.probed.replace(Some(Vec::new()));
        let cells = view.cells(data).now_or_never().and_then(Result::ok);
        let places = self.probed.take()?;
        Some((cells?.to_vec(), places))
    }

    /// Flips a bit of a replica, and gives whether it did. It runs in the node's process.
    ///
    /// The store cannot tell rot in the very end of a journal from a torn write, so it settles first.
    pub async fn rot(&self, block: BlockId) -> Option<()> {
        let store = self.store(block)?;
        let view = store.view(block)?;
        let (replica, format) = (view.replica(), view.format());
        let offset = random(0..replica.len.max(1));
        let cell = format.cover(offset..offset + 1, replica.len);
        let before = self.probe(&view, cell.clone())?;
        drop(view);
        store.settle().await.ok()?;
        let view = store.view(block).filter(|view| view.replica() == replica)?;
        let (cells, places) = self.probe(&view, cell).filter(|after| *after == before)?;
        let pattern =
            cells.get(random(0..cells.len().max(1) as u64) as usize..)?.get(..PATTERN_BYTES)?;
        let device = self.device.borrow();
        let at = places.into_iter().find_map(|place| {
            let mut bytes = vec![0; (place.end - place.start) as usize];
            device.peek(place.start, &mut bytes);
            Some(place.start + bytes.windows(PATTERN_BYTES).position(|it| it == pattern)? as u64)
        })?;
        device.flip(at);
        self.rotted.borrow_mut().insert(block, false);
        Some(())
    }
}
