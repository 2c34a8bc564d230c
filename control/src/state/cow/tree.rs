//! A B+ tree whose nodes are shared between clones.

use std::borrow::Borrow;
use std::sync::Arc;
use std::{iter, slice};

use smallvec::SmallVec;

const FANOUT: usize = 64;

/// A sorted run of entries.
pub trait Leaf: Clone + Default {
    type Key: ?Sized + Ord + ToOwned<Owned: Clone>;
    type Value;
    const CAPACITY: usize;

    fn len(&self) -> usize;
    fn entry(&self, at: usize) -> (&Self::Key, &Self::Value);
    fn value_mut(&mut self, at: usize) -> &mut Self::Value;
    /// Where `key` is, or else where it belongs.
    fn search(&self, key: &Self::Key) -> Result<usize, usize>;
    fn insert(&mut self, at: usize, key: &Self::Key, value: Self::Value);
    fn remove(&mut self, at: usize) -> Self::Value;
    /// `rising` says that the next keys will probably go to the part that it gives.
    fn split_off(&mut self, at: usize, rising: bool) -> Self;
    fn append(&mut self, right: Self);
}

type Bound<L> = <<L as Leaf>::Key as ToOwned>::Owned;
type Entry<'a, L> = (&'a <L as Leaf>::Key, &'a <L as Leaf>::Value);

/// No node is empty.
#[derive(Clone)]
enum Node<L: Leaf> {
    Leaf(L),
    Branch(Branch<L>),
}

#[derive(Clone)]
struct Branch<L: Leaf> {
    /// The keys below `bounds[i]` are in the children up to `i`, and the others after it.
    bounds: Vec<Bound<L>>,
    children: Vec<Arc<Node<L>>>,
}

impl<L: Leaf> Branch<L> {
    fn child_for(&self, key: &L::Key) -> usize {
        self.bounds.partition_point(|bound| bound.borrow() <= key)
    }

    /// Drops child `at` if it is empty, or joins it to a neighbour if it is small and they fit.
    fn mend(&mut self, at: usize) {
        let (len, capacity) = self.children[at].fill();
        if len == 0 {
            self.children.remove(at);
            if !self.bounds.is_empty() {
                self.bounds.remove(at.saturating_sub(1));
            }
            return;
        }
        let left = at.saturating_sub(1);
        let Some([a, b]) = self.children.get(left..left + 2) else { return };
        if len > capacity / 4 || a.fill().0 + b.fill().0 > capacity {
            return;
        }
        let bound = self.bounds.remove(left);
        let right = Arc::unwrap_or_clone(self.children.remove(left + 1));
        match (Arc::make_mut(&mut self.children[left]), right) {
            (Node::Leaf(left), Node::Leaf(right)) => left.append(right),
            (Node::Branch(left), Node::Branch(right)) => {
                left.bounds.extend(iter::once(bound).chain(right.bounds));
                left.children.extend(right.children);
            }
            _ => unreachable!("all leaves are equally deep"),
        }
    }
}

impl<L: Leaf> Node<L> {
    /// How many entries or children it has, and may have.
    fn fill(&self) -> (usize, usize) {
        match self {
            Self::Leaf(leaf) => (leaf.len(), L::CAPACITY),
            Self::Branch(branch) => (branch.children.len(), FANOUT),
        }
    }

    /// Gives the upper half of a node that overflowed.
    fn insert(&mut self, key: &L::Key, value: L::Value) -> Option<(Bound<L>, Self)> {
        match self {
            Self::Leaf(leaf) => {
                let at = leaf.search(key).expect_err("the key is new");
                leaf.insert(at, key, value);
                (leaf.len() > L::CAPACITY).then(|| {
                    let right = leaf.split_off(leaf.len() / 2, at == L::CAPACITY);
                    (right.entry(0).0.to_owned(), Self::Leaf(right))
                })
            }
            Self::Branch(branch) => {
                let at = branch.child_for(key);
                let (bound, right) = Arc::make_mut(&mut branch.children[at]).insert(key, value)?;
                branch.bounds.insert(at, bound);
                branch.children.insert(at + 1, Arc::new(right));
                (branch.children.len() > FANOUT).then(|| {
                    let right = Branch {
                        bounds: branch.bounds.split_off(FANOUT / 2),
                        children: branch.children.split_off(FANOUT / 2),
                    };
                    (branch.bounds.pop().expect("half is left"), Self::Branch(right))
                })
            }
        }
    }

    fn remove(&mut self, key: &L::Key) -> Option<L::Value> {
        match self {
            Self::Leaf(leaf) => Some(leaf.remove(leaf.search(key).ok()?)),
            Self::Branch(branch) => {
                let at = branch.child_for(key);
                let value = Arc::make_mut(&mut branch.children[at]).remove(key)?;
                branch.mend(at);
                Some(value)
            }
        }
    }

    fn floor(&self, key: &L::Key) -> Option<Entry<'_, L>> {
        match self {
            Self::Leaf(leaf) => {
                Some(leaf.entry(leaf.search(key).map_or_else(|at| at.checked_sub(1), Some)?))
            }
            Self::Branch(branch) => {
                let candidates = &branch.children[..=branch.child_for(key)];
                candidates.iter().rev().find_map(|child| child.floor(key))
            }
        }
    }
}

/// An ordered map. Cloning it takes constant time.
#[derive(Clone, Default)]
pub struct Tree<L: Leaf> {
    root: Option<Arc<Node<L>>>,
    len: usize,
}

impl<L: Leaf> Tree<L> {
    /// Builds a tree from what [`Self::leaves`] gave.
    pub fn from_leaves(leaves: Vec<L>) -> Self {
        let len = leaves.iter().map(L::len).sum();
        let node = |leaf: L| (leaf.entry(0).0.to_owned(), Arc::new(Node::Leaf(leaf)));
        let mut level: Vec<_> = leaves.into_iter().map(node).collect();
        while level.len() > 1 {
            let mut nodes = level.into_iter();
            let branches = iter::from_fn(|| {
                let (mut bounds, children): (Vec<_>, Vec<_>) = nodes.by_ref().take(FANOUT).unzip();
                let first = (!bounds.is_empty()).then(|| bounds.remove(0))?;
                Some((first, Arc::new(Node::Branch(Branch { bounds, children }))))
            });
            level = branches.collect();
        }
        Self { root: level.pop().map(|(_, root)| root), len }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: &L::Key) -> Option<&L::Value> {
        let mut node = self.root.as_deref()?;
        loop {
            match node {
                Node::Leaf(leaf) => return Some(leaf.entry(leaf.search(key).ok()?).1),
                Node::Branch(branch) => node = &branch.children[branch.child_for(key)],
            }
        }
    }

    pub fn get_mut(&mut self, key: &L::Key) -> Option<&mut L::Value> {
        let mut node = self.root.as_mut()?;
        loop {
            match Arc::make_mut(node) {
                Node::Leaf(leaf) => return Some(leaf.value_mut(leaf.search(key).ok()?)),
                Node::Branch(branch) => {
                    let at = branch.child_for(key);
                    node = &mut branch.children[at];
                }
            }
        }
    }

    /// The last entry whose key is at most `key`.
    pub fn floor(&self, key: &L::Key) -> Option<Entry<'_, L>> {
        self.root.as_ref()?.floor(key)
    }

    /// Adds a key that the tree does not have.
    pub fn insert(&mut self, key: &L::Key, value: L::Value) {
        let root = self.root.get_or_insert_with(|| Arc::new(Node::Leaf(L::default())));
        if let Some((bound, right)) = Arc::make_mut(root).insert(key, value) {
            let children = vec![Arc::clone(root), Arc::new(right)];
            *root = Arc::new(Node::Branch(Branch { bounds: vec![bound], children }));
        }
        self.len += 1;
    }

    pub fn remove(&mut self, key: &L::Key) -> Option<L::Value> {
        let value = Arc::make_mut(self.root.as_mut()?).remove(key)?;
        self.len -= 1;
        if self.len == 0 {
            self.root = None;
        }
        while let Some(Node::Branch(branch)) = self.root.as_deref()
            && let [only] = &branch.children[..]
        {
            self.root = Some(Arc::clone(only));
        }
        Some(value)
    }

    pub fn leaves(&self) -> Leaves<'_, L> {
        Leaves { path: iter::once(self.root.as_slice().iter()).collect() }
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_, L>> {
        self.leaves().flat_map(|leaf| entries(leaf, 0))
    }

    /// The entries whose key is at least `key`, in order.
    pub fn iter_from<'a>(
        &'a self,
        key: &L::Key,
    ) -> impl Iterator<Item = Entry<'a, L>> + use<'a, L> {
        let mut rest = Leaves { path: SmallVec::new() };
        let mut node = self.root.as_deref();
        let first = loop {
            match node {
                None => break None,
                Some(Node::Leaf(leaf)) => {
                    break Some(entries(leaf, leaf.search(key).unwrap_or_else(|at| at)));
                }
                Some(Node::Branch(branch)) => {
                    let mut children = branch.children[branch.child_for(key)..].iter();
                    node = children.next().map(Arc::as_ref);
                    rest.path.push(children);
                }
            }
        };
        first.into_iter().flatten().chain(rest.flat_map(|leaf| entries(leaf, 0)))
    }
}

fn entries<L: Leaf>(leaf: &L, from: usize) -> impl Iterator<Item = Entry<'_, L>> {
    (from..leaf.len()).map(|at| leaf.entry(at))
}

pub struct Leaves<'a, L: Leaf> {
    /// The nodes that are left on each level, from the root down.
    path: SmallVec<[Siblings<'a, L>; 6]>,
}

type Siblings<'a, L> = slice::Iter<'a, Arc<Node<L>>>;

impl<'a, L: Leaf> Iterator for Leaves<'a, L> {
    type Item = &'a L;

    fn next(&mut self) -> Option<&'a L> {
        loop {
            match self.path.last_mut()?.next().map(Arc::as_ref) {
                Some(Node::Leaf(leaf)) => return Some(leaf),
                Some(Node::Branch(branch)) => self.path.push(branch.children.iter()),
                None => drop(self.path.pop()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;

    use super::super::{Names, Pairs};
    use super::*;

    /// Grows a tree to three levels and empties it, beside a `BTreeMap` and an older clone.
    fn agrees_with_std<L>(keys: u32, key: fn(u32) -> Bound<L>, value: fn(u32) -> L::Value)
    where
        L: Leaf<Key: Debug, Value: Clone + Debug + PartialEq>,
        Bound<L>: Ord,
    {
        let same = |tree: &Tree<L>, model: &BTreeMap<Bound<L>, L::Value>| {
            tree.len() == model.len() && tree.iter().eq(model.iter().map(|(k, v)| (k.borrow(), v)))
        };
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut tree, mut model) = (Tree::<L>::default(), BTreeMap::new());
        for insert_percent in [90, 90, 50, 10, 70, 0, 0] {
            let before = (tree.clone(), model.clone());
            for step in 0..keys {
                let owned = key(rng.u32(..keys));
                let probe: &L::Key = owned.borrow();
                let floor = model.range::<Bound<L>, _>(..=&owned).next_back();
                assert_eq!(tree.floor(probe), floor.map(|(k, v)| (Borrow::borrow(k), v)));
                let next = model.range::<Bound<L>, _>(&owned..).map(|(_, v)| v);
                assert!(tree.iter_from(probe).map(|(_, v)| v).take(3).eq(next.take(3)));
                assert_eq!(tree.get(probe), model.get(probe));
                if rng.u32(..100) >= insert_percent {
                    assert_eq!(tree.remove(probe), model.remove(probe));
                } else if model.insert(owned.clone(), value(step)).is_some() {
                    *tree.get_mut(probe).unwrap() = value(step);
                } else {
                    tree.insert(probe, value(step));
                }
            }
            assert!(same(&before.0, &before.1) && same(&tree, &model));
            if insert_percent == 50 {
                tree = Tree::from_leaves(tree.leaves().cloned().collect());
            }
        }
        for (owned, value) in model {
            assert_eq!(tree.remove(owned.borrow()), Some(value));
        }
        assert!(tree.root.is_none());
    }

    #[test]
    fn pairs_agree_with_std() {
        agrees_with_std::<Pairs<u32, [u32; 9]>>(8000, |n| n, |n| [n; 9]);
    }

    #[test]
    fn names_agree_with_std() {
        let key = |n: u32| format!("{n:x<0$}", n as usize % 40).into_bytes();
        agrees_with_std::<Names>(25_000, key, u32::to_le_bytes);
        agrees_with_std::<Names>(1000, |n| format!("{n:255}").into_bytes(), u32::to_le_bytes);
    }
}
