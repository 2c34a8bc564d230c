//! The namespace of `docs/semantics.md`, as one map from paths.

use std::collections::BTreeMap;

use ringfs_core::ErrorKind::{self, *};
use ringfs_core::{BlockId, InodeId, path};
use ringfs_rpc::name::*;

pub type Outcome = Result<(), ErrorKind>;

#[derive(Clone)]
pub struct Entry {
    /// Learned when it is first seen.
    pub id: Option<InodeId>,
    pub is_dir: bool,
    pub owner: String,
    pub group: String,
    pub mode: u16,
    pub replication: u8,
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
    pub caller: &'static str,
    pub time_ms: u64,
}

fn require(condition: bool, otherwise: ErrorKind) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn parent(path: &str) -> &str {
    path::split(path).unwrap().0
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
            modified_ms: time_ms,
            accessed_ms: 0,
            blocks: Vec::new(),
            writer: None,
        };
        Self { entries: [("/".into(), root)].into(), caller: "", time_ms }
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

    /// The nearest of `path` and its ancestors that exists.
    fn nearest<'a>(&self, path: &'a str) -> Result<&'a str, ErrorKind> {
        if self.entries.contains_key(path) {
            return Ok(path);
        }
        let found = self.nearest(parent(path))?;
        require(self.entries[found].is_dir, NotADirectory).map(|()| found)
    }

    fn get(&self, path: &str) -> Result<&Entry, ErrorKind> {
        self.nearest(path)?;
        self.entries.get(path).ok_or(NotFound)
    }

    pub fn file(&self, path: &str) -> Result<&Entry, ErrorKind> {
        self.get(path).and_then(|entry| require(!entry.is_dir, IsADirectory).map(|()| entry))
    }

    pub fn closed_file(&self, path: &str) -> Result<&Entry, ErrorKind> {
        self.file(path).and_then(|entry| require(entry.writer.is_none(), Busy).map(|()| entry))
    }

    /// Adds a file, or a directory if `replication` is zero, and the parents that it lacks.
    fn add(&mut self, path: &str, mode: u16, replication: u8, parents_mode: u16) {
        if !self.entries.contains_key(parent(path)) {
            self.add(parent(path), parents_mode & 0o777 | 0o300, 0, parents_mode);
        }
        self.touch(parent(path));
        let entry = Entry {
            id: None,
            is_dir: replication == 0,
            owner: self.caller.into(),
            mode,
            replication,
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
        let nearest = self.nearest(&call.path)?;
        if nearest == call.path {
            return require(call.parents && self.entries[nearest].is_dir, AlreadyExists);
        }
        require(call.parents || nearest == parent(&call.path), NotFound)?;
        self.add(&call.path, call.mode, 0, call.mode);
        Ok(())
    }

    pub fn create(&mut self, call: &Create) -> Outcome {
        let nearest = self.nearest(&call.path)?;
        if nearest == call.path {
            self.file(nearest)?;
            require(call.overwrite, AlreadyExists)?;
            self.closed_file(nearest)?;
        } else {
            require(call.parents || nearest == parent(&call.path), NotFound)?;
        }
        self.add(&call.path, call.mode, call.replication.unwrap_or(3), self.entries[nearest].mode);
        Ok(())
    }

    pub fn delete(&mut self, call: &Delete) -> Outcome {
        self.get(&call.path)?;
        require(call.path != "/", InvalidArgument)?;
        require(call.recursive || self.children(&call.path).is_empty(), NotEmpty)?;
        self.remove(&call.path);
        Ok(())
    }

    pub fn rename(&mut self, Rename { from, to, overwrite }: &Rename) -> Outcome {
        let nearest = self.nearest(from).and(self.nearest(to))?;
        let is_dir = self.get(from)?.is_dir;
        require(from != "/", InvalidArgument)?;
        require(nearest != to || *overwrite, AlreadyExists)?;
        if from == to {
            return Ok(());
        }
        require(!is_within(to, from), InvalidArgument)?;
        if let Some(old) = self.entries.get(to) {
            require(old.is_dir == is_dir, if is_dir { NotADirectory } else { IsADirectory })?;
            require(self.children(to).is_empty(), NotEmpty)?;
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
        require(!self.get(path)?.is_dir || changes.replication.is_none(), IsADirectory)?;
        let entry = self.at(path);
        entry.owner = changes.owner.clone().unwrap_or(entry.owner.clone());
        entry.group = changes.group.clone().unwrap_or(entry.group.clone());
        entry.mode = changes.mode.unwrap_or(entry.mode);
        entry.modified_ms = changes.modified_ms.unwrap_or(entry.modified_ms);
        entry.accessed_ms = changes.accessed_ms.unwrap_or(entry.accessed_ms);
        entry.replication = changes.replication.unwrap_or(entry.replication);
        Ok(())
    }

    pub fn concat(&mut self, Concat { target, sources }: &Concat) -> Outcome {
        self.closed_file(target)?;
        for source in sources {
            require(source != target, InvalidArgument)?;
            self.closed_file(source)?;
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
        let old_len = self.closed_file(path)?.len();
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
