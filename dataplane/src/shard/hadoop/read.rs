//! Streams a range of a replica.

use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};
use ringfs_core::limits::KIB;
use ringfs_core::{BlockId, CellFormat, Result, Stamp, ensure};
use ringfs_hadoop::transfer::{ReadOp, Unpacker};
use ringfs_nvme::{Buffer, PAGE};
use ringfs_rpc::data::{Cells, Read};
use tokio::sync::oneshot;

use crate::replicas::memory::{Body, Planar};
use crate::runtime;
use crate::shard::serve::{Caller, OTHERS};

/// The buffer of one read from the store.
const PIECE_BYTES: usize = 512 * KIB;
/// The pieces that are read ahead of the socket. A client asks for the rest of the block, and hangs
/// up when it seeks, so this is reached gradually.
const MOST_AHEAD: usize = 4;
/// A reader may pause for as long as HDFS lets it.
const PAUSE_TICKS: u32 = 8 * 60;

type Piece = oneshot::Receiver<Result<(Cells, Body)>>;

/// The data of as many cells as one buffer is sure to hold.
pub(super) fn piece_len(format: CellFormat) -> u64 {
    ((PIECE_BYTES - 2 * PAGE as usize) / format.cell_bytes()) as u64 * format.cell_data()
}

impl Caller {
    /// The inner error came before the reply, so the client can still be told.
    pub(super) async fn read(
        self: &Rc<Self>,
        block: BlockId,
        stamp: Stamp,
        read: &ReadOp,
    ) -> Result<Result<()>> {
        let format = match self.shard.replicas.format_for_read(block, stamp, read.range.end) {
            Ok(format) => format,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut unpacker = Unpacker::new(block, format, read);
        match self.stream(block, stamp, format, &mut unpacker).await {
            Err(cause) if unpacker.has_replied() => Err(cause),
            outcome => Ok(outcome),
        }
    }

    async fn stream(
        self: &Rc<Self>,
        block: BlockId,
        stamp: Stamp,
        format: CellFormat,
        unpacker: &mut Unpacker,
    ) -> Result<()> {
        let (wire, pool) = (&self.wire, &self.shard.pool);
        let (mut ahead, mut depth, mut unasked) = (VecDeque::new(), 2, unpacker.rest());
        loop {
            while ahead.is_empty()
                || (ahead.len() < depth && !unasked.is_empty() && pool.has_room())
            {
                let end = unasked.end.min(format.cell_floor(unasked.start) + piece_len(format));
                let len = (end - unasked.start) as u32;
                ahead.push_back(
                    self.fetch(Read { block, stamp, offset: unasked.start, len }).await?,
                );
                unasked.start = end;
            }
            let piece = ahead.pop_front().expect("one was asked for");
            let (found, body) = piece.await.expect("a task runs to its end")?;
            let (mut outcome, share) = (Ok(()), |whole: &Buffer, at| whole.clone().slice(at));
            wire.send(|outbox| {
                outcome = match body {
                    Body::Cells(cells) => {
                        unpacker.unpack((found, &cells), |at| share(&cells, at), outbox)
                    }
                    Body::Planar(Planar { sums, data }) => {
                        unpacker.unpack_planar((found, &sums, &data), share, outbox)
                    }
                };
            });
            if outcome.is_err() {
                // The damage is in memory, or else the replicas must learn of it.
                self.shard.replicas.memory().forget(block);
                let again = Read { block, stamp, offset: found.offset, len: found.len };
                let _ = self.shard.replicas.read_verified(again).await;
            }
            ensure!(!wire.is_closed(), Unavailable, "the connection is closed");
            if outcome.is_err() || unpacker.rest().is_empty() {
                return outcome;
            }
            depth = MOST_AHEAD.min(depth + 1);
            match select(pin!(wire.room()), pin!(wire.stall())).await {
                Either::Left((room, _)) => room?,
                // A reader that pauses must not keep the pool's buffers.
                Either::Right(((), room)) => {
                    (ahead, depth, unasked) = (VecDeque::new(), 1, unpacker.rest());
                    let usual = wire.patience.replace(PAUSE_TICKS);
                    room.await?;
                    wire.patience.set(usual);
                }
            }
        }
    }

    /// Starts a read, whose turn does not last until the client takes it.
    async fn fetch(self: &Rc<Self>, call: Read) -> Result<Piece> {
        let turn = self.admit(OTHERS, call.len as usize).await?;
        let (done, piece) = oneshot::channel();
        runtime::spawn(async move {
            let _ = done.send(turn.shard().replicas.read_to_send(call).await);
        });
        Ok(piece)
    }
}
