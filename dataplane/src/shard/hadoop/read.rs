//! Streams a range of a replica.

use std::collections::VecDeque;
use std::rc::Rc;

use ringfs_core::limits::KIB;
use ringfs_core::{BlockId, CellFormat, Result, Stamp, ensure};
use ringfs_hadoop::transfer::{ReadOp, Unpacker};
use ringfs_nvme::{Buffer, PAGE};
use ringfs_rpc::data::{Cells, Read};
use tokio::sync::oneshot;

use crate::runtime;
use crate::shard::serve::{Caller, OTHERS};

/// The buffer of one read from the store.
const PIECE_BYTES: usize = 512 * KIB;
/// The pieces that are read ahead of the socket. A client asks for the rest of the block, and hangs
/// up when it seeks, so this is reached gradually.
const MOST_AHEAD: usize = 4;

type Piece = oneshot::Receiver<Result<(Cells, Buffer)>>;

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
        let format = match self.shard.replicas.describe(block, stamp, read.range.end) {
            Ok((_, format)) => format,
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
            let (found, cells) = piece.await.expect("a task runs to its end")?;
            let mut outcome = Ok(());
            wire.send(|outbox| {
                outcome = unpacker.unpack((found, &cells), |at| cells.clone().slice(at), outbox);
            });
            drop(cells);
            ensure!(!wire.is_closed(), Unavailable, "the connection is closed");
            if outcome.is_err() || unpacker.rest().is_empty() {
                return outcome;
            }
            wire.drained.until(|| wire.backlog() == 0 || wire.is_stalled()).await;
            depth = MOST_AHEAD.min(depth + 1);
            if wire.backlog() > 0 {
                // A reader that pauses keeps only what is half sent.
                (ahead, depth, unasked) = (VecDeque::new(), 1, unpacker.rest());
                wire.drained.until(|| wire.backlog() == 0).await;
            }
        }
    }

    /// Starts a read, whose turn does not last until the client takes it.
    async fn fetch(self: &Rc<Self>, call: Read) -> Result<Piece> {
        let turn = self.admit(OTHERS, call.len as usize).await?;
        let (done, piece) = oneshot::channel();
        runtime::spawn(async move {
            let _ = done.send(turn.shard().replicas.read(call).await);
        });
        Ok(piece)
    }
}
