//! A socket on a shard. Every byte that a shard sends or receives passes through here.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, TcpStream};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ringfs_core::{Result, ensure};
use ringfs_nvme::{Buffer, Signal};
use ringfs_rpc::{Inbox, Outbox};
use rustix::net::{SendFlags, sendmsg};

use super::splice::Splicer;
use crate::runtime;

const SLICES_PER_WRITE: usize = 256;

/// Without one, frozen bytes are copied like any others.
type SharedSplicer = Rc<RefCell<Option<Splicer>>>;

pub struct Wire {
    socket: Arc<TcpStream>,
    outbox: RefCell<Outbox<Buffer>>,
    splicer: SharedSplicer,
    queued: Signal,
    /// Raised when bytes have left, when the wire stalls, and when it closes.
    pub drained: Signal,
    closed: Cell<bool>,
    /// The things that the peer owes us: the rest of a frame, or replies.
    pub owed: Cell<usize>,
    /// The ticks for which the peer has owed something and done nothing, and their limit.
    stalled: Cell<u32>,
    pub patience: Cell<u32>,
}

/// The wires of a shard, so that one timer serves them all.
pub struct Wires {
    open: RefCell<Vec<Weak<Wire>>>,
    splicer: SharedSplicer,
}

impl Default for Wires {
    fn default() -> Self {
        let splicer = Splicer::new().inspect_err(|cause| {
            tracing::warn!("reads from memory will be copied, since a pipe fails: {cause}");
        });
        Self { open: RefCell::default(), splicer: Rc::new(RefCell::new(splicer.ok())) }
    }
}

impl Wires {
    /// Starts sending on a non-blocking socket. It closes after `patience` ticks of a stall.
    pub fn open(&self, socket: Arc<TcpStream>, patience: u32) -> Rc<Wire> {
        let (outbox, queued, drained, closed, owed, stalled) = Default::default();
        let (splicer, patience) = (self.splicer.clone(), Cell::new(patience));
        let wire = Rc::new(Wire {
            socket,
            outbox,
            splicer,
            queued,
            drained,
            closed,
            owed,
            stalled,
            patience,
        });
        self.open.borrow_mut().push(Rc::downgrade(&wire));
        let sender = wire.clone();
        runtime::spawn(async move {
            let _ = sender.transmit().await;
            sender.close();
        });
        wire
    }

    pub fn tick(&self) {
        self.open.borrow_mut().retain(|wire| wire.upgrade().inspect(|wire| wire.tick()).is_some());
    }
}

impl Wire {
    pub fn is_closed(&self) -> bool {
        self.closed.get()
    }

    /// Ends every wait on the socket, and drops what was not sent.
    pub fn close(&self) {
        if !self.is_closed() {
            let _ = self.socket.shutdown(Shutdown::Both);
            self.release();
        }
    }

    /// Leaves the socket open, for another wire. Nothing may be waiting on it.
    pub fn release(&self) {
        self.closed.set(true);
        self.outbox.take();
        self.queued.raise();
        self.drained.raise();
    }

    /// Sends what is queued, and closes after the peer. Closing with bytes unread would reset the
    /// connection, and the peer could miss the last answer.
    pub async fn finish(&self, inbox: &mut Inbox) {
        self.drained.until(|| self.backlog() == 0).await;
        let _ = self.socket.shutdown(Shutdown::Write);
        self.owed.set(1);
        loop {
            inbox.take_bulk(inbox.buffered());
            if self.receive(inbox).await.is_err() {
                return self.release();
            }
        }
    }

    /// Waits until all has left, and the socket has room for much more.
    pub async fn room(&self) -> io::Result<()> {
        self.drained.until(|| self.backlog() == 0).await;
        self.owed.update(|owed| owed + 1);
        runtime::writable(&self.socket).await?;
        self.owed.update(|owed| owed - 1);
        self.stalled.set(0);
        Ok(())
    }

    /// Waits until the peer has done nothing of what it should for a whole tick.
    pub async fn stall(&self) {
        self.drained.until(|| self.is_stalled()).await;
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.get() > 1
    }

    /// Queues frames. All that are queued before the shard next waits leave together.
    pub fn send(&self, queue: impl FnOnce(&mut Outbox<Buffer>)) {
        if !self.is_closed() {
            queue(&mut self.outbox.borrow_mut());
            self.queued.raise();
        }
    }

    /// The bytes that wait to leave.
    pub fn backlog(&self) -> usize {
        self.outbox.borrow().len()
    }

    pub async fn readable(&self) -> io::Result<()> {
        runtime::readable(&self.socket).await
    }

    /// Waits for more bytes.
    pub async fn receive(&self, inbox: &mut Inbox) -> Result<()> {
        runtime::readable(&self.socket).await?;
        let count = self.read(inbox.space())?;
        inbox.filled(count);
        Ok(())
    }

    /// Fills `bulk` with the bytes that follow the frame that `inbox` has just given.
    pub async fn receive_bulk(&self, inbox: &mut Inbox, bulk: &mut [u8]) -> Result<()> {
        let early = inbox.take_bulk(bulk.len());
        let mut filled = early.len();
        bulk[..filled].copy_from_slice(early);
        self.owed.update(|owed| owed + 1);
        while filled < bulk.len() {
            filled += self.read(&mut bulk[filled..])?;
            if filled < bulk.len() {
                runtime::readable(&self.socket).await?;
            }
        }
        self.owed.update(|owed| owed - 1);
        Ok(())
    }

    /// Gives 0 if nothing has arrived.
    pub fn read(&self, space: &mut [u8]) -> Result<usize> {
        let Some(count) = unless_blocked(self.socket.as_ref().read(space))? else {
            return Ok(0);
        };
        ensure!(count > 0 && !self.is_closed(), Unavailable, "the connection is closed");
        self.stalled.set(0);
        Ok(count)
    }

    async fn transmit(&self) -> io::Result<()> {
        while !self.is_closed() {
            if self.backlog() == 0 {
                self.queued.until(|| self.backlog() > 0 || self.is_closed()).await;
            } else if !self.write()? {
                runtime::writable(&self.socket).await?;
            }
        }
        Ok(())
    }

    /// Gives whether the socket took all that it was offered.
    fn write(&self) -> io::Result<bool> {
        let mut outbox = self.outbox.borrow_mut();
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let (socket, splicer) = (self.socket.as_ref(), &mut *self.splicer.borrow_mut());
        let (slices, is_frozen) =
            outbox.gather_alike(&mut slices, |bulk| bulk.is_frozen() && splicer.is_some());
        let (offered, sent) = if let Some(pipe) = splicer.as_ref().filter(|_| is_frozen) {
            pipe.send(socket, slices).inspect_err(|_| *splicer = Splicer::new().ok())?
        } else {
            let offered: usize = slices.iter().map(|slice| slice.len()).sum();
            // A header shares its segment with the frozen bytes that follow it.
            let mut flags = SendFlags::NOSIGNAL;
            flags.set(SendFlags::MORE, offered < outbox.len());
            (offered, sendmsg(socket, slices, &mut Default::default(), flags).map_err(Into::into))
        };
        let Some(count) = unless_blocked(sent)? else { return Ok(false) };
        outbox.advance(count);
        // The kernel takes bytes for a dead peer too, so this is no sign of one that owes replies.
        if self.owed.get() == 0 {
            self.stalled.set(0);
        }
        self.drained.raise();
        Ok(count == offered)
    }

    fn tick(&self) {
        let is_waiting = self.owed.get() > 0 || self.backlog() > 0;
        self.stalled.set(if is_waiting { self.stalled.get() + 1 } else { 0 });
        if self.stalled.get() > self.patience.get() {
            self.close();
        } else if self.is_stalled() {
            self.drained.raise();
        }
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    use io::ErrorKind::{Interrupted, WouldBlock};
    match outcome {
        Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => Ok(None),
        outcome => outcome.map(Some),
    }
}
