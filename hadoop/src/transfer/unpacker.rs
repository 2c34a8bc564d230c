//! Turns stored cells into the answer to a read.

use std::ops::Range;

use ringfs_core::cells::CRC_BYTES;
use ringfs_core::limits::KIB;
use ringfs_core::{BlockId, CellFormat, Result, ensure};
use ringfs_rpc::Outbox;
use ringfs_rpc::data::Cells;

use super::messages::{BlockOpResponse, ReadOpChecksumInfo};
use super::{Checksum, Packet, ReadOp, reply};

/// Java takes in a whole packet before it verifies and copies it, so one should fit its cache.
const PACKET_BYTES: usize = 256 * KIB;

/// Queues the reply with the first data and the empty last packet with the last, so that a small
/// read is one write to the socket.
pub struct Unpacker {
    block: BlockId,
    format: CellFormat,
    with_sums: bool,
    /// What is yet to be sent. It starts on a chunk.
    rest: Range<u64>,
    seqno: i64,
}

impl Unpacker {
    pub fn new(block: BlockId, format: CellFormat, read: &ReadOp) -> Self {
        let Range { start, end } = read.range;
        let rest = start - start % u64::from(format.chunk_bytes)..end;
        Self { block, format, with_sums: read.with_sums, rest, seqno: 0 }
    }

    pub fn rest(&self) -> Range<u64> {
        self.rest.clone()
    }

    /// Whether the reply is out, after which a failure can only close the connection.
    pub fn has_replied(&self) -> bool {
        self.seqno > 0
    }

    /// Queues what is wanted of the cells that cover the start of [`rest`](Self::rest). Their data
    /// is not copied: `share` gives a part of them.
    pub fn unpack<B: AsRef<[u8]>>(
        &mut self,
        (found, cells): (Cells, &[u8]),
        share: impl Fn(Range<usize>) -> B,
        outbox: &mut Outbox<B>,
    ) -> Result<()> {
        let (block, Cells { format, offset, len, .. }) = (self.block, found);
        if !self.with_sums {
            // The reader cannot.
            format.verify(block, offset, len.into(), cells)?;
        }
        self.queue(found, format.sums(block, offset, cells), outbox, |data, outbox| {
            format.places(data).for_each(|place| outbox.push_bulk(share(place)));
        })
    }

    /// The same for cells in the planar form, whose `pieces` of data each start on a cell.
    pub fn unpack_planar<B: AsRef<[u8]>>(
        &mut self,
        (found, sums, pieces): (Cells, &[u8], &[B]),
        share: impl Fn(&B, Range<usize>) -> B,
        outbox: &mut Outbox<B>,
    ) -> Result<()> {
        let (block, Cells { format, offset, .. }) = (self.block, found);
        let placed = pieces.iter().scan(0, |end, piece| {
            let start = std::mem::replace(end, *end + piece.as_ref().len());
            Some((start..*end, piece))
        });
        for (place, piece) in placed.clone().filter(|_| !self.with_sums) {
            let own = &sums[format.sums_len(place.start)..format.sums_len(place.end)];
            format.verify_planar(block, offset + place.start as u64, own, piece.as_ref())?;
        }
        self.queue(found, format.unmask(block, offset, sums), outbox, |data, outbox| {
            for (place, piece) in placed.clone() {
                let (from, to) = (data.start.max(place.start), data.end.min(place.end));
                if from < to {
                    outbox.push_bulk(share(piece, from - place.start..to - place.start));
                }
            }
        })
    }

    /// `push` queues a part of the data.
    fn queue<B: AsRef<[u8]>>(
        &mut self,
        Cells { format, offset, len, .. }: Cells,
        sums: impl Iterator<Item = u32>,
        outbox: &mut Outbox<B>,
        push: impl Fn(Range<usize>, &mut Outbox<B>),
    ) -> Result<()> {
        ensure!(format == self.format, MissingReplica, "block {} was replaced", self.block);
        if !self.has_replied() {
            outbox.push_raw(|out| self.reply(out));
        }
        let chunk = format.chunk_bytes as usize;
        let from = (self.rest.start - offset) as usize;
        let to = ((self.rest.end - offset) as usize).next_multiple_of(chunk).min(len as usize);
        let mut sums = sums.skip(from / chunk);
        // Packets of one size let Java keep its buffer.
        let count = (to - from).div_ceil(PACKET_BYTES).max(1);
        let step = (to - from).div_ceil(count).max(1).next_multiple_of(chunk);
        for start in (from..to).step_by(step) {
            let data = start..to.min(start + step);
            let chunks = if self.with_sums { data.len().div_ceil(chunk) } else { 0 };
            outbox.push_raw(|out| {
                self.packet(false).encode_head(chunks * CRC_BYTES, data.len(), out);
                out.reserve(chunks * CRC_BYTES);
                sums.by_ref().take(chunks).for_each(|sum| out.extend(sum.to_be_bytes()));
            });
            self.rest.start += data.len() as u64;
            push(data, outbox);
        }
        if self.rest.is_empty() {
            outbox.push_raw(|out| self.packet(true).encode(out));
        }
        Ok(())
    }

    fn reply(&self, out: &mut Vec<u8>) {
        let kind = self.with_sums.then_some(self.format.kind);
        let checksum = Checksum { kind, ..self.format.into() }.message();
        let info = ReadOpChecksumInfo { checksum, chunk_offset: self.rest.start };
        let response = BlockOpResponse { read_op_checksum_info: Some(info), ..Default::default() };
        reply::put(&response, out);
    }

    fn packet(&mut self, is_last: bool) -> Packet<'static> {
        self.seqno += 1;
        Packet { seqno: self.seqno - 1, offset: self.rest.start, is_last, ..Packet::default() }
    }
}
