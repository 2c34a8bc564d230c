//! The DataNode's one thread that is not a shard. It greets callers, and reports to NameNodes.

mod hadoop;
mod line;
mod namenodes;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use ringfs_core::config::DataNodeConfig;
use ringfs_core::{BlockId, ClusterId, Result, error};
use ringfs_hadoop::{ipc, transfer};
use ringfs_rpc::{Hello, Inbox};
use ringfs_server::net::{self, Slot};
use tokio::net::{TcpListener, TcpStream};

pub use self::hadoop::{receive, within};
use self::namenodes::NameNodes;
use crate::local::Sockets;
use crate::node::Node;
use crate::shard::Handle;

/// Every acknowledged promise holds without this wait. It only saves unflushed bytes.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Agent {
    pub config: DataNodeConfig,
    /// What others dial.
    pub address: String,
    pub node: Arc<Node>,
    pub shards: Vec<Handle>,
}

impl Agent {
    pub async fn run(
        self: Arc<Self>,
        listener: TcpListener,
        sockets: Sockets,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        tokio::select! {
            () = stop => {}
            never = net::accept(listener, |socket, _, slot| self.clone().greet(socket, slot)) => {
                match never {}
            }
            never = sockets.serve(self.clone()) => match never {},
            never = NameNodes::run(&self) => match never {},
        }
        let settle = async |shard: &Handle| {
            shard.spawn(async |shard| shard.announce_restart()).await?;
            shard.ask(async |replicas| replicas.settle().await).await
        };
        let settled = try_join_all(self.shards.iter().map(settle));
        if tokio::time::timeout(STOP_TIMEOUT, settled).await.is_err() {
            tracing::warn!("stopping before the devices have taken all unflushed bytes");
        }
        Ok(())
    }

    /// Tells the protocols apart by their first byte.
    async fn greet(self: Arc<Self>, mut socket: TcpStream, slot: Slot) -> Result<()> {
        let mut inbox = Inbox::default();
        within(net::HANDSHAKE_TIMEOUT, receive(&mut socket, &mut inbox)).await?;
        match inbox.pending()[0] {
            first if first == transfer::VERSION[0] => {
                self.greet_transfer(socket, inbox, slot).await
            }
            first if first == ipc::MAGIC[0] => self.serve_ipc(socket, inbox).await,
            _ => self.greet_native(socket, inbox, slot).await,
        }
    }

    pub fn cluster(&self) -> Result<ClusterId> {
        let cluster = self.node.identity.cluster();
        cluster.ok_or_else(|| error!(Unavailable, "this DataNode has not joined a cluster yet"))
    }

    pub fn shard_of(&self, block: BlockId) -> &Handle {
        &self.shards[usize::from(block.shard(self.shards.len() as u16))]
    }

    /// Answers the handshake, and hands the socket to the shard that it names.
    async fn greet_native(
        &self,
        mut socket: TcpStream,
        mut inbox: Inbox,
        slot: Slot,
    ) -> Result<()> {
        let (id, hello) = net::read_hello(&mut socket, &mut inbox).await?;
        let outcome = (self.cluster()).and_then(|it| {
            hello.admit(it, Some(self.node.identity.node()), self.shards.len() as u16)
        });
        net::write_first(&mut socket, |outbox| {
            outbox.reply::<Hello>(id, outcome.clone());
            Ok(())
        })
        .await?;
        let (shard, socket) = (&self.shards[usize::from(outcome?.shard)], socket.into_std()?);
        let serve = async move |shard: std::rc::Rc<crate::shard::Shard>| {
            shard.serve(socket, inbox).await;
            drop(slot);
        };
        shard.spawn(serve).await
    }
}
