//! The leader's side of recovering an open block: fence its replicas, choose a length, seal those
//! that have it, and log the outcome. An attempt that fails or is lost is followed by another.

use ringfs_core::limits::MAX_BLOCK_BYTES;
use ringfs_core::{BlockId, InodeId, NodeId, Replica, ReplicaState, Result, error};
use ringfs_rpc::data::{Fence, NodeAddress, Seal};
use ringfs_rpc::roster::Duty;

use super::command::{Op, Sealed};
use super::leader::PROPOSAL_MS;
use super::leases::OpenBlock;
use super::nodes::Nodes;
use super::{Action, State};

/// How long a step of the first attempt waits for its last node. Later attempts wait longer.
const STEP_MS: u64 = 5000;
/// How long fencing waits for the other nodes, once one has answered with every acknowledged byte.
const STRAGGLER_MS: u64 = 2000;
/// The pause after a failed attempt, which doubles up to `1 << MAX_FAILURES` times this.
const PAUSE_MS: u64 = 500;
const MAX_FAILURES: u32 = 5;

pub struct Recovery {
    file: InodeId,
    lease: u64,
    phase: Phase,
    /// When the phase ends, whatever it waits for.
    due_ms: u64,
    failures: u32,
    /// The nodes whose reply the phase waits for.
    awaited: Vec<NodeId>,
    /// Why the latest call failed.
    cause: Option<ringfs_core::Error>,
    /// The whole chain has said that it lacks the block, which repair may have moved just before it
    /// was reopened. So the nodes that have reported it are asked too.
    looks_further: bool,
}

enum Phase {
    /// Between two attempts.
    Paused,
    /// A command is on its way through the log.
    Proposed,
    Fencing {
        call: Fence,
        replies: Vec<(NodeId, Option<Replica>)>,
    },
    Sealing {
        call: Seal,
        sealed: Vec<NodeId>,
    },
}

impl Recovery {
    pub fn new(file: InodeId, lease: u64) -> Self {
        let (phase, awaited) = (Phase::Paused, Vec::new());
        Self {
            file,
            lease,
            phase,
            due_ms: 0,
            failures: 0,
            awaited,
            cause: None,
            looks_further: false,
        }
    }

    /// Whether the phase could end well without the nodes that have yet to answer.
    fn has_enough(&self, flushed: u64) -> bool {
        match &self.phase {
            Phase::Fencing { replies, .. } => {
                replies.iter().filter_map(|it| it.1).any(|replica| is_intact(&replica, flushed))
            }
            Phase::Sealing { sealed, .. } => !sealed.is_empty(),
            Phase::Paused | Phase::Proposed => false,
        }
    }
}

/// Whether a replica has every byte that was acknowledged.
fn is_intact(replica: &Replica, flushed: u64) -> bool {
    replica.state != ReplicaState::Interrupted && replica.len >= flushed
}

/// The length at which to close a block of which `flushed` bytes are known, or `None` if that
/// might lose bytes that were promised.
pub fn choose_length(
    open: &OpenBlock,
    flushed: u64,
    replies: &[(NodeId, Option<Replica>)],
) -> Option<u64> {
    let replicas = replies.iter().filter_map(|(_, replica)| *replica);
    let longest = replicas.clone().map(|replica| replica.len).max().unwrap_or(0);
    if open.is_cut {
        return (longest >= flushed).then_some(flushed);
    }
    // The shortest keeps the most replicas.
    let shortest = replicas.filter(|it| is_intact(it, flushed)).map(|replica| replica.len).min();
    // A power loss can take flushed bytes from every node, but not those that were closed before.
    let least = if has_whole_chain(open, replies) { open.first_len } else { flushed };
    shortest.or((!replies.is_empty() && longest >= least).then_some(longest))
}

pub fn has_whole_chain(open: &OpenBlock, replies: &[(NodeId, Option<Replica>)]) -> bool {
    open.chain.iter().all(|node| replies.iter().any(|(other, _)| other == node))
}

/// A retired node that is gone counts as having no replica. That a node has none proves the block
/// empty only if the node cannot have lost it, or no other could have it either.
fn weigh_denials(
    open: &OpenBlock,
    replies: &mut Vec<(NodeId, Option<Replica>)>,
    nodes: &Nodes,
    now_ms: u64,
) {
    let node = |id| nodes.position(id).map(|position| &nodes[position]);
    for &id in &open.chain {
        let is_gone = node(id).is_some_and(|it| it.known.duty == Duty::Retire && it.known.is_dead);
        if is_gone && replies.iter().all(|reply| reply.0 != id) {
            replies.push((id, None));
        }
    }
    if !has_whole_chain(open, replies) {
        let remembers = |id| node(id).is_some_and(|node| node.remembers(open.id, now_ms));
        replies.retain(|&(id, replica)| replica.is_some() || remembers(id));
    }
}

impl State {
    /// Begins the attempt whose stamps the open block of `slot` has just got.
    pub(super) fn start_fencing(&mut self, slot: u32) {
        let Some(leader) = &mut self.leader else { return };
        let lease = self.stored.leases.get(slot).expect("the file is open");
        let open = lease.block.as_ref().expect("a block is open");
        let block = self.stored.blocks.get(open.id);
        let call = Fence { block: open.id, min_stamp: block.stamp, stamp: open.fence() };
        let file = self.stored.namespace.id(slot);
        let recovery = leader.recoveries.entry(open.id).or_insert(Recovery::new(file, lease.id));
        (recovery.phase, recovery.cause) = (Phase::Fencing { call, replies: Vec::new() }, None);
        let mut nodes = open.chain.clone();
        if recovery.looks_further {
            let hints = self.stored.blocks.hints(open.id, block).into_iter();
            let holders = hints.map(|hint| self.nodes[hint.node()].known.id);
            nodes.extend(holders.filter(|node| !open.chain.contains(node)));
        }
        self.ask(open.id, &nodes, |node| Action::Fence { node, call });
    }

    pub fn fenced(&mut self, node: NodeId, call: &Fence, outcome: Result<Option<Replica>>) {
        let has_failed_device = (self.nodes.position(node))
            .is_some_and(|node| self.nodes[node].status.devices.iter().any(|device| device.failed));
        let outcome = match outcome {
            Ok(None) if has_failed_device => Err(error!(Io, "it may be on a device that failed")),
            outcome => outcome,
        };
        self.hear_reply(call.block, node, outcome, |phase, replica| match phase {
            Phase::Fencing { call: ours, replies } if ours == call => {
                replies.extend(replica.map(|replica| (node, replica)));
                true
            }
            _ => false,
        });
    }

    pub fn sealed(&mut self, node: NodeId, call: &Seal, outcome: Result<()>) {
        self.hear_reply(call.block, node, outcome, |phase, done| match phase {
            Phase::Sealing { call: ours, sealed } if ours == call => {
                sealed.extend(done.map(|()| node));
                true
            }
            _ => false,
        });
    }

    /// Gives the reply of an awaited node to `take`, which says whether it is for this phase.
    fn hear_reply<T>(
        &mut self,
        block: BlockId,
        node: NodeId,
        outcome: Result<T>,
        take: impl FnOnce(&mut Phase, Option<T>) -> bool,
    ) {
        let cause = outcome.as_ref().err().cloned();
        if let Some(leader) = &mut self.leader
            && let Some(recovery) = leader.recoveries.get_mut(&block)
            && let Some(at) = recovery.awaited.iter().position(|&other| other == node)
            && take(&mut recovery.phase, outcome.ok())
        {
            recovery.awaited.swap_remove(at);
            recovery.cause = cause.or(recovery.cause.take());
            let has_enough = recovery.has_enough(self.stored.blocks.get(block).len.into());
            if has_enough && matches!(recovery.phase, Phase::Fencing { .. }) {
                recovery.due_ms = recovery.due_ms.min(self.now.steady_ms + STRAGGLER_MS);
            }
            let nodes = &self.nodes;
            let is_dead = |&id| nodes.position(id).is_some_and(|node| nodes[node].known.is_dead);
            if recovery.awaited.is_empty() || (has_enough && recovery.awaited.iter().all(is_dead)) {
                self.advance(block);
            }
        }
    }

    /// A caller waits for the file, so a pause ends with the next tick.
    pub(super) fn hurry_recovery(&mut self, file: InodeId) {
        if let Some(leader) = &mut self.leader
            && let Some(slot) = self.stored.namespace.slot(file)
            && let Some(open) = self.stored.leases.open_block(slot)
            && let Some(recovery) = leader.recoveries.get_mut(&open.id)
            && matches!(recovery.phase, Phase::Paused)
        {
            recovery.due_ms = 0;
        }
    }

    pub(super) fn end_recovery(&mut self, block: BlockId) {
        if let Some(leader) = &mut self.leader
            && let Some(Recovery { file, .. }) = leader.recoveries.remove(&block)
        {
            leader.actions.push_back(Action::Recovered { file, outcome: Ok(()) });
        }
    }

    pub(super) fn tick_recoveries(&mut self) {
        let Some(leader) = self.leader.as_ref().filter(|_| !self.is_warming_up()) else { return };
        let due = leader.recoveries.iter().filter(|(_, it)| it.due_ms <= self.now.steady_ms);
        for block in due.map(|(&block, _)| block).collect::<Vec<_>>() {
            self.advance(block);
        }
    }

    /// Makes the calls of a phase.
    fn ask(&mut self, block: BlockId, nodes: &[NodeId], action: impl Fn(NodeAddress) -> Action) {
        let leader = self.leader.as_mut().expect("only a leader recovers");
        let recovery = leader.recoveries.get_mut(&block).expect("the block is being recovered");
        recovery.awaited.clear();
        for node in nodes.iter().filter_map(|&node| self.nodes.address(node)) {
            recovery.awaited.push(node.id);
            leader.actions.push_back(action(node));
        }
        let wait_ms = if recovery.awaited.is_empty() { 0 } else { STEP_MS };
        recovery.due_ms = self.now.steady_ms + wait_ms * u64::from(1 + recovery.failures);
    }

    /// Ends the present phase, with the replies that it has.
    fn advance(&mut self, block: BlockId) {
        let leader = self.leader.as_ref().expect("only a leader recovers");
        let Recovery { file, lease, .. } = leader.recoveries[&block];
        let slot = self.stored.namespace.slot(file).expect("a recovery ends with its file");
        let open = self.stored.leases.open_block(slot).expect("a recovery ends with its block");
        let is_inherited = self.stored.blocks.head.is_inherited(block) && !open.is_cut;
        let settled = is_inherited.then(|| self.settle_inherited(open)).flatten();
        let leader = self.leader.as_mut().expect("only a leader recovers");
        let recovery = leader.recoveries.get_mut(&block).expect("the block is being recovered");
        let fence = open.fence();
        let close = |len, nodes| Op::Close(Sealed { file, lease, fence, len, nodes });
        let op = match std::mem::replace(&mut recovery.phase, Phase::Proposed) {
            _ if is_inherited => settled.map(|(len, nodes)| close(len, nodes)),
            Phase::Paused | Phase::Proposed => Some(Op::Recover { file, lease }),
            Phase::Fencing { mut replies, .. } => {
                weigh_denials(open, &mut replies, &self.nodes, self.now.steady_ms);
                recovery.looks_further |=
                    has_whole_chain(open, &replies) && replies.iter().all(|it| it.1.is_none());
                // HBase writes one block, however long it gets.
                let most = match self.stored.leases.get(slot).and_then(|it| it.client.as_ref()) {
                    Some(_) => MAX_BLOCK_BYTES,
                    None => self.stored.namespace.profile(slot).block_size.max(open.first_len),
                };
                let flushed = self.stored.blocks.get(block).len.into();
                match choose_length(open, flushed, &replies).map(|len| len.min(most)) {
                    None => None,
                    Some(0) => Some(close(0, Vec::new())),
                    Some(len) => {
                        let call = Seal { block, fence, stamp: open.latest, len };
                        recovery.phase = Phase::Sealing { call, sealed: Vec::new() };
                        let long = replies.iter().filter(|it| it.1.is_some_and(|it| it.len >= len));
                        let nodes: Vec<NodeId> = long.map(|&(node, _)| node).collect();
                        return self.ask(block, &nodes, |node| Action::Seal { node, call });
                    }
                }
            }
            Phase::Sealing { call, sealed } => {
                (!sealed.is_empty()).then(|| close(call.len, sealed))
            }
        };
        if let Some(op) = op {
            recovery.due_ms = self.now.steady_ms + PROPOSAL_MS;
            return leader.propose(op, self.now);
        }
        recovery.phase = Phase::Paused;
        recovery.due_ms = self.now.steady_ms + (PAUSE_MS << recovery.failures);
        recovery.failures = MAX_FAILURES.min(recovery.failures + 1);
        let cause = recovery.cause.take().map_or(String::new(), |cause| format!(" ({cause})"));
        let error = error!(
            NoReplicas,
            "the file stays open until a DataNode that holds block {block} can be reached, or is \
             retired{cause}"
        );
        leader.actions.push_back(Action::Recovered { file, outcome: Err(error) });
    }
}
