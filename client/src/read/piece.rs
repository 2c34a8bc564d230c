//! Verified bytes, in the buffer that they arrived in.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use ringfs_core::{CellFormat, Result, ensure};
use ringfs_rpc::data::{Cells, Read};

/// A run of a file's bytes that has passed its checksums, still in the buffer that the socket
/// filled. Checksums may lie between its [`chunks`](Self::chunks). Clones share the buffer.
#[derive(Clone, Default)]
pub struct Piece {
    cells: Bytes,
    format: CellFormat,
    /// Counts from the start of the data in `cells`.
    range: Range<usize>,
    /// `cells` is only their data.
    is_plain: bool,
}

impl Piece {
    /// Checks that a reply holds the intact bytes that `read` asked for.
    pub(super) fn verify(read: &Read, reply: Cells, mut cells: Bytes) -> Result<Self> {
        let Cells { format, offset, len, is_planar } = reply;
        format.check()?;
        ensure!(
            offset <= read.offset && read.offset + u64::from(read.len) <= offset + u64::from(len),
            MissingReplica,
            "the replica gave {len} bytes at offset {offset}, for {} at {}",
            read.len,
            read.offset
        );
        if is_planar {
            let sums = cells.split_to(cells.len().saturating_sub(len as usize));
            ensure!(cells.len() == len as usize, Protocol, "a reply lacks some of its {len} bytes");
            format.verify_planar(read.block, offset, &sums, &cells)?;
        } else {
            format.verify(read.block, offset, len.into(), &cells)?;
        }
        let skip = (read.offset - offset) as usize;
        Ok(Self { cells, format, range: skip..skip + read.len as usize, is_plain: is_planar })
    }

    /// Bytes that are verified already.
    pub(crate) fn plain(bytes: Bytes) -> Self {
        Self { range: 0..bytes.len(), cells: bytes, format: CellFormat::default(), is_plain: true }
    }

    /// A copy of the bytes of `parts`, in order.
    pub(super) fn join(parts: &[Self]) -> Self {
        let mut bytes = Vec::new();
        parts.iter().for_each(|part| part.append_to(&mut bytes));
        Self::plain(bytes.into())
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The bytes in order, in slices that suit a vectored write.
    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        let whole = (self.is_plain && !self.is_empty()).then(|| &self.cells[self.range.clone()]);
        let parted = if self.is_plain { 0..0 } else { self.range.clone() };
        whole.into_iter().chain(self.format.data(&self.cells, parted))
    }

    /// Copies as many leading bytes as fit in `out`, and gives their number.
    pub fn copy_to(&self, out: &mut [u8]) -> usize {
        let count = self.len().min(out.len());
        self.copy(self.range.start, &mut out[..count]);
        count
    }

    fn copy(&self, skip: usize, out: &mut [u8]) {
        match self.is_plain {
            true => out.copy_from_slice(&self.cells[skip..][..out.len()]),
            false => self.format.copy_data(&self.cells, skip, out),
        }
    }

    /// Adds the bytes to the end of `out`.
    pub fn append_to(&self, out: &mut Vec<u8>) {
        out.reserve(self.len());
        self.chunks().for_each(|chunk| out.extend_from_slice(chunk));
    }

    /// Drops the first `count` bytes.
    pub(super) fn advance(&mut self, count: usize) {
        assert!(count <= self.len());
        self.range.start += count;
        if self.is_empty() {
            *self = Self::default();
        }
    }

    /// The format of the replica, and its bytes from the start of the cell that holds the end of
    /// this piece.
    pub(crate) fn tail(&self) -> (CellFormat, Vec<u8>) {
        let start = self.format.cell_floor(self.range.end as u64) as usize;
        let mut tail = vec![0; self.range.end - start];
        self.copy(start, &mut tail);
        (self.format, tail)
    }
}

impl fmt::Debug for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Piece").field("len", &self.len()).finish()
    }
}
