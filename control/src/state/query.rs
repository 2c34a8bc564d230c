//! The calls that change nothing.

use foldhash::HashMap;
use ringfs_core::limits::{MAX_LIST_PAGE, MAX_LOCATE_BLOCKS};
use ringfs_core::{Result, ensure, path};
use ringfs_rpc::name::{
    Attributes, ClusterReport, List, ListEntry, Listing, Locate, Located, LocatedBlock, Status,
    Summary, Target,
};
use smallvec::SmallVec;

use super::blocks::Health;
use super::leases::OpenBlock;
use super::namespace::{Extent, ROOT};
use super::{Now, State};

impl State {
    pub fn stat(&self, _caller: &str, path: &str) -> Result<Status> {
        let slot = self.resolve(path)?;
        let profile = self.stored.namespace.profile(slot);
        let (owner, group) = (profile.owner.into(), profile.group.into());
        Ok(Status { attributes: self.attributes(slot), owner, group })
    }

    pub fn list(&self, _caller: &str, call: &List) -> Result<Listing> {
        let (namespace, slot) = (&self.stored.namespace, self.resolve(&call.path)?);
        ensure!(namespace.is_dir(slot), NotADirectory, "{} is not a directory", call.path);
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

    pub fn locate(&self, _caller: &str, call: &Locate, now: Now) -> Result<Located> {
        let namespace = &self.stored.namespace;
        let slot = match &call.file {
            Target::Path(path) => path::check(path).and_then(|()| namespace.resolve_file(path))?,
            Target::Id(id) => namespace.find(*id)?,
        };
        let attributes = self.attributes(slot);
        ensure!(!attributes.is_dir, IsADirectory, "inode {} is a directory", attributes.id);
        let open = self.stored.leases.open_block(slot);
        // The length of a block that is being cut is settled, and its replicas may be longer.
        let growing = open.filter(|open| !open.is_cut).map(|open| open.id);
        let blocks = (namespace.extents(slot, call.offset))
            .take_while(|extent| call.offset < attributes.len && Some(extent.block) != growing)
            .take(call.limit.min(MAX_LOCATE_BLOCKS) as usize)
            .map(|extent| self.located(extent, open, now))
            .collect::<Result<_>>()?;
        let last = growing.and_then(|_| namespace.last_extent(slot));
        let open_block = last.map(|last| self.located(last, open, now)).transpose()?;
        Ok(Located { attributes, blocks, open_block })
    }

    pub fn summarize(&self, _caller: &str, path: &str) -> Result<Summary> {
        Ok(self.stored.namespace.totals(self.resolve(path)?))
    }

    /// The driver fills in `pid` and `namenodes`.
    pub fn report(&self, now: Now) -> ClusterReport {
        let blocks = &self.stored.blocks;
        ClusterReport {
            cluster: self.stored.cluster,
            pid: 0,
            namenodes: Vec::new(),
            datanodes: self.nodes.all.iter().map(|node| node.report(now.steady_ms)).collect(),
            default_replication: self.settings.replication,
            totals: self.stored.namespace.totals(ROOT),
            open_files: self.stored.leases.files.len() as u64,
            blocks: blocks.table.len() as u64,
            under_replicated_blocks: blocks.count(Health::UnderReplicated),
            missing_blocks: blocks.count(Health::Missing),
            corrupt_replicas: blocks.corrupt.len() as u64,
        }
    }

    fn resolve(&self, path: &str) -> Result<u32> {
        path::check(path)?;
        self.stored.namespace.resolve(path)
    }

    fn attributes(&self, slot: u32) -> Attributes {
        let namespace = &self.stored.namespace;
        let (inode, profile) = (&namespace.inodes[slot], namespace.profile(slot));
        Attributes {
            id: namespace.id(slot),
            is_dir: namespace.is_dir(slot),
            is_open: self.stored.leases.get(slot).is_some(),
            len: namespace.len(slot),
            children: namespace.children(slot),
            replication: profile.replication,
            block_size: profile.block_size,
            mode: profile.mode,
            modified_ms: inode.modified_ms,
            accessed_ms: inode.accessed_ms,
        }
    }

    /// Silent nodes and damaged replicas come last: a reader may have nothing better.
    fn located(&self, extent: Extent, open: Option<&OpenBlock>, now: Now) -> Result<LocatedBlock> {
        let (blocks, Extent { offset, block: id }) = (&self.stored.blocks, extent);
        let block = blocks.get(id);
        let mut holders: SmallVec<[u16; 8]> = match open.filter(|open| open.id == id) {
            Some(open) => open.chain.iter().filter_map(|&node| self.nodes.position(node)).collect(),
            None => blocks.hints(id, block).iter().map(|hint| hint.node()).collect(),
        };
        holders.sort_by_key(|&node| {
            (blocks.is_corrupt(id, node), !self.nodes[node].is_live(now.steady_ms))
        });
        let nodes: Vec<_> = holders.iter().filter_map(|&node| self.nodes[node].address()).collect();
        ensure!(
            !nodes.is_empty() || !self.is_warming_up(),
            Unavailable,
            "the DataNodes of block {id} have not registered yet"
        );
        Ok(LocatedBlock { id, stamp: block.stamp, offset, len: block.len.into(), nodes })
    }
}
