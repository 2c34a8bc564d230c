//! One packet's way through one node of a chain.

use std::cell::Cell;
use std::rc::Rc;

use ringfs_core::{ReplicaState, Result, ensure};
use ringfs_nvme::{Buffer, Store, Writer};
use ringfs_rpc::data::{Commit, Stage, Write};

use super::Replicas;
use super::open::Open;
use super::rules::{self, Effect};

impl Replicas {
    /// Stores a packet. Packets of one block take effect in the order of their first poll.
    ///
    /// `forward` is called in that order too, if the packet is accepted. It queues the cells for
    /// the next node, and gives the future of that node's reply.
    pub async fn write<Reply: Future<Output = Result<()>>>(
        &self,
        call: &Write,
        mut cells: Buffer,
        forward: impl AsyncFnOnce(&Buffer) -> Reply,
    ) -> Result<()> {
        rules::check_packet(call)?;
        call.format.verify(call.block, call.offset, call.len.into(), &cells)?;
        let accepted = self.lock(call.block, async |open| {
            let effect = rules::write(self.held(call.block, open), call)?;
            if effect == Effect::Create {
                self.fences.borrow().check(call.block, call.stamp)?;
            }
            let taken = async {
                let (store, visible) = self.accept(call, effect, open, &mut cells).await?;
                let reply = forward(&cells).await;
                self.commit(call, open).await?;
                Ok((store, visible, reply))
            };
            let outcome: Result<_> = taken.await;
            if outcome.is_err() {
                let _ = self.park(call.block, open).await;
            }
            outcome
        });
        let (store, visible, reply) = accepted.await?;
        match promise(call) {
            Commit::None => {}
            Commit::Flush => store.flush().await?,
            Commit::Sync | Commit::Finalize => store.sync().await?,
        }
        reply.await?;
        if call.commit >= Commit::Flush {
            visible.update(|visible| visible.max(call.offset + u64::from(call.len)));
        }
        Ok(())
    }

    /// Gives the packet's new bytes to the writer, which it opens if need be.
    async fn accept(
        &self,
        call: &Write,
        effect: Effect,
        open: &mut Option<Open>,
        cells: &mut Buffer,
    ) -> Result<(Rc<Store>, Rc<Cell<u64>>)> {
        let (block, format) = (call.block, call.format);
        let open = match open {
            Some(open) => open,
            None => {
                let (store, writer) = if effect == Effect::Create {
                    let store = &self.stores[self.rotation.borrow_mut().next()];
                    let expected = match call.stage {
                        _ if call.commit == Commit::Finalize => call.len.into(),
                        Stage::Create { expected_len } => expected_len,
                        _ => 0,
                    };
                    (store, Writer::create(store, block, format, expected))
                } else {
                    let (store, view) = self.find(block).expect("the rules have just seen it");
                    if effect == Effect::Repeat {
                        return Ok((store.clone(), Rc::default()));
                    }
                    check_format(call, view.format())?;
                    (store, Writer::reopen(store, &view, view.replica().len).await?)
                };
                let (store, visible) = (store.clone(), Rc::new(Cell::new(writer.end())));
                open.insert(Open { writer, store, stamp: call.stamp, visible, used_at: 0 })
            }
        };
        check_format(call, open.writer.format())?;
        (open.stamp, open.used_at) = (call.stamp, self.ticks.get());
        if call.commit >= Commit::Flush {
            open.writer.expect_commit();
        }
        let end = call.offset + u64::from(call.len);
        if call.len > 0 && end > open.writer.end() {
            match format.encoded_len(format.cell_floor(open.writer.end()) - call.offset) as usize {
                0 => open.writer.append(end, cells).await?,
                held => {
                    open.writer.append(end, &mut cells.clone().slice(held..cells.len())).await?
                }
            }
        }
        Ok((open.store.clone(), open.visible.clone()))
    }

    async fn commit(&self, call: &Write, open: &mut Option<Open>) -> Result<()> {
        match (promise(call), open.as_mut()) {
            (Commit::Finalize, _) => self.finish(call.block, open, ReplicaState::Finalized).await,
            _ if self.load() > self.most_writers => self.park(call.block, open).await,
            (Commit::None, _) | (_, None) => Ok(()),
            (_, Some(open)) => {
                open.writer.commit(open.stamp, ReplicaState::Writing).await?;
                self.changed(call.block);
                Ok(())
            }
        }
    }
}

/// What the reply promises.
fn promise(call: &Write) -> Commit {
    if matches!(call.stage, Stage::Resume { .. }) { Commit::Sync } else { call.commit }
}

fn check_format(call: &Write, stored: ringfs_core::CellFormat) -> Result<()> {
    let block = call.block;
    ensure!(call.format == stored, InvalidArgument, "block {block} has checksums {stored:?}");
    Ok(())
}

/// Deals new replicas to the devices, in proportion to their free space.
pub(super) struct Rotation {
    /// The weight and the credit of each.
    devices: Vec<(i64, i64)>,
}

impl Rotation {
    pub fn new(stores: &[Rc<Store>]) -> Self {
        let mut rotation = Self { devices: vec![(0, 0); stores.len()] };
        rotation.weigh(stores);
        rotation
    }

    pub fn weigh(&mut self, stores: &[Rc<Store>]) {
        for ((weight, credit), store) in self.devices.iter_mut().zip(stores) {
            *weight = store.volume().health().map_or(0, |()| (store.usage().free >> 20) as i64);
            if *weight == 0 {
                *credit = 0;
            }
        }
    }

    fn next(&mut self) -> usize {
        let total: i64 = self.devices.iter().map(|(weight, _)| weight).sum();
        self.devices.iter_mut().for_each(|(weight, credit)| *credit += *weight);
        let richest = (self.devices.iter_mut().enumerate())
            .max_by_key(|(_, (weight, credit))| (*weight > 0, *credit));
        let (index, (_, credit)) = richest.expect("a node has a device");
        *credit -= total;
        index
    }
}
