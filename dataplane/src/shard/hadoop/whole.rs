//! The requests that go through a whole replica and give one answer: its checksum, and its copy.

use std::rc::Rc;

use ringfs_core::{BlockId, ErrorKind, ReplicaState, Result, Stamp};
use ringfs_hadoop::transfer::{BlockSum, SumKind, reply};
use ringfs_rpc::data::{Commit, NodeAddress, Read, Stage, Write};

use super::read::piece_len;
use crate::shard::serve::{Caller, OTHERS};

impl Caller {
    pub(super) async fn checksum(
        self: &Rc<Self>,
        block: BlockId,
        stamp: Stamp,
        len: u64,
        kind: SumKind,
    ) -> Result<()> {
        let (replica, format) = self.shard.replicas.describe(block, stamp, len)?;
        let (mut sum, step) = (BlockSum::new(kind, block, format, len), piece_len(format));
        for offset in (0..len).step_by(step as usize) {
            let _turn = self.admit(OTHERS, step as usize).await?;
            let len = step.min(len - offset) as u32;
            let (found, cells) =
                self.shard.replicas.read_verified(Read { block, stamp, offset, len }).await?;
            sum.add(offset, found.len.into(), &cells);
        }
        self.say(|out| reply::checksum(sum.finish(replica.len), out));
        Ok(())
    }

    /// Gives `targets` the replica as it is, of which a writer has had `acked` bytes acknowledged.
    pub(super) async fn copy(
        self: &Rc<Self>,
        block: BlockId,
        stamp: Stamp,
        acked: u64,
        targets: Vec<NodeAddress>,
    ) -> Result<()> {
        match self.shard.replicas.describe(block, stamp, acked) {
            // The recovery that follows starts the replica on every node.
            Err(cause) if cause.kind == ErrorKind::MissingReplica && acked == 0 => {}
            Err(cause) => return Err(cause),
            Ok((replica, format)) => {
                let (stamp, step) = (replica.stamp, piece_len(format));
                let (stage, commit) = (Stage::Copy { len: replica.len }, Commit::None);
                let mut call = Write {
                    block,
                    stamp,
                    stage,
                    format,
                    offset: 0,
                    len: 0,
                    commit,
                    downstream: targets,
                    classes: Vec::new(),
                };
                for offset in (0..replica.len.max(1)).step_by(step as usize) {
                    let _turn = self.admit(call.downstream.len(), step as usize).await?;
                    let len = step.min(replica.len - offset) as u32;
                    let (found, cells) = self
                        .shard
                        .replicas
                        .read_verified(Read { block, stamp, offset, len })
                        .await?;
                    (call.offset, call.len) = (offset, found.len);
                    if offset + step >= replica.len {
                        let is_closed = replica.state == ReplicaState::Finalized;
                        call.commit = if is_closed { Commit::Finalize } else { Commit::Sync };
                    }
                    self.shard.links.forward(&self.shard.wires, &call, &cells).await.await?;
                }
            }
        }
        self.say(reply::success);
        Ok(())
    }
}
