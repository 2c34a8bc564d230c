//! The Raft log: checksummed records in segments that are written ahead of use and recycled.
//!
//! Appending changes memory at once. One thread then writes and syncs, and another keeps spare
//! segments ready. Nothing here knows openraft.

mod index;
mod record;
mod recovery;
mod segment;
mod spares;
#[cfg(test)]
mod tests;
mod writer;

use std::fs;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};
use ringfs_core::{Error, Result, error};
use ringfs_server::folder::At;
use tokio::sync::oneshot;

use self::index::{Found, Index};
pub use self::record::{
    Batch, Entry, EntryId, MAX_ENTRY_BYTES, Marks, Member, Members, Payload, Record, Vote,
};
use self::recovery::Recovered;
use self::segment::Segments;
use self::spares::Ring;
use self::writer::Writer;
use crate::disk;

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

/// How much more the log can take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Room {
    Plenty,
    /// It cannot grow, for this reason, and is using its reserve.
    Reserve(Error),
    /// Only the rest of one segment is left, which is kept for elections.
    Exhausted(Error),
}

pub struct Log {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    segments: Segments,
    inner: Mutex<Inner>,
    queued: Condvar,
    ring_changed: Condvar,
}

struct Inner {
    index: Index,
    ring: Ring,
    /// Raft bounds these two: a leader has few batches in flight, and a follower one message.
    queue: Vec<Record>,
    callbacks: Vec<Callback>,
    closing: bool,
    /// Why the writer has stopped. After a failed sync, nothing can be trusted to be on disk.
    stopped: Option<Error>,
}

impl Shared {
    fn new(segments: Segments, index: Index, ring: Ring) -> Self {
        let (queue, callbacks, queued, ring_changed) = Default::default();
        let inner = Inner { index, ring, queue, callbacks, closing: false, stopped: None };
        Self { segments, inner: Mutex::new(inner), queued, ring_changed }
    }

    fn stop(&self, cause: Error) {
        let mut inner = self.inner.lock();
        inner.stopped = Some(cause.clone());
        let callbacks = std::mem::take(&mut inner.callbacks);
        drop(inner);
        callbacks.into_iter().for_each(|callback| callback(Err(cause.clone())));
    }
}

impl Log {
    /// Makes a log that holds `records`, in a new folder.
    pub fn create(dir: &Path, salt: u64, records: impl IntoIterator<Item = Record>) -> Result<()> {
        fs::create_dir(dir).at(dir)?;
        let segments = Segments { dir: dir.into(), salt };
        segments.create(0)?;
        let shared = Shared::new(segments, Index::default(), Ring::new(0, 0, 0));
        Writer::new(&shared, 0, 0, Marks::default())?.write_all(records)
    }

    /// Drops a torn last write. Damage to any other gives `Corrupt`.
    pub fn open(dir: &Path, salt: u64) -> Result<Self> {
        let segments = Segments { dir: dir.into(), salt };
        let Recovered { index, ring, offset } = recovery::recover(&segments)?;
        let (active, marks) = (ring.active, index.marks);
        let shared = Arc::new(Shared::new(segments, index, ring));
        let log = Self { shared, threads: Mutex::default() };
        log.spawn("log-spares", spares::run)?;
        log.spawn("log-writer", move |shared| {
            let outcome = Writer::new(shared, active, offset, marks).and_then(Writer::run);
            shared.stop(outcome.err().unwrap_or_else(closed));
        })?;
        Ok(log)
    }

    fn spawn(&self, name: &str, body: impl FnOnce(&Shared) + Send + 'static) -> Result<()> {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || body(&shared))?;
        self.threads.lock().push(thread);
        Ok(())
    }

    /// Makes records readable at once, and calls `synced` from another thread when they are durable.
    pub fn append(
        &self,
        records: impl IntoIterator<Item = Record>,
        synced: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let mut inner = self.shared.inner.lock();
        if let Some(cause) = inner.stopped.clone() {
            drop(inner);
            return synced(Err(cause));
        }
        for record in records {
            inner.index.apply(&record);
            inner.queue.push(record);
        }
        inner.callbacks.push(Box::new(synced));
        drop(inner);
        self.shared.queued.notify_one();
    }

    /// Appends a record, and waits until it is durable.
    pub async fn write(&self, record: Record) -> Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.append([record], move |outcome| drop(sender.send(outcome)));
        receiver.await.map_err(|_| closed())?
    }

    /// Drops the entries up to `last`, and frees their segments when that is durable. It does not
    /// wait, since Raft does nothing else meanwhile. A failure shows at the next append.
    pub fn purge(&self, last: EntryId) {
        let (record, shared) = (Record::Purge(last), self.shared.clone());
        let mut inner = self.shared.inner.lock();
        inner.index.apply(&record);
        let needed = inner.index.oldest_segment().unwrap_or(inner.ring.active);
        drop(inner);
        self.append([record], move |outcome| {
            if outcome.is_ok() {
                let ring = &mut shared.inner.lock().ring;
                ring.needed = ring.needed.max(needed);
                shared.ring_changed.notify_all();
            }
        });
    }

    /// Notes what is committed. It reaches the disk with a later write.
    pub fn commit(&self, committed: Option<EntryId>) {
        self.shared.inner.lock().index.marks.committed = committed;
    }

    /// The first entries of `range` that fit in `most_bytes`, but at least one if it has any.
    pub async fn read(
        &self,
        range: impl RangeBounds<u64>,
        most_bytes: usize,
    ) -> Result<Vec<Entry>> {
        let found = self.shared.inner.lock().index.find(range, most_bytes);
        let cached = found.iter().all(|found| matches!(found, Found::Cached(_)));
        let shared = self.shared.clone();
        let fetch = move || {
            let mut open = None;
            let entries = found.into_iter().map(|found| match found {
                Found::Cached(entry) => Ok(entry),
                Found::Stored(place) => shared.segments.read(place, &mut open),
            });
            entries.collect()
        };
        if cached { fetch() } else { disk::blocking(fetch).await }
    }

    pub fn marks(&self) -> Marks {
        self.shared.inner.lock().index.marks
    }

    /// The last entry, even if it is purged.
    pub fn last(&self) -> Option<EntryId> {
        self.shared.inner.lock().index.last()
    }

    pub fn room(&self) -> Room {
        let ring = &self.shared.inner.lock().ring;
        let Some(cause) = &ring.shortage else { return Room::Plenty };
        let cause = error!(NoSpace, "the NameNode's log cannot grow: {cause}; free space there");
        if ring.spares() > 0 { Room::Reserve(cause) } else { Room::Exhausted(cause) }
    }

    /// Writes what waits, and stops the threads.
    pub fn close(&self) {
        self.shared.inner.lock().closing = true;
        self.shared.queued.notify_all();
        self.shared.ring_changed.notify_all();
        for thread in self.threads.lock().drain(..) {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.close();
    }
}

fn closed() -> Error {
    error!(Unavailable, "the log is closed")
}
