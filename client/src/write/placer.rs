//! Gets a writer its blocks, away from the DataNodes that have failed it.

use std::time::Instant;

use ringfs_core::{BlockId, Error, ErrorKind, NodeId, Result, ensure};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::name::{AbandonBlock, AddBlock, LocatedBlock, Written};

use crate::Client;
use crate::read::suspects::FAILED;
use crate::retry::{Backoff, is_absence};
use crate::session::Lease;

pub(super) struct Placer {
    pub client: Client,
    pub lease: Lease,
    /// Those since the last block was closed, oldest first.
    failures: Vec<(NodeId, Error)>,
    /// The last node since then that could not reach the next one.
    pub accuser: Option<NodeId>,
}

impl Placer {
    pub fn new(client: Client, lease: Lease) -> Self {
        Self { client, lease, failures: Vec::new(), accuser: None }
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.client.shared.data_patience)
    }

    pub fn exclude(&mut self, node: &NodeAddress, cause: Error, has_hung: bool) {
        let (shared, now) = (&self.client.shared, Instant::now());
        shared.exclusions.add(node, &cause, has_hung, now);
        if is_absence(&cause) {
            shared.suspects.add(node.id, FAILED, now);
        }
        self.failures.retain(|(other, _)| *other != node.id);
        self.failures.push((node.id, cause));
    }

    /// The nodes that have lately failed any writer of this client.
    pub async fn avoided(&self) -> Vec<NodeId> {
        self.client.shared.exclusions.review(&self.client.shared.datanodes).await
    }

    /// Drops the open block, which has no flushed bytes.
    pub async fn abandon(&self, block: BlockId) -> Result<()> {
        self.client.shared.session.mutate(AbandonBlock { handle: self.lease.handle, block }).await
    }

    /// Closes the block that `previous` describes, and places another.
    pub async fn add_block(
        &mut self,
        previous: Option<Written>,
        backoff: &mut Backoff,
    ) -> Result<LocatedBlock> {
        if previous.is_some() {
            (self.failures, self.accuser) = Default::default();
        }
        let mut avoided = self.avoided().await;
        loop {
            let failed = self.failures.iter().map(|(node, _)| *node);
            let exclude = failed.chain(avoided.iter().copied()).collect();
            let call = AddBlock { handle: self.lease.handle, previous: previous.clone(), exclude };
            let refusal = match self.client.shared.session.mutate(call).await {
                Ok(block) => {
                    ensure!(!block.nodes.is_empty(), Protocol, "a block was placed on no node");
                    return Ok(block);
                }
                Err(refusal) => refusal,
            };
            // A node that failed earlier is better than none.
            if is_unplaced(&refusal) && !std::mem::take(&mut avoided).is_empty() {
                continue;
            }
            if refusal.kind != ErrorKind::NoReplicas {
                return Err(refusal);
            }
            // The DataNodes' own errors say more than that none is left.
            let causes = || self.failures.iter().map(|(_, cause)| cause);
            let full = causes().find(|cause| cause.kind == ErrorKind::NoSpace);
            let cause = full.or(causes().next_back()).cloned().map_or(refusal, lost_chain);
            // DataNodes that restart, or have yet to reach a restarted NameNode, are worth a wait.
            let is_hopeful = self.failures.is_empty() || causes().any(is_absence);
            if !is_hopeful || !backoff.wait().await {
                return Err(cause);
            }
            self.failures.retain(|(_, cause)| !is_absence(cause));
        }
    }
}

/// Whether no DataNode could take a block. The NameNode has then changed nothing.
pub(super) fn is_unplaced(refusal: &Error) -> bool {
    matches!(refusal.kind, ErrorKind::NoReplicas | ErrorKind::NoSpace)
}

/// What the user is told when the last DataNode that could take a block failed with `cause`.
pub(super) fn lost_chain(cause: Error) -> Error {
    if cause.kind == ErrorKind::NoSpace {
        return cause;
    }
    let message = format!("no DataNode is left to write to ({cause}); see `ringfs admin report`");
    Error::new(ErrorKind::NoReplicas, message)
}
