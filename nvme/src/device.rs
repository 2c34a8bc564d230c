//! What the store needs of a device.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use ringfs_core::tiers::Class;
use tokio::sync::oneshot;

use crate::{Buffer, PAGE, Pool};

/// Addresses and lengths are in bytes, and are whole pages.
pub enum Operation {
    /// Fills the buffer, which has no clone.
    Read(u64, Buffer),
    Write(u64, Buffer),
    /// Makes durable every write that had finished when it was submitted.
    Sync,
    /// Claims the range from the file system, so that writes to it cannot run out of room.
    Claim(Range<u64>),
    /// Gives the range back. Its contents are lost.
    Release(Range<u64>),
}

/// Takes the outcome of an operation: for a read, its buffer.
pub type Done = oneshot::Sender<io::Result<Option<Buffer>>>;

/// One thread's access to a device. Operations run at once, and in any order.
pub trait Device {
    fn submit(&self, operation: Operation, done: Done);

    /// The bytes that the store may still claim, which leaves others on the file system a margin.
    fn claimable(&self) -> u64;

    /// Whether it lies in a file system.
    fn is_file(&self) -> bool {
        false
    }

    fn class(&self) -> Class {
        Class::Ssd
    }
}

/// A submitted operation. Dropping it does not stop it.
pub(crate) struct Pending(oneshot::Receiver<io::Result<Option<Buffer>>>);

impl Future for Pending {
    type Output = io::Result<Option<Buffer>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = Pin::new(&mut self.0).poll(context);
        outcome.map(|sent| sent.unwrap_or_else(|_| Err(io::Error::other("the device is closed"))))
    }
}

/// A device with the buffers of its thread.
#[derive(Clone)]
pub(crate) struct Io {
    pub device: Rc<dyn Device>,
    pub pool: Rc<Pool>,
}

impl Io {
    pub fn start(&self, operation: Operation) -> Pending {
        let (done, pending) = oneshot::channel();
        self.device.submit(operation, done);
        Pending(pending)
    }

    /// Starts reading any range of bytes.
    pub fn read(&self, bytes: Range<u64>) -> impl Future<Output = io::Result<Buffer>> + use<> {
        let start = bytes.start / PAGE * PAGE;
        let buffer = self.pool.take((bytes.end.next_multiple_of(PAGE) - start) as usize);
        let pending = self.start(Operation::Read(start, buffer));
        async move {
            let buffer = pending.await?.expect("a read gives its buffer back");
            Ok(buffer.slice((bytes.start - start) as usize..(bytes.end - start) as usize))
        }
    }

    pub async fn sync(&self) -> io::Result<()> {
        self.start(Operation::Sync).await.map(drop)
    }
}
