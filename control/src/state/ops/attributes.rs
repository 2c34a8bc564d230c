//! Owner, group, mode, times and replication.

use ringfs_core::{Result, ensure};
use ringfs_rpc::name::{Changes, SetAttributes};

use crate::state::namespace::{Change, ROOT};
use crate::state::profiles::Edit;
use crate::state::{State, Stored};

impl State {
    pub(in crate::state) fn set_attributes(&mut self, call: &SetAttributes) -> Result<()> {
        let Stored { namespace, blocks, is_founded, .. } = &mut self.stored;
        let Changes { ref owner, ref group, mode, modified_ms, accessed_ms, replication } =
            call.changes;
        let slot = namespace.resolve(&call.path)?;
        if let Some(replication) = replication {
            ensure!(
                !namespace.is_dir(slot),
                IsADirectory,
                "{} is a directory, and only files have a replication",
                call.path
            );
            for extent in namespace.extents(slot, 0) {
                blocks.edit(&self.nodes, extent.block, |block, _| block.replication = replication);
            }
        }
        *is_founded |= slot == ROOT && owner.is_some();
        let (owner, group) = (owner.as_deref(), group.as_deref());
        let edit = Edit { owner, group, mode, replication, block_size: None };
        namespace.change(slot, Change::Describe(edit));
        namespace.change(slot, Change::Date { modified_ms, accessed_ms });
        Ok(())
    }
}
