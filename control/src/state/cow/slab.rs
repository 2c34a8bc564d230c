//! An arena with 32-bit indices. The same calls give the same indices, also across an image.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rkyv::{Archive, Deserialize, Serialize};

const PAGE_SLOTS: u32 = 512;
/// A slot is retired after this many uses, so an index and its generation fit the 53 bits that
/// every JSON reader keeps.
const GENERATIONS: u32 = 1 << 21;
const END: u32 = u32::MAX;

#[derive(Clone, Archive, Serialize, Deserialize)]
pub enum Slot<T> {
    Free { generation: u32, next: u32 },
    Used { generation: u32, value: T },
}

pub type Page<T> = Arc<[Slot<T>]>;

/// All of a slab but its pages.
#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct SlabHead {
    /// The slots from here on were never used.
    fresh: u32,
    /// The start of the list of free slots.
    free: u32,
    /// Of a slot that was never used.
    first_generation: u32,
}

#[derive(Clone)]
pub struct Slab<T> {
    pub head: SlabHead,
    pub pages: Vec<Page<T>>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { head: SlabHead { fresh: 0, free: END, first_generation: 0 }, pages: Vec::new() }
    }
}

impl<T: Clone> Slab<T> {
    /// Whether `count` insertions are sure to find a slot.
    pub fn has_room(&self, count: u32) -> bool {
        self.head.fresh < END - count
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let reused = self.head.free != END;
        let index = if reused { self.head.free } else { self.grow() };
        let slot = self.slot_mut(index);
        let Slot::Free { generation, next } = *slot else { panic!("slot {index} is not free") };
        *slot = Slot::Used { generation, value };
        self.head.free = next;
        index
    }

    fn grow(&mut self) -> u32 {
        assert!(self.has_room(1), "the slab is full");
        if self.head.fresh.is_multiple_of(PAGE_SLOTS) {
            let generation = self.head.first_generation;
            let page = (0..PAGE_SLOTS).map(|_| Slot::Free { generation, next: END });
            self.pages.push(page.collect());
        }
        self.head.fresh += 1;
        self.head.fresh - 1
    }

    /// Starts every slot, used or not, anew at this generation.
    pub fn renumber(&mut self, first: u32) {
        self.head.first_generation = first;
        for slot in self.pages.iter_mut().flat_map(Arc::make_mut) {
            let (Slot::Free { generation, .. } | Slot::Used { generation, .. }) = slot;
            *generation = first;
        }
    }

    pub fn remove(&mut self, index: u32) {
        let (generation, _) = self.get(index).expect("the slot is used");
        let generation = generation + 1;
        *self.slot_mut(index) = Slot::Free { generation, next: self.head.free };
        if generation < GENERATIONS {
            self.head.free = index;
        }
    }

    /// The value at `index`, after its generation, which rises with each value that it has had.
    pub fn get(&self, index: u32) -> Option<(u32, &T)> {
        match &self.pages.get((index / PAGE_SLOTS) as usize)?[(index % PAGE_SLOTS) as usize] {
            Slot::Used { generation, value } => Some((*generation, value)),
            Slot::Free { .. } => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.iter_from(0)
    }

    pub fn iter_from(&self, first: u32) -> impl Iterator<Item = (u32, &T)> {
        (first..self.head.fresh).filter_map(|index| Some((index, self.get(index)?.1)))
    }

    fn slot_mut(&mut self, index: u32) -> &mut Slot<T> {
        let page = Arc::make_mut(&mut self.pages[(index / PAGE_SLOTS) as usize]);
        &mut page[(index % PAGE_SLOTS) as usize]
    }
}

impl<T: Clone> Index<u32> for Slab<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the slot is used").1
    }
}

impl<T: Clone> IndexMut<u32> for Slab<T> {
    fn index_mut(&mut self, index: u32) -> &mut T {
        match self.slot_mut(index) {
            Slot::Used { value, .. } => value,
            Slot::Free { .. } => panic!("slot {index} is free"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_never_repeats_a_generation() {
        let mut slab = Slab::default();
        for generation in 0..GENERATIONS {
            assert_eq!(slab.insert(()), 0);
            assert_eq!(slab.get(0), Some((generation, &())));
            slab.remove(0);
        }
        assert_eq!(slab.insert(()), 1);
        assert_eq!(slab.insert(()), 2);
    }
}
