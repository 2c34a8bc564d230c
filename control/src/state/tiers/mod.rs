//! Storage policies: who has which. The [`rules`] say what each wants, and repair moves the blocks.

mod labels;
pub mod rules;
mod status;
mod tree;

use ringfs_core::tiers::{Class, Policy};
use ringfs_core::{BlockId, NodeId, Result, ensure, path};
use ringfs_rpc::policy::{Effective, SetPolicy};

pub use self::labels::Labels;
use super::access::WRITE;
use super::caller::Protocol;
use super::namespace::{Change, Namespace};
use super::ops::Context;
use super::profiles::Edit;
use super::{Caller, State};

impl Namespace {
    /// An inode's own policy, if that holds for existing files. On a directory, `lazy_persist` is
    /// only for the files that are created below it.
    fn binding_policy(&self, slot: u32) -> Option<Policy> {
        let own = self.profile(slot).policy;
        own.filter(|&policy| policy != Policy::LazyPersist || !self.is_dir(slot))
    }

    /// The policy of a file, or the one that existing files in a directory inherit.
    fn policy_of_files(&self, slot: u32) -> Option<Policy> {
        self.lineage(slot).find_map(|slot| self.binding_policy(slot))
    }

    /// The inode whose policy holds for `slot`.
    fn policy_source(&self, slot: u32) -> Option<u32> {
        if !self.profiles.has_policies() {
            return None;
        }
        let is_dir = self.is_dir(slot);
        self.lineage(slot).find(|&above| {
            if is_dir { self.profile(above).policy } else { self.binding_policy(above) }.is_some()
        })
    }

    /// For a directory, it is the policy of a file that is created in it.
    pub fn policy(&self, slot: u32) -> Option<Policy> {
        self.profile(self.policy_source(slot)?).policy
    }

    /// The policy that a new file would have.
    pub fn policy_at(&self, path: &str) -> Option<Policy> {
        let walk = self.profiles.has_policies().then(|| self.walk(path))?;
        self.policy(self.lineage(walk.slot).find(|&slot| self.is_dir(slot))?)
    }
}

impl State {
    /// As in HDFS, it takes the permission to write.
    pub(super) fn set_policy(&mut self, context: &Context, call: &SetPolicy) -> Result<()> {
        let (guard, namespace) = (self.guard(context.who), &self.stored.namespace);
        let walk = guard.reach(&call.path)?;
        guard.check(&walk, WRITE)?;
        let slot = guard.found(&walk)?;
        ensure!(
            call.policy != Some(Policy::LazyPersist) || namespace.is_dir(slot),
            InvalidArgument,
            "{} exists, and a file gets lazy_persist only when it is created; set it on a directory",
            call.path
        );
        let before = namespace.policy_of_files(slot);
        self.give_policy(slot, call.policy);
        if self.stored.namespace.policy_of_files(slot) != before {
            self.relabel(slot);
        }
        Ok(())
    }

    /// Does not relabel, so by itself it is only for a file that has no block yet.
    pub(super) fn give_policy(&mut self, slot: u32, policy: Option<Policy>) {
        let edit = Edit { policy: Some(policy), ..Edit::default() };
        self.stored.namespace.change(slot, Change::Describe(edit));
    }

    pub fn policy(&self, caller: &Caller, path: &str) -> Result<Effective> {
        path::check(path)?;
        let namespace = &self.stored.namespace;
        let walk = self.guard(self.who(caller, Protocol::Native)).reach(path)?;
        let source = namespace.policy_source(walk.found()?);
        Ok(Effective {
            policy: source.and_then(|source| namespace.profile(source).policy),
            source: source.map_or(String::new(), |source| namespace.path_near(&walk, source)),
        })
    }

    /// The class of a node's replica of a block, or else the one that a new replica should get.
    pub fn class_on(&self, id: BlockId, node: NodeId) -> Class {
        let position = self.nodes.position(node);
        position.map_or(Class::Hdd, |position| self.stored.blocks.class(&self.nodes, id, position))
    }
}
