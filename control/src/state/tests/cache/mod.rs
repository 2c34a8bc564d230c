//! Central caching, on DataNodes that keep only the lists of their memory replicas.

mod catalog;
mod random;
mod replicas;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use ringfs_core::{BlockId, NodeId, Result};
use ringfs_rpc::cache::*;
use ringfs_rpc::local::{MAX_BATCH, MemoryReport};
use ringfs_rpc::repair::ClosedBlock;

use super::cluster::{Cluster, admin};
use crate::state::State;

type List = BTreeMap<BlockId, ClosedBlock>;

#[derive(Default)]
struct Memory {
    capacity: u64,
    held: List,
    is_broken: bool,
    /// The orders to load that it has had.
    loads: usize,
    /// What the two members were told, with the full report after which they were.
    told: [(Option<u8>, Told); 2],
}

type Told = BTreeMap<BlockId, Option<ClosedBlock>>;

impl Memory {
    fn bytes(&self) -> u64 {
        self.held.values().map(|block| block.len).sum()
    }

    fn report(&mut self, id: NodeId, state: &mut State, member: usize) {
        let epoch = Some(state.nodes[state.nodes.position(id).unwrap()].known.epoch);
        let (used_bytes, (since, told)) = (self.bytes(), &mut self.told[member]);
        let first = std::mem::replace(since, epoch) != epoch;
        if first {
            told.clear();
        }
        let gone = told.extract_if(.., |block, _| !self.held.contains_key(block));
        let gone = gone.take(MAX_BATCH).map(|(block, _)| block).collect();
        let held =
            self.held.values().filter(|it| told.insert(it.id, Some(**it)) != Some(Some(**it)));
        let held: Vec<_> = held.take(MAX_BATCH).copied().collect();
        let (more, capacity_bytes) = (held.len() == MAX_BATCH, self.capacity);
        let report = MemoryReport { first, more, held, gone, capacity_bytes, used_bytes };
        let orders = state.memory_report(id, &report, state.now).unwrap();
        assert!(orders.leader.is_some() || orders == Default::default());
        for block in orders.drop {
            told.insert(block, None);
            self.held.remove(&block);
        }
        for hold in orders.hold {
            told.insert(hold.block.id, None);
            self.loads += 1;
            if !self.is_broken {
                self.held.insert(hold.block.id, hold.block);
            }
        }
        assert!(self.bytes() <= self.capacity, "node {id} is overbooked");
    }
}

struct Site {
    cluster: Cluster,
    memories: BTreeMap<NodeId, Memory>,
}

impl Site {
    fn new(racks: &str, capacity: u64) -> Self {
        let cluster = Cluster::new(racks);
        let memory = |&id| (id, Memory { capacity, ..Memory::default() });
        let mut this = Self { memories: cluster.nodes.keys().map(memory).collect(), cluster };
        this.run(250);
        this
    }

    fn exchange(&mut self) {
        let Cluster { leader, follower, nodes, .. } = &mut self.cluster;
        for (&id, memory) in self.memories.iter_mut().filter(|(id, _)| nodes[id].is_up) {
            memory.report(id, leader, 0);
            memory.report(id, follower, 1);
        }
    }

    fn run(&mut self, ms: u64) {
        for _ in 0..ms / 250 {
            self.cluster.pass(250);
            self.exchange();
            self.exchange();
        }
    }

    fn settle(&mut self) {
        self.run(2000);
    }

    fn fail_over(&mut self) {
        self.cluster.fail_over();
        self.memories.values_mut().for_each(|memory| memory.told.swap(0, 1));
    }

    fn restart(&mut self, node: NodeId) {
        self.memories.get_mut(&node).unwrap().held.clear();
        self.cluster.reconnect(node);
    }

    fn edit(&mut self, edit: Edit) -> Result<u64> {
        self.cluster.call(EditCache::from(edit))
    }

    fn cache(&mut self, path: &str, replicas: u32) -> u64 {
        self.edit(Edit::AddDirective(DirectiveOptions { replicas: Some(replicas), ..at(path) }))
            .unwrap()
    }

    fn directives(&self, filter: DirectiveFilter) -> Result<Vec<DirectiveEntry>> {
        let call = ListDirectives { after: 0, filter };
        Ok(self.leader.list_directives(&self.caller, &call, self.now)?.entries)
    }

    fn entry(&self, id: u64) -> DirectiveEntry {
        let filter = DirectiveFilter { id: Some(id), ..DirectiveFilter::default() };
        let call = ListDirectives { after: 0, filter };
        self.leader.list_directives(&admin(), &call, self.now).unwrap().entries.remove(0)
    }

    /// The running nodes that have the block in memory.
    fn holding(&self, block: BlockId) -> Vec<NodeId> {
        let holds =
            |id: &NodeId| self.nodes[id].is_up && self.memories[id].held.contains_key(&block);
        self.memories.keys().copied().filter(holds).collect()
    }

    fn bytes(&self) -> u64 {
        self.memories.values().map(Memory::bytes).sum()
    }

    fn loads(&self) -> usize {
        self.memories.values().map(|memory| memory.loads).sum()
    }
}

fn at(path: &str) -> DirectiveOptions {
    DirectiveOptions { path: Some(path.into()), ..DirectiveOptions::default() }
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}
