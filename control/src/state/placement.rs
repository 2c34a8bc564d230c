//! Chooses the chain of a new block.

use std::net::IpAddr;

use ringfs_core::NodeId;
use ringfs_core::tiers::{Class, Policy};
use smallvec::SmallVec;

use super::nodes::{Node, Nodes};
use super::tiers::rules::{self, Cost, Tier, Tiers};

/// Nodes whose merit differs by less than this fraction are tied.
const TIE: f64 = 0.05;

pub struct Wanted<'a> {
    pub replication: u8,
    pub block_size: u64,
    pub policy: Option<Policy>,
    pub writer: Option<IpAddr>,
    pub exclude: &'a [NodeId],
}

struct Candidate<'a> {
    node: &'a mut Node,
    /// No device has room for a whole block. It may do for a short one.
    is_tight: bool,
    /// The replicas that its rack has already.
    rack_replicas: u8,
    is_remote: bool,
    /// By tier, the class that has room, and its merit.
    offers: [Option<(Class, f64)>; 3],
}

fn free_bytes(node: &Node) -> impl Iterator<Item = u64> {
    node.devices().map(|device| device.free_bytes)
}

/// Whether a device of the node has room for `bytes`.
pub fn fits(node: &Node, bytes: u64) -> bool {
    free_bytes(node).any(|free| free >= bytes)
}

/// Its free bytes on a tier for each block that it is writing, with `more` on their way.
pub fn merit(node: &Node, tier: Tier, more: u32, rng: &mut fastrand::Rng) -> f64 {
    let free: f64 = node.devices_of(tier).map(|device| device.free_bytes as f64).sum();
    let load = 1.0 + f64::from(node.status.load) + f64::from(node.placed) + f64::from(more);
    free / load * (1.0 + TIE * rng.f64())
}

fn is_usable(node: &Node, now_ms: u64) -> bool {
    node.is_on_duty && node.is_live(now_ms) && fits(node, 1)
}

/// The nodes that can take a block.
pub fn usable(nodes: &Nodes, now_ms: u64) -> impl Iterator<Item = &Node> {
    nodes.all.iter().filter(move |node| is_usable(node, now_ms))
}

/// Gives as many of the wanted nodes as there are, each with the class that it should use.
pub fn place(
    nodes: &mut Nodes,
    wanted: &Wanted,
    now_ms: u64,
    rng: &mut fastrand::Rng,
) -> Vec<(NodeId, Class)> {
    let mut candidates = SmallVec::<[Candidate; 8]>::new();
    for node in &mut nodes.all {
        if !is_usable(node, now_ms) || wanted.exclude.contains(&node.known.id) {
            continue;
        }
        let is_tight = !fits(node, wanted.block_size);
        let bytes = if is_tight { 1 } else { wanted.block_size };
        let mut offers = [None; 3];
        for tier in Tier::ALL {
            offers[tier as usize] =
                node.class_in(tier, bytes).map(|class| (class, merit(node, tier, 0, rng)));
        }
        let is_remote = node.ip.is_none() || node.ip != wanted.writer;
        candidates.push(Candidate { is_tight, rack_replicas: 0, is_remote, offers, node });
    }
    let (mut chain, mut tiers) = (Vec::with_capacity(wanted.replication.into()), Tiers::new());
    while chain.len() < wanted.replication.into() {
        let choices = rules::choices(wanted.policy, &tiers);
        let ranked = candidates.iter().enumerate().filter_map(|(at, it)| {
            let offer = |&(cost, tier): &(Cost, Tier)| Some((cost, it.offers[tier as usize]?));
            let (cost, (class, merit)) = choices.iter().find_map(offer)?;
            Some(((it.is_tight, it.rack_replicas, cost.across, it.is_remote), merit, at, class))
        });
        let best = ranked.min_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        let Some((_, _, best, mut class)) = best else { break };
        let chosen = candidates.swap_remove(best).node;
        for other in &mut candidates {
            other.rack_replicas += u8::from(other.node.known.rack == chosen.known.rack);
        }
        chosen.placed = chosen.placed.saturating_add(1);
        // New data is likely to be read soon.
        if wanted.policy == Some(Policy::Auto)
            && !tiers.contains(&Tier::Flash)
            && chosen.shelf(Tier::Flash).admits_new(wanted.block_size * u64::from(chosen.placed))
        {
            class = chosen.class_in(Tier::Flash, wanted.block_size).unwrap_or(class);
        }
        tiers.push(Tier::of(class));
        chain.push((chosen.known.id, class));
    }
    chain
}

/// Whether a live node has working disks, and no room on them.
pub fn any_full(nodes: &Nodes, now_ms: u64) -> bool {
    nodes.all.iter().any(|node| node.is_live(now_ms) && free_bytes(node).max() == Some(0))
}
