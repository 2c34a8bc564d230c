//! Maps openraft's types to ours, whose layout on disk and on the wire we control.

use std::collections::BTreeMap;

use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{
    EntryOf, LeaderIdOf, LogIdOf, MembershipOf, SnapshotMetaOf, StoredMembershipOf, VoteOf,
};
use ringfs_core::LeaderId;

use super::Types;
use super::messages::{AppendEntries, Appended, Ballot, Campaign};
use crate::checkpoint::Progress;
use crate::log::{Entry, EntryId, Member, Members, Payload, Vote};

/// One of our types that mirrors one of openraft's.
pub trait Mirror {
    type Raft;

    fn from_raft(theirs: Self::Raft) -> Self;
    fn into_raft(self) -> Self::Raft;
}

impl<T: Mirror> Mirror for Option<T> {
    type Raft = Option<T::Raft>;

    fn from_raft(theirs: Self::Raft) -> Self {
        theirs.map(T::from_raft)
    }

    fn into_raft(self) -> Self::Raft {
        self.map(T::into_raft)
    }
}

impl<T: Mirror> Mirror for Vec<T> {
    type Raft = Vec<T::Raft>;

    fn from_raft(theirs: Self::Raft) -> Self {
        theirs.into_iter().map(T::from_raft).collect()
    }

    fn into_raft(self) -> Self::Raft {
        self.into_iter().map(T::into_raft).collect()
    }
}

/// Mirrors a struct: `ours => theirs` for the fields that are mirrors, and then for equal ones.
macro_rules! mirror {
    ($ours:ty => $theirs:ty { $($a:ident => $b:ident),* ; $($c:ident => $d:ident),* }) => {
        impl Mirror for $ours {
            type Raft = $theirs;

            fn from_raft(theirs: Self::Raft) -> Self {
                Self { $($a: Mirror::from_raft(theirs.$b),)* $($c: theirs.$d,)* }
            }

            fn into_raft(self) -> Self::Raft {
                Self::Raft { $($b: self.$a.into_raft(),)* $($d: self.$c,)* }
            }
        }
    };
}

mirror!(LeaderId => LeaderIdOf<Types> { ; term => term, member => node_id });
mirror!(EntryId => LogIdOf<Types> { leader => leader_id; index => index });
mirror!(Vote => VoteOf<Types> { leader => leader_id; committed => committed });
mirror!(Entry => EntryOf<Types> { id => log_id, payload => payload; });
mirror!(AppendEntries => AppendEntriesRequest<Types> {
    vote => vote, previous => prev_log_id, entries => entries, committed => leader_commit;
});
mirror!(Campaign => VoteRequest<Types> {
    vote => vote, last => last_log_id, handed_over_by => leadership_transfer_from;
});
mirror!(Ballot => VoteResponse<Types> { vote => vote, last => last_log_id; granted => vote_granted });

impl Mirror for Members {
    type Raft = MembershipOf<Types>;

    fn from_raft(theirs: Self::Raft) -> Self {
        let sets = theirs.get_joint_config().iter();
        let voters = sets.map(|set| set.iter().copied().collect()).collect();
        let all = theirs.nodes().map(|(&id, address)| Member { id, address: address.clone() });
        Self { voters, all: all.collect() }
    }

    fn into_raft(self) -> Self::Raft {
        let mut all: BTreeMap<_, _> =
            self.voters.iter().flatten().map(|id| (*id, String::new())).collect();
        all.extend(self.all.into_iter().map(|member| (member.id, member.address)));
        let voters = self.voters.into_iter().map(|set| set.into_iter().collect());
        Self::Raft::new(voters.collect(), all).expect("every voter has an address")
    }
}

impl Mirror for Payload {
    type Raft = openraft::type_config::alias::PayloadOf<Types>;

    fn from_raft(theirs: Self::Raft) -> Self {
        match theirs {
            EntryPayload::Blank => Self::Blank,
            EntryPayload::Normal(batch) => Self::Batch(batch),
            EntryPayload::Membership(members) => Self::Members(Mirror::from_raft(members)),
        }
    }

    fn into_raft(self) -> Self::Raft {
        match self {
            Self::Blank => EntryPayload::Blank,
            Self::Batch(batch) => EntryPayload::Normal(batch),
            Self::Members(members) => EntryPayload::Membership(members.into_raft()),
        }
    }
}

impl Mirror for Progress {
    type Raft = SnapshotMetaOf<Types>;

    fn from_raft(theirs: Self::Raft) -> Self {
        Self {
            last: Mirror::from_raft(theirs.last_log_id),
            members: Mirror::from_raft(theirs.last_membership.membership().clone()),
            members_entry: Mirror::from_raft(*theirs.last_membership.log_id()),
        }
    }

    fn into_raft(self) -> Self::Raft {
        let (entry, members) = (self.members_entry.into_raft(), self.members.into_raft());
        let last_membership = StoredMembershipOf::<Types>::new(entry, members);
        Self::Raft { last_log_id: self.last.into_raft(), last_membership }
    }
}

impl Mirror for Appended {
    type Raft = AppendResult<Types>;

    fn from_raft(theirs: Self::Raft) -> Self {
        match theirs {
            Ok(last) => Self::Through(Mirror::from_raft(last)),
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(Mirror::from_raft(vote)),
            Err(AppendError::Conflict { log_id, hint }) => Self::Conflict {
                previous: Mirror::from_raft(log_id),
                samples: Mirror::from_raft(hint.map(|hint| hint.log_ids)),
            },
        }
    }

    fn into_raft(self) -> Self::Raft {
        match self {
            Self::Through(last) => Ok(last.into_raft()),
            Self::HigherVote(vote) => Err(AppendError::HigherVote(vote.into_raft())),
            Self::Conflict { previous, samples } => Err(AppendError::Conflict {
                log_id: previous.into_raft(),
                hint: samples.into_raft().map(ConflictHint::new),
            }),
        }
    }
}
