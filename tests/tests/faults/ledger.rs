//! The tree and the files of one round, with their histories.

use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ringfs_client::{Client, Error, ErrorKind, Result};

use crate::file::{self, File, Turn};
use crate::history::{self, History, Object};
use crate::tree::{self, Tree};

/// Who may use a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Its writer truncates it, so nobody else reads it meanwhile.
    Private,
    /// It has one writer, and any number of readers.
    Published,
    /// Writers take it from each other.
    Contested,
}

pub struct Ledger {
    pub root: String,
    pub tree: History<Tree>,
    files: Mutex<Vec<Arc<Tracked>>>,
}

pub struct Tracked {
    pub path: String,
    pub seed: u64,
    pub sharing: Sharing,
    pub history: History<File>,
    turns: AtomicU32,
}

impl Ledger {
    pub fn new(root: String) -> Self {
        Self { root, tree: History::default(), files: Mutex::default() }
    }

    pub fn tree_root(&self) -> String {
        format!("{}/tree", self.root)
    }

    pub async fn call(&self, client: &Client, who: u32, call: tree::Call) -> Result<tree::Reply> {
        let pending = self.tree.begin(who, call.clone());
        let reply = call.send(client, &self.tree_root()).await?;
        pending.answer(reply.clone());
        Ok(reply)
    }

    /// Names a file that does not exist yet.
    pub fn add_file(&self, seed: u64, sharing: Sharing) -> Arc<Tracked> {
        let mut files = self.files.lock().unwrap();
        let path = format!("{}/file-{}", self.root, files.len());
        let (history, turns) = Default::default();
        let file = Arc::new(Tracked { path, seed, sharing, history, turns });
        files.push(file.clone());
        file
    }

    pub fn files(&self) -> Vec<Arc<Tracked>> {
        self.files.lock().unwrap().clone()
    }

    /// Checks every history. A bad one is drawn into `dir`.
    pub fn check(&self, dir: &Path) -> Result<(), String> {
        fn check<O: Object>(name: &str, history: &History<O>, dir: &Path) -> Result<(), String> {
            let picture = dir.join("history.html");
            history::check(&history.events(), Some(&picture)).map_err(|it| format!("{name}: {it}"))
        }
        check(&self.tree_root(), &self.tree, dir)?;
        self.files().iter().try_for_each(|file| check(&file.path, &file.history, dir))
    }

    /// All calls, and those without a reply.
    pub fn count(&self) -> (usize, usize) {
        let files = self.files();
        let counts = files.iter().map(|file| file.history.count());
        counts.fold(self.tree.count(), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }

    /// Every event, one a line.
    pub fn text(&self) -> String {
        fn write<O: Object>(text: &mut String, name: &str, history: &History<O>) {
            history.events().iter().for_each(|event| writeln!(text, "{name} {event}").unwrap());
        }
        let mut text = String::new();
        write(&mut text, &self.tree_root(), &self.tree);
        self.files().iter().for_each(|file| write(&mut text, &file.path, &file.history));
        text
    }
}

impl Tracked {
    /// `None` when the file has had all the turns that a byte can name.
    pub fn next_turn(&self) -> Option<Turn> {
        self.turns.fetch_add(1, Relaxed).try_into().ok()
    }

    pub fn has_turns(&self) -> bool {
        self.turns.load(Relaxed) <= Turn::MAX.into()
    }

    /// Records a call, and gives what it gave, or `None` if the file does not exist.
    pub async fn record<T>(
        &self,
        who: u32,
        call: file::Call,
        work: impl Future<Output = Result<T>>,
        reply: impl FnOnce(&T) -> file::Reply,
    ) -> Result<Option<T>> {
        let pending = self.history.begin(who, call);
        let outcome = match work.await {
            Err(error) if error.kind == ErrorKind::NotFound => None,
            outcome => Some(outcome?),
        };
        pending.answer(outcome.as_ref().map_or(file::Reply::NotFound, reply));
        Ok(outcome)
    }

    /// Like [`record`](Self::record), for a call that gives nothing.
    pub async fn change(
        &self,
        who: u32,
        call: file::Call,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.record(who, call, work, |()| file::Reply::Done).await.map(drop)
    }

    /// Reads up to `most` bytes from the end.
    pub async fn read(&self, client: &Client, who: u32, most: u64) -> Result<()> {
        let read = async {
            let mut reader = client.open(&self.path).await?;
            let (len, is_open) = (reader.len(), reader.attributes().is_open);
            let start = len.saturating_sub(most);
            reader.seek(start);
            // `NotFound` from here on is about bytes that a recovery has cut off, not the file.
            let bytes = reader.read_to_end().await.map_err(|error| match error.kind {
                ErrorKind::NotFound if is_open => Error { kind: ErrorKind::NoReplicas, ..error },
                _ => error,
            })?;
            assert_eq!(start + bytes.len() as u64, len, "a read of {} is short", self.path);
            Ok(file::Reply::Bytes { is_open, len, runs: file::decode(self.seed, start, &bytes) })
        };
        self.record(who, file::Call::Read, read, Clone::clone).await.map(drop)
    }

    pub async fn recover(&self, client: &Client, who: u32) -> Result<()> {
        self.change(who, file::Call::Recover, client.recover_lease(&self.path)).await
    }
}
