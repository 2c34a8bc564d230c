//! Typed identifiers, so that a mix-up is a compile error.

use std::fmt;
use std::num::NonZeroU64;

use rkyv::{Archive, Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Archive, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

id!(
    /// Drawn at random when a cluster is created.
    ClusterId, "{:016x}"
);
id!(
    /// A DataNode. Drawn at random on its first start, and kept across changes of address.
    NodeId, "{:016x}"
);
id!(
    /// One client. It holds leases, and its retries are recognized.
    SessionId, "{:016x}"
);
id!(
    /// A file or directory. Stable across renames, and never reused.
    InodeId, "{}"
);

/// Random ids reach JSON and TOML as text, since their readers may round a 64-bit number.
macro_rules! hex_serde {
    ($($name:ident),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(input)?;
                u64::from_str_radix(&text, 16).map(Self).map_err(serde::de::Error::custom)
            }
        }
    )*};
}

hex_serde!(ClusterId, NodeId);

impl serde::Serialize for InodeId {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u64(self.0)
    }
}

/// A block. Never reused, so a late message cannot reach a newer block.
///
/// From the top: one zero bit, 15 bits of pool (one incarnation of one namespace), 44 bits of
/// sequence, and 4 bits kept for the index within an erasure-coded group.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Archive,
    Serialize,
    Deserialize,
    serde::Serialize,
)]
pub struct BlockId(NonZeroU64);

impl BlockId {
    const GROUP_BITS: u32 = 4;
    const SEQUENCE_BITS: u32 = 44;
    const POOL_SHIFT: u32 = Self::GROUP_BITS + Self::SEQUENCE_BITS;

    /// The first block of group `sequence`, which counts from 1.
    pub fn new(pool: u16, sequence: u64) -> Self {
        assert!(pool < 1 << 15 && (1..1 << Self::SEQUENCE_BITS).contains(&sequence));
        let raw = u64::from(pool) << Self::POOL_SHIFT | sequence << Self::GROUP_BITS;
        Self::from_raw(raw).expect("the sequence is not zero")
    }

    /// Rejects zero, so a zeroed sector never names a block.
    pub fn from_raw(raw: u64) -> Option<Self> {
        NonZeroU64::new(raw).map(Self)
    }

    pub fn raw(self) -> u64 {
        self.0.get()
    }

    pub fn pool(self) -> u16 {
        (self.raw() >> Self::POOL_SHIFT) as u16
    }

    pub fn sequence(self) -> u64 {
        (self.raw() >> Self::GROUP_BITS) & ((1 << Self::SEQUENCE_BITS) - 1)
    }

    /// The shard that owns this block on a DataNode with `shards` shards.
    pub fn shard(self, shards: u16) -> u16 {
        // Hashed, because placement can hand a node every nth id.
        (((mix(self.raw()) >> 32) * u64::from(shards)) >> 32) as u16
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Spreads every input bit over the output. Stored checksums depend on it: it must never change.
pub(crate) fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The generation of one block. It rises whenever the block is reopened or recovered, which
/// fences its earlier writers and exposes the replicas that missed the change.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Archive,
    Serialize,
    Deserialize,
    serde::Serialize,
)]
pub struct Stamp(pub u32);

impl Stamp {
    pub const FIRST: Self = Self(1);
    pub const MAX: Self = Self(u32::MAX);
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One reign of one NameNode. Later reigns compare greater; a term alone can have two leaders.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Archive,
    Serialize,
    Deserialize,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct LeaderId {
    pub term: u64,
    pub member: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_id_keeps_its_parts() {
        let id = BlockId::new(0x7fff, (1 << 44) - 1);
        assert_eq!((id.pool(), id.sequence()), (0x7fff, (1 << 44) - 1));
        assert_eq!(BlockId::new(1, 2).raw(), (1 << 48) + 32);
    }

    #[test]
    fn strided_ids_spread_over_the_shards() {
        let mut counts = [0; 4];
        for sequence in (4..=16_000).step_by(4) {
            counts[usize::from(BlockId::new(1, sequence).shard(4))] += 1;
        }
        assert!(counts.iter().all(|count| (900..1100).contains(count)), "{counts:?}");
    }
}
