//! The memory replicas that nodes hold or were ordered to, and what those take of each node.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use ringfs_core::BlockId;
use ringfs_rpc::local::MAX_HELD;
use ringfs_rpc::repair::ClosedBlock;
use smallvec::SmallVec;

/// Replicas that only demand asks for take at most one part in this many of a node's capacity.
const EXTRA_SHARE: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Its load waits to be sent.
    Ordered,
    Loading,
    Held,
    /// Its drop waits to be sent.
    Doomed,
    Dropping,
    /// The node could not load it.
    Failed,
}

#[derive(Clone, Copy)]
pub struct Holding {
    pub node: u16,
    pub block: ClosedBlock,
    pub phase: Phase,
    /// When an order that was sent, or that failed, may be given again.
    pub due_ms: u64,
    pub failures: u8,
    /// It was ordered for demand, and not for a directive.
    pub is_extra: bool,
}

impl Holding {
    pub fn new(node: u16, block: ClosedBlock, phase: Phase) -> Self {
        Self { node, block, phase, due_ms: 0, failures: 0, is_extra: false }
    }

    pub fn is_coming(&self) -> bool {
        matches!(self.phase, Phase::Ordered | Phase::Loading)
    }

    pub fn is_going(&self) -> bool {
        matches!(self.phase, Phase::Doomed | Phase::Dropping)
    }
}

/// A block that has holdings.
pub struct Entry {
    /// Each after the epoch of its node. Those of an earlier epoch are void.
    holdings: SmallVec<[(u32, Holding); 1]>,
    /// The replicas that the running pass wants, and that the one before wanted.
    pub wanted: u8,
    pub wanted_before: u8,
}

/// One node's memory.
#[derive(Default)]
pub struct Memory {
    epoch: u32,
    /// It has sent its whole list.
    pub has_reported: bool,
    pub capacity_bytes: u64,
    /// What the node says that its replicas take beyond their lengths.
    pub overhead_bytes: u64,
    pub bytes: u64,
    extra_bytes: u64,
    pub count: usize,
    pub loading: usize,
    pub ordered: BTreeSet<BlockId>,
    pub doomed: BTreeSet<BlockId>,
}

impl Memory {
    /// The bytes that a further replica may have.
    pub fn room(&self, is_extra: bool) -> u64 {
        let room =
            self.capacity_bytes.saturating_sub(self.bytes.saturating_add(self.overhead_bytes));
        let share = (self.capacity_bytes / EXTRA_SHARE).saturating_sub(self.extra_bytes);
        match (self.count < MAX_HELD, is_extra) {
            (false, _) => 0,
            (true, false) => room,
            (true, true) => room.min(share),
        }
    }

    /// Adds a holding to the sums and the queues, or takes it out.
    fn book(&mut self, holding: &Holding, adds: bool) {
        if holding.phase == Phase::Failed {
            return;
        }
        let (sign, len) = (if adds { 1 } else { -1 }, holding.block.len as i64);
        self.bytes = self.bytes.wrapping_add_signed(sign * len);
        self.count = self.count.wrapping_add_signed(sign as isize);
        if holding.is_extra {
            self.extra_bytes = self.extra_bytes.wrapping_add_signed(sign * len);
        }
        let queue = match holding.phase {
            Phase::Ordered => &mut self.ordered,
            Phase::Doomed => &mut self.doomed,
            Phase::Loading => {
                return self.loading = self.loading.wrapping_add_signed(sign as isize);
            }
            _ => return,
        };
        if adds {
            queue.insert(holding.block.id);
        } else {
            queue.remove(&holding.block.id);
        }
    }
}

#[derive(Default)]
pub struct Holdings {
    pub entries: BTreeMap<BlockId, Entry>,
    /// By position.
    nodes: Vec<Memory>,
    /// Seeds the order in which each reader is given a block's memory replicas.
    pub turn: Cell<u64>,
}

impl Holdings {
    pub fn memory(&self, node: u16) -> Option<&Memory> {
        self.nodes.get(usize::from(node))
    }

    pub fn memory_mut(&mut self, node: u16) -> &mut Memory {
        let node = usize::from(node);
        if self.nodes.len() <= node {
            self.nodes.resize_with(node + 1, Memory::default);
        }
        &mut self.nodes[node]
    }

    /// Voids all of a node's holdings at once.
    pub fn forget(&mut self, node: u16) {
        let memory = self.memory_mut(node);
        *memory = Memory { epoch: memory.epoch.wrapping_add(1), ..Memory::default() };
    }

    pub fn of(&self, block: BlockId) -> impl Iterator<Item = Holding> {
        let all = self.entries.get(&block).into_iter().flat_map(|entry| &entry.holdings);
        all.filter(|(epoch, it)| *epoch == self.nodes[usize::from(it.node)].epoch).map(|it| it.1)
    }

    pub fn get(&self, block: BlockId, node: u16) -> Option<Holding> {
        self.of(block).find(|holding| holding.node == node)
    }

    /// Adds a holding, or replaces the one of its block and node.
    pub fn put(&mut self, holding: Holding) {
        self.take(holding.block.id, holding.node);
        let memory = self.memory_mut(holding.node);
        memory.book(&holding, true);
        let epoch = memory.epoch;
        // No pass has judged a new block, so the running one drops nothing of it.
        let new = || Entry { holdings: SmallVec::new(), wanted: 0, wanted_before: u8::MAX };
        self.entries.entry(holding.block.id).or_insert_with(new).holdings.push((epoch, holding));
    }

    /// Leaves the block's entry to [`Self::tidy`].
    pub fn take(&mut self, block: BlockId, node: u16) -> Option<Holding> {
        let holdings = &mut self.entries.get_mut(&block)?.holdings;
        let (epoch, holding) = holdings.remove(holdings.iter().position(|it| it.1.node == node)?);
        let memory = &mut self.nodes[usize::from(node)];
        (epoch == memory.epoch).then(|| {
            memory.book(&holding, false);
            holding
        })
    }

    /// Ends a holding, with an order if its node may have it.
    pub fn doom(&mut self, holding: Holding) {
        match holding.phase {
            Phase::Ordered | Phase::Failed => drop(self.take(holding.block.id, holding.node)),
            Phase::Loading | Phase::Held => self.put(Holding { phase: Phase::Doomed, ..holding }),
            Phase::Doomed | Phase::Dropping => {}
        }
    }

    /// Clears away a block's void holdings, and its entry if none is left.
    pub fn tidy(&mut self, block: BlockId) {
        let Some(Entry { holdings, .. }) = self.entries.get_mut(&block) else { return };
        holdings.retain(|(epoch, it)| *epoch == self.nodes[usize::from(it.node)].epoch);
        if holdings.is_empty() {
            self.entries.remove(&block);
        }
    }
}
