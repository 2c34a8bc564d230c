//! Calls between NameNodes. A member answers those of one connection in order.

use ringfs_rpc::calls;

use crate::disk::archived;
use crate::log::{Entry, EntryId, Vote};

calls! {
    0x0401 => Expect => ();
    0x0402 => AppendEntries => Appended;
    0x0403 => RequestVote => Ballot;
    0x0404 => CheckpointPart => ();
    0x0405 => InstallCheckpoint => Vote;
}

archived! {
    /// Follows the handshake, and fails unless the caller has reached the member that it meant.
    /// Otherwise one member under two addresses could make a quorum.
    pub struct Expect {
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
}
