//! The image: all that the log has built, and the last known locations, as records that can each
//! be decoded without the others.

mod frames;

use std::io::{self, Read, Write};

use frames::{Writer, damaged};
use ringfs_core::config::NameNodeConfig;
use ringfs_core::{BlockId, ClusterId, InodeId, Result, SessionId};
use ringfs_rpc::cache::Directive;
use rkyv::{Archive, Deserialize, Serialize};

use super::blocks::{Block, Blocks, BlocksHead, Damage, Hint};
use super::cache::CatalogHead;
use super::cow::{Leaf, Names, Page, Pairs, SlabHead, Slot, Tree};
use super::hadoop::RetryId;
use super::hadoop::retries::RetriesHead;
use super::leases::Lease;
use super::namespace::{Directory, Inode, Namespace};
use super::nodes::Known;
use super::profiles::Shared;
use super::sessions::{Answer, Session};
use super::tiers::Labels;
use super::{State, Stored};

/// A record has about this many entries.
const RECORD_ENTRIES: usize = 2048;

/// The first record.
#[derive(Archive, Serialize, Deserialize)]
struct Head {
    cluster: ClusterId,
    is_founded: bool,
    superuser: String,
    is_in_safe_mode: bool,
    allow_list: Vec<String>,
    retries: RetriesHead,
    catalog: CatalogHead,
    inodes: SlabHead,
    directories: SlabHead,
    profiles: SlabHead,
    blocks: BlocksHead,
    leases_granted: u64,
    garbage: Vec<u32>,
    /// The trees whose blocks may not have their policies yet.
    unlabelled: Vec<InodeId>,
    /// In the order of their positions.
    nodes: Vec<Known>,
}

/// Declares the records that hold a page of a slab, or some leaves of a map, and where in
/// [`Stored`] each belongs.
macro_rules! records {
    (
        slabs { $($slab:ident($item:ty) => $($slab_path:ident).+;)* }
        maps { $($map:ident $leaves:ident($key:ty, $value:ty) => $($map_path:ident).+;)* }
    ) => {
        /// The position of a variant is its code in the image.
        #[derive(Archive, Serialize, Deserialize)]
        #[expect(clippy::large_enum_variant, reason = "each holds thousands of entries")]
        enum Record {
            Head(Head),
            /// Leaves of entries, each after the position of its directory.
            Entries(Vec<(u32, Names)>),
            $($slab(Vec<Slot<$item>>),)*
            $($map(Vec<Pairs<$key, $value>>),)*
        }

        /// A record, in the form that the state keeps.
        #[expect(clippy::large_enum_variant, reason = "each holds thousands of entries")]
        enum Part {
            Head(Head),
            Entries(Vec<(u32, Names)>),
            $($slab(Page<$item>),)*
            $($map(Vec<Pairs<$key, $value>>),)*
        }

        fn digest(record: Record) -> Part {
            match record {
                Record::Head(head) => Part::Head(head),
                Record::Entries(leaves) => Part::Entries(leaves),
                $(Record::$slab(slots) => Part::$slab(slots.into()),)*
                $(Record::$map(leaves) => Part::$map(leaves),)*
            }
        }

        /// Lets go of each page when it is written, so that writers need not copy it any more.
        fn write_tables(stored: Stored, out: &mut Writer<impl Write>) -> io::Result<()> {
            $(for page in stored.$($slab_path).+.pages {
                out.record(&Record::$slab(page.to_vec()))?;
            })*
            $(
                let map = stored.$($map_path).+;
                let leaves = map.leaves().map(|leaf| (leaf.len(), leaf.clone()));
                write_batches(out, leaves, Record::$map)?;
                drop(map);
            )*
            Ok(())
        }

        /// Fills the tables, and gives the leaves of the directories.
        fn fill_tables(
            stored: &mut Stored,
            parts: impl Iterator<Item = Part>,
        ) -> Result<Vec<Vec<(u32, Names)>>> {
            let mut entries = Vec::new();
            $(let mut $leaves = Vec::new();)*
            for part in parts {
                match part {
                    Part::Head(_) => return Err(damaged("it has two heads")),
                    Part::Entries(leaves) => entries.push(leaves),
                    $(Part::$slab(page) => stored.$($slab_path).+.pages.push(page),)*
                    $(Part::$map(leaves) => $leaves.extend(leaves),)*
                }
            }
            $(stored.$($map_path).+ = Tree::from_leaves($leaves);)*
            Ok(entries)
        }
    };
}

records! {
    slabs {
        Directories(Directory) => namespace.directories;
        Profiles(Shared) => namespace.profiles.shared;
        Inodes(Inode) => namespace.inodes;
    }
    maps {
        Extents extents((u32, u64), BlockId) => namespace.extents;
        Blocks blocks(BlockId, Block) => blocks.table;
        Overflow overflow(BlockId, Vec<Hint>) => blocks.overflow;
        Corrupt corrupt((BlockId, u16), Damage) => blocks.corrupt;
        Leases leases(u32, Lease) => leases.files;
        Held held((SessionId, u32), ()) => leases.held;
        Sessions sessions(SessionId, Session) => sessions.all;
        Answers answers((SessionId, u64), Result<Answer>) => sessions.answers;
        Retries retries(RetryId, Vec<u8>) => retries.answers;
        Ages ages(u64, (RetryId, u64)) => retries.ages;
        Directives directives(u64, Directive) => catalog.directives;
    }
}

/// Writes items, each after the number of its entries, several to a record.
fn write_batches<T>(
    out: &mut Writer<impl Write>,
    items: impl Iterator<Item = (usize, T)>,
    record: fn(Vec<T>) -> Record,
) -> io::Result<()> {
    let mut items = items.peekable();
    let (mut batch, mut entries) = (Vec::new(), 0);
    while let Some((count, item)) = items.next() {
        batch.push(item);
        entries += count;
        if entries >= RECORD_ENTRIES || items.peek().is_none() {
            out.record(&record(std::mem::take(&mut batch)))?;
            entries = 0;
        }
    }
    Ok(())
}

/// A consistent copy of a [`State`], which shares its memory until that changes. It is `Send`.
pub struct Snapshot {
    stored: Stored,
    unlabelled: Vec<InodeId>,
    nodes: Vec<Known>,
}

impl Snapshot {
    /// Writes the image, in large pieces.
    pub fn write(self, out: impl Write) -> io::Result<()> {
        let Self { stored, unlabelled, nodes } = self;
        let (mut out, namespace) = (Writer::new(out), &stored.namespace);
        out.record(&Record::Head(Head {
            cluster: stored.cluster,
            is_founded: stored.is_founded,
            superuser: stored.superuser.clone(),
            is_in_safe_mode: stored.is_in_safe_mode,
            allow_list: stored.allow_list.clone(),
            retries: stored.retries.head,
            catalog: stored.catalog.head.clone(),
            inodes: namespace.inodes.head,
            directories: namespace.directories.head,
            profiles: namespace.profiles.shared.head,
            blocks: stored.blocks.head,
            leases_granted: stored.leases.granted,
            garbage: stored.garbage.clone(),
            unlabelled,
            nodes,
        }))?;
        let leaves = namespace.directories.iter().flat_map(|(position, directory)| {
            directory.entries.leaves().map(move |leaf| (leaf.len(), (position, leaf.clone())))
        });
        write_batches(&mut out, leaves, Record::Entries)?;
        write_tables(stored, &mut out)?;
        out.finish()
    }
}

impl State {
    /// Takes about a millisecond for ten million files.
    pub fn snapshot(&self) -> Snapshot {
        let nodes = self.nodes.all.iter().map(|node| node.known.clone()).collect();
        Snapshot { stored: self.stored.clone(), unlabelled: self.labels.trees(), nodes }
    }

    /// Reads an image, on several threads, and not a byte past its end. Damage gives `Corrupt`.
    pub fn load(config: &NameNodeConfig, image: impl Read, seed: u64) -> Result<Self> {
        let mut parts = frames::read(image, digest)?.into_iter();
        let Some(Part::Head(head)) = parts.next() else { return Err(damaged("it has no head")) };
        let mut stored =
            Stored::new(head.cluster, head.superuser, Namespace::default(), Blocks::new(0));
        (stored.is_founded, stored.garbage) = (head.is_founded, head.garbage);
        (stored.is_in_safe_mode, stored.retries.head) = (head.is_in_safe_mode, head.retries);
        (stored.blocks.head, stored.leases.granted) = (head.blocks, head.leases_granted);
        (stored.allow_list, stored.catalog.head) = (head.allow_list, head.catalog);
        let mut entries = fill_tables(&mut stored, parts)?.into_iter().flatten().peekable();

        let namespace = &mut stored.namespace;
        namespace.inodes.head = head.inodes;
        namespace.directories.head = head.directories;
        namespace.profiles.shared.head = head.profiles;
        namespace.profiles.reindex();
        while let Some(&(position, _)) = entries.peek() {
            let leaves = std::iter::from_fn(|| entries.next_if(|(of, _)| *of == position));
            let leaves = leaves.map(|(_, leaf)| leaf).collect();
            namespace.directories[position].entries = Tree::from_leaves(leaves);
        }

        let mut state = Self::around(stored, config, seed);
        state.labels = Labels::resume(head.unlabelled);
        for known in head.nodes {
            state.nodes.add(known);
        }
        // The image may have been taken in the middle of a sweep.
        state.sweep.is_wanted = true;
        Ok(state)
    }
}
