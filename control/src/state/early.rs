//! Reports that are ahead of this member's log. They are judged again when the log has caught up,
//! so that all members end with the same hints. A leader keeps them too, since it may be deposed.

use std::collections::BTreeMap;

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, Replica, ReplicaState};

use super::State;
use super::blocks::{Health, Hint};

/// Beyond this, full reports make up for what was dropped.
const MAX_FACTS: usize = 1 << 18;
const SLICE: usize = 512;

#[derive(Default)]
pub struct Early {
    facts: BTreeMap<(BlockId, u16), Fact>,
    /// Where the running round over `facts` goes on.
    next: Option<(BlockId, u16)>,
    /// A command has been applied since the last round began.
    pub is_due: bool,
    /// Full reports are wanted once the log has created the block of this sequence.
    recount_after: Option<u64>,
}

/// The latest word of a node about a block.
#[derive(Clone, Copy)]
struct Fact {
    hint: Hint,
    /// Its last finalized replica.
    replica: Option<Replica>,
    is_damaged: bool,
    is_removed: bool,
}

impl State {
    pub(super) fn keep_if_early(&mut self, node: u16, replica: &Replica, class: Option<Class>) {
        let id = replica.block;
        self.early.facts.remove(&(id, node));
        if replica.state == ReplicaState::Finalized && self.is_ahead(id, node, Some(replica)) {
            self.keep(id, node, Some(*replica), class);
        }
    }

    pub(super) fn keep_removal_if_early(&mut self, node: u16, id: BlockId) {
        if let Some(fact) = self.early.facts.get_mut(&(id, node)) {
            fact.is_removed = true;
        } else if self.is_ahead(id, node, None) {
            self.keep(id, node, None, None);
        }
    }

    pub(super) fn keep_damage_if_early(&mut self, node: u16, id: BlockId) {
        self.early.facts.entry((id, node)).and_modify(|fact| fact.is_damaged = true);
    }

    fn keep(&mut self, id: BlockId, node: u16, replica: Option<Replica>, class: Option<Class>) {
        if self.early.facts.len() == MAX_FACTS {
            self.early.recount_after = self.early.recount_after.max(Some(id.sequence()));
            return;
        }
        let class = class.unwrap_or_else(|| self.stored.blocks.class(&self.nodes, id, node));
        let (hint, is_removed) = (Hint::fresh(&self.nodes, node, class), replica.is_none());
        self.early.facts.insert((id, node), Fact { hint, replica, is_damaged: false, is_removed });
    }

    fn is_future(&self, id: BlockId) -> bool {
        let head = &self.stored.blocks.head;
        id.pool() == head.pool && id.sequence() >= head.next_sequence
    }

    /// Whether a command that is yet to come would undo the effect of this replica, or of none.
    fn is_ahead(&self, id: BlockId, node: u16, replica: Option<&Replica>) -> bool {
        let blocks = &self.stored.blocks;
        let Some(block) = blocks.table.get(&id) else { return self.is_future(id) };
        let Some(replica) = replica else { return block.health() == Health::Open };
        replica.stamp > block.stamp
            || match block.health() {
                Health::Open => blocks.hints(id, block).iter().all(|hint| hint.node() != node),
                _ => replica.stamp == block.stamp && replica.len > block.len.into(),
            }
    }

    pub(super) fn tick_early(&mut self) {
        let (early, next_sequence) = (&mut self.early, self.stored.blocks.head.next_sequence);
        if early.next.is_none() && std::mem::take(&mut early.is_due) {
            early.next = early.facts.keys().next().copied();
        }
        let has_room = early.facts.len() < MAX_FACTS / 2;
        if early.recount_after.take_if(|last| has_room && *last < next_sequence).is_some() {
            self.nodes.recount();
        }
    }

    /// Judges a slice of the facts, and gives whether there are more.
    pub(super) fn judge_early(&mut self) -> bool {
        let Some(from) = self.early.next else { return false };
        let rest = self.early.facts.range(from..).take_while(|((id, _), _)| !self.is_future(*id));
        let mut slice: Vec<_> = rest.take(SLICE + 1).map(|(&key, &fact)| (key, fact)).collect();
        self.early.next = slice.get(SLICE).map(|&(key, _)| key);
        slice.truncate(SLICE);
        for ((id, node), fact) in slice {
            if self.is_ahead(id, node, fact.replica.as_ref()) {
                continue;
            }
            self.early.facts.remove(&(id, node));
            match fact.replica.filter(|_| !fact.is_removed) {
                None => self.stored.blocks.forget(&self.nodes, id, node),
                // Otherwise a later full report has had the last word.
                Some(replica) if fact.hint.is_fresh(&self.nodes) => {
                    self.take_replica(node, &replica, Some(fact.hint.class), self.now);
                    if fact.is_damaged {
                        self.take_damage(node, &replica);
                    }
                }
                Some(_) => {}
            }
        }
        self.early.next.is_some()
    }
}
