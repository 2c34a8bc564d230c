//! What a directory keeps of its whole subtree.

use ringfs_rpc::name::Summary;
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Totals {
    pub summary: Summary,
    /// The sum of the ids of the directories' profiles, and the sum of their squares.
    profiles: u64,
    squares: u128,
}

impl Totals {
    pub fn of_file(bytes: u64, replication: u8) -> Self {
        let replicated_bytes = bytes * u64::from(replication);
        let summary = Summary { files: 1, directories: 0, bytes, replicated_bytes };
        Self { summary, ..Self::default() }
    }

    /// Of a directory without its entries.
    pub fn of_directory(profile: u32) -> Self {
        let summary = Summary { directories: 1, ..Summary::default() };
        Self { summary, profiles: profile.into(), squares: u128::from(profile).pow(2) }
    }

    /// Whether every directory has the same owner, group and mode: their profiles have no variance.
    pub fn is_uniform(&self) -> bool {
        u128::from(self.profiles).pow(2) == self.squares * u128::from(self.summary.directories)
    }

    pub fn replace(&mut self, old: &Self, new: &Self) {
        self.profiles = self.profiles - old.profiles + new.profiles;
        self.squares = self.squares - old.squares + new.squares;
        let (sum, old, new) = (&mut self.summary, old.summary, new.summary);
        sum.files = sum.files - old.files + new.files;
        sum.directories = sum.directories - old.directories + new.directories;
        sum.bytes = sum.bytes - old.bytes + new.bytes;
        sum.replicated_bytes = sum.replicated_bytes - old.replicated_bytes + new.replicated_bytes;
    }
}
