//! The encoding of a block's bytes, which is the same on the wire and on the device.
//!
//! A block is a run of *cells*. A cell is about 4 KiB of data followed by one CRC for each of its
//! chunks; only the last cell may be short. Data and checksums are thus one device read apart from
//! the socket, and a DataNode never rearranges them.
//!
//! Each CRC is XORed with a mask drawn from the block id and the chunk's position, so bytes that
//! belong to another block or another offset fail verification.

use std::ops::Range;

use rkyv::{Archive, Deserialize, Serialize};

use crate::ids::mix;
use crate::limits::{MAX_CHUNK_BYTES, MIN_CHUNK_BYTES};
use crate::{BlockId, Result, crc, ensure};

const CELL_TARGET_BYTES: u32 = 4096;
pub const CRC_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum CrcKind {
    Crc32c,
    Crc32,
}

impl CrcKind {
    #[inline]
    pub fn sum(self, bytes: &[u8]) -> u32 {
        match self {
            Self::Crc32c => crc::crc32c(bytes),
            Self::Crc32 => crc::crc32(bytes),
        }
    }

    /// The CRC of some bytes whose CRC is `sum`, followed by `bytes`.
    pub fn append(self, sum: u32, bytes: &[u8]) -> u32 {
        match self {
            Self::Crc32c => crc::crc32c_append(sum, bytes),
            Self::Crc32 => crc::crc32_append(sum, bytes),
        }
    }
}

/// The checksum parameters that a block's first writer chose.
///
/// In every method, `offset` is a position in the block's data at which a cell starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct CellFormat {
    pub kind: CrcKind,
    pub chunk_bytes: u32,
}

impl Default for CellFormat {
    /// HDFS's default, so that file checksums can be compared with its own.
    fn default() -> Self {
        Self { kind: CrcKind::Crc32c, chunk_bytes: 512 }
    }
}

impl CellFormat {
    /// Must pass before any other method is called on a format that came from a peer.
    pub fn check(self) -> Result<()> {
        ensure!(
            (MIN_CHUNK_BYTES..=MAX_CHUNK_BYTES).contains(&self.chunk_bytes),
            InvalidArgument,
            "a checksum chunk of {} bytes is outside {MIN_CHUNK_BYTES} to {MAX_CHUNK_BYTES}",
            self.chunk_bytes
        );
        Ok(())
    }

    /// The data in a full cell.
    pub fn cell_data(self) -> u64 {
        u64::from((CELL_TARGET_BYTES / self.chunk_bytes).max(1) * self.chunk_bytes)
    }

    /// The start of the cell that holds `position`.
    pub fn cell_floor(self, position: u64) -> u64 {
        position - position % self.cell_data()
    }

    /// The whole cells that cover `range`, in a block of `len` bytes.
    pub fn cover(self, range: Range<u64>, len: u64) -> Range<u64> {
        self.cell_floor(range.start)..range.end.next_multiple_of(self.cell_data()).min(len)
    }

    /// The size of `len` bytes of data with their checksums.
    pub fn encoded_len(self, len: u64) -> u64 {
        len + len.div_ceil(self.chunk_bytes.into()) * CRC_BYTES as u64
    }

    /// The leading part of the encoding of `len` bytes that no append changes: all but the
    /// checksums of a short last cell.
    pub fn stable_len(self, len: u64) -> u64 {
        self.encoded_len(self.cell_floor(len)) + len % self.cell_data()
    }

    /// Adds `data` to `cells`, which holds the [`stable_len`](Self::stable_len) of `len` bytes.
    /// The checksums stay blank until [`seal`](Self::seal).
    pub fn extend(self, cells: &mut Vec<u8>, len: u64, mut data: &[u8]) {
        let full = self.cell_data() as usize;
        let sums = self.encoded_len(full as u64) as usize - full;
        let mut room = full - (len % full as u64) as usize;
        while let Some((piece, rest)) = data.split_at_checked(room) {
            cells.extend_from_slice(piece);
            cells.resize(cells.len() + sums, 0);
            (data, room) = (rest, full);
        }
        cells.extend_from_slice(data);
    }

    /// Computes the checksums of `cells`, which holds `len` bytes of data.
    pub fn seal(self, block: BlockId, offset: u64, len: u64, cells: &mut Vec<u8>) {
        cells.resize(self.encoded_len(len) as usize, 0);
        let mut summer = Summer::new(self, block, offset);
        for cell in cells.chunks_mut(self.cell_bytes()) {
            let (data, sums) = cell.split_at_mut(self.data_in(cell.len()));
            for (chunk, sum) in data.chunks(self.chunk_bytes as usize).zip(sums.as_chunks_mut().0) {
                *sum = summer.next(chunk);
            }
        }
    }

    /// The cells of `data`, ready to send or store.
    pub fn encode(self, block: BlockId, offset: u64, data: &[u8]) -> Vec<u8> {
        let mut cells = Vec::with_capacity(self.encoded_len(data.len() as u64) as usize);
        self.extend(&mut cells, 0, data);
        self.seal(block, offset, data.len() as u64, &mut cells);
        cells
    }

    /// Checks that `cells` encodes `len` bytes of `block` at `offset`.
    pub fn verify(self, block: BlockId, offset: u64, len: u64, cells: &[u8]) -> Result<()> {
        ensure!(
            self.encoded_len(len) == cells.len() as u64 && self.cell_floor(offset) == offset,
            Protocol,
            "{} encoded bytes are not {len} bytes of block {block} at offset {offset}",
            cells.len()
        );
        let mut summer = Summer::new(self, block, offset);
        for cell in cells.chunks(self.cell_bytes()) {
            let (data, sums) = cell.split_at(self.data_in(cell.len()));
            for (chunk, sum) in data.chunks(self.chunk_bytes as usize).zip(sums.as_chunks().0) {
                ensure!(
                    summer.next(chunk) == *sum,
                    Corrupt,
                    "block {block} fails its checksum at offset {}",
                    (summer.chunk - 1) * u64::from(self.chunk_bytes)
                );
            }
        }
        Ok(())
    }

    /// The pieces of data in `range`, which counts from the start of `cells`' data.
    pub fn data(self, cells: &[u8], range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.places(range).map(|place| &cells[place])
    }

    /// Where those pieces lie in the cells.
    pub fn places(self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (full, stride) = (self.cell_data() as usize, self.cell_bytes());
        (range.start / full..range.end.div_ceil(full)).map(move |cell| {
            let from = range.start.saturating_sub(cell * full);
            let to = (range.end - cell * full).min(full);
            cell * stride + from..cell * stride + to
        })
    }

    /// The CRCs of the chunks in `cells`, as their writer computed them.
    pub fn sums(self, block: BlockId, offset: u64, cells: &[u8]) -> impl Iterator<Item = u32> {
        let mut summer = Summer::new(self, block, offset);
        (cells.chunks(self.cell_bytes()))
            .flat_map(move |cell| cell[self.data_in(cell.len())..].as_chunks().0)
            .map(move |stored| u32::from_le_bytes(*stored) ^ summer.next_mask())
    }

    /// Turns the CRCs of consecutive chunks into what a cell holds. The first starts at `position`.
    pub fn masker(self, block: BlockId, position: u64) -> impl FnMut(u32) -> [u8; CRC_BYTES] {
        let mut summer = Summer::new(self, block, position);
        move |sum| (sum ^ summer.next_mask()).to_le_bytes()
    }

    /// Copies the data that starts `skip` bytes into `cells`, and fills `out`.
    pub fn copy_data(self, cells: &[u8], skip: usize, mut out: &mut [u8]) {
        for piece in self.data(cells, skip..skip + out.len()) {
            let (head, rest) = out.split_at_mut(piece.len());
            head.copy_from_slice(piece);
            out = rest;
        }
    }

    /// The size of a full cell.
    pub fn cell_bytes(self) -> usize {
        self.encoded_len(self.cell_data()) as usize
    }

    fn data_in(self, cell_bytes: usize) -> usize {
        cell_bytes - cell_bytes.div_ceil(self.chunk_bytes as usize + CRC_BYTES) * CRC_BYTES
    }
}

/// Gives the stored checksums of consecutive chunks.
struct Summer {
    kind: CrcKind,
    key: u64,
    chunk: u64,
}

impl Summer {
    fn new(format: CellFormat, block: BlockId, offset: u64) -> Self {
        let chunk = offset / u64::from(format.chunk_bytes);
        Self { kind: format.kind, key: mix(block.raw()), chunk }
    }

    #[inline]
    fn next(&mut self, chunk: &[u8]) -> [u8; CRC_BYTES] {
        (self.kind.sum(chunk) ^ self.next_mask()).to_le_bytes()
    }

    #[inline]
    fn next_mask(&mut self) -> u32 {
        self.chunk += 1;
        mix(self.key.wrapping_add(self.chunk - 1)) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn any_range_round_trips_and_any_flip_is_caught() {
        let block = BlockId::new(1, 7);
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let kind = [CrcKind::Crc32c, CrcKind::Crc32][rng.usize(..2)];
            let format = CellFormat { kind, chunk_bytes: [16, 100, 512, 5000][rng.usize(..4)] };
            let data: Vec<u8> = (0..rng.usize(1..20_000)).map(|_| rng.u8(..)).collect();
            let (offset, len) = (format.cell_data() * rng.u64(..9), data.len() as u64);

            let cut = rng.usize(..=data.len());
            let mut cells = format.encode(block, offset, &data[..cut]);
            cells.truncate(format.stable_len(cut as u64) as usize);
            format.extend(&mut cells, cut as u64, &data[cut..]);
            format.seal(block, offset, len, &mut cells);
            assert_eq!(cells, format.encode(block, offset, &data));
            assert_eq!(format.verify(block, offset, len, &cells), Ok(()));

            let mut out = vec![0; rng.usize(..=data.len() - cut)];
            format.copy_data(&cells, cut, &mut out);
            assert_eq!(out, data[cut..cut + out.len()]);

            let fails = |block, offset, cells: &[u8]| {
                format.verify(block, offset, len, cells).unwrap_err().kind == ErrorKind::Corrupt
            };
            assert!(fails(BlockId::new(1, 8), offset, &cells), "another block");
            assert!(fails(block, offset + format.cell_data(), &cells), "another offset");
            let at = rng.usize(..cells.len());
            cells[at] ^= 1 << rng.u8(..8);
            assert!(fails(block, offset, &cells), "a flipped bit");
        }
    }

    #[test]
    fn golden_bytes() {
        let cells = CellFormat::default().encode(BlockId::new(1, 1), 4096, b"ringfs");
        assert_eq!(cells, b"ringfs\xfd\x04\xd2\x33");
    }
}
