//! What the threads of a DataNode share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use ringfs_core::{LeaderId, Result};
use ringfs_rpc::node::DeviceUsage;
use tokio::sync::watch;

use crate::identity::Identity;
use crate::local;
use crate::pacer::Pacer;
use crate::replicas::{Host, Work};
use crate::runtime;

pub struct Node {
    pub identity: Identity,
    /// Those that could not be opened, by their rising positions in the configuration.
    pub absent_devices: Vec<(usize, DeviceUsage)>,
    pub local: local::Shared,
    /// Wakes the reporters.
    pub hurry: watch::Sender<()>,
    /// Only background work takes this lock.
    pacer: Mutex<Pacer>,
    /// A client has called since the pacer was last told.
    has_client: AtomicBool,
}

impl Node {
    pub fn new(
        identity: Identity,
        absent_devices: Vec<(usize, DeviceUsage)>,
        pacer: Pacer,
        local: local::Shared,
    ) -> Self {
        let (hurry, has_client) = (watch::Sender::new(()), AtomicBool::new(false));
        Self { identity, absent_devices, local, hurry, pacer: Mutex::new(pacer), has_client }
    }

    pub fn saw_client(&self) {
        // Looking first leaves the flag in every core's cache.
        if !self.has_client.load(Relaxed) {
            self.has_client.store(true, Relaxed);
        }
    }
}

/// The node, as one shard's replicas see it.
pub struct ShardHost {
    pub node: Arc<Node>,
    pub shard: u16,
}

impl Host for ShardHost {
    fn obeys(&self, leader: LeaderId) -> Result<bool> {
        self.node.identity.obeys(leader)
    }

    fn turn(&self, work: Work, bytes: u64) -> LocalBoxFuture<'_, u64> {
        let (mut pacer, now) = (self.node.pacer.lock(), Instant::now());
        if self.node.has_client.swap(false, Relaxed) {
            pacer.saw_client(now);
        }
        let (start, bytes) = pacer.book(self.shard, work, bytes, now);
        Box::pin(async move {
            if start > now {
                runtime::sleep(start - now).await;
            }
            bytes
        })
    }

    fn hurry(&self) {
        self.node.hurry.send_replace(());
    }

    fn lacks_a_device(&self) -> bool {
        !self.node.absent_devices.is_empty()
    }
}
