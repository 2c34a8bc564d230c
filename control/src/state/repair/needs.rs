//! What a closed block needs, and which nodes should give it that.

use ringfs_core::BlockId;
use ringfs_core::tiers::Policy;
use ringfs_rpc::repair::ClosedBlock;
use ringfs_rpc::roster::Duty;
use smallvec::SmallVec;

use crate::state::State;
use crate::state::blocks::{Block, Blocks, Damage, Health, Hints};
use crate::state::nodes::{Node, Nodes, Standing};
use crate::state::placement;
use crate::state::tiers::rules::{Cost, Tier, Tiers};

pub type Positions = SmallVec<[u16; 4]>;

/// The most urgent is the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// One more failure could lose it.
    Endangered,
    Short,
    /// It has enough replicas, in the wrong places.
    Misplaced,
    Surplus,
    /// Its policy wants another tier.
    OffTier,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// To know whether its doubted replicas are damaged.
    Check,
    Copy,
    /// A copy in a second rack.
    Spread,
    Trim,
    /// A replica on another tier.
    Move,
}

/// The nodes that hold a block, by what their replicas are worth. Lost nodes are in `all` only.
pub struct Holders {
    pub block: ClosedBlock,
    pub wanted: usize,
    pub policy: Option<Policy>,
    pub hints: Hints,
    pub all: Positions,
    /// Undamaged, on nodes that serve.
    pub good: Positions,
    /// Undamaged, on live nodes that are being drained.
    pub leaving: Positions,
    /// Undamaged, on nodes that are expected to serve again.
    pub expected: Positions,
    /// Undamaged, on any live node.
    pub readable: Positions,
    /// On live nodes, and damaged or said to be.
    pub damaged: Positions,
    /// The part of `damaged` that its nodes have not confirmed.
    pub doubted: Positions,
}

impl Holders {
    pub fn new(id: BlockId, block: &Block, blocks: &Blocks, nodes: &Nodes) -> Self {
        let [all, good, leaving, expected, readable, damaged, doubted] = Default::default();
        let mut this = Self {
            block: ClosedBlock { id, stamp: block.stamp, len: block.len.into() },
            wanted: block.replication().into(),
            policy: block.policy(),
            hints: blocks.hints(id, block),
            all,
            good,
            leaving,
            expected,
            readable,
            damaged,
            doubted,
        };
        for position in this.hints.iter().map(|hint| hint.node()) {
            let node = &nodes[position];
            this.all.push(position);
            if let Some(&damage) = blocks.corrupt.get(&(id, position)) {
                let live = node.is_present().then_some(position);
                this.damaged.extend(live);
                this.doubted.extend(live.filter(|_| damage != Damage::Checksum));
                continue;
            }
            this.readable.extend(node.is_present().then_some(position));
            match node.standing {
                Standing::Serving => this.good.push(position),
                Standing::Leaving => this.leaving.push(position),
                Standing::Resting | Standing::Away => this.expected.push(position),
                Standing::Lost => {}
            }
        }
        this
    }

    /// Of one of `all`.
    pub fn tier(&self, node: u16) -> Tier {
        self.hints.iter().find(|hint| hint.node() == node).expect("it has a replica").tier()
    }

    pub fn tiers(&self, nodes: impl Iterator<Item = u16>) -> Tiers {
        nodes.map(|node| self.tier(node)).collect()
    }

    /// What a replica takes on a device, with its checksums and its record.
    pub fn weight(&self) -> u64 {
        self.block.len + self.block.len / 128 + 128
    }

    /// Whether it has nothing but good replicas, and no surplus. Only such a block changes tier.
    pub fn is_plain(&self) -> bool {
        self.good.len() == self.all.len() && self.good.len() <= self.wanted
    }

    /// The replicas that count towards its replication.
    pub fn counted(&self) -> impl Iterator<Item = u16> + Clone {
        self.good.iter().chain(&self.expected).copied()
    }

    /// Whether it is down to one copy on nodes that serve, or to none.
    fn is_exposed(&self) -> bool {
        self.good.len() < self.wanted.min(2)
    }

    fn is_in_one_rack(&self, nodes: &Nodes) -> bool {
        self.wanted > 1 && self.counted().count() > 1 && !nodes.spans_racks(self.counted())
    }

    /// What it needs, the first choice first.
    fn needs(&self, nodes: &Nodes) -> SmallVec<[(Urgency, Need); 4]> {
        let (counted, is_whole) = (self.counted().count(), self.good.len() >= self.wanted);
        let urgency = match self.readable.len() {
            readable if readable < self.wanted.min(2) => Urgency::Endangered,
            _ if counted + self.leaving.len() < self.wanted => Urgency::Short,
            _ => Urgency::Misplaced,
        };
        let is_short =
            counted < self.wanted || self.is_exposed() || !(is_whole || self.leaving.is_empty());
        let has_source = self.readable.len() + self.damaged.len() > 0;
        let has_surplus = self.good.len() + self.leaving.len() + self.damaged.len() > self.wanted;
        let surplus = if self.leaving.is_empty() { Urgency::Surplus } else { Urgency::Misplaced };
        let needs = [
            (!self.doubted.is_empty(), urgency, Need::Check),
            (is_short && has_source, urgency, Need::Copy),
            (is_whole && has_surplus, surplus, Need::Trim),
            (
                is_whole && nodes.has_racks && self.is_in_one_rack(nodes),
                Urgency::Misplaced,
                Need::Spread,
            ),
        ];
        needs.into_iter().filter(|it| it.0).map(|(_, urgency, need)| (urgency, need)).collect()
    }

    /// The nodes that could take a copy if they had the space. A damaged one is mended in place.
    fn candidates<'a>(
        &'a self,
        nodes: &'a Nodes,
        among: impl IntoIterator<Item = u16>,
        need: Need,
    ) -> impl Iterator<Item = (u16, &'a Node)> {
        among.into_iter().map(|position| (position, &nodes[position])).filter(
            move |&(position, node)| {
                node.standing == Standing::Serving
                    && !self.good.contains(&position)
                    && (need != Need::Spread || nodes.in_rack_of(position, self.counted()) == 0)
            },
        )
    }

    pub fn targets<'a>(
        &'a self,
        nodes: &'a Nodes,
        among: impl IntoIterator<Item = u16>,
        need: Need,
    ) -> impl Iterator<Item = u16> {
        let fit =
            self.candidates(nodes, among, need).filter(|it| placement::fits(it.1, self.block.len));
        fit.map(|(position, _)| position)
    }

    /// The good replicas to keep: in as many racks as can be, on the right tiers, and then on the
    /// emptiest nodes.
    /// `shed` is the last choice, and `avoided` the last among its equals.
    pub fn survivors(&self, nodes: &Nodes, shed: Option<u16>, avoided: Option<u16>) -> Positions {
        let mut kept = Positions::new();
        while kept.len() < self.wanted {
            let tiers = self.tiers(kept.iter().copied());
            let rank = |node: u16| {
                let cost = Cost::with(self.policy, &tiers, self.tier(node));
                let neighbours = nodes.in_rack_of(node, kept.iter().copied());
                (Some(node) == shed, neighbours, Some(node) == avoided, cost.across)
            };
            let fill = |node: u16| nodes[node].usage().fill();
            let rest = self.good.iter().copied().filter(|node| !kept.contains(node));
            let best =
                rest.min_by(|&a, &b| rank(a).cmp(&rank(b)).then(fill(a).total_cmp(&fill(b))));
            kept.push(best.expect("the block is whole"));
        }
        kept
    }
}

impl State {
    /// Whether all replicas of a closed block are in one rack, although the cluster has more.
    pub fn is_misplaced(&self, id: BlockId, block: &Block) -> bool {
        self.nodes.has_racks
            && block.health() != Health::Open
            && Holders::new(id, block, &self.stored.blocks, &self.nodes).is_in_one_rack(&self.nodes)
    }

    /// The first need that the cluster has the nodes for. After each failure the next one gets a
    /// turn, so that one which cannot be met does not hold up the others.
    pub(super) fn feasible_need(&mut self, holders: &Holders) -> Option<(Urgency, Need)> {
        let mut needs = holders.needs(&self.nodes);
        needs.retain(|&mut (_, need)| {
            let is_feasible = matches!(need, Need::Check | Need::Trim)
                || holders.targets(&self.nodes, self.nodes.positions(), need).next().is_some();
            if !is_feasible
                && holders.candidates(&self.nodes, self.nodes.positions(), need).next().is_some()
            {
                self.repairs.survey.note_lack_of_space();
            }
            is_feasible
        });
        // A move never takes the turn of a repair.
        if needs.is_empty() && holders.is_plain() {
            match self.can_move(holders) {
                Some(true) => needs.push((Urgency::OffTier, Need::Move)),
                Some(false) => self.repairs.survey.note_lack_of_space(),
                None => {}
            }
        }
        let failures = self.repairs.backlog.failures(holders.block.id) as usize;
        needs.get(failures.checked_rem(needs.len())?).copied()
    }

    /// The drained or resting nodes that this block keeps from stopping.
    pub(super) fn depended_on(&self, holders: &Holders) -> Positions {
        let is_needed = |node: &u16| match self.nodes[*node].duty(self.now.wall_ms) {
            Duty::Serve | Duty::Retire => false,
            // A leaving replica is discarded once the others have vouched.
            Duty::Drain => holders.good.len() < holders.wanted || holders.leaving.contains(node),
            Duty::Maintenance { .. } => holders.is_exposed(),
        };
        holders.all.iter().copied().filter(is_needed).collect()
    }
}
