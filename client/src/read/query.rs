//! The calls that any replica of a block can answer.

use bytes::Bytes;
use ringfs_core::limits::{KIB, MAX_BLOCK_BYTES};
use ringfs_core::{Result, Stamp, ensure};
use ringfs_rpc::Call;
use ringfs_rpc::data::{BlockCrc, Read, VisibleLength};

use super::file::CELL_BYTES;
use super::hedge::Class;
use crate::Piece;

const SMALL_READ_BYTES: usize = 64 * KIB;

pub(crate) trait Query: Call<Reply: Send> + Copy + Send + Sync + 'static {
    type Answer: Send;

    fn stamp(&mut self) -> &mut Stamp;

    /// `None` if the replicas must be asked in the order of their chain.
    fn class(&self) -> Option<Class>;

    /// Whether several damaged replicas may be able to answer it between them.
    fn is_divisible(&self) -> bool {
        false
    }

    /// The answer for a block that has not reached its nodes yet, if there is one.
    fn if_unborn(&self) -> Option<Self::Answer> {
        None
    }

    fn answer(&self, reply: Self::Reply, bulk: Bytes) -> Result<Self::Answer>;
}

impl Query for Read {
    type Answer = Piece;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.stamp
    }

    fn class(&self) -> Option<Class> {
        Some(if self.len as usize <= SMALL_READ_BYTES { Class::Small } else { Class::Large })
    }

    fn is_divisible(&self) -> bool {
        self.offset % CELL_BYTES + u64::from(self.len) > CELL_BYTES
    }

    fn answer(&self, reply: Self::Reply, bulk: Bytes) -> Result<Piece> {
        Piece::verify(self, reply, bulk)
    }
}

impl Query for VisibleLength {
    type Answer = u64;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.stamp
    }

    /// A node shows what it and those after it have flushed. One further down may be ahead, and
    /// the next reader would then see less than this one.
    fn class(&self) -> Option<Class> {
        None
    }

    fn if_unborn(&self) -> Option<u64> {
        Some(0)
    }

    fn answer(&self, len: u64, _: Bytes) -> Result<u64> {
        ensure!(len <= MAX_BLOCK_BYTES, Protocol, "the replica claims {len} bytes");
        Ok(len)
    }
}

impl Query for BlockCrc {
    type Answer = u32;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.stamp
    }

    fn class(&self) -> Option<Class> {
        Some(Class::WholeBlock)
    }

    fn is_divisible(&self) -> bool {
        true
    }

    fn answer(&self, crc: u32, _: Bytes) -> Result<u32> {
        Ok(crc)
    }
}
