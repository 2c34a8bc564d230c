//! Cuts the bytes of a connection into frames.

use ringfs_core::Result;
use ringfs_core::limits::KIB;

use crate::frame::{self, HEADER_BYTES, Header};

/// An idle connection costs this much.
const FIRST_BYTES: usize = 2 * KIB;
/// A busy one reads up to this much at once, unless a single body is larger.
const BATCH_BYTES: usize = 64 * KIB;

/// Receives into [`space`](Self::space), and yields [`frame`](Self::frame)s.
///
/// Memory follows the bytes that have arrived, never the length that a header claims.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// The last frame's bulk was too large to batch, and the next one's probably is too.
    streaming: bool,
}

impl Inbox {
    /// Room for the next read from the socket. Call it only when `frame` has given `None`.
    pub fn space(&mut self) -> &mut [u8] {
        let was_full = self.end == self.bytes.len();
        self.compact();
        if self.end == self.bytes.len() || (was_full && self.bytes.len() < BATCH_BYTES) {
            self.bytes.resize((self.bytes.len() * 2).max(FIRST_BYTES), 0);
        } else if self.end == 0 && self.bytes.len() > BATCH_BYTES {
            self.bytes = vec![0; BATCH_BYTES];
        }
        // Bulk that lands here must be copied again, so take little of it.
        let limit = if self.streaming && self.end == 0 { FIRST_BYTES } else { self.bytes.len() };
        &mut self.bytes[self.end..limit]
    }

    /// Room until `total` bytes are buffered, for a protocol that bounds that number itself.
    pub fn space_up_to(&mut self, total: usize) -> &mut [u8] {
        self.compact();
        if self.bytes.len() < total {
            self.bytes.reserve_exact(total - self.bytes.len());
            self.bytes.resize(total, 0);
        }
        &mut self.bytes[self.end..total]
    }

    /// Gives back the memory that holds no bytes.
    pub fn shrink(&mut self) {
        self.compact();
        self.bytes.truncate(self.end);
        self.bytes.shrink_to_fit();
    }

    fn compact(&mut self) {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
    }

    /// Records that `count` bytes were read into `space`.
    pub fn filled(&mut self, count: usize) {
        self.end += count;
        assert!(self.end <= self.bytes.len());
    }

    /// The next header and its verified body. Before the next call, the caller must consume the
    /// frame's bulk: first from [`take_bulk`](Self::take_bulk), and then from the socket.
    pub fn frame(&mut self) -> Result<Option<(Header, &[u8])>> {
        let pending = &self.bytes[self.start..self.end];
        let Some(header) = Header::parse(pending)? else { return Ok(None) };
        let Some(frame) = pending.get(..HEADER_BYTES + header.body_len) else { return Ok(None) };
        frame::verify(frame)?;
        self.start += frame.len();
        self.streaming = header.bulk_len > BATCH_BYTES;
        Ok(Some((header, &frame[HEADER_BYTES..])))
    }

    /// Up to `most` bytes that have arrived already.
    pub fn take_bulk(&mut self, most: usize) -> &[u8] {
        let from = self.start;
        self.start = self.end.min(from + most);
        &self.bytes[from..self.start]
    }

    /// Shows the bytes that are not consumed, to a protocol that has other frames.
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// The bytes that have arrived and are not consumed.
    pub fn buffered(&self) -> usize {
        self.end - self.start
    }
}
