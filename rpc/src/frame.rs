//! The frame: a fixed header, an rkyv body, and bulk bytes that carry their own checksums.
//!
//! | Offset | Bytes | Field, little-endian |
//! |---|---|---|
//! | 0 | 4 | `RNGF` |
//! | 4 | 4 | CRC32C of the rest of the header, and the body |
//! | 8 | 1 | version |
//! | 9 | 1 | [`Kind`] |
//! | 10 | 2 | opcode |
//! | 12 | 4 | request id |
//! | 16 | 4 | body length |
//! | 20 | 4 | bulk length |

use ringfs_core::codec::{self, Message};
use ringfs_core::crc::crc32c;
use ringfs_core::limits::{MAX_BODY_BYTES, MAX_BULK_BYTES};
use ringfs_core::{Error, Result, ensure, error};

pub const VERSION: u8 = 1;
pub const HEADER_BYTES: usize = 24;
const MAGIC: [u8; 4] = *b"RNGF";
const CRC_END: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request = 0,
    Reply = 1,
    /// The body is an [`Error`].
    Failure = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub opcode: u16,
    pub id: u32,
    pub body_len: usize,
    pub bulk_len: usize,
}

impl Header {
    /// Parses the header at the start of `bytes`, or gives `None` if more bytes are needed.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        let seen = bytes.len().min(MAGIC.len());
        ensure!(bytes[..seen] == MAGIC[..seen], Protocol, "the peer does not speak ringfs");
        let Some(raw) = bytes.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let word = |index: usize| u32::from_le_bytes(raw.as_chunks().0[index]);
        ensure!(
            raw[8] == VERSION,
            Protocol,
            "the peer speaks version {} of the protocol, and this program version {VERSION}",
            raw[8]
        );
        let kind = match raw[9] {
            0 => Kind::Request,
            1 => Kind::Reply,
            2 => Kind::Failure,
            other => return Err(error!(Protocol, "{other} is not a kind of frame")),
        };
        let opcode = u16::from_le_bytes([raw[10], raw[11]]);
        let (body_len, bulk_len) = (word(4) as usize, word(5) as usize);
        check_lengths(body_len, bulk_len)?;
        Ok(Some(Self { kind, opcode, id: word(3), body_len, bulk_len }))
    }

    /// Decodes the body of a reply or of a failure.
    pub fn outcome<T: Message>(&self, body: &[u8]) -> Result<T> {
        match self.kind {
            Kind::Reply => codec::decode(body),
            Kind::Failure => Err(codec::decode::<Error>(body)?),
            Kind::Request => Err(error!(Protocol, "the peer sent a request in place of a reply")),
        }
    }
}

fn check_lengths(body_len: usize, bulk_len: usize) -> Result<()> {
    ensure!(
        body_len <= MAX_BODY_BYTES && bulk_len <= MAX_BULK_BYTES,
        InvalidArgument,
        "a frame of {body_len} message bytes and {bulk_len} bulk bytes is past the limits of \
         {MAX_BODY_BYTES} and {MAX_BULK_BYTES}"
    );
    Ok(())
}

/// Checks the CRC of a header followed by its body.
pub(crate) fn verify(frame: &[u8]) -> Result<()> {
    let sum = crc32c(&frame[CRC_END..]).to_le_bytes();
    ensure!(frame[MAGIC.len()..CRC_END] == sum, Protocol, "a frame fails its checksum");
    Ok(())
}

/// Appends a header and a body to `out`. Past a limit, it appends nothing.
pub(crate) fn write<T: Message>(
    out: &mut Vec<u8>,
    (kind, opcode, id): (Kind, u16, u32),
    body: &T,
    bulk_len: usize,
) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    codec::encode_into(body, out);
    let body_len = out.len() - start - HEADER_BYTES;
    check_lengths(body_len, bulk_len).inspect_err(|_| out.truncate(start))?;
    let frame = &mut out[start..];
    frame[..4].copy_from_slice(&MAGIC);
    frame[8..10].copy_from_slice(&[VERSION, kind as u8]);
    frame[10..12].copy_from_slice(&opcode.to_le_bytes());
    frame[12..16].copy_from_slice(&id.to_le_bytes());
    frame[16..20].copy_from_slice(&(body_len as u32).to_le_bytes());
    frame[20..24].copy_from_slice(&(bulk_len as u32).to_le_bytes());
    let sum = crc32c(&frame[CRC_END..]);
    frame[4..CRC_END].copy_from_slice(&sum.to_le_bytes());
    Ok(())
}
