//! Compares the store with a model, under torn, dropped and reordered writes.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{try_join, try_join_all};
use ringfs_core::cells::CrcKind;
use ringfs_core::{BlockId, CellFormat, ErrorKind, Replica, ReplicaState, Result, Stamp, ensure};
use ringfs_nvme::sim::{Defect, SimDevice};
use ringfs_nvme::{Effort, Store, Writer};

use crate::rig::{MIB, Rig, append, block, get, noise, poll, put};

const BLOCKS: u64 = 6;

type Version = Option<(Replica, Vec<u8>)>;

/// What one block may be after a crash.
#[derive(Default)]
struct History {
    /// The first is synced. The last may be on its way into the store.
    versions: Vec<Version>,
    flushed: usize,
}

struct User {
    store: Rc<Store>,
    block: BlockId,
    history: Rc<RefCell<History>>,
    rng: fastrand::Rng,
    /// It syncs one change in this many.
    sync_period: u8,
}

impl User {
    fn latest(&self) -> Version {
        self.history.borrow().versions.last().unwrap().clone()
    }

    async fn work(mut self) {
        loop {
            let latest = self.latest();
            assert_eq!(get(&self.store, self.block).await.unwrap(), latest);
            match latest {
                Some((_, data)) if data.len() > 900_000 || self.rng.u8(..4) == 0 => {
                    self.history.borrow_mut().versions.push(None);
                    self.store.delete(self.block).unwrap();
                    self.settle().await;
                }
                latest => self.write(latest).await.unwrap(),
            }
        }
    }

    /// Creates, reopens or cuts the replica, and adds some packets.
    async fn write(&mut self, latest: Version) -> Result<()> {
        let (store, block, rng) = (self.store.clone(), self.block, &mut self.rng);
        let (mut writer, mut data) = if let Some((_, mut data)) = latest {
            data.truncate(if rng.bool() { data.len() } else { rng.usize(..=data.len()) });
            (Writer::reopen(&store, &store.view(block).unwrap(), data.len() as u64).await?, data)
        } else {
            let chunk_bytes = [512, 512, 100, 60_000][rng.usize(..4)];
            let format = CellFormat { kind: CrcKind::Crc32c, chunk_bytes };
            (Writer::create(&store, block, format, rng.u64(..3) * 300_000), Vec::new())
        };
        let packets = [1, 3, 8, 80][rng.usize(..4)];
        for left in (0..packets).rev() {
            let rng = &mut self.rng;
            let most = if packets > 8 { 3000 } else { [10, 5000, 70_000, 300_000][rng.usize(..4)] };
            data.extend(noise(rng.u64(..), rng.usize(..most)));
            append(&mut writer, block, &data, rng.bool()).await?;
            if rng.u8(..4) > 0 {
                let closes = left == 0 && rng.bool();
                let state = if closes { ReplicaState::Finalized } else { ReplicaState::Writing };
                let stamp = Stamp(rng.u32(..));
                let replica = Replica { block, stamp, len: data.len() as u64, state };
                self.history.borrow_mut().versions.push(Some((replica, data.clone())));
                writer.commit(stamp, state).await?;
                self.settle().await;
            }
        }
        writer.close().await;
        Ok(())
    }

    async fn settle(&mut self) {
        let last = self.history.borrow().versions.len() - 1;
        if self.rng.u8(..self.sync_period) == 0 {
            self.store.sync().await.unwrap();
            let mut history = self.history.borrow_mut();
            history.versions.drain(..last);
            history.flushed = 0;
        } else if self.rng.bool() {
            self.store.flush().await.unwrap();
            self.history.borrow_mut().flushed = last;
        }
        pause(self.rng.usize(1..8)).await;
    }
}

/// Reads a block again and again, so that views outlive changes and must keep their bytes.
async fn read_slowly(store: Rc<Store>, block: BlockId, mut rng: fastrand::Rng) {
    loop {
        let view = store.view(block);
        pause(rng.usize(1..60)).await;
        if let Some(view) = view {
            let (format, len) = (view.format(), view.replica().len);
            let start = rng.u64(..=len);
            let data = format.cover(start..len.min(start + 200_000), len);
            let cells = view.cells(data.clone()).await.unwrap();
            format.verify(block, data.start, data.end - data.start, &cells).unwrap();
        }
    }
}

async fn maintain(store: Rc<Store>, mut rng: fastrand::Rng) {
    loop {
        pause(rng.usize(1..60)).await;
        store.maintain([Effort::Routine, Effort::Thorough][rng.usize(..2)]).await.unwrap();
    }
}

async fn pause(mut steps: usize) {
    std::future::poll_fn(|_| {
        steps -= 1;
        if steps == 0 { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
    })
    .await;
}

/// Runs several lives of one store. Gives the number of syncs before each crash.
fn simulate(seed: u64, lives: usize, defect: Defect) -> Result<Vec<u64>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let device = SimDevice::new(128 * MIB, seed);
    device.set_defect(defect);
    let new = |_| Rc::new(RefCell::new(History { versions: vec![None], flushed: 0 }));
    let histories: Vec<_> = (0..BLOCKS).map(new).collect();
    let (mut rig, mut syncs) = (Rig::open(&device, 1)?, Vec::new());
    for _ in 0..lives {
        // Among many users, the syncs of one hide what another lacks.
        let (users, sync_period) = ([1, 2, 6][rng.usize(..3)], [3, 100][rng.usize(..2)]);
        for number in rng.choose_multiple(0..BLOCKS, users) {
            let (block, history) = (block(number), histories[number as usize].clone());
            let store = rig.store(block);
            rig.tasks.push(Box::pin(read_slowly(store.clone(), block, rng.fork())));
            rig.tasks.push(Box::pin(
                User { store, block, history, rng: rng.fork(), sync_period }.work(),
            ));
        }
        for store in rig.stores.clone() {
            rig.tasks.push(Box::pin(maintain(store, rng.fork())));
        }
        let most = [5, 50, 300][rng.usize(..3)];
        (0..rng.usize(..most)).for_each(|_| rig.step());
        syncs.push(device.syncs());
        drop(rig);

        let mut lost_power = false;
        loop {
            if rng.u8(..3) > 0 {
                device.cut_power();
                lost_power = true;
            }
            device.kill();
            if rng.bool() {
                break;
            }
            // Recovery is interrupted too.
            let mut recovery = pin!(device.recover(rng.u16(1..4)));
            for _ in (0..rng.usize(..100)).take_while(|_| poll(recovery.as_mut()).is_pending()) {
                device.step();
            }
        }
        rig = Rig::open(&device, rng.u16(1..4))?;
        for (block, history) in (0..).map(block).zip(&histories) {
            let (found, history) = (rig.get(block)?, &mut *history.borrow_mut());
            for (replica, _) in history.versions.iter_mut().flatten() {
                if replica.state == ReplicaState::Writing {
                    replica.state = ReplicaState::Interrupted;
                }
            }
            let allowed = &history.versions[if lost_power { 0 } else { history.flushed }..];
            let replica = found.as_ref().map(|(replica, _)| replica);
            ensure!(allowed.contains(&found), Corrupt, "block {block} came back as {replica:?}");
            *history = History { versions: vec![found], flushed: 0 };
        }
    }
    (0..BLOCKS).for_each(|number| rig.delete(block(number)));
    rig.maintain(Effort::Thorough, 2);
    let used = rig.stores[0].usage().used;
    assert!(used <= (1 + 3 * rig.stores.len() as u64) * MIB, "seed {seed} leaks: {used}");
    Ok(syncs)
}

#[test]
fn every_crash_leaves_a_version_that_was_promised_or_later() {
    let seeds = if std::env::var_os("RINGFS_FULL").is_some() { 600 } else { 30 };
    for seed in 0..seeds {
        simulate(seed, 25, Defect::None).unwrap_or_else(|cause| panic!("seed {seed}: {cause}"));
    }
}

#[test]
fn the_model_notices_one_missing_sync() {
    let noticed = (0..30).filter(|seed| {
        let syncs = simulate(*seed, 1, Defect::None).unwrap()[0];
        let outcome = simulate(*seed, 1, Defect::SkipSync(syncs - 1));
        outcome.is_err_and(|cause| cause.kind == ErrorKind::Corrupt)
    });
    assert!(noticed.count() >= 3);
}

/// Random runs seldom reuse space before the next sync, so this cuts the power at every step of
/// three runs that do: after a restart, after a delete, and within a recovery.
#[test]
fn space_is_not_reused_before_its_release_is_durable() {
    let data = noise(0, 3 * MIB as usize);
    for (case, seed) in (0..3).flat_map(|case| (0..120).map(move |seed| (case, seed))) {
        let (device, steps) = (SimDevice::new(64 * MIB, seed), seed % [4, 12, 40][case]);
        let mut rig = Rig::open(&device, 1).unwrap();
        rig.put(block(0), &data).unwrap();
        rig.put(block(1), b"kept").unwrap();
        // The second restart frees a journal that holds no tails.
        for _ in 0..[2, 0, 0][case] {
            rig = Rig::open(&device, 1).unwrap();
        }
        let (store, other) = (rig.store(block(0)), noise(1, [900_000, data.len()][case.min(1)]));
        if case > 0 {
            store.delete(block(0)).unwrap();
        }
        if case == 2 {
            rig.run(store.flush()).unwrap();
            let device = device.clone();
            rig.tasks = vec![Box::pin(async move { drop(device.recover(8).await) })];
            (0..steps).for_each(|_| rig.step());
        } else {
            rig.tasks.push(Box::pin(async move {
                store.maintain(Effort::Routine).await.unwrap();
                put(&store, block(2), &other).await.unwrap();
            }));
        }
        (0..steps).for_each(|_| rig.step());
        drop(rig);
        device.cut_power();
        let mut rig = Rig::open(&device, 1).unwrap();
        assert_eq!(rig.get(block(1)).unwrap().unwrap().1, b"kept");
        assert!(rig.get(block(0)).unwrap().map_or(case > 0, |(_, found)| found == data));
    }
}

/// The 32nd small sync makes the store write zeros over the journal's next segment.
#[test]
fn a_burst_after_many_small_syncs_is_not_overwritten() {
    let (small, large) = (31, noise(0, 100_000));
    for seed in 0..300 {
        let device = SimDevice::new(64 * MIB, seed);
        let mut rig = Rig::open(&device, 1).unwrap();
        (0..small).for_each(|number| rig.put(block(number), b"small").unwrap());
        let (store, burst) = (rig.store(block(0)), small + 1..small + 13);
        let mut last = pin!(put(&store, block(small), b"small"));
        assert!(poll(last.as_mut()).is_pending());
        rig.step();
        let puts = burst.clone().map(|number| put(&store, block(number), &large));
        rig.run(try_join(last, try_join_all(puts))).unwrap();
        while device.step() {}
        for number in burst {
            assert!(rig.get(block(number)).unwrap().unwrap().1 == large, "seed {seed}");
        }
    }
}
