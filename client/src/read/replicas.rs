//! Gets an answer from some replica of a block, whichever of them fail, hang or are corrupt.

use ringfs_core::{Error, ErrorKind, InodeId, Result, error};
use ringfs_rpc::name::{Locate, LocatedBlock, Target};

use super::query::Query;
use super::race::{Late, race};
use crate::Client;
use crate::retry::{Backoff, is_absence};

/// How often a block is located again for replicas that are not where the NameNode says. It hears
/// of a move a moment after the DataNodes.
const MISSES: u32 = 8;

/// Asks the replicas of `block` until one answers, and locates it afresh when none does. It leaves
/// `block` with its latest stamp and nodes, of which the one that answered is first.
pub(crate) async fn query<Q: Query>(
    client: &Client,
    file: InodeId,
    block: &mut LocatedBlock,
    query: Q,
) -> Result<Q::Answer> {
    pursue(client, file, block, query, None).await
}

/// Like [`query`], for a call that one replica may be late with. A query that can be divided fails
/// at once, with `Corrupt`, if several replicas are damaged.
pub(super) async fn pursue<Q: Query>(
    client: &Client,
    file: InodeId,
    block: &mut LocatedBlock,
    mut query: Q,
    mut late: Option<Late<'_, Q>>,
) -> Result<Q::Answer> {
    let mut backoff = Backoff::new(client.shared.data_patience);
    let (mut is_fresh, mut misses, mut corruption) = (false, 0, None);
    loop {
        *query.stamp() = block.stamp;
        let mut failures = match race(client, block, &query, late.take()).await {
            Ok(answer) => return Ok(answer),
            Err(failures) => failures,
        };
        let count = |kinds: &[_]| failures.iter().filter(|it| kinds.contains(&it.kind)).count();
        if query.is_divisible() && count(&[ErrorKind::Corrupt, ErrorKind::Io]) > 1 {
            return Err(unreadable(block, ErrorKind::Corrupt, failures));
        }
        // One node alone may have lost its replica.
        if block.len == 0
            && count(&[ErrorKind::MissingReplica]) == block.nodes.len().max(1)
            && let Some(answer) = query.if_unborn()
            // They say the same of a block that was deleted, or closed and moved.
            && relocate(client, file, block).await?.len == 0
        {
            return Ok(answer);
        }
        let has_missed = count(&[ErrorKind::MissingReplica, ErrorKind::StaleStamp]) > 0;
        misses += u32::from(has_missed);
        // Once reported, a corrupt replica may no longer be listed, but it is still the cause.
        let corrupt = failures.extract_if(.., |failure| failure.kind == ErrorKind::Corrupt);
        corruption = corrupt.last().or(corruption);
        // A NameNode that has just started may not have heard of the replicas yet.
        let is_unheard = block.nodes.is_empty() && corruption.is_none();
        let is_away = failures.iter().any(is_absence);
        let is_hopeful = !is_fresh || is_unheard || is_away || (has_missed && misses <= MISSES);
        if !is_hopeful || !backoff.wait().await {
            let is_corrupt = corruption.is_some() && !is_away;
            let kind = if is_corrupt { ErrorKind::Corrupt } else { ErrorKind::NoReplicas };
            return Err(unreadable(block, kind, corruption.into_iter().chain(failures)));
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

fn unreadable(
    block: &LocatedBlock,
    kind: ErrorKind,
    failures: impl IntoIterator<Item = Error>,
) -> Error {
    let causes: Vec<_> = failures.into_iter().map(|it| it.message).collect();
    let causes = if causes.is_empty() { "no DataNode has one".into() } else { causes.join("; ") };
    let id = block.id;
    let message =
        format!("no replica of block {id} can be read ({causes}); see `ringfs admin report`");
    Error::new(kind, message)
}
