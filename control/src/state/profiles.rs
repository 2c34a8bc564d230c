//! The attributes that many inodes have in common, stored once and counted.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use ringfs_core::tiers::Policy;
use rkyv::{Archive, Deserialize, Serialize};

use super::cow::Slab;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Profile<'a> {
    pub owner: &'a str,
    pub group: &'a str,
    pub mode: u16,
    /// Zero for a directory, as `block_size` is.
    pub replication: u8,
    pub block_size: u64,
    /// Its own, which a new inode does not copy.
    pub policy: Option<Policy>,
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Shared {
    owner: String,
    group: String,
    mode: u16,
    replication: u8,
    block_size: u64,
    policy: Option<Policy>,
    users: u32,
}

impl Shared {
    fn profile(&self) -> Profile<'_> {
        let Self { ref owner, ref group, mode, replication, block_size, policy, users: _ } = *self;
        Profile { owner, group, mode, replication, block_size, policy }
    }
}

#[derive(Clone, Default)]
pub struct Profiles {
    pub shared: Slab<Shared>,
    index: HashTable<u32>,
    hasher: RandomState,
    /// How many have each policy.
    policies: [u32; Policy::ALL.len()],
}

impl Profiles {
    pub fn get(&self, id: u32) -> Profile<'_> {
        self.shared[id].profile()
    }

    pub fn has_policy(&self, policy: Policy) -> bool {
        self.policies[policy as usize] > 0
    }

    pub fn has_policies(&self) -> bool {
        self.policies != [0; Policy::ALL.len()]
    }

    /// Takes a reference to the profile that has the changes of `edit` from the profile `base`.
    pub fn derive(&mut self, base: u32, edit: &Edit) -> u32 {
        let base = self.get(base);
        let profile = Profile {
            owner: edit.owner.unwrap_or(base.owner),
            group: edit.group.unwrap_or(base.group),
            mode: edit.mode.unwrap_or(base.mode),
            replication: edit.replication.unwrap_or(base.replication),
            block_size: edit.block_size.unwrap_or(base.block_size),
            policy: edit.policy.unwrap_or(base.policy),
        };
        match self.index.find(self.hasher.hash_one(profile), |&id| self.get(id) == profile) {
            Some(&id) => {
                self.shared[id].users += 1;
                id
            }
            None => self.add(profile.into()),
        }
    }

    /// Takes the first reference to a profile.
    pub fn add(&mut self, shared: Shared) -> u32 {
        let id = self.shared.insert(shared);
        self.enter(id);
        id
    }

    pub fn release(&mut self, id: u32) {
        let users = &mut self.shared[id].users;
        *users -= 1;
        if *users == 0 {
            let entry = self.index.find_entry(self.hasher.hash_one(self.get(id)), |&of| of == id);
            entry.expect("every profile is indexed").remove();
            if let Some(policy) = self.shared[id].policy {
                self.policies[policy as usize] -= 1;
            }
            self.shared.remove(id);
        }
    }

    /// Indexes the profiles of an image.
    pub fn reindex(&mut self) {
        let ids: Vec<u32> = self.shared.iter().map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.enter(id));
    }

    fn enter(&mut self, id: u32) {
        let hash = |id: &u32| self.hasher.hash_one(self.shared[*id].profile());
        self.index.insert_unique(hash(&id), id, hash);
        if let Some(policy) = self.shared[id].policy {
            self.policies[policy as usize] += 1;
        }
    }
}

impl From<Profile<'_>> for Shared {
    fn from(Profile { owner, group, mode, replication, block_size, policy }: Profile) -> Self {
        Self {
            owner: owner.into(),
            group: group.into(),
            mode,
            replication,
            block_size,
            policy,
            users: 1,
        }
    }
}

/// How one profile differs from another.
#[derive(Clone, Copy, Default)]
pub struct Edit<'a> {
    pub owner: Option<&'a str>,
    pub group: Option<&'a str>,
    pub mode: Option<u16>,
    pub replication: Option<u8>,
    pub block_size: Option<u64>,
    pub policy: Option<Option<Policy>>,
}
