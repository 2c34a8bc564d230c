//! A node's port.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringfs_core::limits::MAX_HELLO_BYTES;
use ringfs_core::{Result, codec, ensure, error};
use ringfs_rpc::{Call, HEADER_BYTES, Header, Hello, Inbox, Kind, Outbox};
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BACKLOG: u32 = 4096;
const MAX_CONNECTIONS: u64 = 65_536;
/// The descriptors that callers leave for the node's own files and calls.
const RESERVED_FILES: u64 = 1024;
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Needs a runtime.
pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit these.
        socket.set_nodelay(true)?;
        socket.set_keepalive(true)?;
        if address.ip().is_loopback() {
            // Loopback has no congestion, so BBR's pacing only delays. The default will do too.
            let _ = sockopt::set_tcp_congestion(&socket, "reno");
        }
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => error!(
            Busy,
            "cannot listen on {address}: the port is in use; stop the program that has it, or \
             choose another port"
        ),
        _ => error!(Io, "cannot listen on {address}: {cause}; choose another address for bind"),
    })
}

/// Counts a connection against the limit, until it is dropped.
pub type Slot = OwnedSemaphorePermit;

/// Runs `serve` as a task for each connection.
pub async fn accept<F>(
    listener: TcpListener,
    serve: impl Fn(TcpStream, SocketAddr, Slot) -> F,
) -> Infallible
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(connection_limit()));
    loop {
        let slot = slots.clone().acquire_owned().await.expect("nobody closes the semaphore");
        match listener.accept().await {
            Ok((socket, peer)) => {
                let served = serve(socket, peer, slot);
                tokio::spawn(async move {
                    if let Err(cause) = served.await {
                        tracing::debug!("closed the connection from {peer}: {cause}");
                    }
                });
            }
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Raises the limit on open files, and gives the connections that fit in it.
fn connection_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, the present limit counts.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files - RESERVED_FILES.min(files / 2)).min(MAX_CONNECTIONS) as usize
}

/// Reads a caller's first frame, and gives its request id and its message.
pub async fn read_hello(input: impl AsyncRead + Unpin, inbox: &mut Inbox) -> Result<(u32, Hello)> {
    read_first(input, inbox, |header, body| {
        let is_hello = (header.kind, header.opcode) == (Kind::Request, Hello::OPCODE);
        ensure!(is_hello, Protocol, "the first frame is not a hello");
        Ok((header.id, codec::decode(body)?))
    })
    .await
}

/// Reads the first frame in either direction, which must be small and must come soon.
pub async fn read_first<T>(
    mut input: impl AsyncRead + Unpin,
    inbox: &mut Inbox,
    decode: impl FnOnce(Header, &[u8]) -> Result<T>,
) -> Result<T> {
    let read = async {
        loop {
            if let Some((header, body)) = inbox.frame()? {
                let is_small = header.bulk_len == 0 && body.len() <= MAX_HELLO_BYTES;
                ensure!(is_small, Protocol, "the first frame is too large");
                return decode(header, body);
            }
            let may_be_small = inbox.buffered() < HEADER_BYTES + MAX_HELLO_BYTES;
            ensure!(may_be_small, Protocol, "the first frame is too large");
            let count = input.read(inbox.space()).await?;
            ensure!(count > 0, Unavailable, "the peer closed the connection");
            inbox.filled(count);
        }
    };
    let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, read).await;
    outcome.map_err(|_| error!(Unavailable, "the peer said nothing for {HANDSHAKE_TIMEOUT:?}"))?
}

/// Sends the first frame in either direction.
pub async fn write_first(
    socket: &mut TcpStream,
    queue: impl FnOnce(&mut Outbox<Vec<u8>>) -> Result<()>,
) -> Result<()> {
    let mut outbox = Outbox::default();
    queue(&mut outbox)?;
    for slice in outbox.gather(&mut [IoSlice::new(&[])]) {
        socket.write_all(slice).await?;
    }
    Ok(())
}
