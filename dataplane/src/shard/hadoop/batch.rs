//! Groups a writer's packets into native writes.
//!
//! Hadoop does not mark an hflush: its client just waits for the acknowledgements. So every batch
//! is flushed, and batches are made as large as the writer's pace allows.

use std::rc::Rc;

use ringfs_core::Result;
use ringfs_core::limits::MAX_PACKET_BYTES;
use ringfs_hadoop::transfer::{Checksum, HEARTBEAT, Packer, Packet};
use ringfs_nvme::{Buffer, PAGE, Writer};
use ringfs_rpc::data::Commit;

use super::pipeline::Pipeline;
use crate::shard::serve::Turn;

/// The cells of a batch. With its headroom, it fills a buffer of the pool.
const BATCH_BYTES: usize = MAX_PACKET_BYTES as usize - PAGE as usize;
const BATCH_PACKETS: usize = 1024;

pub(super) struct Batch {
    pub turn: Turn,
    pub cells: Buffer,
    pub offset: u64,
    /// The packets that end in it.
    pub seqnos: Vec<i64>,
    pub commit: Commit,
}

pub(super) struct Batcher {
    pipeline: Rc<Pipeline>,
    packer: Packer,
    open: Option<Batch>,
}

impl Batcher {
    pub fn new(pipeline: Rc<Pipeline>, announced: Checksum) -> Self {
        let packer = Packer::new(pipeline.block, pipeline.format, announced);
        Self { pipeline, packer, open: None }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// The bytes that were received and not yet acknowledged.
    pub fn unacked(&self) -> u64 {
        self.packer.end().saturating_sub(self.pipeline.acked.get())
    }

    /// Takes a packet, of which and after which about `expected` bytes are to come. Gives whether
    /// that filled a batch.
    pub async fn add(&mut self, packet: Packet<'_>, expected: usize) -> Result<bool> {
        let packet = self.packer.check(packet)?;
        // An append or a recovery goes on from what the replica holds.
        if packet.offset > self.packer.end() {
            self.start();
            self.pipeline.settle().await;
            self.packer.seek(packet.offset, &self.pipeline.tail(packet.offset).await?);
        }
        let mut has_filled = false;
        let batch = loop {
            let batch = match &mut self.open {
                Some(batch) => batch,
                None => {
                    let batch = self.begin(expected).await?;
                    self.open.insert(batch)
                }
            };
            if self.packer.add(&packet, batch.cells.fill())? {
                break batch;
            }
            self.start();
            has_filled = true;
        };
        batch.seqnos.push(packet.seqno);
        batch.commit = batch.commit.max(match packet {
            Packet { seqno: HEARTBEAT, .. } => Commit::None,
            Packet { is_last: true, .. } => Commit::Finalize,
            Packet { sync: true, .. } => Commit::Sync,
            _ => Commit::Flush,
        });
        if batch.seqnos.len() == BATCH_PACKETS {
            self.start();
            has_filled = true;
        }
        Ok(has_filled)
    }

    async fn begin(&mut self, expected: usize) -> Result<Batch> {
        let Pipeline { caller, format, targets, .. } = &*self.pipeline;
        let cells = expected / format.cell_data() as usize + 2;
        let len = cells.min(BATCH_BYTES / format.cell_bytes()) * format.cell_bytes();
        let turn = caller.admit(targets.len(), len).await?;
        let headroom = Writer::headroom(*format, format.cell_floor(self.packer.end()));
        let mut cells = caller.shard.pool.take(headroom + len).slice(headroom..headroom + len);
        let offset = self.packer.begin(cells.fill());
        Ok(Batch { turn, cells, offset, seqnos: Vec::new(), commit: Commit::None })
    }

    /// Starts the write of the open batch, if there is one.
    pub fn start(&mut self) {
        if let Some(mut batch) = self.open.take() {
            let encoded = self.packer.finish(&batch.cells);
            batch.cells = batch.cells.slice(0..encoded);
            let len = self.packer.end() - batch.offset;
            self.pipeline.start(batch, len);
        }
    }
}
