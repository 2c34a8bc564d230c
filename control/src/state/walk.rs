//! From a path to an inode, and back.

use foldhash::{HashMap, HashSet};
use ringfs_core::{Result, error, path};

use super::namespace::{Namespace, ROOT};

/// How far a path leads.
pub struct Walk<'a> {
    pub path: &'a str,
    /// The last inode on the path that exists. It may be a file that the path goes on below.
    pub slot: u32,
    /// The rest of the path, which is empty if all of it exists.
    pub missing: &'a str,
}

impl<'a> Walk<'a> {
    /// For an inode that was named by its id.
    pub fn at(slot: u32) -> Self {
        Self { path: "the file", slot, missing: "" }
    }

    /// The inode that the whole path names.
    pub fn inode(&self) -> Option<u32> {
        self.missing.is_empty().then_some(self.slot)
    }

    pub fn found(&self) -> Result<u32> {
        self.inode().ok_or_else(|| error!(NotFound, "{}: no such file or directory", self.path))
    }

    /// The part of the path that exists.
    pub fn existing(&self) -> &'a str {
        self.path[..self.path.len() - self.missing.len()].trim_end_matches('/')
    }

    /// The missing directories, and the last name. `None` if the whole path exists.
    pub fn split(&self) -> Option<(&'a str, &'a str)> {
        let missing = self.missing.trim_end_matches('/');
        (!missing.is_empty()).then(|| missing.rsplit_once('/').unwrap_or(("", missing)))
    }
}

impl Namespace {
    pub fn walk<'a>(&self, path: &'a str) -> Walk<'a> {
        let (mut slot, mut missing) = (ROOT, path.trim_start_matches('/'));
        while !missing.is_empty() {
            let (name, rest) = missing.split_once('/').unwrap_or((missing, ""));
            let Some(child) = self.child(slot, name) else { break };
            (slot, missing) = (child, rest.trim_start_matches('/'));
        }
        Walk { path, slot, missing }
    }

    /// The paths of inodes that have one. An inode does not keep its name, so this reads through
    /// each directory above them, once.
    pub fn paths(&self, slots: &[u32]) -> Vec<String> {
        let below_root = |slot| self.lineage(slot).take_while(|&slot| slot != ROOT);
        let wanted: HashSet<u32> = slots.iter().flat_map(|&slot| below_root(slot)).collect();
        let parents: HashSet<u32> = wanted.iter().map(|&slot| self.parent(slot)).collect();
        let names: HashMap<u32, String> = (parents.into_iter())
            .flat_map(|parent| self.names_in(parent, |slot| wanted.contains(&slot)))
            .collect();
        let path = |&slot: &u32| {
            let mut names: Vec<&str> = below_root(slot).map(|slot| &*names[&slot]).collect();
            names.reverse();
            format!("/{}", names.join("/"))
        };
        slots.iter().map(path).collect()
    }

    pub fn path(&self, slot: u32) -> String {
        self.paths(&[slot]).remove(0)
    }

    /// As [`Self::path`], but quick for an inode that `walk` has passed.
    pub fn path_near(&self, walk: &Walk, slot: u32) -> String {
        let mut path = Some(walk.existing()).filter(|path| path.starts_with('/'));
        for passed in self.lineage(walk.slot) {
            match path {
                Some(path) if passed == slot => return path.into(),
                _ => path = path.and_then(path::split).map(|(parent, _)| parent),
            }
        }
        self.path(slot)
    }
}
