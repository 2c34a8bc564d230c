//! Verified bytes, in the buffer that they arrived in.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use ringfs_core::{CellFormat, Result, ensure};
use ringfs_rpc::data::{Cells, Read};

/// A run of a file's bytes that has passed its checksums, still in the buffer that the socket
/// filled. Checksums lie between its [`chunks`](Self::chunks). Clones share the buffer.
#[derive(Clone, Default)]
pub struct Piece {
    cells: Bytes,
    format: CellFormat,
    /// Counts from the start of the data in `cells`.
    range: Range<usize>,
}

impl Piece {
    /// Checks that a reply holds the intact bytes that `read` asked for.
    pub(super) fn verify(read: &Read, reply: Cells, cells: Bytes) -> Result<Self> {
        let Cells { format, offset, len } = reply;
        format.check()?;
        ensure!(
            offset <= read.offset && read.offset + u64::from(read.len) <= offset + u64::from(len),
            MissingReplica,
            "the replica gave {len} bytes at offset {offset}, for {} at {}",
            read.len,
            read.offset
        );
        format.verify(read.block, offset, len.into(), &cells)?;
        let skip = (read.offset - offset) as usize;
        Ok(Self { cells, format, range: skip..skip + read.len as usize })
    }

    /// A copy of the bytes of `parts`, in order.
    pub(super) fn join(parts: &[Self]) -> Self {
        let (format, mut cells, mut len) = (CellFormat::default(), Vec::new(), 0);
        for chunk in parts.iter().flat_map(Self::chunks) {
            format.extend(&mut cells, len as u64, chunk);
            len += chunk.len();
        }
        cells.resize(format.encoded_len(len as u64) as usize, 0);
        Self { cells: cells.into(), format, range: 0..len }
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The bytes in order, in slices of about 4 KiB that suit a vectored write.
    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.format.data(&self.cells, self.range.clone())
    }

    /// Copies as many leading bytes as fit in `out`, and gives their number.
    pub fn copy_to(&self, out: &mut [u8]) -> usize {
        let count = self.len().min(out.len());
        self.format.copy_data(&self.cells, self.range.start, &mut out[..count]);
        count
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
        self.format.copy_data(&self.cells, start, &mut tail);
        (self.format, tail)
    }
}

impl fmt::Debug for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Piece").field("len", &self.len()).finish()
    }
}
