//! Owner, group, mode, times and replication.

use ringfs_core::{Result, ensure};
use ringfs_rpc::name::{Changes, SetAttributes};

use super::Context;
use crate::state::access::WRITE;
use crate::state::caller::Who;
use crate::state::namespace::Change;
use crate::state::profiles::Edit;
use crate::state::{State, Stored};

impl State {
    pub(in crate::state) fn set_attributes(
        &mut self,
        context: &Context,
        call: &SetAttributes,
    ) -> Result<()> {
        let Changes { ref owner, ref group, mode, modified_ms, accessed_ms, replication } =
            call.changes;
        let slot = self.check_attributes(context, call)?;
        let Stored { namespace, blocks, .. } = &mut self.stored;
        if let Some(replication) = replication {
            ensure!(
                !namespace.is_dir(slot),
                IsADirectory,
                "{} is a directory, and only files have a replication",
                call.path
            );
            for extent in namespace.extents(slot, 0) {
                blocks
                    .edit(&self.nodes, extent.block, |block, _| block.set_replication(replication));
            }
        }
        let (owner, group) = (owner.as_deref(), group.as_deref());
        let edit = Edit { owner, group, mode, replication, ..Edit::default() };
        namespace.change(slot, Change::Describe(edit));
        namespace.change(slot, Change::Date { modified_ms, accessed_ms });
        Ok(())
    }

    /// The owner may change the mode, and the group to one of its own. Whoever may write may change
    /// the times and the replication.
    fn check_attributes(&self, context: &Context, call: &SetAttributes) -> Result<u32> {
        let (guard, Who { caller, is_super, .. }) = (self.guard(context.who), context.who);
        let (walk, changes, user) = (guard.reach(&call.path)?, &call.changes, caller.user());
        let is_for_owner =
            changes.owner.is_some() || changes.group.is_some() || changes.mode.is_some();
        if is_for_owner {
            guard.check_owner(&walk)?;
        }
        ensure!(
            is_super || changes.owner.as_ref().is_none_or(|owner| owner == user),
            PermissionDenied,
            "Permission denied: user={user} is not the superuser, who alone may change an owner"
        );
        if let Some(group) = changes.group.as_ref().filter(|_| !is_super) {
            ensure!(
                caller.is_in(group),
                PermissionDenied,
                "Permission denied: user={user} is not in the group {group}"
            );
        }
        let has_times = changes.modified_ms.is_some() || changes.accessed_ms.is_some();
        if has_times || changes.replication.is_some() || !is_for_owner {
            guard.check(&walk, WRITE)?;
        }
        guard.found(&walk)
    }
}
