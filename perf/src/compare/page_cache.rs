//! For peers that keep their blocks in ordinary files.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ringfs_core::Result;
use rustix::fs::Advice;

use crate::process::kib_field;

/// The files below `folder` whose names `is_wanted` takes. Others may be deleting there.
pub fn find(folder: &Path, is_wanted: fn(&[u8]) -> bool) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry?;
        if is_wanted(entry.file_name().as_encoded_bytes()) {
            found.push(entry.path());
        } else if entry.file_type()?.is_dir() {
            found.extend(find(&entry.path(), is_wanted)?);
        }
    }
    Ok(found)
}

/// The peer's processes stay warm, and no other program's pages are dropped.
pub fn evict(paths: Vec<PathBuf>) -> Result<()> {
    for path in paths {
        let file = File::open(path)?;
        // A dirty page would stay.
        file.sync_data()?;
        rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).map_err(std::io::Error::from)?;
    }
    Ok(())
}

/// In a virtual machine, memory that has long been free is slow at its first touch. That would
/// count against the page cache, and not against direct I/O.
pub fn touch_room(bytes: u64) -> Result<()> {
    let spare = kib_field("/proc/meminfo", "MemAvailable")? / 2;
    std::hint::black_box(vec![1_u8; (bytes + bytes / 8).min(spare) as usize]);
    Ok(())
}
