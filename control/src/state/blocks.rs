//! Every block, and where its replicas were last seen. Ids, stamps and lengths follow from the
//! log. Locations are hints, which differ between members.

use ringfs_core::tiers::{Class, Policy};
use ringfs_core::{BlockId, NodeId, Stamp};
use ringfs_rpc::node::Deletion;
use rkyv::{Archive, Deserialize, Serialize};

use super::block::INLINE_HINTS;
pub use super::block::{Block, Health, Hint, Hints};
use super::cow::Map;
use super::nodes::{Nodes, Standing};
use super::restore::Estate;
use super::tiers::rules::{self, Tiers};

pub const MAX_TROUBLED: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Damage {
    /// Its node says so.
    Checksum,
    /// Some writers append under the same stamp, so this may only be a report that is older or
    /// newer than this member's log. Later word of the right length ends it.
    Length,
    /// A reader says so, who may be wrong or late.
    Alleged,
    /// Its node said so, and has since reported it without a word of damage, during a write. That
    /// word may be on its way, so this lasts until the block is closed.
    Withdrawn,
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct BlocksHead {
    pub pool: u16,
    pub first_sequence: u64,
    pub estate: Estate,
    /// Every block below this was created by a command that this member has applied.
    pub next_sequence: u64,
    /// The blocks of each [`Health`].
    counts: [u64; 4],
}

#[derive(Clone)]
pub struct Blocks {
    pub head: BlocksHead,
    /// Keyed by id, so there is no index beside it.
    pub table: Map<BlockId, Block>,
    /// The hints after a block's third.
    pub overflow: Map<BlockId, Vec<Hint>>,
    /// Hinted replicas that are damaged. The rest of their bytes may be needed.
    pub corrupt: Map<(BlockId, u16), Damage>,
    /// On the leader, edited blocks that may need repair. If it is full, some are left out.
    pub troubled: Vec<BlockId>,
    /// The closed blocks that the running command has reopened, changed or freed.
    pub outdated: Vec<BlockId>,
}

fn hints_of(id: BlockId, block: &Block, overflow: &Map<BlockId, Vec<Hint>>) -> Hints {
    let mut hints = block.inline_hints();
    if hints.len() == INLINE_HINTS
        && let Some(more) = overflow.get(&id)
    {
        hints.extend_from_slice(more);
    }
    hints
}

fn health_of(
    (id, block): (BlockId, &Block),
    hints: &[Hint],
    corrupt: &Map<(BlockId, u16), Damage>,
    nodes: &Nodes,
) -> Health {
    let is_good = |node: &u16| !nodes[*node].known.is_dead && corrupt.get(&(id, *node)).is_none();
    match hints.iter().map(|hint| hint.node()).filter(is_good).count() {
        _ if block.health() == Health::Open => Health::Open,
        0 => Health::Missing,
        good if good < block.replication().into() => Health::UnderReplicated,
        _ => Health::Whole,
    }
}

/// Whether a tier with room would suit one of its replicas better.
fn is_off_tier(block: &Block, hints: &[Hint], nodes: &Nodes) -> bool {
    let tiers: Tiers = hints.iter().map(|hint| hint.tier()).collect();
    rules::gains(block.policy(), &tiers).any(|gain| {
        nodes[hints[gain.at].node()].room.is_open(gain.tier)
            || (gain.may_cross && nodes.supply.is_open(gain.tier))
    })
}

/// Whether a closed block has anything but as many good replicas as it can have, well placed.
fn is_troubled(
    (id, block): (BlockId, &Block),
    hints: &[Hint],
    corrupt: &Map<(BlockId, u16), Damage>,
    nodes: &Nodes,
) -> bool {
    let holders = || hints.iter().map(|hint| hint.node());
    let is_bad = |it| nodes[it].standing != Standing::Serving || corrupt.get(&(id, it)).is_some();
    block.health() != Health::Open
        && (hints.len() != nodes.serving.min(block.replication().into())
            || holders().any(is_bad)
            || (nodes.has_racks && hints.len() > 1 && !nodes.spans_racks(holders()))
            || (nodes.supply.is_mixed && is_off_tier(block, hints, nodes)))
}

/// Whether a block is whole without the lost nodes that it still names.
fn has_dead_weight(block: &Block, hints: &[Hint], nodes: &Nodes) -> bool {
    hints.len() > block.replication().into()
        && block.health() == Health::Whole
        && hints.iter().any(|hint| nodes[hint.node()].standing == Standing::Lost)
}

/// The class of the replica on `node`, or else the one that a further replica should get there.
pub fn class_on(node: u16, block: &Block, hints: &[Hint], nodes: &Nodes) -> Class {
    if let Some(hint) = hints.iter().find(|hint| hint.node() == node) {
        return hint.class;
    }
    let tiers: Tiers = hints.iter().map(|hint| hint.tier()).collect();
    let chosen = nodes[node].choose(&rules::choices(block.policy(), &tiers), block.len.into());
    chosen.map_or(Class::Hdd, |(_, class)| class)
}

impl Blocks {
    pub fn new(pool: u16) -> Self {
        let (first_sequence, estate) = (1, Estate::None);
        let head = BlocksHead { pool, first_sequence, estate, next_sequence: 1, counts: [0; 4] };
        let (table, overflow, corrupt, troubled, outdated) = Default::default();
        Self { head, table, overflow, corrupt, troubled, outdated }
    }

    pub fn count(&self, health: Health) -> u64 {
        self.head.counts[health as usize]
    }

    /// A block of a file.
    pub fn get(&self, id: BlockId) -> &Block {
        self.table.get(&id).expect("the block exists")
    }

    pub fn hints(&self, id: BlockId, block: &Block) -> Hints {
        hints_of(id, block, &self.overflow)
    }

    /// As [`class_on`].
    pub fn class(&self, nodes: &Nodes, id: BlockId, node: u16) -> Class {
        let class = |block| class_on(node, block, &self.hints(id, block), nodes);
        self.table.get(&id).map_or(Class::Hdd, class)
    }

    pub fn is_corrupt(&self, id: BlockId, node: u16) -> bool {
        self.corrupt.get(&(id, node)).is_some()
    }

    pub fn is_troubled(&self, id: BlockId, block: &Block, nodes: &Nodes) -> bool {
        is_troubled((id, block), &self.hints(id, block), &self.corrupt, nodes)
    }

    /// Whether a change to the nodes has outdated the block since it was last edited.
    pub fn is_misjudged(&self, id: BlockId, block: &Block, hints: &[Hint], nodes: &Nodes) -> bool {
        block.health() != health_of((id, block), hints, &self.corrupt, nodes)
            || has_dead_weight(block, hints, nodes)
    }

    /// Makes an open, empty block.
    pub fn create(
        &mut self,
        nodes: &mut Nodes,
        (replication, policy): (u8, Option<Policy>),
        chain: impl Iterator<Item = (NodeId, Class)>,
    ) -> BlockId {
        let id = BlockId::new(self.head.pool, self.head.next_sequence);
        self.head.next_sequence += 1;
        let mut block = Block::new(replication, policy);
        let hint = |(node, class)| nodes.intern(node).map(|node| Hint::fresh(nodes, node, class));
        store_hints(id, &mut block, &chain.filter_map(hint).collect::<Hints>(), &mut self.overflow);
        self.table.insert(&id, block);
        self.head.counts[Health::Open as usize] += 1;
        id
    }

    /// Changes a block if it exists, and keeps the counts and the list of damage right.
    pub fn edit<T>(
        &mut self,
        nodes: &Nodes,
        id: BlockId,
        edit: impl FnOnce(&mut Block, &mut Hints) -> T,
    ) -> Option<T> {
        let block = self.table.get_mut(&id)?;
        self.head.counts[block.health() as usize] -= 1;
        let before = hints_of(id, block, &self.overflow);
        let mut hints = Hints::from_slice(&before);
        let content = |it: &Block| (it.health() != Health::Open).then_some((it.stamp, it.len));
        let closed = content(block);
        let outcome = edit(block, &mut hints);
        if closed.is_some() && closed != content(block) {
            self.outdated.push(id);
        }
        block.set_health(health_of((id, block), &hints, &self.corrupt, nodes));
        if has_dead_weight(block, &hints, nodes) {
            hints.retain(|hint| nodes[hint.node()].standing != Standing::Lost);
            block.set_health(health_of((id, block), &hints, &self.corrupt, nodes));
        }
        if hints != before {
            for gone in dropped(&before, &hints) {
                self.corrupt.remove(&(id, gone));
            }
            if before.len() > INLINE_HINTS {
                self.overflow.remove(&id);
            }
            store_hints(id, block, &hints, &mut self.overflow);
        }
        self.head.counts[block.health() as usize] += 1;
        if nodes.leads
            && self.troubled.len() < MAX_TROUBLED
            && is_troubled((id, block), &hints, &self.corrupt, nodes)
        {
            self.troubled.push(id);
        }
        Some(outcome)
    }

    /// Marks a replica as damaged, if a hint names it.
    pub fn mark_corrupt(&mut self, nodes: &Nodes, id: BlockId, node: u16, damage: Damage) {
        let hints = self.table.get(&id).map(|block| self.hints(id, block)).unwrap_or_default();
        if hints.iter().any(|hint| hint.node() == node)
            && self.corrupt.get(&(id, node)) != Some(&Damage::Checksum)
        {
            self.corrupt.remove(&(id, node));
            self.corrupt.insert(&(id, node), damage);
            self.edit(nodes, id, |_, _| ());
        }
    }

    /// Takes back what a node has said of its replica, unless it says so again.
    pub fn withdraw_damage(&mut self, id: BlockId, node: u16) {
        if self.corrupt.get(&(id, node)) == Some(&Damage::Checksum) {
            self.corrupt.remove(&(id, node));
            self.corrupt.insert(&(id, node), Damage::Withdrawn);
        }
    }

    pub fn clear_damage(
        &mut self,
        nodes: &Nodes,
        id: BlockId,
        node: u16,
        is_disproved: impl FnOnce(Damage) -> bool,
    ) {
        if self.corrupt.get(&(id, node)).copied().is_some_and(is_disproved) {
            self.corrupt.remove(&(id, node));
            self.edit(nodes, id, |_, _| ());
        }
    }

    /// Notes that a node has a good replica, in `class` unless a report has named another.
    pub fn confirm(&mut self, nodes: &Nodes, id: BlockId, node: u16, class: Option<Class>) {
        self.corrupt.remove(&(id, node));
        self.edit(nodes, id, |block, hints| {
            let class = class.filter(|_| hints.iter().all(|hint| hint.node() != node));
            let class = class.unwrap_or_else(|| class_on(node, block, hints, nodes));
            hints.retain(|hint| hint.node() != node);
            hints.push(Hint::fresh(nodes, node, class));
        });
    }

    /// Notes that a node has no replica.
    pub fn forget(&mut self, nodes: &Nodes, id: BlockId, node: u16) {
        self.edit(nodes, id, |_, hints| hints.retain(|hint| hint.node() != node));
    }

    /// Closes a block that `holders` have finalized. Its other replicas go if they are older,
    /// unless every holder is damaged. `first_stamp` is the one with which it was opened.
    pub fn close(
        &mut self,
        nodes: &mut Nodes,
        id: BlockId,
        (stamp, len): (Stamp, u32),
        first_stamp: Stamp,
        holders: &[NodeId],
    ) {
        let known = self.hints(id, self.get(id));
        // The writer's word confirms nothing: it may be older than a full report without the block.
        let hint = |&holder| {
            let node = nodes.intern(holder)?;
            let is_confirmed = |hint: &Hint| hint.node() == node && hint.is_fresh(nodes);
            known.iter().copied().find(is_confirmed).or_else(|| {
                nodes.sweep_again(node);
                Some(Hint::unconfirmed(nodes, node, self.class(nodes, id, node)))
            })
        };
        let holders: Hints = holders.iter().filter_map(hint).collect();
        let before = self.edit(nodes, id, |block, hints| {
            (block.stamp, block.len) = (stamp, len);
            block.set_health(Health::Whole);
            std::mem::replace(hints, Hints::from_slice(&holders))
        });
        for hint in &holders {
            self.clear_damage(nodes, id, hint.node(), |damage| damage == Damage::Length);
        }
        let before = before.expect("the block exists");
        // Repair may have moved a replica under the same stamp, so only its node knows its worth.
        if stamp == first_stamp || holders.iter().all(|hint| self.is_corrupt(id, hint.node())) {
            for node in dropped(&before, &holders).chain(dropped(&holders, &before)) {
                nodes[node].report_due_ms = 0;
            }
        } else {
            dropped(&before, &holders).for_each(|node| nodes.order(node, older_than(id, stamp)));
        }
        for hint in &holders {
            self.clear_damage(nodes, id, hint.node(), |damage| damage == Damage::Withdrawn);
        }
    }

    /// The one place where a block ends.
    pub fn free(&mut self, nodes: &mut Nodes, id: BlockId) {
        let block = self.table.remove(&id).expect("the block exists");
        self.outdated.push(id);
        self.head.counts[block.health() as usize] -= 1;
        let hints = self.hints(id, &block);
        if hints.len() > INLINE_HINTS {
            self.overflow.remove(&id);
        }
        for hint in hints {
            self.corrupt.remove(&(id, hint.node()));
            if self.head.keeps(id) {
                nodes[hint.node()].keep(block.len.into());
            } else {
                nodes.order(hint.node(), Deletion { block: id, max_stamp: Stamp::MAX });
            }
        }
    }
}

/// Deletes a replica only if it has missed `stamp`.
pub fn older_than(block: BlockId, stamp: Stamp) -> Deletion {
    Deletion { block, max_stamp: Stamp(stamp.0 - 1) }
}

/// The nodes that `before` names, and `after` does not.
fn dropped(before: &[Hint], after: &[Hint]) -> impl Iterator<Item = u16> {
    let nodes = before.iter().map(|hint| hint.node());
    nodes.filter(move |&node| after.iter().all(|hint| hint.node() != node))
}

fn store_hints(
    id: BlockId,
    block: &mut Block,
    hints: &[Hint],
    overflow: &mut Map<BlockId, Vec<Hint>>,
) {
    block.set_inline_hints(hints);
    if hints.len() > INLINE_HINTS {
        overflow.insert(&id, hints[INLINE_HINTS..].to_vec());
    }
}
