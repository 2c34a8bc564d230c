//! Cuts the bytes of a block into packets of cells.

use bytes::Bytes;
use ringfs_core::{BlockId, CellFormat};
use ringfs_rpc::data::Commit;

use crate::buffer::{Buffer, PACKET_DATA_BYTES, SMALLEST_BYTES};

/// Sealed cells, which are kept until the whole chain has acknowledged them.
pub(super) struct Packet {
    pub offset: u64,
    pub len: u32,
    pub commit: Commit,
    pub cells: Bytes,
}

impl Packet {
    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    /// Extends `out`, which holds the block from `start` on, to the end of this packet.
    pub fn unpack(&self, format: CellFormat, start: u64, out: &mut Vec<u8>) {
        let known = (start + out.len() as u64).min(self.end());
        let rest = (known - self.offset) as usize..self.len as usize;
        format.data(&self.cells, rest).for_each(|piece| out.extend_from_slice(piece));
    }

    /// Binds the checksums to another block.
    pub fn reseal(&mut self, format: CellFormat, block: BlockId) {
        let mut cells = Buffer::with_capacity(self.cells.len());
        cells.extend_from_slice(&self.cells);
        format.seal(block, self.offset, self.len.into(), &mut cells);
        self.cells = cells.freeze();
    }
}

/// The packet that is being filled. The user's bytes are copied once, to their place among the
/// checksums.
pub(super) struct Packer {
    format: CellFormat,
    /// Of the packet within the block, at the start of a cell.
    offset: u64,
    len: u64,
    /// The `stable_len` of `len` bytes.
    cells: Buffer,
}

impl Packer {
    /// Continues a block of `block_len` bytes, whose short last cell holds `tail`.
    pub fn new(format: CellFormat, block_len: u64, tail: &[u8]) -> Self {
        let (offset, len) = (format.cell_floor(block_len), tail.len() as u64);
        assert_eq!(offset + len, block_len);
        let mut cells = Buffer::default();
        cells.extend_from_slice(tail);
        Self { format, offset, len, cells }
    }

    /// The length of the block so far.
    pub fn end(&self) -> u64 {
        self.offset + self.len
    }

    /// Takes as much of `data` as the packet has room for, and gives that count.
    pub fn push(&mut self, data: &[u8]) -> usize {
        let most = self.format.cell_floor(PACKET_DATA_BYTES);
        let count = data.len().min((most - self.len) as usize);
        let needed = self.format.encoded_len(self.len + count as u64) as usize;
        if needed > self.cells.capacity() {
            // A small file or record gets a small buffer, and all else a whole packet's.
            let capacity = match needed {
                _ if needed > SMALLEST_BYTES => self.format.encoded_len(most) as usize,
                _ if self.cells.is_empty() => needed,
                _ => needed.next_power_of_two(),
            };
            let mut larger = Buffer::with_capacity(capacity);
            larger.extend_from_slice(&self.cells);
            self.cells = larger;
        }
        self.format.extend(&mut self.cells, self.len, &data[..count]);
        self.len += count as u64;
        count
    }

    /// Ends the packet. A short last cell also starts the next one.
    pub fn seal(&mut self, block: BlockId, commit: Commit) -> Packet {
        let (format, offset, len) = (self.format, self.offset, self.len);
        let mut cells = std::mem::take(&mut self.cells);
        if commit != Commit::Finalize {
            let whole = format.encoded_len(format.cell_floor(len)) as usize;
            *self = Self::new(format, self.end(), &cells[whole..]);
        }
        format.seal(block, offset, len, &mut cells);
        Packet { offset, len: len as u32, commit, cells: cells.freeze() }
    }
}

#[cfg(test)]
mod tests {
    use ringfs_core::limits::MIB;

    use super::*;

    #[test]
    fn packets_carry_every_byte_however_it_is_written_and_flushed() {
        let (block, other) = (BlockId::new(1, 1), BlockId::new(1, 2));
        let mut data = vec![0; 3 * MIB];
        fastrand::Rng::with_seed(0).fill(&mut data);
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let chunk_bytes = [512, 100, 5000][seed as usize % 3];
            let format = CellFormat { chunk_bytes, ..CellFormat::default() };
            let (mut packer, mut replica) = (Packer::new(format, 0, &[]), Vec::new());
            while replica.len() < data.len() {
                let rest = &data[packer.end() as usize..];
                let most = 1 << rng.u32(..22);
                if packer.push(&rest[..rng.usize(1..=most).min(rest.len())]) > 0 && rng.bool() {
                    continue;
                }
                let mut packet = packer.seal(block, Commit::Flush);
                let (offset, len) = (packet.offset, u64::from(packet.len));
                assert!(len <= PACKET_DATA_BYTES && offset <= replica.len() as u64);
                assert_eq!(format.verify(block, offset, len, &packet.cells), Ok(()));
                packet.reseal(format, other);
                assert_eq!(format.verify(other, offset, len, &packet.cells), Ok(()));
                replica.resize(packet.end() as usize, 0);
                format.copy_data(&packet.cells, 0, &mut replica[offset as usize..]);
            }
            assert!(replica == data, "seed {seed}");
        }
    }

    #[test]
    fn a_full_packet_fits_one_mebibyte() {
        let mut packer = Packer::new(CellFormat::default(), 0, &[]);
        assert_eq!(packer.push(&vec![7; 2 * MIB]) as u64, PACKET_DATA_BYTES);
        assert_eq!(packer.cells.capacity(), MIB);
    }
}
