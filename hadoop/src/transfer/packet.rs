//! The unit of a stream of data, in either direction.
//!
//! | Bytes | Field, big-endian |
//! |---|---|
//! | 4 | the length of this field, the CRCs and the data |
//! | 2 | the length of the header |
//! | | the header, a message |
//! | | a CRC for each chunk, counted from the packet's first byte |
//! | | the data |

use prost::Message;
use ringfs_core::limits::{MAX_BLOCK_BYTES, MIB};
use ringfs_core::{Result, ensure, error};

use super::messages::PacketHeader;
use crate::schema::Shaped;

/// The sequence number of a packet that only keeps a pipeline alive.
pub const HEARTBEAT: i64 = -1;

const PAYLOAD_LEN_BYTES: usize = 4;
const LENGTHS_BYTES: usize = PAYLOAD_LEN_BYTES + 2;
const MAX_HEADER_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Packet<'a> {
    pub seqno: i64,
    /// Of its data in the block.
    pub offset: u64,
    pub is_last: bool,
    /// It is to be acknowledged only when all so far is durable.
    pub sync: bool,
    pub sums: &'a [u8],
    pub data: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Hadoop's limit of 16 MiB, which some of its writers count without the framing.
    pub const MAX_BYTES: usize = 16 * MIB + LENGTHS_BYTES + MAX_HEADER_BYTES;

    /// The size of the packet that starts `bytes`, once enough of it is there to tell.
    pub fn size(bytes: &[u8]) -> Result<Option<usize>> {
        Ok(lengths(bytes)?.map(|(_, size)| size))
    }

    /// The packet that starts `bytes` and its size, once all of it is there.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<(Self, usize)>> {
        let Some((header_len, size)) = lengths(bytes)? else { return Ok(None) };
        let Some(whole) = bytes.get(LENGTHS_BYTES..size) else { return Ok(None) };
        let (header, payload) = whole.split_at(header_len);
        let header = PacketHeader::parse(header)?;
        let (offset, len) = (header.offset_in_block as u64, header.data_len as usize);
        let sums_len = payload.len().checked_sub(len);
        let sums_len = sums_len.ok_or_else(|| error!(Protocol, "a packet lacks its data"))?;
        ensure!(
            offset <= MAX_BLOCK_BYTES - len as u64,
            InvalidArgument,
            "{len} bytes at offset {offset} are past the limit of a block"
        );
        let (sums, data) = payload.split_at(sums_len);
        let (seqno, is_last) = (header.seqno, header.last_packet_in_block);
        Ok(Some((Self { seqno, offset, is_last, sync: header.sync_block(), sums, data }, size)))
    }

    pub fn end(&self) -> u64 {
        self.offset + self.data.len() as u64
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_head(self.sums.len(), self.data.len(), out);
        out.extend_from_slice(self.sums);
        out.extend_from_slice(self.data);
    }

    /// Appends what comes before CRCs and data of these sizes.
    pub(super) fn encode_head(&self, sums_len: usize, data_len: usize, out: &mut Vec<u8>) {
        let header = PacketHeader {
            offset_in_block: self.offset as i64,
            seqno: self.seqno,
            last_packet_in_block: self.is_last,
            data_len: data_len as i32,
            sync_block: self.sync.then_some(true),
        };
        out.extend(((PAYLOAD_LEN_BYTES + sums_len + data_len) as u32).to_be_bytes());
        out.extend((header.encoded_len() as u16).to_be_bytes());
        header.encode(out).expect("a vector grows");
    }
}

/// Of the header, and of the whole packet.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>> {
    let Some(&[payload @ .., high, low]) = bytes.first_chunk::<LENGTHS_BYTES>() else {
        return Ok(None);
    };
    let (payload, header) = (u32::from_be_bytes(payload) as usize, u16::from_be_bytes([high, low]));
    let size = LENGTHS_BYTES - PAYLOAD_LEN_BYTES + usize::from(header) + payload;
    ensure!(
        payload >= PAYLOAD_LEN_BYTES
            && usize::from(header) <= MAX_HEADER_BYTES
            && size <= Packet::MAX_BYTES,
        Protocol,
        "a packet cannot have a header of {header} bytes and a payload of {payload}"
    );
    Ok(Some((header.into(), size)))
}
