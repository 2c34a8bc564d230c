//! One thread's io_uring, which all its devices share.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use io_uring::{IoUring, opcode, squeue, types};
use ringfs_core::{Result, error};
use slab::Slab;

use crate::{Done, Operation, Signal};

/// The operations that the kernel has of one ring, at most.
pub(crate) const DEPTH: usize = 256;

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
}

/// Operations gather here, and one [`turn`](Self::turn) submits them together.
pub struct Ring {
    queues: RefCell<Queues>,
    /// Raised when there is something to submit.
    pub queued: Signal,
}

impl Ring {
    pub fn new() -> Result<Rc<Self>> {
        let ring = IoUring::new(DEPTH as u32).map_err(|cause| {
            error!(
                Io,
                "cannot use io_uring: {cause}. A DataNode needs Linux 5.15 or later, with \
                 kernel.io_uring_disabled = 0; in a container, it needs a seccomp profile that \
                 allows io_uring_setup, io_uring_enter and io_uring_register"
            )
        })?;
        let queues =
            Queues { ring, lanes: Vec::new(), waiting: VecDeque::new(), running: Slab::new() };
        Ok(Rc::new(Self { queues: RefCell::new(queues), queued: Signal::default() }))
    }

    /// Gives the number of a new lane, which runs up to `depth` operations at once.
    pub(crate) fn add_lane(&self, depth: usize) -> usize {
        let lanes = &mut self.queues.borrow_mut().lanes;
        lanes.push(Lane { room: depth, held: VecDeque::new() });
        lanes.len() - 1
    }

    pub(crate) fn push(&self, lane: usize, file: Arc<File>, operation: Operation, done: Done) {
        let Queues { lanes, waiting, .. } = &mut *self.queues.borrow_mut();
        let (request, lane) = (Request { lane, file, operation, done }, &mut lanes[lane]);
        if lane.room == 0 {
            return lane.held.push_back(request);
        }
        lane.room -= 1;
        waiting.push_back(request);
        self.queued.raise();
    }

    /// Submits what waits, and finishes what has completed. It does not block.
    pub fn turn(&self) {
        let mut queues = self.queues.borrow_mut();
        loop {
            queues.submit(0);
            queues.finish();
            if queues.waiting.is_empty() || queues.running.len() == DEPTH {
                return;
            }
        }
    }

    /// Runs a future that waits for nothing but this ring.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(output) => return output,
                Poll::Pending => self.queues.borrow_mut().step(),
            }
        }
    }
}

/// The descriptor is readable when [`Ring::turn`] has operations to finish.
impl AsRawFd for Ring {
    fn as_raw_fd(&self) -> RawFd {
        self.queues.borrow().ring.as_raw_fd()
    }
}

impl Queues {
    fn step(&mut self) {
        self.submit(usize::from(!self.running.is_empty() || !self.waiting.is_empty()));
        self.finish();
    }

    fn submit(&mut self, wait_for: usize) {
        while self.running.len() < DEPTH
            && let Some(mut request) = self.waiting.pop_front()
        {
            let entry = request.entry().user_data(self.running.vacant_key() as u64);
            self.running.insert(request);
            // SAFETY: `running` owns the buffer and the file until the completion is seen, and a
            // buffer's bytes do not move with it. `Drop` waits for every completion.
            unsafe { self.ring.submission().push(&entry) }.expect("at most DEPTH are running");
        }
        while !self.ring.submission().is_empty() || wait_for > self.ring.completion().len() {
            if let Err(cause) = self.ring.submit_and_wait(wait_for) {
                let passing = matches!(cause.raw_os_error(), Some(libc::EINTR | libc::EAGAIN));
                assert!(passing, "io_uring refuses operations: {cause}");
            }
        }
    }

    fn finish(&mut self) {
        for completion in self.ring.completion() {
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
            self.step();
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
