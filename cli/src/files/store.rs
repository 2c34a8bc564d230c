//! The two file systems that a copy connects, behind the few operations that it needs of both.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};

use ringfs_client::{Attributes, Client, Entry};
use ringfs_core::{Error, ErrorKind, Result, ensure, error, path};

use crate::failure::Context;

#[derive(Clone, Copy)]
pub enum Store<'a> {
    Local,
    Cluster(&'a Client),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// A pipe, a socket or a device.
    Special,
}

/// A file or a directory. For a symbolic link, what it leads to.
#[derive(Clone, Debug)]
pub struct Item {
    pub path: String,
    pub kind: Kind,
    pub len: u64,
    pub mode: u16,
    /// The same under every name that the item has.
    pub identity: (u64, u64),
}

impl Item {
    fn local(path: String, metadata: &Metadata) -> Self {
        let kind = match metadata.file_type() {
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_file() => Kind::File,
            _ => Kind::Special,
        };
        let (mode, identity) = (metadata.mode() as u16 & 0o777, (metadata.dev(), metadata.ino()));
        Self { path, kind, len: metadata.len(), mode, identity }
    }

    fn remote(path: String, attributes: &Attributes) -> Self {
        let kind = if attributes.is_dir { Kind::Directory } else { Kind::File };
        let (mode, identity) = (attributes.mode & 0o777, (0, attributes.id.0));
        Self { path, kind, len: attributes.len, mode, identity }
    }

    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Directory
    }

    pub fn name(&self) -> &str {
        path::names(&self.path).next_back().unwrap_or(".")
    }
}

impl Store<'_> {
    pub async fn stat(self, path: &str) -> Result<Item> {
        match self {
            Self::Local => Ok(Item::local(path.into(), &fs::metadata(path).context(path)?)),
            Self::Cluster(client) => {
                Ok(Item::remote(path.into(), &client.stat(without_dot(path)).await?.attributes))
            }
        }
    }

    /// Like `stat`, with `None` for what does not exist.
    pub async fn find(self, path: &str) -> Result<Option<Item>> {
        match self.stat(path).await {
            Err(Error { kind: ErrorKind::NotFound | ErrorKind::NotADirectory, .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The entries of a directory, or for each the reason why it cannot be copied.
    pub async fn list(self, dir: &str, skip_links: bool) -> Result<Vec<Result<Item>>> {
        let dir = without_dot(dir).to_owned();
        let Self::Cluster(client) = self else {
            return blocking(move || list_local(&dir, skip_links).context(&dir)).await;
        };
        let item =
            |entry: Entry| Ok(Item::remote(path::join(&dir, &entry.name), &entry.attributes));
        Ok(client.list(&dir).await?.into_iter().map(item).collect())
    }

    /// Makes a directory unless it is there, and tells whether it is new.
    pub async fn make_dir(self, path: &str, mode: u16) -> Result<bool> {
        let made = match self {
            Self::Local => {
                let path = path.to_owned();
                blocking(move || {
                    fs::DirBuilder::new().mode(mode.into()).create(&path).context(&path)
                })
                .await
            }
            Self::Cluster(client) => client.mkdir_with(path, mode, false).await,
        };
        match made {
            Err(Error { kind: ErrorKind::AlreadyExists, .. }) => {
                let is_dir = self.stat(path).await?.is_dir();
                ensure!(is_dir, NotADirectory, "{path} is a file, so a directory cannot go there");
                Ok(false)
            }
            made => made.map(|()| true),
        }
    }
}

/// The path of a directory without a final `/.`.
pub fn without_dot(dir: &str) -> &str {
    dir.strip_suffix('.').filter(|rest| rest.ends_with('/')).unwrap_or(dir)
}

fn list_local(dir: &str, skip_links: bool) -> io::Result<Vec<Result<Item>>> {
    let mut items = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let is_link = entry.file_type()?.is_symlink();
        if !(is_link && skip_links) {
            items.push(describe(&entry, is_link));
        }
    }
    Ok(items)
}

fn describe(entry: &fs::DirEntry, is_link: bool) -> Result<Item> {
    let path = entry.path().into_os_string().into_string().map_err(|path| {
        error!(InvalidPath, "{path:?} is left out, because names must be UTF-8; rename it")
    })?;
    let metadata = if is_link {
        fs::metadata(&path).map_err(|cause| {
            error!(NotFound, "cannot follow the link {path}: {cause}; use --skip-links")
        })?
    } else {
        entry.metadata().context(&path)?
    };
    Ok(Item::local(path, &metadata))
}

/// Runs local I/O away from the thread that drives the network. It starts at once.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.unwrap_or_else(|cause| std::panic::resume_unwind(cause.into_panic())) }
}
