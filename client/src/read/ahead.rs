//! Reads that are sent before their bytes are wanted.

use std::collections::VecDeque;
use std::pin::Pin;

use ringfs_core::limits::KIB;
use ringfs_core::{NodeId, Result};

use super::file::{CELL_BYTES, OpenFile, Reply, Span};
use crate::Piece;
use crate::buffer::PACKET_DATA_BYTES;

const LEAST_WINDOW_BYTES: u64 = 64 * KIB as u64;
const MOST_WINDOW_BYTES: u64 = 4 * PACKET_DATA_BYTES;
/// Bounds the window of a file with tiny blocks.
const MOST_READS: usize = 32;

type Sent = (Span, NodeId, Pin<Box<dyn Reply>>);

/// A window of reads that doubles while the caller reads in order, and closes when it jumps.
///
/// No task drives it: replies wait in their buffers, and are verified by the caller that is about
/// to use them, while they are in its cache.
#[derive(Default)]
pub(super) struct ReadAhead {
    /// Consecutive.
    sent: VecDeque<Sent>,
    window_bytes: u64,
    /// The end of the last piece.
    expected: u64,
}

impl ReadAhead {
    /// The piece at `position`, for a caller that wants `wanted` bytes now and none past `limit`.
    pub async fn next(
        &mut self,
        file: &OpenFile,
        position: u64,
        wanted: u64,
        limit: u64,
    ) -> Result<Piece> {
        assert!(position < limit && limit <= file.len());
        let rest = file.span(position, limit).await?;
        if let Some(piece) = file.mapped(&rest, wanted).await {
            self.sent.clear();
            self.expected = rest.end();
            return Ok(piece);
        }
        while self.sent.pop_front_if(|(span, ..)| span.end() <= position).is_some() {}
        let is_covered = self.sent.front().is_some_and(|(span, ..)| span.start() <= position);
        if !is_covered {
            self.sent.clear();
            if position != self.expected {
                self.window_bytes = 0;
            }
        }
        self.window_bytes =
            wanted.max(2 * self.window_bytes).clamp(LEAST_WINDOW_BYTES, MOST_WINDOW_BYTES);
        let horizon = (position + self.window_bytes).next_multiple_of(CELL_BYTES).min(limit);

        let (span, mut piece) = if let Some((span, node, reply)) = self.sent.pop_front() {
            self.fill(file, span.end(), horizon, limit);
            let piece = file.receive(&span, Some((node, reply))).await?;
            (span, piece)
        } else {
            let span = file.span(position, horizon).await?;
            let sent = file.send(&span);
            self.fill(file, span.end(), horizon, limit);
            let piece = file.receive(&span, sent).await?;
            (span, piece)
        };
        self.expected = span.end();
        piece.advance((position - span.start()) as usize);
        Ok(piece)
    }

    /// Sends the reads that start before `horizon`. It stops at one that is mapped, or needs a
    /// dial or a NameNode, which is then made when its bytes are wanted.
    fn fill(&mut self, file: &OpenFile, from: u64, horizon: u64, limit: u64) {
        let mut start = self.sent.back().map_or(from, |(span, ..)| span.end());
        while start < horizon && self.sent.len() < MOST_READS {
            let end = (start + self.window_bytes).next_multiple_of(CELL_BYTES).min(limit);
            let span = file.known_span(start, end).filter(|span| !file.is_mapped(span));
            let Some(span) = span else { return };
            let Some((node, reply)) = file.send(&span) else { return };
            start = span.end();
            self.sent.push_back((span, node, Box::pin(reply)));
        }
    }
}
