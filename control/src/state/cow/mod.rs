//! Copy-on-write containers. A clone shares every page, and a writer copies a shared page before
//! it changes it. No entry has a heap allocation of its own.

mod leaves;
mod slab;
mod tree;

pub use leaves::{Names, Pairs};
pub use slab::{Page, Slab, SlabHead, Slot};
pub use tree::{Leaf, Tree};

/// An ordered map of fixed-size keys.
pub type Map<K, V> = Tree<Pairs<K, V>>;
