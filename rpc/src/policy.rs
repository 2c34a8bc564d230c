//! Calls about storage policies.

use ringfs_core::tiers::{Class, Policy};

use crate::inspect::Position;
use crate::{calls, messages, mutations};

calls! {
    0x0128 => GetPolicy => Effective;
    0x0129 => PolicyStatus => StatusPage;
}

mutations! {
    0x0160 => SetPolicy => ();
}

messages! {
    /// Gives a file or a directory a policy of its own, or with `None` lets it inherit again.
    pub struct SetPolicy {
        pub path: String,
        pub policy: Option<Policy>,
    }

    pub struct GetPolicy {
        pub path: String,
    }

    /// The policy that holds for a path.
    #[derive(serde::Serialize)]
    pub struct Effective {
        pub policy: Option<Policy>,
        /// The path that has it: the same one, or a directory above. Empty if there is no policy.
        pub source: String,
    }

    /// Asks how far the blocks of a slice of a tree are from where their policies want them.
    pub struct PolicyStatus {
        pub path: String,
        /// The `next` of the page before.
        pub after: Option<Position>,
    }

    pub struct StatusPage {
        pub progress: Progress,
        pub next: Option<Position>,
    }

    #[derive(Copy, Default, serde::Serialize)]
    pub struct Amount {
        pub blocks: u64,
        pub bytes: u64,
    }

    /// The replicas that lie on one class of device.
    #[derive(Copy, serde::Serialize)]
    pub struct Stock {
        pub class: Class,
        pub replicas: u64,
        pub bytes: u64,
    }

    /// Each block is counted once, in one of the four amounts.
    #[derive(Default, serde::Serialize)]
    pub struct Progress {
        pub in_place: Amount,
        /// They move by themselves.
        pub to_move: Amount,
        /// The class that they want is full or absent, or they have no replica to copy.
        pub unable: Amount,
        /// They are being written, and move once they are closed.
        pub open: Amount,
        /// Where the replicas of all these blocks are now, the fastest class first.
        pub classes: Vec<Stock>,
    }
}

impl Amount {
    pub fn add(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.bytes += other.bytes;
    }
}

impl Progress {
    /// Adds a further page.
    pub fn add(&mut self, other: &Self) {
        self.in_place.add(other.in_place);
        self.to_move.add(other.to_move);
        self.unable.add(other.unable);
        self.open.add(other.open);
        other.classes.iter().for_each(|&stock| self.add_stock(stock));
    }

    pub fn add_stock(&mut self, stock: Stock) {
        match self.classes.binary_search_by_key(&stock.class, |known| known.class) {
            Ok(at) => {
                self.classes[at].replicas += stock.replicas;
                self.classes[at].bytes += stock.bytes;
            }
            Err(at) => self.classes.insert(at, stock),
        }
    }
}
