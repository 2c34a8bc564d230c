//! The thread that writes and syncs. All records that wait share its next sync.

use std::fs::File;
use std::mem;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ringfs_core::{Result, ensure};
use ringfs_server::folder::At;

use super::Shared;
use super::record::{EntryId, Marks, Record};
use super::segment::{HEADER_BYTES, PAGE_BYTES, Place, SEGMENT_BYTES};
use crate::disk::{self, LENGTH_BYTES};

/// After this long without a record, the last write gets a successor. See `recovery`.
const IDLE: Duration = Duration::from_millis(100);
/// The last page of a segment is kept for `Record::Continue`.
const USABLE_BYTES: usize = SEGMENT_BYTES - PAGE_BYTES;

pub struct Writer<'a> {
    shared: &'a Shared,
    file: File,
    segment: u64,
    /// Of the write that is being built.
    offset: usize,
    write: Vec<u8>,
    places: Vec<(EntryId, Place)>,
    /// As of the records that were added so far.
    marks: Marks,
}

impl<'a> Writer<'a> {
    pub fn new(shared: &'a Shared, segment: u64, offset: usize, marks: Marks) -> Result<Self> {
        let (file, write) = (shared.segments.open(segment)?, vec![0; HEADER_BYTES]);
        Ok(Self { shared, file, segment, offset, write, places: Vec::new(), marks })
    }

    /// Serves the queue until the log closes, or fails.
    pub fn run(mut self) -> Result<()> {
        let (shared, mut has_successor) = (self.shared, false);
        let (mut records, mut callbacks) = (Vec::new(), Vec::new());
        loop {
            let mut inner = shared.inner.lock();
            while inner.callbacks.is_empty() && !inner.closing {
                if has_successor {
                    shared.queued.wait(&mut inner);
                } else if shared.queued.wait_for(&mut inner, IDLE).timed_out() {
                    break;
                }
            }
            if inner.callbacks.is_empty() && has_successor {
                return Ok(());
            }
            mem::swap(&mut records, &mut inner.queue);
            mem::swap(&mut callbacks, &mut inner.callbacks);
            let committed = inner.index.marks.committed;
            drop(inner);

            has_successor = callbacks.is_empty();
            if committed != self.marks.committed {
                records.extend(committed.map(Record::Committed));
            }
            let outcome = self.write_all(records.drain(..));
            callbacks.drain(..).for_each(|callback| callback(outcome.clone()));
            outcome?;
        }
    }

    /// Writes and syncs, over as many segments as it takes.
    pub fn write_all(&mut self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        if self.offset >= USABLE_BYTES {
            self.next_segment()?;
        }
        self.restate();
        for record in records {
            while !self.add(&record, USABLE_BYTES) {
                if self.write.len() > HEADER_BYTES {
                    self.sync()?;
                }
                self.next_segment()?;
                self.restate();
            }
        }
        self.sync()
    }

    /// Starts a segment with the marks, so that it does not depend on the ones before it.
    fn restate(&mut self) {
        if self.offset == 0 {
            self.marks.records().for_each(|record| assert!(self.add(&record, USABLE_BYTES)));
        }
    }

    /// Adds a record to the write, if it then ends by `limit`.
    fn add(&mut self, record: &Record, limit: usize) -> bool {
        let before = self.write.len();
        disk::push(record, &mut self.write);
        if self.offset + self.write.len() > limit {
            self.write.truncate(before);
            return false;
        }
        if let Record::Entry(entry) = record {
            let start = before + LENGTH_BYTES;
            let place = Place::new(self.segment, self.offset + start, &self.write[start..]);
            self.places.push((entry.id, place));
        }
        self.marks.apply(record);
        true
    }

    fn sync(&mut self) -> Result<()> {
        let segments = &self.shared.segments;
        segments.seal(self.segment, self.offset, &mut self.write);
        let written = self.file.write_all_at(&self.write, self.offset as u64);
        if let Err(cause) = written.and_then(|()| self.file.sync_data()) {
            return Err(cause).at(&segments.path(self.segment));
        }
        self.offset += self.write.len();
        self.write.truncate(HEADER_BYTES);
        let mut inner = self.shared.inner.lock();
        self.places.drain(..).for_each(|(id, place)| inner.index.place(id, place));
        if mem::replace(&mut inner.ring.active, self.segment) != self.segment {
            self.shared.ring_changed.notify_all();
        }
        Ok(())
    }

    /// Moves to a spare, and waits for one if the disk is full.
    fn next_segment(&mut self) -> Result<()> {
        let mut inner = self.shared.inner.lock();
        while inner.ring.last == self.segment {
            ensure!(!inner.closing, NoSpace, "the log was closed while it waited for room");
            self.shared.ring_changed.wait(&mut inner);
        }
        drop(inner);
        assert!(self.add(&Record::Continue, SEGMENT_BYTES));
        self.sync()?;
        (self.segment, self.offset) = (self.segment + 1, 0);
        self.file = self.shared.segments.open(self.segment)?;
        Ok(())
    }
}
