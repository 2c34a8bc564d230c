//! The calls of Hadoop's writers.
//!
//! They do not say which nodes hold a block. They do write to every node that they were given or
//! have named, and count a byte only when all have acknowledged it. So the open block's chain holds
//! what they report, and nothing waits for the DataNodes' own reports.

use ringfs_core::limits::MAX_REPLICATION;
use ringfs_core::{BlockId, NodeId, Result, ensure, error};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::name::Target;

use super::{Acked, session};
use crate::state::caller::{Protocol, Who};
use crate::state::command::Plan;
use crate::state::leases::OpenBlock;
use crate::state::namespace::Extent;
use crate::state::ops::{Context, check_placed};
use crate::state::placement::{self, Wanted};
use crate::state::sessions::{Answer, Placed};
use crate::state::{Caller, Now, State};

impl State {
    /// Up to `count` more nodes for the open block of a file. They join its chain when the writer
    /// has copied the block to them, and has updated its pipeline.
    #[expect(clippy::too_many_arguments, reason = "they are those of Hadoop's call")]
    pub fn additional_nodes(
        &mut self,
        caller: &Caller,
        client: &str,
        file: &Target,
        existing: &[NodeId],
        exclude: &[NodeId],
        count: u32,
        now: Now,
    ) -> Result<Vec<NodeAddress>> {
        self.check_writable()?;
        let slot = self.held_by(self.who(caller, Protocol::Hadoop), client, file)?;
        let room = usize::from(MAX_REPLICATION).saturating_sub(existing.len());
        let wanted = Wanted {
            replication: room.min(count as usize) as u8,
            block_size: self.stored.namespace.profile(slot).block_size,
            policy: self.stored.namespace.policy(slot),
            writer: None,
            exclude: &[existing, exclude].concat(),
        };
        let nodes = placement::place(&mut self.nodes, &wanted, now.steady_ms, &mut self.rng);
        Ok(nodes.into_iter().filter_map(|(node, _)| self.nodes.address(node)).collect())
    }

    fn written_file(&self, who: Who, file: &Target) -> Result<u32> {
        let (namespace, guard) = (&self.stored.namespace, self.guard(who));
        match file {
            Target::Id(id) => namespace.find(*id).map_err(|it| it.context("File does not exist")),
            Target::Path(path) => guard.found(&guard.reach(&namespace.plain_path(path)?)?),
        }
    }

    /// The slot of a file whose lease the client holds.
    pub(super) fn held_by(&self, who: Who, client: &str, file: &Target) -> Result<u32> {
        let slot = self.written_file(who, file)?;
        ensure!(
            self.stored.leases.get(slot).is_some_and(|lease| lease.is_held_by(client)),
            LeaseLost,
            "{client} has no lease on the file: it was closed, it expired, or another client took it"
        );
        Ok(slot)
    }

    /// The slot of the file to which the client is writing `block`.
    pub(super) fn writing(&self, client: &str, block: BlockId) -> Result<u32> {
        let (leases, namespace) = (&self.stored.leases, &self.stored.namespace);
        let has_it = |&slot: &u32| leases.open_block(slot).is_some_and(|open| open.id == block);
        let slot = leases.held_by(session(client)).find(has_it);
        slot.filter(|&slot| namespace.has_path(slot))
            .ok_or_else(|| error!(LeaseLost, "{client} is not the writer of block {block}"))
    }

    pub(super) fn placed(&self, extent: Extent, chain: Vec<NodeId>) -> Placed {
        let (Extent { offset, block: id }, block) = (extent, self.stored.blocks.get(extent.block));
        Placed { id, stamp: block.stamp, offset, len: block.len.into(), chain }
    }

    /// Closes the block that the writer has finished, and opens another. A repeat gives that again.
    pub(super) fn next_block(
        &mut self,
        slot: u32,
        previous: Option<Acked>,
        exclude: &[NodeId],
        plan: Plan,
    ) -> Result<Placed> {
        match (self.stored.leases.open_block(slot), previous) {
            (Some(open), Some(previous)) if previous.block == open.id => {
                check_placed(&plan, exclude)?;
                self.close_acked(slot, previous)?;
            }
            (Some(open), _) => {
                let last = self.stored.namespace.last_extent(slot).expect("a block is open");
                let placed = self.placed(last, open.chain.clone());
                let is_repeat = placed.len == 0 && self.is_last_closed(slot, previous);
                ensure!(is_repeat, Refused, "block {} must be finished first", open.id);
                return Ok(placed);
            }
            (None, _) => {
                self.check_last_closed(slot, previous)?;
                check_placed(&plan, exclude)?;
            }
        }
        Ok(self.open_new_block(slot, plan))
    }

    pub(super) fn complete_acked(
        &mut self,
        context: &Context,
        client: &str,
        file: &Target,
        last: Option<Acked>,
    ) -> Result<Answer> {
        let slot = self.written_file(context.who, file)?;
        let is_closed = self.stored.leases.get(slot).is_none();
        if is_closed && !self.stored.namespace.is_dir(slot) && self.is_last_closed(slot, last) {
            return Ok(Answer::Done);
        }
        self.held_by(context.who, client, &Target::Id(self.stored.namespace.id(slot)))?;
        let open = self.stored.leases.open_block(slot).map(|open| open.id);
        let described = last.filter(|last| Some(last.block) == open);
        if described.is_none() {
            self.check_last_closed(slot, last)?;
        }
        if let Some(open) = open {
            let flushed = u64::from(self.stored.blocks.get(open).len);
            match described.filter(|last| last.len >= flushed.max(1)) {
                Some(last) => self.close_acked(slot, last)?,
                // The writer's word would drop bytes if there are any, so the DataNodes are asked.
                None => return Ok(self.close_by_recovery(slot, context.time_ms)),
            }
        }
        self.close_file(slot, context.time_ms);
        Ok(Answer::Done)
    }

    /// Records the stamp and the nodes with which a writer goes on. All of them have accepted it.
    pub(super) fn update_pipeline(
        &mut self,
        slot: u32,
        new: Acked,
        nodes: &[NodeId],
    ) -> Result<()> {
        let open = self.stored.leases.open_block(slot).expect("it was found");
        let (id, block) = (open.id, self.stored.blocks.get(open.id));
        let is_repeat = new.stamp == block.stamp && open.chain == nodes;
        ensure!(
            is_repeat || (block.stamp < new.stamp && new.stamp <= open.latest),
            StaleStamp,
            "block {id} has stamp {}, and {} is not a later one that was reserved for it",
            block.stamp,
            new.stamp
        );
        let len = new.len.max(block.len.into());
        self.record_block(slot, new.stamp, len, nodes);
        Ok(())
    }

    pub(super) fn note_flushed(&mut self, slot: u32, len: u64) {
        if let Some(OpenBlock { id, chain, .. }) = self.stored.leases.open_block(slot)
            && let block = self.stored.blocks.get(*id)
            && len > block.len.into()
        {
            self.record_block(slot, block.stamp, len, &chain.clone());
        }
    }

    /// A stamp that was reserved but never recorded has reached no replica that the writer went on
    /// with, so the block closes under the recorded one. It may be longer than the block size.
    fn close_acked(&mut self, slot: u32, Acked { block: id, stamp, len }: Acked) -> Result<()> {
        let block = self.stored.blocks.get(id);
        ensure!(
            stamp == block.stamp,
            StaleStamp,
            "block {id} has stamp {}, not {stamp}",
            block.stamp
        );
        ensure!(len >= block.len.into(), Refused, "block {id} has {} bytes, not {len}", block.len);
        let chain = self.stored.leases.open_block(slot).expect("the block is open").chain.clone();
        self.close_block(slot, stamp, len, &chain);
        Ok(())
    }

    /// Whether `named` is the file's last closed block, or stands for no bytes at all.
    fn is_last_closed(&self, slot: u32, named: Option<Acked>) -> bool {
        let Some(named) = named.filter(|named| named.len > 0) else { return true };
        let namespace = &self.stored.namespace;
        let mut last = namespace.last_extent(slot);
        if self.stored.leases.open_block(slot).is_some() {
            last = last.and_then(|open| namespace.extent_at(slot, open.offset.checked_sub(1)?));
        }
        last.is_some_and(|last| {
            let Placed { id, stamp, len, .. } = self.placed(last, Vec::new());
            named == Acked { block: id, stamp, len }
        })
    }

    fn check_last_closed(&self, slot: u32, named: Option<Acked>) -> Result<()> {
        ensure!(self.is_last_closed(slot, named), Refused, "the file ends with another block");
        Ok(())
    }
}
