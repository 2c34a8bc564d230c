//! Append and truncate, which open a closed file and maybe one of its blocks.

use ringfs_core::{BlockId, Error, Result, ensure, error};
use ringfs_rpc::name::{Append, Handle, Truncate};

use super::Context;
use super::write::MAX_WRITER_STAMP;
use crate::state::State;
use crate::state::access::WRITE;
use crate::state::apply::Stop;
use crate::state::blocks::Health;
use crate::state::caller::require;
use crate::state::command::Plan;
use crate::state::leases::OpenBlock;
use crate::state::namespace::{Change, narrow};
use crate::state::restore::next_era;
use crate::state::sessions::{Answer, Placed};
use crate::state::walk::Walk;

pub fn busy(path: &str) -> Error {
    error!(Busy, "{path} is open for writing; wait for its writer, or recover its lease")
}

impl State {
    pub(in crate::state) fn append(
        &mut self,
        context: &Context,
        call: &Append,
        plan: Plan,
    ) -> Result<Answer, Stop> {
        let (slot, block) = self.reopen(context, &call.path, true, plan)?;
        let (namespace, lease) = (&self.stored.namespace, self.stored.leases.granted);
        let (len, block_size) = (namespace.len(slot), namespace.profile(slot).block_size);
        let handle = Handle { file: namespace.id(slot), lease };
        Ok(Answer::Opened { handle, len, block_size, block })
    }

    /// Takes the lease of a file. With `continues`, a short last block is opened too, if it can be.
    pub(in crate::state) fn reopen(
        &mut self,
        context: &Context,
        path: &str,
        continues: bool,
        plan: Plan,
    ) -> Result<(u32, Option<Placed>), Stop> {
        let guard = self.guard(context.who);
        let walk = guard.reach(path)?;
        let slot = guard.found(&walk)?;
        let is_file = !self.stored.namespace.is_dir(slot);
        require!(context.who, is_file, IsADirectory | AlreadyExists, "{path} is a directory");
        guard.check(&walk, WRITE)?;
        self.take_over(context, &walk, &plan)?;
        let namespace = &self.stored.namespace;
        let (len, block_size) = (namespace.len(slot), namespace.profile(slot).block_size);
        let (mut open, mut block) = (None, None);
        if let Some(last) = namespace.last_extent(slot).filter(|_| continues)
            && len - last.offset < block_size
            && !self.stored.blocks.head.is_inherited(last.block)
        {
            self.check_plan(&plan, last.block)?;
            let (id, offset, chain) = (last.block, last.offset, plan.nodes);
            let stamp = self.stored.blocks.get(id).stamp;
            if !chain.is_empty() && stamp < MAX_WRITER_STAMP {
                self.stored.blocks.edit(&self.nodes, id, |block, _| block.set_health(Health::Open));
                open = Some(OpenBlock::new(id, stamp, len - offset, chain.clone()));
                block = Some(Placed { id, stamp, offset, len: len - offset, chain });
            }
        }
        self.stored.leases.grant(slot, context.ticket.session, open);
        Ok((slot, block))
    }

    /// The length changes at once. A block that is cut is then recovered at its new length.
    pub(in crate::state) fn truncate(
        &mut self,
        context: &Context,
        call: &Truncate,
        plan: Plan,
    ) -> Result<Answer, Stop> {
        let Truncate { ref path, len } = *call;
        let guard = self.guard(context.who);
        let walk = guard.reach(path)?;
        guard.check(&walk, WRITE)?;
        let slot = guard.file(&walk)?;
        self.take_over(context, &walk, &plan)?;
        let old_len = self.stored.namespace.len(slot);
        ensure!(len <= old_len, InvalidArgument, "{path} has {old_len} bytes, fewer than {len}");
        let extent = self.stored.namespace.extent_at(slot, len).filter(|_| len < old_len);
        let Some(extent) = extent else { return Ok(Answer::Done) };
        let (id, kept) = (extent.block, len - extent.offset);
        if kept > 0 {
            self.check_cuttable(path, id)?;
            self.check_plan(&plan, id)?;
            ensure!(!plan.nodes.is_empty(), NoReplicas, "{path}: no live DataNode has block {id}");
        }

        while self.stored.namespace.last_extent(slot).is_some_and(|last| last.offset >= len) {
            self.drop_last_block(slot);
        }
        self.touch(slot, context.time_ms);
        if kept == 0 {
            return Ok(Answer::Done);
        }
        self.stored.namespace.change(slot, Change::Resize { len: kept });
        self.stored.blocks.edit(&self.nodes, id, |block, _| {
            block.len = narrow(kept);
            block.set_health(Health::Open);
        });
        let stamp = self.stored.blocks.get(id).stamp;
        let mut open = OpenBlock::new(id, stamp, kept, plan.nodes);
        (open.latest, open.is_cut) = (next_era(stamp), true);
        let lease = self.stored.leases.grant(slot, context.ticket.session, Some(open));
        self.revoke(slot, context.time_ms);
        Ok(Answer::Closing(Handle { file: self.stored.namespace.id(slot), lease }))
    }

    /// Whether a writer holds the file, and had renewed its lease when the call was prepared.
    pub(super) fn has_live_writer(&self, slot: u32, plan: &Plan) -> bool {
        let lease = self.stored.leases.get(slot);
        lease.is_some_and(|lease| lease.holder.is_some() && plan.expired_lease != Some(lease.id))
    }

    /// Gets a file closed if its writer is gone.
    pub(super) fn take_over(
        &mut self,
        context: &Context,
        walk: &Walk,
        plan: &Plan,
    ) -> Result<(), Stop> {
        let &Walk { path, slot, .. } = walk;
        if self.has_live_writer(slot, plan) {
            return Err(busy(path).into());
        }
        self.revoke(slot, context.time_ms);
        match self.stored.leases.get(slot) {
            Some(_) => Err(Stop::Wait(self.stored.namespace.id(slot))),
            None => Ok(()),
        }
    }

    fn check_plan(&self, plan: &Plan, block: BlockId) -> Result<(), Stop> {
        let is_current = plan.block == Some((block, self.stored.blocks.get(block).stamp));
        if is_current { Ok(()) } else { Err(Stop::Again) }
    }
}
