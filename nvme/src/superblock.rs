//! The fixed place that names the store's owner, and where each shard's journal starts.
//!
//! Little-endian: the magic, a CRC32C of the rest, the version (u16), the number of roots (u16),
//! the owner, the generation, and four u64 for each [`Root`].

use bytes::{Buf, BufMut};
use ringfs_core::crc::crc32c;
use ringfs_core::limits::MAX_SHARDS;
use ringfs_core::{NodeId, Result, ensure, error};

use crate::device::Io;
use crate::{Operation, SEGMENT};

const MAGIC: &[u8; 12] = b"ringfs store";
const VERSION: u16 = 2;
/// Both copies get the same bytes, one after the other, so either may be torn or may rot.
const COPIES: [u64; 2] = [0, SEGMENT / 2];
const FIXED_BYTES: usize = 36;
const ROOT_BYTES: usize = 32;

/// The start of a journal. Replaying from here gives all its replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Root {
    /// In each frame, so that leftovers of other journals are not taken for this one.
    pub nonce: u64,
    pub segment: u64,
    /// The sequence number of the first frame.
    pub first: u64,
    /// The frames up to this one are known to be synced.
    pub synced: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Superblock {
    pub owner: NodeId,
    pub generation: u64,
    pub roots: Vec<Root>,
}

impl Superblock {
    pub fn new(owner: NodeId) -> Self {
        Self { owner, generation: 0, roots: Vec::new() }
    }

    /// Gives the latest copy, and makes both copies equal to it.
    pub async fn read(io: &Io, owner: NodeId) -> Result<Self> {
        let mut copies = Vec::new();
        for at in COPIES {
            let len = FIXED_BYTES + ROOT_BYTES * usize::from(MAX_SHARDS);
            copies.push(Self::decode(&io.read(at..at + len as u64).await?)?);
        }
        let generation = |index: usize| copies[index].as_ref().map(|copy| copy.generation);
        let other = usize::from(generation(0) >= generation(1));
        let latest = copies[1 - other].clone().ok_or_else(|| {
            error!(
                Corrupt,
                "it holds data that is not a ringfs store, or a store whose header is destroyed; \
                 nothing was changed. If none of it is needed, wipe it first"
            )
        })?;
        ensure!(
            latest.owner == owner,
            WrongPeer,
            "it belongs to DataNode {}, and this is DataNode {owner}; \
             start it with that node's folder, or wipe it",
            latest.owner
        );
        if copies[0] != copies[1] {
            latest.write_copy(io, COPIES[other]).await?;
        }
        Ok(latest)
    }

    pub async fn write(&mut self, io: &Io) -> Result<()> {
        self.generation += 1;
        for at in COPIES {
            self.write_copy(io, at).await?;
        }
        Ok(())
    }

    async fn write_copy(&self, io: &Io, at: u64) -> Result<()> {
        io.start(Operation::Write(at, io.pool.pages_of(&[&self.encode()]))).await?;
        Ok(io.sync().await?)
    }

    fn encode(&self) -> Vec<u8> {
        let mut rest = Vec::new();
        rest.put_u16_le(VERSION);
        rest.put_u16_le(self.roots.len() as u16);
        let roots = self.roots.iter().flat_map(|it| [it.nonce, it.segment, it.first, it.synced]);
        for word in [self.owner.0, self.generation].into_iter().chain(roots) {
            rest.put_u64_le(word);
        }
        [MAGIC, &crc32c(&rest).to_le_bytes()[..], &rest].concat()
    }

    /// Gives `None` for a copy that is damaged.
    fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let Some(mut rest) = bytes.strip_prefix(MAGIC) else { return Ok(None) };
        let sum = rest.get_u32_le();
        let summed = bytes.len() - rest.len();
        let (version, count) = (rest.get_u16_le(), usize::from(rest.get_u16_le()));
        if bytes.get(summed..FIXED_BYTES + count * ROOT_BYTES).map(crc32c) != Some(sum) {
            return Ok(None);
        }
        ensure!(
            version == VERSION,
            InvalidArgument,
            "its format has version {version}, and this program reads version {VERSION}"
        );
        let mut word = || rest.get_u64_le();
        let (owner, generation) = (NodeId(word()), word());
        let root = |_| Root { nonce: word(), segment: word(), first: word(), synced: word() };
        Ok(Some(Self { owner, generation, roots: (0..count).map(root).collect() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes() {
        let roots = vec![Root { nonce: 3, segment: 4, first: 5, synced: 6 }];
        let superblock = Superblock { owner: NodeId(1), generation: 2, roots };
        let words = (1..=6u64).flat_map(u64::to_le_bytes);
        let golden: Vec<u8> =
            b"ringfs store\x34\xed\x8f\x46\x02\0\x01\0".iter().copied().chain(words).collect();
        assert_eq!(superblock.encode(), golden);
        assert_eq!(Superblock::decode(&golden), Ok(Some(superblock)));
    }
}
