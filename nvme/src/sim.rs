//! A device in memory that finishes operations in any order, and loses what was not synced.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use ringfs_core::tiers::Class;
use ringfs_core::{NodeId, Result};

use crate::device::Io;
use crate::recover::{self, Geometry};
use crate::superblock::Superblock;
use crate::{Device, Done, Operation, PAGE, Pool, Shard};

/// The unit that a power loss keeps or drops.
const SECTOR: usize = 512;
const OWNER: NodeId = NodeId(1);

type Page = Rc<[u8]>;

thread_local! {
    /// A new pool would map and clear its pages for every recovery.
    static POOL: Rc<Pool> = Pool::new(64 << 20);
}

/// A defect of the device, for tests that must notice one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Defect {
    #[default]
    None,
    /// The sync with this number, counting from 0, does nothing.
    SkipSync(u64),
    /// Writes and syncs give an error.
    Failing,
    /// Reads do too.
    Dead,
    /// Writes of more than a page succeed, but store a wrong bit in their second page.
    Garbling,
}

#[derive(Default)]
struct State {
    rng: fastrand::Rng,
    /// By page number: what a read sees, and what is certain to outlive a power loss.
    current: BTreeMap<u64, Page>,
    durable: BTreeMap<u64, Page>,
    /// The pages written since, with the step that wrote each.
    unsynced: Vec<(u64, u64, Page)>,
    /// By page number, and their count.
    is_claimed: Vec<bool>,
    claimed: u64,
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
    pub class: Cell<Class>,
    state: RefCell<State>,
}

impl SimDevice {
    pub fn new(capacity: u64, seed: u64) -> Rc<Self> {
        let (rng, room) = (fastrand::Rng::with_seed(seed), u64::MAX / PAGE);
        let state = State { rng, room, ..State::default() };
        let device =
            Rc::new(Self { capacity, class: Class::Ssd.into(), state: RefCell::new(state) });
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
        Io { device: self.clone(), pool: POOL.with(Rc::clone) }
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
            let merged = Page::from(merged);
            state.durable.insert(number, merged.clone());
            state.current.insert(number, merged);
        }
    }

    /// Flips a bit of the first page that holds `pattern`, `skip` bytes after its start.
    pub fn rot(&self, pattern: &[u8], skip: usize) -> bool {
        let found = self.state.borrow().current.iter().find_map(|(number, page)| {
            let at = page.windows(pattern.len()).position(|window| window == pattern)?;
            Some(number * PAGE + (at + skip) as u64)
        });
        found.map(|at| self.flip(at)).is_some()
    }

    /// Flips a bit of a byte that was written.
    pub fn flip(&self, at: u64) {
        let state = &mut *self.state.borrow_mut();
        let page = state.current.get_mut(&(at / PAGE)).expect("the byte was written");
        Rc::make_mut(page)[(at % PAGE) as usize] ^= 1;
        state.durable.insert(at / PAGE, page.clone());
    }

    /// Reads whole pages at once, whatever the defect.
    pub fn peek(&self, at: u64, out: &mut [u8]) {
        self.state.borrow().read(at, out);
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
        self.state.borrow().claimed * PAGE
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
        let pages = |bytes: Range<u64>| (bytes.start / PAGE) as usize..(bytes.end / PAGE) as usize;
        let fails = match operation {
            Operation::Write(..) | Operation::Sync if self.defect == Defect::Failing => true,
            _ => self.defect == Defect::Dead,
        };
        match operation {
            _ if fails => return Err(io::Error::from_raw_os_error(libc::EIO)),
            Operation::Read(at, mut buffer) => {
                self.read(at, buffer.fill());
                return Ok(Some(buffer));
            }
            Operation::Write(at, buffer) => {
                let misfit = at | buffer.len() as u64 | buffer.as_ptr().addr() as u64;
                assert_eq!(misfit % PAGE, 0, "direct I/O is aligned");
                for (number, page) in (at / PAGE..).zip(buffer.chunks(PAGE as usize)) {
                    let is_claimed = self.is_claimed.get(number as usize) == Some(&true);
                    assert!(at < crate::SEGMENT || is_claimed, "not claimed");
                    let mut page = page.to_vec();
                    page[0] ^= u8::from(self.defect == Defect::Garbling && number == at / PAGE + 1);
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
                let pages = pages(bytes);
                self.is_claimed.resize(self.is_claimed.len().max(pages.end), false);
                let new = self.is_claimed[pages.clone()].iter().filter(|it| !**it).count() as u64;
                if new > 0 && self.claimed + new > self.room {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                self.is_claimed[pages].fill(true);
                self.claimed += new;
            }
            Operation::Release(bytes) => {
                let (zeros, pages) = (Page::from(blank()), pages(bytes));
                for number in pages.start..pages.end.min(self.is_claimed.len()) {
                    if std::mem::take(&mut self.is_claimed[number]) {
                        self.claimed -= 1;
                        if self.current.contains_key(&(number as u64)) {
                            self.store(number as u64, zeros.clone());
                        }
                    }
                }
            }
        }
        Ok(None)
    }

    fn read(&self, at: u64, out: &mut [u8]) {
        out.fill(0);
        for (number, page) in self.current.range(at / PAGE..(at + out.len() as u64) / PAGE) {
            out[(number * PAGE - at) as usize..][..page.len()].copy_from_slice(page);
        }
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

    fn is_file(&self) -> bool {
        true
    }

    fn class(&self) -> Class {
        self.class.get()
    }

    fn claimable(&self) -> u64 {
        let state = self.state.borrow();
        state.room.saturating_sub(state.claimed) * PAGE
    }
}
