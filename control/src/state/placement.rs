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

type Chain = SmallVec<[(u16, Class); 4]>;

/// The search for the next node of a chain.
struct Search<'a> {
    nodes: &'a Nodes,
    wanted: &'a Wanted<'a>,
    chain: &'a [(u16, Class)],
    choices: [(Cost, Tier); 3],
    now_ms: u64,
}

/// The least is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// No device has room for a whole block. It may do for a short one.
    is_tight: bool,
    /// The replicas that its rack has already.
    neighbours: usize,
    across: u8,
    is_remote: bool,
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
    let (mut chain, mut tiers) = (Chain::new(), Tiers::new());
    while chain.len() < wanted.replication.into() {
        let choices = rules::choices(wanted.policy, &tiers);
        let search = Search { nodes, wanted, chain: &chain, choices, now_ms };
        let Some((position, mut class)) = search.run(rng) else { break };
        let chosen = &mut nodes[position];
        chosen.placed = chosen.placed.saturating_add(1);
        // New data is likely to be read soon.
        if wanted.policy == Some(Policy::Auto)
            && !tiers.contains(&Tier::Flash)
            && chosen.shelf(Tier::Flash).admits_new(wanted.block_size * u64::from(chosen.placed))
        {
            class = chosen.class_in(Tier::Flash, wanted.block_size).unwrap_or(class);
        }
        tiers.push(Tier::of(class));
        chain.push((position, class));
    }
    chain.into_iter().map(|(position, class)| (nodes[position].known.id, class)).collect()
}

impl Search<'_> {
    fn run(&self, rng: &mut fastrand::Rng) -> Option<(u16, Class)> {
        let is_unbeaten = |(rank, _): &(Rank, _)| {
            let neighbours = (rank.neighbours, self.chain.len());
            !rank.is_tight && self.nodes.is_unbeaten(neighbours, rank.across, &self.choices)
        };
        let sample = self.nodes.sample(self.wanted.writer, rng);
        let sampled = sample.and_then(|sample| self.best(sample, rng)).filter(is_unbeaten);
        sampled.or_else(|| self.best(self.nodes.positions(), rng)).map(|(_, choice)| choice)
    }

    fn best(
        &self,
        among: impl IntoIterator<Item = u16>,
        rng: &mut fastrand::Rng,
    ) -> Option<(Rank, (u16, Class))> {
        let (wanted, chain) = (self.wanted, self.chain.iter().map(|&(position, _)| position));
        let ranked = among.into_iter().filter_map(|position| {
            let node = &self.nodes[position];
            if !is_usable(node, self.now_ms)
                || wanted.exclude.contains(&node.known.id)
                || chain.clone().any(|other| other == position)
            {
                return None;
            }
            let is_tight = !fits(node, wanted.block_size);
            let bytes = if is_tight { 1 } else { wanted.block_size };
            let (cost, class) = node.choose(&self.choices, bytes)?;
            let rank = Rank {
                is_tight,
                neighbours: self.nodes.in_rack_of(position, chain.clone()),
                across: cost.across,
                is_remote: node.ip.is_none() || node.ip != wanted.writer,
            };
            Some((rank, merit(node, Tier::of(class), 0, rng), (position, class)))
        });
        let best = ranked.min_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        best.map(|(rank, _, choice)| (rank, choice))
    }
}

/// Whether a live node has working disks, and no room on them.
pub fn any_full(nodes: &Nodes, now_ms: u64) -> bool {
    nodes.all.iter().any(|node| node.is_live(now_ms) && free_bytes(node).max() == Some(0))
}
