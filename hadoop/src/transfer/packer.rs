//! Turns a writer's packets into runs of cells.

use ringfs_core::cells::CRC_BYTES;
use ringfs_core::{BlockId, CellFormat, Result, ensure, error};

use super::{Checksum, Packet};

/// Follows one stream, whose packets may repeat bytes and may start within a chunk.
///
/// A *run* is a buffer that [`begin`](Self::begin) starts with the short last cell, and
/// [`add`](Self::add) extends. It is always valid cells if the packets were intact, and must be
/// verified: CRCs that fit the cells are moved there unchecked.
pub struct Packer {
    block: BlockId,
    format: CellFormat,
    announced: Checksum,
    /// The data of the present run.
    start: u64,
    end: u64,
    /// The short last cell, between runs.
    tail: Vec<u8>,
}

impl Packer {
    pub fn new(block: BlockId, format: CellFormat, announced: Checksum) -> Self {
        Self { block, format, announced, start: 0, end: 0, tail: Vec::new() }
    }

    /// The length of the block so far.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Between runs, goes on from `end`. `data` is the short last cell's.
    pub fn seek(&mut self, end: u64, data: &[u8]) {
        self.tail = self.format.encode(self.block, end - data.len() as u64, data);
        self.end = end;
    }

    /// Prepares a packet for [`add`](Self::add). CRCs that do not fit the cells are verified here,
    /// and dropped.
    pub fn check<'a>(&self, packet: Packet<'a>) -> Result<Packet<'a>> {
        // With LAZY_PERSIST, Java announces CRCs and sends none.
        if packet.sums.is_empty() {
            return Ok(packet);
        }
        let (chunk, len) = (self.announced.chunk_bytes as usize, packet.data.len());
        let fits = |_: &_| packet.sums.len() == len.div_ceil(chunk) * CRC_BYTES;
        let Some(kind) = self.announced.kind.filter(fits) else {
            let sums = packet.sums.len();
            return Err(error!(Protocol, "{len} bytes have {sums} bytes of CRCs"));
        };
        if self.announced == self.format.into() && packet.offset.is_multiple_of(chunk as u64) {
            return Ok(packet);
        }
        let mut pairs = packet.data.chunks(chunk).zip(packet.sums.as_chunks().0);
        ensure!(
            pairs.all(|(data, sum)| kind.sum(data).to_be_bytes() == *sum),
            Corrupt,
            "the packet at offset {} of block {} fails its checksum",
            packet.offset,
            self.block
        );
        Ok(Packet { sums: &[], ..packet })
    }

    /// Starts a run in `cells`, which has room for at least one. Gives the run's offset.
    pub fn begin(&mut self, cells: &mut [u8]) -> u64 {
        self.start = self.format.cell_floor(self.end);
        cells[..self.tail.len()].copy_from_slice(&self.tail);
        self.start
    }

    /// Adds the new bytes of a packet that leaves no gap. Gives whether all had room.
    pub fn add(&mut self, packet: &Packet, cells: &mut [u8]) -> Result<bool> {
        assert!(packet.offset <= self.end);
        let (full, stride) = (self.format.cell_data(), self.format.cell_bytes());
        let first = ((self.end - self.start) / full) as usize;
        for cell in cells.chunks_exact_mut(stride).skip(first) {
            if self.end >= packet.end() {
                break;
            }
            self.extend_cell(packet, cell)?;
        }
        Ok(self.end >= packet.end())
    }

    fn extend_cell(&mut self, packet: &Packet, cell: &mut [u8]) -> Result<()> {
        let Self { block, format, .. } = *self;
        let (offset, chunk) = (format.cell_floor(self.end), format.chunk_bytes as usize);
        let held = (self.end - offset) as usize;
        let len = (packet.end() - offset).min(format.cell_data()) as usize;
        if packet.sums.is_empty() && !held.is_multiple_of(chunk) {
            // A new CRC must not bless bytes that nothing has verified yet.
            let encoded = format.encoded_len(held as u64) as usize;
            format.verify(block, offset, held as u64, &cell[..encoded])?;
        }
        let kept = held / chunk;
        cell.copy_within(held..held + kept * CRC_BYTES, len);
        let (data, sums) = cell.split_at_mut(len);
        data[held..]
            .copy_from_slice(&packet.data[(self.end - packet.offset) as usize..][..len - held]);

        let from = offset + (kept * chunk) as u64;
        let mut mask = format.masker(block, from);
        let slots = sums.as_chunks_mut().0[kept..len.div_ceil(chunk)].iter_mut();
        if packet.sums.is_empty() {
            let chunks = data[kept * chunk..].chunks(chunk);
            slots.zip(chunks).for_each(|(slot, data)| *slot = mask(format.kind.sum(data)));
        } else {
            let given = &packet.sums.as_chunks().0[(from - packet.offset) as usize / chunk..];
            slots.zip(given).for_each(|(slot, sum)| *slot = mask(u32::from_be_bytes(*sum)));
        }
        self.end = offset + len as u64;
        Ok(())
    }

    /// Ends the run, and gives the size of its cells.
    pub fn finish(&mut self, cells: &[u8]) -> usize {
        let encoded = |end| self.format.encoded_len(end - self.start) as usize;
        let short = encoded(self.format.cell_floor(self.end))..encoded(self.end);
        cells[short.clone()].clone_into(&mut self.tail);
        short.end
    }
}
