//! One thread's io_uring, which all its devices, sockets and timers share.

mod wait;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use io_uring::{IoUring, opcode, squeue, types};
use ringfs_core::{Result, error};
use slab::Slab;

pub use self::wait::Event;
use self::wait::{WAIT, Waits};
use crate::{Done, Operation};

/// The device operations that the kernel has of one ring, at most.
pub(crate) const DEPTH: usize = 256;
/// The kernel keeps further completions aside, which is slower.
const COMPLETIONS: u32 = 2048;

/// One device's share of the ring.
struct Lane {
    /// How many more operations may start.
    room: usize,
    held: VecDeque<Request>,
}

struct Request {
    lane: usize,
    file: Arc<File>,
    operation: Operation,
    done: Done,
}

struct Queues {
    ring: IoUring,
    lanes: Vec<Lane>,
    waiting: VecDeque<Request>,
    /// Keeps each buffer and descriptor alive while the kernel uses it.
    running: Slab<Request>,
    waits: Waits,
}

/// Operations gather here, and one [`turn`](Self::turn) submits them together.
pub struct Ring(RefCell<Queues>);

impl Ring {
    pub fn new() -> Result<Rc<Self>> {
        let mut plain = IoUring::builder();
        plain.setup_cqsize(COMPLETIONS);
        // From Linux 6.1, completions can wait for the next turn, and interrupt no task.
        let mut quiet = plain.clone();
        quiet.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
        let ring = quiet.build(DEPTH as u32).or_else(|_| plain.build(DEPTH as u32));
        let ring = ring.map_err(|cause| {
            error!(
                Io,
                "cannot use io_uring: {cause}. A DataNode needs Linux 5.15 or later, with \
                 kernel.io_uring_disabled = 0; in a container, it needs a seccomp profile that \
                 allows io_uring_setup, io_uring_enter and io_uring_register"
            )
        })?;
        let (lanes, waiting, running, waits) = Default::default();
        Ok(Rc::new(Self(RefCell::new(Queues { ring, lanes, waiting, running, waits }))))
    }

    /// Gives the number of a new lane, which runs up to `depth` operations at once.
    pub(crate) fn add_lane(&self, depth: usize) -> usize {
        let lanes = &mut self.0.borrow_mut().lanes;
        lanes.push(Lane { room: depth, held: VecDeque::new() });
        lanes.len() - 1
    }

    pub(crate) fn push(&self, lane: usize, file: Arc<File>, operation: Operation, done: Done) {
        let Queues { lanes, waiting, .. } = &mut *self.0.borrow_mut();
        let (request, lane) = (Request { lane, file, operation, done }, &mut lanes[lane]);
        if lane.room == 0 {
            return lane.held.push_back(request);
        }
        lane.room -= 1;
        waiting.push_back(request);
    }

    /// Submits what waits, and finishes what has completed. If the caller `is_idle`, it blocks until
    /// something has. Submitting may wake tasks, so that is asked last.
    pub fn turn(&self, is_idle: impl FnOnce() -> bool) {
        self.0.borrow_mut().turn(is_idle);
    }

    /// Runs a future that waits for nothing but this ring.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, woken) = (pin!(future), Arc::new(Woken::default()));
        let waker = Waker::from(woken.clone());
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => self.turn(|| !woken.0.swap(false, Relaxed)),
            }
        }
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Queues {
    fn turn(&mut self, is_idle: impl FnOnce() -> bool) {
        while self.running.len() < DEPTH
            && let Some(mut request) = self.waiting.pop_front()
        {
            let entry = request.entry().user_data(self.running.vacant_key() as u64);
            self.running.insert(request);
            // SAFETY: `running` owns the buffer and the file until the completion is seen, and a
            // buffer's bytes do not move with it. `Drop` waits for every completion.
            unsafe { self.push(&entry) };
        }
        self.enter(is_idle().into());
    }

    /// # Safety
    ///
    /// What `entry` refers to must stay valid until its completion is seen.
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the caller has promised it.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            self.enter(0);
        }
    }

    fn enter(&mut self, wait_for: usize) {
        let has_work = {
            let queue = self.ring.submission();
            !queue.is_empty() || queue.taskrun() || queue.cq_overflow()
        };
        if (has_work || wait_for > 0)
            && let Err(cause) = self.ring.submit_and_wait(wait_for)
        {
            let passing = [libc::EINTR, libc::EAGAIN, libc::EBUSY].map(Some);
            assert!(passing.contains(&cause.raw_os_error()), "io_uring refuses entries: {cause}");
        }
        self.finish();
    }

    fn finish(&mut self) {
        for completion in self.ring.completion() {
            if completion.user_data() >= WAIT {
                self.waits.end(completion.user_data(), completion.result());
                continue;
            }
            let request = self.running.remove(completion.user_data() as usize);
            let lane = &mut self.lanes[request.lane];
            match lane.held.pop_front() {
                Some(next) => self.waiting.push_back(next),
                None => lane.room += 1,
            }
            let outcome = match (usize::try_from(completion.result()), request.operation) {
                (Err(_), _) => Err(io::Error::from_raw_os_error(-completion.result())),
                (Ok(count), Operation::Read(_, mut buffer)) => {
                    // Past the end of a file lies a hole.
                    buffer.fill()[count..].fill(0);
                    Ok(Some(buffer))
                }
                (Ok(count), Operation::Write(_, buffer)) if count < buffer.len() => {
                    Err(io::ErrorKind::WriteZero.into())
                }
                (Ok(_), _) => Ok(None),
            };
            let _ = request.done.send(outcome);
        }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        self.waiting.clear();
        self.lanes.iter_mut().for_each(|lane| lane.held.clear());
        while !self.running.is_empty() {
            self.enter(1);
        }
    }
}

impl Request {
    fn entry(&mut self) -> squeue::Entry {
        let file = types::Fd(self.file.as_raw_fd());
        let allocate = |range: &std::ops::Range<u64>, mode| {
            let operation = opcode::Fallocate::new(file, range.end - range.start);
            operation.offset(range.start).mode(mode).build()
        };
        match &mut self.operation {
            Operation::Read(at, buffer) => {
                let len = buffer.len() as u32;
                opcode::Read::new(file, buffer.fill().as_mut_ptr(), len).offset(*at).build()
            }
            Operation::Write(at, buffer) => {
                opcode::Write::new(file, buffer.as_ptr(), buffer.len() as u32).offset(*at).build()
            }
            Operation::Sync => opcode::Fsync::new(file).flags(types::FsyncFlags::DATASYNC).build(),
            Operation::Claim(range) => allocate(range, 0),
            Operation::Release(range) => {
                allocate(range, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE)
            }
        }
    }
}
