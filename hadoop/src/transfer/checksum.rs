//! The checksums that a writer announces, and the checksum of a whole block.

use md5::{Digest, Md5};
use ringfs_core::cells::CrcKind;
use ringfs_core::{BlockId, CellFormat, Result, ensure, error};

use super::messages::{self, *};
use crate::common::{CHECKSUM_CRC32, CHECKSUM_CRC32C, CHECKSUM_NULL};

/// How the CRCs of packets are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum {
    /// `None` if packets have none.
    pub kind: Option<CrcKind>,
    pub chunk_bytes: u32,
}

impl Checksum {
    pub(super) fn new(message: &messages::Checksum) -> Result<Self> {
        let kind = match message.r#type {
            CHECKSUM_NULL => None,
            CHECKSUM_CRC32 => Some(CrcKind::Crc32),
            CHECKSUM_CRC32C => Some(CrcKind::Crc32c),
            other => return Err(error!(InvalidArgument, "checksum type {other} is unknown")),
        };
        let chunk_bytes = message.bytes_per_checksum;
        ensure!(kind.is_none() || chunk_bytes > 0, InvalidArgument, "a chunk cannot be empty");
        Ok(Self { kind, chunk_bytes })
    }

    pub fn message(self) -> messages::Checksum {
        let r#type = match self.kind {
            None => CHECKSUM_NULL,
            Some(CrcKind::Crc32) => CHECKSUM_CRC32,
            Some(CrcKind::Crc32c) => CHECKSUM_CRC32C,
        };
        messages::Checksum { r#type, bytes_per_checksum: self.chunk_bytes }
    }

    /// The format of a new block: this one if cells can have it, and the default otherwise.
    pub fn format(self) -> CellFormat {
        let same = self.kind.map(|kind| CellFormat { kind, chunk_bytes: self.chunk_bytes });
        let kind = self.kind.unwrap_or(CellFormat::default().kind);
        same.filter(|same| same.check().is_ok())
            .unwrap_or(CellFormat { kind, ..CellFormat::default() })
    }
}

impl From<CellFormat> for Checksum {
    fn from(format: CellFormat) -> Self {
        Self { kind: Some(format.kind), chunk_bytes: format.chunk_bytes }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SumKind {
    Md5OfCrcs,
    /// One CRC of all the data, which does not depend on the size of a chunk.
    Composite,
}

impl SumKind {
    pub(super) fn new(options: &BlockChecksumOptions) -> Result<Self> {
        ensure!(options.stripe_length() == 0, Refused, "no block here is striped");
        match options.block_checksum_type {
            None | Some(SUM_MD5_OF_CRCS) => Ok(Self::Md5OfCrcs),
            Some(SUM_COMPOSITE) => Ok(Self::Composite),
            Some(other) => Err(error!(Refused, "block checksum type {other} is unknown")),
        }
    }
}

/// The checksum that HDFS gives for the first `len` bytes of a block.
pub struct BlockSum {
    block: BlockId,
    format: CellFormat,
    len: u64,
    state: State,
}

enum State {
    Md5OfCrcs(Md5),
    Composite(u32),
}

impl BlockSum {
    pub fn new(kind: SumKind, block: BlockId, format: CellFormat, len: u64) -> Self {
        let state = match kind {
            SumKind::Md5OfCrcs => State::Md5OfCrcs(Md5::new()),
            SumKind::Composite => State::Composite(0),
        };
        Self { block, format, len, state }
    }

    /// Adds the next `len` bytes of the block, which are verified cells that start at `offset`.
    pub fn add(&mut self, offset: u64, len: u64, cells: &[u8]) {
        let (format, len) = (self.format, len.min(self.len - offset) as usize);
        let append = |sum, piece| format.kind.append(sum, piece);
        match &mut self.state {
            State::Composite(sum) => *sum = format.data(cells, 0..len).fold(*sum, append),
            State::Md5OfCrcs(md5) => {
                let chunk = format.chunk_bytes as usize;
                let whole = format.sums(self.block, offset, cells).take(len / chunk);
                // The stored CRC of a chunk that is cut covers too much.
                let cut = len / chunk * chunk..len;
                let last = (!cut.is_empty()).then(|| format.data(cells, cut).fold(0, append));
                whole.chain(last).for_each(|sum| md5.update(sum.to_be_bytes()));
            }
        }
    }

    /// `replica_len` counts all the bytes of the replica.
    pub fn finish(self, replica_len: u64) -> OpBlockChecksumResponse {
        let (kind, block_checksum) = match self.state {
            State::Md5OfCrcs(md5) => (SUM_MD5_OF_CRCS, md5.finalize().to_vec()),
            State::Composite(_) if self.len == 0 => (SUM_COMPOSITE, Vec::new()),
            State::Composite(sum) => (SUM_COMPOSITE, sum.to_be_bytes().into()),
        };
        let options = BlockChecksumOptions { block_checksum_type: Some(kind), stripe_length: None };
        OpBlockChecksumResponse {
            bytes_per_crc: self.format.chunk_bytes,
            crc_per_block: replica_len.div_ceil(self.format.chunk_bytes.into()),
            block_checksum,
            crc_type: Some(Checksum::from(self.format).message().r#type),
            block_checksum_options: Some(options),
        }
    }
}
