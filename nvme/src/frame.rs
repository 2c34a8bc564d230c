//! The unit of journal writes: a header, tails of replicas, records, and zeros up to a page.
//!
//! | Offset | Bytes | Field, little-endian |
//! |---|---|---|
//! | 0 | 4 | CRC32C of the rest of the header |
//! | 4 | 32 | nonce, sequence, last synced sequence, next segment |
//! | 36 | 16 | length and CRC32C of the tails, then of the records |

use std::ops::Range;
use std::rc::Rc;

use bytes::{Buf, BufMut};
use ringfs_core::crc::crc32c;

use crate::{Buffer, PAGE, Pool};

pub(crate) const HEADER_BYTES: usize = 52;

/// A frame that is not yet written.
#[derive(Debug)]
pub(crate) struct Frame {
    /// Its address on the device.
    pub at: u64,
    pub nonce: u64,
    pub sequence: u64,
    /// Where the journal goes on when this frame's segment is full.
    pub next_segment: u64,
    pub tails: Vec<u8>,
    pub records: Vec<u8>,
}

impl Frame {
    /// Its device bytes, without the padding.
    pub fn span(&self) -> Range<u64> {
        self.at..self.at + (HEADER_BYTES + self.tails.len() + self.records.len()) as u64
    }

    /// `synced` is the last frame known to be synced, which tells rot from a torn write later.
    pub fn encode(&self, synced: u64, pool: &Rc<Pool>) -> Buffer {
        let mut header = [0; HEADER_BYTES];
        let (sum, fields) = header.split_at_mut(4);
        let mut rest = &mut *fields;
        for word in [self.nonce, self.sequence, synced, self.next_segment] {
            rest.put_u64_le(word);
        }
        for part in [&self.tails, &self.records] {
            rest.put_u32_le(part.len() as u32);
            rest.put_u32_le(crc32c(part));
        }
        sum.copy_from_slice(&crc32c(fields).to_le_bytes());
        pool.pages_of(&[&header, &self.tails, &self.records])
    }
}

/// A frame that was read back, with an intact header.
pub(crate) struct Found<'a> {
    pub sequence: u64,
    pub synced: u64,
    pub next_segment: u64,
    pub tails_intact: bool,
    /// `None` if they are damaged.
    pub records: Option<&'a [u8]>,
    /// With the padding.
    pub len: usize,
}

impl<'a> Found<'a> {
    /// The frame of journal `nonce` at the start of `bytes`, if there is one.
    pub fn parse(bytes: &'a [u8], nonce: u64) -> Option<Self> {
        let (mut header, mut rest) = bytes.split_at_checked(HEADER_BYTES)?;
        if header.get_u32_le() != crc32c(header) || header.get_u64_le() != nonce {
            return None;
        }
        let [sequence, synced, next_segment] = [(); 3].map(|()| header.get_u64_le());
        let mut part = || {
            let part = rest.split_off(..header.get_u32_le() as usize)?;
            Some((crc32c(part) == header.get_u32_le()).then_some(part))
        };
        let (tails_intact, records) = (part()?.is_some(), part()?);
        let len = (bytes.len() - rest.len()).next_multiple_of(PAGE as usize);
        Some(Self { sequence, synced, next_segment, tails_intact, records, len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes() {
        let (tails, records) = (b"123456789".to_vec(), Vec::new());
        let frame = Frame { at: 0, nonce: 1, sequence: 2, next_segment: 4, tails, records };
        let bytes = frame.encode(3, &Pool::new(0));
        let words: Vec<u8> = (1..=4u64).flat_map(u64::to_le_bytes).collect();
        let rest = b"\x09\0\0\0\x83\x92\x06\xe3\0\0\0\0\0\0\0\x00123456789\0";
        assert_eq!(bytes[..62], [&b"\xf1\xb2\x0d\x6a"[..], &words, rest].concat());
        let found = Found::parse(&bytes, 1).unwrap();
        assert_eq!((found.sequence, found.synced, found.next_segment, found.len), (2, 3, 4, 4096));
        assert!(found.tails_intact && Found::parse(&bytes, 2).is_none());
    }
}
