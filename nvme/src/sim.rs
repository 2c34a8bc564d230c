//! A device in memory that finishes operations in any order, and loses what was not synced.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use ringfs_core::{NodeId, Result};

use crate::device::Io;
use crate::recover::{self, Geometry};
use crate::superblock::Superblock;
use crate::{Device, Done, Operation, PAGE, Pool, Shard};

/// The unit that a power loss keeps or drops.
const SECTOR: usize = 512;
const OWNER: NodeId = NodeId(1);

type Page = Rc<[u8]>;

/// A defect of the device, for tests that must notice one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Defect {
    #[default]
    None,
    /// The sync with this number, counting from 0, does nothing.
    SkipSync(u64),
    /// Writes and syncs give an error.
    Failing,
}

struct State {
    rng: fastrand::Rng,
    /// By page number: what a read sees, and what is certain to outlive a power loss.
    current: BTreeMap<u64, Page>,
    durable: BTreeMap<u64, Page>,
    /// The pages written since, with the step that wrote each.
    unsynced: Vec<(u64, u64, Page)>,
    claimed: BTreeSet<u64>,
    /// The pages that the file system has for this device.
    room: u64,
    /// Each with the step at which it was submitted.
    queue: Vec<(u64, Operation, Done)>,
    steps: u64,
    syncs: u64,
    defect: Defect,
}

/// A formatted device. Nothing happens on it but through [`step`](Self::step).
pub struct SimDevice {
    capacity: u64,
    state: RefCell<State>,
}

impl SimDevice {
    pub fn new(capacity: u64, seed: u64) -> Rc<Self> {
        let (current, durable, unsynced, claimed, queue, steps, syncs, defect) = Default::default();
        let (rng, room) = (fastrand::Rng::with_seed(seed), u64::MAX / PAGE);
        let state =
            State { rng, current, durable, unsynced, claimed, room, queue, steps, syncs, defect };
        let device = Rc::new(Self { capacity, state: RefCell::new(state) });
        let formatted = device.block_on(Superblock::new(OWNER).write(&device.io()));
        formatted.expect("a new device has no defect");
        device
    }

    /// Opens the store. The future needs [`step`](Self::step) to be called.
    pub async fn recover(self: &Rc<Self>, shards: u16) -> Result<Vec<Shard>> {
        let (name, capacity) = ("simulated".into(), self.capacity);
        let geometry = Geometry { name, owner: OWNER, capacity, written: capacity, shards };
        let seed = self.state.borrow_mut().rng.u64(..);
        recover::recover(&self.io(), geometry, seed).await
    }

    fn io(self: &Rc<Self>) -> Io {
        Io { device: self.clone(), pool: Pool::new(0) }
    }

    /// Runs a future that waits for nothing but this device.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(output) => return output,
                Poll::Pending => drop(self.step()),
            }
        }
    }

    /// Finishes one operation, chosen at random. Gives whether there was any.
    pub fn step(&self) -> bool {
        let mut state = self.state.borrow_mut();
        let waiting = state.queue.len();
        if waiting > 0 {
            let mut chosen = state.rng.usize(..waiting);
            // Syncs are the slower kind.
            if matches!(state.queue[chosen].1, Operation::Sync) {
                chosen = state.rng.usize(..waiting);
            }
            let (submitted, operation, done) = state.queue.swap_remove(chosen);
            let _ = done.send(state.perform(submitted, operation));
        }
        waiting > 0
    }

    /// Ends the process: each operation in flight happens or does not.
    pub fn kill(&self) {
        let mut state = self.state.borrow_mut();
        for (submitted, operation, _) in std::mem::take(&mut state.queue) {
            if state.rng.bool() {
                let _ = state.perform(submitted, operation);
            }
        }
    }

    /// Also loses or tears any of the writes that were not synced.
    pub fn cut_power(&self) {
        self.kill();
        let state = &mut *self.state.borrow_mut();
        let survival = [0.0, 0.5, 0.9, 0.999][state.rng.usize(..4)];
        for (_, number, page) in std::mem::take(&mut state.unsynced) {
            let mut merged = state.durable.get(&number).map_or_else(blank, |old| old.to_vec());
            let (is_whole, kept) = (state.rng.bool(), state.rng.f64() < survival);
            for (old, new) in merged.chunks_mut(SECTOR).zip(page.chunks(SECTOR)) {
                if if is_whole { kept } else { state.rng.f64() < survival } {
                    old.copy_from_slice(new);
                }
            }
            state.durable.insert(number, merged.into());
        }
        state.current = state.durable.clone();
    }

    /// Flips a bit of the first page that holds `pattern`, `skip` bytes after its start.
    pub fn rot(&self, pattern: &[u8], skip: usize) -> bool {
        let state = &mut *self.state.borrow_mut();
        let found = state.current.iter_mut().find_map(|(number, page)| {
            let at = page.windows(pattern.len()).position(|window| window == pattern)?;
            Rc::make_mut(page)[at + skip] ^= 1;
            Some((*number, page.clone()))
        });
        found.map(|(number, page)| state.durable.insert(number, page)).is_some()
    }

    pub fn set_defect(&self, defect: Defect) {
        self.state.borrow_mut().defect = defect;
    }

    /// The syncs so far.
    pub fn syncs(&self) -> u64 {
        self.state.borrow().syncs
    }

    /// The bytes that the store holds of the file system.
    pub fn claimed(&self) -> u64 {
        self.state.borrow().claimed.len() as u64 * PAGE
    }

    /// Lets the store hold at most `bytes` of the file system.
    pub fn set_room(&self, bytes: u64) {
        self.state.borrow_mut().room = bytes / PAGE;
    }
}

fn blank() -> Vec<u8> {
    vec![0; PAGE as usize]
}

impl State {
    fn perform(
        &mut self,
        submitted: u64,
        operation: Operation,
    ) -> io::Result<Option<crate::Buffer>> {
        self.steps += 1;
        let pages = |bytes: std::ops::Range<u64>| bytes.start / PAGE..bytes.end / PAGE;
        match operation {
            Operation::Write(..) | Operation::Sync if self.defect == Defect::Failing => {
                return Err(io::Error::from_raw_os_error(libc::EIO));
            }
            Operation::Read(at, mut buffer) => {
                for (number, out) in (at / PAGE..).zip(buffer.fill().chunks_mut(PAGE as usize)) {
                    match self.current.get(&number) {
                        Some(page) => out.copy_from_slice(page),
                        None => out.fill(0),
                    }
                }
                return Ok(Some(buffer));
            }
            Operation::Write(at, buffer) => {
                let misfit = at | buffer.len() as u64 | buffer.as_ptr().addr() as u64;
                assert_eq!(misfit % PAGE, 0, "direct I/O is aligned");
                for (number, page) in (at / PAGE..).zip(buffer.chunks(PAGE as usize)) {
                    assert!(at < crate::SEGMENT || self.claimed.contains(&number), "not claimed");
                    self.store(number, page.into());
                }
            }
            Operation::Sync => {
                if self.defect != Defect::SkipSync(self.syncs) {
                    let covered = self.unsynced.partition_point(|(step, ..)| *step <= submitted);
                    let pages = self.unsynced.drain(..covered);
                    self.durable.extend(pages.map(|(_, number, page)| (number, page)));
                }
                self.syncs += 1;
            }
            Operation::Claim(bytes) => {
                let new: Vec<_> = pages(bytes).filter(|it| !self.claimed.contains(it)).collect();
                if !new.is_empty() && (self.claimed.len() + new.len()) as u64 > self.room {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                self.claimed.extend(new);
            }
            Operation::Release(bytes) => {
                let zeros = Page::from(blank());
                let gone: Vec<_> = self.claimed.extract_if(pages(bytes), |_| true).collect();
                for number in gone {
                    if self.current.contains_key(&number) {
                        self.store(number, zeros.clone());
                    }
                }
            }
        }
        Ok(None)
    }

    fn store(&mut self, number: u64, page: Page) {
        self.current.insert(number, page.clone());
        self.unsynced.push((self.steps, number, page));
    }
}

impl Device for SimDevice {
    fn submit(&self, operation: Operation, done: Done) {
        let state = &mut *self.state.borrow_mut();
        state.queue.push((state.steps, operation, done));
    }

    fn claimable(&self) -> u64 {
        let state = self.state.borrow();
        state.room.saturating_sub(state.claimed.len() as u64) * PAGE
    }
}
