//! Tells one NameNode of the replicas that were ordered, and carries out the leader's orders.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use ringfs_core::{BlockId, Result};
use ringfs_rpc::local::{MAX_BATCH, MemoryOrders, MemoryReport};
use ringfs_rpc::repair::ClosedBlock;
use tokio::time::{sleep, timeout};

use super::Ledger;
use crate::agent::Agent;

const PERIOD: Duration = Duration::from_secs(1);
/// The least time between two reports, unless the first was full.
const BREATH: Duration = Duration::from_millis(20);

/// What a NameNode believes. An order that it awaits is `None`.
#[derive(Default)]
struct Told(BTreeMap<BlockId, Option<ClosedBlock>>);

impl Told {
    /// Takes what it must learn, at most `most` of each: the held ones, and the ones that have gone.
    fn news(&mut self, ledger: &Ledger, most: usize) -> (Vec<ClosedBlock>, Vec<BlockId>) {
        let has_gone = |block: &BlockId, told: &mut Option<_>| {
            ledger.blocks.get(block).is_none_or(|(_, is_loaded)| !is_loaded && told.is_some())
        };
        let gone = self.0.extract_if(.., has_gone).take(most).map(|(block, _)| block).collect();
        let loaded = ledger.blocks.values().filter(|(_, is_loaded)| *is_loaded).map(|it| it.0);
        let held = loaded.filter(|it| self.0.insert(it.id, Some(*it)) != Some(Some(*it)));
        (held.take(most).collect(), gone)
    }
}

/// Runs until a call fails. The connection has registered.
pub async fn report(
    agent: &Agent,
    call: impl AsyncFn(MemoryReport) -> Result<MemoryOrders>,
) -> Result<Infallible> {
    let mut capacity_bytes = 0;
    for shard in &agent.shards {
        capacity_bytes += shard.ask(async |it| it.memory().budget() as u64).await?;
    }
    let (local, mut told) = (&agent.node.local, Told::default());
    let (mut ledger, mut first, mut has_news) = (local.ledger.subscribe(), true, true);
    loop {
        let ((held, gone), used_bytes) = {
            let ledger = ledger.borrow_and_update();
            has_news |= ledger.has_changed();
            (
                if has_news { told.news(&ledger, MAX_BATCH) } else { Default::default() },
                ledger.bytes,
            )
        };
        let (first, more) = (std::mem::take(&mut first), held.len().max(gone.len()) == MAX_BATCH);
        let orders = call(MemoryReport { first, more, held, gone, capacity_bytes, used_bytes });
        let MemoryOrders { leader, drop, hold } = orders.await?;
        has_news = more;
        if let Some(leader) = leader
            && agent.node.identity.obeys(leader)?
        {
            *local.led.lock() = Instant::now();
            has_news |= !drop.is_empty() || !hold.is_empty();
            for block in drop {
                told.0.insert(block, None);
                agent.shard_of(block).with(move |it| it.holdings.remove(block)).await?;
            }
            for hold in hold {
                told.0.insert(hold.block.id, None);
                agent.shard_of(hold.block.id).with(move |it| it.hold(hold)).await?;
            }
        }
        if !more {
            sleep(BREATH).await;
        }
        if !has_news {
            has_news = timeout(PERIOD - BREATH, ledger.changed()).await.is_ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use ringfs_core::Stamp;

    use super::*;

    #[test]
    fn a_namenode_that_takes_all_news_knows_the_loaded_replicas() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut ledger, mut told) = (Ledger::default(), Told::default());
            let mut known = BTreeMap::new();
            for _ in 0..20 {
                for _ in 0..5 {
                    let id = BlockId::new(1, rng.u64(1..9));
                    let block = ClosedBlock { id, stamp: Stamp(rng.u32(1..3)), len: 1 };
                    match rng.bool() {
                        true => ledger.blocks.insert(id, (block, rng.bool())),
                        false => ledger.blocks.remove(&id),
                    };
                }
                loop {
                    let (held, gone) = told.news(&ledger, 2);
                    known.retain(|id, _| !gone.contains(id));
                    known.extend(held.iter().map(|it| (it.id, *it)));
                    if held.len().max(gone.len()) < 2 {
                        break;
                    }
                }
                let loaded = ledger.blocks.values().filter(|it| it.1).map(|it| &it.0);
                assert!(loaded.eq(known.values()), "seed {seed}");
            }
        }
    }
}
