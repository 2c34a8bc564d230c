//! Accepts connections, and reads their frames.
//!
//! A connection is one task. It handles every frame of a socket read before it writes, so the
//! answers leave together.

mod datanode;
mod link;
mod member;
mod user;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringfs_core::limits::{KIB, MAX_HELLO_BYTES};
use ringfs_core::{Error, Result, codec, ensure, error};
use ringfs_rpc::{Call, HEADER_BYTES, Header, Hello, Inbox, Kind, Role};
use rustix::net::sockopt;
use tokio::io::AsyncReadExt;
use tokio::net::tcp::ReadHalf;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use self::link::Link;
pub use self::link::Waiter;
use crate::node::Node;

const BACKLOG: u32 = 4096;
const MAX_CONNECTIONS: usize = 65_536;
/// The descriptors that connections leave for the log, the checkpoints and our own calls.
const RESERVED_FILES: u64 = 128;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// After a read of this size, answers are sent and other connections get their turn.
const YIELD_BYTES: usize = 16 * KIB;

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

/// Raises the limit on open files, and gives the connections that fit in it.
fn connection_limit() -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, the present limit counts.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files - RESERVED_FILES.min(files / 2)).min(MAX_CONNECTIONS as u64) as usize
}

pub async fn accept(listener: TcpListener, node: Arc<Node>) -> Infallible {
    // A sole member is about to lead, so its first callers wait in the backlog and need no retry.
    while node.is_sole() && node.pipeline().reign().is_err() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let slots = Arc::new(Semaphore::new(connection_limit()));
    loop {
        let slot = slots.clone().acquire_owned().await;
        match listener.accept().await {
            Ok((socket, peer)) => {
                let node = node.clone();
                tokio::spawn(async move {
                    if let Err(cause) = serve(socket, peer, node).await {
                        tracing::debug!("closed the connection from {peer}: {cause}");
                    }
                    drop(slot);
                });
            }
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Handles the calls of one kind of caller.
trait Session {
    /// More bytes were read from the socket.
    fn received(&mut self) {}

    /// Answers a call, or arranges for its answer. An error closes the connection.
    async fn handle(&mut self, header: &Header, body: &[u8]) -> Result<()>;
}

fn unknown_call(header: &Header) -> Error {
    error!(Protocol, "this NameNode has no call {:#06x} for this caller", header.opcode)
}

async fn serve(mut socket: TcpStream, peer: SocketAddr, node: Arc<Node>) -> Result<()> {
    let (input, output) = socket.split();
    let link = Arc::new(Link::new(peer.ip().to_canonical()));
    let mut frames = Frames { input, inbox: Inbox::default() };
    let hello = tokio::time::timeout(HELLO_TIMEOUT, frames.hello()).await;
    let (id, hello) =
        hello.map_err(|_| error!(Protocol, "no handshake in {HELLO_TIMEOUT:?}"))??;
    let welcome = hello.admit(node.identity.cluster, None, 1);
    link.reply::<Hello>(id, welcome.clone());
    link.flush(output.as_ref()).await?;
    welcome?;

    let receive = async {
        let answers = link.clone();
        match hello.role {
            Role::User(name) => frames.feed(user::User::new(node, answers, name), &link).await,
            Role::DataNode(id) => {
                frames.feed(datanode::DataNode { node, link: answers, id }, &link).await
            }
            Role::NameNode => frames.feed(member::Member::new(node, answers), &link).await,
        }
    };
    tokio::select! {
        biased;
        outcome = receive => outcome,
        outcome = link.send(output.as_ref()) => outcome,
    }
}

struct Frames<'a> {
    input: ReadHalf<'a>,
    inbox: Inbox,
}

impl Frames<'_> {
    async fn fill(&mut self) -> Result<usize> {
        let count = self.input.read(self.inbox.space()).await?;
        ensure!(count > 0, Unavailable, "the caller closed it");
        self.inbox.filled(count);
        Ok(count)
    }

    async fn hello(&mut self) -> Result<(u32, Hello)> {
        loop {
            if let Some((header, body)) = self.inbox.frame()? {
                check(&header)?;
                let is_hello = header.opcode == Hello::OPCODE && body.len() <= MAX_HELLO_BYTES;
                ensure!(is_hello, Protocol, "the first frame is not a handshake");
                return Ok((header.id, codec::decode(body)?));
            }
            let fits = self.inbox.buffered() < HEADER_BYTES + MAX_HELLO_BYTES;
            ensure!(fits, Protocol, "the first frame is too large for a handshake");
            self.fill().await?;
        }
    }

    async fn feed(&mut self, mut session: impl Session, link: &Link) -> Result<()> {
        let mut count = 0;
        loop {
            while let Some((header, body)) = self.inbox.frame()? {
                check(&header)?;
                link.ready().await;
                session.handle(&header, body).await?;
            }
            if count >= YIELD_BYTES {
                tokio::task::yield_now().await;
            }
            count = self.fill().await?;
            session.received();
        }
    }
}

fn check(header: &Header) -> Result<()> {
    let is_call = header.kind == Kind::Request && header.bulk_len == 0;
    ensure!(is_call, Protocol, "a NameNode takes only requests, and no bulk bytes");
    Ok(())
}
