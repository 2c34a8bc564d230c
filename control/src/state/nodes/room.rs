//! The room that a node has on each tier.

use ringfs_core::tiers::Class;
use ringfs_rpc::node::DeviceUsage;
use ringfs_tiering::auto::Shelf;

use super::{Node, Nodes, Standing, Usage};
use crate::state::tiers::rules::{Cost, Tier};

/// Moves leave this share of a tier to writers.
const HEADROOM: f64 = 0.03;

/// A value for each [`Tier`].
type ByTier<T> = [T; 3];

#[derive(Default)]
pub struct Room {
    /// The bytes that are on their way to it.
    promised: ByTier<u64>,
    /// The bytes that have come since the last heartbeat.
    landed: ByTier<u64>,
    /// Whether it served and had more than its headroom when the nodes were last judged.
    is_open: ByTier<bool>,
}

impl Room {
    pub fn promise(&mut self, tier: Tier, bytes: u64) {
        self.promised[tier as usize] += bytes;
    }

    pub fn land(&mut self, tier: Tier, bytes: u64) {
        self.promised[tier as usize] -= bytes;
        self.landed[tier as usize] += bytes;
    }

    pub fn hear(&mut self) {
        self.landed = [0; 3];
    }

    pub fn is_open(&self, tier: Tier) -> bool {
        self.is_open[tier as usize]
    }
}

/// The tiers of all nodes that serve.
#[derive(Default)]
pub struct Supply {
    /// There is more than one, so blocks may have to move.
    pub is_mixed: bool,
    is_open: ByTier<bool>,
    /// A tier of some node has gained room since repair last looked.
    pub has_grown: bool,
}

impl Supply {
    pub fn is_open(&self, tier: Tier) -> bool {
        self.is_open[tier as usize]
    }
}

impl Node {
    pub fn devices_of(&self, tier: Tier) -> impl Iterator<Item = &DeviceUsage> {
        self.devices().filter(move |device| Tier::of(device.class) == tier)
    }

    pub fn has(&self, tier: Tier) -> bool {
        self.devices_of(tier).next().is_some()
    }

    pub fn usage_of(&self, tier: Tier) -> Usage {
        self.devices_of(tier).map(Usage::of).sum()
    }

    /// Without the space that others take on a shared file system, and with what is on its way.
    pub fn shelf(&self, tier: Tier) -> Shelf {
        let sum = |of: fn(&DeviceUsage) -> u64| {
            self.devices_of(tier).map(of).fold(0, u64::saturating_add)
        };
        let (used, free) = (sum(|it| it.used_bytes), sum(|it| it.free_bytes));
        let coming = self.room.promised[tier as usize] + self.room.landed[tier as usize];
        Shelf { used: used.saturating_add(coming), capacity: used.saturating_add(free) }
    }

    /// The fastest class of the tier in which a device has room for `bytes`.
    pub fn class_in(&self, tier: Tier, bytes: u64) -> Option<Class> {
        self.devices_of(tier).filter(|it| it.free_bytes >= bytes).map(|it| it.class).min()
    }

    /// As [`Self::class_in`], for a move, which must leave the headroom.
    pub fn takes(&self, tier: Tier, bytes: u64) -> Option<Class> {
        let has_room =
            self.room.is_open(tier) && self.shelf(tier).stays_under(1.0 - HEADROOM, bytes);
        self.class_in(tier, bytes).filter(|_| has_room)
    }

    /// The first of `choices` that has room for `bytes`.
    pub fn choose(&self, choices: &[(Cost, Tier)], bytes: u64) -> Option<(Cost, Class)> {
        choices.iter().find_map(|&(cost, tier)| Some((cost, self.class_in(tier, bytes)?)))
    }
}

impl Nodes {
    pub(super) fn judge_room(&mut self) {
        let (mut exists, mut is_open) = ([false; 3], [false; 3]);
        for node in &mut self.all {
            for tier in Tier::ALL {
                let (at, has) =
                    (tier as usize, node.standing == Standing::Serving && node.has(tier));
                let has_room = has && node.shelf(tier).stays_under(1.0 - HEADROOM, 1);
                let had_room = std::mem::replace(&mut node.room.is_open[at], has_room);
                self.supply.has_grown |= has_room && !had_room;
                exists[at] |= has;
                is_open[at] |= has_room;
            }
        }
        self.supply.is_mixed = exists.into_iter().filter(|&exists| exists).count() > 1;
        self.supply.is_open = is_open;
    }

    /// Call it when the jobs of repair are dropped.
    pub(super) fn forget_promises(&mut self) {
        self.all.iter_mut().for_each(|node| node.room.promised = [0; 3]);
    }
}
