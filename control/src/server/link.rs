//! The answering half of a connection, and the limits on what one caller can make us hold.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use ringfs_core::limits::{KIB, MIB};
use ringfs_core::{Error, ErrorKind, Result};
use ringfs_rpc::{Call, HEADER_BYTES, Header, Kind, Outbox};
use tokio::net::TcpStream;
use tokio::sync::{Notify, SetOnce};

use super::hadoop::Pending;
use super::user::Forwarded;
use crate::state::Reply;

/// A connection is not read while it is at one of these limits.
const MAX_UNSENT_BYTES: usize = 256 * KIB;
const MAX_WAITING_CALLS: usize = 4096;
const MAX_WAITING_BYTES: usize = 4 * MIB;
/// What a relayed call counts against these, on account of its answer.
const ANSWER_WEIGHT_BYTES: usize = 16 * KIB;

/// The NameNode sends no bulk bytes.
type Answers = Outbox<[u8; 0]>;

static LINKS: AtomicU64 = AtomicU64::new(0);

pub struct Link {
    /// Tells this connection from all others.
    pub serial: u64,
    host: IpAddr,
    inner: Mutex<Inner>,
    queued: Notify,
    sent: Notify,
    closed: SetOnce<()>,
    /// Of a link that stands for one forwarded call: the member's link, and its request's id.
    outer: Option<(Held, u32)>,
}

#[derive(Default)]
struct Inner {
    outbox: Answers,
    waiting_calls: usize,
    waiting_bytes: usize,
}

impl Link {
    pub fn new(host: IpAddr) -> Self {
        let (inner, queued, sent, closed, outer) = Default::default();
        Self { serial: LINKS.fetch_add(1, Relaxed), host, inner, queued, sent, closed, outer }
    }

    /// A link for one call of a client at `host`, whose answer is the reply to the [`Forwarded`]
    /// request `frame` on this link.
    pub fn nested(self: &Arc<Self>, host: IpAddr, frame: u32, bytes: usize) -> Arc<Self> {
        Arc::new(Self { outer: Some((self.hold(bytes), frame)), ..Self::new(host) })
    }

    pub fn is_nested(&self) -> bool {
        self.outer.is_some()
    }

    /// The caller has gone.
    pub fn close(&self) {
        let _ = self.closed.set(());
    }

    pub fn host(&self) -> IpAddr {
        self.host
    }

    pub fn reply<C: Call>(&self, id: u32, outcome: Result<C::Reply>) {
        self.queue(|inner| inner.outbox.reply::<C>(id, outcome));
    }

    pub fn fail(&self, header: &Header, refusal: &Error) {
        self.queue(|inner| inner.outbox.fail(header.opcode, header.id, refusal));
    }

    /// Queues whole frames of either protocol.
    pub fn send_raw(&self, append: impl FnOnce(&mut Vec<u8>)) {
        self.queue(|inner| inner.outbox.push_raw(append));
    }

    fn queue(&self, add: impl FnOnce(&mut Inner)) {
        let mut inner = self.inner.lock();
        if inner.outbox.is_empty() {
            self.queued.notify_one();
        }
        add(&mut inner);
        if let Some((outer, frame)) = &self.outer {
            let answer = std::mem::take(&mut inner.outbox);
            let answer = answer.gather(&mut [IoSlice::new(&[])])[0].to_vec();
            outer.link.reply::<Forwarded>(*frame, unless_misdirected(answer));
        }
    }

    /// Answers a call when `work` is done, while the connection goes on.
    pub fn later<C: Call>(
        self: &Arc<Self>,
        header: &Header,
        work: impl Future<Output = Result<C::Reply>> + Send + 'static,
    ) {
        let (held, id) = (self.hold(header.body_len), header.id);
        tokio::spawn(async move {
            let outcome = work.await;
            held.link.reply::<C>(id, outcome);
        });
    }

    /// Sends the frame that `delivery` brings from the leader. If the caller goes first, the call
    /// is dropped: it may have been made again elsewhere.
    pub fn relay(
        self: &Arc<Self>,
        bytes: usize,
        delivery: impl Future<Output = Result<Vec<u8>>> + Send + 'static,
        fail: impl FnOnce(&Self, Error) + Send + 'static,
    ) {
        let held = self.hold(bytes + ANSWER_WEIGHT_BYTES);
        tokio::spawn(async move {
            let link = held.link();
            tokio::select! {
                biased;
                _ = link.closed.wait() => {}
                outcome = delivery => match outcome {
                    Ok(frame) => link.send_raw(|out| out.extend(frame)),
                    Err(cause) => fail(link, cause),
                },
            }
        });
    }

    /// Counts a call that will be answered later.
    pub fn hold(self: &Arc<Self>, bytes: usize) -> Held {
        let mut inner = self.inner.lock();
        inner.waiting_calls += 1;
        inner.waiting_bytes += bytes;
        Held { link: self.clone(), bytes }
    }

    pub fn waiter(self: &Arc<Self>, header: &Header) -> Waiter {
        let to = Asker::Native { id: header.id, opcode: header.opcode };
        Waiter { held: self.hold(header.body_len), to }
    }

    pub fn hadoop_waiter(self: &Arc<Self>, pending: Pending, bytes: usize) -> Waiter {
        Waiter { held: self.hold(bytes), to: Asker::Hadoop(Box::new(pending)) }
    }

    /// Waits until the connection may make another call.
    pub async fn ready(&self) {
        while self.is_at_limit() {
            self.sent.notified().await;
        }
    }

    fn is_at_limit(&self) -> bool {
        let inner = self.inner.lock();
        inner.outbox.len() >= MAX_UNSENT_BYTES
            || inner.waiting_calls >= MAX_WAITING_CALLS
            || inner.waiting_bytes >= MAX_WAITING_BYTES
    }

    /// Sends answers as they come, until the socket fails.
    pub async fn send(&self, socket: &TcpStream) -> Result<()> {
        loop {
            self.queued.notified().await;
            self.flush(socket).await?;
        }
    }

    /// Sends all the answers that wait, together.
    pub async fn flush(&self, socket: &TcpStream) -> Result<()> {
        while !self.inner.lock().outbox.is_empty() {
            socket.writable().await?;
            let outbox = &mut self.inner.lock().outbox;
            let mut slices = [IoSlice::new(&[])];
            match socket.try_write(&outbox.gather(&mut slices)[0]) {
                Ok(count) => outbox.advance(count),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(cause) => return Err(cause.into()),
            }
            self.sent.notify_waiters();
        }
        Ok(())
    }
}

/// Takes a `NotLeader` out of a client's frame, so that the member that forwards tries again.
fn unless_misdirected(frame: Vec<u8>) -> Result<Vec<u8>> {
    let failure = Header::parse(&frame)?.filter(|header| header.kind == Kind::Failure);
    match failure.and_then(|header| header.outcome::<()>(&frame[HEADER_BYTES..]).err()) {
        Some(cause) if cause.kind == ErrorKind::NotLeader => Err(cause),
        _ => Ok(frame),
    }
}

/// Counts against the limits of a connection, until it is dropped. Queue the answer first: sending
/// it is what wakes a connection that was at a limit.
pub struct Held {
    link: Arc<Link>,
    bytes: usize,
}

impl Held {
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut inner = self.link.inner.lock();
        inner.waiting_calls -= 1;
        inner.waiting_bytes -= self.bytes;
    }
}

/// A mutation that awaits its answer.
pub struct Waiter {
    held: Held,
    to: Asker,
}

enum Asker {
    Native { id: u32, opcode: u16 },
    Hadoop(Box<Pending>),
}

impl Waiter {
    /// Where the client is.
    pub fn host(&self) -> IpAddr {
        match &self.to {
            Asker::Native { .. } => self.held.link.host,
            Asker::Hadoop(pending) => pending.host,
        }
    }

    pub fn answer(self, outcome: Result<Reply>) {
        let link = self.held.link();
        match self.to {
            Asker::Native { id, opcode } => {
                link.queue(|inner| Reply::queue(outcome, opcode, id, &mut inner.outbox));
            }
            Asker::Hadoop(pending) => pending.answer(link, outcome),
        }
    }
}
