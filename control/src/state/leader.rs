//! What only the leader keeps: its timers, and the actions that they lead to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use foldhash::HashMap;
use ringfs_core::{BlockId, LeaderId, Result, SessionId, ensure};

use super::command::Op;
use super::recovery::Recovery;
use super::repair::Repairs;
use super::{Action, Command, Now, State};

/// After this long, a proposal that was not applied is made again.
pub const PROPOSAL_MS: u64 = 5000;
/// How long a new leader waits for the DataNodes that it knows of.
const WARM_UP_MS: u64 = 3000;
/// A silent session's answers are kept for this long, or for the hard limit if that is longer.
pub const SESSION_MS: u64 = 10 * 60 * 1000;
const CHECKS_PER_TICK: usize = 1024;

pub struct Leader {
    pub id: LeaderId,
    since_ms: u64,
    pub actions: VecDeque<Action>,
    heard_ms: HashMap<SessionId, u64>,
    /// When to look at each session of `heard_ms` again.
    checks: BinaryHeap<Reverse<(u64, SessionId)>>,
    pub recoveries: BTreeMap<BlockId, Recovery>,
    pub reclaim_due_ms: u64,
    found_due_ms: u64,
}

impl Leader {
    pub fn propose(&mut self, op: Op, now: Now) {
        self.actions.push_back(Action::Propose(Command { time_ms: now.wall_ms, op }));
    }

    fn hear(&mut self, session: SessionId, now_ms: u64, hard_limit_ms: u64) {
        if self.heard_ms.insert(session, now_ms).is_none() {
            self.checks.push(Reverse((now_ms.saturating_add(hard_limit_ms), session)));
        }
    }
}

impl State {
    /// Call it once this member leads AND has applied every entry of earlier leaders.
    pub fn lead(&mut self, leader: LeaderId, now: Now) {
        let mut leader = Leader {
            id: leader,
            since_ms: now.steady_ms,
            actions: VecDeque::new(),
            heard_ms: HashMap::default(),
            checks: BinaryHeap::new(),
            recoveries: BTreeMap::new(),
            reclaim_due_ms: 0,
            found_due_ms: 0,
        };
        // Renewals are not logged, so every lease starts afresh.
        for (&session, _) in self.stored.sessions.all.iter() {
            leader.hear(session, now.steady_ms, self.settings.hard_limit_ms);
        }
        for (&slot, lease) in self.stored.leases.files.iter() {
            if let (None, Some(open)) = (lease.holder, &lease.block) {
                let recovery = Recovery::new(self.stored.namespace.id(slot), lease.id);
                leader.recoveries.insert(open.id, recovery);
            }
        }
        (self.leader, self.repairs) = (Some(leader), Repairs::default());
        self.nodes.set_leads(true);
        self.cache.change_role(now.steady_ms);
        self.tick(now);
    }

    /// Call it when this member no longer leads. Repeating it is harmless.
    pub fn follow(&mut self) {
        if self.leader.is_some() {
            self.cache.change_role(self.now.steady_ms);
            self.drop_allegations();
        }
        (self.leader, self.repairs) = (None, Repairs::default());
        self.stored.blocks.troubled = Vec::new();
        self.nodes.set_leads(false);
    }

    pub(super) fn check_leads(&self) -> Result<()> {
        ensure!(self.leader.is_some(), NotLeader, "this NameNode does not lead");
        Ok(())
    }

    pub fn tick(&mut self, now: Now) {
        self.wake(now);
        self.tick_nodes(now.steady_ms);
        self.propose_found();
        self.propose_reclaim();
        self.check_sessions();
        self.tick_recoveries();
        self.tick_repairs();
        self.tick_heritage();
        self.tick_cache();
    }

    pub fn poll(&mut self) -> Option<Action> {
        self.leader.as_mut()?.actions.pop_front()
    }

    pub fn renew(&mut self, session: SessionId, now: Now) {
        self.wake(now);
        if self.stored.sessions.all.get(&session).is_some() {
            self.hear(session);
        }
    }

    pub(super) fn hear(&mut self, session: SessionId) {
        if let Some(leader) = &mut self.leader {
            leader.hear(session, self.now.steady_ms, self.settings.hard_limit_ms);
        }
    }

    pub(super) fn silent_ms(&self, session: SessionId) -> u64 {
        let heard_ms = self.leader.as_ref().and_then(|leader| leader.heard_ms.get(&session));
        heard_ms.map_or(0, |&heard_ms| self.now.steady_ms.saturating_sub(heard_ms))
    }

    /// Whether DataNodes that are probably alive have not had the time to register.
    pub(super) fn is_warming_up(&self) -> bool {
        let is_new = |leader: &Leader| self.now.steady_ms < leader.since_ms + WARM_UP_MS;
        self.leader.as_ref().is_some_and(is_new) && self.nodes.any_awaited()
    }

    fn propose_found(&mut self) {
        if let Some(leader) = &mut self.leader
            && !self.stored.is_founded
            && is_due(&mut leader.found_due_ms, self.now)
        {
            let superuser = self.stored.superuser.clone();
            leader.propose(Op::Found { superuser }, self.now);
        }
    }

    /// Keeps one slice in flight while there is garbage.
    pub(super) fn propose_reclaim(&mut self) {
        if let Some(leader) = &mut self.leader
            && !self.stored.garbage.is_empty()
            && is_due(&mut leader.reclaim_due_ms, self.now)
        {
            leader.propose(Op::Reclaim, self.now);
        }
    }

    fn check_sessions(&mut self) {
        let Some(leader) = &mut self.leader else { return };
        let (now_ms, hard_ms) = (self.now.steady_ms, self.settings.hard_limit_ms);
        for _ in 0..CHECKS_PER_TICK {
            let due = leader.checks.peek().filter(|Reverse((due_ms, _))| *due_ms <= now_ms);
            let Some(&Reverse((_, session))) = due else { return };
            leader.checks.pop();
            let silent_ms = now_ms.saturating_sub(leader.heard_ms[&session]);
            let wait_ms = if silent_ms < hard_ms {
                hard_ms - silent_ms
            } else if let Some(known) = self.stored.sessions.all.get(&session) {
                let forget = silent_ms >= SESSION_MS;
                if forget || self.stored.leases.any_held_by(session).is_some() {
                    leader.propose(Op::Expire { session, calls: known.calls, forget }, self.now);
                }
                hard_ms.clamp(1, PROPOSAL_MS)
            } else {
                leader.heard_ms.remove(&session);
                continue;
            };
            leader.checks.push(Reverse((now_ms.saturating_add(wait_ms), session)));
        }
    }
}

/// Whether it is time for a proposal. If so, the next is due when this one counts as lost.
fn is_due(due_ms: &mut u64, now: Now) -> bool {
    let is_due = *due_ms <= now.steady_ms;
    if is_due {
        *due_ms = now.steady_ms + PROPOSAL_MS;
    }
    is_due
}
