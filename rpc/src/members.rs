//! Calls about the NameNodes themselves. All but [`ListMembers`] are for the superuser.

use crate::{calls, messages};

calls! {
    0x0118 => ListMembers => Members;
    0x0119 => Failover => String;
    0x011a => AddMember => ();
    0x011b => RemoveMember => ();
}

messages! {
    /// Any member answers it at once, to a client or a DataNode, from what it knows.
    pub struct ListMembers;

    pub struct Members {
        /// Of two lists, the one with the greater version is the later.
        pub version: (u64, u64),
        /// Of voters and learners. Empty for a sole NameNode that has no `members`.
        pub addresses: Vec<String>,
        /// The member that leads and takes calls, if the one that answers has heard it lately.
        pub leader: Option<String>,
        /// The member that answers leads.
        pub is_leader: bool,
        /// The term of the member that answers.
        pub term: u64,
    }

    /// Hands the lead to the member at `to`, or to the one that lags least. The reply is the
    /// address of the new leader, once it serves.
    pub struct Failover {
        pub to: Option<String>,
    }

    /// Admits the NameNode that runs, with an empty folder, at `address`. Answered when it votes.
    pub struct AddMember {
        pub address: String,
    }

    pub struct RemoveMember {
        pub address: String,
    }
}
