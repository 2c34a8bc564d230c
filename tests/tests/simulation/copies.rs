//! Where each block really is, and the checks that no decision of the cluster loses one.
//!
//! A *blow* destroys a copy: bit rot, a lost disk or a lost node. Replication covers a block until
//! a blow takes the last copy that it has, or all those that have vouched for it. From then on it
//! is *forfeit*: it may be lost, but must still never give a wrong byte.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, NodeId, Result, Stamp};

use crate::drive::Drive;
use crate::oracle::Block;
use crate::runtime::{count, note, sleep};
use crate::world::{NodeHost, Presence, World};

const WATCH_MS: u64 = 1000;

#[derive(Default)]
struct Fate {
    /// The node of each blow.
    blows: Vec<NodeId>,
    /// The nodes that were asked to vouch for it or to fetch it, and the blows that they took since.
    vouchers: Vec<NodeId>,
    broken_vouches: usize,
    least_wanted: usize,
    is_forfeit: bool,
    /// It comes from a backup, and its replicas may have other bytes by now.
    was_cut: bool,
    /// Its stamp and length, and whether it was open, at the last commit.
    seen: Option<(Stamp, u64, bool)>,
}

#[derive(Default)]
pub struct Fates {
    blocks: BTreeMap<BlockId, Fate>,
    /// The copies that are being made, from another node or from another disk.
    pub fetches: Vec<(NodeId, BlockId)>,
    pub has_rot: bool,
}

impl Fates {
    pub fn add_voucher(&mut self, block: BlockId, node: NodeId) {
        self.blocks.entry(block).or_default().vouchers.push(node);
    }
}

/// Whether the operator must give up the block's file.
pub fn is_lost(world: &World, block: &Block) -> bool {
    let fate = &world.fates.borrow().blocks[&block.id];
    fate.is_forfeit && (fate.was_cut || block.chain.is_some() || holders(world, block).is_empty())
}

fn is_good(drive: &Drive, block: &Block) -> bool {
    let held = drive.holding(block.id);
    held.is_some_and(|(it, is_intact)| is_intact && it.stamp >= block.stamp && it.len >= block.len)
}

/// The nodes that have all of a block undamaged, whether they run or not.
pub fn holders(world: &World, block: &Block) -> Vec<NodeId> {
    let holds = |host: &&NodeHost| {
        host.presence.get() != Presence::Gone && host.drives.iter().any(|it| is_good(it, block))
    };
    world.nodes.iter().filter(holds).map(|host| host.id).collect()
}

pub fn class_on(world: &World, node: NodeId, block: BlockId) -> Option<Class> {
    world.node(node).drives.iter().find(|it| it.holding(block).is_some()).map(|it| it.class)
}

/// Whether a further copy on `class` would give a block that has enough a class that it lacks.
pub fn is_move(world: &World, id: BlockId, class: Option<Class>) -> bool {
    closed_block(world, id).is_some_and(|block| {
        let holders = holders(world, &block);
        holders.len() >= block.wanted && holders.iter().all(|&it| class_on(world, it, id) != class)
    })
}

/// Decides whether replication still covers a block that has had a blow.
fn judge(world: &World, block: &Block, is_beyond_cover: bool) {
    let (mut holders, fates) = (holders(world, block), &mut *world.fates.borrow_mut());
    // What is being fetched, or lies on a failed disk, may not be durable.
    holders.retain(|&node| {
        !fates.fetches.contains(&(node, block.id)) && !world.node(node).needs_restart.get()
    });
    let fate = fates.blocks.get_mut(&block.id).expect("every commit is followed");
    let has_none = match &block.chain {
        Some(chain) => chain.iter().all(|node| fate.blows.contains(node)),
        None => holders.is_empty(),
    };
    if !fate.is_forfeit && (has_none || is_beyond_cover) {
        note(format_args!("block {} is forfeit", block.id));
        count("block forfeit");
        fate.is_forfeit = true;
    }
    if fate.is_forfeit && block.chain.is_some() {
        world.oracle.borrow_mut().void(block.file);
    }
}

pub fn follow_commit(world: &World) {
    let blocks = world.oracle.borrow().blocks.clone();
    for block in blocks.iter() {
        let (mut fates, seen) =
            (world.fates.borrow_mut(), (block.stamp, block.len, block.chain.is_some()));
        let new = Fate { least_wanted: usize::MAX, ..Fate::default() };
        let fate = fates.blocks.entry(block.id).or_insert(new);
        fate.least_wanted = fate.least_wanted.min(block.wanted);
        let has_changed = fate.seen.replace(seen) != Some(seen);
        // A writer or a recovery may have left behind all nodes but those that had the blows.
        if !fate.blows.is_empty() && (has_changed || block.chain.is_some()) {
            drop(fates);
            judge(world, block, false);
        }
    }
}

/// Takes on the blocks of a backup. Those that were deleted or cut since are forfeit.
pub fn inherit(world: &World, was_cut: impl Fn(BlockId) -> bool) {
    follow_commit(world);
    let blocks = world.oracle.borrow().blocks.clone();
    for block in blocks.iter() {
        let mut fates = world.fates.borrow_mut();
        let fate = fates.blocks.get_mut(&block.id).expect("it was just followed");
        fate.was_cut = was_cut(block.id);
        fate.is_forfeit = fate.was_cut || holders(world, block).is_empty();
    }
}

/// Lets `destroy` take what `drives` of a node hold of `only` one block, or of all.
pub fn blow(
    world: &World,
    node: NodeId,
    drives: &[Rc<Drive>],
    only: Option<BlockId>,
    destroy: impl FnOnce(),
) {
    let blocks = world.oracle.borrow().blocks.clone();
    let is_hit = |block: &&Block| match only {
        Some(only) => block.id == only,
        None => {
            block.chain.as_ref().is_some_and(|chain| chain.contains(&node))
                || drives.iter().any(|drive| is_good(drive, block))
        }
    };
    let hit: Vec<_> = blocks.iter().filter(is_hit).collect();
    destroy();
    for block in hit {
        let mut fates = world.fates.borrow_mut();
        let fate = fates.blocks.get_mut(&block.id).expect("every commit is followed");
        fate.blows.push(node);
        fate.broken_vouches += usize::from(fate.vouchers.contains(&node));
        // An order that relied on them may be on its way.
        let is_beyond_cover = fate.broken_vouches >= fate.least_wanted;
        drop(fates);
        judge(world, block, is_beyond_cover);
    }
}

/// How many good copies of a closed block the cluster must keep, if it has them.
fn owed(world: &World, block: &Block) -> usize {
    let fates = world.fates.borrow();
    let fate = &fates.blocks[&block.id];
    if fate.is_forfeit { 0 } else { fate.least_wanted.saturating_sub(fate.broken_vouches).max(1) }
}

fn closed_block(world: &World, id: BlockId) -> Option<Block> {
    world.oracle.borrow().block(id).filter(|block| block.chain.is_none()).cloned()
}

/// Checks that `removal`, of one node's replica, takes no good copy that the block needs.
pub async fn guard(
    world: &World,
    node: NodeId,
    id: BlockId,
    removal: impl Future<Output = Result<()>>,
) -> Result<()> {
    let before = closed_block(world, id).filter(|block| holders(world, block).contains(&node));
    removal.await?;
    if let Some(block) = before.filter(|block| closed_block(world, id).as_ref() == Some(block)) {
        let (left, owed) = (holders(world, &block), owed(world, &block));
        assert!(
            left.contains(&node) || left.len() >= owed,
            "a needed copy of block {id} is deleted on node {}: {owed} must stay, and {left:?} do",
            node.0
        );
    }
    Ok(())
}

/// Whether the node's copy lies on a failed drive, so that it can neither serve nor report it.
fn is_out_of_order(host: &NodeHost, block: &Block) -> bool {
    let mut holding = host.drives.iter().filter(|drive| is_good(drive, block));
    block.chain.is_none() && holding.all(|drive| drive.has_failed.get())
}

/// The NameNode says that a node can stop. If that is only for a while, it may have overlooked a
/// blow, or a copy that is out of reach already.
pub fn check_dispensable(world: &World, node: NodeId, is_for_good: bool) {
    let blocks = world.oracle.borrow().blocks.clone();
    for block in blocks.iter().filter(|block| owed(world, block) > 0) {
        let others = block.chain.clone().unwrap_or_else(|| holders(world, block));
        let has_had_blow = !world.fates.borrow().blocks[&block.id].blows.is_empty();
        let is_excused = !is_for_good && (has_had_blow || is_out_of_order(world.node(node), block));
        assert!(others != [node] || is_excused, "node {} may stop, but {block:?} needs it", node.0);
    }
}

/// Takes a node away for good.
pub fn lose_node(world: &World, host: &NodeHost) {
    blow(world, host.id, &host.drives, None, || host.presence.set(Presence::Gone));
    world.stop_node(host, false);
}

pub async fn watch(world: Rc<World>) {
    loop {
        sleep(WATCH_MS).await;
        let blocks = world.oracle.borrow().blocks.clone();
        for block in blocks.iter().filter(|it| it.chain.is_none() && owed(&world, it) > 0) {
            let is_kept = !holders(&world, block).is_empty();
            assert!(is_kept, "synced bytes are lost: the last good copy of {block:?} is gone");
        }
    }
}
