//! The policy `auto`: one replica of a hot block rises to flash, and sinks again when it is cold.
//!
//! Reports of heat name the blocks that might rise, and a pass over all blocks finds those that
//! might sink. A node gets a new plan only when its heartbeats show what the last one did.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ringfs_core::BlockId;
use ringfs_core::tiers::Policy;
use ringfs_rpc::node::Heat;
use ringfs_tiering::auto::{self, Item, MAX_MOVES};

use super::moves::Shift;
use super::needs::Holders;
use super::survey::{first_id, pause_ms};
use crate::state::State;
use crate::state::nodes::{Node, Standing};
use crate::state::tiers::rules::Tier;

const ROUND_MS: u64 = 500;
/// After this long, a heartbeat has shown what was moved.
const SETTLE_MS: u64 = 1500;
const MAX_STIRRED: usize = 2048;
const SLICE: usize = 1024;
const SORT_SLICE: usize = 64;
/// A block is old when it has existed for once or twice this long under this leader.
const AGE_MS: u64 = 10 * 60 * 1000;

/// By node, its coldest blocks on flash, each after the bits of its heat.
type Residents = BTreeMap<u16, BTreeSet<(u32, BlockId)>>;

#[derive(Default)]
pub struct Auto {
    /// Blocks that were read, and have no replica on flash.
    stirred: BTreeSet<BlockId>,
    /// Those of the running round, and then the same by the node to which they would rise.
    unsorted: BTreeSet<BlockId>,
    risers: BTreeMap<u16, Vec<Item>>,
    residents: Residents,
    /// Where the running pass goes on, and what it has found.
    pass: Option<(BlockId, Residents)>,
    pass_due_ms: u64,
    round_due_ms: u64,
    errands: BTreeMap<u16, Errands>,
    /// The blocks below the first sequence are old. The second takes its place at `age_due_ms`.
    ages: [u64; 2],
    age_due_ms: u64,
}

/// What is left of the plan for one node's flash.
#[derive(Default)]
struct Errands {
    /// Each block, and whether it rises.
    waiting: VecDeque<(BlockId, bool)>,
    running: Vec<BlockId>,
    active_ms: u64,
}

impl State {
    fn uses_auto(&self) -> bool {
        self.nodes.supply.is_mixed && self.stored.namespace.profiles.has_policy(Policy::Auto)
    }

    /// Every member keeps the heat, so that a new leader knows it.
    pub(in crate::state) fn hear_heat(&mut self, heat: &[Heat], now_ms: u64) {
        if !self.uses_auto() {
            return;
        }
        let (blocks, stirred) = (&self.stored.blocks, &mut self.repairs.auto.stirred);
        for &Heat { block: id, reads, bytes, .. } in heat {
            let block = blocks.table.get(&id).filter(|it| it.policy() == Some(Policy::Auto));
            let Some(block) = block else { continue };
            self.ranking.record(id, block.len.into(), (reads.into(), bytes), now_ms);
            if self.leader.is_some()
                && stirred.len() < MAX_STIRRED
                && self.ranking.is_warm(id, now_ms)
                && blocks.hints(id, block).iter().all(|hint| hint.tier() != Tier::Flash)
            {
                stirred.insert(id);
            }
        }
    }

    pub(super) fn tick_auto(&mut self) {
        if !self.uses_auto() || !self.nodes.is_settled {
            self.repairs.auto = Auto::default();
            return;
        }
        let (auto, now_ms) = (&mut self.repairs.auto, self.now.steady_ms);
        if auto.age_due_ms <= now_ms {
            auto.ages = [auto.ages[1], self.stored.blocks.head.next_sequence];
            auto.age_due_ms = now_ms + AGE_MS;
        }
        if auto.round_due_ms <= now_ms && auto.unsorted.is_empty() && auto.risers.is_empty() {
            auto.round_due_ms = now_ms + ROUND_MS;
            let is_crowded = |node: &Node| node.shelf(Tier::Flash).is_crowded();
            let may_sink = !auto.stirred.is_empty() || self.nodes.all.iter().any(is_crowded);
            if may_sink && auto.pass.is_none() && auto.pass_due_ms <= now_ms {
                auto.pass = Some((first_id(), Residents::new()));
            }
            auto.unsorted = std::mem::take(&mut auto.stirred);
        }
        let mut all = std::mem::take(&mut self.repairs.auto.errands);
        all.retain(|&node, errands| self.run_errands(node, errands));
        self.repairs.auto.errands = all;
    }

    /// Does a slice of the pass, and gives whether it did.
    fn find_residents(&mut self) -> bool {
        let (auto, blocks, now_ms) =
            (&mut self.repairs.auto, &self.stored.blocks, self.now.steady_ms);
        let Some((next, mut found)) = auto.pass.take() else { return false };
        let mut rest = blocks.table.iter_from(&next);
        let slice = rest.by_ref().take(SLICE);
        for (&id, block) in slice.filter(|it| it.1.policy() == Some(Policy::Auto)) {
            for hint in blocks.hints(id, block).iter().filter(|it| it.tier() == Tier::Flash) {
                let coldest = found.entry(hint.node()).or_default();
                coldest.insert((self.ranking.heat(id, now_ms).to_bits(), id));
                if coldest.len() > MAX_MOVES {
                    coldest.pop_last();
                }
            }
        }
        match rest.next() {
            Some((&next, _)) => auto.pass = Some((next, found)),
            None => {
                let is_crowded = |node: &&u16| self.nodes[**node].shelf(Tier::Flash).is_crowded();
                for &node in found.keys().filter(is_crowded) {
                    auto.risers.entry(node).or_default();
                }
                (auto.residents, auto.pass_due_ms) = (found, now_ms + pause_ms(blocks));
            }
        }
        true
    }

    fn movable(&self, id: BlockId) -> Option<Holders> {
        let is_free = !self.repairs.is_occupied_with(id);
        self.sort_holders(id)
            .filter(|it| is_free && it.policy == Some(Policy::Auto) && it.is_plain())
    }

    fn item(&self, holders: &Holders) -> Item {
        let id = holders.block.id;
        Item { id, bytes: holders.weight(), is_old: id.sequence() < self.repairs.auto.ages[0] }
    }

    /// Does a slice of the pass or of the round, and gives whether it did.
    pub(super) fn plan_auto(&mut self) -> bool {
        if self.repairs.auto.unsorted.is_empty() {
            let next = self.repairs.auto.risers.pop_first();
            return next.map(|(node, risers)| self.plan_node(node, risers)).is_some()
                | self.find_residents();
        }
        for _ in 0..SORT_SLICE {
            if let Some(id) = self.repairs.auto.unsorted.pop_first()
                && let Some(holders) = self.movable(id)
                && let Some((_, to)) = self.way_up(&holders)
            {
                let item = self.item(&holders);
                self.repairs.auto.risers.entry(to).or_default().push(item);
            }
        }
        true
    }

    fn plan_node(&mut self, node: u16, risers: Vec<Item>) {
        let mut waits: Vec<_> = risers.iter().map(|item| item.id).collect();
        if !self.repairs.auto.errands.contains_key(&node) {
            let known = self.repairs.auto.residents.get(&node).into_iter().flatten();
            let residents = (known.filter_map(|&(_, id)| self.movable(id)))
                .filter(|holders| self.way_down(holders, node).is_some())
                .map(|holders| self.item(&holders));
            let (shelf, now_ms) = (self.nodes[node].shelf(Tier::Flash), self.now.steady_ms);
            let plan = auto::plan(&self.ranking, shelf, risers, residents.collect(), now_ms);
            let rises = plan.rises.into_iter().map(|id| (id, true));
            let waiting: VecDeque<_> =
                plan.sinks.into_iter().map(|id| (id, false)).chain(rises).collect();
            if !waiting.is_empty() {
                self.repairs.auto.errands.insert(node, Errands { waiting, ..Errands::default() });
            }
            waits = plan.waits;
        }
        // The rest is kept for blocks that are read anew.
        let stirred = &mut self.repairs.auto.stirred;
        waits.truncate((MAX_STIRRED / 2).saturating_sub(stirred.len()));
        stirred.extend(waits);
    }

    /// The node that would give up its replica, and the one on whose flash it would lie. A block
    /// keeps to its choice, so it finds the room that was made for it.
    fn way_up(&self, holders: &Holders) -> Option<(u16, u16)> {
        if holders.good.iter().any(|&node| holders.tier(node) == Tier::Flash) {
            return None;
        }
        let has_flash = |node: &Node| node.standing == Standing::Serving && node.has(Tier::Flash);
        let id = holders.block.id.sequence();
        let luck =
            |&(_, to): &(u16, u16)| fastrand::Rng::with_seed(id << 16 | u64::from(to)).u64(..);
        let own = holders.good.iter().filter(|&&node| has_flash(&self.nodes[node]));
        own.map(|&node| (node, node)).max_by_key(luck).or_else(|| {
            let from =
                |&from: &u16| self.stand_ins(holders, from, has_flash).map(move |to| (from, to));
            holders.good.iter().flat_map(from).max_by_key(luck)
        })
    }

    fn way_down(&self, holders: &Holders, from: u16) -> Option<Shift> {
        if !holders.good.contains(&from) || holders.tier(from) != Tier::Flash {
            return None;
        }
        let class = |node: &Node| node.takes(Tier::Disk, holders.block.len);
        let to = class(&self.nodes[from]).map(|_| from).or_else(|| {
            let others = self.stand_ins(holders, from, move |node| class(node).is_some());
            let fill = |&node: &u16| self.nodes[node].shelf(Tier::Disk).fill();
            others.min_by(|a, b| fill(a).total_cmp(&fill(b)))
        })?;
        Some(Shift { from, to, class: class(&self.nodes[to])? })
    }

    /// Starts the moves that there is room for, and gives whether the plan is still in force.
    fn run_errands(&mut self, node: u16, errands: &mut Errands) -> bool {
        let now_ms = self.now.steady_ms;
        if !errands.waiting.is_empty() || !errands.running.is_empty() {
            errands.active_ms = now_ms;
        }
        errands.running.retain(|id| self.repairs.running.contains_key(id));
        while !self.repairs.backlog.has_urgent()
            && let Some((id, rises)) = errands.waiting.pop_front()
        {
            let Some(holders) = self.movable(id) else { continue };
            let up = || {
                let (from, to) = self.way_up(&holders).filter(|&(_, to)| to == node)?;
                Some(Shift {
                    from,
                    to,
                    class: self.nodes[to].takes(Tier::Flash, holders.block.len)?,
                })
            };
            let Some(shift) = (if rises { up() } else { self.way_down(&holders, node) }) else {
                continue;
            };
            if self.start_shift(&holders, shift).is_err() {
                errands.waiting.push_front((id, rises));
                break;
            }
            self.ranking.note_move(id, now_ms);
            errands.running.push(id);
        }
        now_ms < errands.active_ms + SETTLE_MS
    }
}
