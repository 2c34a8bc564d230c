//! A namespace that was restored from a backup, on DataNodes that may have newer data.
//!
//! The blocks of the backup are *inherited*, and new ones get ids from another range. Until the
//! operator releases the newer data, no inherited block gets a new stamp, and none is deleted. So
//! all that repair may remove or overwrite is just as stale or surplus to every later backup.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ringfs_core::{BlockId, NodeId, Replica, ReplicaState, Result, Stamp, ensure};
use ringfs_rpc::data::Seal;
use ringfs_rpc::inspect::Kept;
use ringfs_rpc::node::{BlockReport, Deletion, ReportPart};
use rkyv::{Archive, Deserialize, Serialize};

use super::blocks::{Block, BlocksHead, Health};
use super::leases::OpenBlock;
use super::ops::MAX_WRITER_STAMP;
use super::recovery::{choose_length, has_whole_chain};
use super::{Action, Caller, State};

/// Further changed replicas of closed blocks are found by later full reports.
const MAX_CHANGED: usize = 1 << 16;
/// After a release, this many changed replicas are cut back in each round.
const TRIM_SLICE: usize = 128;
const TRIM_PAUSE_MS: u64 = 500;
/// A block's stamps come in eras of this many. Within one, its bytes are only added to.
const ERA_STAMPS: u32 = 1 << 20;

/// What becomes of the data that is newer than the namespace.
#[derive(Clone, Copy, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Estate {
    /// The namespace was never restored.
    None,
    Kept,
    Released,
}

/// What this member has heard of inherited blocks.
#[derive(Default)]
pub struct Heritage {
    /// By block and node, the replicas of open blocks and those that differ from their closed one.
    replicas: BTreeMap<(BlockId, u16), Replica>,
    has_overflowed: bool,
    next_trim: Option<(BlockId, u16)>,
    trim_due_ms: u64,
}

impl BlocksHead {
    /// Whether the block is from another incarnation of a restored namespace.
    pub fn is_inherited(&self, id: BlockId) -> bool {
        self.estate != Estate::None
            && (id.pool() != self.pool || id.sequence() < self.first_sequence)
    }

    /// Whether the block's replicas must stay as they are, even if no file has it.
    pub fn keeps(&self, id: BlockId) -> bool {
        self.estate == Estate::Kept && self.is_inherited(id)
    }

    /// The stamp from which a recovery goes on. Writers of another incarnation may have used any
    /// that is open to writers.
    pub fn outrank(&self, open: &OpenBlock) -> Stamp {
        if self.is_inherited(open.id) { open.latest.max(MAX_WRITER_STAMP) } else { open.latest }
    }
}

/// The stamp from which a truncation goes on. Past the writers' stamps, no bytes can follow it.
pub(super) fn next_era(stamp: Stamp) -> Stamp {
    if stamp < MAX_WRITER_STAMP { Stamp((stamp.0 / ERA_STAMPS + 1) * ERA_STAMPS) } else { stamp }
}

/// Whether a replica was truncated since its block was, and so may have other bytes.
fn is_recut(replica: &Replica, block: &Block) -> bool {
    replica.stamp.0 / ERA_STAMPS > block.stamp.0 / ERA_STAMPS
}

/// Whether a replica has gone on from its closed block, or was never closed.
fn differs(replica: &Replica, block: &Block) -> bool {
    let is_within = replica.state == ReplicaState::Finalized && replica.len <= block.len.into();
    replica.stamp > block.stamp || (replica.stamp == block.stamp && !is_within)
}

/// The replica as it would be, had it not gone on.
fn trimmed(replica: &Replica, block: &Block) -> Replica {
    let (stamp, len) = (block.stamp, replica.len.min(block.len.into()));
    Replica { block: replica.block, stamp, len, state: ReplicaState::Finalized }
}

impl State {
    /// Makes a state that was just loaded from a backup the start of a new incarnation.
    pub fn begin_incarnation(&mut self, time_ms: u64) {
        // Nothing records the other incarnations, so only chance can keep clear of their ids.
        let (head, rng) = (&mut self.stored.blocks.head, &mut self.rng);
        head.pool = (head.pool + rng.u16(1..1 << 15)) % (1 << 15);
        head.first_sequence = (head.next_sequence + rng.u64(..1 << 36)) % (1 << 43) + 1;
        (head.next_sequence, head.estate) = (head.first_sequence, Estate::Kept);
        self.stored.namespace.inodes.renumber(rng.u32(1 << 16..1 << 20));
        (self.stored.sessions, self.stored.retries) = Default::default();

        let slots: Vec<u32> = self.stored.leases.files.iter().map(|(&slot, _)| slot).collect();
        for slot in slots {
            if let Some(open) = &mut self.stored.leases.revoke(slot).block {
                if !open.is_cut {
                    open.latest = self.stored.blocks.get(open.id).stamp;
                    continue;
                }
                let OpenBlock { latest, first_len, chain, .. } = open.clone();
                self.close_block(slot, latest, first_len, &chain);
            }
            self.close_file(slot, time_ms);
        }
        // Only a report tells whether a replica still has the bytes of its block.
        let ids: Vec<BlockId> = self.stored.blocks.table.iter().map(|(&id, _)| id).collect();
        for id in ids {
            self.stored.blocks.edit(&self.nodes, id, |_, hints| hints.clear());
        }
    }

    /// Whether readers may be sent to a node of an open block's chain.
    pub(super) fn may_list(&self, open: &OpenBlock, node: u16) -> bool {
        open.is_cut
            || !self.stored.blocks.head.is_inherited(open.id)
            || self.heritage.replicas.contains_key(&(open.id, node))
    }

    /// Takes note of a report's inherited blocks, and gives it as the rest of the state should see
    /// it: a replica that has gone on still holds its block, unless it was truncated.
    pub(super) fn inherit<'a>(&mut self, node: u16, call: &'a BlockReport) -> Cow<'a, BlockReport> {
        let (mut seen, head) = (Cow::Borrowed(call), self.stored.blocks.head);
        if head.estate == Estate::None {
            return seen;
        }
        let heritage = &mut self.heritage;
        if let ReportPart::Full { first: true, .. } = call.part {
            self.nodes[node].kept = Kept::default();
            heritage.replicas.retain(|&(_, holder), _| holder != node);
        }
        for &block in &call.removed {
            heritage.replicas.remove(&(block, node));
        }
        let mut recut = Vec::new();
        for (at, (replica, _)) in call.replicas.iter().enumerate() {
            let id = replica.block;
            if !head.is_inherited(id) {
                continue;
            }
            heritage.replicas.remove(&(id, node));
            match self.stored.blocks.table.get(&id) {
                None if !head.keeps(id) => {
                    self.nodes.order(node, Deletion { block: id, max_stamp: Stamp::MAX });
                }
                None if call.part != ReportPart::Changes => self.nodes[node].keep(replica.len),
                Some(block) if is_recut(replica, block) => {
                    recut.push(at);
                    if head.keeps(id) && call.part != ReportPart::Changes {
                        self.nodes[node].keep(replica.len);
                    } else if !head.keeps(id) && block.health() != Health::Open {
                        // This incarnation's own stamps for the block are later still.
                        self.nodes.order(node, Deletion { block: id, max_stamp: MAX_WRITER_STAMP });
                    }
                }
                Some(block) if block.health() == Health::Open => {
                    heritage.replicas.insert((id, node), *replica);
                }
                Some(block) if differs(replica, block) => {
                    if heritage.replicas.len() < MAX_CHANGED {
                        heritage.replicas.insert((id, node), *replica);
                    } else {
                        heritage.has_overflowed = true;
                    }
                    seen.to_mut().replicas[at].0 = trimmed(replica, block);
                }
                _ => {}
            }
        }
        for at in recut.into_iter().rev() {
            seen.to_mut().replicas.remove(at);
        }
        seen
    }

    /// Recovers a block that was open at the time of the backup from the reports alone, and gives
    /// its length and its holders. `None` while a node that matters has not reported.
    pub(super) fn settle_inherited(&self, open: &OpenBlock) -> Option<(u64, Vec<NodeId>)> {
        let block = self.stored.blocks.get(open.id);
        let reported = self.heritage.replicas.range((open.id, 0)..=(open.id, u16::MAX));
        let mut replies: Vec<_> = (reported.filter(|(_, replica)| replica.stamp >= block.stamp))
            .map(|(&(_, node), &replica)| (self.nodes[node].known.id, Some(replica)))
            .collect();
        for &id in &open.chain {
            let has_reported =
                self.nodes.position(id).is_some_and(|it| self.nodes[it].has_reported);
            if has_reported && replies.iter().all(|reply| reply.0 != id) {
                replies.push((id, None));
            }
        }
        // A block whose flushed bytes are gone is closed all the same, so that it shows as missing.
        let flushed = u64::from(block.len);
        let len = choose_length(open, flushed, &replies).filter(|&len| len > 0);
        let len = len.or(has_whole_chain(open, &replies).then_some(flushed))?;
        replies.retain(|(_, replica)| replica.is_some_and(|replica| replica.len >= len));
        self.nodes.is_settled.then(|| (len, replies.into_iter().map(|(node, _)| node).collect()))
    }

    /// Refuses to cut into a block that a later backup may need whole.
    pub(super) fn check_cuttable(&self, path: &str, id: BlockId) -> Result<()> {
        ensure!(
            !self.stored.blocks.head.keeps(id),
            Busy,
            "{path} was restored from a backup, and its blocks cannot be cut before `ringfs admin \
             release`"
        );
        Ok(())
    }

    /// `None` unless newer data is being kept.
    pub fn kept(&self) -> Option<Kept> {
        let blocks = &self.stored.blocks;
        let mut kept = (blocks.head.estate == Estate::Kept).then(Kept::default)?;
        for node in &self.nodes.all {
            kept.unknown_replicas += node.kept.unknown_replicas;
            kept.bytes = kept.bytes.saturating_add(node.kept.bytes);
        }
        for ((id, _), replica) in &self.heritage.replicas {
            if let Some(block) = blocks.table.get(id).filter(|it| it.health() != Health::Open)
                && (replica.stamp, replica.len) > (block.stamp, block.len.into())
            {
                kept.changed_replicas += 1;
                kept.bytes =
                    kept.bytes.saturating_add(replica.len.saturating_sub(block.len.into()));
            }
        }
        Some(kept)
    }

    pub(super) fn release_kept(&mut self, caller: &Caller) -> Result<()> {
        self.check_superuser(caller)?;
        if self.stored.blocks.head.estate == Estate::Kept {
            self.stored.blocks.head.estate = Estate::Released;
            self.nodes.recount();
        }
        Ok(())
    }

    /// After a release, cuts changed replicas back to their blocks, so that repair can use them.
    pub(super) fn tick_heritage(&mut self) {
        let (blocks, heritage) = (&self.stored.blocks, &mut self.heritage);
        if blocks.head.estate != Estate::Released || self.now.steady_ms < heritage.trim_due_ms {
            return;
        }
        heritage.trim_due_ms = self.now.steady_ms + TRIM_PAUSE_MS;
        let rest = match heritage.next_trim {
            Some(from) => heritage.replicas.range(from..),
            None => heritage.replicas.range(..),
        };
        let mut slice: Vec<_> = rest.take(TRIM_SLICE + 1).map(|(&key, &it)| (key, it)).collect();
        heritage.next_trim = slice.get(TRIM_SLICE).map(|&(key, _)| key);
        slice.truncate(TRIM_SLICE);
        for ((id, node), replica) in slice {
            match blocks.table.get(&id) {
                Some(block) if block.health() == Health::Open => {}
                Some(block) if differs(&replica, block) && self.nodes[node].is_present() => {
                    let Replica { stamp, len, .. } = trimmed(&replica, block);
                    let call = Seal { block: id, fence: replica.stamp, stamp, len };
                    if let (Some(leader), Some(node)) =
                        (&mut self.leader, self.nodes[node].address())
                    {
                        leader.actions.push_back(Action::Seal { node, call });
                    }
                }
                Some(block) if differs(&replica, block) => {}
                _ => drop(heritage.replicas.remove(&(id, node))),
            }
        }
        if heritage.replicas.len() < MAX_CHANGED / 2 && std::mem::take(&mut heritage.has_overflowed)
        {
            self.nodes.recount();
        }
    }
}
