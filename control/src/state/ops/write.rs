//! The calls of a writer that holds a lease.

use ringfs_core::{BlockId, NodeId, Result, Stamp, ensure, error};
use ringfs_rpc::name::{AddBlock, Complete, Handle, UpdateBlock, Written};

use super::Context;
use crate::state::State;
use crate::state::command::Plan;
use crate::state::leases::OpenBlock;
use crate::state::namespace::{Change, narrow};
use crate::state::sessions::{Answer, Placed};

/// The stamps above this are kept for recovery.
pub const MAX_WRITER_STAMP: Stamp = Stamp(1 << 31);

/// Refuses a plan that found no node for a new block.
pub fn check_placed(plan: &Plan, exclude: &[NodeId]) -> Result<()> {
    if !plan.nodes.is_empty() {
        return Ok(());
    }
    ensure!(!plan.disks_full, NoSpace, "the DataNodes are full; delete files or add disks");
    ensure!(
        exclude.is_empty(),
        NoReplicas,
        "no live DataNode is left to take a block: writing failed on {}",
        exclude.len()
    );
    Err(error!(NoReplicas, "no live DataNode can take a block; start one"))
}

impl State {
    pub(in crate::state) fn add_block(
        &mut self,
        context: &Context,
        call: &AddBlock,
        plan: Plan,
    ) -> Result<Answer> {
        let slot = self.held(context, call.handle)?;
        check_placed(&plan, &call.exclude)?;
        self.finish_block(slot, call.previous.as_ref())?;
        Ok(Answer::Block(self.open_new_block(slot, plan)))
    }

    pub(in crate::state) fn abandon_block(&mut self, slot: u32, id: BlockId) -> Result<()> {
        let stamp = self.open_block(slot, id)?.latest;
        let len = self.stored.blocks.get(id).len;
        ensure!(len == 0, InvalidArgument, "block {id} has {len} flushed bytes, and must be kept");
        self.close_block(slot, stamp, 0, &[]);
        Ok(())
    }

    pub(in crate::state) fn reserve_stamp(&mut self, slot: u32, id: BlockId) -> Result<Answer> {
        let latest = self.open_block(slot, id)?.latest;
        ensure!(latest < MAX_WRITER_STAMP, StaleStamp, "block {id} has used up its stamps");
        let open = self.stored.leases.block_mut(slot).as_mut().expect("it was found");
        open.latest.0 += 1;
        Ok(Answer::Stamp(open.latest))
    }

    pub(in crate::state) fn update_block(
        &mut self,
        context: &Context,
        call: &UpdateBlock,
    ) -> Result<()> {
        let slot = self.held(context, call.handle)?;
        self.check_written(slot, &call.written)?;
        let Written { stamp, len, ref nodes, .. } = call.written;
        self.record_block(slot, stamp, len, nodes);
        Ok(())
    }

    /// Sets the stamp, the flushed length and the chain of the open block.
    pub(in crate::state) fn record_block(
        &mut self,
        slot: u32,
        stamp: Stamp,
        len: u64,
        chain: &[NodeId],
    ) {
        let open = self.stored.leases.block_mut(slot).as_mut().expect("a block is open");
        chain.clone_into(&mut open.chain);
        self.stored.namespace.change(slot, Change::Resize { len });
        self.stored.blocks.edit(&self.nodes, open.id, |block, _| {
            (block.stamp, block.len) = (stamp, narrow(len));
        });
    }

    pub(in crate::state) fn complete(&mut self, context: &Context, call: &Complete) -> Result<()> {
        let slot = self.held(context, call.handle)?;
        self.finish_block(slot, call.last.as_ref())?;
        self.close_file(slot, context.time_ms);
        Ok(())
    }

    /// The slot of a file whose lease the caller holds.
    pub(in crate::state) fn held(
        &self,
        context: &Context,
        Handle { file, lease }: Handle,
    ) -> Result<u32> {
        let slot = (self.stored.namespace.find(file))
            .map_err(|_| error!(LeaseLost, "the file was deleted while it was being written"))?;
        let holder = Some(context.ticket.session);
        ensure!(
            self.stored.leases.get(slot).is_some_and(|it| it.id == lease && it.holder == holder),
            LeaseLost,
            "the lease on the file has ended: it was closed, it expired, or another client took it"
        );
        Ok(slot)
    }

    fn open_block(&self, slot: u32, id: BlockId) -> Result<&OpenBlock> {
        let open = self.stored.leases.open_block(slot).filter(|open| open.id == id);
        open.ok_or_else(|| error!(InvalidArgument, "block {id} is not the file's open block"))
    }

    fn check_written(&self, slot: u32, written: &Written) -> Result<&OpenBlock> {
        let Written { block: id, stamp, len, ref nodes } = *written;
        let (open, block) = (self.open_block(slot, id)?, self.stored.blocks.get(id));
        let (oldest, latest) = (block.stamp, open.latest);
        ensure!(
            (oldest..=latest).contains(&stamp),
            StaleStamp,
            "the stamp of block {id} must be from {oldest} to {latest}, not {stamp}"
        );
        let (flushed, most) = (block.len.into(), self.stored.namespace.profile(slot).block_size);
        ensure!(
            (flushed..=most).contains(&len),
            InvalidArgument,
            "block {id} must have from {flushed} to {most} bytes, not {len}"
        );
        let is_in_chain = nodes.iter().all(|node| open.chain.contains(node));
        ensure!(is_in_chain, InvalidArgument, "a node is not in the chain of block {id}");
        Ok(open)
    }

    /// Closes the open block, if there is one, as its writer describes it.
    fn finish_block(&mut self, slot: u32, written: Option<&Written>) -> Result<()> {
        match (self.stored.leases.open_block(slot), written) {
            (None, None) => {}
            // A writer that has abandoned a block may describe the one before it again.
            (None, Some(written)) if self.is_last_block(slot, written) => {}
            (_, Some(written)) => {
                // Stamps go on from the closing one, so none after it may have reached a replica.
                let Written { block, stamp, len, ref nodes } = *written;
                let latest = self.check_written(slot, written)?.latest;
                ensure!(
                    stamp == latest,
                    StaleStamp,
                    "block {block} must close with stamp {latest}"
                );
                self.close_block(slot, stamp, len, nodes);
            }
            (Some(open), None) => {
                let len = self.stored.blocks.get(open.id).len.into();
                ensure!(
                    len == 0 || (open.latest, len) == (open.first_stamp, open.first_len),
                    InvalidArgument,
                    "block {} has been written to, so the call must describe it",
                    open.id
                );
                self.close_block(slot, open.latest, len, &open.chain.clone());
            }
        }
        Ok(())
    }

    fn is_last_block(&self, slot: u32, written: &Written) -> bool {
        self.stored.namespace.last_extent(slot).is_some_and(|last| {
            let block = self.stored.blocks.get(last.block);
            (last.block, block.stamp, block.len.into())
                == (written.block, written.stamp, written.len)
        })
    }

    pub(in crate::state) fn open_new_block(&mut self, slot: u32, plan: Plan) -> Placed {
        let Plan { nodes: chain, classes, .. } = plan;
        let namespace = &mut self.stored.namespace;
        let (offset, stamp) = (namespace.len(slot), Stamp::FIRST);
        let wishes = (namespace.profile(slot).replication, namespace.policy(slot));
        let id =
            self.stored.blocks.create(&mut self.nodes, wishes, chain.iter().copied().zip(classes));
        namespace.change(slot, Change::Push { block: id, len: 0 });
        *self.stored.leases.block_mut(slot) = Some(OpenBlock::new(id, stamp, 0, chain.clone()));
        Placed { id, stamp, offset, len: 0, chain }
    }

    /// Ends the open block. With no bytes it is dropped.
    pub(in crate::state) fn close_block(
        &mut self,
        slot: u32,
        stamp: Stamp,
        len: u64,
        holders: &[NodeId],
    ) {
        let open = self.stored.leases.block_mut(slot).take().expect("a block is open");
        if len == 0 {
            return self.drop_last_block(slot);
        }
        self.stored.namespace.change(slot, Change::Resize { len });
        let end = (stamp, narrow(len));
        self.stored.blocks.close(&mut self.nodes, open.id, end, open.first_stamp, holders);
    }
}
