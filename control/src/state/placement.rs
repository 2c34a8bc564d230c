//! Chooses the chain of a new block.

use std::net::IpAddr;

use ringfs_core::NodeId;
use smallvec::SmallVec;

use super::nodes::{Node, Nodes};

/// Nodes whose merit differs by less than this fraction are tied.
const TIE: f64 = 0.05;

pub struct Wanted<'a> {
    pub replication: u8,
    pub block_size: u64,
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
    merit: f64,
}

fn free_bytes(node: &Node) -> impl Iterator<Item = u64> {
    node.devices().map(|device| device.free_bytes)
}

/// Whether a device of the node has room for `bytes`.
pub fn fits(node: &Node, bytes: u64) -> bool {
    free_bytes(node).any(|free| free >= bytes)
}

/// Its free bytes for each block that it is writing, with `more` on their way.
pub fn merit(node: &Node, more: u32, rng: &mut fastrand::Rng) -> f64 {
    let free: f64 = free_bytes(node).map(|bytes| bytes as f64).sum();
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

/// Gives as many of the wanted nodes as there are.
pub fn place(
    nodes: &mut Nodes,
    wanted: &Wanted,
    now_ms: u64,
    rng: &mut fastrand::Rng,
) -> Vec<NodeId> {
    let mut candidates = SmallVec::<[Candidate; 8]>::new();
    for node in &mut nodes.all {
        if !is_usable(node, now_ms) || wanted.exclude.contains(&node.known.id) {
            continue;
        }
        candidates.push(Candidate {
            is_tight: !fits(node, wanted.block_size),
            rack_replicas: 0,
            is_remote: node.ip.is_none() || node.ip != wanted.writer,
            merit: merit(node, 0, rng),
            node,
        });
    }
    let rank = |of: &Candidate| (of.is_tight, of.rack_replicas, of.is_remote);
    let mut chain = Vec::with_capacity(wanted.replication.into());
    while chain.len() < wanted.replication.into()
        && let Some((best, _)) = (candidates.iter().enumerate())
            .min_by(|(_, a), (_, b)| rank(a).cmp(&rank(b)).then(b.merit.total_cmp(&a.merit)))
    {
        let chosen = candidates.swap_remove(best).node;
        for other in &mut candidates {
            other.rack_replicas += u8::from(other.node.known.rack == chosen.known.rack);
        }
        chosen.placed = chosen.placed.saturating_add(1);
        chain.push(chosen.known.id);
    }
    chain
}

/// Whether a live node has working disks, and no room on them.
pub fn any_full(nodes: &Nodes, now_ms: u64) -> bool {
    nodes.all.iter().any(|node| node.is_live(now_ms) && free_bytes(node).max() == Some(0))
}
