//! A small directory tree: the calls on it, and what they must give.

use std::collections::BTreeMap;

use fastrand::Rng;
use ringfs_client::ErrorKind::{
    self, AlreadyExists, InvalidArgument, IsADirectory, NotADirectory, NotEmpty, NotFound,
};
use ringfs_client::{Attributes, Changes, Client, CreateOptions, Result};

use crate::history::Object;

const REFUSALS: [ErrorKind; 6] =
    [AlreadyExists, InvalidArgument, IsADirectory, NotADirectory, NotEmpty, NotFound];

/// Its random mode tells an entry from the others that have had its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub is_dir: bool,
    pub mode: u16,
}

/// Paths start with a slash below the tree's root, which is the empty path.
#[derive(Clone, Debug)]
pub enum Call {
    Mkdir { path: String, mode: u16 },
    Create { path: String, mode: u16, overwrite: bool },
    Rename { from: String, to: String, overwrite: bool },
    Delete { path: String, recursive: bool },
    Chmod { path: String, mode: u16 },
    Stat(String),
    List(String),
    Count,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done,
    Entry(Entry),
    Listing(Vec<(String, Entry)>),
    Count(u64),
    Refused(ErrorKind),
}

impl Call {
    pub fn random_change(rng: &mut Rng) -> Self {
        let (path, mode, flag) = (random_path(rng), rng.u16(..0o1000), rng.u8(..4) > 0);
        match rng.u8(..12) {
            0..3 => Self::Mkdir { path, mode },
            3..5 => Self::Create { path, mode, overwrite: flag },
            5..8 => Self::Rename { from: path, to: random_path(rng), overwrite: flag },
            8..10 => Self::Delete { path, recursive: flag },
            _ => Self::Chmod { path, mode },
        }
    }

    pub fn random_query(rng: &mut Rng) -> Self {
        match rng.u8(..8) {
            0..3 => Self::List(String::new()),
            3..5 => Self::List(random_path(rng)),
            5..7 => Self::Stat(random_path(rng)),
            _ => Self::Count,
        }
    }

    /// Makes the call on the tree at `root`. After an error, its outcome is unknown.
    pub async fn send(&self, client: &Client, root: &str) -> Result<Reply> {
        let (full, done) = (|path: &str| format!("{root}{path}"), |()| Reply::Done);
        let entry = |it: &Attributes| Entry { is_dir: it.is_dir, mode: it.mode };
        let outcome = match *self {
            Self::Mkdir { ref path, mode } => {
                client.mkdir_with(&full(path), mode, false).await.map(done)
            }
            Self::Create { ref path, mode, overwrite } => {
                let options = CreateOptions { mode, overwrite, parents: false, ..<_>::default() };
                client.create_empty(&full(path), &options).await.map(done)
            }
            Self::Rename { ref from, ref to, overwrite } => {
                client.rename(&full(from), &full(to), overwrite).await.map(done)
            }
            Self::Delete { ref path, recursive } => {
                client.delete(&full(path), recursive).await.map(done)
            }
            Self::Chmod { ref path, mode } => {
                let changes = Changes { mode: Some(mode), ..Changes::default() };
                client.set_attributes(&full(path), changes).await.map(done)
            }
            Self::Stat(ref path) => {
                client.stat(&full(path)).await.map(|it| Reply::Entry(entry(&it.attributes)))
            }
            Self::List(ref path) => client.list(&full(path)).await.map(|entries| {
                let named = |it: ringfs_client::Entry| (it.name, entry(&it.attributes));
                Reply::Listing(entries.into_iter().map(named).collect())
            }),
            Self::Count => {
                client.summarize(root).await.map(|it| Reply::Count(it.files + it.directories - 1))
            }
        };
        match outcome {
            Err(error) if REFUSALS.contains(&error.kind) => Ok(Reply::Refused(error.kind)),
            outcome => outcome,
        }
    }
}

/// One of a few, so that clients get in each other's way.
fn random_path(rng: &mut Rng) -> String {
    let first = rng.char('a'..='c');
    if rng.u8(..3) > 0 { format!("/{first}") } else { format!("/{first}/{}", rng.char('x'..='y')) }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tree(BTreeMap<String, Entry>);

impl Object for Tree {
    type Call = Call;
    type Reply = Reply;

    fn accepts(&mut self, call: &Call, reply: Option<&Reply>) -> bool {
        let expected = self.apply(call).unwrap_or_else(Reply::Refused);
        reply.is_none_or(|reply| *reply == expected)
    }

    fn matters_unanswered(call: &Call) -> bool {
        !matches!(call, Call::Stat(_) | Call::List(_) | Call::Count)
    }

    fn settles(reply: &Reply) -> bool {
        *reply == Reply::Done
    }
}

impl Tree {
    pub fn apply(&mut self, call: &Call) -> Result<Reply, ErrorKind> {
        match *call {
            Call::Mkdir { ref path, mode } => {
                require(self.find_place(path)?.is_none(), AlreadyExists)?;
                self.0.insert(path.clone(), Entry { is_dir: true, mode });
            }
            Call::Create { ref path, mode, overwrite } => {
                if let Some(old) = self.find_place(path)? {
                    require(!old.is_dir, IsADirectory).and(require(overwrite, AlreadyExists))?;
                }
                self.0.insert(path.clone(), Entry { is_dir: false, mode });
            }
            Call::Rename { ref from, ref to, overwrite } => self.rename(from, to, overwrite)?,
            Call::Delete { ref path, recursive } => {
                self.get(path)?;
                require(recursive || self.children(path).is_empty(), NotEmpty)?;
                self.0.retain(|other, _| !is_within(other, path));
            }
            Call::Chmod { ref path, mode } => {
                self.0.insert(path.clone(), Entry { mode, ..self.get(path)? });
            }
            Call::Stat(ref path) => return self.get(path).map(Reply::Entry),
            Call::List(ref path) => {
                require(path.is_empty() || self.get(path)?.is_dir, NotADirectory)?;
                return Ok(Reply::Listing(self.children(path)));
            }
            Call::Count => return Ok(Reply::Count(self.0.len() as u64)),
        }
        Ok(Reply::Done)
    }

    fn rename(&mut self, from: &str, to: &str, overwrite: bool) -> Result<(), ErrorKind> {
        let (source, old) = (self.find(from)?, self.find(to)?);
        let source = source.ok_or(NotFound)?;
        require(old.is_none() || overwrite, AlreadyExists)?;
        if from == to {
            return Ok(());
        }
        require(!is_within(to, from), InvalidArgument)?;
        if let Some(old) = self.find_place(to)? {
            let mismatch = if source.is_dir { NotADirectory } else { IsADirectory };
            require(old.is_dir == source.is_dir, mismatch)?;
            require(self.children(to).is_empty(), NotEmpty)?;
        }
        let moved: Vec<_> = self.0.extract_if(.., |path, _| is_within(path, from)).collect();
        self.0.extend(moved.into_iter().map(|(path, it)| (path.replacen(from, to, 1), it)));
        Ok(())
    }

    fn find(&self, path: &str) -> Result<Option<Entry>, ErrorKind> {
        require(self.0.get(parent(path)).is_none_or(|it| it.is_dir), NotADirectory)?;
        Ok(self.0.get(path).copied())
    }

    /// Like `find`, for a path whose parent must exist.
    fn find_place(&self, path: &str) -> Result<Option<Entry>, ErrorKind> {
        require(parent(path).is_empty() || self.0.contains_key(parent(path)), NotFound)?;
        self.find(path)
    }

    fn get(&self, path: &str) -> Result<Entry, ErrorKind> {
        self.find(path)?.ok_or(NotFound)
    }

    fn children(&self, dir: &str) -> Vec<(String, Entry)> {
        let children = self.0.iter().filter(|(path, _)| parent(path) == dir);
        children.map(|(path, entry)| (path[dir.len() + 1..].into(), *entry)).collect()
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn require(condition: bool, refusal: ErrorKind) -> Result<(), ErrorKind> {
    if condition { Ok(()) } else { Err(refusal) }
}
