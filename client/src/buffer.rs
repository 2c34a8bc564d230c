//! Recycled packet buffers. A fresh megabyte from the allocator costs a fault for each page.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use parking_lot::Mutex;
use ringfs_core::limits::{KIB, MIB};

/// The most data in one read or write of a block, so that its cells fit a buffer of 1 MiB.
pub(crate) const PACKET_DATA_BYTES: u64 = 992 * KIB as u64;
/// Below this, the allocator recycles memory well by itself.
pub(crate) const SMALLEST_BYTES: usize = 32 * KIB;
/// Each class is twice the last, so the largest is 2 MiB.
const CLASSES: usize = 7;
/// The most that idle buffers hold, in the whole process.
const IDLE_BYTES: usize = 64 * MIB;

struct Pool {
    idle: [Vec<Vec<u8>>; CLASSES],
    bytes: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: [const { Vec::new() }; CLASSES], bytes: 0 });

fn class_of(capacity: usize) -> Option<usize> {
    (0..CLASSES).find(|class| SMALLEST_BYTES << class == capacity)
}

/// A vector that returns to the pool when it is dropped.
#[derive(Default)]
pub(crate) struct Buffer(Vec<u8>);

impl Buffer {
    /// An empty buffer with room for at least `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> Self {
        let rounded = capacity.next_power_of_two();
        let Some(class) = class_of(rounded) else { return Self(Vec::with_capacity(capacity)) };
        let mut pool = POOL.lock();
        // The last one in is the likeliest to be in the cache.
        let recycled = pool.idle[class].pop().inspect(|_| pool.bytes -= rounded);
        drop(pool);
        Self(recycled.unwrap_or_else(|| Vec::with_capacity(rounded)))
    }

    /// Shares the bytes. The buffer is recycled when the last copy is dropped.
    pub fn freeze(self) -> Bytes {
        if self.is_empty() { Bytes::new() } else { Bytes::from_owner(self) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let capacity = self.0.capacity();
        let Some(class) = class_of(capacity) else { return };
        let mut pool = POOL.lock();
        if pool.bytes + capacity <= IDLE_BYTES {
            self.0.clear();
            pool.bytes += capacity;
            pool.idle[class].push(std::mem::take(&mut self.0));
        }
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
