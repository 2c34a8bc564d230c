//! As in POSIX, `to` is the new name itself.

use ringfs_core::{Result, ensure};
use ringfs_rpc::name::Rename;

use super::Context;
use super::delete::last_name;
use crate::state::State;
use crate::state::access::Below;
use crate::state::caller::require;
use crate::state::namespace::{Change, ROOT};

pub struct Renaming<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub overwrite: bool,
    /// It stands for a deletion, and takes the same permissions.
    pub to_trash: bool,
}

impl<'a> From<&'a Rename> for Renaming<'a> {
    fn from(Rename { from, to, overwrite }: &'a Rename) -> Self {
        Self { from, to, overwrite: *overwrite, to_trash: false }
    }
}

impl State {
    pub(in crate::state) fn rename(&mut self, context: &Context, call: &Renaming) -> Result<()> {
        let (&Renaming { from, to, overwrite, to_trash }, time_ms) = (call, context.time_ms);
        let (namespace, who) = (&self.stored.namespace, context.who);
        let guard = self.guard(who);
        let (old, new) = (guard.reach(from)?, guard.reach_new(to)?);
        guard.check_unlink(&old)?;
        if to_trash {
            guard.check_below(&old, Below::Remove)?;
        }
        guard.check_ancestor(&new)?;

        let source = old.found()?;
        require!(who, source != ROOT, InvalidArgument | Refused, "the root cannot be renamed");
        if new.inode() == Some(source) {
            ensure!(overwrite && !who.is_hadoop(), AlreadyExists, "{to} already exists");
            return Ok(());
        }
        // HDFS names the other reasons first.
        let is_taken = new.inode().is_some() && !overwrite;
        ensure!(!is_taken || who.is_hadoop(), AlreadyExists, "{to} already exists");
        let is_outside = !namespace.is_within(new.slot, source);
        require!(
            who,
            is_outside,
            InvalidArgument | Refused,
            "{from} cannot move into itself, to {to}"
        );

        let (parent, name) = if let Some((directories, name)) = new.split() {
            ensure!(directories.is_empty(), NotFound, "{to}: its parent does not exist");
            guard.check_new_names(&new)?;
            (new.slot, name)
        } else {
            let (moves_dir, onto_dir) = (namespace.is_dir(source), namespace.is_dir(new.slot));
            require!(who, moves_dir || !onto_dir, IsADirectory | Refused, "{to} is a directory");
            require!(
                who,
                onto_dir || !moves_dir,
                NotADirectory | Refused,
                "{to} is not a directory"
            );
            ensure!(!is_taken || new.slot == ROOT, AlreadyExists, "{to} already exists");
            let is_empty = namespace.children(new.slot) == 0;
            require!(who, is_empty, NotEmpty | Refused, "{to} is a directory that is not empty");
            let parent = namespace.parent(new.slot);
            (parent, self.discard(new.slot, to, time_ms))
        };
        let old_parent = self.stored.namespace.parent(source);
        self.stored.namespace.change(source, Change::Unlink { name: last_name(from), time_ms });
        self.stored.namespace.change(source, Change::Link { parent, name, time_ms });
        self.relabel_renamed(source, old_parent);
        Ok(())
    }
}
