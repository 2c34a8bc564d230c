//! As in POSIX, `to` is the new name itself. HDFS's older call moves into a directory instead.

use ringfs_core::{Result, ensure};
use ringfs_rpc::name::Rename;

use super::Context;
use super::delete::last_name;
use crate::state::State;
use crate::state::namespace::{Change, ROOT};

impl State {
    pub(in crate::state) fn rename(&mut self, context: &Context, call: &Rename) -> Result<()> {
        let (Rename { from, to, overwrite }, time_ms) = (call, context.time_ms);
        let namespace = &self.stored.namespace;
        let source = namespace.resolve(from)?;
        ensure!(source != ROOT, InvalidArgument, "the root cannot be renamed");
        let walk = namespace.walk(to)?;
        let missing = walk.split();
        if missing.is_none() {
            ensure!(*overwrite, AlreadyExists, "{to} already exists");
            if walk.slot == source {
                return Ok(());
            }
        }
        let is_inside = namespace.is_within(walk.slot, source);
        ensure!(!is_inside, InvalidArgument, "{from} cannot move into itself, to {to}");

        let (parent, name) = if let Some((directories, name)) = missing {
            ensure!(directories.is_empty(), NotFound, "{to}: its parent does not exist");
            (walk.slot, name)
        } else {
            let (moves_dir, replaces_dir) = (namespace.is_dir(source), namespace.is_dir(walk.slot));
            ensure!(moves_dir || !replaces_dir, IsADirectory, "{to} is a directory");
            ensure!(replaces_dir || !moves_dir, NotADirectory, "{to} is not a directory");
            let is_empty = namespace.children(walk.slot) == 0;
            ensure!(is_empty, NotEmpty, "{to} is a directory that is not empty");
            let parent = namespace.parent(walk.slot);
            (parent, self.discard(walk.slot, to, time_ms))
        };
        self.stored.namespace.change(source, Change::Unlink { name: last_name(from), time_ms });
        self.stored.namespace.change(source, Change::Link { parent, name, time_ms });
        Ok(())
    }
}
