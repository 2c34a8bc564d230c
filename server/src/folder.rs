//! A node's folder.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use ringfs_core::{Error, Result, error};

const PID: &str = "pid";

/// Names the file in an I/O error.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| cause.into().context(path.display()))
    }
}

/// Keeps other processes out of a folder, and names this one in its `pid` file.
pub struct Lock {
    pid: PathBuf,
    _handle: File,
}

impl Lock {
    pub fn take(dir: &Path) -> Result<Self> {
        let (handle, pid) = (File::open(dir).at(dir)?, dir.join(PID));
        match handle.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(cause).at(dir),
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&pid).ok();
                let holder = holder.map_or(String::new(), |pid| format!(" (pid {})", pid.trim()));
                return Err(error!(
                    Busy,
                    "{} is in use by another process{holder}; stop it, or choose another dir",
                    dir.display()
                ));
            }
        }
        // A node must start on a full disk, since only it can free the space.
        if let Err(cause) = fs::write(&pid, format!("{}\n", std::process::id())) {
            tracing::warn!("cannot write {}: {cause}", pid.display());
        }
        Ok(Self { pid, _handle: handle })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.pid);
    }
}

/// Makes the names in a folder durable.
pub fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).at(dir)
}

/// Renames within one folder, durably.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at(to)?;
    sync_dir(to.parent().expect("the path lies in a folder"))
}

/// Gives a small file new contents, atomically and durably.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let new = path.with_added_extension("new");
    let mut file = File::create(&new).at(&new)?;
    file.write_all(contents).and_then(|()| file.sync_all()).at(&new)?;
    rename(&new, path)
}
