//! Page-aligned buffers on huge pages, which direct I/O pins far faster than ordinary ones.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range};
use std::ptr::{self, NonNull};
use std::rc::Rc;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::{PAGE, Signal};

const CHUNK: usize = 2 << 20;
const CLASSES: usize = (CHUNK / PAGE as usize).ilog2() as usize + 1;

/// Fresh memory that is aligned to its size.
pub(crate) struct Mapping {
    /// Twice the size is mapped, so that an aligned part lies inside.
    base: NonNull<u8>,
    size: usize,
}

impl Mapping {
    pub fn new(size: usize) -> Option<Self> {
        assert!(size.is_power_of_two());
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is affected.
        let base =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), 2 * size, access, MapFlags::PRIVATE) };
        let mapping = Self { base: NonNull::new(base.ok()?)?.cast(), size };
        // A huge page across several small mappings would make their unused halves resident.
        let advice = if size < CHUNK { Advice::LinuxNoHugepage } else { Advice::LinuxHugepage };
        // SAFETY: the range is the mapping, and this advice changes no contents.
        // Without huge pages it fails, and the buffers are only slower.
        let _ = unsafe { mm::madvise(mapping.base.as_ptr().cast(), 2 * size, advice) };
        Some(mapping)
    }

    pub fn start(&self) -> *mut u8 {
        self.base.as_ptr().map_addr(|address| address.next_multiple_of(self.size))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever refers to the bytes holds or borrows the mapping.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), 2 * self.size) };
    }
}

/// One huge page, cut into slots of one size.
struct Chunk {
    mapping: Mapping,
    mapped: Rc<Cell<usize>>,
}

impl Chunk {
    fn new(mapped: Rc<Cell<usize>>) -> Self {
        mapped.set(mapped.get() + CHUNK);
        Self { mapping: Mapping::new(CHUNK).expect("memory for an I/O buffer"), mapped }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.mapped.set(self.mapped.get() - CHUNK);
    }
}

#[derive(Default)]
struct Class {
    /// Each with its offset in the chunk.
    free: Vec<(Rc<Chunk>, usize)>,
    used_lately: bool,
}

/// The buffers of one thread. It counts them against a budget, which its callers honour.
pub struct Pool {
    classes: RefCell<[Class; CLASSES]>,
    budget: usize,
    lent: Cell<usize>,
    mapped: Rc<Cell<usize>>,
    /// Raised when the pool comes back within its budget.
    pub relief: Signal,
}

impl Pool {
    /// The largest buffer.
    pub const MAX_BYTES: usize = CHUNK;

    pub fn new(budget: usize) -> Rc<Self> {
        let (classes, lent, mapped, relief) = Default::default();
        Rc::new(Self { classes, budget, lent, mapped, relief })
    }

    /// `len` bytes that start on a page, and hold whatever their last user left.
    pub fn take(self: &Rc<Self>, len: usize) -> Buffer {
        assert!(len <= Self::MAX_BYTES);
        let size = len.max(PAGE as usize).next_power_of_two();
        let (mut classes, class) = (self.classes.borrow_mut(), class_of(size));
        if classes[class].free.is_empty() {
            if self.mapped.get() >= self.budget + CLASSES * CHUNK {
                classes.iter_mut().for_each(|class| class.free.clear());
            }
            let chunk = Rc::new(Chunk::new(self.mapped.clone()));
            classes[class].free.extend((0..CHUNK).step_by(size).map(|at| (chunk.clone(), at)));
        }
        classes[class].used_lately = true;
        let (chunk, at) = classes[class].free.pop().expect("it was just filled");
        self.lent.set(self.lent.get() + size);
        let slot = Rc::new(Slot { pool: self.clone(), chunk, at, size });
        Buffer { owner: Owner::Pool(slot), range: 0..len }
    }

    /// A copy of `parts`, padded with zeros to whole pages.
    pub(crate) fn pages_of(self: &Rc<Self>, parts: &[&[u8]]) -> Buffer {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let mut buffer = self.take(len.next_multiple_of(PAGE as usize));
        let mut rest = buffer.fill();
        for part in parts {
            rest.split_off_mut(..part.len()).expect("it was sized so").copy_from_slice(part);
        }
        rest.fill(0);
        buffer
    }

    pub fn has_room(&self) -> bool {
        self.lent.get() < self.budget
    }

    /// Unmaps the sizes that nobody has asked for since the last call.
    pub fn trim(&self) {
        for class in self.classes.borrow_mut().iter_mut() {
            if !std::mem::take(&mut class.used_lately) {
                class.free = Vec::new();
            }
        }
    }
}

fn class_of(size: usize) -> usize {
    (size / PAGE as usize).ilog2() as usize
}

struct Slot {
    pool: Rc<Pool>,
    chunk: Rc<Chunk>,
    at: usize,
    size: usize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let pool = &self.pool;
        pool.classes.borrow_mut()[class_of(self.size)].free.push((self.chunk.clone(), self.at));
        let had_room = pool.has_room();
        pool.lent.set(pool.lent.get() - self.size);
        if !had_room && pool.has_room() {
            pool.relief.raise();
        }
    }
}

#[derive(Clone)]
enum Owner {
    Pool(Rc<Slot>),
    Frozen(Rc<dyn AsRef<[u8]>>),
}

/// Bytes from a [`Pool`], or frozen ones. Clones share them.
#[derive(Clone)]
pub struct Buffer {
    owner: Owner,
    /// Always within the owner's bytes.
    range: Range<usize>,
}

impl Buffer {
    /// Bytes in pages that are never written again, even after `owner` is dropped.
    pub fn frozen(owner: Rc<dyn AsRef<[u8]>>) -> Self {
        Self { range: 0..(*owner).as_ref().len(), owner: Owner::Frozen(owner) }
    }

    pub fn is_frozen(&self) -> bool {
        matches!(self.owner, Owner::Frozen(_))
    }

    /// Whether it may be written.
    fn is_sole(&self) -> bool {
        matches!(&self.owner, Owner::Pool(slot) if Rc::strong_count(slot) == 1)
    }

    /// The bytes, for writing. Panics if the buffer is frozen or has a clone.
    pub fn fill(&mut self) -> &mut [u8] {
        assert!(self.is_sole(), "a shared buffer is immutable");
        // SAFETY: the range is mapped and initialized, slots do not overlap, and this is the only
        // handle to this one.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.range.len()) }
    }

    /// A part of the bytes.
    #[must_use]
    pub fn slice(self, part: Range<usize>) -> Self {
        assert!(part.start <= part.end && part.end <= self.range.len());
        Self { range: self.range.start + part.start..self.range.start + part.end, ..self }
    }

    /// `prefix` followed by these bytes, starting on a page. It copies only the prefix if that is
    /// exactly the unused room in front.
    pub(crate) fn prefixed(&mut self, prefix: &[u8], pool: &Rc<Pool>) -> Self {
        if self.range.start != prefix.len() || !self.is_sole() {
            return pool.pages_of(&[prefix, self]);
        }
        self.range.start = 0;
        self.fill()[..prefix.len()].copy_from_slice(prefix);
        let whole = self.clone();
        self.range.start = prefix.len();
        whole
    }

    fn start(&self) -> *mut u8 {
        match &self.owner {
            Owner::Pool(slot) => {
                slot.chunk.mapping.start().wrapping_add(slot.at + self.range.start)
            }
            Owner::Frozen(bytes) => (**bytes).as_ref()[self.range.clone()].as_ptr().cast_mut(),
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped and initialized. It is written only through `fill`, which
        // needs the sole handle to a slot, borrowed mutably.
        unsafe { std::slice::from_raw_parts(self.start(), self.range.len()) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_pool_gives_its_memory_back() {
        let pool = Pool::new(CHUNK);
        let buffers = [1, 5000, CHUNK].map(|len| pool.take(len));
        assert!(buffers.iter().all(|buffer| buffer.as_ptr().addr() % PAGE as usize == 0));
        assert_eq!((pool.has_room(), pool.mapped.get()), (false, 3 * CHUNK));
        drop(buffers);
        pool.trim();
        assert_eq!((pool.has_room(), pool.mapped.get()), (true, 3 * CHUNK));
        pool.trim();
        assert_eq!(pool.mapped.get(), 0);
    }

    #[test]
    fn a_prefix_uses_the_room_in_front_when_it_can() {
        let pool = Pool::new(CHUNK);
        let mut buffer = pool.pages_of(&[b"..fs"]).slice(2..4);
        let in_place = buffer.prefixed(b"my", &pool);
        assert_eq!((&*in_place, in_place[2..].as_ptr()), (&b"myfs"[..], buffer.as_ptr()));
        assert_eq!(&buffer.prefixed(b"no", &pool)[..4], b"nofs");
        assert_eq!(&*in_place, b"myfs");
    }
}
