//! A client's read: from memory if that has all of it, and else from the device.

use ringfs_core::Result;
use ringfs_core::limits::KIB;
use ringfs_nvme::{Buffer, View};
use ringfs_rpc::data::{Cells, Read};

use super::{insert, span};
use crate::replicas::{Replicas, end_of};

/// Less than this, or shorter pieces than these, are faster to copy than to send as they lie.
const LEAST_PLANAR_BYTES: usize = 64 * KIB;
const LEAST_PIECE_BYTES: usize = 16 * KIB;

/// Cells in the form of `ringfs_core::planar`.
pub struct Planar {
    pub sums: Vec<u8>,
    /// Each piece starts on a cell.
    pub data: Vec<Buffer>,
}

/// The cells of a read.
pub enum Body {
    Cells(Buffer),
    Planar(Planar),
}

impl From<Buffer> for Body {
    fn from(cells: Buffer) -> Self {
        Self::Cells(cells)
    }
}

impl Replicas {
    /// The cells are as stored: verifying them is the reader's job.
    pub async fn read(&self, call: Read) -> Result<(Cells, Buffer)> {
        match self.read_as(call, false).await? {
            (cells, Body::Cells(buffer)) => Ok((cells, buffer)),
            (_, Body::Planar(_)) => unreachable!("that form was not allowed"),
        }
    }

    /// The same, in the form that is cheapest to send.
    pub async fn read_to_send(&self, call: Read) -> Result<(Cells, Body)> {
        self.read_as(call, true).await
    }

    async fn read_as(&self, call: Read, may_be_planar: bool) -> Result<(Cells, Body)> {
        let (block, memory) = (call.block, &self.memory);
        let (cells, planar) = match memory.pinned(call, end_of(call)?) {
            Some(hit) => hit,
            None => {
                let (view, cells) = self.cover(call)?;
                let Some(planar) = memory.cached(block, cells) else {
                    self.count(call, false);
                    let read = view.cells(cells.data()).await;
                    let buffer = read.inspect_err(|cause| self.suspect(&view, cause))?;
                    self.offer(&view, cells, &buffer);
                    return Ok((cells, Body::Cells(buffer)));
                };
                (cells, planar)
            }
        };
        self.count(call, true);
        let least = LEAST_PLANAR_BYTES.max(planar.data.len() * LEAST_PIECE_BYTES);
        if may_be_planar && cells.len as usize >= least {
            return Ok((Cells { is_planar: true, ..cells }, Body::Planar(planar)));
        }
        let mut buffer = self.stores[0].pool().take(cells.len as usize + planar.sums.len());
        cells.format.interleave(&planar.sums, &planar.data, buffer.fill());
        Ok((cells, Body::Cells(buffer)))
    }

    /// Every read of a client passes here once.
    fn count(&self, call: Read, is_hit: bool) {
        self.memory.count(is_hit, call.len);
        self.memory.add_to_tally(call);
        self.warm(call.block, call.len.into(), is_hit);
    }

    /// Lets the tier have the cells that were read through `view`, if it wants them.
    fn offer(&self, view: &View<'_>, cells: Cells, buffer: &[u8]) {
        let (block, format) = (view.replica().block, cells.format);
        let span = span(block, format, cells.data());
        let ticket = self.memory.tier.borrow_mut().as_mut().and_then(|it| it.cache.missed(&span));
        let Some(ticket) = ticket else { return };
        let is_served = self.find(block).is_some_and(|(it, _)| std::ptr::eq(&**it, view.store()));
        if !is_served || !view.is_current() {
            return;
        }
        if let Err(cause) = format.verify(block, cells.offset, cells.len.into(), buffer) {
            self.suspect(view, &cause);
        } else if let Some(tier) = &mut *self.memory.tier.borrow_mut() {
            insert(&mut tier.cache, &span, ticket, format, buffer);
        }
    }
}
