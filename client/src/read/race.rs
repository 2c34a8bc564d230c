//! One pass over the replicas of a block, in which a late one is raced against the next.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use ringfs_core::{Error, ErrorKind, NodeId, Result};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::name::{LocatedBlock, ReportCorrupt};
use tokio::time::timeout;

use super::query::Query;
use super::suspects::{FAILED, SLOW};
use crate::Client;
use crate::retry::is_absence;

/// How long a node is awaited alone when the order of the replicas matters.
const ORDERED_DELAY: Duration = Duration::from_millis(500);
const LONGEST_LOOK: Duration = Duration::from_millis(100);
/// A read does not wait longer than this for a NameNode to hear of a corrupt replica.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// A call that was sent already, and is late or has failed.
pub(super) struct Late<'a, Q: Query> {
    pub node: NodeId,
    pub reply: BoxFuture<'a, Result<(Q::Reply, Bytes)>>,
}

/// Gives the first answer, and puts its node first.
pub(super) async fn race<Q: Query>(
    client: &Client,
    block: &mut LocatedBlock,
    query: &Q,
    late: Option<Late<'_, Q>>,
) -> Result<Q::Answer, Vec<Error>> {
    let (suspects, first) = (&client.shared.suspects, late.as_ref().map(|late| late.node));
    if query.class().is_some() {
        block.nodes.sort_by_cached_key(|node| (Some(node.id) != first, suspects.contains(node.id)));
    }
    let (winner, answer) = run(client, block, query, late).await?;
    block.nodes[..=winner].rotate_right(1);
    Ok(answer)
}

async fn run<Q: Query>(
    client: &Client,
    block: &LocatedBlock,
    query: &Q,
    mut late: Option<Late<'_, Q>>,
) -> Result<(usize, Q::Answer), Vec<Error>> {
    let (suspects, hedging) = (&client.shared.suspects, &client.shared.hedging);
    let (nodes, class) = (&block.nodes, query.class());
    let delay = class.map_or(ORDERED_DELAY, |class| hedging.delay(class));
    let head_start = if late.is_some() { delay } else { Duration::ZERO };
    let (began, mut is_late) = (Instant::now(), late.is_some());
    let (mut running, mut failures) = (FuturesUnordered::new(), Vec::new());
    // The positions of the nodes that have not answered, and of the next one to ask.
    let (mut awaited, mut next) = (Vec::<usize>::new(), 0);
    loop {
        let may_hedge = |next: &NodeAddress| {
            // Leaving a node that hangs is free, since it does no work on the read.
            let is_escape = awaited == [0]
                && suspects.contains(nodes[0].id)
                && !suspects.contains(next.id)
                && !client.shared.datanodes.is_answering(nodes[0].id, block.id);
            class.is_none() || is_escape || hedging.spend()
        };
        if let Some(node) = nodes.get(next)
            && (awaited.is_empty() || (std::mem::take(&mut is_late) && may_hedge(node)))
        {
            let (at, sent) = (next, late.take());
            running.push(async move { (at, ask(client, block, node, query, sent).await) });
            awaited.push(at);
            next += 1;
        }
        if awaited.is_empty() {
            return Err(failures);
        }
        let patience = match next {
            _ if next == nodes.len() => Duration::MAX,
            _ if is_late => Duration::ZERO,
            // A read that the budget holds back looks again ever less often.
            _ => delay.max(LONGEST_LOOK.min(began.elapsed())),
        };
        let Ok((at, outcome)) = timeout(patience, running.select_next_some()).await else {
            is_late = true;
            continue;
        };
        awaited.retain(|other| *other != at);
        let answer = match outcome {
            Ok(answer) => answer,
            Err(failure) => {
                failures.push(failure);
                continue;
            }
        };
        let now = Instant::now();
        let waited = now - began + head_start;
        class.inspect(|class| hedging.observe(*class, waited));
        if waited < delay {
            suspects.acquit(nodes[at].id, now);
        }
        for overtaken in awaited.into_iter().filter(|other| *other < at) {
            suspects.add(nodes[overtaken].id, SLOW, now);
        }
        return Ok((at, answer));
    }
}

async fn ask<Q: Query>(
    client: &Client,
    block: &LocatedBlock,
    node: &NodeAddress,
    query: &Q,
    sent: Option<Late<'_, Q>>,
) -> Result<Q::Answer> {
    let attempt = async {
        let (reply, bulk) = match sent {
            Some(sent) => sent.reply.await?,
            None => {
                let connection = client.shared.datanodes.connection(node, block.id).await?;
                connection.call_bulk(query, Bytes::new()).await?
            }
        };
        query.answer(reply, bulk)
    };
    let failure = match attempt.await {
        Err(failure) => failure,
        answer => return answer,
    };
    if is_absence(&failure) {
        client.shared.suspects.add(node.id, FAILED, Instant::now());
    } else if failure.kind == ErrorKind::Corrupt {
        let report = ReportCorrupt { block: block.id, stamp: block.stamp, node: node.id };
        let client = client.clone();
        // A task of its own, so that a hedge that wins does not cancel it. If the report is lost,
        // the next reader makes another.
        let _ =
            tokio::spawn(async move { timeout(REPORT_TIMEOUT, client.ask(&report)).await }).await;
    }
    Err(failure.context(format_args!("DataNode {}", node.address)))
}
