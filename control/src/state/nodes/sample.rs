//! Lets a large cluster choose among a few of its nodes, at a cost that does not grow with it.
//!
//! A choice from a sample stands only if no node could do better on racks and tiers. Otherwise it is
//! made again among all nodes.

use std::net::IpAddr;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::{Nodes, Standing};
use crate::state::tiers::rules::{Cost, Tier};

/// A smaller cluster looks at all its nodes.
const FEW_NODES: usize = 64;
const DRAWS: usize = 16;
const LOCAL_DRAWS: usize = 4;

pub type Sample = SmallVec<[u16; DRAWS + LOCAL_DRAWS]>;

impl Nodes {
    pub fn positions(&self) -> std::ops::Range<u16> {
        0..self.all.len() as u16
    }

    /// Distinct nodes at random, with some of those on `host`. `None` in a small cluster.
    pub fn sample(&self, host: Option<IpAddr>, rng: &mut fastrand::Rng) -> Option<Sample> {
        if self.all.len() <= FEW_NODES {
            return None;
        }
        let mut sample: Sample = (0..DRAWS).map(|_| rng.u16(self.positions())).collect();
        match host.and_then(|host| self.hosts.get(&host)) {
            Some(local) if local.len() <= LOCAL_DRAWS => sample.extend_from_slice(local),
            Some(local) => sample.extend((0..LOCAL_DRAWS).map(|_| local[rng.usize(..local.len())])),
            None => {}
        }
        sample.sort_unstable();
        sample.dedup();
        Some(sample)
    }

    /// Whether no node could beat one that has `neighbours` of a block's `replicas` in its rack, and
    /// offers the cost `across` from `choices`.
    pub fn is_unbeaten(
        &self,
        (neighbours, replicas): (usize, usize),
        across: u8,
        choices: &[(Cost, Tier)],
    ) -> bool {
        let best = choices.iter().find(|&&(_, tier)| self.supply.is_open(tier));
        // Replicas that are spread evenly leave no rack with fewer.
        let has_best_rack = neighbours <= replicas / self.racks.max(1);
        has_best_rack && best.is_none_or(|(cost, _)| across <= cost.across)
    }

    pub(super) fn set_ip(&mut self, position: u16, ip: Option<IpAddr>) {
        let old = std::mem::replace(&mut self[position].ip, ip);
        if old == ip {
            return;
        }
        if let Some(old) = old
            && let Some(local) = self.hosts.get_mut(&old)
        {
            local.retain(|other| *other != position);
            if local.is_empty() {
                self.hosts.remove(&old);
            }
        }
        if let Some(ip) = ip {
            self.hosts.entry(ip).or_default().push(position);
        }
    }

    /// The racks of the nodes that serve.
    pub(super) fn count_racks(&self) -> usize {
        let serving = self.all.iter().filter(|node| node.standing == Standing::Serving);
        serving.map(|node| &node.known.rack).collect::<HashSet<_>>().len()
    }
}
