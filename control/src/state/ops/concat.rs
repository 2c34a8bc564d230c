//! Joins closed files. No byte moves, so the blocks of the result vary in length.

use foldhash::HashSet;
use ringfs_core::{Result, ensure};
use ringfs_rpc::name::Concat;

use super::Context;
use crate::state::namespace::Change;
use crate::state::{State, Stored};

impl State {
    pub(in crate::state) fn concat(&mut self, context: &Context, call: &Concat) -> Result<()> {
        let mut seen = HashSet::default();
        let mut resolve = |path: &String| {
            let slot = self.stored.namespace.resolve_file(path)?;
            ensure!(seen.insert(slot), InvalidArgument, "{path} is named twice");
            ensure!(self.stored.leases.get(slot).is_none(), Busy, "{path} is open for writing");
            Ok(slot)
        };
        let target = resolve(&call.target)?;
        let sources = call.sources.iter().map(resolve).collect::<Result<Vec<u32>>>()?;

        let replication = self.stored.namespace.profile(target).replication;
        for (source, path) in sources.into_iter().zip(&call.sources) {
            let Stored { namespace, blocks, .. } = &mut self.stored;
            for extent in namespace.extents(source, 0).collect::<Vec<_>>() {
                let len = blocks.edit(&self.nodes, extent.block, |block, _| {
                    block.replication = replication;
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
}
