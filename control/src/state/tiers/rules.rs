//! What each policy wants, as a cost that placement, repair and moves all try to lower.

use ringfs_core::tiers::{Class, Policy};
use smallvec::SmallVec;

/// The classes that policies tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Flash,
    Disk,
    Archive,
}

pub type Tiers = SmallVec<[Tier; 8]>;

impl Tier {
    /// In the order of choice where a policy does not care.
    pub const ALL: [Self; 3] = [Self::Disk, Self::Flash, Self::Archive];

    pub fn of(class: Class) -> Self {
        match class {
            Class::Memory | Class::Nvme | Class::Ssd => Self::Flash,
            Class::Hdd => Self::Disk,
            Class::Archive => Self::Archive,
        }
    }
}

/// The cost of a replica on each tier: nothing on the wanted one, and more for each fallback.
type Taste = [u8; 3];

const FLASH: Taste = [0, 1, 2];
const DISK: Taste = [1, 0, 2];
const DISK_OR_ARCHIVE: Taste = [2, 0, 1];
const ARCHIVE: Taste = [2, 1, 0];
const NOT_ARCHIVE: Taste = [0, 0, 2];

/// How far a block's replicas are from what its policy wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// The part that decides which nodes hold the block.
    pub across: u8,
    /// The part that only decides among the devices of a node.
    pub within: u8,
}

impl Cost {
    pub fn of(policy: Option<Policy>, tiers: &[Tier]) -> Self {
        let sum = |first: Taste, rest: Taste| {
            let all: u8 = tiers.iter().map(|&tier| rest[tier as usize]).sum();
            let with_first = |&tier: &Tier| all - rest[tier as usize] + first[tier as usize];
            tiers.iter().map(with_first).min().unwrap_or(0)
        };
        let strict = |first, rest| Self { across: sum(first, rest), within: 0 };
        let loose =
            |first| Self { across: sum(NOT_ARCHIVE, NOT_ARCHIVE), within: sum(first, DISK) };
        match policy {
            None => loose(DISK),
            Some(Policy::Auto) => loose(NOT_ARCHIVE),
            Some(Policy::Hot | Policy::LazyPersist) => strict(DISK, DISK),
            Some(Policy::Warm) => strict(DISK_OR_ARCHIVE, ARCHIVE),
            Some(Policy::Cold) => strict(ARCHIVE, ARCHIVE),
            Some(Policy::AllSsd) => strict(FLASH, FLASH),
            Some(Policy::OneSsd) => strict(FLASH, DISK),
        }
    }

    /// With a further replica.
    pub fn with(policy: Option<Policy>, tiers: &[Tier], more: Tier) -> Self {
        let mut tiers = Tiers::from_slice(tiers);
        tiers.push(more);
        Self::of(policy, &tiers)
    }

    /// With the replica at `at` on another tier.
    pub fn after(policy: Option<Policy>, tiers: &[Tier], at: usize, tier: Tier) -> Self {
        let mut tiers = Tiers::from_slice(tiers);
        tiers[at] = tier;
        Self::of(policy, &tiers)
    }
}

/// The tiers for a further replica beside those on `tiers`, the best first.
pub fn choices(policy: Option<Policy>, tiers: &[Tier]) -> [(Cost, Tier); 3] {
    let mut choices = Tier::ALL.map(|tier| (Cost::with(policy, tiers, tier), tier));
    choices.sort_by_key(|&(cost, _)| cost);
    choices
}

/// A change of one replica's tier that lowers the cost.
#[derive(Clone, Copy)]
pub struct Gain {
    /// The position of the replica in `tiers`.
    pub at: usize,
    pub tier: Tier,
    pub cost: Cost,
    /// It is worth a move to another node.
    pub may_cross: bool,
}

pub fn gains(policy: Option<Policy>, tiers: &[Tier]) -> impl Iterator<Item = Gain> {
    let now = Cost::of(policy, tiers);
    let replicas = if now == Cost::default() { 0 } else { tiers.len() };
    (0..replicas).flat_map(|at| Tier::ALL.map(|tier| (at, tier))).filter_map(move |(at, tier)| {
        let cost = Cost::after(policy, tiers, at, tier);
        (cost < now).then_some(Gain { at, tier, cost, may_cross: cost.across < now.across })
    })
}
