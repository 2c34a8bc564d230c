//! The leader's care of closed blocks: it copies, checks, moves and discards their replicas.
//!
//! A block comes to notice when it is edited, or through a [`survey`] of all blocks. What it
//! [`needs`] is worked out afresh each time, so nothing here has to outlive the leader. It waits in
//! the [`backlog`] until its nodes have room, and then gets one of the [`jobs`].

mod auto;
mod backlog;
mod balance;
mod jobs;
mod moves;
mod needs;
mod survey;

use foldhash::HashMap;
use ringfs_core::BlockId;

use self::auto::Auto;
use self::backlog::{Backlog, Lane};
use self::balance::Balancing;
use self::jobs::Job;
pub use self::jobs::patience_ms;
pub use self::moves::Prospect;
use self::needs::{Holders, Need, Urgency};
use self::survey::Survey;
use super::State;
use super::blocks::{Health, MAX_TROUBLED};

/// The blocks that one slice of work plans for.
const PLAN_SLICE: usize = 128;
/// How long a block is left alone after a call to reopen it was prepared.
const REOPEN_MS: u64 = 5000;

#[derive(Default)]
pub struct Repairs {
    backlog: Backlog,
    running: HashMap<BlockId, Job>,
    survey: Survey,
    balancing: Option<Balancing>,
    auto: Auto,
    /// Of the latest order.
    serial: u64,
    /// When to look for jobs that are stuck.
    review_ms: u64,
}

impl Repairs {
    /// The blocks that wait, and those under way.
    pub fn counts(&self) -> (u64, u64) {
        (self.backlog.len() as u64, self.running.len() as u64)
    }

    fn is_occupied_with(&self, id: BlockId) -> bool {
        self.running.contains_key(&id) || self.backlog.is_deferred(id)
    }
}

impl State {
    pub(super) fn tick_repairs(&mut self) {
        if self.leader.is_some() {
            self.review_jobs();
            self.repairs.backlog.tick(self.now.steady_ms);
            self.tick_balance();
            self.tick_auto();
        }
    }

    /// Does one slice of planning, and gives whether there is more.
    pub(super) fn plan_repairs(&mut self) -> bool {
        if self.leader.is_none() || !self.nodes.is_settled {
            return false;
        }
        let is_surveying = self.survey();
        let has_noticed = self.notice_troubled();
        // The rest of the survey may find blocks that are worse off.
        let least = if is_surveying { Urgency::Endangered } else { Urgency::OffTier };
        for _ in 0..PLAN_SLICE {
            let Some(id) = self.repairs.backlog.pop(least, self.now.steady_ms) else {
                return is_surveying || has_noticed || self.move_blocks() | self.plan_auto();
            };
            self.plan_repair(id);
        }
        true
    }

    /// Keeps the replicas of a block where they are, since a command will name them.
    pub(super) fn expect_reopening(&mut self, id: BlockId) {
        self.end_job(id);
        self.repairs.backlog.defer(id, self.now.steady_ms + REOPEN_MS);
    }

    fn notice_troubled(&mut self) -> bool {
        let troubled = &mut self.stored.blocks.troubled;
        if troubled.is_empty() {
            return false;
        }
        if troubled.len() == MAX_TROUBLED {
            troubled.clear();
            self.repairs.survey.start_again();
        }
        for id in troubled.split_off(troubled.len().saturating_sub(PLAN_SLICE)) {
            if let Some(holders) = self.sort_holders(id) {
                self.repairs.survey.note_change(self.depended_on(&holders));
                self.consider(&holders);
            }
        }
        true
    }

    /// Queues a block if something can be done for it.
    fn consider(&mut self, holders: &Holders) {
        if !self.repairs.is_occupied_with(holders.block.id)
            && let Some((urgency, _)) = self.feasible_need(holders)
        {
            self.enqueue(holders.block.id, urgency, Lane::Ready);
        }
    }

    fn enqueue(&mut self, id: BlockId, urgency: Urgency, lane: Lane) {
        if !self.repairs.backlog.push(id, urgency, lane) {
            self.repairs.survey.note_overflow(id, urgency);
        }
    }

    fn plan_repair(&mut self, id: BlockId) {
        if self.repairs.is_occupied_with(id) {
            return;
        }
        let holders = self.sort_holders(id);
        let found = holders.and_then(|holders| Some((self.feasible_need(&holders)?, holders)));
        let Some(((urgency, need), holders)) = found else {
            return self.repairs.backlog.forgive(id);
        };
        let started = match need {
            Need::Check => self.start_check(&holders),
            Need::Copy | Need::Spread => self.start_copy(&holders, need),
            Need::Move => self.start_move(&holders),
            Need::Trim => self.start_trim(&holders, None),
        };
        if let Err(busy) = started {
            self.enqueue(id, urgency, Lane::Behind(busy));
        }
    }

    fn sort_holders(&self, id: BlockId) -> Option<Holders> {
        let block = self.stored.blocks.table.get(&id).filter(|it| it.health() != Health::Open)?;
        Some(Holders::new(id, block, &self.stored.blocks, &self.nodes))
    }
}
