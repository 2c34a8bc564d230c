//! Adds bytes to the end of one replica.

use std::collections::VecDeque;
use std::rc::Rc;

use ringfs_core::crc::crc32c;
use ringfs_core::limits::MAX_BLOCK_BYTES;
use ringfs_core::{BlockId, CellFormat, Replica, ReplicaState, Result, Stamp, ensure};

use crate::device::Pending;
use crate::layout::{Proof, Spans, Stored};
use crate::volume::LEAST_EXTENT;
use crate::{Buffer, Operation, PAGE, Store, View};

/// A tail that has been committed in this many pieces is logged again as one.
const MOST_PIECES: usize = 64;
/// Device writes in flight.
const MOST_WRITES: usize = 8;
/// Past this much between two commits, a sync is cheaper than proofs.
const MOST_PROVEN: u64 = 8 << 20;
/// Taken ahead of need.
const MOST_AHEAD: u64 = 272 << 20;

/// What it adds shows in the store only after [`commit`](Self::commit). It must end with
/// [`close`](Self::close), and after an error only that is left. While a block has one that has
/// committed or reopened it, no other may commit.
pub struct Writer {
    store: Rc<Store>,
    block: BlockId,
    format: CellFormat,
    /// The bytes of data.
    len: u64,
    expected_len: u64,
    /// The extents, with room that is not used yet.
    extents: Spans,
    /// How much of `extents` is written or on its way, and how much the index refers to.
    body_len: u64,
    committed_body: u64,
    /// The encoding after the body.
    tail: Vec<u8>,
    /// How much of `tail` equals the start of the tail in the index.
    logged: usize,
    has_new_data: bool,
    /// Whether this writer has added to the body.
    has_new_body: bool,
    /// Of all the body that is not committed, if they are kept.
    proofs: Option<Vec<Proof>>,
    most_proven: u64,
    writes: VecDeque<Pending>,
    /// Where the next commit may outdate what the store's observer has.
    outdates_from: u64,
}

impl Writer {
    /// Starts a replica. It replaces any that the block has in this store, once committed.
    pub fn create(
        store: &Rc<Store>,
        block: BlockId,
        format: CellFormat,
        expected_len: u64,
    ) -> Self {
        Self {
            store: store.clone(),
            block,
            format,
            len: 0,
            expected_len: expected_len.min(MAX_BLOCK_BYTES),
            extents: Spans::default(),
            body_len: 0,
            committed_body: 0,
            tail: Vec::new(),
            logged: 0,
            has_new_data: false,
            has_new_body: false,
            proofs: None,
            most_proven: MOST_PROVEN,
            writes: VecDeque::new(),
            outdates_from: 0,
        }
    }

    /// Goes on from the first `len` bytes of the replica that `view` has just found in `store`.
    pub async fn reopen(store: &Rc<Store>, view: &View<'_>, len: u64) -> Result<Self> {
        let Stored { replica, format, ref body, .. } = view.stored;
        assert!(len <= replica.len);
        let mut writer = Self::create(store, replica.block, format, 0);
        let cell = format.cover(len..len, replica.len);
        let full = format.encoded_len(cell.start);
        let body_len = body.len().min(full / PAGE * PAGE);
        let stored = view.read(body_len..format.encoded_len(cell.end)).await?;
        let (whole, last) = stored.split_at((full - body_len) as usize);
        // New checksums must not bless bytes that have rotted.
        format.verify(replica.block, cell.start, cell.end - cell.start, last)?;
        let last = format.encode(replica.block, cell.start, &last[..(len - cell.start) as usize]);
        (writer.tail, writer.extents) = ([whole, &last].concat(), body.part(0..body_len));
        (writer.len, writer.body_len, writer.committed_body) = (len, body_len, body_len);
        Ok(writer)
    }

    /// The bytes of data, committed or not.
    pub fn end(&self) -> u64 {
        self.len
    }

    pub fn format(&self) -> CellFormat {
        self.format
    }

    /// A packet at `offset` is stored without a copy if its buffer has this much room in front.
    pub fn headroom(format: CellFormat, offset: u64) -> usize {
        (format.encoded_len(offset) % PAGE) as usize
    }

    /// Says that this new writer has all that the node holds of the block, on any device, and only
    /// adds to it. The store's observer may then keep those cells, and take the ones that follow.
    pub fn extend_in_place(&mut self) {
        self.store.changed(self.block, self.format.cell_floor(self.len));
        self.outdates_from = u64::MAX;
    }

    /// Says that what is added next will soon be committed, which then needs no sync.
    pub fn expect_commit(&mut self) {
        if self.body_len == self.committed_body {
            self.proofs.get_or_insert_default();
        }
    }

    /// Makes every commit of up to `bytes` do without a sync. Their proofs must fit a frame.
    pub fn avoid_syncs(&mut self, bytes: u64) {
        self.most_proven = bytes;
        self.expect_commit();
    }

    /// Whether it holds the space to grow to `end` bytes, and to close there.
    pub fn has_room_for(&self, end: u64) -> bool {
        self.format.encoded_len(end) <= self.extents.len()
    }

    /// Adds verified `cells`, which start with the replica's short last cell, if it has one, and
    /// bring it to `end` bytes. Their write is only started.
    pub async fn append(&mut self, end: u64, cells: &mut Buffer) -> Result<()> {
        let (format, block) = (self.format, self.block);
        let offset = format.cell_floor(self.len);
        assert!(end >= self.len && cells.len() as u64 == format.encoded_len(end - offset));
        ensure!(end <= MAX_BLOCK_BYTES, InvalidArgument, "block {block} would exceed 2 GiB");
        let whole = (format.encoded_len(offset) - self.body_len) as usize;
        let short = (self.len - offset) as usize;
        ensure!(
            self.tail[whole..][..short] == cells[..short],
            InvalidArgument,
            "a packet would change bytes that block {block} holds already"
        );
        self.store.volume.health()?;
        let pages = (format.encoded_len(format.cell_floor(end)) / PAGE * PAGE) - self.body_len;
        if pages < LEAST_EXTENT {
            self.tail.truncate(whole);
            self.tail.extend_from_slice(cells);
        } else {
            self.reserve(self.body_len + pages, format.encoded_len(end)).await?;
            let gathered = whole / PAGE as usize * PAGE as usize;
            if gathered > 0 {
                self.write(self.store.io.pool.pages_of(&[&self.tail[..gathered]])).await?;
            }
            let joined = cells.prefixed(&self.tail[gathered..whole], &self.store.io.pool);
            let cut = pages as usize - gathered;
            self.tail = joined[cut..whole - gathered + cells.len()].to_vec();
            self.write(joined.slice(0..cut)).await?;
        }
        (self.len, self.has_new_data) = (end, true);
        Ok(())
    }

    /// Puts all bytes so far in the store, under `stamp` and `state`. It is still for the caller
    /// to flush or sync the store. After `Finalized`, only `close` is left.
    pub async fn commit(&mut self, stamp: Stamp, state: ReplicaState) -> Result<()> {
        let store = self.store.clone();
        // A large replica ends in its own extent, so that it keeps no journal segment alive. So
        // does a small one, where the free space is in holes too short for the journal.
        if state == ReplicaState::Finalized
            && !self.tail.is_empty()
            && (self.has_new_body
                || (self.has_new_data && store.volume.make_room(&store.io).await.is_err()))
        {
            let last = store.io.pool.pages_of(&[&std::mem::take(&mut self.tail)]);
            let end = self.body_len + last.len() as u64;
            self.expected_len = self.len;
            self.reserve(end, end).await?;
            self.write(last).await?;
        }
        self.drain(0).await?;
        if self.body_len > self.committed_body && self.proofs.is_none() {
            store.barrier().await?;
        }
        if self.has_new_data && !self.tail.is_empty() {
            store.volume.make_room(&store.io).await?;
        }
        store.volume.health()?;

        store.changed(self.block, std::mem::replace(&mut self.outdates_from, u64::MAX));
        let mut shard = store.shard.borrow_mut();
        let mut tail = Spans::default();
        if self.logged > 0 {
            let old = shard.index.get(self.block).expect("this writer committed it").tail;
            // A closed replica's tail is one piece, so that it takes one read.
            if !self.has_new_data && old.0.len() == 1 {
                tail = old;
            } else if state != ReplicaState::Finalized && old.0.len() < MOST_PIECES {
                tail = old.part(0..self.logged as u64);
            }
        }
        let more = &self.tail[tail.len() as usize..];
        let replica = Replica { block: self.block, stamp, len: self.len, state };
        let body = self.extents.part(0..self.body_len);
        let stored = Stored { replica, format: self.format, body, tail };
        // A writer that commits once is likely to again.
        let proofs = self.proofs.replace(Vec::new()).unwrap_or_default();
        shard.put(stored, more, self.committed_body, &proofs)?;
        (self.committed_body, self.has_new_data) = (self.body_len, false);
        self.logged = self.format.stable_len(self.len).saturating_sub(self.body_len) as usize;
        Ok(())
    }

    /// Drops what is not committed, and frees its space.
    pub async fn close(mut self) {
        while self.drain(0).await.is_err() {}
        let spare = self.extents.part(self.committed_body..u64::MAX);
        if !spare.0.is_empty() {
            self.store.volume.free(spare.0);
        }
    }

    /// Makes the extents reach `end`, given that the encoding will reach at least `encoded`.
    async fn reserve(&mut self, end: u64, encoded: u64) -> Result<()> {
        while let Some(need) = end.checked_sub(self.extents.len()).filter(|need| *need > 0) {
            let have = self.extents.len();
            let expected = self.format.encoded_len(self.expected_len).next_multiple_of(PAGE);
            // With no usable guess, the replica's room doubles.
            let goal = if expected >= encoded { expected } else { encoded + have };
            let want = (goal.next_multiple_of(PAGE).saturating_sub(have)).min(MOST_AHEAD).max(need);
            let near = self.extents.0.last().map(|last| last.end);
            self.extents.push(self.store.volume.allocate(&self.store.io, near, need, want).await?);
        }
        Ok(())
    }

    async fn write(&mut self, pages: Buffer) -> Result<()> {
        self.drain(MOST_WRITES - 1).await?;
        self.proofs.take_if(|_| self.body_len - self.committed_body > self.most_proven);
        let mut from = 0;
        for span in self.extents.part(self.body_len..self.body_len + pages.len() as u64).0 {
            let to = from + (span.end - span.start) as usize;
            let write = Operation::Write(span.start, pages.clone().slice(from..to));
            self.writes.push_back(self.store.io.start(write));
            if let Some(proofs) = &mut self.proofs {
                proofs.push(Proof { span, crc: crc32c(&pages[from..to]) });
            }
            from = to;
        }
        self.has_new_body = true;
        (self.body_len, self.logged) = (self.body_len + pages.len() as u64, 0);
        Ok(())
    }

    async fn drain(&mut self, keep: usize) -> Result<()> {
        while self.writes.len() > keep {
            let write = self.writes.pop_front().expect("there is one");
            write.await.map_err(|cause| self.store.volume.fail(cause))?;
        }
        Ok(())
    }
}
