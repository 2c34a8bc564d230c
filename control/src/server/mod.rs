//! Accepts connections, tells the native protocol from Hadoop's, and reads their frames.
//!
//! A connection is one task. It handles every frame of a socket read before it writes, so the
//! answers leave together.

mod admin;
mod datanode;
mod gate;
pub mod hadoop;
mod link;
mod member;
mod user;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringfs_core::limits::KIB;
use ringfs_core::{Error, Result, ensure, error};
use ringfs_hadoop::ipc;
use ringfs_rpc::{Header, Hello, Inbox, Kind, Role};
use ringfs_server::net::{self, HANDSHAKE_TIMEOUT, Slot};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::ReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use self::gate::Gate;
use self::link::Link;
pub use self::link::Waiter;
#[cfg(test)]
pub use self::user::Forwarded;
use crate::node::Node;

/// After a read of this size, answers are sent and other connections get their turn.
const YIELD_BYTES: usize = 16 * KIB;
/// The same within a read, so that the client and the log work on its first calls meanwhile.
const YIELD_CALLS: usize = 32;
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn accept(listener: TcpListener, node: Arc<Node>) -> Infallible {
    // A sole member is about to lead, so its first callers wait in the backlog and need no retry.
    while node.is_sole() && !node.leads() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    net::accept(listener, |socket, peer, slot| serve(socket, peer, node.clone(), slot)).await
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

async fn serve(
    mut socket: TcpStream,
    peer: SocketAddr,
    node: Arc<Node>,
    _slot: Slot,
) -> Result<()> {
    let (input, output) = socket.split();
    let link = Arc::new(Link::new(peer.ip().to_canonical()));
    let mut frames = Frames { input, inbox: Inbox::default(), last_read_bytes: 0 };
    let receive = async {
        let first = timeout(HANDSHAKE_TIMEOUT, frames.fill()).await;
        first.map_err(|_| error!(Unavailable, "the caller said nothing"))??;
        if frames.inbox.pending()[0] == ipc::MAGIC[0] {
            hadoop::serve(&mut frames, node, link.clone()).await
        } else {
            serve_native(&mut frames, node, &link).await
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = receive => outcome,
        outcome = link.send(output.as_ref()) => outcome,
    };
    link.close();
    // The last answer may tell the caller why it is turned away.
    let _ = timeout(FAREWELL_TIMEOUT, link.flush(output.as_ref())).await;
    outcome
}

async fn serve_native(frames: &mut Frames<'_>, node: Arc<Node>, link: &Arc<Link>) -> Result<()> {
    let (id, hello) = net::read_hello(&mut frames.input, &mut frames.inbox).await?;
    let welcome = hello.admit(node.identity.cluster, None, 1);
    link.reply::<Hello>(id, welcome.clone());
    welcome?;
    let answers = link.clone();
    match hello.role {
        Role::User(name) => frames.feed(user::User::new(node, answers, name), link).await,
        Role::DataNode(id) => frames.feed(datanode::DataNode::new(node, answers, id), link).await,
        Role::NameNode => frames.feed(member::Member::new(node, answers), link).await,
    }
}

struct Frames<'a> {
    input: ReadHalf<'a>,
    inbox: Inbox,
    last_read_bytes: usize,
}

impl Frames<'_> {
    async fn fill(&mut self) -> Result<()> {
        if self.last_read_bytes >= YIELD_BYTES {
            tokio::task::yield_now().await;
        }
        self.last_read_bytes = self.input.read(self.inbox.space()).await?;
        ensure!(self.last_read_bytes > 0, Unavailable, "the caller closed it");
        self.inbox.filled(self.last_read_bytes);
        Ok(())
    }

    async fn feed(&mut self, mut session: impl Session, link: &Link) -> Result<()> {
        loop {
            let mut calls = 0;
            while let Some((header, body)) = self.inbox.frame()? {
                if calls > 0 && calls % YIELD_CALLS == 0 {
                    tokio::task::yield_now().await;
                }
                calls += 1;
                check(&header)?;
                link.ready().await;
                session.handle(&header, body).await?;
            }
            self.fill().await?;
            session.received();
        }
    }
}

fn check(header: &Header) -> Result<()> {
    let is_call = header.kind == Kind::Request && header.bulk_len == 0;
    ensure!(is_call, Protocol, "a NameNode takes only requests, and no bulk bytes");
    Ok(())
}
