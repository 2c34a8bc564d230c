//! A folder that is removed after use.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ringfs_core::{Result, error};
use tempfile::TempDir;

pub const RINGFS: &str = "ringfs";

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new(parent: &Path) -> Result<Self> {
        // Whatever the umask, since HDFS takes no socket in a folder that a group may write.
        let mode = Permissions::from_mode(0o755);
        let made = tempfile::Builder::new().prefix("dfsperf-").permissions(mode).tempdir_in(parent);
        made.map(Self)
            .map_err(|cause| error!(Io, "cannot make a folder: {cause}; choose another --dir"))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn cluster_dir(&self) -> PathBuf {
        self.path().join("cluster")
    }

    /// The `ringfs` program beside this one. Where it was not built, this program stands in: it
    /// has the same code, and runs it when it is called by that name.
    pub fn ringfs(&self) -> Result<PathBuf> {
        let this = std::env::current_exe()?;
        let beside = this.with_file_name(RINGFS);
        if beside.is_file() {
            return Ok(beside);
        }
        // `ringfs up` would see through a symbolic link, and start its nodes by the wrong name.
        let twin = self.path().join(RINGFS);
        fs::hard_link(&this, &twin).or_else(|_| fs::copy(&this, &twin).map(drop))?;
        Ok(twin)
    }
}
