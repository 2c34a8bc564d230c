//! A pass over all blocks, when the nodes have changed or a queue has overflowed. It also counts the
//! blocks that keep each node from stopping.

use foldhash::HashMap;
use ringfs_core::BlockId;

use super::needs::{Positions, Urgency};
use crate::state::State;
use crate::state::blocks::Blocks;
use crate::state::nodes::Standing;

/// A slice ends after this many blocks, or after this many that need a closer look.
const SLICE: usize = 1024;
const TROUBLED_SLICE: usize = 256;
/// A pass that waits for nothing but time is repeated after this long, or after a millisecond for
/// every `BLOCKS_PER_PAUSE_MS` blocks. That is about 1% of a core.
const MIN_PAUSE_MS: u64 = 500;
const BLOCKS_PER_PAUSE_MS: u64 = 200;
/// A pass tries again the failed blocks that the backlog has no room for, so it waits this long.
const FAILURES_PAUSE_MS: u64 = 10_000;

#[derive(Default)]
pub struct Survey {
    pass: Option<Pass>,
    /// The version of the nodes with which the latest pass began.
    version: Option<u64>,
    /// By node, from the last whole pass. `None` if there has been none with `version`.
    needed: Option<HashMap<u16, u64>>,
    /// The most urgent block that was dropped for want of room. The next pass starts with it.
    overflow: Option<(Urgency, BlockId)>,
    lacks_space: bool,
    repeat_ms: u64,
}

/// It goes from `first` to the end of the table, and then from its start.
struct Pass {
    first: BlockId,
    next: BlockId,
    has_wrapped: bool,
    needed: HashMap<u16, u64>,
}

impl Survey {
    pub fn start_again(&mut self) {
        self.version = None;
    }

    pub fn note_overflow(&mut self, id: BlockId, urgency: Urgency) {
        if self.overflow.is_none_or(|(worst, _)| urgency < worst) {
            self.overflow = Some((urgency, id));
        }
    }

    pub fn note_lack_of_space(&mut self) {
        self.lacks_space = true;
    }

    /// A block that a pass may have missed depends on these nodes.
    pub fn note_change(&mut self, nodes: Positions) {
        let counts = self.needed.iter_mut().chain(self.pass.as_mut().map(|it| &mut it.needed));
        for counts in counts {
            for &node in &nodes {
                counts.entry(node).or_insert(1);
            }
        }
    }
}

impl State {
    /// Does a slice of a pass if one is running or due, and gives whether it did.
    pub(super) fn survey(&mut self) -> bool {
        self.begin_pass();
        let (blocks, nodes) = (&self.stored.blocks, &self.nodes);
        let Some(pass) = &mut self.repairs.survey.pass else { return false };
        let (end, mut troubled, mut next) = (pass.has_wrapped.then_some(pass.first), vec![], None);
        let rest = blocks.table.iter_from(&pass.next);
        let rest = rest.take_while(|(id, _)| end.is_none_or(|end| **id < end));
        for (seen, (&id, block)) in rest.enumerate() {
            if seen == SLICE || troubled.len() == TROUBLED_SLICE {
                next = Some(id);
                break;
            }
            troubled.extend(blocks.is_troubled(id, block, nodes).then_some(id));
        }
        let is_over = next.is_none() && std::mem::replace(&mut pass.has_wrapped, true);
        pass.next = next.unwrap_or(first_id());
        for id in troubled {
            let holders = self.sort_holders(id).expect("a troubled block is closed");
            for node in self.depended_on(&holders) {
                let pass = self.repairs.survey.pass.as_mut().expect("a pass is running");
                *pass.needed.entry(node).or_default() += 1;
            }
            self.consider(&holders);
        }
        if is_over {
            let pause_ms = pause_ms(&self.stored.blocks);
            let survey = &mut self.repairs.survey;
            survey.needed = survey.pass.take().map(|pass| pass.needed);
            survey.repeat_ms = self.now.steady_ms + pause_ms;
        }
        true
    }

    fn begin_pass(&mut self) {
        let (survey, backlog) = (&mut self.repairs.survey, &mut self.repairs.backlog);
        let supply = &mut self.nodes.supply;
        survey.lacks_space |= std::mem::take(&mut supply.has_grown) && supply.is_mixed;
        if survey.version.replace(self.nodes.version) != Some(self.nodes.version) {
            survey.needed = None;
            backlog.forgive_all();
        } else {
            let is_pending =
                survey.lacks_space || survey.needed.as_ref().is_some_and(|it| !it.is_empty());
            let may_refill = !backlog.is_forgetful()
                || survey.repeat_ms + FAILURES_PAUSE_MS <= self.now.steady_ms;
            let is_due = survey.overflow.is_some_and(|it| may_refill && backlog.wants_more(it.0))
                || (is_pending && survey.repeat_ms <= self.now.steady_ms);
            if survey.pass.is_some() || !is_due {
                return;
            }
        }
        // No part of the table is always last, however often passes are cut short.
        let (cut, dropped) = (survey.pass.as_ref().map(|pass| pass.next), survey.overflow.take());
        let first = cut.or(dropped.map(|(_, id)| id)).unwrap_or(first_id());
        let needed = HashMap::default();
        survey.pass = Some(Pass { first, next: first, has_wrapped: false, needed });
        survey.lacks_space = false;
    }

    /// The closed blocks that keep a node from stopping, if this leader knows them.
    pub(in crate::state) fn closed_blocks_left(&self, node: u16) -> Option<u64> {
        let survey = &self.repairs.survey;
        let is_current = self.nodes.is_settled
            && survey.version == Some(self.nodes.version)
            && self.nodes.all.iter().all(|it| it.is_confirmed || it.standing != Standing::Serving);
        let needed = survey.needed.as_ref().filter(|_| is_current)?;
        let is_unnoticed = || {
            let troubled = self.stored.blocks.troubled.iter();
            let mut holders = troubled.filter_map(|&id| self.sort_holders(id));
            holders.any(|holders| self.depended_on(&holders).contains(&node))
        };
        Some(needed.get(&node).copied().unwrap_or_else(|| is_unnoticed().into()))
    }
}

pub fn pause_ms(blocks: &Blocks) -> u64 {
    (blocks.table.len() as u64 / BLOCKS_PER_PAUSE_MS).max(MIN_PAUSE_MS)
}

pub fn first_id() -> BlockId {
    BlockId::from_raw(1).expect("it is not zero")
}
