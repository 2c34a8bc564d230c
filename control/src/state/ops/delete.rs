//! Deletion takes a name away at once, and reclaims what was under it in slices. The slices are
//! commands, so that every member frees the same slots in the same order.

use ringfs_core::{Result, ensure, path};
use ringfs_rpc::name::Delete;

use super::Context;
use crate::state::State;
use crate::state::access::Below;
use crate::state::caller::require;
use crate::state::namespace::{Change, ROOT};

/// The steps that a deletion takes itself. They are enough for most files.
const FIRST_STEPS: usize = 64;
/// The steps of one [`Op::Reclaim`](crate::state::command::Op::Reclaim). The log depends on both.
const SLICE_STEPS: usize = 3072;

impl State {
    pub(in crate::state) fn delete(&mut self, context: &Context, call: &Delete) -> Result<()> {
        let Delete { ref path, recursive } = *call;
        let (who, guard) = (context.who, self.guard(context.who));
        let walk = guard.reach(path)?;
        guard.check_unlink(&walk)?;
        guard.check_below(&walk, Below::Remove)?;
        let slot = walk.found()?;
        // HDFS says that the root has entries before it says that it stays.
        let may_go = recursive || self.stored.namespace.children(slot) == 0;
        let is_native_root = slot == ROOT && !who.is_hadoop();
        ensure!(may_go || is_native_root, NotEmpty, "{path} is a directory that is not empty");
        require!(who, slot != ROOT, InvalidArgument | Refused, "the root cannot be deleted");
        self.discard(slot, path, context.time_ms);
        Ok(())
    }

    /// Deletes the inode at `path`, and gives the name that it had.
    pub(super) fn discard<'a>(&mut self, slot: u32, path: &'a str, time_ms: u64) -> &'a str {
        let name = last_name(path);
        self.stored.namespace.change(slot, Change::Unlink { name, time_ms });
        self.stored.garbage.push(slot);
        self.reclaim(self.stored.garbage.len() - 1, FIRST_STEPS, time_ms);
        name
    }

    pub(in crate::state) fn reclaim_slice(&mut self, time_ms: u64) {
        self.reclaim(0, SLICE_STEPS, time_ms);
        if let Some(leader) = &mut self.leader {
            leader.reclaim_due_ms = 0;
        }
    }

    /// Works on the garbage after the first `keep`. A step frees a block or an inode, or takes an
    /// entry out of a directory.
    fn reclaim(&mut self, keep: usize, steps: usize, time_ms: u64) {
        for _ in 0..steps {
            let Some(&slot) = self.stored.garbage[keep..].last() else { return };
            self.end_lease(slot);
            let namespace = &mut self.stored.namespace;
            let entry = namespace.entries(slot, "").next();
            if let Some((name, child)) = entry {
                namespace.change(child, Change::Unlink { name: &name, time_ms });
                self.stored.garbage.push(child);
            } else if namespace.last_extent(slot).is_some() {
                self.drop_last_block(slot);
            } else {
                namespace.free(slot);
                self.stored.garbage.pop();
            }
        }
    }

    pub(super) fn drop_last_block(&mut self, slot: u32) {
        let last = self.stored.namespace.last_extent(slot).expect("the file has a block");
        self.stored.namespace.change(slot, Change::Pop);
        self.stored.blocks.free(&mut self.nodes, last.block);
    }
}

pub(super) fn last_name(path: &str) -> &str {
    path::split(path).expect("the path is not the root").1
}
