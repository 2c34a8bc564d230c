//! Delivers the orders of repair.

use ringfs_core::{BlockId, NodeId};
use ringfs_rpc::name::{Changes, SetAttributes};
use ringfs_rpc::roster::{Duty, SetDuty};

use super::cluster::Cluster;
use crate::state::Action;

pub const DELAY_MS: u64 = 5 * 60_000;

impl Cluster {
    /// Has a node carry out an order. If it `is_answered`, the leader hears the outcome. Gives what
    /// the node has to report on.
    pub fn execute(&mut self, order: &Action, is_answered: bool) -> Option<(NodeId, BlockId)> {
        macro_rules! answer {
            ($node:ident, $call:ident, $hear:ident, $outcome:expr) => {{
                let outcome = $outcome;
                if is_answered {
                    self.leader.$hear($node.id, $call, outcome);
                }
                Some(($node.id, $call.block.id))
            }};
        }
        match order {
            Action::Fetch { node, call } => {
                let sources = call.sources.iter().map(|source| &self.nodes[&source.id]);
                let copies =
                    sources.filter(|it| it.is_up).filter_map(|it| it.bad_cells(call.block));
                let bad_cells = copies.fold(u8::MAX, |all, bad| all & bad);
                answer!(node, call, fetched, self.node(node.id).fetch(call, bad_cells))
            }
            Action::Move { node, call } => {
                answer!(node, call, moved, self.node(node.id).relocate(call))
            }
            Action::Vouch { node, call } => {
                answer!(node, call, vouched, self.node(node.id).vouch(call))
            }
            Action::Discard { node, call } => {
                answer!(node, call, discarded, self.node(node.id).discard(call))
            }
            _ => None,
        }
    }

    /// Has a node that is up report on a block to both members.
    pub fn announce(&mut self, id: NodeId, block: BlockId) {
        let node = &self.nodes[&id];
        for state in [&mut self.leader, &mut self.follower].into_iter().filter(|_| node.is_up) {
            // A node that must register first tells of the block then.
            let _ = node.report(id, block, state, self.now);
        }
    }

    /// Lets both members work, and collects the leader's orders.
    pub fn plan(&mut self) {
        while self.leader.work() | self.follower.work() {}
        self.act();
    }

    /// Delivers orders until there are none, while no time passes. Gives how many there were.
    pub fn settle(&mut self) -> usize {
        for count in 0..100_000 {
            self.plan();
            let Some(order) = self.orders.pop_front() else { return count };
            if let Some((node, block)) = self.execute(&order, true) {
                self.announce(node, block);
            }
        }
        panic!("the orders never end");
    }

    /// Lets time pass, a second at a time. Gives how many orders there were.
    pub fn run(&mut self, ms: u64) -> usize {
        let second = |_| {
            self.pass(1000);
            self.settle()
        };
        (0..ms / 1000).map(second).sum()
    }

    /// As [`Cluster::new`], when the members have run for a while.
    pub fn started(racks: &str) -> Self {
        let mut this = Self::new(racks);
        this.run(10_000);
        this
    }

    /// The nodes that are up, and have the block without damage.
    pub fn intact(&self, block: BlockId) -> Vec<NodeId> {
        let stamp = self.leader.stored.blocks.get(block).stamp;
        let nodes = self.nodes.iter().filter(|(_, node)| {
            let has_it = node.replicas.get(&block).is_some_and(|replica| replica.stamp == stamp);
            node.is_up && has_it && !node.rot.contains_key(&block)
        });
        nodes.map(|(&id, _)| id).collect()
    }

    pub fn set_replication(&mut self, path: &str, replication: u8) {
        let changes = Changes { replication: Some(replication), ..Changes::default() };
        self.call(SetAttributes { path: path.into(), changes }).unwrap();
    }

    pub fn assign(&mut self, node: NodeId, duty: Duty) {
        self.call(SetDuty { node, duty }).unwrap();
    }
}
