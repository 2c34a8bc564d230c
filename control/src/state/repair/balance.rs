//! Evens out how full each tier of the nodes is, in rounds, for as long as an operator keeps asking.
//!
//! A round starts from what the nodes say they use, and keeps its own accounts of what it moves.

use std::collections::BTreeMap;

use ringfs_core::limits::MAX_BLOCK_BYTES;
use ringfs_core::{BlockId, NodeId, Result, ensure};
use ringfs_rpc::repair::BalanceDisks;
use ringfs_rpc::roster::{Balance, BalanceProgress};

use super::jobs::patience_ms;
use super::moves::Shift;
use super::needs::Holders;
use super::survey::first_id;
use crate::state::nodes::{Node, Nodes, Standing, Usage};
use crate::state::tiers::rules::Tier;
use crate::state::{Action, Caller, Now, State};

/// How long one call keeps blocks moving.
const TERM_MS: u64 = 10_000;
/// After this long, heartbeats show all that was written or moved.
const SETTLE_MS: u64 = 2000;
const SLICE: usize = 128;
const DISKS_EVERY_MS: u64 = 1000;

pub struct Balancing {
    threshold_percent: u8,
    until_ms: u64,
    round: Round,
    accounts: Accounts,
    /// The bytes that were out of bounds when the last round began.
    last_excess: u64,
    disks: BTreeMap<NodeId, Disks>,
    disks_due_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Waiting {
        due_ms: u64,
    },
    Scanning {
        next: BlockId,
    },
    /// Its last moves are under way.
    Landing,
    Done,
}

struct Disks {
    /// `None` until the node answers.
    bytes_left: Option<u64>,
    changed_ms: u64,
}

impl Disks {
    /// A node cannot move the rest if it has moved nothing in the time that one move may take.
    fn is_done(&self, now_ms: u64) -> bool {
        let patience_ms = patience_ms(self.bytes_left.unwrap_or(0).min(MAX_BLOCK_BYTES));
        self.bytes_left == Some(0) || self.changed_ms + patience_ms <= now_ms
    }
}

struct Accounts {
    /// Of the nodes that serve.
    usage: BTreeMap<(u16, Tier), Usage>,
    /// By tier.
    means: [f64; 3],
    threshold: f64,
}

impl Accounts {
    fn new(nodes: &Nodes, threshold_percent: u8) -> Self {
        let serving = (0..).zip(&nodes.all).filter(|it| it.1.standing == Standing::Serving);
        let usage =
            serving.flat_map(|(at, node)| Tier::ALL.map(|tier| ((at, tier), node.usage_of(tier))));
        let usage: BTreeMap<_, _> = usage.filter(|it| it.1.capacity > 0.0).collect();
        let means = std::array::from_fn(|tier| {
            usage.iter().filter(|it| it.0.1 as usize == tier).map(|it| *it.1).sum::<Usage>().fill()
        });
        Self { usage, means, threshold: f64::from(threshold_percent) / 100.0 }
    }

    /// The bytes that nodes have above the bounds, and those that they lack below.
    fn excess(&self) -> [u64; 2] {
        [1.0, -1.0].map(|sign| {
            let beyond = |(&(_, tier), it): (&(u16, Tier), &Usage)| {
                (sign * (it.fill() - self.means[tier as usize]) - self.threshold) * it.capacity
            };
            self.usage.iter().map(|usage| beyond(usage).max(0.0)).sum::<f64>() as u64
        })
    }

    /// Whether a move brings a node nearer to the bounds. The source stays the fuller of the two,
    /// so no move is ever undone.
    fn helps(&self, tier: Tier, from: Usage, to: Usage, bytes: f64) -> bool {
        let mean = self.means[tier as usize];
        let (above, below) = (from.fill() - mean, mean - to.fill());
        above > 0.0
            && below > 0.0
            && above.max(below) > self.threshold
            && from.plus(-bytes).fill() >= to.plus(bytes).fill()
    }

    fn book(&mut self, node: u16, tier: Tier, bytes: f64) {
        self.usage.entry((node, tier)).and_modify(|usage| *usage = usage.plus(bytes));
    }
}

impl State {
    /// On the leader.
    pub fn balance(
        &mut self,
        caller: &Caller,
        call: &Balance,
        now: Now,
    ) -> Result<BalanceProgress> {
        let Balance { threshold_percent } = *call;
        self.check_leads()?;
        self.check_superuser(caller)?;
        ensure!(
            threshold_percent <= 100,
            InvalidArgument,
            "a threshold of {threshold_percent}% is outside 0 to 100"
        );
        let known = self.repairs.balancing.take();
        let known = known.filter(|known| known.threshold_percent == threshold_percent);
        let accounts = || Accounts::new(&self.nodes, threshold_percent);
        let mut balancing = known.unwrap_or_else(|| Balancing {
            threshold_percent,
            until_ms: 0,
            round: Round::Waiting { due_ms: now.steady_ms + SETTLE_MS },
            accounts: accounts(),
            last_excess: u64::MAX,
            disks: BTreeMap::new(),
            disks_due_ms: 0,
        });
        balancing.until_ms = now.steady_ms + TERM_MS;
        let is_done = balancing.round == Round::Done
            && balancing.disks.values().all(|disks| disks.is_done(now.steady_ms));
        let [above, below] = accounts().excess();
        let within = balancing.disks.values().filter_map(|disks| disks.bytes_left);
        let bytes_left = within.fold(above.max(below), u64::saturating_add);
        self.repairs.balancing = (!is_done).then_some(balancing);
        Ok(BalanceProgress { bytes_left, is_done })
    }

    pub fn disks_balanced(&mut self, node: NodeId, call: &BalanceDisks, outcome: Result<u64>) {
        if let Some(balancing) = &mut self.repairs.balancing
            && balancing.threshold_percent == call.threshold_percent
            && let Some(disks) = balancing.disks.get_mut(&node)
            && let Ok(bytes_left) = outcome
            && disks.bytes_left.replace(bytes_left) != Some(bytes_left)
        {
            disks.changed_ms = self.now.steady_ms;
        }
    }

    pub(super) fn tick_balance(&mut self) {
        let now_ms = self.now.steady_ms;
        self.repairs.balancing.take_if(|balancing| balancing.until_ms <= now_ms);
        let Some(balancing) = &mut self.repairs.balancing else { return };
        match balancing.round {
            Round::Landing if self.repairs.running.values().all(|job| job.shed.is_none()) => {
                balancing.round = Round::Waiting { due_ms: now_ms + SETTLE_MS };
            }
            Round::Waiting { due_ms } if due_ms <= now_ms && self.nodes.is_settled => {
                balancing.accounts = Accounts::new(&self.nodes, balancing.threshold_percent);
                let excess = balancing.accounts.excess().into_iter().fold(0, u64::saturating_add);
                let goes_on = (1..balancing.last_excess).contains(&excess);
                let scanning = Round::Scanning { next: first_id() };
                balancing.round = if goes_on { scanning } else { Round::Done };
                balancing.last_excess = excess;
            }
            _ => {}
        }
        if balancing.disks_due_ms <= now_ms {
            balancing.disks_due_ms = now_ms + DISKS_EVERY_MS;
            let call = BalanceDisks { threshold_percent: balancing.threshold_percent };
            let leader = self.leader.as_mut().expect("it leads");
            let mut known = std::mem::take(&mut balancing.disks);
            let serving = self.nodes.all.iter().filter(|it| it.standing == Standing::Serving);
            for node in serving.filter(|it| it.devices().count() > 1).filter_map(|it| it.address())
            {
                let new = Disks { bytes_left: None, changed_ms: now_ms };
                balancing.disks.insert(node.id, known.remove(&node.id).unwrap_or(new));
                leader.actions.push_back(Action::BalanceDisks { node, call });
            }
        }
    }

    /// Scans a slice for blocks to move, and gives whether it can go on without waiting.
    pub(super) fn move_blocks(&mut self) -> bool {
        let Some(Balancing { round: Round::Scanning { next }, accounts, .. }) =
            &self.repairs.balancing
        else {
            return false;
        };
        let slice = if accounts.excess() == [0, 0] { 0 } else { SLICE + 1 };
        let rest = self.stored.blocks.table.iter_from(next).take(slice);
        let ids: Vec<BlockId> = rest.map(|(&id, _)| id).collect();
        let held_up = ids.iter().take(SLICE).find(|&&id| !self.move_block(id));
        let next = held_up.or(ids.get(SLICE));
        let balancing = self.repairs.balancing.as_mut().expect("it was found");
        balancing.round = next.map_or(Round::Landing, |&next| Round::Scanning { next });
        held_up.is_none() && next.is_some()
    }

    /// Moves a replica of the block if that helps. Gives false if it must wait for room.
    fn move_block(&mut self, id: BlockId) -> bool {
        let Some(holders) = self.sort_holders(id) else { return true };
        let is_whole = holders.good.len() == holders.wanted;
        if !holders.is_plain() || !is_whole || self.repairs.is_occupied_with(id) {
            return true;
        }
        let Some(shift) = self.best_move(&holders) else { return true };
        if self.start_shift(&holders, shift).is_err() {
            return false;
        }
        let accounts = &mut self.repairs.balancing.as_mut().expect("it is balancing").accounts;
        let (tier, bytes) = (Tier::of(shift.class), holders.weight() as f64);
        accounts.book(shift.from, tier, -bytes);
        accounts.book(shift.to, tier, bytes);
        true
    }

    /// A replica keeps its tier.
    fn best_move(&self, holders: &Holders) -> Option<Shift> {
        let (accounts, nodes) = (&self.repairs.balancing.as_ref()?.accounts, &self.nodes);
        let sources = holders.good.iter().filter_map(|&from| {
            let tier = holders.tier(from);
            let source = *accounts.usage.get(&(from, tier))?;
            (source.fill() > accounts.means[tier as usize]).then_some((from, tier, source))
        });
        let moves = sources.flat_map(|(from, tier, source)| {
            let serves = |node: &Node| node.standing == Standing::Serving;
            self.stand_ins(holders, from, serves).filter_map(move |to| {
                let target = *accounts.usage.get(&(to, tier))?;
                let helps = accounts.helps(tier, source, target, holders.weight() as f64);
                let class = helps.then(|| nodes[to].class_in(tier, holders.block.len))??;
                let has_room = self.repairs.backlog.has_room(to, self.now.steady_ms);
                Some((has_room, source.fill() - target.fill(), Shift { from, to, class }))
            })
        });
        let best = moves.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        best.map(|(_, _, shift)| shift)
    }
}
