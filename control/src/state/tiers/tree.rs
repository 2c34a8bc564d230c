//! A walk over the blocks of a tree, with the policy of each, that can stop anywhere.

use ringfs_core::tiers::Policy;
use ringfs_core::{BlockId, Result, path};
use ringfs_rpc::inspect::Position;

use crate::state::namespace::Namespace;

/// A directory that the walk is in.
struct Level {
    slot: u32,
    /// Of the files in it that have none of their own.
    policy: Option<Policy>,
    /// The name that was reached last.
    after: String,
}

pub struct Tour<'a, E, V> {
    pub namespace: &'a Namespace,
    /// The entries and blocks that it may still reach.
    pub steps: usize,
    /// May refuse a directory, which ends the walk.
    pub enter: E,
    pub visit: V,
}

impl<E: FnMut(u32) -> Result<()>, V: FnMut(BlockId, Option<Policy>)> Tour<'_, E, V> {
    /// Gives where to go on, as a path below `top`, or `None` at the end of the tree.
    pub fn run(mut self, top: u32, after: Option<&Position>) -> Result<Option<Position>> {
        let (namespace, mut levels) = (self.namespace, Vec::new());
        let mut names = path::names(after.map_or("", |after| &after.path));
        let (mut slot, mut policy) = (Some(top), namespace.policy_of_files(top));
        while let Some(directory) = slot.filter(|&slot| namespace.is_dir(slot)) {
            (self.enter)(directory)?;
            let name = names.next().unwrap_or("");
            levels.push(Level { slot: directory, policy, after: name.into() });
            slot = namespace.child(directory, name);
            policy = slot.and_then(|slot| namespace.binding_policy(slot)).or(policy);
        }
        let from = after.map_or(Some(0), |after| after.offset);
        let mut offset = slot.zip(from).and_then(|(file, from)| self.file(file, policy, from));
        while offset.is_none() && self.steps > 0 {
            let Some(level) = levels.last_mut() else { break };
            let Some((name, child)) = namespace.entries(level.slot, &level.after).next() else {
                levels.pop();
                continue;
            };
            self.steps -= 1;
            level.after = name;
            let policy = namespace.binding_policy(child).or(level.policy);
            if namespace.is_dir(child) {
                (self.enter)(child)?;
                levels.push(Level { slot: child, policy, after: String::new() });
            } else {
                offset = self.file(child, policy, 0);
            }
        }
        let path = levels.iter().flat_map(|level| ["/", &level.after]).collect();
        Ok((offset.is_some() || !levels.is_empty()).then_some(Position { path, offset }))
    }

    /// Visits the blocks from the one that holds `from`, and gives where the steps ran out.
    fn file(&mut self, slot: u32, policy: Option<Policy>, from: u64) -> Option<u64> {
        for extent in self.namespace.extents(slot, from) {
            if self.steps == 0 {
                return Some(extent.offset);
            }
            self.steps -= 1;
            (self.visit)(extent.block, policy);
        }
        None
    }
}
