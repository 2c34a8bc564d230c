//! Gets an answer from some replica of a block, whichever of them fail, hang or are corrupt.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use ringfs_core::limits::MAX_BLOCK_BYTES;
use ringfs_core::{Error, ErrorKind, InodeId, NodeId, Result, Stamp, ensure, error};
use ringfs_rpc::Call;
use ringfs_rpc::data::{BlockCrc, NodeAddress, Read, VisibleLength};
use ringfs_rpc::name::{Locate, LocatedBlock, ReportCorrupt, Target};
use tokio::time::timeout;

use crate::retry::{Backoff, is_absence};
use crate::{Client, Piece};

/// A replica that has not answered in this time is raced against the next.
pub(super) const HEAD_START: Duration = Duration::from_secs(1);
/// How long a DataNode that failed or was slow is asked last.
const SUSPICION: Duration = Duration::from_secs(30);
/// A read does not wait longer than this for a NameNode to hear of a corrupt replica.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// A call that any replica of a block can answer.
pub(crate) trait Query: Call<Reply: Send> + Copy + Send + Sync + 'static {
    type Answer: Send;

    fn stamp(&mut self) -> &mut Stamp;

    fn answer(&self, reply: Self::Reply, bulk: Bytes) -> Result<Self::Answer>;
}

impl Query for Read {
    type Answer = Piece;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.stamp
    }

    fn answer(&self, reply: Self::Reply, bulk: Bytes) -> Result<Piece> {
        Piece::verify(self, reply, bulk)
    }
}

impl Query for VisibleLength {
    type Answer = u64;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.stamp
    }

    fn answer(&self, len: u64, _: Bytes) -> Result<u64> {
        ensure!(len <= MAX_BLOCK_BYTES, Protocol, "the replica claims {len} bytes");
        Ok(len)
    }
}

impl Query for BlockCrc {
    type Answer = u32;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.stamp
    }

    fn answer(&self, crc: u32, _: Bytes) -> Result<u32> {
        Ok(crc)
    }
}

/// The DataNodes that lately failed or were slow.
#[derive(Default)]
pub(crate) struct Suspects {
    /// Spares a healthy cluster's reads the lock and the clock.
    any: AtomicBool,
    since: Mutex<Vec<(NodeId, Instant)>>,
}

impl Suspects {
    pub(super) fn add(&self, node: NodeId) {
        let mut since = self.since.lock();
        since.retain(|(other, _)| *other != node);
        since.push((node, Instant::now()));
        self.any.store(true, Relaxed);
    }

    pub(super) fn contains(&self, node: NodeId) -> bool {
        if !self.any.load(Relaxed) {
            return false;
        }
        let mut since = self.since.lock();
        since.retain(|(_, when)| when.elapsed() < SUSPICION);
        self.any.store(!since.is_empty(), Relaxed);
        since.iter().any(|(other, _)| *other == node)
    }
}

/// Asks the replicas of `block` until one answers, and locates it afresh when none does. It leaves
/// `block` with its latest stamp and nodes, of which the one that answered is first.
pub(crate) async fn query<Q: Query>(
    client: &Client,
    file: InodeId,
    block: &mut LocatedBlock,
    mut query: Q,
) -> Result<Q::Answer> {
    let mut backoff = Backoff::new(client.shared.data_patience);
    let (mut is_fresh, mut corruption) = (false, None);
    loop {
        *query.stamp() = block.stamp;
        block.nodes.sort_by_cached_key(|node| client.shared.suspects.contains(node.id));
        let mut failures = match race(client, block, &query).await {
            Ok((winner, answer)) => {
                block.nodes[..=winner].rotate_right(1);
                return Ok(answer);
            }
            Err(failures) => failures,
        };
        // Once reported, a corrupt replica may no longer be listed, but it is still the cause.
        let corrupt = failures.extract_if(.., |failure| failure.kind == ErrorKind::Corrupt);
        corruption = corrupt.last().or(corruption);
        // A NameNode that has just started may not have heard of the replicas yet.
        let is_unheard = block.nodes.is_empty() && corruption.is_none();
        let is_hopeful = !is_fresh || is_unheard || failures.iter().any(is_absence);
        if !is_hopeful || !backoff.wait().await {
            return Err(unreadable(block, corruption, failures));
        }
        let fresh = relocate(client, file, block).await?;
        (block.stamp, block.nodes, is_fresh) = (fresh.stamp, fresh.nodes, true);
    }
}

/// What the NameNode now knows of `block`.
pub(crate) async fn relocate(
    client: &Client,
    file: InodeId,
    block: &LocatedBlock,
) -> Result<LocatedBlock> {
    let call = Locate { file: Target::Id(file), offset: block.offset, limit: 1 };
    let located = client.ask(&call).await?;
    let found = located.blocks.into_iter().chain(located.open_block).find(|it| it.id == block.id);
    found.ok_or_else(truncated)
}

pub(super) fn truncated() -> Error {
    error!(NotFound, "the file was truncated after it was opened")
}

/// One pass over the replicas. It gives the first answer and the position of its node.
async fn race<Q: Query>(
    client: &Client,
    block: &LocatedBlock,
    query: &Q,
) -> Result<(usize, Q::Answer), Vec<Error>> {
    let (mut running, mut failures) = (FuturesUnordered::new(), Vec::new());
    for (position, node) in block.nodes.iter().enumerate() {
        running.push(async move { Ok((position, ask(client, block, node, query).await?)) });
        match timeout(HEAD_START, running.select_next_some()).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(failure)) => failures.push(failure),
            Err(_slow) => client.shared.suspects.add(node.id),
        }
    }
    while let Some(outcome) = running.next().await {
        match outcome {
            Ok(answer) => return Ok(answer),
            Err(failure) => failures.push(failure),
        }
    }
    Err(failures)
}

async fn ask<Q: Query>(
    client: &Client,
    block: &LocatedBlock,
    node: &NodeAddress,
    query: &Q,
) -> Result<Q::Answer> {
    let attempt = async {
        let connection = client.shared.datanodes.connection(node, block.id).await?;
        let (reply, bulk) = connection.call_bulk(query, Bytes::new()).await?;
        query.answer(reply, bulk)
    };
    let failure = match attempt.await {
        Err(failure) => failure,
        answer => return answer,
    };
    if is_absence(&failure) {
        client.shared.suspects.add(node.id);
    } else if failure.kind == ErrorKind::Corrupt {
        let report = ReportCorrupt { block: block.id, stamp: block.stamp, node: node.id };
        // If this report is lost, the next reader makes another.
        let _ = timeout(REPORT_TIMEOUT, client.ask(&report)).await;
    }
    Err(failure.context(format_args!("DataNode {}", node.address)))
}

fn unreadable(block: &LocatedBlock, corruption: Option<Error>, failures: Vec<Error>) -> Error {
    let is_corrupt = corruption.is_some() && !failures.iter().any(is_absence);
    let causes: Vec<_> = corruption.into_iter().chain(failures).map(|it| it.message).collect();
    let causes = if causes.is_empty() { "no DataNode has one".into() } else { causes.join("; ") };
    let kind = if is_corrupt { ErrorKind::Corrupt } else { ErrorKind::NoReplicas };
    let id = block.id;
    let message =
        format!("no replica of block {id} can be read ({causes}); see `ringfs admin report`");
    Error::new(kind, message)
}
