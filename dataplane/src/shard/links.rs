//! A shard's connections to the next nodes of its chains.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringfs_client::transport;
use ringfs_core::{BlockId, Error, NodeId, Result, ensure, error};
use ringfs_nvme::Buffer;
use ringfs_rpc::data::{NodeAddress, Write};
use ringfs_rpc::{Hello, Inbox, Role, Service, Welcome};
use ringfs_server::net;
use slab::Slab;
use tokio::sync::{Mutex, oneshot};

use super::wire::{Wire, Wires};
use crate::identity::Identity;
use crate::runtime;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// The ticks for which the last node of a chain may be silent. Each node before it has one more,
/// so that the node next to a failure is the one that names it.
const PATIENCE: u32 = 12;

struct Link {
    wire: Rc<Wire>,
    waiting: RefCell<Slab<oneshot::Sender<Result<()>>>>,
}

/// The links to one node for chains of one length.
#[derive(Default)]
struct Peer {
    /// By the peer's shard.
    links: Vec<Option<Rc<Link>>>,
    /// Those who waited for a dial share its failure.
    failure: Option<(Instant, Error)>,
}

/// Locked by the task that dials.
type SharedPeer = Rc<Mutex<Peer>>;

pub struct Links {
    identity: Arc<Identity>,
    agent: tokio::runtime::Handle,
    /// Chains of different lengths never share a link, so one cannot hold up another.
    peers: RefCell<HashMap<(NodeId, usize), SharedPeer>>,
}

impl Links {
    pub fn new(identity: Arc<Identity>, agent: tokio::runtime::Handle) -> Self {
        Self { identity, agent, peers: RefCell::default() }
    }

    /// Queues a packet for the rest of its chain, if any, and gives the future of the reply.
    pub async fn forward(
        &self,
        wires: &Wires,
        call: &Write,
        cells: &Buffer,
    ) -> impl Future<Output = Result<()>> + use<> {
        let mut sent = None;
        if let Some((next, rest)) = call.downstream.split_first() {
            // Boxed, to keep it out of the future of a packet that goes no further.
            let link = Box::pin(self.link(wires, next, rest.len(), call.block)).await;
            let call = Write { downstream: rest.to_vec(), ..*call };
            sent = Some((next.id, link.map(|link| link.send(&call, cells.clone()))));
        }
        async move {
            let Some((next, sent)) = sent else { return Ok(()) };
            let lost = |_| error!(Unavailable, "DataNode {next} stopped answering");
            let outcome = async { sent?.await.map_err(lost)? }.await;
            outcome.map_err(|error| error.blame(next))
        }
    }

    async fn link(
        &self,
        wires: &Wires,
        node: &NodeAddress,
        depth: usize,
        block: BlockId,
    ) -> Result<Rc<Link>> {
        let asked = Instant::now();
        let peer = self.peers.borrow_mut().entry((node.id, depth)).or_default().clone();
        let mut peer = peer.lock().await;
        let shard = usize::from(block.shard(peer.links.len() as u16));
        if let Some(Some(link)) = peer.links.get(shard)
            && !link.wire.is_closed()
        {
            return Ok(link.clone());
        }
        if let Some((_, error)) = peer.failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        let hello = Hello {
            service: Service::DataNode { node: node.id, block },
            cluster: self.identity.cluster(),
            role: Role::DataNode(self.identity.node()),
        };
        let dialled = self.agent.spawn(dial(node.address.clone(), hello)).await;
        let dialled = dialled.map_err(|_| error!(Unavailable, "this DataNode is stopping"))?;
        let (socket, welcome) =
            dialled.inspect_err(|error| peer.failure = Some((Instant::now(), error.clone())))?;
        let link = Link::start(wires.open(socket.into(), PATIENCE + depth as u32));
        if peer.links.len() != welcome.shards.into() {
            peer.links.drain(..).flatten().for_each(|old| old.wire.close());
            peer.links.resize(welcome.shards.into(), None);
        }
        Ok(peer.links[usize::from(welcome.shard)].insert(link).clone())
    }
}

/// Runs on the agent's thread.
async fn dial(address: String, hello: Hello) -> Result<(TcpStream, Welcome)> {
    let attempt = async {
        let mut socket = transport::dial(&address).await?;
        net::write_first(&mut socket, |outbox| outbox.request(0, &hello, None)).await?;
        let decode = |header: ringfs_rpc::Header, body: &[u8]| header.outcome::<Welcome>(body);
        let welcome = net::read_first(&mut socket, &mut Inbox::default(), decode).await?;
        ensure!(welcome.shard < welcome.shards, Protocol, "it names a shard that it lacks");
        Result::Ok((socket.into_std()?, welcome))
    };
    let outcome = tokio::time::timeout(DIAL_TIMEOUT, attempt).await;
    let outcome = outcome.unwrap_or_else(|_| Err(error!(Io, "no answer in {DIAL_TIMEOUT:?}")));
    outcome.map_err(|cause| error!(Unavailable, "cannot connect to {address}: {cause}"))
}

impl Link {
    fn start(wire: Rc<Wire>) -> Rc<Self> {
        let link = Rc::new(Self { wire, waiting: RefCell::default() });
        let reader = link.clone();
        runtime::spawn(async move {
            let Err(cause) = reader.take_replies().await;
            tracing::debug!("closed a link: {cause}");
            reader.wire.close();
            reader.waiting.take();
        });
        link
    }

    fn send(&self, call: &Write, cells: Buffer) -> oneshot::Receiver<Result<()>> {
        let (answer, reply) = oneshot::channel();
        self.wire.send(|outbox| {
            let mut waiting = self.waiting.borrow_mut();
            if outbox.request(waiting.vacant_key() as u32, call, Some(cells)).is_ok() {
                waiting.insert(answer);
                self.wire.owed.set(waiting.len());
            }
        });
        reply
    }

    async fn take_replies(&self) -> Result<Infallible> {
        let mut inbox = Inbox::default();
        loop {
            while let Some((header, body)) = inbox.frame()? {
                let mut waiting = self.waiting.borrow_mut();
                let answer =
                    waiting.try_remove(header.id as usize).filter(|_| header.bulk_len == 0);
                let answer = answer.ok_or_else(|| error!(Protocol, "a reply answers no packet"))?;
                self.wire.owed.set(waiting.len());
                let _ = answer.send(header.outcome(body));
            }
            self.wire.receive(&mut inbox).await?;
        }
    }
}
