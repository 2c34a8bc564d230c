//! One connection to each shard of each DataNode.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use ringfs_core::{BlockId, ClusterId, Error, NodeId, Result};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::{Hello, Role, Service};

use super::Connection;
use super::pulse::Pulse;

/// A node that answers no call for this long is dialled again, to see whether it is there.
const SILENCE: Duration = Duration::from_secs(1);
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// A pool of connections to the DataNodes of one cluster. Clones share it.
///
/// Calls to a node that is frozen or cut off fail with `Unavailable` in about three seconds.
#[derive(Clone)]
pub struct DataNodes {
    cluster: ClusterId,
    role: Role,
    nodes: Arc<Mutex<HashMap<NodeId, Node>>>,
}

#[derive(Default)]
struct Node {
    /// By shard. Its length is the count that the node last gave.
    shards: Vec<Option<Connection>>,
    /// Held by the caller that dials. It keeps the address and the error of the last failure.
    dial: Arc<tokio::sync::Mutex<Option<(String, Error)>>>,
    failed_dials: u64,
}

impl Node {
    fn live(&self, block: BlockId) -> Option<Connection> {
        let slot = self.shards.get(usize::from(block.shard(self.shards.len() as u16)))?;
        slot.as_ref().filter(|connection| !connection.is_closed()).cloned()
    }

    fn keep(&mut self, connection: Connection) {
        let welcome = connection.welcome();
        if self.shards.len() != usize::from(welcome.shards) {
            self.shards = vec![None; welcome.shards.into()];
        }
        self.shards[usize::from(welcome.shard)] = Some(connection);
    }
}

impl DataNodes {
    /// An empty pool, whose connections introduce themselves as `role`.
    pub fn new(cluster: ClusterId, role: Role) -> Self {
        Self { cluster, role, nodes: Arc::default() }
    }

    /// The connection to the shard of `node` that owns `block`. Callers that need it at the same
    /// time share one dial, and its failure.
    pub async fn connection(&self, node: &NodeAddress, block: BlockId) -> Result<Connection> {
        match self.live(node.id, block) {
            Some(connection) => Ok(connection),
            // Boxed, to keep the rare path out of every caller's future.
            None => Box::pin(self.dial(node, block)).await,
        }
    }

    /// The same connection, if it is open already.
    pub(crate) fn live(&self, node: NodeId, block: BlockId) -> Option<Connection> {
        self.nodes.lock().get(&node)?.live(block)
    }

    /// Whether that connection is open, and has lately answered if calls wait.
    pub(crate) fn is_answering(&self, node: NodeId, block: BlockId) -> bool {
        self.live(node, block).is_some_and(|it| !it.pulse().is_silent(SILENCE / 5))
    }

    async fn dial(&self, node: &NodeAddress, block: BlockId) -> Result<Connection> {
        let (dial, failed_before) = self.with(node.id, |it| (it.dial.clone(), it.failed_dials));
        let mut last_failure = dial.lock().await;
        if let Some(connection) = self.live(node.id, block) {
            return Ok(connection);
        }
        if let Some((address, error)) = &*last_failure
            && *address == node.address
            && self.with(node.id, |it| it.failed_dials) > failed_before
        {
            return Err(error.clone());
        }
        let hello = self.hello(node.id, block);
        let outcome = Connection::connect_within(&node.address, &hello, DIAL_TIMEOUT).await;
        if let Ok(connection) = &outcome {
            tokio::spawn(guard(connection.pulse(), node.address.clone(), hello));
        }
        self.with(node.id, |it| match &outcome {
            Ok(connection) => it.keep(connection.clone()),
            Err(error) => {
                it.failed_dials += 1;
                *last_failure = Some((node.address.clone(), error.clone()));
            }
        });
        outcome
    }

    /// Whether `node` answers a new handshake.
    pub(crate) async fn answers(&self, node: &NodeAddress) -> bool {
        // Any shard will do.
        let hello = self.hello(node.id, BlockId::new(1, 1));
        Connection::connect_within(&node.address, &hello, DIAL_TIMEOUT).await.is_ok()
    }

    fn hello(&self, node: NodeId, block: BlockId) -> Hello {
        let service = Service::DataNode { node, block };
        Hello { service, cluster: Some(self.cluster), role: self.role.clone() }
    }

    fn with<T>(&self, node: NodeId, action: impl FnOnce(&mut Node) -> T) -> T {
        action(self.nodes.lock().entry(node).or_default())
    }
}

/// Closes a silent connection if its node answers no handshake either. One that does is only busy.
async fn guard(mut pulse: Pulse, address: String, hello: Hello) {
    while pulse.silence(SILENCE).await {
        let probe = async {
            Connection::connect_within(&address, &hello, DIAL_TIMEOUT).await?;
            tokio::time::sleep(SILENCE).await;
            Result::Ok(())
        };
        tokio::select! {
            biased;
            () = pulse.revival() => {}
            outcome = probe => outcome.unwrap_or_else(|cause: Error| pulse.close(&cause)),
        }
    }
}
