//! The namespace of `docs/semantics.md`, as one map from paths. Every check looks at everything.

use std::collections::BTreeMap;

use ringfs_core::ErrorKind::{self, *};
use ringfs_core::{BlockId, InodeId, path};
use ringfs_rpc::name::*;

use super::cluster::BLOCK;
use crate::state::Caller;

pub type Outcome = Result<(), ErrorKind>;

/// Stands for the answer `false`. No call is refused with this kind.
pub const DECLINED: ErrorKind = WrongPeer;

#[derive(Clone)]
pub struct Entry {
    /// Learned when it is first seen.
    pub id: Option<InodeId>,
    pub is_dir: bool,
    pub owner: String,
    pub group: String,
    pub mode: u16,
    pub replication: u8,
    pub block_size: u64,
    pub modified_ms: u64,
    pub accessed_ms: u64,
    pub blocks: Vec<(BlockId, u64)>,
    pub writer: Option<Handle>,
}

impl Entry {
    pub fn len(&self) -> u64 {
        self.blocks.iter().map(|(_, len)| len).sum()
    }
}

pub struct Model {
    pub entries: BTreeMap<String, Entry>,
    pub caller: Caller,
    pub is_hadoop: bool,
    pub time_ms: u64,
}

fn require(condition: bool, otherwise: ErrorKind) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn parent(path: &str) -> &str {
    path::split(path).unwrap().0
}

/// Turns some refusals into the answer `false`.
fn decline(outcome: Outcome, kinds: &[ErrorKind]) -> Outcome {
    outcome.map_err(|kind| if kinds.contains(&kind) { DECLINED } else { kind })
}

pub fn is_within(path: &str, top: &str) -> bool {
    top == "/" || path.strip_prefix(top).is_some_and(|it| it.is_empty() || it.starts_with('/'))
}

impl Model {
    pub fn new(time_ms: u64) -> Self {
        let root = Entry {
            id: None,
            is_dir: true,
            owner: "root".into(),
            group: "supergroup".into(),
            mode: 0o755,
            replication: 0,
            block_size: 0,
            modified_ms: time_ms,
            accessed_ms: 0,
            blocks: Vec::new(),
            writer: None,
        };
        Self {
            entries: [("/".into(), root)].into(),
            caller: "root".into(),
            is_hadoop: false,
            time_ms,
        }
    }

    pub fn at(&mut self, path: &str) -> &mut Entry {
        self.entries.get_mut(path).unwrap()
    }

    pub fn touch(&mut self, path: &str) {
        self.at(path).modified_ms = self.time_ms;
    }

    pub fn children(&self, of: &str) -> Vec<&str> {
        let all = self.entries.keys().filter_map(|path| path::split(path));
        let mut names: Vec<&str> = all.filter(|it| it.0 == of).map(|it| it.1).collect();
        names.sort_by_key(|name| name.bytes().map(|byte| byte as i8).collect::<Vec<_>>());
        names
    }

    fn either(&self, native: ErrorKind, hadoop: ErrorKind) -> ErrorKind {
        if self.is_hadoop { hadoop } else { native }
    }

    fn is_in(&self, group: &str) -> bool {
        self.caller.groups().any(|own| own == group)
    }

    pub fn is_super(&self) -> bool {
        self.caller.user() == "root" || self.is_in("supergroup")
    }

    fn owns(&self, path: &str) -> bool {
        self.is_super() || self.entries[path].owner == self.caller.user()
    }

    /// Passes if there is nothing at `path`.
    pub fn may(&self, path: &str, bits: u16) -> Outcome {
        let Some(entry) = self.entries.get(path).filter(|_| !self.is_super()) else {
            return Ok(());
        };
        let class = if self.owns(path) {
            0o100
        } else if self.is_in(&entry.group) {
            0o10
        } else {
            1
        };
        require(entry.mode & (bits * class) == bits * class, PermissionDenied)
    }

    /// The nearest of `path` and its ancestors that exists, for a call that may make the rest.
    fn nearest_to_new<'a>(&self, path: &'a str) -> Result<&'a str, ErrorKind> {
        if path == "/" {
            return Ok(path);
        }
        let above = self.nearest_to_new(parent(path))?;
        require(self.entries[above].is_dir, NotADirectory)?;
        self.may(above, 1)?;
        Ok(if self.entries.contains_key(path) { path } else { above })
    }

    fn nearest<'a>(&self, path: &'a str) -> Result<&'a str, ErrorKind> {
        self.nearest_to_new(path).map_err(|kind| self.either(kind, PermissionDenied))
    }

    fn may_add(&self, path: &str) -> Outcome {
        let Some((above, _)) = path::split(path) else { return Ok(()) };
        self.may(self.nearest(above)?, 2)
    }

    fn sticky_allows(&self, path: &str) -> bool {
        self.entries[parent(path)].mode & 0o1000 == 0 || self.owns(parent(path)) || self.owns(path)
    }

    fn may_unlink(&self, path: &str) -> Outcome {
        let Some((above, _)) = path::split(path) else { return Ok(()) };
        require(!self.entries.contains_key(path) || self.sticky_allows(path), PermissionDenied)?;
        self.may(above, 2)
    }

    fn may_empty(&self, top: &str) -> Outcome {
        let mut below = self.entries.keys().filter(|path| *path != top && is_within(path, top));
        below.try_for_each(|path| {
            self.may(parent(path), 7).and(require(self.sticky_allows(path), PermissionDenied))
        })
    }

    pub fn may_count(&self, top: &str) -> Outcome {
        self.get(top)?;
        let mut all = self.entries.iter().filter(|(path, it)| it.is_dir && is_within(path, top));
        all.try_for_each(|(path, _)| self.may(path, 5))
    }

    pub fn get(&self, path: &str) -> Result<&Entry, ErrorKind> {
        self.nearest(path)?;
        self.entries.get(path).ok_or(NotFound)
    }

    pub fn file(&self, path: &str) -> Result<&Entry, ErrorKind> {
        let entry = self.get(path)?;
        require(!entry.is_dir, self.either(IsADirectory, NotFound)).map(|()| entry)
    }

    fn closed_file(&self, path: &str, if_open: ErrorKind) -> Result<&Entry, ErrorKind> {
        self.file(path).and_then(|entry| require(entry.writer.is_none(), if_open).map(|()| entry))
    }

    /// Adds a file, or a directory if `replication` is zero, and the parents that it lacks.
    fn add(
        &mut self,
        path: &str,
        mode: u16,
        (replication, block_size): (u8, u64),
        parents_mode: u16,
    ) {
        if !self.entries.contains_key(parent(path)) {
            self.add(parent(path), parents_mode & 0o777 | 0o300, (0, 0), parents_mode);
        }
        self.touch(parent(path));
        let entry = Entry {
            id: None,
            is_dir: replication == 0,
            owner: self.caller.user().into(),
            mode,
            replication,
            block_size,
            accessed_ms: self.time_ms,
            ..self.entries[parent(path)].clone()
        };
        self.entries.insert(path.into(), entry);
    }

    fn remove(&mut self, top: &str) -> Vec<(String, Entry)> {
        self.touch(parent(top));
        self.entries.extract_if(.., |path, _| is_within(path, top)).collect()
    }

    pub fn mkdir(&mut self, call: &Mkdir) -> Outcome {
        let nearest = self.nearest_to_new(&call.path)?;
        if nearest == call.path {
            let accepts = call.parents || self.is_hadoop;
            return require(accepts && self.entries[nearest].is_dir, AlreadyExists);
        }
        self.may_add(&call.path)?;
        require(call.parents || nearest == parent(&call.path), NotFound)?;
        self.add(&call.path, call.mode, (0, 0), call.mode);
        Ok(())
    }

    pub fn create(&mut self, call: &Create) -> Outcome {
        let nearest = self.nearest_to_new(&call.path)?;
        self.may_add(&call.path)?;
        if nearest == call.path {
            let old = &self.entries[nearest];
            require(!old.is_dir, self.either(IsADirectory, AlreadyExists))?;
            let is_closed = old.writer.is_none();
            require(
                call.overwrite,
                if is_closed { AlreadyExists } else { self.either(AlreadyExists, Busy) },
            )?;
            self.may(nearest, 2)?;
            require(is_closed || self.is_hadoop, Busy)?;
        } else {
            require(call.parents || nearest == parent(&call.path), NotFound)?;
        }
        let shape = (call.replication.unwrap_or(3), call.block_size.unwrap_or(BLOCK));
        self.add(&call.path, call.mode, shape, self.entries[nearest].mode);
        Ok(())
    }

    pub fn append(&self, path: &str) -> Outcome {
        require(!self.get(path)?.is_dir, self.either(IsADirectory, AlreadyExists))?;
        self.may(path, 2)?;
        self.closed_file(path, Busy).map(drop)
    }

    pub fn recover_lease(&mut self, RecoverLease { path }: &RecoverLease) -> Outcome {
        if self.file(path)?.writer.is_some() {
            self.may(path, 2)?;
            self.close(path);
        }
        Ok(())
    }

    pub fn delete(&mut self, Delete { path, recursive }: &Delete) -> Outcome {
        self.nearest(path)?;
        self.may_unlink(path).and(self.may_empty(path))?;
        require(self.entries.contains_key(path), self.either(NotFound, DECLINED))?;
        require(path != "/" || self.is_hadoop, InvalidArgument)?;
        require(*recursive || self.children(path).is_empty(), NotEmpty)?;
        require(path != "/", DECLINED)?;
        self.remove(path);
        Ok(())
    }

    /// Hadoop's older rename.
    pub fn move_to(&mut self, from: &str, to: &str) -> Outcome {
        self.nearest(from).and(self.nearest_to_new(to))?;
        let to = match self.entries.get(to) {
            Some(entry) if entry.is_dir => path::join(to, path::split(from).map_or("-", |it| it.1)),
            _ => to.into(),
        };
        let (is_same, from) = (from == to, from.into());
        match self.rename(&Rename { from, to, overwrite: false }) {
            Err(AlreadyExists) if is_same => Ok(()),
            outcome => decline(outcome, &[NotFound, AlreadyExists, Refused]),
        }
    }

    pub fn trash(&mut self, call: &Rename) -> Outcome {
        self.nearest(&call.from).and(self.nearest_to_new(&call.to))?;
        self.may_empty(&call.from)?;
        self.rename(call)
    }

    pub fn rename(&mut self, Rename { from, to, overwrite }: &Rename) -> Outcome {
        let nearest = self.nearest(from).and(self.nearest_to_new(to))?;
        self.may_unlink(from).and(self.may_add(to))?;
        let (is_dir, old) = (self.get(from)?.is_dir, self.entries.get(to));
        require(from != "/", self.either(InvalidArgument, Refused))?;
        if self.is_hadoop {
            require(from != to, AlreadyExists)?;
            require(!is_within(to, from) && to != "/", Refused)?;
            require(old.is_none_or(|old| old.is_dir == is_dir), Refused)?;
        }
        require(old.is_none() || *overwrite, AlreadyExists)?;
        if from == to {
            return Ok(());
        }
        require(!is_within(to, from), InvalidArgument)?;
        if let Some(old) = old {
            require(old.is_dir == is_dir, if is_dir { NotADirectory } else { IsADirectory })?;
            require(self.children(to).is_empty(), self.either(NotEmpty, Refused))?;
        } else {
            require(nearest == parent(to), NotFound)?;
        }
        self.touch(parent(to));
        for (path, entry) in self.remove(from) {
            self.entries.insert(path.replacen(from, to, 1), entry);
        }
        Ok(())
    }

    pub fn set_attributes(&mut self, SetAttributes { path, changes }: &SetAttributes) -> Outcome {
        let is_dir = self.get(path)?.is_dir;
        let Changes { owner, group, mode, modified_ms, accessed_ms, replication } = changes;
        let is_for_owner = owner.is_some() || group.is_some() || mode.is_some();
        let gives_away = owner.as_ref().is_some_and(|owner| owner != self.caller.user())
            || group.as_ref().is_some_and(|group| !self.is_in(group));
        require(
            self.is_super() || !gives_away && (self.owns(path) || !is_for_owner),
            PermissionDenied,
        )?;
        if !is_for_owner || modified_ms.or(*accessed_ms).is_some() || replication.is_some() {
            self.may(path, 2)?;
        }
        require(!is_dir || replication.is_none(), IsADirectory)?;
        let entry = self.at(path);
        entry.owner = changes.owner.clone().unwrap_or(entry.owner.clone());
        entry.group = changes.group.clone().unwrap_or(entry.group.clone());
        entry.mode = changes.mode.unwrap_or(entry.mode);
        entry.modified_ms = changes.modified_ms.unwrap_or(entry.modified_ms);
        entry.accessed_ms = changes.accessed_ms.unwrap_or(entry.accessed_ms);
        entry.replication = changes.replication.unwrap_or(entry.replication);
        Ok(())
    }

    pub fn set_replication(&mut self, call: &SetAttributes) -> Outcome {
        decline(self.set_attributes(call), &[NotFound, IsADirectory])
    }

    pub fn concat(&mut self, Concat { target, sources }: &Concat) -> Outcome {
        let if_open = self.either(Busy, InvalidArgument);
        self.nearest(target).and(self.may(target, 2))?;
        let block_size = self.closed_file(target, if_open)?.block_size;
        for source in sources {
            self.nearest(source)?;
            self.may(source, 4).and(self.may_unlink(source))?;
            let file = self.closed_file(source, if_open)?;
            let is_alike =
                parent(source) == parent(target) && file.len() > 0 && file.block_size <= block_size;
            require(source != target && (is_alike || !self.is_hadoop), InvalidArgument)?;
        }
        require(
            (1..sources.len()).all(|at| !sources[..at].contains(&sources[at])),
            InvalidArgument,
        )?;
        for source in sources {
            let (_, entry) = self.remove(source).remove(0);
            self.at(target).blocks.extend(entry.blocks);
        }
        self.touch(target);
        Ok(())
    }

    pub fn truncate(&mut self, Truncate { path, len }: &Truncate) -> Outcome {
        self.nearest(path).and(self.may(path, 2))?;
        let old_len = self.closed_file(path, Busy)?.len();
        require(*len <= old_len, InvalidArgument)?;
        if *len < old_len {
            self.touch(path);
        }
        let mut left = *len;
        self.at(path).blocks.retain_mut(|(_, len)| {
            *len = left.min(*len);
            left -= *len;
            *len > 0
        });
        Ok(())
    }

    /// Closes a file, whether its writer does it or a recovery.
    pub fn close(&mut self, path: &str) {
        if self.at(path).writer.take().is_some() {
            self.at(path).blocks.retain(|(_, len)| *len > 0);
            self.touch(path);
        }
    }

    pub fn summary(&self, top: &str) -> Summary {
        let mut sum = Summary::default();
        for (_, entry) in self.entries.iter().filter(|(path, _)| is_within(path, top)) {
            sum.files += u64::from(!entry.is_dir);
            sum.directories += u64::from(entry.is_dir);
            sum.bytes += entry.len();
            sum.replicated_bytes += entry.len() * u64::from(entry.replication);
        }
        sum
    }
}
