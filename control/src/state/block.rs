//! What is kept of one block, in 16 bytes.

use ringfs_core::Stamp;
use ringfs_core::limits::MAX_REPLICATION;
use ringfs_core::tiers::{Class, Policy};
use rkyv::{Archive, Deserialize, Serialize};
use smallvec::SmallVec;

use super::nodes::{MAX_NODES, Nodes};
use super::tiers::rules::Tier;

pub const INLINE_HINTS: usize = 3;
const NO_NODE: u16 = u16::MAX;
/// The classes of durable replicas.
const CLASSES: [Class; 4] = [Class::Nvme, Class::Ssd, Class::Hdd, Class::Archive];

/// Where a replica was last seen.
#[derive(Clone, Copy, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Hint {
    /// The position of a node, under the low two bits of its epoch when it last had the replica.
    holder: u16,
    pub class: Class,
}

impl Hint {
    pub fn fresh(nodes: &Nodes, position: u16, class: Class) -> Self {
        Self { holder: u16::from(nodes[position].known.epoch) << 14 | position, class }
    }

    /// One that the node has yet to confirm.
    pub fn unconfirmed(nodes: &Nodes, position: u16, class: Class) -> Self {
        Self { holder: Self::fresh(nodes, position, class).holder.wrapping_sub(1 << 14), class }
    }

    pub fn node(self) -> u16 {
        self.holder & MAX_NODES as u16
    }

    pub fn tier(self) -> Tier {
        Tier::of(self.class)
    }

    /// Whether it was confirmed after the node began its latest full report.
    pub fn is_fresh(self, nodes: &Nodes) -> bool {
        self == Self::fresh(nodes, self.node(), self.class)
    }
}

pub type Hints = SmallVec<[Hint; 8]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// It is being written or recovered. Its hints name every node that may have some of it.
    Open,
    Whole,
    UnderReplicated,
    Missing,
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Block {
    pub stamp: Stamp,
    pub len: u32,
    holders: [u16; INLINE_HINTS],
    /// The fields below.
    bits: u16,
}

/// The lowest bit of a field, and its width.
type Field = (usize, u32);

const REPLICATION: Field = (0, 5);
const HEALTH: Field = (5, 2);
const POLICY: Field = (7, 3);

const fn class_field(at: usize) -> Field {
    (10 + 2 * at, 2)
}

const _: () = assert!(size_of::<Block>() == 16 && MAX_REPLICATION < 32 && Policy::ALL.len() < 8);

impl Block {
    /// It is open and empty.
    pub fn new(replication: u8, policy: Option<Policy>) -> Self {
        let holders = [NO_NODE; INLINE_HINTS];
        let mut block = Self { stamp: Stamp::FIRST, len: 0, holders, bits: 0 };
        block.set_replication(replication);
        block.set_policy(policy);
        block
    }

    fn get(&self, (shift, width): Field) -> usize {
        usize::from(self.bits) >> shift & ((1 << width) - 1)
    }

    fn set(&mut self, (shift, width): Field, value: usize) {
        self.bits = self.bits & !(((1 << width) - 1) << shift) | (value as u16) << shift;
    }

    pub fn replication(&self) -> u8 {
        self.get(REPLICATION) as u8
    }

    pub fn set_replication(&mut self, replication: u8) {
        self.set(REPLICATION, replication.into());
    }

    pub fn health(&self) -> Health {
        [Health::Open, Health::Whole, Health::UnderReplicated, Health::Missing][self.get(HEALTH)]
    }

    /// An edit works out which of the closed kinds it is.
    pub fn set_health(&mut self, health: Health) {
        self.set(HEALTH, health as usize);
    }

    /// That of its file. It may lag behind a change for a while.
    pub fn policy(&self) -> Option<Policy> {
        self.get(POLICY).checked_sub(1).map(|at| Policy::ALL[at])
    }

    pub fn set_policy(&mut self, policy: Option<Policy>) {
        self.set(POLICY, policy.map_or(0, |policy| policy as usize + 1));
    }

    pub fn inline_hints(&self) -> Hints {
        let holders = self.holders.into_iter().take_while(|&holder| holder != NO_NODE);
        let hint = |(at, holder)| Hint { holder, class: CLASSES[self.get(class_field(at))] };
        holders.enumerate().map(hint).collect()
    }

    /// Keeps as many of `hints` as fit.
    pub fn set_inline_hints(&mut self, hints: &[Hint]) {
        for at in 0..INLINE_HINTS {
            let hint = hints.get(at);
            self.holders[at] = hint.map_or(NO_NODE, |hint| hint.holder);
            let class = CLASSES.iter().position(|&it| hint.is_some_and(|hint| hint.class == it));
            self.set(class_field(at), class.unwrap_or(0));
        }
    }
}
