//! Calls between NameNodes. A member takes those of one connection in order.

use ringfs_core::{ClusterId, LeaderId};
use ringfs_rpc::calls;

use crate::disk::archived;
use crate::log::{Entry, EntryId, Vote};

calls! {
    0x0401 => Expect => ();
    0x0402 => AppendEntries => Appended;
    0x0403 => RequestVote => Ballot;
    0x0404 => CheckpointPart => ();
    0x0405 => InstallCheckpoint => Vote;
    0x0406 => Pulse => Option<EntryId>;
    0x0407 => HandOver => ();
    0x0408 => ReadIndex => EntryId;
    0x0409 => Govern => String;
    0x040a => Enquire => Standing;
    0x040b => Admit => ();
}

archived! {
    /// Follows the handshake, and fails unless the caller has reached the member that it meant.
    /// Otherwise one member under two addresses could make a quorum.
    pub struct Expect {
        pub incarnation: u64,
        pub member: u64,
    }

    pub struct AppendEntries {
        pub vote: Vote,
        pub previous: Option<EntryId>,
        pub entries: Vec<Entry>,
        pub committed: Option<EntryId>,
    }

    pub enum Appended {
        /// The follower's log matches the leader's, durably, up to this entry.
        Through(Option<EntryId>),
        /// The follower lacks `previous`. The samples of its log shorten the search.
        Conflict { previous: EntryId, samples: Option<Vec<EntryId>> },
        HigherVote(Vote),
    }

    pub struct Campaign {
        pub vote: Vote,
        pub last: Option<EntryId>,
        pub handed_over_by: Option<Vote>,
    }

    pub struct RequestVote {
        pub campaign: Campaign,
        /// Only asks whether the vote would be granted, and changes nothing.
        pub pre_vote: bool,
    }

    pub struct Ballot {
        pub vote: Vote,
        pub last: Option<EntryId>,
        pub granted: bool,
    }

    /// The next bytes of the leader's checkpoint file.
    pub struct CheckpointPart {
        pub first: bool,
        pub bytes: Vec<u8>,
    }

    /// Replaces the member's state by the parts that this connection has brought.
    pub struct InstallCheckpoint {
        pub vote: Vote,
    }

    /// A sign of life. The reply is the entry of the callee's committed membership, if that lacks
    /// the caller.
    pub struct Pulse {
        pub from: u64,
        /// The caller is elected, and reaches a quorum.
        pub leads: Option<LeaderId>,
        /// It also takes calls.
        pub serves: bool,
        /// Its log can grow.
        pub has_room: bool,
    }

    /// Tells the member `to` to campaign once it has the entry `last`, and the others to let it.
    pub struct HandOver {
        pub from: Vote,
        pub to: u64,
        pub last: Option<EntryId>,
    }

    /// Asks the leader for an entry of its own that follows all acknowledged changes.
    pub struct ReadIndex;

    /// An operator's call, in a form that is safe to repeat. The reply is the leader's address.
    pub enum Govern {
        /// With no `to`, it is done as soon as another member than `from` leads.
        HandOver { from: u64, to: Option<String> },
        Add(String),
        Remove(u64),
    }

    /// Asks who is at an address. It needs no [`Expect`].
    pub struct Enquire;

    pub enum Standing {
        Member { cluster: ClusterId, incarnation: u64, member: u64 },
        Applicant(Applicant),
    }

    /// A NameNode in the lobby.
    pub struct Applicant {
        pub member: u64,
        pub address: String,
        pub holds: Holds,
    }

    /// What an applicant's folder has.
    pub enum Holds {
        Nothing,
        /// The operator's word to create a cluster.
        Permit,
        /// A restored state, from which it will found a new incarnation.
        Backup,
        /// The damaged files of a member, of this cluster if that can still be read.
        Damage(Option<ClusterId>),
    }

    /// Tells an applicant that the membership of `entry` has it.
    pub struct Admit {
        pub cluster: ClusterId,
        pub incarnation: u64,
        pub member: u64,
        pub entry: EntryId,
    }
}
