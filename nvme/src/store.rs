//! One shard's store on one device: reads, changes, and the group commit that they share.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, CellFormat, Replica, Result, ensure, error};

use crate::device::Io;
use crate::frame::Frame;
use crate::layout::{Spans, Stored};
use crate::primer::Primer;
use crate::{Buffer, Device, Note, Notes, Operation, Pool, Shard, Signal, Usage, Volume};

/// A device has failed if one round of its journal outlasts this many calls of `watch`.
const HANG_TICKS: u32 = 60;

/// How far the journal has got, and how far someone needs it to get.
#[derive(Default)]
pub(crate) struct Progress {
    /// The sequence numbers of frames.
    written: Cell<u64>,
    pub synced: Cell<u64>,
    /// The frames that are being written.
    writing: RefCell<Vec<Frame>>,
    /// Counts of rounds. One that starts after `sync_wanted` is set ends with a sync.
    rounds_started: Cell<u64>,
    rounds_ended: Cell<u64>,
    /// The calls of `watch` during this round.
    round_age: Cell<u32>,
    sync_wanted: Cell<bool>,
    write_wanted: Cell<bool>,
    work: Signal,
    advanced: Signal,
}

/// Keeps copies of replicas.
pub trait Observer {
    /// The replica has just changed. Its cells before `from` are as they were.
    fn changed(&self, block: BlockId, from: u64);
}

/// Changes show at once. They outlive the process after [`flush`](Self::flush), and a power loss
/// after [`sync`](Self::sync). The owner must keep [`run`](Self::run) going, and call
/// [`maintain`](Self::maintain) about every second.
pub struct Store {
    pub(crate) io: Io,
    pub(crate) volume: Arc<Volume>,
    pub(crate) shard: RefCell<Shard>,
    pub(crate) progress: Progress,
    /// Each [`View`] holds a clone. Freed space waits until the views before it are gone.
    pub(crate) epoch: RefCell<Rc<()>>,
    pub(crate) view_dropped: Signal,
    observer: OnceCell<Rc<dyn Observer>>,
    pub(crate) upkeep: RefCell<crate::maintain::Upkeep>,
}

impl Store {
    pub fn new(shard: Shard, device: Rc<dyn Device>, pool: Rc<Pool>) -> Rc<Self> {
        let progress = Progress::default();
        progress.written.set(shard.journal.last);
        progress.synced.set(shard.journal.last);
        Rc::new(Self {
            io: Io { device, pool },
            volume: shard.volume.clone(),
            upkeep: RefCell::new(crate::maintain::Upkeep::new(shard.journal.last)),
            shard: RefCell::new(shard),
            progress,
            epoch: RefCell::default(),
            view_dropped: Signal::default(),
            observer: OnceCell::new(),
        })
    }

    /// Tells `observer` of every change from now on, before any other task runs.
    pub fn observe(&self, observer: Rc<dyn Observer>) {
        assert!(self.observer.set(observer).is_ok(), "a store has one observer");
    }

    pub(crate) fn changed(&self, block: BlockId, from: u64) {
        self.observer.get().inspect(|observer| observer.changed(block, from));
    }

    pub fn pool(&self) -> &Rc<Pool> {
        &self.io.pool
    }

    pub fn volume(&self) -> &Arc<Volume> {
        &self.volume
    }

    pub fn class(&self) -> Class {
        self.io.device.class()
    }

    /// Of the whole device.
    pub fn usage(&self) -> Usage {
        self.volume.usage(&self.io)
    }

    /// The number of this shard's replicas.
    pub fn replicas(&self) -> usize {
        self.shard.borrow().index.len()
    }

    /// The sum of their lengths.
    pub fn data_bytes(&self) -> u64 {
        self.shard.borrow().index.data_bytes()
    }

    /// It must be dropped before the store is changed.
    pub fn notes(&self) -> Ref<'_, Notes> {
        Ref::map(self.shard.borrow(), |shard| &shard.notes)
    }

    /// It works on a full device. After an error, the note is only in memory.
    pub fn note(&self, note: Note) -> Result<()> {
        let mut shard = self.shard.borrow_mut();
        shard.notes.add(note);
        self.volume.health()?;
        shard.log_note(note)
    }

    /// The replica as it was last committed. Later changes do not affect the view.
    pub fn view(&self, block: BlockId) -> Option<View<'_>> {
        self.shard.borrow().index.get(block).map(|stored| self.pin(stored))
    }

    /// `stored` must have just come from the index.
    pub(crate) fn pin(&self, stored: Stored) -> View<'_> {
        View { store: self, stored, _epoch: self.epoch.borrow().clone() }
    }

    /// Lists up to `most` replicas from `cursor`, which starts at 0, and gives the next cursor.
    /// A scan misses only replicas that were added meanwhile.
    pub fn scan(&self, cursor: usize, most: usize) -> (Vec<Replica>, Option<usize>) {
        let (index, next) = (&self.shard.borrow().index, cursor + most);
        let replicas = index.scan(cursor..next.min(index.end())).map(|stored| stored.replica);
        (replicas.collect(), (next < index.end()).then_some(next))
    }

    /// Changes the stamp or the state of a replica that exists. It works on a full device.
    pub fn relabel(&self, replica: Replica) -> Result<()> {
        self.volume.health()?;
        self.changed(replica.block, u64::MAX);
        let mut shard = self.shard.borrow_mut();
        let stored = shard.index.get(replica.block).filter(|it| it.replica.len == replica.len);
        let stored = stored.expect("the caller has just seen this replica");
        shard.put(Stored { replica, ..stored }, &[], u64::MAX, &[])
    }

    /// Removes a replica that has no [`Writer`](crate::Writer). It works on a full device. A failed
    /// one only forgets the replica, until it is opened again.
    pub fn delete(&self, block: BlockId) -> Result<()> {
        self.changed(block, 0);
        let mut shard = self.shard.borrow_mut();
        if self.volume.health().is_ok() {
            return shard.delete(block);
        }
        shard.forget(block);
        Ok(())
    }

    /// Waits until all changes so far are written.
    pub async fn flush(&self) -> Result<()> {
        let (progress, last) = (&self.progress, self.shard.borrow().journal.last);
        self.wait(&progress.write_wanted, || progress.written.get() >= last).await
    }

    /// Waits until all changes so far are durable.
    pub async fn sync(&self) -> Result<()> {
        let (progress, last) = (&self.progress, self.shard.borrow().journal.last);
        self.wait(&progress.sync_wanted, || progress.synced.get() >= last).await
    }

    /// Waits until every device write that has finished is durable.
    pub(crate) async fn barrier(&self) -> Result<()> {
        let (progress, started) = (&self.progress, self.progress.rounds_started.get());
        self.wait(&progress.sync_wanted, || progress.rounds_ended.get() > started).await
    }

    async fn wait(&self, wanted: &Cell<bool>, reached: impl Fn() -> bool) -> Result<()> {
        if !reached() {
            wanted.set(true);
            self.progress.work.raise();
            self.progress.advanced.until(|| reached() || self.volume.health().is_err()).await;
        }
        self.volume.health()
    }

    /// Writes and syncs the journal. What arrives during one round shares the next.
    pub async fn run(&self) {
        let (progress, mut primer) = (&self.progress, Primer::default());
        loop {
            progress.work.until(|| progress.write_wanted.get() || progress.sync_wanted.get()).await;
            progress.rounds_started.update(|count| count + 1);
            let (with_flush, with_sync) =
                (progress.write_wanted.take(), progress.sync_wanted.take());
            if self.volume.health().is_ok()
                && let Err(cause) = self.round(&mut primer, with_flush, with_sync).await
            {
                self.volume.fail(cause);
            }
            progress.rounds_ended.update(|count| count + 1);
            progress.round_age.set(0);
            progress.advanced.raise();
        }
    }

    /// Ends the waits for a device that hangs. Call it about every second.
    pub fn watch(&self) {
        let progress = &self.progress;
        if progress.rounds_started > progress.rounds_ended {
            progress.round_age.update(|age| age.saturating_add(1));
            if progress.round_age.get() > HANG_TICKS {
                self.volume.fail("a write has not finished in a minute");
            }
            progress.advanced.raise();
        }
    }

    async fn round(
        &self,
        primer: &mut Primer,
        with_flush: bool,
        with_sync: bool,
    ) -> std::io::Result<()> {
        let (progress, frames) = (&self.progress, self.shard.borrow_mut().journal.take_frames());
        if let Some(last) = frames.last().map(|frame| frame.sequence) {
            let next = self.shard.borrow().journal.next_segment;
            progress.writing.replace(frames);
            primer.prepare(&self.io, next, with_sync).await?;
            let encode = |frame: &Frame| frame.encode(progress.synced.get(), &self.io.pool);
            let write = |frame: &Frame| self.io.start(Operation::Write(frame.at, encode(frame)));
            let writes: Vec<_> = progress.writing.borrow().iter().map(write).collect();
            for write in writes {
                write.await?;
            }
            progress.writing.take();
            progress.written.set(last);
        }
        if with_flush {
            progress.advanced.raise();
        }
        if with_sync {
            self.io.sync().await?;
            progress.synced.set(progress.written.get());
        }
        Ok(())
    }

    fn is_unwritten(&self, spans: &Spans) -> bool {
        let (shard, writing) = (self.shard.borrow(), self.progress.writing.borrow());
        let mut frames = writing.iter().chain(shard.journal.unwritten());
        frames.any(|frame| spans.0.iter().any(|span| frame.span().contains(&span.start)))
    }
}

/// One replica at one moment, whose bytes stay in place while this lives.
pub struct View<'a> {
    store: &'a Store,
    pub(crate) stored: Stored,
    _epoch: Rc<()>,
}

impl View<'_> {
    pub fn replica(&self) -> Replica {
        self.stored.replica
    }

    pub fn format(&self) -> CellFormat {
        self.stored.format
    }

    pub fn store(&self) -> &Store {
        self.store
    }

    /// Whether the replica is still the same, in the same place.
    pub fn is_current(&self) -> bool {
        self.store.shard.borrow().index.get(self.stored.replica.block).as_ref()
            == Some(&self.stored)
    }

    /// The cells of `data`, which starts on a cell, and ends on one or with the replica. They are
    /// not verified, and must fit a buffer of the pool with two pages to spare.
    pub async fn cells(&self, data: Range<u64>) -> Result<Buffer> {
        let format = self.stored.format;
        self.read(format.encoded_len(data.start)..format.encoded_len(data.end)).await
    }

    /// A part of the encoding.
    pub(crate) async fn read(&self, wanted: Range<u64>) -> Result<Buffer> {
        let (store, len) = (self.store, wanted.end - wanted.start);
        let (block, spans) = (self.stored.replica.block, self.stored.locate(wanted));
        ensure!(spans.len() == len, MissingReplica, "block {block} is shorter than the read");
        if store.is_unwritten(&spans) {
            store.flush().await?;
        }
        let failed = |cause| error!(Io, "cannot read {}: {cause}", store.volume.name());
        if let [span] = &spans.0[..] {
            return store.io.read(span.clone()).await.map_err(failed);
        }
        let parts = join_all(spans.0.into_iter().map(|span| store.io.read(span))).await;
        let parts: Vec<Buffer> = parts.into_iter().collect::<Result<_, _>>().map_err(failed)?;
        let parts: Vec<&[u8]> = parts.iter().map(Buffer::as_ref).collect();
        Ok(store.io.pool.pages_of(&parts).slice(0..len as usize))
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        self.store.view_dropped.raise();
    }
}
