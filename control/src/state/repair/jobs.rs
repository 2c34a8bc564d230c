//! The orders that are under way. A block has at most one job, whose steps follow its outcomes.
//!
//! Only a job discards a replica, and only when as many others as the block wants have vouched in
//! the step before. A vouch voids all earlier discards on its node, so those replicas stay whatever
//! was lost, is late, or was ordered by another leader.

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, ErrorKind, NodeId, Result};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::repair::{Authority, ClosedBlock, Discard, Fetch, Finding, Move, Vouch};

use super::Repairs;
use super::moves::Shift;
use super::needs::{Holders, Need, Positions, Urgency};
use crate::state::blocks::{Blocks, Damage};
use crate::state::nodes::Nodes;
use crate::state::tiers::rules::{self, Tier};
use crate::state::{Action, State, placement};

const REVIEW_MS: u64 = 500;

/// How long an order about `bytes` may take. A node at its lowest bandwidth is faster.
pub fn patience_ms(bytes: u64) -> u64 {
    120_000 + bytes / 256
}

pub struct Job {
    block: ClosedBlock,
    step: Step,
    serial: u64,
    /// The nodes whose room it takes.
    charged: Positions,
    awaited: Positions,
    /// The awaited nodes that have reported the block, or registered, since the order. A reply may
    /// be older than that, and no report would correct it, so it changes no hint.
    overtaken: Positions,
    /// The last node that failed in this step.
    culprit: Option<u16>,
    due_ms: u64,
    /// It moves the replica of this node to another.
    pub shed: Option<u16>,
    /// The node and the tier to which it brings a replica.
    promise: Option<(u16, Tier)>,
}

impl Job {
    pub fn is_move(&self) -> bool {
        self.shed.is_some() || matches!(self.step, Step::Move)
    }

    fn overtake(&mut self, node: u16) {
        if self.awaited.contains(&node) && !self.overtaken.contains(&node) {
            self.overtaken.push(node);
        }
    }
}

impl Repairs {
    /// Notes that a node has reported on a block.
    pub fn overtake(&mut self, id: BlockId, node: u16) {
        if let Some(job) = self.running.get_mut(&id) {
            job.overtake(node);
        }
    }

    /// Notes that a node will report on all blocks.
    pub fn overtake_all(&mut self, node: u16) {
        self.running.values_mut().for_each(|job| job.overtake(node));
    }
}

enum Step {
    Fetch,
    Move,
    Check,
    Vouch { survivors: Positions },
    Discard,
}

/// A job starts, or else names a node that has no room for it.
pub type Start = Result<(), u16>;

impl State {
    pub(super) fn start_check(&mut self, holders: &Holders) -> Start {
        self.check_room(&holders.doubted)?;
        let vouch =
            |node, authority, block| Action::Vouch { node, call: Vouch { authority, block } };
        self.order(holders.block, Step::Check, &holders.doubted, None, vouch);
        Ok(())
    }

    pub(super) fn start_copy(&mut self, holders: &Holders, need: Need) -> Start {
        let sample = self.nodes.sample(None, &mut self.rng);
        let sampled = sample.and_then(|sample| self.best_target(holders, sample, need));
        let best = (sampled.filter(|&(_, is_unbeaten)| is_unbeaten))
            .or_else(|| self.best_target(holders, self.nodes.positions(), need));
        self.start_fetch(holders, best.expect("the need is feasible").0, None)
    }

    /// Also gives whether no other node could be better, but for its load and its free space.
    fn best_target(
        &mut self,
        holders: &Holders,
        among: impl IntoIterator<Item = u16>,
        need: Need,
    ) -> Option<((u16, Class), bool)> {
        let (backlog, now_ms) = (&self.repairs.backlog, self.now.steady_ms);
        let culprit = backlog.culprit(holders.block.id);
        let choices = rules::choices(holders.policy, &holders.tiers(holders.counted()));
        let ranked = holders.targets(&self.nodes, among, need).filter_map(|node| {
            let (cost, class) = self.nodes[node].choose(&choices, holders.block.len)?;
            let neighbours = self.nodes.in_rack_of(node, holders.counted());
            let is_in_place = holders.damaged.contains(&node);
            let is_busy = !backlog.has_room(node, now_ms);
            // Blocks that must wait are dealt evenly over the lanes.
            let merit = match is_busy {
                true => self.rng.f64(),
                false => placement::merit(
                    &self.nodes[node],
                    Tier::of(class),
                    backlog.jobs(node),
                    &mut self.rng,
                ),
            };
            let rank = (Some(node) == culprit, neighbours, cost.across, is_in_place, is_busy);
            Some((rank, merit, (node, class)))
        });
        let (rank, _, target) = ranked.min_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)))?;
        let (is_culprit, neighbours, across, is_in_place, _) = rank;
        let neighbours = (neighbours, holders.counted().count());
        let is_unbeaten = self.nodes.is_unbeaten(neighbours, across, &choices);
        Some((target, is_unbeaten && !is_culprit && !is_in_place))
    }

    pub(super) fn start_shift(&mut self, holders: &Holders, shift: Shift) -> Start {
        let Shift { from, to, class } = shift;
        if from != to {
            return self.start_fetch(holders, (to, class), Some(from));
        }
        self.check_room(&[to])?;
        let order =
            |node, authority, block| Action::Move { node, call: Move { authority, block, class } };
        self.order(holders.block, Step::Move, &[to], None, order);
        self.promise(holders.block, to, class);
        Ok(())
    }

    /// Books the space that the block's job will take.
    fn promise(&mut self, block: ClosedBlock, node: u16, class: Class) {
        let job = self.repairs.running.get_mut(&block.id).expect("the block has a job");
        job.promise = Some((node, Tier::of(class)));
        self.nodes[node].room.promise(Tier::of(class), block.len);
    }

    fn start_fetch(
        &mut self,
        from: &Holders,
        (target, class): (u16, Class),
        shed: Option<u16>,
    ) -> Start {
        self.check_room(&[target])?;
        let (backlog, now_ms) = (&self.repairs.backlog, self.now.steady_ms);
        let mut sources = from.readable.clone();
        self.rng.shuffle(&mut sources);
        if sources.iter().any(|&node| backlog.has_room(node, now_ms)) {
            sources.sort_by_key(|&node| (!backlog.has_room(node, now_ms), backlog.jobs(node)));
        }
        sources.extend(from.damaged.iter().copied().filter(|&node| node != target));
        let first = sources.first().copied();
        self.check_room(first.as_slice())?;

        let sources: Vec<_> = sources.iter().filter_map(|&it| self.nodes[it].address()).collect();
        let fetch = |node, authority, block| Action::Fetch {
            node,
            call: Fetch { authority, block, sources: sources.clone(), class: Some(class) },
        };
        self.order(from.block, Step::Fetch, &[target], first, fetch).shed = shed;
        self.promise(from.block, target, class);
        Ok(())
    }

    /// A move goes on in the room that its fetch has left.
    pub(super) fn start_trim(&mut self, holders: &Holders, shed: Option<u16>) -> Start {
        let culprit = self.repairs.backlog.culprit(holders.block.id);
        let survivors = holders.survivors(&self.nodes, shed, culprit);
        if shed.is_none() {
            self.check_room(&survivors)?;
        }
        let step = Step::Vouch { survivors: survivors.clone() };
        let vouch =
            |node, authority, block| Action::Vouch { node, call: Vouch { authority, block } };
        self.order(holders.block, step, &survivors, None, vouch).shed = shed;
        Ok(())
    }

    /// Discards all replicas but the survivors, if those are still enough.
    fn start_discard(&mut self, holders: &Holders, survivors: &[u16], shed: Option<u16>) {
        let are_enough = survivors.len() >= holders.wanted
            && survivors.iter().all(|node| holders.good.contains(node));
        let others = holders.good.iter().chain(&holders.leaving).chain(&holders.damaged);
        let victims: Positions = others.copied().filter(|it| !survivors.contains(it)).collect();
        if !are_enough || victims.is_empty() {
            return self.reconsider(holders.block.id);
        }
        let discard =
            |node, authority, block| Action::Discard { node, call: Discard { authority, block } };
        self.order(holders.block, Step::Discard, &victims, None, discard).shed = shed;
    }

    fn check_room(&self, nodes: &[u16]) -> Start {
        let is_busy = |node: &&u16| !self.repairs.backlog.has_room(**node, self.now.steady_ms);
        nodes.iter().find(is_busy).map_or(Ok(()), |&busy| Err(busy))
    }

    /// Begins a step, with one order to each of `nodes`.
    fn order(
        &mut self,
        block: ClosedBlock,
        step: Step,
        nodes: &[u16],
        source: Option<u16>,
        action: impl Fn(NodeAddress, Authority, ClosedBlock) -> Action,
    ) -> &mut Job {
        let (leader, repairs) = (self.leader.as_mut().expect("it leads"), &mut self.repairs);
        repairs.serial += 1;
        let authority = Authority { leader: leader.id, serial: repairs.serial };
        for &node in nodes {
            let address = self.nodes[node].address().expect("a live node has registered");
            leader.actions.push_back(action(address, authority, block));
        }
        let charged: Positions = nodes.iter().copied().chain(source).collect();
        charged.iter().for_each(|&node| repairs.backlog.charge(node, block.len));
        let job = Job {
            block,
            step,
            serial: repairs.serial,
            charged,
            awaited: nodes.into(),
            overtaken: Positions::new(),
            culprit: None,
            due_ms: self.now.steady_ms + patience_ms(block.len),
            shed: None,
            promise: None,
        };
        repairs.running.entry(block.id).insert_entry(job).into_mut()
    }

    pub fn fetched(&mut self, node: NodeId, call: &Fetch, outcome: Result<()>) {
        self.hear_done(node, call.authority, call.block, outcome, |blocks, nodes, node| {
            blocks.confirm(nodes, call.block.id, node, call.class);
        });
    }

    pub fn moved(&mut self, node: NodeId, call: &Move, outcome: Result<()>) {
        self.hear_done(node, call.authority, call.block, outcome, |blocks, nodes, node| {
            blocks.edit(nodes, call.block.id, |_, hints| {
                hints
                    .iter_mut()
                    .filter(|it| it.node() == node)
                    .for_each(|it| it.class = call.class);
            });
        });
    }

    pub fn vouched(&mut self, node: NodeId, call: &Vouch, outcome: Result<Finding>) {
        let id = call.block.id;
        self.hear_outcome(
            node,
            call.authority,
            call.block,
            outcome,
            |blocks, nodes, node, finding| match finding {
                Finding::Intact => blocks.clear_damage(nodes, id, node, |_| true),
                Finding::Damaged => blocks.mark_corrupt(nodes, id, node, Damage::Checksum),
                Finding::Absent => blocks.forget(nodes, id, node),
                Finding::Changed => {}
            },
        );
    }

    pub fn discarded(&mut self, node: NodeId, call: &Discard, outcome: Result<()>) {
        self.hear_done(node, call.authority, call.block, outcome, |blocks, nodes, node| {
            blocks.forget(nodes, call.block.id, node);
        });
    }

    /// An order that was carried out is as good as a vouch that found all in order.
    fn hear_done(
        &mut self,
        node: NodeId,
        authority: Authority,
        block: ClosedBlock,
        outcome: Result<()>,
        learn: impl FnOnce(&mut Blocks, &Nodes, u16),
    ) {
        let outcome = outcome.map(|()| Finding::Intact);
        self.hear_outcome(node, authority, block, outcome, |blocks, nodes, node, _| {
            learn(blocks, nodes, node);
        });
    }

    /// Takes an awaited reply about an unchanged block. `learn` corrects the hints from it.
    fn hear_outcome(
        &mut self,
        node: NodeId,
        authority: Authority,
        block: ClosedBlock,
        outcome: Result<Finding>,
        learn: impl FnOnce(&mut Blocks, &Nodes, u16, Finding),
    ) {
        let is_ours = self.leader.as_ref().is_some_and(|leader| leader.id == authority.leader);
        let job = self.repairs.running.get(&block.id).filter(|it| it.serial == authority.serial);
        let is_awaited = |node: &u16| is_ours && job.is_some_and(|job| job.awaited.contains(node));
        let Some(node) = self.nodes.position(node).filter(is_awaited) else { return };
        if self.sort_holders(block.id).is_none_or(|holders| holders.block != block) {
            self.end_job(block.id);
            return self.reconsider(block.id);
        }
        let job = self.repairs.running.get_mut(&block.id).expect("it was found");
        let has_failed = match outcome {
            Ok(finding) => {
                if !job.overtaken.contains(&node) {
                    learn(&mut self.stored.blocks, &self.nodes, node, finding);
                }
                // Whatever the reports say, only an intact replica is a survivor.
                if let Step::Vouch { survivors } = &mut job.step {
                    survivors.retain(|survivor| *survivor != node || finding == Finding::Intact);
                }
                finding == Finding::Changed
            }
            Err(cause) => {
                use ErrorKind::{Busy, Corrupt, MissingReplica, StaleStamp};
                // Other errors say more about the node than about the block.
                if !matches!(cause.kind, Busy | Corrupt | MissingReplica | StaleStamp) {
                    self.repairs.backlog.rest(node, self.now.steady_ms);
                }
                true
            }
        };
        job.awaited.retain(|other| *other != node);
        job.culprit = has_failed.then_some(node).or(job.culprit);
        if job.awaited.is_empty() {
            self.finish_step(block.id);
        }
    }

    fn finish_step(&mut self, id: BlockId) {
        let job = self.end_job(id).expect("the block has a job");
        if job.culprit.is_some() {
            return self.back_off(id, job.culprit);
        }
        let holders = self.sort_holders(id).expect("the block is unchanged");
        match job.step {
            Step::Vouch { survivors } => self.start_discard(&holders, &survivors, job.shed),
            Step::Fetch if job.shed.is_some() && holders.good.len() > holders.wanted => {
                self.start_trim(&holders, job.shed).expect("a move needs no room");
            }
            Step::Fetch | Step::Move | Step::Check | Step::Discard => self.reconsider(id),
        }
    }

    fn reconsider(&mut self, id: BlockId) {
        self.repairs.backlog.forgive(id);
        if let Some(holders) = self.sort_holders(id) {
            self.consider(&holders);
        }
    }

    fn back_off(&mut self, id: BlockId, culprit: Option<u16>) {
        if !self.repairs.backlog.fail(id, culprit, self.now.steady_ms) {
            self.repairs.survey.note_overflow(id, Urgency::Surplus);
        }
    }

    /// Frees the room of a job. Its outcomes are then ignored, and reports tell what it did.
    pub(super) fn end_job(&mut self, id: BlockId) -> Option<Job> {
        let job = self.repairs.running.remove(&id)?;
        job.charged.iter().for_each(|&node| self.repairs.backlog.release(node, job.block.len));
        if let Some((node, tier)) = job.promise {
            self.nodes[node].room.land(tier, job.block.len);
        }
        Some(job)
    }

    /// Gives up on the jobs that are overdue, or wait for a silent node.
    pub(super) fn review_jobs(&mut self) {
        let now_ms = self.now.steady_ms;
        if now_ms < self.repairs.review_ms {
            return;
        }
        self.repairs.review_ms = now_ms + REVIEW_MS;
        let mut stuck = Vec::new();
        for (&id, job) in &self.repairs.running {
            let silent = job.awaited.iter().find(|&&node| !self.nodes[node].is_present());
            let overdue = job.awaited.first().filter(|_| job.due_ms <= now_ms);
            stuck.extend(silent.or(overdue).map(|&culprit| (id, culprit)));
        }
        for (id, culprit) in stuck {
            self.end_job(id);
            self.back_off(id, Some(culprit));
        }
    }

    /// Whether the replica has been ordered away.
    pub(in crate::state) fn is_being_discarded(&self, id: BlockId, node: u16) -> bool {
        let job = self.repairs.running.get(&id);
        job.is_some_and(|job| matches!(job.step, Step::Discard) && job.awaited.contains(&node))
    }
}
