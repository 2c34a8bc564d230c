//! Joins closed files. No byte moves, so the blocks of the result vary in length.

use foldhash::HashSet;
use ringfs_core::{Result, ensure};
use ringfs_rpc::name::Concat;

use super::Context;
use crate::state::access::{READ, WRITE};
use crate::state::caller::require;
use crate::state::namespace::Change;
use crate::state::walk::Walk;
use crate::state::{State, Stored};

impl State {
    pub(in crate::state) fn concat(&mut self, context: &Context, call: &Concat) -> Result<()> {
        let (target, sources) = self.check_concat(context, call)?;
        let replication = self.stored.namespace.profile(target).replication;
        let policy = self.stored.namespace.policy(target);
        for (source, path) in sources.into_iter().zip(&call.sources) {
            let Stored { namespace, blocks, .. } = &mut self.stored;
            for extent in namespace.extents(source, 0).collect::<Vec<_>>() {
                let len = blocks.edit(&self.nodes, extent.block, |block, _| {
                    block.set_replication(replication);
                    block.set_policy(policy);
                    block.len.into()
                });
                let len = len.expect("the block exists");
                namespace.change(target, Change::Push { block: extent.block, len });
                namespace.change(source, Change::Pop);
            }
            self.discard(source, path, context.time_ms);
        }
        self.touch(target, context.time_ms);
        Ok(())
    }

    /// Gives the slots of the target and of the sources.
    fn check_concat(&self, context: &Context, call: &Concat) -> Result<(u32, Vec<u32>)> {
        let (who, guard) = (context.who, self.guard(context.who));
        let closed_file = |walk: &Walk| -> Result<u32> {
            let (slot, path) = (guard.file(walk)?, walk.path);
            let is_closed = self.stored.leases.get(slot).is_none();
            require!(who, is_closed, Busy | InvalidArgument, "{path} is open for writing");
            Ok(slot)
        };
        let walk = guard.reach(&call.target)?;
        guard.check(&walk, WRITE)?;
        let target = closed_file(&walk)?;

        let source = |path: &String| {
            let walk = guard.reach(path)?;
            guard.check(&walk, READ)?;
            guard.check_unlink(&walk)?;
            let slot = closed_file(&walk)?;
            ensure!(slot != target, InvalidArgument, "{path} is named twice");
            if who.is_hadoop() {
                self.check_alike(target, slot, path)?;
            }
            Ok(slot)
        };
        let sources = call.sources.iter().map(source).collect::<Result<Vec<u32>>>()?;
        let mut seen = HashSet::default();
        for (slot, path) in sources.iter().zip(&call.sources) {
            ensure!(seen.insert(slot), InvalidArgument, "{path} is named twice");
        }
        Ok((target, sources))
    }

    /// HDFS's further rules for a source.
    fn check_alike(&self, target: u32, source: u32, path: &str) -> Result<()> {
        let namespace = &self.stored.namespace;
        let is_beside = namespace.parent(source) == namespace.parent(target);
        ensure!(is_beside, InvalidArgument, "{path} is not in the target's directory");
        ensure!(namespace.len(source) > 0, InvalidArgument, "{path} is empty");
        let fits = namespace.profile(source).block_size <= namespace.profile(target).block_size;
        ensure!(fits, InvalidArgument, "{path} has a larger block size than the target");
        Ok(())
    }
}
