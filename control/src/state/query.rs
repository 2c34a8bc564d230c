//! The calls that change nothing.

use std::net::IpAddr;

use foldhash::HashMap;
use ringfs_core::limits::{MAX_LIST_PAGE, MAX_LOCATE_BLOCKS};
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, ErrorKind, NodeId, Result, ensure, path};
use ringfs_rpc::name::{
    Attributes, ClusterReport, List, ListEntry, Listing, Locate, Located, LocatedBlock, Status,
    Summary, Target,
};
use ringfs_rpc::roster::Duty;
use smallvec::SmallVec;

use super::access::{Below, EXECUTE, Guard, READ};
use super::blocks::{Health, class_on};
use super::caller::Protocol;
use super::namespace::{Extent, ROOT};
use super::walk::Walk;
use super::{Caller, Now, State};

impl State {
    pub fn stat(&self, caller: &Caller, path: &str) -> Result<Status> {
        Ok(self.status(reach(self.native(caller), path)?.found()?))
    }

    pub fn list(&self, caller: &Caller, call: &List) -> Result<Listing> {
        let (namespace, guard) = (&self.stored.namespace, self.native(caller));
        let walk = reach(guard, &call.path)?;
        let slot = walk.found()?;
        ensure!(namespace.is_dir(slot), NotADirectory, "{} is not a directory", call.path);
        guard.check(&walk, READ | EXECUTE)?;
        let mut principals = Vec::new();
        let mut positions = HashMap::default();
        let mut position = |name| {
            *positions.entry(name).or_insert_with(|| {
                principals.push(String::from(name));
                (principals.len() - 1) as u16
            })
        };
        let limit = call.limit.clamp(1, MAX_LIST_PAGE) as usize;
        let mut entries = Vec::with_capacity(limit.min(namespace.children(slot) as usize));
        let mut rest = namespace.entries(slot, &call.after);
        entries.extend(rest.by_ref().take(limit).map(|(name, child)| {
            let profile = namespace.profile(child);
            let (owner, group) = (position(profile.owner), position(profile.group));
            ListEntry { name, attributes: self.attributes(child), owner, group }
        }));
        Ok(Listing { entries, principals, more: rest.next().is_some() })
    }

    pub fn locate(&self, caller: &Caller, call: &Locate, now: Now) -> Result<Located> {
        let (namespace, guard) = (&self.stored.namespace, self.native(caller));
        let walk = match &call.file {
            Target::Path(path) => reach(guard, path)?,
            Target::Id(id) => {
                let walk = Walk::at(namespace.find(*id)?);
                guard.traverse(&walk)?;
                walk
            }
        };
        let slot = guard.file(&walk)?;
        guard.check(&walk, READ)?;
        let (attributes, open) = (self.attributes(slot), self.stored.leases.open_block(slot));
        let located = |extent: Extent| {
            let mut holders = self.holders(slot, extent.block, None, now);
            self.put_cached_first(extent.block, &mut holders, None);
            self.located(slot, extent, &holders)
        };
        // The length of a block that is being cut is settled, and its replicas may be longer.
        let growing = open.filter(|open| !open.is_cut).map(|open| open.id);
        let blocks = (namespace.extents(slot, call.offset))
            .take_while(|extent| call.offset < attributes.len && Some(extent.block) != growing)
            .take(call.limit.min(MAX_LOCATE_BLOCKS) as usize)
            .map(located)
            .collect::<Result<_>>()?;
        let last = growing.and_then(|_| namespace.last_extent(slot));
        let open_block = last.map(located).transpose()?;
        let has_hadoop_writer = self.stored.leases.get(slot).is_some_and(|it| it.client.is_some());
        Ok(Located { attributes, blocks, open_block, has_hadoop_writer })
    }

    /// As [`State::locate`], but a follower that knows no good replica of a block gives `NotLeader`.
    /// It may just be cut off from the block's nodes.
    pub fn locate_surely(&self, caller: &Caller, call: &Locate, now: Now) -> Result<Located> {
        let located = self.locate(caller, call, now);
        if located.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable) {
            self.check_leads()?;
        }
        let located = located?;
        let is_sure = |block: &LocatedBlock| {
            let best = block.nodes.first().and_then(|node| self.nodes.position(node.id));
            best.is_some_and(|best| {
                self.nodes[best].is_live(now.steady_ms)
                    && !self.stored.blocks.is_corrupt(block.id, best)
            })
        };
        if self.leader.is_none() && !located.blocks.iter().chain(&located.open_block).all(is_sure) {
            self.check_leads()?;
        }
        Ok(located)
    }

    pub fn summarize(&self, caller: &Caller, path: &str) -> Result<Summary> {
        let guard = self.native(caller);
        let walk = reach(guard, path)?;
        guard.check_below(&walk, Below::Count)?;
        Ok(self.stored.namespace.summary(walk.found()?))
    }

    /// Empty for a node that has never registered.
    pub fn rack(&self, node: NodeId) -> &str {
        self.nodes.position(node).map_or("", |node| &self.nodes[node].known.rack)
    }

    /// The driver fills in `pid` and `namenodes`.
    pub fn report(&self, now: Now) -> ClusterReport {
        let blocks = &self.stored.blocks;
        let nodes = self.nodes.all.iter().filter(|node| node.known.duty != Duty::Retire);
        ClusterReport {
            cluster: self.stored.cluster,
            pid: 0,
            namenodes: Vec::new(),
            datanodes: nodes.map(|node| node.report(now.steady_ms)).collect(),
            default_replication: self.settings.replication,
            totals: self.stored.namespace.summary(ROOT),
            open_files: self.stored.leases.files.len() as u64,
            blocks: blocks.table.len() as u64,
            under_replicated_blocks: blocks.count(Health::UnderReplicated),
            missing_blocks: blocks.count(Health::Missing),
            corrupt_replicas: blocks.corrupt.len() as u64,
        }
    }

    fn native<'who>(&self, caller: &'who Caller) -> Guard<'_, 'who> {
        self.guard(self.who(caller, Protocol::Native))
    }

    pub(super) fn status(&self, slot: u32) -> Status {
        let profile = self.stored.namespace.profile(slot);
        let (owner, group) = (profile.owner.into(), profile.group.into());
        Status { attributes: self.attributes(slot), owner, group }
    }

    pub(super) fn attributes(&self, slot: u32) -> Attributes {
        let namespace = &self.stored.namespace;
        let (inode, profile) = (&namespace.inodes[slot], namespace.profile(slot));
        Attributes {
            id: namespace.id(slot),
            is_dir: namespace.is_dir(slot),
            is_open: self.stored.leases.get(slot).is_some(),
            policy: namespace.policy(slot),
            len: namespace.len(slot),
            children: namespace.children(slot),
            replication: profile.replication,
            block_size: profile.block_size,
            mode: profile.mode,
            modified_ms: inode.modified_ms,
            accessed_ms: inode.accessed_ms,
        }
    }

    /// The nodes of a file's block: those on the host `reader` first, and then the faster tiers. Nodes
    /// that are off duty, silent nodes and damaged replicas come last: a reader may have nothing better.
    pub(super) fn holders(
        &self,
        slot: u32,
        id: BlockId,
        reader: Option<IpAddr>,
        now: Now,
    ) -> SmallVec<[u16; 8]> {
        let blocks = &self.stored.blocks;
        let open = self.stored.leases.open_block(slot).filter(|open| open.id == id);
        let mut holders: SmallVec<[u16; 8]> = match open {
            Some(open) => (open.chain.iter().filter_map(|&node| self.nodes.position(node)))
                .filter(|&node| self.may_list(open, node))
                .collect(),
            None => {
                let mut hints = blocks.hints(id, blocks.get(id));
                hints.sort_by_key(|hint| hint.tier());
                hints.iter().map(|hint| hint.node()).collect()
            }
        };
        holders.sort_by_key(|&position| {
            let node = &self.nodes[position];
            let is_remote = reader.is_some() && node.ip != reader;
            let is_silent = !node.is_live(now.steady_ms);
            (blocks.is_corrupt(id, position), is_silent, !node.is_on_duty, is_remote)
        });
        holders
    }

    /// Whether only its chain knows if the block has bytes, and a node of that has no address yet.
    /// Readers take such a block for empty if all the nodes that they are given lack it, as one
    /// with a new disk does.
    pub(super) fn could_seem_empty(&self, slot: u32, id: BlockId) -> bool {
        let (blocks, leases) = (&self.stored.blocks, &self.stored.leases);
        leases.open_block(slot).is_some_and(|open| {
            open.id == id
                && blocks.get(id).len == 0
                && !blocks.head.is_inherited(id)
                && leases.get(slot).is_some_and(|lease| lease.client.is_some())
                && open.chain.iter().any(|&node| self.nodes.address(node).is_none())
        })
    }

    pub(super) fn located(
        &self,
        slot: u32,
        extent: Extent,
        holders: &[u16],
    ) -> Result<LocatedBlock> {
        let (Extent { offset, block: id }, block) = (extent, self.stored.blocks.get(extent.block));
        let hints = self.stored.blocks.hints(id, block);
        let cached = self.cached_on(id);
        let place = |&node: &u16| {
            let is_extra = cached.contains(&node) && hints.iter().all(|hint| hint.node() != node);
            let class =
                if is_extra { Class::Memory } else { class_on(node, block, &hints, &self.nodes) };
            Some((self.nodes[node].address()?, class))
        };
        let marked = holders.iter().filter(|node| cached.contains(node));
        let marked = marked.map(|&node| self.nodes[node].known.id).collect();
        let (nodes, classes): (Vec<_>, _) = holders.iter().filter_map(place).unzip();
        ensure!(
            (!nodes.is_empty() || !self.is_warming_up()) && !self.could_seem_empty(slot, id),
            Unavailable,
            "the DataNodes of block {id} have not registered yet"
        );
        Ok(LocatedBlock {
            id,
            stamp: block.stamp,
            offset,
            len: block.len.into(),
            nodes,
            classes,
            cached: marked,
        })
    }
}

fn reach<'a>(guard: Guard, path: &'a str) -> Result<Walk<'a>> {
    path::check(path)?;
    guard.reach(path)
}
