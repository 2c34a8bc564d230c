//! Fills a memory replica from the store or from other nodes, within the budget.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfs_core::limits::KIB;
use ringfs_core::{CellFormat, Replica, ReplicaState, Result, ensure, error};
use ringfs_nvme::Buffer;
use ringfs_rpc::data::{Cells, NodeAddress, Read};
use ringfs_rpc::repair::{ClosedBlock, Lend};

use super::holdings::{Held, Holdings, Load};
use super::image::{Draft, footprint};
use crate::replicas::memory::Reservation;
use crate::runtime;
use crate::shard::Shard;

/// Clients' calls are served between two steps.
const STEP_BYTES: u64 = 496 * KIB as u64;
/// One replica that the node made gives way to another only after this long without use.
const COOLED: Duration = Duration::from_secs(5);
/// How long, in steps, clients are given to let go of what was evicted.
const LETTING_GO: (u32, Duration) = (40, Duration::from_millis(25));

impl Shard {
    /// The format of the store's replica, if that is exactly `block`.
    pub(super) fn stored_format(&self, block: ClosedBlock) -> Option<CellFormat> {
        let (replica, format) = self.replicas.describe(block.id, block.stamp, block.len).ok()?;
        (replica == finalized(block)).then_some(format)
    }

    pub(super) async fn load(&self, load: &Rc<Load>) {
        let block = load.hold.block.id;
        if let Err(cause) = self.try_load(load).await
            && self.holdings.awaits(load)
        {
            tracing::debug!("block {block} gets no memory replica: {cause}");
            self.holdings.remove(block);
        }
    }

    async fn try_load(&self, load: &Rc<Load>) -> Result<()> {
        let (holdings, block) = (&self.holdings, load.hold.block);
        let watch = holdings.memory.watch(block.id);
        let is_stored = self.stored_format(block).is_some();
        let is_later = |(own, _): (Replica, _)| own.stamp > block.stamp || own.len > block.len;
        let has_changed = self.replicas.describe(block.id, block.stamp, 0).is_ok_and(is_later);
        ensure!(!has_changed, StaleStamp, "the block has changed");
        let own = is_stored.then_some(None);
        let mut sources: Vec<_> =
            own.into_iter().chain(load.hold.sources.iter().map(Some)).collect();

        let (mut found, mut cells) = self.step(block, 0, None, &mut sources).await?;
        let format = found.format;
        let reservation = holdings.reserve(footprint(format, block.len), load.is_ordered).await?;
        let board = holdings.node.local.board.clone();
        let mut draft = holdings.aside(move || Draft::new(&board, block, format)).await?;
        loop {
            draft.append(found.data(), &cells)?;
            drop(cells);
            ensure!(holdings.awaits(load) && !watch.is_outdated(), StaleStamp, "it is outdated");
            if found.data().end == block.len {
                break;
            }
            (found, cells) = self.step(block, found.data().end, Some(format), &mut sources).await?;
        }
        let image = holdings.aside(|| draft.finish()).await?;
        ensure!(holdings.awaits(load) && !watch.is_outdated(), StaleStamp, "it is outdated");

        let held = Rc::new(Held {
            image: Arc::new(image),
            reservation,
            holdings: Rc::downgrade(holdings),
            is_extra: !is_stored,
            tally: RefCell::new((!load.is_ordered).then(|| holdings.memory.tally(block.id))),
            used: Cell::new(Instant::now()),
        });
        if is_stored {
            ensure!(
                self.replicas.pin(finalized(block), held.clone()),
                StaleStamp,
                "it is outdated"
            );
        } else {
            holdings.memory.pin_extra(finalized(block), format, held.clone());
        }
        holdings.loads.borrow_mut().remove(&block.id);
        holdings.held.borrow_mut().insert(block.id, held);
        if load.is_ordered {
            holdings.node.local.record(block.id, Some((block, true)));
        }
        Ok(())
    }

    /// Verified cells from `offset`. A source that fails leaves the list; `None` is the store.
    async fn step(
        &self,
        block: ClosedBlock,
        offset: u64,
        format: Option<CellFormat>,
        sources: &mut Vec<Option<&NodeAddress>>,
    ) -> Result<(Cells, Buffer)> {
        let len = STEP_BYTES.min(block.len - offset) as u32;
        let read = Read { block: block.id, stamp: block.stamp, offset, len };
        let ask = async |source: Option<&NodeAddress>| {
            let Some(source) = source else { return self.replicas.read_verified(read).await };
            let (found, cells) = self.borrow_cells(source, Lend { read }).await?;
            found.format.check()?;
            found.format.verify(block.id, offset, found.len.into(), &cells)?;
            Ok((found, cells))
        };
        let mut failure = error!(MissingReplica, "it has no source");
        while let Some(source) = sources.first() {
            let outcome = ask(*source).await.and_then(|(found, cells)| {
                let end = found.data().end;
                let is_whole = end < block.len && found.format.cell_floor(end) == end;
                ensure!(
                    found.offset == offset
                        && format.is_none_or(|known| known == found.format)
                        && (end == block.len || (is_whole && end > offset)),
                    Protocol,
                    "a source gave other cells than were asked for"
                );
                Ok((found, cells))
            });
            match outcome {
                Ok(step) => return Ok(step),
                Err(cause) => failure = cause,
            }
            sources.remove(0);
        }
        Err(failure)
    }
}

impl Holdings {
    /// Runs slow work away from the shard.
    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.agent.spawn_blocking(work).await;
        outcome.map_err(|_| error!(Unavailable, "the node is stopping"))?
    }

    fn awaits(&self, load: &Rc<Load>) -> bool {
        self.loads.borrow().get(&load.hold.block.id).is_some_and(|it| Rc::ptr_eq(it, load))
    }

    /// A replica that the node makes leaves a quarter of the budget to the cache of cells.
    async fn reserve(&self, bytes: u64, is_ordered: bool) -> Result<Reservation> {
        let needed = bytes as usize + if is_ordered { 0 } else { self.memory.budget() / 4 };
        let is_short = || self.memory.room() < needed;
        if is_short() {
            self.collect().await;
            self.evict(needed.saturating_sub(self.memory.room()) as u64, is_ordered);
        }
        for _ in 0..LETTING_GO.0 {
            if !is_short() || !self.collect().await || !is_ordered {
                break;
            }
            runtime::sleep(LETTING_GO.1).await;
        }
        let reservation = if is_short() { None } else { self.memory.reserve(bytes as usize) };
        reservation.ok_or_else(|| error!(NoSpace, "the budget has no room for {bytes} bytes"))
    }

    /// Revokes the coldest replicas that were not ordered, if they come to `bytes`.
    fn evict(&self, bytes: u64, is_for_order: bool) {
        let may_go = |held: &&Rc<Held>| {
            let is_cold = !held.is_mapped() && held.used.get().elapsed() > COOLED;
            !held.is_ordered() && (is_for_order || is_cold)
        };
        let mut victims: Vec<_> = self.held.borrow().values().filter(may_go).cloned().collect();
        victims.sort_by_key(|held| (held.is_mapped(), held.used.get()));
        let mut freed = 0;
        victims.retain(|held| {
            let is_needed = freed < bytes;
            freed += footprint(held.image.format, held.image.block.len);
            is_needed
        });
        if freed >= bytes {
            victims.iter().for_each(|held| self.remove(held.image.block.id));
        }
    }
}

fn finalized(ClosedBlock { id, stamp, len }: ClosedBlock) -> Replica {
    Replica { block: id, stamp, len, state: ReplicaState::Finalized }
}
