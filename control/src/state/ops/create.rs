//! New directories and files. Each belongs to its maker, and to the group of its parent.

use ringfs_core::{Result, ensure, path};
use ringfs_rpc::name::{Create, Handle, Mkdir, Start};

use super::Context;
use super::reopen::busy;
use crate::state::State;
use crate::state::command::Plan;
use crate::state::profiles::Edit;
use crate::state::sessions::Answer;

/// The owner may always write to and enter a directory that was made on the way to another name.
const PARENT_BITS: u16 = 0o300;

impl State {
    pub(in crate::state) fn mkdir(&mut self, context: &Context, call: &Mkdir) -> Result<()> {
        let Mkdir { ref path, mode, parents } = *call;
        let walk = self.stored.namespace.walk(path)?;
        let Some((missing, name)) = walk.split() else {
            let is_dir = self.stored.namespace.is_dir(walk.slot);
            ensure!(parents && is_dir, AlreadyExists, "{path} already exists");
            return Ok(());
        };
        self.check_parents(path, missing, parents)?;
        let parent = self.make_directories(context, walk.slot, missing, mode | PARENT_BITS);
        self.make_directories(context, parent, name, mode);
        Ok(())
    }

    pub(in crate::state) fn create(
        &mut self,
        context: &Context,
        call: &Create,
        plan: Plan,
    ) -> Result<Answer> {
        let Create { ref path, mode, replication, block_size, .. } = *call;
        let namespace = &self.stored.namespace;
        let walk = namespace.walk(path)?;
        let (parent, name) = if let Some((missing, name)) = walk.split() {
            self.check_parents(path, missing, call.parents)?;
            let mode = namespace.profile(walk.slot).mode | PARENT_BITS;
            (self.make_directories(context, walk.slot, missing, mode), name)
        } else {
            ensure!(!namespace.is_dir(walk.slot), IsADirectory, "{path} is a directory");
            ensure!(call.overwrite, AlreadyExists, "{path} already exists");
            if self.has_live_writer(walk.slot, &plan) {
                return Err(busy(path));
            }
            namespace.check_room()?;
            let parent = namespace.parent(walk.slot);
            (parent, self.discard(walk.slot, path, context.time_ms))
        };

        let (owner, mode) = (Some(context.caller), Some(mode));
        let edit = Edit { owner, group: None, mode, replication, block_size };
        let slot = self.stored.namespace.make(parent, name, &edit, context.time_ms);
        let mut handle = Handle { file: self.stored.namespace.id(slot), lease: 0 };
        let mut block = None;
        if call.start != Start::Closed {
            handle.lease = self.stored.leases.grant(slot, context.ticket.session, None);
            block = (!plan.nodes.is_empty()).then(|| self.open_new_block(slot, plan.nodes));
        }
        let block_size = block_size.expect("prepare fills in the defaults");
        Ok(Answer::Opened { handle, len: 0, block_size, block })
    }

    fn check_parents(&self, path: &str, missing: &str, may_make: bool) -> Result<()> {
        ensure!(may_make || missing.is_empty(), NotFound, "{path}: its parent does not exist");
        self.stored.namespace.check_room()
    }

    /// Makes each of `names` inside the one before it, and gives the last.
    fn make_directories(&mut self, context: &Context, parent: u32, names: &str, mode: u16) -> u32 {
        let edit = Edit { owner: Some(context.caller), mode: Some(mode), ..Edit::default() };
        let namespace = &mut self.stored.namespace;
        path::names(names).fold(parent, |at, name| namespace.make(at, name, &edit, context.time_ms))
    }
}
