//! Stores on a simulated device, and the few steps that every test takes.

use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use ringfs_core::{BlockId, CellFormat, Replica, ReplicaState, Result, Stamp};
use ringfs_nvme::sim::SimDevice;
use ringfs_nvme::{Effort, Pool, Store, Writer};

pub const MIB: u64 = 1 << 20;

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

pub struct Rig {
    pub device: Rc<SimDevice>,
    pub stores: Vec<Rc<Store>>,
    pub tasks: Vec<Task>,
}

impl Rig {
    pub fn open(device: &Rc<SimDevice>, shards: u16) -> Result<Self> {
        let (shards, pool) = (device.block_on(device.recover(shards))?, Pool::new(usize::MAX / 2));
        let open = |shard| Store::new(shard, device.clone(), pool.clone());
        let stores: Vec<_> = shards.into_iter().map(open).collect();
        let run = |store: Rc<Store>| Box::pin(async move { store.run().await }) as Task;
        Ok(Self {
            device: device.clone(),
            tasks: stores.iter().cloned().map(run).collect(),
            stores,
        })
    }

    pub fn store(&self, block: BlockId) -> Rc<Store> {
        self.stores[usize::from(block.shard(self.stores.len() as u16))].clone()
    }

    /// Lets each task run, and finishes one device operation.
    pub fn step(&mut self) {
        self.tasks.retain_mut(|task| poll(task.as_mut()).is_pending());
        self.device.step();
    }

    pub fn run<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            match poll(future.as_mut()) {
                Poll::Ready(output) => return output,
                Poll::Pending => self.step(),
            }
        }
    }

    pub fn put(&mut self, block: BlockId, data: &[u8]) -> Result<()> {
        self.run(put(&self.store(block), block, data))
    }

    pub fn get(&mut self, block: BlockId) -> Result<Option<(Replica, Vec<u8>)>> {
        self.run(get(&self.store(block), block))
    }

    pub fn delete(&mut self, block: BlockId) {
        let store = self.store(block);
        store.delete(block).unwrap();
        self.run(store.sync()).unwrap();
    }

    pub fn maintain(&mut self, effort: Effort, passes: usize) {
        for store in (0..passes).flat_map(|_| self.stores.clone()).collect::<Vec<_>>() {
            self.run(store.maintain(effort)).unwrap();
        }
    }
}

pub fn poll<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

pub fn block(number: u64) -> BlockId {
    BlockId::new(1, number + 1)
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Brings the writer to the end of `data` in one packet.
pub async fn append(writer: &mut Writer, block: BlockId, data: &[u8], aligned: bool) -> Result<()> {
    thread_local!(static POOL: Rc<Pool> = Pool::new(0));
    let format = writer.format();
    let offset = format.cell_floor(writer.end());
    let cells = format.encode(block, offset, &data[offset as usize..]);
    let room = if aligned { Writer::headroom(format, offset) } else { 7 };
    let mut buffer =
        POOL.with(|pool| pool.take(room + cells.len())).slice(room..room + cells.len());
    buffer.fill().copy_from_slice(&cells);
    writer.append(data.len() as u64, &mut buffer).await
}

pub async fn put(store: &Rc<Store>, block: BlockId, data: &[u8]) -> Result<()> {
    let mut writer = Writer::create(store, block, CellFormat::default(), data.len() as u64);
    let written = async {
        for end in (MIB as usize..data.len()).step_by(MIB as usize).chain([data.len()]) {
            append(&mut writer, block, &data[..end], true).await?;
        }
        writer.commit(Stamp::FIRST, ReplicaState::Finalized).await
    };
    let outcome = written.await;
    writer.close().await;
    outcome.and(store.sync().await)
}

/// The replica and its verified bytes.
pub async fn get(store: &Store, block: BlockId) -> Result<Option<(Replica, Vec<u8>)>> {
    let Some(view) = store.view(block) else { return Ok(None) };
    let (replica, format) = (view.replica(), view.format());
    let mut data = vec![0; replica.len as usize];
    let step = format.cell_floor(300_000);
    for (offset, out) in (0..).step_by(step as usize).zip(data.chunks_mut(step as usize)) {
        let cells = view.cells(offset..offset + out.len() as u64).await?;
        format.verify(block, offset, out.len() as u64, &cells)?;
        format.copy_data(&cells, 0, out);
    }
    Ok(Some((replica, data)))
}
