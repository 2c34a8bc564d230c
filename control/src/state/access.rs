//! Permission checks, as HDFS makes them. A check of an inode that does not exist passes.

use ringfs_core::limits::MAX_NAME_BYTES;
use ringfs_core::{Error, Result, ensure, error, path};

use super::caller::{Protocol, SUPERGROUP, Who, require};
use super::hadoop::paths;
use super::namespace::{Namespace, ROOT};
use super::walk::Walk;
use super::{Caller, State};

pub const READ: u8 = 4;
pub const WRITE: u8 = 2;
pub const EXECUTE: u8 = 1;
pub const STICKY: u16 = 0o1000;

/// The names that Hadoop's tools give to each set of bits.
const ACCESS_NAMES: [&str; 8] =
    ["NONE", "EXECUTE", "WRITE", "WRITE_EXECUTE", "READ", "READ_EXECUTE", "READ_WRITE", "ALL"];

/// What is done to a whole subtree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Below {
    /// It takes `r-x` on every directory.
    Count,
    /// It takes `rwx` on every directory that has entries, and obeys their sticky bits.
    Remove,
}

/// Judges one caller.
#[derive(Clone, Copy)]
pub struct Guard<'a, 'who> {
    namespace: &'a Namespace,
    who: Who<'who>,
}

impl State {
    pub(super) fn who<'a>(&self, caller: &'a Caller, protocol: Protocol) -> Who<'a> {
        let is_super = caller.user() == self.stored.superuser || caller.is_in(SUPERGROUP);
        Who { caller, is_super, protocol }
    }

    pub(super) fn guard<'who>(&self, who: Who<'who>) -> Guard<'_, 'who> {
        Guard { namespace: &self.stored.namespace, who }
    }

    pub fn check_superuser(&self, caller: &Caller) -> Result<()> {
        ensure!(
            self.who(caller, Protocol::Native).is_super,
            PermissionDenied,
            "Permission denied: user={} is not the superuser, nor in {SUPERGROUP}",
            caller.user()
        );
        Ok(())
    }
}

impl Guard<'_, '_> {
    /// Follows a path as far as it exists. HDFS takes a file on the way for a lack of permission.
    pub fn reach<'p>(self, path: &'p str) -> Result<Walk<'p>> {
        if self.who.is_hadoop() {
            paths::check(path)?;
        }
        let walk = self.namespace.walk(path);
        self.traverse(&walk)?;
        self.check_way(&walk)?;
        Ok(walk)
    }

    /// Follows a path that the call may make.
    pub fn reach_new<'p>(self, path: &'p str) -> Result<Walk<'p>> {
        if self.who.is_hadoop() {
            paths::check_new(path)?;
        }
        Self { who: Who { protocol: Protocol::Native, ..self.who }, ..self }.reach(path)
    }

    /// Refuses a path that goes on below a file.
    pub fn check_way(self, walk: &Walk) -> Result<()> {
        require!(
            self.who,
            walk.missing.is_empty() || self.namespace.is_dir(walk.slot),
            NotADirectory | PermissionDenied,
            "{}: {} is not a directory",
            walk.path,
            walk.existing()
        );
        Ok(())
    }

    /// Checks every directory that the path passes through. The error names the first.
    pub fn traverse(self, walk: &Walk) -> Result<()> {
        if self.who.is_super {
            return Ok(());
        }
        let passed = self.namespace.lineage(walk.slot).skip(usize::from(walk.missing.is_empty()));
        let closed = |&slot: &u32| self.namespace.is_dir(slot) && !self.allows(slot, EXECUTE);
        passed.filter(closed).last().map_or(Ok(()), |slot| Err(self.denial(walk, slot, EXECUTE)))
    }

    /// The inode that a path names. Hadoop's programs look for the words of this error.
    pub fn found(self, walk: &Walk) -> Result<u32> {
        let is_missing = self.who.is_hadoop() && walk.inode().is_none();
        ensure!(!is_missing, NotFound, "File does not exist: {}", walk.path);
        walk.found()
    }

    /// The file that a path names.
    pub fn file(self, walk: &Walk) -> Result<u32> {
        let (slot, path) = (self.found(walk)?, walk.path);
        match (self.namespace.is_dir(slot), self.who.protocol) {
            (false, _) => Ok(slot),
            (true, Protocol::Native) => Err(error!(IsADirectory, "{path} is a directory")),
            (true, Protocol::Hadoop) => Err(error!(NotFound, "Path is not a file: {path}")),
        }
    }

    pub fn check(self, walk: &Walk, bits: u8) -> Result<()> {
        self.check_at(walk, walk.inode(), bits)
    }

    /// Whether the caller may write to the directory that has the name, or would have it.
    pub fn check_parent(self, walk: &Walk) -> Result<()> {
        let is_missing = walk.split().is_some_and(|(directories, _)| !directories.is_empty());
        if is_missing { Ok(()) } else { self.check_ancestor(walk) }
    }

    /// Whether the caller may write to the last directory above the name that exists.
    pub fn check_ancestor(self, walk: &Walk) -> Result<()> {
        let above = self.namespace.lineage(walk.slot).nth(usize::from(walk.missing.is_empty()));
        self.check_at(walk, above, WRITE)
    }

    /// Whether the caller may take the name out of its directory.
    pub fn check_unlink(self, walk: &Walk) -> Result<()> {
        if let Some(slot) = walk.inode().filter(|&slot| slot != ROOT)
            && self.is_sticky(self.namespace.parent(slot))
        {
            self.check_sticky(walk, slot)?;
        }
        self.check_parent(walk)
    }

    pub fn check_owner(self, walk: &Walk) -> Result<()> {
        ensure!(
            self.owns(self.found(walk)?),
            PermissionDenied,
            "Permission denied: user={} is not the owner of inode={}",
            self.who.caller.user(),
            walk.path
        );
        Ok(())
    }

    /// Checks the directories of a subtree. Where all are alike, one stands for the rest.
    pub fn check_below(self, walk: &Walk, what: Below) -> Result<()> {
        let namespace = self.namespace;
        let top = walk.inode().filter(|&slot| !self.who.is_super && namespace.is_dir(slot));
        let mut directories = Vec::from_iter(top);
        while let Some(slot) = directories.pop() {
            match what {
                Below::Count => self.check_at(walk, Some(slot), READ | EXECUTE)?,
                Below::Remove if namespace.children(slot) == 0 => continue,
                Below::Remove => self.check_at(walk, Some(slot), READ | WRITE | EXECUTE)?,
            }
            if what == Below::Remove && self.is_sticky(slot) {
                namespace.slots_in(slot).try_for_each(|child| self.check_sticky(walk, child))?;
            } else if namespace.is_uniform(slot) {
                continue;
            }
            directories.extend(namespace.slots_in(slot).filter(|&child| namespace.is_dir(child)));
        }
        Ok(())
    }

    /// Refuses the names that HDFS does not make. A native path was checked on arrival.
    pub fn check_new_names(self, walk: &Walk) -> Result<()> {
        for (depth, name) in path::names(walk.missing).enumerate().filter(|_| self.who.is_hadoop())
        {
            let is_top = depth == 0 && walk.slot == ROOT;
            let is_reserved = name == ".snapshot" || (is_top && name == ".reserved");
            ensure!(!is_reserved, InvalidArgument, "the name {name:?} is reserved");
            ensure!(
                name.len() <= MAX_NAME_BYTES,
                NameTooLong,
                "the name {name:?} has {} bytes, and the limit is {MAX_NAME_BYTES}",
                name.len()
            );
        }
        Ok(())
    }

    fn owns(self, slot: u32) -> bool {
        self.who.is_super || self.namespace.profile(slot).owner == self.who.caller.user()
    }

    /// Whether the caller may take only its own entries out of a directory.
    fn is_sticky(self, slot: u32) -> bool {
        !self.owns(slot) && self.namespace.profile(slot).mode & STICKY != 0
    }

    fn check_sticky(self, walk: &Walk, slot: u32) -> Result<()> {
        ensure!(
            self.owns(slot),
            PermissionDenied,
            "Permission denied by sticky bit: user={}, path={}, parent={}",
            self.who.caller.user(),
            self.describe(walk, slot),
            self.describe(walk, self.namespace.parent(slot))
        );
        Ok(())
    }

    fn check_at(self, walk: &Walk, slot: Option<u32>, bits: u8) -> Result<()> {
        let denied = slot.filter(|&slot| !self.who.is_super && !self.allows(slot, bits));
        denied.map_or(Ok(()), |slot| Err(self.denial(walk, slot, bits)))
    }

    /// Only the first class that the caller is in counts.
    fn allows(self, slot: u32, bits: u8) -> bool {
        let (profile, caller) = (self.namespace.profile(slot), self.who.caller);
        let shift = match () {
            () if profile.owner == caller.user() => 6,
            () if caller.is_in(profile.group) => 3,
            () => 0,
        };
        (profile.mode >> shift) as u8 & bits == bits
    }

    /// Programs read the fields of this message, so it has the form that HDFS gives it.
    fn denial(self, walk: &Walk, slot: u32, bits: u8) -> Error {
        let (user, access) = (self.who.caller.user(), ACCESS_NAMES[usize::from(bits)]);
        let inode = self.describe(walk, slot);
        error!(PermissionDenied, "Permission denied: user={user}, access={access}, inode={inode}")
    }

    fn describe(self, walk: &Walk, slot: u32) -> String {
        let profile = self.namespace.profile(slot);
        let letter = |(at, letter): (usize, char)| {
            if profile.mode & (0o400 >> at) == 0 { '-' } else { letter }
        };
        let mut mode: String = "rwxrwxrwx".chars().enumerate().map(letter).collect();
        if profile.mode & STICKY != 0 {
            mode.replace_range(8.., if profile.mode & 1 == 0 { "T" } else { "t" });
        }
        let kind = if self.namespace.is_dir(slot) { 'd' } else { '-' };
        let path = self.namespace.path_near(walk, slot);
        format!("\"{path}\":{}:{}:{kind}{mode}", profile.owner, profile.group)
    }
}
