//! What the log stores. The position of a variant is its code, so only append.

use std::sync::Arc;

use ringfs_core::limits::{KIB, MIB};
use ringfs_core::{LeaderId, Result, error};

use crate::disk::archived;

/// The largest [`Entry::bytes`]. It fits in a segment, and in a frame.
pub const MAX_ENTRY_BYTES: usize = 3 * MIB + 512 * KIB;
/// More than the encoding of an entry adds to its commands.
const ENTRY_OVERHEAD_BYTES: usize = 64;

archived! {
    /// Names an entry on every member.
    #[derive(Copy, Default, PartialOrd, Ord)]
    pub struct EntryId {
        pub leader: LeaderId,
        pub index: u64,
    }

    #[derive(Copy)]
    pub struct Vote {
        pub leader: LeaderId,
        /// A quorum has granted it.
        pub committed: bool,
    }

    /// The commands that share an entry.
    pub struct Batch {
        /// Of the commands' encoding.
        pub version: u8,
        /// Lets the leader that proposed it find its callers.
        pub serial: u64,
        /// Each behind its length.
        pub commands: Vec<u8>,
    }

    /// A NameNode. Its id is never used again.
    pub struct Member {
        pub id: u64,
        pub address: String,
    }

    #[derive(Default)]
    pub struct Members {
        /// One set, or two during a change.
        pub voters: Vec<Vec<u64>>,
        /// Voters and learners.
        pub all: Vec<Member>,
    }

    pub enum Payload {
        Blank,
        Batch(Arc<Batch>),
        Members(Members),
    }

    pub struct Entry {
        pub id: EntryId,
        pub payload: Payload,
    }

    /// One change to the log.
    pub enum Record {
        Entry(Entry),
        Vote(Vote),
        /// The entries up to this one are committed, so a restart can apply them at once.
        Committed(EntryId),
        /// Drops the entries from this index on.
        Truncate(u64),
        /// Drops the entries up to this one, which a checkpoint covers.
        Purge(EntryId),
        /// The log goes on in the next segment.
        Continue,
    }
}

impl Members {
    pub fn voting(all: Vec<Member>) -> Self {
        Self { voters: vec![all.iter().map(|member| member.id).collect()], all }
    }

    pub fn get(&self, id: u64) -> Option<&Member> {
        self.all.iter().find(|member| member.id == id)
    }

    pub fn at(&self, address: &str) -> Result<&Member> {
        self.all.iter().find(|member| member.address == address).ok_or_else(|| {
            let all: Vec<_> = self.all.iter().map(|member| member.address.as_str()).collect();
            error!(NotFound, "{address} is not a member; the NameNodes are {}", all.join(", "))
        })
    }

    pub fn is_voter(&self, id: u64) -> bool {
        self.voters.iter().any(|set| set.contains(&id))
    }

    /// Whether no other member votes.
    pub fn is_sole(&self, id: u64) -> bool {
        matches!(&self.voters[..], [set] if set[..] == [id])
    }
}

impl Entry {
    /// About its size, in memory or encoded.
    pub fn bytes(&self) -> usize {
        match &self.payload {
            Payload::Batch(batch) => ENTRY_OVERHEAD_BYTES + batch.commands.len(),
            Payload::Blank | Payload::Members(_) => ENTRY_OVERHEAD_BYTES,
        }
    }
}

/// What the log knows besides its entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub vote: Option<Vote>,
    pub committed: Option<EntryId>,
    pub purged: Option<EntryId>,
}

impl Marks {
    pub(super) fn apply(&mut self, record: &Record) {
        match *record {
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Committed(id) => self.committed = Some(id),
            Record::Purge(id) => self.purged = Some(id),
            Record::Entry(_) | Record::Truncate(_) | Record::Continue => {}
        }
    }

    /// The records that restate these marks.
    pub(super) fn records(self) -> impl Iterator<Item = Record> {
        let vote = self.vote.map(Record::Vote);
        [vote, self.committed.map(Record::Committed), self.purged.map(Record::Purge)]
            .into_iter()
            .flatten()
    }
}
