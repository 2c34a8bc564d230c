//! The callers' side of a connection.

use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use ringfs_core::{Error, Result, ensure, error};
use ringfs_rpc::{Call, Header, Hello, Outbox, Welcome};
use slab::Slab;
use tokio::net::{TcpStream, UdpSocket, lookup_host};
use tokio::sync::{Notify, oneshot, watch};

use super::driver;
use super::pulse::{Beat, Pulse, run_for};

/// For the dial and the handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PENDING_CALLS: usize = 1 << 20;

/// A connection to one node, on which any number of calls wait at once.
///
/// Calls that are made together leave in one socket write. If the connection breaks, or the peer
/// is silent for 30 seconds while calls wait, they all fail with `Unavailable`. The socket closes
/// when the last clone and the last call are dropped.
#[derive(Clone)]
pub struct Connection {
    link: Arc<Link>,
    welcome: Welcome,
}

impl Connection {
    /// Dials `host:port`, and shakes hands.
    pub async fn connect(address: &str, hello: &Hello) -> Result<Self> {
        Self::connect_within(address, hello, CONNECT_TIMEOUT).await
    }

    pub(super) async fn connect_within(
        address: &str,
        hello: &Hello,
        limit: Duration,
    ) -> Result<Self> {
        let unreachable =
            |cause: &dyn Display| error!(Unavailable, "cannot connect to {address}: {cause}");
        let attempt = async {
            let socket = dial(address).await.map_err(|cause| unreachable(&cause))?;
            let link = Arc::new(Link(Arc::new(Shared::new(address))));
            driver::spawn(socket, link.0.clone());
            let (welcome, _) = link.call(hello, None).await?;
            ensure!(
                welcome.shard < welcome.shards,
                Protocol,
                "{address} claims to be shard {} of {}",
                welcome.shard,
                welcome.shards
            );
            Ok(Self { link, welcome })
        };
        tokio::select! {
            biased;
            outcome = attempt => outcome,
            () = run_for(limit) => Err(unreachable(&format_args!("no answer in {limit:?}"))),
        }
    }

    /// The address that was dialled.
    pub fn address(&self) -> &str {
        &self.link.0.address
    }

    /// The peer's answer to the handshake.
    pub fn welcome(&self) -> Welcome {
        self.welcome
    }

    /// Whether the connection has failed. It never recovers.
    pub fn is_closed(&self) -> bool {
        self.link.0.closed.load(Ordering::Acquire)
    }

    pub(crate) fn pulse(&self) -> Pulse {
        Pulse::new(&self.link.0)
    }

    /// Queues a call at once, and gives the future of its reply, which may be dropped.
    pub fn call<C: Call + 'static>(
        &self,
        call: &C,
    ) -> impl Future<Output = Result<C::Reply>> + Send + 'static + use<C> {
        let reply = self.link.call(call, None);
        async move { Ok(reply.await?.0) }
    }

    /// Like [`call`](Self::call), with bulk bytes in both directions. Either may be empty.
    pub fn call_bulk<C: Call + 'static>(
        &self,
        call: &C,
        bulk: Bytes,
    ) -> impl Future<Output = Result<(C::Reply, Bytes)>> + Send + 'static + use<C> {
        self.link.call(call, Some(bulk))
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.address()).finish()
    }
}

/// Opens a socket with the options that every ringfs connection has.
pub async fn dial(address: &str) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    if socket.peer_addr()?.ip().is_loopback() {
        // Loopback has no congestion, and BBR's pacing halves its speed. A plain user may be
        // allowed only reno, and the default will do if both are refused.
        let socket = socket2::SockRef::from(&socket);
        let _ = socket.set_tcp_congestion(b"cubic").or_else(|_| socket.set_tcp_congestion(b"reno"));
    }
    Ok(socket)
}

/// Whether `host:port` is on this machine, which can bind only its own addresses. Nothing is sent.
pub async fn is_here(address: &str) -> bool {
    let first = lookup_host(address).await.ok().and_then(|mut found| found.next());
    let Some(address) = first else { return false };
    UdpSocket::bind((address.ip(), 0)).await.is_ok()
}

/// The callers' hold on a connection. Dropping it tells the driver to finish.
struct Link(Arc<Shared>);

impl Link {
    fn call<C: Call + 'static>(
        self: &Arc<Self>,
        call: &C,
        bulk: Option<Bytes>,
    ) -> impl Future<Output = Result<(C::Reply, Bytes)>> + Send + 'static + use<C> {
        let queued = self.0.queue(call, bulk);
        let link = self.clone();
        async move {
            let Ok(frame) = queued?.await else { return Err(link.0.failure()) };
            Ok((frame.header.outcome(&frame.body)?, frame.bulk))
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.state.lock().abandoned = true;
        self.0.work.notify_one();
    }
}

/// A reply, which its caller decodes.
pub(super) struct Frame {
    pub header: Header,
    pub body: Vec<u8>,
    pub bulk: Bytes,
}

/// What the callers and the driver share.
pub(super) struct Shared {
    address: String,
    pub state: Mutex<State>,
    /// Wakes the driver to send.
    pub work: Notify,
    /// Wakes it to count silence.
    pub woken: Notify,
    pub beat: watch::Sender<Beat>,
    /// The peer has shown life since the driver's last tick.
    pub heard: AtomicBool,
    closed: AtomicBool,
}

#[derive(Default)]
pub(super) struct State {
    pub outbox: Outbox<Bytes>,
    /// The opcode and the caller, by request id. Only a reply frees an id, so the reply to a
    /// dropped call cannot reach another.
    pub pending: Slab<(u16, oneshot::Sender<Frame>)>,
    /// No caller is left.
    pub abandoned: bool,
    /// The driver counts silence.
    pub is_watched: bool,
    failure: Option<Error>,
}

impl Shared {
    fn new(address: &str) -> Self {
        let (state, work, woken, beat, heard, closed) = Default::default();
        Self { address: address.into(), state, work, woken, beat, heard, closed }
    }

    fn queue<C: Call>(&self, call: &C, bulk: Option<Bytes>) -> Result<oneshot::Receiver<Frame>> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        ensure!(
            state.pending.len() < MAX_PENDING_CALLS,
            Unavailable,
            "{MAX_PENDING_CALLS} calls wait for {} already",
            self.address
        );
        let was_idle = state.outbox.is_empty();
        let id = state.pending.vacant_key() as u32;
        state.outbox.request(id, call, bulk)?;
        state.pending.insert((C::OPCODE, sender));
        let was_watched = std::mem::replace(&mut state.is_watched, true);
        drop(state);
        if !was_watched {
            self.woken.notify_one();
        }
        if was_idle {
            self.work.notify_one();
        }
        Ok(receiver)
    }

    /// Fails every call, now and later. The first cause is kept.
    pub fn close(&self, cause: &dyn Display) {
        let mut state = self.state.lock();
        state.failure.get_or_insert_with(|| {
            error!(Unavailable, "the connection to {} failed: {cause}", self.address)
        });
        self.closed.store(true, Ordering::Release);
        state.outbox = Outbox::default();
        let pending = std::mem::take(&mut state.pending);
        // Waking a caller can run its destructors, which take the lock.
        drop(state);
        drop(pending);
        self.beat.send_replace(Beat::Closed);
    }

    fn failure(&self) -> Error {
        self.state.lock().failure.clone().expect("only `close` drops a call unanswered")
    }
}
