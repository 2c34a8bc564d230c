//! Moves a replica to the tier that its block's policy wants. Each move lowers the block's cost, so
//! none is ever undone.

use ringfs_core::BlockId;
use ringfs_core::tiers::{Class, Policy};

use super::jobs::Start;
use super::needs::Holders;
use crate::state::nodes::Node;
use crate::state::tiers::rules::{self, Cost, Tier};
use crate::state::{State, placement};

/// Takes the replica of `from` to `to`, which may be the same node.
#[derive(Clone, Copy)]
pub struct Shift {
    pub from: u16,
    pub to: u16,
    pub class: Class,
}

/// What will become of a block.
pub enum Prospect {
    InPlace,
    ToMove,
    Unable,
    Open,
}

impl State {
    /// The nodes that could take the place of `from`, without a loss of racks.
    pub(super) fn stand_ins<'a>(
        &'a self,
        holders: &'a Holders,
        from: u16,
        is_wanted: impl Fn(&Node) -> bool + 'a,
    ) -> impl Iterator<Item = u16> {
        let others = holders.good.iter().copied().filter(move |&other| other != from);
        let neighbours = move |node| self.nodes.in_rack_of(node, others.clone());
        let most = neighbours(from);
        let wanted = (0..).zip(&self.nodes.all).filter(move |it| is_wanted(it.1)).map(|it| it.0);
        wanted.filter(move |to| !holders.all.contains(to) && neighbours(*to) <= most)
    }

    /// The moves that lower the cost, to tiers that are open, whether or not the block fits.
    fn openings<'a>(
        &'a self,
        holders: &'a Holders,
    ) -> impl Iterator<Item = (Cost, u16, u16, Tier)> {
        let tiers = holders.tiers(holders.good.iter().copied());
        let gains: Vec<_> = rules::gains(holders.policy, &tiers).collect();
        gains.into_iter().flat_map(move |gain| {
            let (from, tier) = (holders.good[gain.at], gain.tier);
            let is_open = move |node: &Node| node.room.is_open(tier);
            let own = is_open(&self.nodes[from]).then_some(from);
            let stays = self.nodes[from].takes(tier, holders.block.len).is_some();
            let crosses = gain.may_cross && !stays && self.nodes.supply.is_open(tier);
            let others = crosses.then(|| self.stand_ins(holders, from, is_open));
            let targets = own.into_iter().chain(others.into_iter().flatten());
            targets.map(move |to| (gain.cost, from, to, tier))
        })
    }

    /// `None` if no move would help, and otherwise whether there is room for one.
    pub(super) fn can_move(&self, holders: &Holders) -> Option<bool> {
        let mut openings = self.nodes.supply.is_mixed.then(|| self.openings(holders))?.peekable();
        openings.peek()?;
        Some(
            openings
                .any(|(_, _, to, tier)| self.nodes[to].takes(tier, holders.block.len).is_some()),
        )
    }

    pub(super) fn start_move(&mut self, holders: &Holders) -> Start {
        let openings: Vec<_> = self.openings(holders).collect();
        let (backlog, now_ms) = (&self.repairs.backlog, self.now.steady_ms);
        let culprit = backlog.culprit(holders.block.id);
        let ranked = openings.into_iter().filter_map(|(cost, from, to, tier)| {
            let class = self.nodes[to].takes(tier, holders.block.len)?;
            let is_busy = !backlog.has_room(to, now_ms);
            let rank = (Some(to) == culprit, cost.across, from != to, cost, is_busy);
            let merit = match is_busy {
                true => self.rng.f64(),
                false => placement::merit(&self.nodes[to], tier, backlog.jobs(to), &mut self.rng),
            };
            Some((rank, merit, Shift { from, to, class }))
        });
        let best = ranked.min_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        self.start_shift(holders, best.expect("the need is feasible").2)
    }

    /// `policy` is that of its file, which the block may not have taken yet.
    pub(in crate::state) fn prospect(&self, id: BlockId, policy: Option<Policy>) -> Prospect {
        let Some(holders) = self.sort_holders(id) else { return Prospect::Open };
        let holders = Holders { policy, ..holders };
        let cost = Cost::of(policy, &holders.tiers(holders.all.iter().copied()));
        let job = self.repairs.running.get(&id);
        let is_changing = job.is_some() || holders.good.len() > holders.wanted;
        if job.is_some_and(|job| job.is_move())
            || (is_changing && cost.across > 0)
            || (holders.is_plain() && self.can_move(&holders) == Some(true))
        {
            Prospect::ToMove
        } else if cost.across > 0 || holders.readable.is_empty() {
            Prospect::Unable
        } else {
            Prospect::InPlace
        }
    }
}
