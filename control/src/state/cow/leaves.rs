//! The two kinds of B-tree leaf. Each takes only the memory that its entries need, so a tree's
//! size does not depend on how full its leaves are.

use rkyv::{Archive, Deserialize, Serialize};

use super::Leaf;

/// Makes room for `more` items, with an eighth to spare where a vector would double.
fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        items.reserve_exact(more + (items.len() / 8).max(more));
    }
}

fn trim<T>(items: &mut Vec<T>) {
    if items.capacity() > items.len() + items.len() / 2 + 64 {
        items.shrink_to_fit();
    }
}

/// Shrinking in place would leave a hole in the heap beside every leaf, so each half that is to be
/// tight is copied. While keys are `rising`, the right half is about to need the old room.
fn split<T>(items: &mut Vec<T>, at: usize, rising: bool) -> Vec<T> {
    let left = items.drain(..at).collect();
    let right = std::mem::replace(items, left);
    if rising {
        return right;
    }
    let mut tight = Vec::new();
    join(&mut tight, right);
    tight
}

fn join<T>(items: &mut Vec<T>, mut right: Vec<T>) {
    items.reserve_exact(right.len());
    items.append(&mut right);
}

/// Entries with keys of a fixed size.
#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Pairs<K, V> {
    keys: Vec<K>,
    values: Vec<V>,
}

impl<K, V> Default for Pairs<K, V> {
    fn default() -> Self {
        Self { keys: Vec::new(), values: Vec::new() }
    }
}

impl<K: Copy + Ord, V: Clone> Leaf for Pairs<K, V> {
    type Key = K;
    type Value = V;
    const CAPACITY: usize = if size_of::<(K, V)>() <= 32 { 256 } else { 32 };

    fn len(&self) -> usize {
        self.keys.len()
    }

    fn entry(&self, at: usize) -> (&K, &V) {
        (&self.keys[at], &self.values[at])
    }

    fn value_mut(&mut self, at: usize) -> &mut V {
        &mut self.values[at]
    }

    fn search(&self, key: &K) -> Result<usize, usize> {
        self.keys.binary_search(key)
    }

    fn insert(&mut self, at: usize, key: &K, value: V) {
        reserve(&mut self.keys, 1);
        reserve(&mut self.values, 1);
        self.keys.insert(at, *key);
        self.values.insert(at, value);
    }

    fn remove(&mut self, at: usize) -> V {
        self.keys.remove(at);
        let value = self.values.remove(at);
        trim(&mut self.keys);
        trim(&mut self.values);
        value
    }

    fn split_off(&mut self, at: usize, rising: bool) -> Self {
        Self {
            keys: split(&mut self.keys, at, rising),
            values: split(&mut self.values, at, rising),
        }
    }

    fn append(&mut self, right: Self) {
        join(&mut self.keys, right.keys);
        join(&mut self.values, right.values);
    }
}

/// Entries with keys of up to 255 bytes, and values of four. Each takes six bytes and its key.
#[derive(Clone, Default, Archive, Serialize, Deserialize)]
pub struct Names {
    /// Where each key ends in `bytes`, and its value.
    entries: Vec<(u16, [u8; 4])>,
    bytes: Vec<u8>,
}

// A leaf holds one entry too many just before it splits.
const _: () = assert!((Names::CAPACITY + 1) * u8::MAX as usize <= u16::MAX as usize);

impl Names {
    fn start(&self, at: usize) -> usize {
        at.checked_sub(1).map_or(0, |before| self.entries[before].0.into())
    }

    /// Moves the ends of the keys from `at` on.
    fn shift(&mut self, at: usize, by: isize) {
        for (end, _) in &mut self.entries[at..] {
            *end = end.wrapping_add(by as u16);
        }
    }
}

impl Leaf for Names {
    type Key = [u8];
    type Value = [u8; 4];
    const CAPACITY: usize = 256;

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn entry(&self, at: usize) -> (&[u8], &[u8; 4]) {
        let (end, value) = &self.entries[at];
        (&self.bytes[self.start(at)..usize::from(*end)], value)
    }

    fn value_mut(&mut self, at: usize) -> &mut [u8; 4] {
        &mut self.entries[at].1
    }

    fn search(&self, key: &[u8]) -> Result<usize, usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.entry(middle).0.cmp(key) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Ok(middle),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }

    fn insert(&mut self, at: usize, key: &[u8], value: [u8; 4]) {
        assert!(key.len() <= u8::MAX.into());
        reserve(&mut self.entries, 1);
        reserve(&mut self.bytes, key.len());
        let (start, old_len) = (self.start(at), self.bytes.len());
        self.bytes.extend_from_slice(key);
        self.bytes.copy_within(start..old_len, start + key.len());
        self.bytes[start..][..key.len()].copy_from_slice(key);
        self.entries.insert(at, (start as u16, value));
        self.shift(at, key.len() as isize);
    }

    fn remove(&mut self, at: usize) -> [u8; 4] {
        let start = self.start(at);
        let (end, value) = self.entries.remove(at);
        self.bytes.drain(start..end.into());
        self.shift(at, start as isize - end as isize);
        trim(&mut self.entries);
        trim(&mut self.bytes);
        value
    }

    fn split_off(&mut self, at: usize, rising: bool) -> Self {
        let start = self.start(at);
        let mut right = Self {
            entries: split(&mut self.entries, at, rising),
            bytes: split(&mut self.bytes, start, rising),
        };
        right.shift(0, -(start as isize));
        right
    }

    fn append(&mut self, mut right: Self) {
        right.shift(0, self.bytes.len() as isize);
        join(&mut self.entries, right.entries);
        join(&mut self.bytes, right.bytes);
    }
}
