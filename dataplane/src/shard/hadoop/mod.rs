//! Serves Hadoop's data transfer protocol, through the same replicas and links as native calls.
//!
//! A connection has one request at a time, and moves to the shard that owns that request's block.

mod batch;
mod linger;
mod pipeline;
mod read;
mod whole;
mod write;

use std::cell::RefCell;
use std::net::TcpStream;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ringfs_core::limits::MIB;
use ringfs_core::{Result, ensure};
use ringfs_hadoop::transfer::{Operation, Request, reply};
use ringfs_rpc::Inbox;
use ringfs_server::net::Slot;
use slab::Slab;
use tokio::sync::Semaphore;

use self::linger::Pulse;
use self::pipeline::Pipeline;
use super::serve::Caller;
use super::{Handle, Shard};
use crate::runtime;

/// What the large packets that a shard is receiving may take, outside the pool.
const LARGE_PACKET_BYTES: usize = 33 * MIB;

/// What a shard's Hadoop connections share.
pub(super) struct Shared {
    pub pulse: Pulse,
    large_packets: Semaphore,
    pipelines: RefCell<Slab<Weak<Pipeline>>>,
}

impl Default for Shared {
    fn default() -> Self {
        let (pulse, pipelines) = Default::default();
        Self { pulse, large_packets: Semaphore::new(LARGE_PACKET_BYTES), pipelines }
    }
}

/// A connection between two requests, which any thread may hold.
pub struct Connection {
    /// Non-blocking.
    pub socket: Arc<TcpStream>,
    pub inbox: Inbox,
    /// The block pool of this node's cluster.
    pub pool: String,
    pub _slot: Slot,
}

impl Handle {
    /// Gives a connection to the shard that owns the block of its request.
    pub async fn serve_hadoop(&self, connection: Connection, request: Request) -> Result<()> {
        self.send(Box::new(|shard| shard.adopt(connection, request))).await
    }
}

impl Shard {
    fn adopt(self: Rc<Self>, connection: Connection, request: Request) {
        runtime::spawn(self.serve_hadoop(connection, request));
    }

    /// Serves `request`, and those that follow it here.
    async fn serve_hadoop(self: Rc<Self>, mut connection: Connection, request: Request) {
        let caller = Caller::new(self.clone(), connection.socket.clone());
        match caller.serve_hadoop(&mut connection, request).await {
            Ok(Some(request)) => {
                caller.wire.release();
                let owner = &self.peers()[usize::from(request.block.shard(self.count))];
                let _ = owner.serve_hadoop(connection, request).await;
            }
            Ok(None) => caller.wire.finish(&mut connection.inbox).await,
            Err(cause) => {
                tracing::debug!("closed a Hadoop connection: {cause}");
                caller.wire.close();
            }
        }
    }

    /// Asks the writers that have no other node to wait for this one to start again.
    pub fn announce_restart(&self) {
        let pipelines = self.hadoop.pipelines.borrow();
        pipelines.iter().filter_map(|(_, it)| it.upgrade()).for_each(|it| it.announce_restart());
    }
}

impl Caller {
    /// Gives a request that another shard must serve, or `None` after the last answer.
    async fn serve_hadoop(
        self: &Rc<Self>,
        connection: &mut Connection,
        mut request: Request,
    ) -> Result<Option<Request>> {
        let refusal = loop {
            let Request { block, stamp, operation } = request;
            let served = match operation {
                Operation::Read(read) => self.read(block, stamp, &read).await?,
                Operation::Write(write) => {
                    self.write(block, stamp, write, &mut connection.inbox).await;
                    return Ok(None);
                }
                Operation::Checksum { len, kind } => self.checksum(block, stamp, len, kind).await,
                Operation::Transfer { len, targets } => self.copy(block, stamp, len, targets).await,
            };
            if let Err(refusal) = served {
                break refusal;
            }
            request = match self.next_request(connection).await? {
                Ok(request) => request,
                Err(refusal) => break refusal,
            };
            if request.block.shard(self.shard.count) != self.shard.number {
                return Ok(Some(request));
            }
        };
        self.say(|out| reply::failure(&refusal, &[], out));
        Ok(None)
    }

    /// Waits until the last answer has left too. The outer error is the socket's.
    async fn next_request(&self, connection: &mut Connection) -> Result<Result<Request>> {
        let (wire, Connection { inbox, pool, .. }) = (&self.wire, connection);
        loop {
            if let Some(request) = Request::take(inbox, pool).transpose() {
                wire.owed.set(0);
                wire.drained.until(|| wire.backlog() == 0).await;
                ensure!(!wire.is_closed(), Unavailable, "the connection is closed");
                return Ok(request);
            }
            wire.owed.set(inbox.buffered().min(1));
            wire.receive(inbox).await?;
        }
    }

    fn say(&self, append: impl FnOnce(&mut Vec<u8>)) {
        self.wire.send(|outbox| outbox.push_raw(append));
    }
}
