//! Queues the frames of a connection, so that many leave in one socket write.

use std::collections::VecDeque;
use std::io::IoSlice;

use ringfs_core::Result;
use ringfs_core::codec::Message;
use ringfs_core::limits::KIB;

use crate::Call;
use crate::frame::{self, Kind};

/// An empty outbox keeps no more memory than this.
const KEPT_BYTES: usize = 256 * KIB;

/// Frames that wait for the socket. Bulk bytes stay in their own buffer `B`, and are not copied.
pub struct Outbox<B> {
    /// Headers and bodies.
    inline: Vec<u8>,
    inline_sent: usize,
    /// Each bulk, with the position in `inline` that it follows.
    bulks: VecDeque<(usize, B)>,
    /// Of the first bulk.
    bulk_sent: usize,
    bulk_bytes: usize,
}

impl<B> Default for Outbox<B> {
    fn default() -> Self {
        let (inline, bulks) = Default::default();
        Self { inline, inline_sent: 0, bulks, bulk_sent: 0, bulk_bytes: 0 }
    }
}

impl<B: AsRef<[u8]>> Outbox<B> {
    /// Queues a request, unless it is past the limits of a frame.
    pub fn request<C: Call>(&mut self, id: u32, call: &C, bulk: Option<B>) -> Result<()> {
        self.push((Kind::Request, C::OPCODE, id), call, bulk)
    }

    /// Queues the answer to request `id`.
    pub fn reply<C: Call>(&mut self, id: u32, outcome: Result<C::Reply>) {
        match outcome {
            Ok(reply) => self.reply_with_bulk::<C>(id, &reply, None),
            Err(error) => self.fail(C::OPCODE, id, &error),
        }
    }

    /// Queues a successful answer. One that is past the limits of a frame becomes a failure.
    pub fn reply_with_bulk<C: Call>(&mut self, id: u32, reply: &C::Reply, bulk: Option<B>) {
        if let Err(error) = self.push((Kind::Reply, C::OPCODE, id), reply, bulk) {
            self.fail(C::OPCODE, id, &error);
        }
    }

    /// The same, with a bulk that is a copy of `head` and then `parts`.
    pub fn reply_in_parts<C: Call>(
        &mut self,
        id: u32,
        reply: &C::Reply,
        head: &[u8],
        parts: Vec<B>,
    ) {
        let bulk_len = head.len() + parts.iter().map(|part| part.as_ref().len()).sum::<usize>();
        match frame::write(&mut self.inline, (Kind::Reply, C::OPCODE, id), reply, bulk_len) {
            Ok(()) => {
                self.inline.extend_from_slice(head);
                parts.into_iter().for_each(|part| self.push_bulk(part));
            }
            Err(error) => self.fail(C::OPCODE, id, &error),
        }
    }

    pub fn fail(&mut self, opcode: u16, id: u32, error: &ringfs_core::Error) {
        if let Err(too_long) = self.push((Kind::Failure, opcode, id), error, None) {
            self.fail(opcode, id, &too_long);
        }
    }

    fn push<T: Message>(
        &mut self,
        head: (Kind, u16, u32),
        body: &T,
        bulk: Option<B>,
    ) -> Result<()> {
        let bulk_len = bulk.as_ref().map_or(0, |bulk| bulk.as_ref().len());
        frame::write(&mut self.inline, head, body, bulk_len)?;
        bulk.into_iter().for_each(|bulk| self.push_bulk(bulk));
        Ok(())
    }

    /// Lets a protocol that has other frames append its own bytes.
    pub fn push_raw(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        append(&mut self.inline);
    }

    /// Queues bytes that stay in their own buffer.
    pub fn push_bulk(&mut self, bulk: B) {
        if !bulk.as_ref().is_empty() {
            self.bulk_bytes += bulk.as_ref().len();
            self.bulks.push_back((self.inline.len(), bulk));
        }
    }

    /// The bytes that wait.
    pub fn len(&self) -> usize {
        self.inline.len() - self.inline_sent + self.bulk_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Points `slices` at the next bytes to send, and gives the part that it used.
    pub fn gather<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        self.gather_alike(slices, |_| false).0
    }

    /// The same, but either all of the slices are of bulks that are `special`, or none. Also gives
    /// which.
    pub fn gather_alike<'a, 's>(
        &'a self,
        slices: &'s mut [IoSlice<'a>],
        special: impl Fn(&B) -> bool,
    ) -> (&'s [IoSlice<'a>], bool) {
        let (mut from, mut skip) = (self.inline_sent, self.bulk_sent);
        let framed = self.bulks.iter().flat_map(|(at, bulk)| {
            let parts = [(&self.inline[from..*at], false), (&bulk.as_ref()[skip..], special(bulk))];
            (from, skip) = (*at, 0);
            parts
        });
        let last = &self.inline[self.bulks.back().map_or(self.inline_sent, |(at, _)| *at)..];
        let mut parts = framed.chain([(last, false)]).filter(|it| !it.0.is_empty()).peekable();
        let is_special = parts.peek().is_some_and(|it| it.1);
        let alike = parts.take_while(|it| it.1 == is_special).map(|it| IoSlice::new(it.0));
        let used = slices.iter_mut().zip(alike).map(|(slot, part)| *slot = part).count();
        (&slices[..used], is_special)
    }

    /// Records that the socket took `count` bytes, and drops the bulks that have left.
    pub fn advance(&mut self, mut count: usize) {
        assert!(count <= self.len());
        while count > 0 {
            let inline_end = self.bulks.front().map_or(self.inline.len(), |(at, _)| *at);
            let step = count.min(inline_end - self.inline_sent);
            self.inline_sent += step;
            count -= step;
            if let Some((_, bulk)) = self.bulks.front() {
                let step = count.min(bulk.as_ref().len() - self.bulk_sent);
                self.bulk_sent += step;
                self.bulk_bytes -= step;
                count -= step;
                if self.bulk_sent == bulk.as_ref().len() {
                    self.bulks.pop_front();
                    self.bulk_sent = 0;
                }
            }
        }
        // An outbox that is never quite empty must not grow for ever.
        if self.inline_sent >= self.inline.len() - self.inline_sent {
            self.inline.drain(..self.inline_sent);
            self.bulks.iter_mut().for_each(|(at, _)| *at -= self.inline_sent);
            self.inline_sent = 0;
            self.inline.shrink_to(KEPT_BYTES.max(2 * self.inline.len()));
        }
    }
}
