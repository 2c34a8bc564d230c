//! Gets a writer its blocks, away from the DataNodes that have failed it.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ringfs_core::{BlockId, Error, ErrorKind, Result, Stamp, ensure};
use ringfs_rpc::data::{NodeAddress, VisibleLength};
use ringfs_rpc::name::{AddBlock, LocatedBlock, Written};

use crate::Client;
use crate::retry::{Backoff, is_absence};
use crate::session::Lease;

/// How long a writer avoids a DataNode that failed, unless it is seen to be back.
const EXCLUSION: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Placer {
    pub client: Client,
    pub lease: Lease,
    /// Oldest first.
    failures: Vec<(NodeAddress, Instant, Error)>,
}

impl Placer {
    pub fn new(client: Client, lease: Lease) -> Self {
        Self { client, lease, failures: Vec::new() }
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.client.shared.data_patience)
    }

    pub fn exclude(&mut self, node: NodeAddress, cause: Error) {
        self.failures.retain(|(other, ..)| other.id != node.id);
        self.failures.push((node, Instant::now(), cause));
    }

    /// Closes the block that `previous` describes, and places another.
    pub async fn add_block(
        &mut self,
        previous: Option<Written>,
        backoff: &mut Backoff,
    ) -> Result<LocatedBlock> {
        self.failures.retain(|(_, when, _)| when.elapsed() < EXCLUSION);
        if let Some(previous) = &previous {
            self.readmit(previous.block).await;
        }
        loop {
            let exclude = self.failures.iter().map(|(node, ..)| node.id).collect();
            let call = AddBlock { handle: self.lease.handle, previous: previous.clone(), exclude };
            let refusal = match self.client.shared.session.mutate(call).await {
                Ok(block) => {
                    ensure!(!block.nodes.is_empty(), Protocol, "a block was placed on no node");
                    return Ok(block);
                }
                Err(refusal) if refusal.kind == ErrorKind::NoReplicas => refusal,
                Err(error) => return Err(error),
            };
            // The DataNodes' own errors say more than that none is left.
            let causes = || self.failures.iter().map(|(.., cause)| cause);
            let full = causes().find(|cause| cause.kind == ErrorKind::NoSpace);
            let cause = full.or(causes().next_back()).cloned().map_or(refusal, lost_chain);
            // DataNodes that restart, or have yet to reach a restarted NameNode, are worth a wait.
            let is_hopeful = self.failures.is_empty() || causes().any(is_absence);
            if !is_hopeful || !backoff.wait().await {
                return Err(cause);
            }
            self.failures.retain(|(.., cause)| !is_absence(cause));
        }
    }

    /// Forgets the absence of nodes that answer again. Otherwise a rolling restart would leave a
    /// long-lived writer with one replica.
    async fn readmit(&mut self, block: BlockId) {
        let datanodes = &self.client.shared.datanodes;
        let probes = self.failures.iter().map(|(node, _, cause)| async move {
            let probe = async {
                let call = VisibleLength { block, stamp: Stamp::FIRST };
                datanodes.connection(node, block).await?.call(&call).await
            };
            let is_answer = |reply: Result<u64>| !reply.is_err_and(|error| is_absence(&error));
            is_absence(cause)
                && tokio::time::timeout(PROBE_TIMEOUT, probe).await.is_ok_and(is_answer)
        });
        let mut are_back = join_all(probes).await.into_iter();
        self.failures.retain(|_| are_back.next() == Some(false));
    }
}

/// What the user is told when the last DataNode that could take a block failed with `cause`.
pub(super) fn lost_chain(cause: Error) -> Error {
    if cause.kind == ErrorKind::NoSpace {
        return cause;
    }
    let message = format!("no DataNode is left to write to ({cause}); see `ringfs admin report`");
    Error::new(ErrorKind::NoReplicas, message)
}
