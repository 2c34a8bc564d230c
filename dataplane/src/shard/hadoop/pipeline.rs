//! One writer's chain of replicas: its set-up, and the answers to its packets, in order.

use std::cell::Cell;
use std::rc::Rc;

use ringfs_core::{BlockId, CellFormat, Error, Result, Stamp, ensure};
use ringfs_hadoop::transfer::{WriteOp, WriteStage, reply};
use ringfs_nvme::Signal;
use ringfs_rpc::data::{Commit, NodeAddress, Read, Stage, Write};

use super::batch::Batch;
use crate::runtime;
use crate::shard::serve::Caller;

pub(super) struct Pipeline {
    pub caller: Rc<Caller>,
    pub block: BlockId,
    stamp: Stamp,
    pub format: CellFormat,
    pub targets: Vec<NodeAddress>,
    /// Its key among the shard's.
    key: usize,
    /// Counts of batches.
    started: Cell<u64>,
    answered: Cell<u64>,
    progress: Signal,
    /// The end of the last batch that was answered.
    pub acked: Cell<u64>,
    /// The client was told to go elsewhere, and gets no more answers.
    pub is_broken: Cell<bool>,
}

impl Pipeline {
    pub fn new(caller: &Rc<Caller>, block: BlockId, op: &WriteOp) -> Rc<Self> {
        let shard = &caller.shard;
        // An append may announce other checksums than the block has.
        let stored = shard.replicas.describe(block, Stamp::FIRST, 0);
        let format = stored.map_or(op.checksum.format(), |(_, format)| format);
        Rc::new_cyclic(|pipeline| Self {
            caller: caller.clone(),
            block,
            stamp: op.new_stamp,
            format,
            targets: op.targets.clone(),
            key: shard.hadoop.pipelines.borrow_mut().insert(pipeline.clone()),
            started: Cell::new(0),
            answered: Cell::new(0),
            progress: Signal::default(),
            acked: Cell::new(op.acked),
            is_broken: Cell::new(false),
        })
    }

    /// Starts or reopens the replica on every node. The client knows it under `known`.
    pub async fn set_up(&self, known: Stamp, op: &WriteOp) -> Result<()> {
        let (shard, block) = (&self.caller.shard, self.block);
        let held = shard.replicas.describe(block, Stamp::FIRST, 0).map_or(0, |(it, _)| it.len);
        // Or else the first packets would be taken for repeats.
        ensure!(
            held == op.acked || !matches!(op.stage, WriteStage::Create | WriteStage::Append),
            InvalidArgument,
            "block {block} has {held} bytes here, not {}",
            op.acked
        );
        let stage = match op.stage {
            WriteStage::Create if self.stamp == Stamp::FIRST => {
                Stage::Create { expected_len: op.expected_len }
            }
            // An earlier attempt may have reached some nodes.
            WriteStage::Create => Stage::Resume { min_stamp: Stamp::FIRST, min_len: 0 },
            _ => Stage::Resume { min_stamp: known, min_len: op.acked },
        };
        let _turn = self.caller.admit(self.targets.len(), 0).await?;
        let call = Write { classes: op.classes.clone(), ..self.call(stage, 0, 0, Commit::None) };
        shard.write(&call, shard.pool.take(0)).await
    }

    /// Finalizes the replicas at `len`, with no packet.
    pub async fn close_at(&self, len: u64) -> Result<()> {
        let (shard, offset) = (&self.caller.shard, self.format.cell_floor(len));
        let last = self.format.encode(self.block, offset, &self.tail(len).await?);
        let _turn = self.caller.admit(self.targets.len(), last.len()).await?;
        let mut cells = shard.pool.take(last.len());
        cells.fill().copy_from_slice(&last);
        let call = self.call(Stage::Continue, offset, (len - offset) as u32, Commit::Finalize);
        shard.write(&call, cells).await
    }

    /// The verified data of the short last cell of the first `end` bytes.
    pub async fn tail(&self, end: u64) -> Result<Vec<u8>> {
        let (block, offset) = (self.block, self.format.cell_floor(end));
        let mut data = vec![0; (end - offset) as usize];
        if !data.is_empty() {
            let _turn = self.caller.admit(self.targets.len(), data.len()).await?;
            let read = Read { block, stamp: self.stamp, offset, len: data.len() as u32 };
            let (_, cells) = self.caller.shard.replicas.read_verified(read).await?;
            self.format.copy_data(&cells, 0, &mut data);
        }
        Ok(data)
    }

    /// Writes a batch of `len` bytes in the background, and answers its packets.
    pub fn start(self: &Rc<Self>, batch: Batch, len: u64) {
        let Batch { turn, cells, offset, seqnos, commit } = batch;
        let call = self.call(Stage::Continue, offset, len as u32, commit);
        let (pipeline, number) = (self.clone(), self.started.replace(self.started.get() + 1));
        runtime::spawn(async move {
            let outcome = turn.shard().write(&call, cells).await;
            pipeline.progress.until(|| pipeline.answered.get() == number).await;
            match outcome {
                Ok(()) if pipeline.is_broken.get() => {}
                Ok(()) => pipeline.caller.say(|out| reply::acks(&seqnos, &pipeline.targets, out)),
                Err(cause) => pipeline.fail(&cause),
            }
            pipeline.acked.set(offset + len);
            pipeline.answered.set(number + 1);
            pipeline.progress.raise();
        });
    }

    /// Waits until every batch is answered.
    pub async fn settle(&self) {
        self.progress.until(|| self.answered == self.started).await;
    }

    pub fn fail(&self, cause: &Error) {
        if !self.is_broken.replace(true) {
            tracing::debug!("a Hadoop pipeline of block {} failed: {cause}", self.block);
            self.caller.say(|out| reply::failed_ack(cause, &self.targets, out));
        }
    }

    /// A writer with more nodes goes on at once without this one, and so is not asked to wait.
    pub fn announce_restart(&self) {
        if self.targets.is_empty() && self.started.get() > 0 && !self.is_broken.replace(true) {
            self.caller.say(reply::restart_ack);
        }
    }

    fn call(&self, stage: Stage, offset: u64, len: u32, commit: Commit) -> Write {
        let Self { block, stamp, format, .. } = *self;
        Write {
            block,
            stamp,
            stage,
            format,
            offset,
            len,
            commit,
            downstream: self.targets.clone(),
            classes: Vec::new(),
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.caller.shard.hadoop.pipelines.borrow_mut().remove(self.key);
    }
}
