//! A real device: a raw block device, or one sparse file in a directory.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use ringfs_core::limits::MIB;
use ringfs_core::tiers::Class;
use ringfs_core::{Error, NodeId, Result, ensure, error};

use crate::device::Io;
use crate::recover::{self, Geometry};
use crate::ring::DEPTH;
use crate::superblock::Superblock;
use crate::{Device, Done, Operation, Pool, Ring, SEGMENT, Shard};

const STORE: &str = "blocks";
const UNFORMATTED: &str = "blocks.new";
/// Left free on a file system, at most, for a NameNode or anything else that shares it.
const MARGIN: u64 = 512 << 20;

/// An open device, locked against other processes while any clone lives.
#[derive(Clone)]
pub struct Disk {
    path: PathBuf,
    file: Arc<File>,
    /// It holds the lock. `None` for a raw device, whose `file` does.
    directory: Option<Arc<File>>,
    class: Class,
}

impl Disk {
    /// Opens the store of `owner` at `path`. A missing or empty directory, or a blank device, is
    /// formatted. Anything else is left untouched.
    pub fn open(path: &Path, owner: NodeId) -> Result<Self> {
        let ring = Ring::new()?;
        let is_raw = fs::metadata(path).is_ok_and(|found| found.file_type().is_block_device());
        let open = if is_raw { Self::open_raw } else { Self::open_directory };
        open(path, owner, &ring).map_err(|error| error.context(path.display()))
    }

    fn open_raw(path: &Path, owner: NodeId, ring: &Rc<Ring>) -> Result<Self> {
        // O_EXCL fails if the device is mounted, or if any process opened it the same way.
        let file = direct(path, libc::O_EXCL).map_err(|cause| match cause.kind() {
            io::ErrorKind::ResourceBusy => in_use(),
            _ => cause.into(),
        })?;
        let disk =
            Self { path: path.into(), file: Arc::new(file), directory: None, class: Class::Ssd };
        let (io, size) = (disk.io(ring), disk.size()?);
        ensure!(size >= 2 * SEGMENT, NoSpace, "a device of {size} bytes is too small");
        ring.block_on(async {
            // File systems, partition tables and RAID leave their marks at either end.
            for start in [0, size - SEGMENT] {
                if io.read(start..start + SEGMENT).await?.iter().any(|byte| *byte != 0) {
                    return Ok(());
                }
            }
            Superblock::new(owner).write(&io).await
        })?;
        Ok(disk)
    }

    fn open_directory(path: &Path, owner: NodeId, ring: &Rc<Ring>) -> Result<Self> {
        fs::create_dir_all(path).map_err(|cause| {
            error!(Io, "it is not a block device, and cannot be made a directory: {cause}")
        })?;
        let directory = Arc::new(File::open(path)?);
        directory.try_lock().map_err(|_| in_use())?;
        let open = |name, flags| -> Result<Self> {
            let file = direct(&path.join(name), flags).map_err(|cause| {
                error!(Io, "cannot open {name} for direct I/O, as ext4 and XFS allow: {cause}")
            })?;
            Ok(Self {
                path: path.into(),
                file: Arc::new(file),
                directory: Some(directory.clone()),
                class: Class::Ssd,
            })
        };
        if path.join(STORE).try_exists()? {
            return open(STORE, 0);
        }
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            ensure!(
                name == UNFORMATTED || name == "lost+found",
                AlreadyExists,
                "it holds {name:?}, which is not part of a ringfs store; use an empty directory"
            );
        }
        let disk = open(UNFORMATTED, libc::O_CREAT | libc::O_TRUNC)?;
        ring.block_on(Superblock::new(owner).write(&disk.io(ring)))?;
        fs::rename(path.join(UNFORMATTED), path.join(STORE))?;
        directory.sync_all()?;
        File::open(path.join(".."))?.sync_all()?;
        Ok(disk)
    }

    /// Reads the journals, and deals the replicas out to `shards` shards. The store will take at
    /// most `capacity` bytes, or all that there are if that is zero.
    pub fn recover(&self, owner: NodeId, capacity: u64, shards: u16) -> Result<Vec<Shard>> {
        let recover = || -> Result<_> {
            let written = self.size()?;
            let most = match self.directory {
                Some(_) => self.file_system()?.0,
                None => written,
            };
            let capacity = if capacity == 0 { most } else { capacity.min(most) };
            let (ring, name) = (Ring::new()?, self.path.display().to_string());
            let geometry = Geometry { name, owner, capacity, written, shards };
            ring.block_on(recover::recover(&self.io(&ring), geometry, fastrand::u64(..)))
        };
        recover().map_err(|error| error.context(self.path.display()))
    }

    /// Until then it counts as an SSD.
    pub fn with_class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    /// Access through the ring of the calling thread.
    pub fn attach(&self, ring: &Rc<Ring>) -> Rc<dyn Device> {
        // Only NVMe gains from the whole ring. A slower device must leave room for the others.
        let lane = ring.add_lane(if self.class == Class::Nvme { DEPTH } else { DEPTH / 2 });
        Rc::new(Attached { disk: self.clone(), ring: ring.clone(), lane })
    }

    fn io(&self, ring: &Rc<Ring>) -> Io {
        Io { device: self.attach(ring), pool: Pool::new(16 * MIB) }
    }

    fn size(&self) -> io::Result<u64> {
        (&*self.file).seek(SeekFrom::End(0))
    }

    /// Its total and available bytes.
    fn file_system(&self) -> io::Result<(u64, u64)> {
        let facts = rustix::fs::fstatvfs(&self.file)?;
        Ok((facts.f_blocks * facts.f_frsize, facts.f_bavail * facts.f_frsize))
    }
}

fn direct(path: &Path, flags: i32) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_DIRECT | flags).open(path)
}

fn in_use() -> Error {
    error!(Busy, "it is in use; stop the DataNode or unmount the file system that has it")
}

struct Attached {
    disk: Disk,
    ring: Rc<Ring>,
    lane: usize,
}

impl Device for Attached {
    fn submit(&self, operation: Operation, done: Done) {
        if !self.is_file() && matches!(operation, Operation::Claim(_) | Operation::Release(_)) {
            let _ = done.send(Ok(None));
        } else {
            self.ring.push(self.lane, self.disk.file.clone(), operation, done);
        }
    }

    fn is_file(&self) -> bool {
        self.disk.directory.is_some()
    }

    fn class(&self) -> Class {
        self.disk.class
    }

    fn claimable(&self) -> u64 {
        if !self.is_file() {
            return u64::MAX;
        }
        let (total, available) = self.disk.file_system().unwrap_or_default();
        available.saturating_sub(MARGIN.min(total / 16))
    }
}
