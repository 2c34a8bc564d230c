//! A shard's connections to other DataNodes: the next nodes of its chains, and its sources.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringfs_client::transport;
use ringfs_core::{BlockId, Error, NodeId, Result, ensure, error};
use ringfs_nvme::{Buffer, Pool};
use ringfs_rpc::data::{Cells, NodeAddress, Write};
use ringfs_rpc::repair::Lend;
use ringfs_rpc::{Call, Hello, Inbox, Role, Service, Welcome};
use ringfs_server::net;
use slab::Slab;
use tokio::sync::{Mutex, oneshot};

use super::serve::{MOST_BULK, buffer_for};
use super::wire::{Wire, Wires};
use crate::node::Node;
use crate::runtime;

const DIAL_TIMEOUT: Duration = Duration::from_millis(2500);
/// A dial that timed out stands for those of this much longer, since the packets of one block
/// would each wait in turn.
const AFTERMATH: Duration = Duration::from_secs(1);
/// The ticks for which the last node of a chain may owe a reply, if it answers handshakes. Each node
/// before it has one more, so that the node next to a failure is the one that names it.
const PATIENCE: u32 = 12;
/// The same for a source, which gives way to its clients.
const SOURCE_PATIENCE: u32 = 30;

/// Calls of different lanes never share a link, so one cannot hold up another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lane {
    /// With the length of the chain after the peer.
    Chain(usize),
    Source,
}

enum Waiter {
    Write(oneshot::Sender<Result<()>>),
    Lend(oneshot::Sender<Result<(Cells, Buffer)>>),
}

struct Link {
    wire: Rc<Wire>,
    waiting: RefCell<Slab<Waiter>>,
    /// How it was dialled.
    address: String,
    hello: Hello,
    is_probed: Cell<bool>,
}

/// The links to one node in one lane.
#[derive(Default)]
struct Peer {
    /// By the peer's shard.
    links: Vec<Option<Rc<Link>>>,
    /// Those who ask before this time share the failure.
    failure: Option<(Instant, Error)>,
}

impl Peer {
    /// Notes the failure of a dial that began at `start`.
    fn fail(&mut self, start: Instant, cause: &Error) {
        let lasts = if start.elapsed() >= DIAL_TIMEOUT { AFTERMATH } else { Duration::ZERO };
        self.failure = Some((Instant::now() + lasts, cause.clone()));
    }
}

/// Locked by the task that dials.
type SharedPeer = Rc<Mutex<Peer>>;

pub struct Links {
    node: Arc<Node>,
    agent: tokio::runtime::Handle,
    pool: Rc<Pool>,
    peers: RefCell<HashMap<(NodeId, Lane), SharedPeer>>,
}

impl Links {
    pub fn new(node: Arc<Node>, agent: tokio::runtime::Handle, pool: Rc<Pool>) -> Self {
        Self { node, agent, pool, peers: RefCell::default() }
    }

    /// Queues a packet for the rest of its chain, if any, and gives the future of the reply.
    pub async fn forward(
        &self,
        wires: &Wires,
        call: &Write,
        cells: &Buffer,
    ) -> impl Future<Output = Result<()>> + use<> {
        let mut sent = None;
        if let Some((next, call)) = call.onward() {
            // Boxed, to keep it out of the future of a packet that goes no further.
            let link =
                Box::pin(self.link(wires, next, Lane::Chain(call.downstream.len()), call.block))
                    .await;
            let send = |link: Rc<Link>| link.send(&call, Some(cells.clone()), Waiter::Write);
            sent = Some((next.id, link.map(send)));
        }
        async move {
            let Some((next, sent)) = sent else { return Ok(()) };
            let outcome = async { sent?.await.map_err(|_| lost(next))? }.await;
            outcome.map_err(|error| error.blame(next))
        }
    }

    pub async fn lend(
        &self,
        wires: &Wires,
        source: &NodeAddress,
        call: Lend,
    ) -> Result<(Cells, Buffer)> {
        let link = self.link(wires, source, Lane::Source, call.read.block).await?;
        link.send(&call, None, Waiter::Lend).await.map_err(|_| lost(source.id))?
    }

    /// Tells a peer that is frozen or cut off from one that is slow: it gives no handshake either.
    pub fn tick(&self) {
        self.peers.borrow_mut().retain(|_, shared| {
            let Ok(peer) = shared.try_lock() else { return true };
            let open = || peer.links.iter().flatten().filter(|link| !link.wire.is_closed());
            for link in open().filter(|it| it.wire.is_stalled() && !it.is_probed.replace(true)) {
                runtime::spawn(link.clone().probe(self.agent.clone(), shared.clone()));
            }
            let has_failed =
                peer.failure.as_ref().is_some_and(|(until, _)| *until > Instant::now());
            open().next().is_some() || has_failed || Rc::strong_count(shared) > 1
        });
    }

    async fn link(
        &self,
        wires: &Wires,
        node: &NodeAddress,
        lane: Lane,
        block: BlockId,
    ) -> Result<Rc<Link>> {
        let asked = Instant::now();
        let peer = self.peers.borrow_mut().entry((node.id, lane)).or_default().clone();
        let mut peer = peer.lock().await;
        let shard = usize::from(block.shard(peer.links.len() as u16));
        if let Some(Some(link)) = peer.links.get(shard)
            && !link.wire.is_closed()
        {
            return Ok(link.clone());
        }
        if let Some((_, error)) = peer.failure.as_ref().filter(|(until, _)| *until > asked) {
            return Err(error.clone());
        }
        let (identity, address) = (&self.node.identity, node.address.clone());
        let hello = Hello {
            service: Service::DataNode { node: node.id, block },
            cluster: identity.cluster(),
            role: Role::DataNode(identity.node()),
        };
        let start = Instant::now();
        let dialled = dial(&self.agent, address.clone(), hello.clone()).await;
        let (socket, welcome) = dialled.inspect_err(|cause| peer.fail(start, cause))?;
        let patience = match lane {
            Lane::Chain(depth) => PATIENCE + depth as u32,
            Lane::Source => SOURCE_PATIENCE,
        };
        let (wire, (waiting, is_probed)) =
            (wires.open(socket.into(), patience), Default::default());
        let link = Rc::new(Link { wire, waiting, address, hello, is_probed });
        runtime::spawn(link.clone().run(self.pool.clone()));
        if peer.links.len() != welcome.shards.into() {
            peer.links.drain(..).flatten().for_each(|old| old.wire.close());
            peer.links.resize(welcome.shards.into(), None);
        }
        Ok(peer.links[usize::from(welcome.shard)].insert(link).clone())
    }
}

fn lost(node: NodeId) -> Error {
    error!(Unavailable, "DataNode {node} stopped answering")
}

/// Dials on the agent's thread.
async fn dial(
    agent: &tokio::runtime::Handle,
    address: String,
    hello: Hello,
) -> Result<(TcpStream, Welcome)> {
    let dialled = agent.spawn(async move {
        let outcome = tokio::time::timeout(DIAL_TIMEOUT, shake_hands(&address, &hello)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(error!(Io, "no answer in {DIAL_TIMEOUT:?}")));
        outcome.map_err(|cause| error!(Unavailable, "cannot connect to {address}: {cause}"))
    });
    dialled.await.map_err(|_| error!(Unavailable, "this DataNode is stopping"))?
}

async fn shake_hands(address: &str, hello: &Hello) -> Result<(TcpStream, Welcome)> {
    let mut socket = transport::dial(address).await?;
    net::write_first(&mut socket, |outbox| outbox.request(0, hello, None)).await?;
    let decode = |header: ringfs_rpc::Header, body: &[u8]| header.outcome::<Welcome>(body);
    let welcome = net::read_first(&mut socket, &mut Inbox::default(), decode).await?;
    ensure!(welcome.shard < welcome.shards, Protocol, "it names a shard that it lacks");
    Ok((socket.into_std()?, welcome))
}

impl Link {
    async fn run(self: Rc<Self>, pool: Rc<Pool>) {
        let Err(cause) = self.take_replies(&pool).await;
        tracing::debug!("closed a link: {cause}");
        self.wire.close();
        self.waiting.take();
    }

    async fn probe(self: Rc<Self>, agent: tokio::runtime::Handle, peer: SharedPeer) {
        let start = Instant::now();
        let dialled = dial(&agent, self.address.clone(), self.hello.clone()).await;
        self.is_probed.set(false);
        if let Err(cause) = dialled
            && self.wire.is_stalled()
        {
            if let Ok(mut peer) = peer.try_lock() {
                peer.fail(start, &cause);
            }
            self.wire.close();
        }
    }

    fn send<T>(
        &self,
        call: &impl Call,
        cells: Option<Buffer>,
        waiter: impl FnOnce(oneshot::Sender<T>) -> Waiter,
    ) -> oneshot::Receiver<T> {
        let (answer, reply) = oneshot::channel();
        self.wire.send(|outbox| {
            let mut waiting = self.waiting.borrow_mut();
            if outbox.request(waiting.vacant_key() as u32, call, cells).is_ok() {
                waiting.insert(waiter(answer));
                self.wire.owed.update(|owed| owed + 1);
            }
        });
        reply
    }

    async fn take_replies(&self, pool: &Rc<Pool>) -> Result<Infallible> {
        let mut inbox = Inbox::default();
        loop {
            let Some((header, body)) = inbox.frame()? else {
                self.wire.receive(&mut inbox).await?;
                continue;
            };
            let waiter = self.waiting.borrow_mut().try_remove(header.id as usize);
            match (waiter, header.bulk_len) {
                (Some(Waiter::Write(answer)), 0) => drop(answer.send(header.outcome(body))),
                (Some(Waiter::Lend(answer)), len @ ..=MOST_BULK) => {
                    match header.outcome::<Cells>(body) {
                        Ok(cells) => {
                            let mut buffer = buffer_for(pool, cells.format, cells.offset, len);
                            self.wire.receive_bulk(&mut inbox, buffer.fill()).await?;
                            drop(answer.send(Ok((cells, buffer))));
                        }
                        Err(refusal) if len == 0 => drop(answer.send(Err(refusal))),
                        Err(cause) => return Err(cause),
                    }
                }
                _ => return Err(error!(Protocol, "a reply answers no call")),
            }
            self.wire.owed.update(|owed| owed - 1);
        }
    }
}
