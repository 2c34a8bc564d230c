//! A slice of fsck: a walk through a tree that can stop anywhere, and go on from a path.

use ringfs_core::limits::MIB;
use ringfs_core::{Result, ensure, path};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::inspect::{
    BlockCheck, Check, Checked, EntryCheck, Position, ReplicaCheck, Standing, Tally,
};
use ringfs_rpc::roster::Duty;

use crate::state::access::{EXECUTE, Guard, READ};
use crate::state::blocks::Health;
use crate::state::caller::Protocol;
use crate::state::namespace::Extent;
use crate::state::walk::Walk;
use crate::state::{Caller, Now, State};

/// A slice ends after this many entries and blocks, or this many bytes of names.
const SLICE_STEPS: usize = 1024;
const SLICE_BYTES: usize = MIB;

struct Slice<'a> {
    state: &'a State,
    guard: Guard<'a, 'a>,
    now: Now,
    lists_all: bool,
    /// The entry that was reached last.
    path: String,
    /// The directories that the walk is in.
    levels: Vec<Level>,
    steps: usize,
    bytes: usize,
    checked: Checked,
}

struct Level {
    slot: u32,
    /// Of its path, without a slash at the end.
    path_len: usize,
    /// The name that was reached last.
    after: String,
}

impl State {
    pub fn check(&self, caller: &Caller, call: &Check, now: Now) -> Result<Checked> {
        path::check(&call.path)?;
        let guard = self.guard(self.who(caller, Protocol::Native));
        let top = guard.reach(&call.path)?.found()?;
        let mut slice = Slice {
            state: self,
            guard,
            now,
            lists_all: call.lists_all,
            path: path::names(&call.path).flat_map(|name| ["/", name]).collect(),
            levels: Vec::new(),
            steps: 0,
            bytes: 0,
            checked: Checked { entries: Vec::new(), others: Tally::default(), next: None },
        };
        match &call.after {
            None => slice.visit(top, None),
            Some(position) => slice.resume(top, position)?,
        }
        while slice.checked.next.is_none() && slice.step() {}
        Ok(slice.checked)
    }

    fn check_block(&self, slot: u32, extent: Extent, now: Now) -> BlockCheck {
        let (blocks, id) = (&self.stored.blocks, extent.block);
        let block = blocks.get(id);
        let replica = |position: u16| {
            let (node, known) = (&self.nodes[position], &self.nodes[position].known);
            let standing = match self.duty(known.id) {
                _ if !node.is_live(now.steady_ms) => Standing::Unreachable,
                _ if blocks.is_corrupt(id, position) => Standing::Corrupt,
                Duty::Drain | Duty::Retire => Standing::Leaving,
                Duty::Serve | Duty::Maintenance { .. } => Standing::Good,
            };
            let node = NodeAddress { id: known.id, address: known.address.clone() };
            ReplicaCheck { node, rack: known.rack.clone(), standing }
        };
        let is_open = block.health() == Health::Open;
        BlockCheck {
            id,
            stamp: block.stamp,
            offset: extent.offset,
            len: block.len.into(),
            is_open,
            is_misplaced: !is_open && self.is_misplaced(id, block),
            replicas: self.holders(slot, id, None, now).into_iter().map(replica).collect(),
        }
    }
}

impl Slice<'_> {
    /// Goes down to where the last slice ended, as far as that way still exists and is permitted.
    fn resume(&mut self, top: u32, position: &Position) -> Result<()> {
        let namespace = &self.state.stored.namespace;
        let mut names = path::names(&position.path);
        let is_below = path::names(&self.path).all(|name| names.next() == Some(name));
        ensure!(is_below, InvalidArgument, "the position lies outside the tree that is checked");
        let mut slot = top;
        while namespace.is_dir(slot) {
            if self.denial(slot).is_some() {
                return Ok(());
            }
            let name = names.next().unwrap_or("");
            self.levels.push(Level { slot, path_len: self.path.len(), after: name.into() });
            let Some(child) = namespace.child(slot, name) else { return Ok(()) };
            self.path.extend(["/", name]);
            slot = child;
        }
        if position.offset.is_some() && names.next().is_none() {
            self.visit(slot, position.offset);
        }
        Ok(())
    }

    /// Visits the next entry, leaves a directory, or ends the slice. Gives `false` at the end of
    /// the tree.
    fn step(&mut self) -> bool {
        let is_full = self.is_full();
        let Some(level) = self.levels.last_mut() else { return false };
        let next = self.state.stored.namespace.entries(level.slot, &level.after).next();
        match next {
            None => drop(self.levels.pop()),
            Some(_) if is_full => {
                self.checked.next = Some(Position { path: self.path().into(), offset: None });
            }
            Some((name, child)) => {
                self.path.truncate(level.path_len);
                self.path.extend(["/", &name]);
                level.after = name;
                self.visit(child, None);
            }
        }
        true
    }

    /// Checks the entry at `self.path`, or only its blocks from `offset` on.
    fn visit(&mut self, slot: u32, offset: Option<u64>) {
        let (state, path) = (self.state, self.path().to_owned());
        let (attributes, denial) = (state.attributes(slot), self.denial(slot));
        self.steps += 1;
        self.bytes += path.len() + denial.as_ref().map_or(0, String::len);
        if attributes.is_dir && denial.is_none() {
            self.levels.push(Level { slot, path_len: self.path.len(), after: String::new() });
        }
        let mut entry = EntryCheck { path, attributes, denial, blocks: Vec::new() };
        let from = offset.unwrap_or(0);
        let extents = state.stored.namespace.extents(slot, from);
        for extent in extents.filter(|extent| extent.offset >= from) {
            if entry.denial.is_some() {
                break;
            }
            if self.is_full() && !entry.blocks.is_empty() {
                let (path, offset) = (entry.path.clone(), Some(extent.offset));
                self.checked.next = Some(Position { path, offset });
                break;
            }
            let block = state.check_block(slot, extent, self.now);
            let labels = block.replicas.iter().map(|it| it.node.address.len() + it.rack.len());
            self.steps += 1;
            self.bytes += labels.sum::<usize>();
            entry.blocks.push(block);
        }
        let is_part = offset.is_some() || self.checked.next.is_some();
        if self.lists_all || is_part || !entry.is_sound() {
            self.checked.entries.push(entry);
        } else {
            self.checked.others.count(&entry);
        }
    }

    fn denial(&self, slot: u32) -> Option<String> {
        let bits = if self.state.stored.namespace.is_dir(slot) { READ | EXECUTE } else { READ };
        let walk = Walk { path: self.path(), slot, missing: "" };
        self.guard.check(&walk, bits).err().map(|denial| denial.message)
    }

    fn path(&self) -> &str {
        if self.path.is_empty() { "/" } else { &self.path }
    }

    fn is_full(&self) -> bool {
        self.steps >= SLICE_STEPS || self.bytes >= SLICE_BYTES
    }
}
