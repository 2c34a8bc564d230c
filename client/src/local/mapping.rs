//! A shared mapping of a file that cannot shrink.

use std::io;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use ringfs_core::limits::MIB;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

/// A mapping can use huge pages only if it starts at a multiple of this.
const HUGE_PAGE: usize = 2 * MIB;

/// It is unmapped when it is dropped.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    /// The addresses that were taken, which include some for alignment.
    region: (*mut std::ffi::c_void, usize),
}

// SAFETY: it owns its addresses, and gives only bytes that never change, or atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the first `len` bytes of `file`, which must be sealed against shrinking.
    pub fn new(file: impl AsFd, len: usize, is_writable: bool) -> io::Result<Self> {
        let align = if len < HUGE_PAGE { 1 } else { HUGE_PAGE };
        let room = len + align - 1;
        // SAFETY: the kernel chooses addresses that nothing uses.
        let region = unsafe {
            mmap_anonymous(ptr::null_mut(), room, ProtFlags::empty(), MapFlags::PRIVATE)
        }?;
        let start = region.cast::<u8>().map_addr(|it| it.next_multiple_of(align));
        let start = NonNull::new(start).expect("nothing is mapped at zero");
        let mapping = Self { start, len, region: (region, room) };
        let access = if is_writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: it replaces a part of the region above, to which nothing refers.
        unsafe { mmap(start.as_ptr().cast(), len, access, flags, file, 0) }?;
        Ok(mapping)
    }

    /// Gives a file of zeros huge pages where the kernel can, which are much faster to map and to
    /// read. It takes a while.
    #[cfg(target_os = "linux")]
    pub fn use_huge_pages(file: &std::fs::File, len: usize) -> io::Result<()> {
        const MADV_COLLAPSE: i32 = 25;
        let len = len - len % HUGE_PAGE;
        if len > 0 {
            // The kernel skips a stretch that has no page yet.
            let mut starts = (0..len as u64).step_by(HUGE_PAGE);
            starts.try_for_each(|at| std::os::unix::fs::FileExt::write_all_at(file, &[0], at))?;
            let mapping = Self::new(file, len, false)?;
            // SAFETY: the range is mapped, and this advice changes none of its bytes.
            unsafe { libc::madvise(mapping.start.as_ptr().cast(), len, MADV_COLLAPSE) };
        }
        Ok(())
    }

    /// The whole mapping.
    ///
    /// # Safety
    ///
    /// Nobody may write the file while the mapping lives.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped and readable, and the caller knows that it does not change.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// The whole mapping, for a file that changes. A read-only one allows only relaxed loads.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the range is mapped and starts on a page, and any bits are a valid word.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the region is this value's own, and no borrow of it is left.
        let _ = unsafe { munmap(self.region.0, self.region.1) };
    }
}
