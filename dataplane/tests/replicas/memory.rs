//! The memory tier never serves what the device would not.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use ringfs_core::{BlockId, CellFormat, ErrorKind, LeaderId, Stamp};
use ringfs_dataplane::replicas::memory::{Body, Pinned, Planar, Reservation};
use ringfs_rpc::data::{Cells, Commit, Fence, Read, Seal, Stage, Write};
use ringfs_rpc::node::Deletion;
use ringfs_rpc::repair::{Finding, Vouch};

use crate::rig::{MIB, Node, block, device, order, run_for};

/// Its clock stands still, so every write is admitted.
fn started(node: Node, budget: usize) -> Node {
    node.replicas.memory().start(budget, || Duration::ZERO);
    node
}

fn delete(node: &Node, block: BlockId) {
    let orders = [Deletion { block, max_stamp: Stamp(u32::MAX) }];
    node.run(node.replicas.delete(LeaderId { term: 1, member: 1 }, &orders)).unwrap();
}

/// Checks an answer against all the bytes of its block.
fn check(call: Read, (cells, body): (Cells, Body), data: &[u8]) {
    let Cells { format, offset, len, is_planar } = cells;
    let covered = format.cover(call.offset..call.offset + u64::from(call.len), data.len() as u64);
    assert_eq!((cells.data(), is_planar), (covered, matches!(body, Body::Planar(_))));
    let expected = format.encode(call.block, offset, &data[offset as usize..][..len as usize]);
    let mut found = vec![0; expected.len()];
    match body {
        Body::Cells(cells) => found.copy_from_slice(&cells),
        Body::Planar(Planar { sums, data }) => format.interleave(&sums, &data, &mut found),
    }
    assert!(found == expected, "{call:?} gave other bytes");
}

/// Gives whether it came from memory.
fn read(node: &Node, call: Read, data: &[u8]) -> bool {
    let hits = node.replicas.memory_usage().hits;
    check(call, node.run(node.replicas.read_to_send(call)).unwrap(), data);
    node.replicas.memory_usage().hits > hits
}

fn whole(block: BlockId, data: &[u8]) -> Read {
    Read { block, stamp: Stamp(2), offset: 0, len: data.len() as u32 }
}

/// One block, and what it should hold.
struct Model<'a> {
    node: &'a Node,
    rng: fastrand::Rng,
    id: BlockId,
    stamp: Stamp,
    format: CellFormat,
    data: Vec<u8>,
}

impl Model<'_> {
    fn grow(&mut self) {
        let (old, most) = (self.data.len(), [50, 9000, 200_000][self.rng.usize(..3)]);
        self.data.resize(old + self.rng.usize(1..most), 0);
        self.rng.fill(&mut self.data[old..]);
    }

    /// Sends the data from the cell that holds `from`.
    fn send(&self, stage: Stage, from: usize, commit: Commit) {
        let (block, stamp, format) = (self.id, self.stamp, self.format);
        let offset = format.cell_floor(from as u64);
        let data =
            if let Stage::Resume { .. } = stage { &[] } else { &self.data[offset as usize..] };
        let (len, classes, downstream) = (data.len() as u32, Vec::new(), Vec::new());
        let call = Write { block, stamp, stage, format, offset, len, commit, classes, downstream };
        let encoded = format.encode(block, offset, data);
        let mut cells = self.node.replicas.stores()[0].pool().take(encoded.len());
        cells.fill().copy_from_slice(&encoded);
        self.node.run(self.node.replicas.write(&call, cells, async |_| async { Ok(()) })).unwrap();
    }

    /// Gives the block other bytes, often in the same number and under the same stamp.
    fn replace(&mut self, as_copy: bool) {
        self.rng.fill(&mut self.data);
        if self.data.is_empty() || self.rng.bool() {
            self.grow();
        }
        self.format.chunk_bytes = [512, 512, 100, 5000][self.rng.usize(..4)];
        if as_copy {
            self.send(Stage::Copy { len: self.data.len() as u64 }, 0, Commit::Finalize);
        } else {
            delete(self.node, self.id);
            self.send(Stage::Create { expected_len: 0 }, 0, Commit::Finalize);
        }
    }

    fn append(&mut self) {
        let (min_stamp, min_len) = (self.stamp, self.data.len() as u64);
        self.stamp.0 += self.rng.u32(..2);
        self.send(Stage::Resume { min_stamp, min_len }, self.data.len(), Commit::None);
        for commit in [Commit::Flush, Commit::Flush, Commit::Finalize] {
            let from = self.data.len();
            self.grow();
            self.send(Stage::Continue, from, commit);
            self.read_some();
        }
    }

    fn truncate(&mut self) {
        let (block, min_stamp, replicas) = (self.id, self.stamp, &self.node.replicas);
        // After a restore, the stamp stays.
        self.stamp.0 += self.rng.u32(..2);
        self.data.truncate(self.rng.usize(1..=self.data.len().min(300_000)));
        let (stamp, len) = (self.stamp, self.data.len() as u64);
        self.node.run(replicas.fence(Fence { block, min_stamp, stamp })).unwrap();
        self.node.run(replicas.seal(Seal { block, fence: stamp, stamp, len })).unwrap();
    }

    fn any_read(&mut self) -> Read {
        let (all, near) = (self.data.len(), self.data.len().saturating_sub(5000));
        let offset = [0, self.rng.usize(..all), self.rng.usize(near..all)][self.rng.usize(..3)];
        let len = [all - offset, self.rng.usize(..=all - offset)][self.rng.usize(..2)].min(MIB);
        Read { block: self.id, stamp: self.stamp, offset: offset as u64, len: len as u32 }
    }

    fn read_some(&mut self) {
        for _ in 0..4 {
            read(self.node, self.any_read(), &self.data);
        }
    }

    /// Makes a change, while a read from before it is under way.
    fn step(&mut self) {
        let (call, before, node) = (self.any_read(), self.data.clone(), self.node);
        if self.rng.bool() {
            node.replicas.memory().forget(self.id);
        }
        let mut racing = Box::pin(node.replicas.read_to_send(call));
        let early = racing.as_mut().now_or_never();
        match self.rng.u8(..4) {
            _ if self.data.len() > 400_000 => self.truncate(),
            0 => self.append(),
            1 => self.truncate(),
            kind => self.replace(kind == 2),
        }
        if self.rng.bool() {
            node.replicas.memory().forget(self.id);
        }
        check(call, early.unwrap_or_else(|| node.run(racing)).unwrap(), &before);
        self.read_some();
    }
}

#[test]
fn no_change_leaves_old_bytes_even_if_a_read_races_with_it() {
    for seed in 0..6 {
        let node = Node::on(vec![device(seed), device(seed + 100)]);
        let node = started(node, [MIB, 8 * MIB][seed as usize % 2]);
        let model = |number| {
            let (rng, id) = (fastrand::Rng::with_seed(seed * 10 + number), BlockId::new(1, number));
            let (format, data) = Default::default();
            Model { node: &node, rng, id, stamp: Stamp(2), format, data }
        };
        let mut models = [1, 2, 3].map(model);
        models.iter_mut().for_each(|model| model.replace(false));
        for _ in 0..40 {
            models.iter_mut().for_each(Model::step);
            node.used();
        }
        let usage = node.replicas.memory_usage();
        assert!(usage.hits > 100 && usage.misses > 100, "seed {seed}: {usage:?}");
        models.iter().for_each(|model| delete(&node, model.id));
        assert_eq!(node.replicas.memory_usage().held_bytes, 0);
    }
}

#[test]
fn a_fresh_write_is_read_without_the_device_unless_the_tier_is_off() {
    for (budget, len) in [(8 * MIB, 10), (8 * MIB, 900_000), (0, 900_000)] {
        let (node, (block, data)) = (started(Node::new(), budget), block(1, len));
        node.put(block, &data);
        let at_once = run_for(1, &[], node.replicas.read_to_send(whole(block.id, &data)));
        assert_eq!(at_once.is_some(), budget > 0);
        assert!((0..4).all(|_| read(&node, whole(block.id, &data), &data) == (budget > 0)));
    }
}

#[test]
fn damaged_cells_do_not_enter_and_a_check_reads_the_device() {
    let (node, (block, data)) = (started(Node::new(), 8 * MIB), block(1, 300_000));
    node.put(block, &data);
    node.rot(&data, 200_000);
    assert!(read(&node, whole(block.id, &data), &data));
    let finding = node.run(node.replicas.vouch(Vouch { authority: order(1, 1), block }));
    assert_eq!(finding, Ok(Finding::Damaged));
    for _ in 0..4 {
        let (cells, bytes) = node.run(node.replicas.read(whole(block.id, &data))).unwrap();
        assert!(cells.format.verify(block.id, 0, block.len, &bytes).is_err());
    }
    assert_eq!(node.replicas.memory_usage().held_bytes, 0);
}

struct Copy {
    data: Vec<u8>,
    sums: Vec<u8>,
    outdated: Rc<Cell<u32>>,
    _reservation: Reservation,
}

impl Pinned for Copy {
    fn data(&self) -> &[u8] {
        &self.data
    }

    fn sums(&self) -> &[u8] {
        &self.sums
    }

    fn outdated(&self) {
        self.outdated.update(|count| count + 1);
    }
}

#[test]
fn a_pinned_copy_evicts_cells_and_serves_until_its_block_changes() {
    let (node, (block, data)) = (started(Node::new(), 2 * MIB), block(1, 900_000));
    let (memory, outdated, format) = (node.replicas.memory(), Rc::default(), CellFormat::default());
    let copy = || {
        let sums = data.chunks(512).flat_map(|it| format.kind.sum(it).to_be_bytes()).collect();
        let _reservation = memory.reserve(2 * MIB).unwrap();
        Rc::new(Copy { data: data.clone(), sums, outdated: Rc::clone(&outdated), _reservation })
    };
    node.put(block, &data);
    let (replica, watch) =
        (node.replicas.describe(block.id, Stamp(2), 0).unwrap().0, memory.watch(block.id));
    assert!(node.replicas.pin(replica, copy()) && memory.reserve(1).is_none());
    assert_eq!(memory.usage().held_bytes, 2 * MIB as u64);
    let (all, tally) = (whole(block.id, &data), memory.tally(block.id));
    assert!(read(&node, all, &data) && read(&node, Read { offset: 899_000, len: 9, ..all }, &data));
    assert!(tally.get() > 900_000 && !watch.is_outdated());

    delete(&node, block.id);
    assert_eq!((outdated.get(), watch.is_outdated(), memory.room()), (1, true, 2 * MIB));
    assert!(!node.replicas.pin(replica, copy()));
    memory.pin_extra(replica, format, copy());
    assert!(read(&node, all, &data));
    for stamp in [Stamp(1), Stamp(3)] {
        let refusal = node.run(node.replicas.read(Read { stamp, ..all })).err().unwrap();
        assert_eq!(refusal.kind, ErrorKind::MissingReplica);
    }
}
