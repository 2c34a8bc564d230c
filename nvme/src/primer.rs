//! Writes zeros over the journal's next segment, when the journal is synced in small steps.
//!
//! A file system must log the first write to claimed space, so a sync after it costs up to three
//! times as much as one after an overwrite.

use std::collections::VecDeque;
use std::io;

use crate::SEGMENT;
use crate::device::{Io, Operation, Pending};

/// After this many syncs within one segment, the next one is worth writing twice.
const SYNCS: u32 = 32;
const REMEMBERED: usize = 256;

#[derive(Default)]
pub(crate) struct Primer {
    /// The segment that follows the one being filled.
    next: u64,
    /// The last ones that it filled. They need no zeros if they come back.
    filled: VecDeque<u64>,
    syncs: u32,
    zeros: Option<Pending>,
}

impl Primer {
    /// Must end before the frames of a round are written. No frame of this or an earlier round
    /// lies in `next`.
    pub async fn prepare(&mut self, io: &Io, next: u64, with_sync: bool) -> io::Result<()> {
        if next != self.next {
            if let Some(zeros) = self.zeros.take() {
                zeros.await?;
            }
            self.filled.push_front(self.next);
            self.filled.truncate(REMEMBERED);
            (self.next, self.syncs) = (next, 0);
        }
        if with_sync && io.device.is_file() {
            self.syncs = self.syncs.saturating_add(1);
            if self.syncs == SYNCS && !self.filled.contains(&next) {
                let mut zeros = io.pool.take(SEGMENT as usize);
                zeros.fill().fill(0);
                self.zeros = Some(io.start(Operation::Write(next * SEGMENT, zeros)));
            }
        }
        Ok(())
    }
}
