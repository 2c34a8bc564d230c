//! The queries of Hadoop's `ClientProtocol`.

use std::borrow::Cow;
use std::net::IpAddr;

use ringfs_core::{ErrorKind, InodeId, NodeId, Result, ensure};
use ringfs_rpc::name::{Attributes, LocatedBlock, Summary};
use ringfs_rpc::roster::Duty;

use super::paths;
use crate::state::access::{Below, EXECUTE, Guard, READ, WRITE};
use crate::state::blocks::Health;
use crate::state::caller::{Protocol, Who};
use crate::state::leases::OpenBlock;
use crate::state::namespace::Extent;
use crate::state::{Caller, Now, State};

/// The entries of a page, and the replicas after which a page with locations ends.
const PAGE: usize = 1000;
/// After the first page, the entries that remain are counted no further than this.
const MAX_REMAINING: usize = PAGE;

/// A file or a directory.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Empty unless it is listed in its directory.
    pub name: String,
    pub attributes: Attributes,
    pub owner: &'a str,
    pub group: &'a str,
    /// Of a file, if they were asked for.
    pub blocks: Option<Blocks>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Blocks {
    pub file: InodeId,
    /// Without the block that is being written, whose length its DataNodes know.
    pub len: u64,
    pub is_open: bool,
    /// Those that cover the range.
    pub blocks: Vec<Block>,
    pub last: Option<Block>,
    pub is_last_complete: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Block {
    pub located: LocatedBlock,
    /// Every replica is damaged.
    pub is_corrupt: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct OpenFile {
    pub id: InodeId,
    pub path: String,
    pub client: String,
    /// Empty if it is not known.
    pub machine: String,
}

/// The namespace, as one of Hadoop's clients sees it.
pub struct View<'a> {
    state: &'a State,
    who: Who<'a>,
    host: Option<IpAddr>,
    now: Now,
}

impl State {
    /// The replicas on `host` come first.
    pub fn hadoop<'a>(&'a self, caller: &'a Caller, host: Option<IpAddr>, now: Now) -> View<'a> {
        let (who, host) = (self.who(caller, Protocol::Hadoop), host.map(|ip| ip.to_canonical()));
        View { state: self, who, host, now }
    }
}

impl<'a> View<'a> {
    pub fn file_info(&self, path: &str, locate: bool) -> Result<Option<Entry<'a>>> {
        let path = self.plain(path)?;
        let walk = match self.guard().reach(&path) {
            // Only a file on the way stops the superuser.
            Err(error) if self.who.is_super && error.kind == ErrorKind::PermissionDenied => {
                return Ok(None);
            }
            walk => walk?,
        };
        walk.inode().map(|slot| self.entry(String::new(), slot, locate)).transpose()
    }

    /// Visits a page of the entries that follow the name `after`, and gives how many remain, which
    /// is zero only on the last page. A file lists itself.
    pub fn visit_page(
        &self,
        path: &str,
        after: &str,
        locate: bool,
        mut visit: impl FnMut(Entry<'a>),
    ) -> Result<Option<u32>> {
        let (namespace, path) = (&self.state.stored.namespace, self.plain(path)?);
        let walk = self.guard().reach(&path)?;
        let Some(slot) = walk.inode() else { return Ok(None) };
        if !namespace.is_dir(slot) {
            visit(self.entry(String::new(), slot, locate)?);
            return Ok(Some(0));
        }
        self.guard().check(&walk, READ | EXECUTE)?;
        let (mut count, mut replicas, mut last) = (0, 0, String::from(after));
        for (name, child) in namespace.entries(slot, after).take(PAGE) {
            last.clone_from(&name);
            let entry = self.entry(name, child, locate)?;
            let blocks = entry.blocks.as_ref().map_or(0, |blocks| blocks.blocks.len());
            replicas += blocks * usize::from(entry.attributes.replication);
            count += 1;
            visit(entry);
            if replicas >= PAGE {
                break;
            }
        }
        let remaining = match after {
            "" => namespace.children(slot) as usize - count,
            _ => namespace.count_after(slot, &last, MAX_REMAINING),
        };
        Ok(Some(remaining.min(i32::MAX as usize) as u32))
    }

    pub fn block_locations(&self, path: &str, offset: u64, len: u64) -> Result<Blocks> {
        let (guard, path) = (self.guard(), self.plain(path)?);
        // Here HDFS looks for the file before it checks the way to it.
        let walk = self.state.stored.namespace.walk(&path);
        guard.check_way(&walk)?;
        let slot = guard.file(&walk)?;
        guard.traverse(&walk)?;
        guard.check(&walk, READ)?;
        self.blocks(slot, offset, len)
    }

    pub fn content_summary(&self, path: &str) -> Result<Summary> {
        let path = self.plain(path)?;
        let walk = self.guard().reach(&path)?;
        self.guard().check_below(&walk, Below::Count)?;
        Ok(self.state.stored.namespace.summary(self.guard().found(&walk)?))
    }

    pub fn is_file_closed(&self, path: &str) -> Result<bool> {
        Ok(self.state.stored.leases.get(self.file(path)?).is_none())
    }

    pub fn preferred_block_size(&self, path: &str) -> Result<u64> {
        Ok(self.state.stored.namespace.profile(self.file(path)?).block_size)
    }

    /// Whether the path exists, and gives the caller `bits`: 4 to read, 2 to write, 1 to execute.
    pub fn check_access(&self, path: &str, bits: u8) -> Result<()> {
        ensure!(bits <= READ | WRITE | EXECUTE, InvalidArgument, "{bits} is no set of rwx bits");
        let path = self.plain(path)?;
        let walk = self.guard().reach(&path)?;
        self.guard().found(&walk)?;
        self.guard().check(&walk, bits)
    }

    /// A page of the open files at or below `prefix`, and whether more follow. `after` is the last
    /// id of the page before, or zero.
    pub fn open_files(&self, after: InodeId, prefix: &str) -> Result<(Vec<OpenFile>, bool)> {
        self.leased_files(after, prefix, |_| true)
    }

    /// As [`open_files`](Self::open_files), but only those being written to a draining node.
    pub fn blocking_files(&self, after: InodeId, prefix: &str) -> Result<(Vec<OpenFile>, bool)> {
        let drains = |node: &NodeId| self.state.duty(*node) == Duty::Drain;
        self.leased_files(after, prefix, |open| open.is_some_and(|it| it.chain.iter().any(drains)))
    }

    fn leased_files(
        &self,
        after: InodeId,
        prefix: &str,
        is_wanted: impl Fn(Option<&OpenBlock>) -> bool,
    ) -> Result<(Vec<OpenFile>, bool)> {
        let (namespace, leases) = (&self.state.stored.namespace, &self.state.stored.leases);
        let Some(top) = self.searched(prefix)? else { return Ok((Vec::new(), false)) };
        let rest = leases.files.iter_from(&slot_after(after));
        let mut rest = rest.filter(|(slot, lease)| {
            is_wanted(lease.block.as_ref()) && namespace.is_within(**slot, top)
        });
        let (slots, leases): (Vec<u32>, Vec<_>) = rest.by_ref().take(PAGE).unzip();
        let files = (slots.iter().zip(leases).zip(namespace.paths(&slots)))
            .map(|((&slot, lease), path)| {
                let client = match (lease.holder, &lease.client) {
                    (None, _) => "NameNode".into(),
                    (Some(_), Some(client)) => client.name.clone(),
                    (Some(session), None) => format!("ringfs-{session}"),
                };
                let host = lease.client.as_ref().and_then(|client| client.host);
                let machine = host.map_or(String::new(), |host| host.to_string());
                OpenFile { id: namespace.id(slot), path, client, machine }
            })
            .collect();
        Ok((files, rest.next().is_some()))
    }

    /// A page of the files at or below `prefix` that have a block with no good replica. The last
    /// page is empty. While any block is missing, this reads through the inodes after `after`.
    pub fn damaged_files(&self, after: InodeId, prefix: &str) -> Result<Vec<(InodeId, String)>> {
        let (namespace, blocks) = (&self.state.stored.namespace, &self.state.stored.blocks);
        let top = self.searched(prefix)?.filter(|_| blocks.count(Health::Missing) > 0);
        let Some(top) = top else { return Ok(Vec::new()) };
        let is_missing = |extent: Extent| blocks.get(extent.block).health() == Health::Missing;
        let slots: Vec<u32> = (namespace.inodes.iter_from(slot_after(after)).map(|(slot, _)| slot))
            .filter(|&slot| {
                namespace.extents(slot, 0).any(is_missing) && namespace.is_within(slot, top)
            })
            .take(PAGE)
            .collect();
        Ok(slots.iter().map(|&slot| namespace.id(slot)).zip(namespace.paths(&slots)).collect())
    }

    /// The top of a search, which only the superuser may make.
    fn searched(&self, prefix: &str) -> Result<Option<u32>> {
        self.state.check_superuser(self.who.caller)?;
        Ok(self.state.stored.namespace.walk(&self.plain(prefix)?).inode())
    }

    fn guard(&self) -> Guard<'a, 'a> {
        self.state.guard(self.who)
    }

    fn plain<'p>(&self, path: &'p str) -> Result<Cow<'p, str>> {
        paths::check(path)?;
        self.state.stored.namespace.plain_path(path)
    }

    fn file(&self, path: &str) -> Result<u32> {
        self.guard().file(&self.guard().reach(&self.plain(path)?)?)
    }

    fn entry(&self, name: String, slot: u32, locate: bool) -> Result<Entry<'a>> {
        let (attributes, profile) =
            (self.state.attributes(slot), self.state.stored.namespace.profile(slot));
        let blocks = (locate && !attributes.is_dir).then(|| self.blocks(slot, 0, u64::MAX));
        let (owner, group, blocks) = (profile.owner, profile.group, blocks.transpose()?);
        Ok(Entry { name, attributes, owner, group, blocks })
    }

    fn blocks(&self, slot: u32, offset: u64, len: u64) -> Result<Blocks> {
        let (namespace, leases) = (&self.state.stored.namespace, &self.state.stored.leases);
        let (known_len, last) = (namespace.len(slot), namespace.last_extent(slot));
        let growing = last.filter(|_| leases.open_block(slot).is_some_and(|open| !open.is_cut));
        let end = offset.saturating_add(len.max(1));
        let blocks = (namespace.extents(slot, offset))
            .take_while(|extent| extent.offset < end && (offset < known_len || known_len == 0))
            .map(|extent| self.block(slot, extent))
            .collect::<Result<_>>()?;
        Ok(Blocks {
            file: namespace.id(slot),
            len: growing.map_or(known_len, |extent| extent.offset),
            is_open: leases.get(slot).is_some(),
            blocks,
            last: last.map(|extent| self.block(slot, extent)).transpose()?,
            is_last_complete: last.is_some() && growing.is_none(),
        })
    }

    /// Hadoop's clients take all locations for equals, so a damaged one is named only for want of
    /// a better. A follower that knows of no good one leaves the answer to the leader.
    fn block(&self, slot: u32, extent: Extent) -> Result<Block> {
        let State { stored, nodes, .. } = self.state;
        let mut holders = self.state.holders(slot, extent.block, self.host, self.now);
        self.state.put_cached_first(extent.block, &mut holders, self.host);
        let is_damaged = |node: u16| stored.blocks.is_corrupt(extent.block, node);
        let best = holders.first().copied();
        if best.is_some_and(|best| !is_damaged(best) && nodes[best].is_live(self.now.steady_ms))
            && !self.state.could_seem_empty(slot, extent.block)
        {
            holders.retain(|node| !is_damaged(*node));
        } else {
            let id = extent.block;
            ensure!(
                self.state.leader.is_some(),
                NotLeader,
                "only the leader can locate block {id}"
            );
        }
        let located = self.state.located(slot, extent, &holders)?;
        Ok(Block { located, is_corrupt: best.is_some_and(is_damaged) })
    }
}

/// The low half of an id is the slot after its own.
fn slot_after(id: InodeId) -> u32 {
    id.0 as u32
}
