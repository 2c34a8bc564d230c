//! Memory that is written once.

use std::cell::Cell;

use crate::buffer::Mapping;

/// Bytes that only grow at their end. Their pages go back to the system, and never to another
/// buffer, so the kernel may send from them for as long as it likes.
pub struct Scroll {
    mapping: Mapping,
    capacity: usize,
    len: Cell<usize>,
}

impl Scroll {
    /// `capacity` is a power of two. Gives `None` if the system has no memory.
    pub fn new(capacity: usize) -> Option<Self> {
        Some(Self { mapping: Mapping::new(capacity)?, capacity, len: Cell::new(0) })
    }

    /// Panics if there is no room.
    pub fn append(&self, bytes: &[u8]) {
        let len = self.len.get();
        assert!(bytes.len() <= self.capacity - len);
        // SAFETY: the target is mapped, and lies past all that `as_ref` has ever shown.
        unsafe {
            self.mapping.start().add(len).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
        self.len.set(len + bytes.len());
    }
}

impl AsRef<[u8]> for Scroll {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: these bytes are mapped and initialized, and are never written again.
        unsafe { std::slice::from_raw_parts(self.mapping.start(), self.len.get()) }
    }
}
