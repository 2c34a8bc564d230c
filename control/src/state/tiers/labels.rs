//! A block does not know its file, so it carries a copy of its file's policy. After a change, every
//! member brings those copies up to date in slices. An image names the trees that are left.

use std::collections::BTreeSet;

use ringfs_core::InodeId;
use ringfs_rpc::inspect::Position;

use super::tree::Tour;
use crate::state::namespace::ROOT;
use crate::state::{State, Stored};

/// The steps that the command itself takes, which are enough for most files.
const FIRST_STEPS: usize = 16;
const SLICE_STEPS: usize = 256;
/// Beyond this, one walk from the root takes the place of them all.
const MAX_WAITING: usize = if cfg!(test) { 8 } else { 1 << 16 };

#[derive(Default)]
pub struct Labels {
    running: Option<(InodeId, Position)>,
    waiting: BTreeSet<InodeId>,
}

impl Labels {
    pub fn resume(trees: Vec<InodeId>) -> Self {
        Self { running: None, waiting: trees.into_iter().collect() }
    }

    pub fn trees(&self) -> Vec<InodeId> {
        self.running.iter().map(|(top, _)| top).chain(&self.waiting).copied().collect()
    }

    fn has(&self, top: InodeId) -> bool {
        self.running.as_ref().is_some_and(|it| it.0 == top) || self.waiting.contains(&top)
    }
}

impl State {
    /// Makes the blocks at and below `top` take their policies.
    pub(super) fn relabel(&mut self, top: u32) {
        if self.label(top, None, FIRST_STEPS).is_some() {
            let (waiting, namespace) = (&mut self.labels.waiting, &self.stored.namespace);
            waiting.insert(namespace.id(top));
            if waiting.len() > MAX_WAITING {
                *waiting = [namespace.id(ROOT)].into();
            }
        }
    }

    /// Call it when `slot` has moved from the directory `from`.
    pub(in crate::state) fn relabel_renamed(&mut self, slot: u32, from: u32) {
        let (namespace, labels) = (&self.stored.namespace, &self.labels);
        let before = || namespace.binding_policy(slot).or_else(|| namespace.policy_of_files(from));
        let has_changed =
            namespace.profiles.has_policies() && before() != namespace.policy_of_files(slot);
        // It may have left a tree before the walk has reached it.
        let has_escaped = (labels.running.is_some() || !labels.waiting.is_empty())
            && namespace.lineage(from).any(|above| labels.has(namespace.id(above)));
        if has_changed || has_escaped {
            self.relabel(slot);
        }
    }

    /// Does one slice, and gives whether it did.
    pub(in crate::state) fn label_slice(&mut self) -> bool {
        let (top, after) = match self.labels.running.take() {
            Some((top, after)) => (top, Some(after)),
            None => match self.labels.waiting.pop_first() {
                Some(top) => (top, None),
                None => return false,
            },
        };
        if let Ok(slot) = self.stored.namespace.find(top) {
            let next = self.label(slot, after.as_ref(), SLICE_STEPS);
            self.labels.running = next.map(|next| (top, next));
        }
        true
    }

    fn label(&mut self, top: u32, after: Option<&Position>, steps: usize) -> Option<Position> {
        let Stored { namespace, blocks, .. } = &mut self.stored;
        let visit = |id, policy| {
            if blocks.get(id).policy() != policy {
                blocks.edit(&self.nodes, id, |block, _| block.set_policy(policy));
            }
        };
        let tour = Tour { namespace, steps, enter: |_| Ok(()), visit };
        tour.run(top, after).expect("no directory is refused")
    }
}
