//! One packet's way through one node of a chain.

use std::cell::Cell;
use std::rc::Rc;

use ringfs_core::limits::MAX_LAZY_BYTES;
use ringfs_core::tiers::Class;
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
        if let Stage::Copy { len } = call.stage {
            // Boxed, to keep the rare path out of every packet's future.
            let received = Box::pin(self.lock(call.block, async |open| -> Result<_> {
                self.receive_copy((call, len), &mut cells, open).await?;
                Ok(forward(&cells).await)
            }));
            return received.await?.await;
        }
        let accepted = self.lock(call.block, async |open| {
            let effect = rules::write(self.held(call.block, open), call)?;
            if effect == Effect::Create {
                self.check_fences(call.block, call.stamp)?;
                let is_late = self.discarded.borrow().contains(&call.block);
                ensure!(!is_late, StaleStamp, "block {} is closed", call.block);
            }
            let taken = async {
                if self.stores.len() > 1 && effect != Effect::Repeat {
                    self.make_way(call, open).await?;
                }
                let (store, visible) = self.accept(call, effect, open, &mut cells).await?;
                let reply = forward(&cells).await;
                let lazy_bytes = open.as_mut().and_then(|open| open.lazy_bytes(call));
                self.commit(call, open).await?;
                let is_deferred = lazy_bytes.is_some_and(|bytes| self.debt.defer(bytes));
                Ok((store, visible, reply, if is_deferred { Commit::Flush } else { promise(call) }))
            };
            let outcome: Result<_> = taken.await;
            if outcome.is_err() {
                let _ = self.park(call.block, open).await;
            }
            outcome
        });
        let (store, visible, reply, awaited) = accepted.await?;
        match awaited {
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
                let (store, mut writer) = if effect == Effect::Create {
                    let expected = match call.stage {
                        _ if call.commit == Commit::Finalize => call.len.into(),
                        Stage::Create { expected_len } => expected_len,
                        _ => 0,
                    };
                    let store = self.place(expected, call.classes.first().copied())?;
                    (store, Writer::create(store, block, format, expected))
                } else {
                    let (store, view) = self.find(block).expect("the rules have just seen it");
                    if effect == Effect::Repeat {
                        return Ok((store.clone(), Rc::default()));
                    }
                    check_format(call, view.format())?;
                    (store, self.reopen(store, &view, view.replica().len).await?)
                };
                writer.extend_in_place();
                let (store, visible) = (store.clone(), Rc::new(Cell::new(writer.end())));
                open.insert(Open {
                    writer,
                    store,
                    stamp: call.stamp,
                    visible,
                    used_at: 0,
                    lazy_from: None,
                })
            }
        };
        check_format(call, open.writer.format())?;
        (open.stamp, open.used_at) = (call.stamp, self.ticks.get());
        match call.stage {
            Stage::Create { .. }
                if effect == Effect::Create && call.classes.first() == Some(&Class::Memory) =>
            {
                open.lazy_from = Some(0);
                open.writer.avoid_syncs(MAX_LAZY_BYTES);
            }
            Stage::Resume { .. } => open.lazy_from = None,
            _ => {}
        }
        if call.commit >= Commit::Flush {
            open.writer.expect_commit();
        }
        let end = call.offset + u64::from(call.len);
        if call.len > 0 && end > open.writer.end() {
            let start = format.cell_floor(open.writer.end());
            let held = format.encoded_len(start - call.offset) as usize;
            match held {
                0 => open.writer.append(end, cells).await?,
                _ => open.writer.append(end, &mut cells.clone().slice(held..cells.len())).await?,
            }
            let is_last = call.commit == Commit::Finalize;
            self.memory.written((block, format), start..end, &cells[held..], is_last);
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

impl Open {
    /// The bytes for which a packet of a lazy replica asks a sync, if it asks for one.
    fn lazy_bytes(&mut self, call: &Write) -> Option<u64> {
        let from = self.lazy_from.as_mut().filter(|_| call.commit >= Commit::Sync)?;
        Some(self.writer.end() - std::mem::replace(from, self.writer.end()))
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
