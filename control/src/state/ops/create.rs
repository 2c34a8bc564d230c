//! New directories and files. Each belongs to its maker, and to the group of its parent.

use ringfs_core::tiers::Policy;
use ringfs_core::{Result, ensure, path};
use ringfs_rpc::name::{Create, Handle, Mkdir, Start};

use super::Context;
use super::reopen::busy;
use crate::state::State;
use crate::state::access::{STICKY, WRITE};
use crate::state::apply::Stop;
use crate::state::caller::require;
use crate::state::command::Plan;
use crate::state::profiles::Edit;
use crate::state::sessions::Answer;
use crate::state::walk::Walk;

/// The owner may always write to and enter a directory that was made on the way to another name.
fn parent_mode(mode: u16) -> u16 {
    mode & !STICKY | 0o300
}

impl State {
    pub(in crate::state) fn mkdir(&mut self, context: &Context, call: &Mkdir) -> Result<()> {
        let (&Mkdir { ref path, mode, parents }, guard) = (call, self.guard(context.who));
        let walk = guard.reach_new(path)?;
        let Some((missing, name)) = walk.split() else {
            let is_dir = self.stored.namespace.is_dir(walk.slot);
            let accepts = parents || context.who.is_hadoop();
            ensure!(accepts && is_dir, AlreadyExists, "{path} already exists");
            return Ok(());
        };
        guard.check_ancestor(&walk)?;
        self.check_parents(path, missing, parents)?;
        guard.check_new_names(&walk)?;
        let parent = self.make_directories(context, walk.slot, missing, parent_mode(mode));
        self.make_directories(context, parent, name, mode);
        Ok(())
    }

    pub(in crate::state) fn create(
        &mut self,
        context: &Context,
        call: &Create,
        plan: Plan,
    ) -> Result<Answer, Stop> {
        let walk = self.check_create(context, &call.path, call.overwrite, call.parents)?;
        let slot = self.make_file(context, &walk, call, &plan)?;
        let mut handle = Handle { file: self.stored.namespace.id(slot), lease: 0 };
        let mut block = None;
        if call.start != Start::Closed {
            handle.lease = self.stored.leases.grant(slot, context.ticket.session, None);
            block = (!plan.nodes.is_empty()).then(|| self.open_new_block(slot, plan));
        }
        let block_size = call.block_size.expect("prepare fills in the defaults");
        Ok(Answer::Opened { handle, len: 0, block_size, block })
    }

    /// Whether the caller may put a file at `path`.
    pub(in crate::state) fn check_create<'a>(
        &self,
        context: &Context,
        path: &'a str,
        overwrite: bool,
        parents: bool,
    ) -> Result<Walk<'a>> {
        let guard = self.guard(context.who);
        let walk = guard.reach_new(path)?;
        guard.check_ancestor(&walk)?;
        let is_dir = walk.inode().is_some_and(|slot| self.stored.namespace.is_dir(slot));
        require!(context.who, !is_dir, IsADirectory | AlreadyExists, "{path} is a directory");
        if overwrite {
            guard.check(&walk, WRITE)?;
        }
        self.check_parents(path, walk.split().map_or("", |(missing, _)| missing), parents)?;
        Ok(walk)
    }

    /// Makes a closed file at the end of a walk that was checked, with the attributes of `call`.
    pub(in crate::state) fn make_file(
        &mut self,
        context: &Context,
        walk: &Walk,
        call: &Create,
        plan: &Plan,
    ) -> Result<u32, Stop> {
        let (&Create { mode, replication, block_size, overwrite, .. }, path) = (call, walk.path);
        let is_hadoop = context.who.is_hadoop();
        let (parent, name) = if let Some((missing, name)) = walk.split() {
            self.guard(context.who).check_new_names(walk)?;
            let mode = parent_mode(self.stored.namespace.profile(walk.slot).mode);
            (self.make_directories(context, walk.slot, missing, mode), name)
        } else {
            // HDFS replaces a file whoever writes it, and otherwise names its writer first.
            if is_hadoop && !overwrite {
                self.take_over(context, walk, plan)?;
            }
            ensure!(overwrite, AlreadyExists, "{path} already exists");
            if !is_hadoop && self.has_live_writer(walk.slot, plan) {
                return Err(busy(path).into());
            }
            let parent = self.stored.namespace.parent(walk.slot);
            (parent, self.discard(walk.slot, path, context.time_ms))
        };
        let (owner, mode) = (Some(context.who.caller.user()), Some(mode));
        let policy =
            Some(self.stored.namespace.policy(parent).filter(|&it| it == Policy::LazyPersist));
        let edit = Edit { owner, group: None, mode, replication, block_size, policy };
        Ok(self.stored.namespace.make(parent, name, &edit, context.time_ms))
    }

    fn check_parents(&self, path: &str, missing: &str, may_make: bool) -> Result<()> {
        ensure!(may_make || missing.is_empty(), NotFound, "{path}: its parent does not exist");
        self.stored.namespace.check_room()
    }

    /// Makes each of `names` inside the one before it, and gives the last.
    fn make_directories(&mut self, context: &Context, parent: u32, names: &str, mode: u16) -> u32 {
        let edit =
            Edit { owner: Some(context.who.caller.user()), mode: Some(mode), ..Edit::default() };
        let namespace = &mut self.stored.namespace;
        path::names(names).fold(parent, |at, name| namespace.make(at, name, &edit, context.time_ms))
    }
}
