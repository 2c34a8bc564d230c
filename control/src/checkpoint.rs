//! The checkpoint: one file with the image of the state, and the last entry that it includes.
//!
//! A new one is written as a draft, synced, and renamed over the old one. Whoever has the old one
//! open can go on reading it.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use ringfs_core::config::NameNodeConfig;
use ringfs_core::limits::MIB;
use ringfs_core::{Result, error};
use ringfs_server::folder::{At, rename};

use crate::disk::{self, archived};
use crate::log::{EntryId, Members};
use crate::state::{Snapshot, State};

const MAGIC: &[u8; 8] = b"RNGFCKP2";
const NAME: &str = "checkpoint";
const DRAFT_PREFIX: &str = "checkpoint-draft-";
/// A draft is synced in steps, so that a sync of the log never queues behind much of it.
const SYNC_BYTES: usize = 4 * MIB;
/// A checkpoint travels in parts of this size.
const PART_BYTES: usize = MIB;

archived! {
    /// How far a state has applied the log.
    #[derive(Default)]
    pub struct Progress {
        pub last: Option<EntryId>,
        pub members: Members,
        /// The entry that set `members`.
        pub members_entry: Option<EntryId>,
    }
}

/// A whole, durable checkpoint.
#[derive(Clone)]
pub struct Stored {
    pub progress: Progress,
    file: Arc<File>,
    pub len: u64,
    /// A follower could not load it, so a new one is due.
    pub is_suspect: Arc<AtomicBool>,
}

impl Stored {
    /// The offsets at which the parts of the file start.
    pub fn parts(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.len).step_by(PART_BYTES)
    }

    pub fn read_part(&self, offset: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (self.len - offset).min(PART_BYTES as u64) as usize];
        self.file.read_exact_at(&mut bytes, offset).at(Path::new(NAME))?;
        Ok(bytes)
    }
}

/// A checkpoint from another member, read back and ready to replace this member's state.
pub struct Received {
    pub draft: Draft,
    pub progress: Progress,
    pub state: State,
}

/// The checkpoint of one member. Every method but `current` and `close` blocks.
pub struct Checkpoints {
    dir: PathBuf,
    config: NameNodeConfig,
    current: Mutex<Option<Stored>>,
    /// Held from comparing a draft with `current` until it has replaced it.
    publishing: Mutex<()>,
    drafts: AtomicU64,
    closed: Arc<AtomicBool>,
}

impl Checkpoints {
    /// Removes the drafts of an earlier run, and loads the checkpoint if there is one.
    pub fn open(dir: &Path, config: &NameNodeConfig) -> Result<(Self, Option<State>)> {
        for entry in fs::read_dir(dir).at(dir)? {
            let entry = entry.at(dir)?;
            if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
                fs::remove_file(entry.path()).at(&entry.path())?;
            }
        }
        let (current, publishing, drafts, closed) = Default::default();
        let config = config.clone();
        let this = Self { dir: dir.into(), config, current, publishing, drafts, closed };
        let path = this.path();
        if !path.try_exists().at(&path)? {
            return Ok((this, None));
        }
        let (progress, state) = this.load(&path)?;
        this.select(progress)?;
        Ok((this, Some(state)))
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join(NAME)
    }

    pub fn current(&self) -> Option<Stored> {
        self.current.lock().clone()
    }

    /// Makes every draft fail, so that a stop does not wait for one.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub fn draft(&self) -> Result<Draft> {
        let path = self.dir.join(format!("{DRAFT_PREFIX}{}", self.drafts.fetch_add(1, Relaxed)));
        let file = File::create(&path).at(&path)?;
        Ok(Draft { path, file, unsynced: 0, closed: self.closed.clone() })
    }

    pub fn write(&self, progress: Progress, snapshot: Snapshot) -> Result<()> {
        let mut draft = self.draft()?;
        draft.write_all(&disk::header(MAGIC, &progress))?;
        snapshot.write(&mut draft)?;
        self.publish(draft, progress)
    }

    /// Loads a draft that holds the bytes of another member's checkpoint.
    pub fn receive(&self, draft: Draft) -> Result<Received> {
        let (progress, state) = self.load(&draft.path)?;
        Ok(Received { draft, progress, state })
    }

    /// Receives a checkpoint that is open in this process.
    pub fn copy(&self, stored: &Stored) -> Result<Received> {
        let mut draft = self.draft()?;
        for offset in stored.parts() {
            draft.write_all(&stored.read_part(offset)?)?;
        }
        self.receive(draft)
    }

    /// Makes a draft the checkpoint, unless a later one overtook it.
    pub fn publish(&self, draft: Draft, progress: Progress) -> Result<()> {
        draft.file.sync_all().at(&draft.path)?;
        let _publishing = self.publishing.lock();
        if self.current().is_some_and(|current| current.progress.last > progress.last) {
            return Ok(());
        }
        rename(&draft.path, &self.path())?;
        self.select(progress)
    }

    fn select(&self, progress: Progress) -> Result<()> {
        let path = self.path();
        let file = Arc::new(File::open(&path).at(&path)?);
        let len = file.metadata().at(&path)?.len();
        let stored = Stored { progress, file, len, is_suspect: Arc::default() };
        let old = self.current.lock().replace(stored);
        // Closing the old file frees its blocks, which is too slow to do under the lock.
        drop(old);
        Ok(())
    }

    fn load(&self, path: &Path) -> Result<(Progress, State)> {
        let mut input = BufReader::new(File::open(path).at(path)?);
        let progress = disk::read_header(MAGIC, &mut input).at(path)?;
        Ok((progress, State::load(&self.config, input, fastrand::u64(..)).at(path)?))
    }
}

/// A checkpoint that is being written. Dropping it removes the file.
pub struct Draft {
    path: PathBuf,
    file: File,
    unsynced: usize,
    closed: Arc<AtomicBool>,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.closed.load(Relaxed) {
            return Err(error!(Unavailable, "the NameNode is stopping").into());
        }
        let step = &bytes[..bytes.len().min(SYNC_BYTES)];
        self.file.write_all(step).at(&self.path)?;
        self.unsynced += step.len();
        if self.unsynced >= SYNC_BYTES {
            self.file.sync_data().at(&self.path)?;
            self.unsynced = 0;
        }
        Ok(step.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A published draft has no such name any more, and the next start removes any other.
        let _ = fs::remove_file(&self.path);
    }
}
