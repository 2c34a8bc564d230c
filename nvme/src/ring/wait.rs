//! Waits for sockets and for time, on the ring of the devices.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::{opcode, squeue, types};
use slab::Slab;

use super::Ring;

/// Marks the completions that end a wait.
pub(super) const WAIT: u64 = 1 << 32;
/// That of a cancellation, which says nothing.
const CANCEL: u64 = u64::MAX;

pub enum Event<'a> {
    /// An error or a hang-up counts as ready.
    Readable(BorrowedFd<'a>),
    Writable(BorrowedFd<'a>),
    Elapsed(Duration),
}

enum State {
    Running(Option<Waker>),
    Ended(i32),
    /// Its future is gone, and its key stays taken until the kernel has answered.
    Dropped,
}

/// Each with the time that the kernel reads when it takes the entry.
#[derive(Default)]
pub(super) struct Waits(Slab<(State, Option<Box<types::Timespec>>)>);

impl Waits {
    fn add(&mut self, event: &Event<'_>) -> (usize, squeue::Entry) {
        let poll = |fd: &BorrowedFd<'_>, flag| {
            (opcode::PollAdd::new(types::Fd(fd.as_raw_fd()), flag as u32).build(), None)
        };
        let (entry, time) = match event {
            Event::Readable(fd) => poll(fd, libc::POLLIN),
            Event::Writable(fd) => poll(fd, libc::POLLOUT),
            Event::Elapsed(duration) => {
                let time = Box::new(types::Timespec::from(*duration));
                (opcode::Timeout::new(&raw const *time).build(), Some(time))
            }
        };
        let key = self.0.insert((State::Running(None), time));
        (key, entry.user_data(WAIT | key as u64))
    }

    pub fn end(&mut self, user_data: u64, result: i32) {
        if user_data == CANCEL {
            return;
        }
        let key = (user_data ^ WAIT) as usize;
        match std::mem::replace(&mut self.0[key].0, State::Ended(result)) {
            State::Running(waker) => waker.into_iter().for_each(Waker::wake),
            _ => drop(self.0.remove(key)),
        }
    }
}

/// Dropping it cancels the wait, so that the kernel does not keep a socket open for it.
struct Wait<'a> {
    ring: &'a Ring,
    key: usize,
}

impl Ring {
    /// It ends no sooner than the next turn, even if the event is there already.
    pub async fn wait(&self, event: Event<'_>) -> io::Result<()> {
        let key = {
            let mut queues = self.0.borrow_mut();
            let (key, entry) = queues.waits.add(&event);
            // SAFETY: the entry refers at most to a time, which `waits` owns until the completion.
            unsafe { queues.push(&entry) };
            key
        };
        Wait { ring: self, key }.await
    }
}

impl Future for Wait<'_> {
    type Output = io::Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.ring.0.borrow_mut().waits.0[self.key].0 {
            State::Ended(result) if *result >= 0 || *result == -libc::ETIME => Poll::Ready(Ok(())),
            State::Ended(result) => Poll::Ready(Err(io::Error::from_raw_os_error(-*result))),
            state => {
                *state = State::Running(Some(context.waker().clone()));
                Poll::Pending
            }
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut queues = self.ring.0.borrow_mut();
        let state = std::mem::replace(&mut queues.waits.0[self.key].0, State::Dropped);
        if let State::Ended(_) = state {
            queues.waits.0.remove(self.key);
        } else {
            // Entries are taken in order, so this cannot hit the next user of the key.
            let cancel = opcode::AsyncCancel::new(WAIT | self.key as u64).build();
            // SAFETY: the entry refers to no memory.
            unsafe { queues.push(&cancel.user_data(CANCEL)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;
    use std::time::Instant;

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[test]
    fn more_waits_than_the_ring_holds_all_end_and_none_early() {
        let (ring, (mut near, far)) = (Ring::new().unwrap(), UnixStream::pair().unwrap());
        let (start, pause) = (Instant::now(), Duration::from_millis(20));
        let readers = (0..5000).map(|_| async {
            ring.wait(Event::Readable(far.as_fd())).await.unwrap();
            assert!(start.elapsed() >= pause);
        });
        let writer = async {
            ring.wait(Event::Elapsed(pause)).await.unwrap();
            near.write_all(b"x").unwrap();
        };
        ring.block_on(futures_util::future::join(join_all(readers), writer));
        assert!(ring.0.borrow().waits.0.is_empty());
    }

    #[test]
    fn a_dropped_wait_lets_its_socket_close() {
        let (ring, (mut near, far)) = (Ring::new().unwrap(), UnixStream::pair().unwrap());
        let mut wait = Box::pin(ring.wait(Event::Readable(far.as_fd())));
        assert!(wait.as_mut().now_or_never().is_none());
        ring.turn(|| false);
        drop(wait);
        drop(far);
        while !ring.0.borrow().waits.0.is_empty() {
            ring.turn(|| true);
        }
        near.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
    }
}
