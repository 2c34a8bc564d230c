//! A file system of its own for a node, which can be made full.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfs_tests::files_below;
use rustix::thread::{UnshareFlags, unshare_unsafe};

const SIZE: &str = "size=1g";

/// Hides the mounts of this thread, and of all that it starts, from the rest of the machine.
pub struct PrivateMounts(());

impl PrivateMounts {
    pub fn enter() -> io::Result<Self> {
        // SAFETY: the table of file descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount(Path::new("/"), libc::MS_REC | libc::MS_PRIVATE, "").map(Self)
    }

    /// Moves the files of a folder to a `tmpfs` in the same place.
    pub fn make_disk(&self, dir: &Path) -> io::Result<Disk> {
        let files = files_below(dir).into_iter().map(|path| Ok((fs::read(&path)?, path)));
        let files = files.collect::<io::Result<Vec<_>>>()?;
        mount(dir, 0, SIZE)?;
        let disk = Disk(dir.into());
        for (bytes, path) in files {
            fs::create_dir_all(path.parent().expect("it lies in the folder"))?;
            fs::write(path, bytes)?;
        }
        Ok(disk)
    }
}

/// Unmounted when dropped.
pub struct Disk(PathBuf);

impl Disk {
    /// Shrinks the disk to what it holds, so that any more gives `ENOSPC`.
    pub fn fill(&self) -> io::Result<()> {
        let shrink = || {
            let usage = rustix::fs::statvfs(&self.0)?;
            let used = (usage.f_blocks - usage.f_bfree) * usage.f_frsize;
            mount(&self.0, libc::MS_REMOUNT, &format!("size={used}"))
        };
        // It is refused if the node has taken more meanwhile.
        (0..100).fold(shrink(), |outcome, _| outcome.or_else(|_| shrink()))
    }

    pub fn make_room(&self) -> io::Result<()> {
        mount(&self.0, libc::MS_REMOUNT, SIZE)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let dir = c_string(&self.0);
        // SAFETY: `dir` is a C string.
        unsafe { libc::umount2(dir.as_ptr(), libc::MNT_DETACH) };
    }
}

fn mount(dir: &Path, flags: libc::c_ulong, options: &str) -> io::Result<()> {
    let (dir, options, kind) = (c_string(dir), CString::new(options)?, c"tmpfs".as_ptr());
    // SAFETY: each pointer is to a C string that outlives the call.
    match unsafe { libc::mount(kind, dir.as_ptr(), kind, flags, options.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn c_string(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).expect("a path has no NUL")
}
