//! Inodes, directory entries and the blocks of each file. An inode is known by its slot here, and
//! by an [`InodeId`] outside.

use ringfs_core::limits::MAX_PATH_DEPTH;
use ringfs_core::{BlockId, InodeId, Result, ensure, error};
use ringfs_rpc::name::Summary;
use rkyv::{Archive, Deserialize, Serialize};
use smallvec::SmallVec;

use super::caller::SUPERGROUP;
use super::cow::{Map, Names, Slab, Tree};
use super::profiles::{Edit, Profile, Profiles};
use super::totals::Totals;

pub const ROOT: u32 = 0;
/// The parent of the root, and of an inode that has no name.
const NO_PARENT: u32 = u32::MAX;

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Inode {
    parent: u32,
    profile: u32,
    pub modified_ms: u64,
    pub accessed_ms: u64,
    body: Body,
}

const _: () = assert!(size_of::<super::cow::Slot<Inode>>() == 48);

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
enum Body {
    /// A position in `directories`.
    Directory(u32),
    NoBlocks,
    OneBlock {
        len: u32,
        block: BlockId,
    },
    /// The blocks are in `extents`.
    Blocks {
        len: u64,
    },
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Directory {
    /// Of the subtree, this directory included.
    totals: Totals,
    /// From the [`key`] of a name to a slot. An image has records of its own for these.
    #[rkyv(with = rkyv::with::Skip)]
    pub entries: Tree<Names>,
}

/// Every way in which an inode or an entry can change.
pub enum Change<'a> {
    /// Gives a name to an inode that has none.
    Link {
        parent: u32,
        name: &'a str,
        time_ms: u64,
    },
    Unlink {
        name: &'a str,
        time_ms: u64,
    },
    Describe(Edit<'a>),
    Date {
        modified_ms: Option<u64>,
        accessed_ms: Option<u64>,
    },
    /// Adds a block after the last, which must not be empty.
    Push {
        block: BlockId,
        len: u64,
    },
    /// Sets the length of the last block.
    Resize {
        len: u64,
    },
    /// Takes the last block away.
    Pop,
}

/// A block's place in a file.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub block: BlockId,
}

#[derive(Clone, Default)]
pub struct Namespace {
    pub inodes: Slab<Inode>,
    pub directories: Slab<Directory>,
    /// The blocks of the files that have had several, by slot and offset.
    pub extents: Map<(u32, u64), BlockId>,
    pub profiles: Profiles,
}

/// Flips the top bit of each byte, so that keys sort in the signed-byte order of their names.
fn key(name: &str) -> SmallVec<[u8; 64]> {
    let mut key = SmallVec::from_slice(name.as_bytes());
    key.iter_mut().for_each(|byte| *byte ^= 0x80);
    key
}

fn name_of(key: &[u8]) -> String {
    String::from_utf8(key.iter().map(|byte| byte ^ 0x80).collect()).expect("names are UTF-8")
}

impl Namespace {
    pub fn new(owner: &str) -> Self {
        let mut this = Self::default();
        let root = Profile {
            owner,
            group: SUPERGROUP,
            mode: 0o755,
            replication: 0,
            block_size: 0,
            policy: None,
        };
        let profile = this.profiles.add(root.into());
        assert_eq!(this.allocate(profile, true, 0), ROOT);
        this
    }

    pub fn id(&self, slot: u32) -> InodeId {
        let (generation, _) = self.inodes.get(slot).expect("the inode exists");
        // Hadoop's clients take zero for no id.
        InodeId(u64::from(generation) << 32 | u64::from(slot + 1))
    }

    /// Finds an inode, even in a deleted subtree that is not yet reclaimed.
    pub fn slot(&self, id: InodeId) -> Option<u32> {
        let slot = (id.0 as u32).checked_sub(1)?;
        (u64::from(self.inodes.get(slot)?.0) == id.0 >> 32).then_some(slot)
    }

    /// Finds an inode that has a path.
    pub fn find(&self, id: InodeId) -> Result<u32> {
        let slot = self.slot(id).filter(|&slot| self.has_path(slot));
        slot.ok_or_else(|| error!(NotFound, "file {id} has been deleted"))
    }

    pub fn has_path(&self, slot: u32) -> bool {
        self.is_within(slot, ROOT)
    }

    /// Whether `slot` is `ancestor`, or below it.
    pub fn is_within(&self, slot: u32, ancestor: u32) -> bool {
        self.lineage(slot).any(|slot| slot == ancestor)
    }

    /// An inode, and then the directories above it.
    pub fn lineage(&self, slot: u32) -> impl Iterator<Item = u32> {
        let parent = |&slot: &u32| Some(self.parent(slot)).filter(|&parent| parent != NO_PARENT);
        std::iter::successors(Some(slot), parent)
    }

    pub fn profile(&self, slot: u32) -> Profile<'_> {
        self.profiles.get(self.inodes[slot].profile)
    }

    pub fn directory(&self, slot: u32) -> Option<&Directory> {
        match self.inodes[slot].body {
            Body::Directory(index) => Some(&self.directories[index]),
            _ => None,
        }
    }

    pub fn is_dir(&self, slot: u32) -> bool {
        matches!(self.inodes[slot].body, Body::Directory(_))
    }

    pub fn children(&self, slot: u32) -> u64 {
        self.directory(slot).map_or(0, |directory| directory.entries.len() as u64)
    }

    pub fn child(&self, slot: u32, name: &str) -> Option<u32> {
        self.directory(slot)?.entries.get(&key(name)).map(|child| u32::from_le_bytes(*child))
    }

    /// The keys and slots of the entries that follow `after`. A file has none.
    fn keys(&self, slot: u32, after: &str) -> impl Iterator<Item = (&[u8], u32)> + use<'_> {
        let mut next = key(after);
        next.push(0);
        let entries = self.directory(slot).map(|directory| directory.entries.iter_from(&next));
        entries.into_iter().flatten().map(|(key, slot)| (key, u32::from_le_bytes(*slot)))
    }

    /// The names and slots of the entries that follow `after`.
    pub fn entries(&self, slot: u32, after: &str) -> impl Iterator<Item = (String, u32)> {
        self.keys(slot, after).map(|(key, slot)| (name_of(key), slot))
    }

    /// How many entries follow `after`, up to `most`.
    pub fn count_after(&self, slot: u32, after: &str, most: usize) -> usize {
        self.keys(slot, after).take(most).count()
    }

    pub fn slots_in(&self, slot: u32) -> impl Iterator<Item = u32> {
        self.keys(slot, "").map(|(_, slot)| slot)
    }

    /// The slots and names of the entries that are wanted.
    pub fn names_in(
        &self,
        slot: u32,
        is_wanted: impl Fn(u32) -> bool,
    ) -> impl Iterator<Item = (u32, String)> {
        let wanted = self.keys(slot, "").filter(move |&(_, slot)| is_wanted(slot));
        wanted.map(|(key, slot)| (slot, name_of(key)))
    }

    pub fn len(&self, slot: u32) -> u64 {
        match self.inodes[slot].body {
            Body::Directory(_) | Body::NoBlocks => 0,
            Body::OneBlock { len, .. } => len.into(),
            Body::Blocks { len } => len,
        }
    }

    pub fn summary(&self, slot: u32) -> Summary {
        self.totals(slot).summary
    }

    /// Whether every directory of a subtree has the same owner, group and mode.
    pub fn is_uniform(&self, slot: u32) -> bool {
        self.totals(slot).is_uniform()
    }

    fn totals(&self, slot: u32) -> Totals {
        match self.directory(slot) {
            Some(directory) => directory.totals,
            None => Totals::of_file(self.len(slot), self.profile(slot).replication),
        }
    }

    /// The last block that starts at or before `offset`.
    pub fn extent_at(&self, slot: u32, offset: u64) -> Option<Extent> {
        match self.inodes[slot].body {
            Body::Directory(_) | Body::NoBlocks => None,
            Body::OneBlock { block, .. } => Some(Extent { offset: 0, block }),
            Body::Blocks { .. } => {
                let (&(_, offset), &block) = self.extents.floor(&(slot, offset))?;
                Some(Extent { offset, block })
            }
        }
    }

    pub fn last_extent(&self, slot: u32) -> Option<Extent> {
        self.extent_at(slot, u64::MAX)
    }

    /// The blocks from [`Self::extent_at`] on.
    pub fn extents(&self, slot: u32, offset: u64) -> impl Iterator<Item = Extent> {
        let first = self.extent_at(slot, offset);
        let rest = first
            .filter(|_| matches!(self.inodes[slot].body, Body::Blocks { .. }))
            .into_iter()
            .flat_map(move |first| self.extents.iter_from(&(slot, first.offset + 1)))
            .take_while(move |((file, _), _)| *file == slot)
            .map(|(&(_, offset), &block)| Extent { offset, block });
        first.into_iter().chain(rest)
    }

    pub fn parent(&self, slot: u32) -> u32 {
        self.inodes[slot].parent
    }

    /// Refuses unless there are slots for a whole path.
    pub fn check_room(&self) -> Result<()> {
        let has_room = self.inodes.has_room(MAX_PATH_DEPTH as u32);
        ensure!(has_room, NoSpace, "the namespace has reached its limit of 2^32 inodes");
        Ok(())
    }

    /// Makes an empty file or directory, whose profile is its parent's after `edit`. One without
    /// a replication is a directory.
    pub fn make(&mut self, parent: u32, name: &str, edit: &Edit, time_ms: u64) -> u32 {
        let edit = Edit { policy: Some(edit.policy.flatten()), ..*edit };
        let profile = self.profiles.derive(self.inodes[parent].profile, &edit);
        let slot = self.allocate(profile, edit.replication.is_none(), time_ms);
        self.change(slot, Change::Link { parent, name, time_ms });
        slot
    }

    fn allocate(&mut self, profile: u32, is_dir: bool, time_ms: u64) -> u32 {
        let body = if is_dir {
            let totals = Totals::of_directory(profile);
            Body::Directory(self.directories.insert(Directory { totals, entries: Tree::default() }))
        } else {
            Body::NoBlocks
        };
        let (modified_ms, accessed_ms) = (time_ms, time_ms);
        self.inodes.insert(Inode { parent: NO_PARENT, profile, modified_ms, accessed_ms, body })
    }

    /// Frees an inode that has no name, no entries and no blocks.
    pub fn free(&mut self, slot: u32) {
        let inode = self.inodes[slot];
        assert!(inode.parent == NO_PARENT && self.children(slot) == 0);
        match inode.body {
            Body::Directory(index) => self.directories.remove(index),
            Body::NoBlocks => {}
            _ => panic!("the file has blocks"),
        }
        self.profiles.release(inode.profile);
        self.inodes.remove(slot);
    }

    /// The one place where inodes and entries change. It keeps the totals of every ancestor.
    pub fn change(&mut self, slot: u32, change: Change) {
        let before = self.totals(slot);
        let mut inode = self.inodes[slot];
        match change {
            Change::Link { parent, name, time_ms } => {
                assert_eq!(inode.parent, NO_PARENT);
                self.entries_mut(parent, time_ms).insert(&key(name), slot.to_le_bytes());
                self.inodes[slot].parent = parent;
                return self.retotal(parent, Totals::default(), before);
            }
            Change::Unlink { name, time_ms } => {
                let removed = self.entries_mut(inode.parent, time_ms).remove(&key(name));
                assert_eq!(removed, Some(slot.to_le_bytes()));
                self.inodes[slot].parent = NO_PARENT;
                return self.retotal(inode.parent, before, Totals::default());
            }
            Change::Describe(edit) => {
                let old = inode.profile;
                inode.profile = self.profiles.derive(old, &edit);
                self.profiles.release(old);
                if self.is_dir(slot) {
                    let (old, new) =
                        (Totals::of_directory(old), Totals::of_directory(inode.profile));
                    self.directory_mut(slot).totals.replace(&old, &new);
                }
            }
            Change::Date { modified_ms, accessed_ms } => {
                inode.modified_ms = modified_ms.unwrap_or(inode.modified_ms);
                inode.accessed_ms = accessed_ms.unwrap_or(inode.accessed_ms);
            }
            Change::Push { block, len } => {
                if let Body::OneBlock { block: first, .. } = inode.body {
                    self.extents.insert(&(slot, 0), first);
                }
                inode.body = if let Body::NoBlocks = inode.body {
                    Body::OneBlock { len: narrow(len), block }
                } else {
                    self.extents.insert(&(slot, before.summary.bytes), block);
                    Body::Blocks { len: before.summary.bytes + len }
                };
            }
            Change::Resize { len } => {
                let last = self.last_extent(slot).expect("the file has a block");
                inode.body = match inode.body {
                    Body::Blocks { .. } => Body::Blocks { len: last.offset + len },
                    _ => Body::OneBlock { len: narrow(len), block: last.block },
                };
            }
            Change::Pop => {
                let len = self.last_extent(slot).expect("the file has a block").offset;
                if let Body::Blocks { .. } = inode.body {
                    self.extents.remove(&(slot, len));
                }
                inode.body = if len == 0 { Body::NoBlocks } else { Body::Blocks { len } };
            }
        }
        self.inodes[slot] = inode;
        self.retotal(inode.parent, before, self.totals(slot));
    }

    fn entries_mut(&mut self, slot: u32, time_ms: u64) -> &mut Tree<Names> {
        self.inodes[slot].modified_ms = time_ms;
        &mut self.directory_mut(slot).entries
    }

    fn directory_mut(&mut self, slot: u32) -> &mut Directory {
        let Body::Directory(index) = self.inodes[slot].body else { panic!("a file has entries") };
        &mut self.directories[index]
    }

    /// Replaces `old` by `new` in the totals of `slot` and its ancestors.
    fn retotal(&mut self, mut slot: u32, old: Totals, new: Totals) {
        while slot != NO_PARENT && old != new {
            self.directory_mut(slot).totals.replace(&old, &new);
            slot = self.inodes[slot].parent;
        }
    }
}

/// The length of a block, as it is stored.
pub fn narrow(len: u64) -> u32 {
    len.try_into().expect("a block is at most 2 GiB")
}
