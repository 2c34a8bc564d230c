//! An operator's calls about files and the namespace as a whole. All but [`Check`] and [`CountKept`]
//! are for the superuser.

use ringfs_core::{BlockId, InodeId, Stamp};

use crate::data::NodeAddress;
use crate::name::Attributes;
use crate::{calls, messages, mutations};

calls! {
    0x0120 => Check => Checked;
    0x0121 => ListOpenFiles => OpenFiles;
    0x0122 => Backup => Vec<u8>;
    0x0123 => CountKept => Option<Kept>;
}

mutations! {
    0x0158 => ReleaseKept => ();
}

messages! {
    /// Checks a slice of a tree, depth first and in the order of names.
    pub struct Check {
        pub path: String,
        /// The `next` of the slice before.
        pub after: Option<Position>,
        /// Sends directories and sound files too.
        pub lists_all: bool,
    }

    /// The last entry that a slice has reached.
    pub struct Position {
        pub path: String,
        /// Where its blocks go on, if the slice ended among them.
        pub offset: Option<u64>,
    }

    pub struct Checked {
        /// If `next` has an offset, the last of these has more blocks.
        pub entries: Vec<EntryCheck>,
        /// Of the entries that were not sent.
        pub others: Tally,
        pub next: Option<Position>,
    }

    /// A file or a directory, as a check found it.
    #[derive(serde::Serialize)]
    pub struct EntryCheck {
        pub path: String,
        #[serde(flatten)]
        pub attributes: Attributes,
        /// Why the caller may not look into it.
        pub denial: Option<String>,
        pub blocks: Vec<BlockCheck>,
    }

    /// A block, as a check found it.
    #[derive(serde::Serialize)]
    pub struct BlockCheck {
        pub id: BlockId,
        pub stamp: Stamp,
        pub offset: u64,
        pub len: u64,
        pub is_open: bool,
        /// Its replicas share a rack, although the cluster has others.
        pub is_misplaced: bool,
        pub replicas: Vec<ReplicaCheck>,
    }

    /// A replica, as a check found it.
    #[derive(serde::Serialize)]
    pub struct ReplicaCheck {
        pub node: NodeAddress,
        pub rack: String,
        pub standing: Standing,
    }

    /// What a replica is worth.
    #[derive(Copy, serde::Serialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Standing {
        Good,
        /// It can be read, but its node is being drained.
        Leaving,
        /// Its node does not answer.
        Unreachable,
        Corrupt,
    }

    /// The counts of a check.
    #[derive(Copy, Default, serde::Serialize)]
    pub struct Tally {
        pub directories: u64,
        pub files: u64,
        pub open_files: u64,
        /// Files with a missing or a corrupt block.
        pub damaged_files: u64,
        /// Entries that the caller may not look into.
        pub denied: u64,
        pub bytes: u64,
        pub blocks: u64,
        /// Those that can be read.
        pub replicas: u64,
        pub corrupt_replicas: u64,
        pub missing_blocks: u64,
        pub corrupt_blocks: u64,
        pub under_replicated_blocks: u64,
        pub over_replicated_blocks: u64,
        pub misplaced_blocks: u64,
    }

    /// Asks for a page of the open files at or below `path`.
    pub struct ListOpenFiles {
        pub path: String,
        /// The `next` of the page before, or zero.
        pub from: u32,
    }

    pub struct OpenFiles {
        pub files: Vec<OpenFile>,
        pub next: Option<u32>,
    }

    /// A file that is open for writing.
    #[derive(serde::Serialize)]
    pub struct OpenFile {
        pub path: String,
        pub id: InodeId,
        /// The bytes that the NameNode knows of.
        pub len: u64,
        /// `None` while the NameNode recovers it.
        pub writer: Option<String>,
        /// Known for Hadoop's clients.
        pub host: Option<String>,
        /// Since the writer last renewed its lease.
        pub silent_ms: u64,
        /// The chain of its open block.
        pub nodes: Vec<NodeAddress>,
    }

    /// Asks for the next bytes of a backup, and gets none at its end. Offset zero takes the backup.
    /// It fails with `NotFound` if the leader no longer has it.
    #[derive(Copy)]
    pub struct Backup {
        /// Chosen by the caller, to tell its backups apart.
        pub id: u64,
        pub offset: u64,
    }

    /// The reply is `None` unless the cluster was restored, and still keeps what is newer.
    pub struct CountKept;

    /// What DataNodes hold beyond a restored backup, as of their latest full reports.
    #[derive(Copy, Default, serde::Serialize)]
    pub struct Kept {
        /// Of blocks that no file has.
        pub unknown_replicas: u64,
        /// Of blocks that changed after the backup.
        pub changed_replicas: u64,
        /// Those of the first, and those by which the second are longer.
        pub bytes: u64,
    }

    /// Lets the cluster delete what [`Kept`] counts. Later backups lose their data.
    pub struct ReleaseKept;
}

/// How a block stands, by its replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Sound,
    /// It is being written, so its replicas are not judged.
    Open,
    OverReplicated,
    UnderReplicated,
    /// Every replica within reach is damaged.
    Corrupt,
    /// No replica is within reach.
    Missing,
}

impl Condition {
    /// Whether the block cannot be read as a whole from any node.
    pub fn is_lost(self) -> bool {
        matches!(self, Self::Corrupt | Self::Missing)
    }
}

impl BlockCheck {
    pub fn count(&self, standing: Standing) -> u64 {
        self.replicas.iter().filter(|replica| replica.standing == standing).count() as u64
    }

    /// The replicas that can be read.
    pub fn readable(&self) -> u64 {
        self.count(Standing::Good) + self.count(Standing::Leaving)
    }

    /// `wanted` is the replication of its file.
    pub fn condition(&self, wanted: u8) -> Condition {
        match self.readable() {
            _ if self.is_open => Condition::Open,
            0 if self.count(Standing::Corrupt) > 0 => Condition::Corrupt,
            0 => Condition::Missing,
            readable if readable < wanted.into() => Condition::UnderReplicated,
            _ if self.count(Standing::Good) > wanted.into() => Condition::OverReplicated,
            _ => Condition::Sound,
        }
    }
}

impl EntryCheck {
    pub fn conditions(&self) -> impl Iterator<Item = (&BlockCheck, Condition)> {
        self.blocks.iter().map(|block| (block, block.condition(self.attributes.replication)))
    }

    /// Whether some of the file's bytes cannot be read.
    pub fn is_damaged(&self) -> bool {
        self.conditions().any(|(_, condition)| condition.is_lost())
    }

    /// Whether it is closed, and has nothing to report.
    pub fn is_sound(&self) -> bool {
        let is_sound = |(block, condition): (&BlockCheck, _)| {
            condition == Condition::Sound
                && !block.is_misplaced
                && block.count(Standing::Corrupt) == 0
        };
        self.denial.is_none() && !self.attributes.is_open && self.conditions().all(is_sound)
    }
}

impl Tally {
    /// Counts a directory, or a file with all its blocks.
    pub fn count(&mut self, entry: &EntryCheck) {
        if entry.denial.is_some() {
            self.denied += 1;
            return;
        }
        self.directories += u64::from(entry.attributes.is_dir);
        self.files += u64::from(!entry.attributes.is_dir);
        self.open_files += u64::from(entry.attributes.is_open);
        self.damaged_files += u64::from(entry.is_damaged());
        self.bytes += entry.attributes.len;
        for (block, condition) in entry.conditions() {
            self.blocks += 1;
            self.replicas += block.readable();
            self.corrupt_replicas += block.count(Standing::Corrupt);
            self.misplaced_blocks += u64::from(block.is_misplaced);
            match condition {
                Condition::Sound | Condition::Open => {}
                Condition::OverReplicated => self.over_replicated_blocks += 1,
                Condition::UnderReplicated => self.under_replicated_blocks += 1,
                Condition::Corrupt => self.corrupt_blocks += 1,
                Condition::Missing => self.missing_blocks += 1,
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.directories += other.directories;
        self.files += other.files;
        self.open_files += other.open_files;
        self.damaged_files += other.damaged_files;
        self.denied += other.denied;
        self.bytes += other.bytes;
        self.blocks += other.blocks;
        self.replicas += other.replicas;
        self.corrupt_replicas += other.corrupt_replicas;
        self.missing_blocks += other.missing_blocks;
        self.corrupt_blocks += other.corrupt_blocks;
        self.under_replicated_blocks += other.under_replicated_blocks;
        self.over_replicated_blocks += other.over_replicated_blocks;
        self.misplaced_blocks += other.misplaced_blocks;
    }
}
