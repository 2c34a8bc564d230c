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
/// Those to one that answers only handshakes fail after 30 seconds, unless the pool is
/// [`patient`](Self::patient).
#[derive(Clone)]
pub struct DataNodes {
    cluster: ClusterId,
    role: Role,
    is_patient: bool,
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
    /// With no block, the first shard, which is the one that a dial reaches.
    fn live(&self, block: Option<BlockId>) -> Option<Connection> {
        let shard = block.map_or(0, |block| block.shard(self.shards.len() as u16));
        let slot = self.shards.get(usize::from(shard))?;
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
        Self { cluster, role, is_patient: false, nodes: Arc::default() }
    }

    /// Lets calls wait for as long as their node answers handshakes.
    pub fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    /// The connection to the shard of `node` that owns `block`. Callers that need it at the same
    /// time share one dial, and its failure.
    pub async fn connection(&self, node: &NodeAddress, block: BlockId) -> Result<Connection> {
        match self.live(node.id, block) {
            Some(connection) => Ok(connection),
            // Boxed, to keep the rare path out of every caller's future.
            None => Box::pin(self.dial(node, Some(block))).await,
        }
    }

    /// A connection for calls that any shard of `node` answers.
    pub async fn any_shard(&self, node: &NodeAddress) -> Result<Connection> {
        self.dial(node, None).await
    }

    /// The connection for `block`, if it is open already.
    pub(crate) fn live(&self, node: NodeId, block: BlockId) -> Option<Connection> {
        self.nodes.lock().get(&node)?.live(Some(block))
    }

    /// Whether that connection is open, and has lately answered if calls wait.
    pub(crate) fn is_answering(&self, node: NodeId, block: BlockId) -> bool {
        self.live(node, block).is_some_and(|it| !it.pulse().is_silent(SILENCE / 5))
    }

    async fn dial(&self, node: &NodeAddress, block: Option<BlockId>) -> Result<Connection> {
        let (dial, failed_before) = self.with(node.id, |it| (it.dial.clone(), it.failed_dials));
        let mut last_failure = dial.lock().await;
        if let Some(connection) = self.with(node.id, |it| it.live(block)) {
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
            tokio::spawn(guard(connection.pulse(), node.address.clone(), hello, self.is_patient));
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
        let hello = self.hello(node.id, None);
        Connection::connect_within(&node.address, &hello, DIAL_TIMEOUT).await.is_ok()
    }

    fn hello(&self, node: NodeId, block: Option<BlockId>) -> Hello {
        let service =
            block.map_or(Service::AnyShard { node }, |block| Service::DataNode { node, block });
        Hello { service, cluster: Some(self.cluster), role: self.role.clone() }
    }

    fn with<T>(&self, node: NodeId, action: impl FnOnce(&mut Node) -> T) -> T {
        action(self.nodes.lock().entry(node).or_default())
    }
}

/// Closes a silent connection if its node answers no handshake either. One that does is only busy.
async fn guard(mut pulse: Pulse, address: String, hello: Hello, is_patient: bool) {
    while pulse.silence(SILENCE).await {
        let probe = async {
            Connection::connect_within(&address, &hello, DIAL_TIMEOUT).await?;
            tokio::time::sleep(SILENCE).await;
            Ok::<_, Error>(())
        };
        tokio::select! {
            biased;
            () = pulse.revival() => {}
            outcome = probe => match outcome {
                Err(cause) => pulse.close(&cause),
                Ok(()) if is_patient => pulse.excuse(),
                Ok(()) => {}
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::IoSlice;

    use ringfs_core::codec;
    use ringfs_rpc::repair::BalanceDisks;
    use ringfs_rpc::{Call, Inbox, Outbox};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    /// Answers the handshake, and nothing after it.
    async fn greet(mut socket: TcpStream) {
        let (mut inbox, mut outbox) = (Inbox::default(), Outbox::<Vec<u8>>::default());
        while let Ok(count @ 1..) = socket.read(inbox.space()).await {
            inbox.filled(count);
            let frame = inbox.frame().unwrap();
            if let Some((header, body)) = frame.filter(|it| it.0.opcode == Hello::OPCODE) {
                let hello: Hello = codec::decode(body).unwrap();
                outbox.reply::<Hello>(header.id, hello.admit(ClusterId(1), Some(NodeId(1)), 4));
                let sent = socket.write_vectored(outbox.gather(&mut [IoSlice::new(&[])])).await;
                assert!(sent.unwrap() > 0);
            }
        }
    }

    #[tokio::test]
    async fn a_patient_pool_waits_for_as_long_as_the_node_shakes_hands() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = tokio::spawn(async move {
            loop {
                tokio::spawn(greet(listener.accept().await.unwrap().0));
            }
        });
        let (node, pool) = (NodeAddress { id: NodeId(1), address }, DataNodes::new);
        let plain = pool(ClusterId(1), Role::NameNode).any_shard(&node).await.unwrap();
        let patient = pool(ClusterId(1), Role::NameNode).patient().any_shard(&node).await.unwrap();
        let call = BalanceDisks { threshold_percent: 1 };
        let (_unanswered, reply) = (plain.call(&call), patient.call(&call));
        let (mut counted, mut excused) = (plain.pulse(), patient.pulse());
        tokio::select! {
            is_open = counted.silence(5 * SILENCE) => assert!(is_open),
            _ = excused.silence(4 * SILENCE) => panic!("its silence adds up"),
        }
        server.abort();
        assert!(reply.await.unwrap_err().message.contains("cannot connect"));
    }
}
