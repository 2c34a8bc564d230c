//! Packs one shard's records and tails into frames, and frames into a chain of segments.

use std::collections::VecDeque;

use ringfs_core::Result;

use crate::frame::{Frame, HEADER_BYTES};
use crate::ranges::segment_span;
use crate::superblock::Root;
use crate::{PAGE, SEGMENT, Volume};

pub(crate) struct Journal {
    nonce: u64,
    /// The segments that a replay reads. The last one is being filled.
    pub chain: VecDeque<u64>,
    /// Taken ahead, since each frame names it.
    pub next_segment: u64,
    /// Where the next frame starts, if no frame is open.
    position: u64,
    /// The sequence number of the last frame, counting from 1.
    pub last: u64,
    /// Not yet handed out for writing. The last one is open, if `is_open`.
    frames: Vec<Frame>,
    is_open: bool,
}

impl Journal {
    pub fn new(volume: &Volume, nonce: u64) -> Result<Self> {
        let segment = volume.take_segment()?;
        Ok(Self {
            nonce,
            chain: [segment].into(),
            next_segment: volume.take_segment()?,
            position: segment * SEGMENT,
            last: 0,
            frames: Vec::new(),
            is_open: false,
        })
    }

    /// The open frame, with room for `bytes` more.
    pub fn frame(&mut self, volume: &Volume, bytes: usize) -> Result<&mut Frame> {
        assert!((HEADER_BYTES + bytes) as u64 <= SEGMENT);
        let end = segment_span(self.segment()).end;
        if self.frames.last().is_some_and(|open| open.span().end + bytes as u64 > end) {
            self.close();
        }
        if !self.is_open {
            if self.position + (HEADER_BYTES + bytes) as u64 > end {
                self.advance(volume)?;
            }
            self.last += 1;
            self.is_open = true;
            self.frames.push(Frame {
                at: self.position,
                nonce: self.nonce,
                sequence: self.last,
                next_segment: self.next_segment,
                tails: Vec::new(),
                records: Vec::new(),
            });
        }
        Ok(self.frames.last_mut().expect("one is open"))
    }

    /// Opens a frame at the start of a segment, and gives the root of a replay from there.
    pub fn restart(&mut self, volume: &Volume) -> Result<Root> {
        self.close();
        if self.position > self.segment() * SEGMENT {
            self.advance(volume)?;
        }
        let first = self.frame(volume, 0)?.sequence;
        Ok(Root { nonce: self.nonce, segment: self.segment(), first, synced: 0 })
    }

    pub fn unwritten(&self) -> &[Frame] {
        &self.frames
    }

    pub fn take_frames(&mut self) -> Vec<Frame> {
        self.close();
        std::mem::take(&mut self.frames)
    }

    fn segment(&self) -> u64 {
        *self.chain.back().expect("the chain is never empty")
    }

    fn close(&mut self) {
        if std::mem::take(&mut self.is_open) {
            let end = self.frames.last().expect("one is open").span().end;
            self.position = end.next_multiple_of(PAGE);
        }
    }

    fn advance(&mut self, volume: &Volume) -> Result<()> {
        let segment = std::mem::replace(&mut self.next_segment, volume.take_segment()?);
        self.chain.push_back(segment);
        self.position = segment * SEGMENT;
        Ok(())
    }
}
