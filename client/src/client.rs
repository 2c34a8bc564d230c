//! The handle on a cluster, and its namespace operations.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringfs_core::config::check_label;
use ringfs_core::{ClusterId, InodeId, Result};
use ringfs_rpc::members::{ListMembers, Members};
use ringfs_rpc::name::{self, Changes, ClusterReport, LocatedBlock, Start, Status, Summary};
use ringfs_rpc::{Call, Role};

use crate::local::Local;
use crate::namenodes::NameNodes;
use crate::options::{self, ClientOptions, CreateOptions};
use crate::read::suspects::Suspects;
use crate::read::{Hedging, OpenFile};
use crate::session::Session;
use crate::transport::DataNodes;
use crate::write::Exclusions;
use crate::{Entry, FileReader, FileWriter, Pages};

const DIRECTORY_MODE: u16 = 0o755;

/// A connection to a cluster. Clones are cheap, and share its sockets and its session.
///
/// Paths are absolute. Any number of calls may wait at once, and each is retried through an
/// election or a restart of the NameNodes without being applied twice. A change that fails with
/// `Unavailable`, or whose future is dropped, may or may not have been applied.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub session: Arc<Session>,
    pub datanodes: DataNodes,
    pub local: Option<Arc<Local>>,
    pub suspects: Suspects,
    pub hedging: Hedging,
    pub exclusions: Exclusions,
    /// How long the last DataNode that has a block is awaited.
    pub data_patience: Duration,
    url: String,
    user: String,
}

impl Client {
    /// Connects to `ringfs://host:port`, where commas separate several NameNodes. It fails at once
    /// if none of them listens.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, ClientOptions::default()).await
    }

    /// Like [`connect`](Self::connect), with other settings.
    pub async fn connect_with(url: &str, options: ClientOptions) -> Result<Self> {
        let addresses = options::parse_url(url)?;
        let user = options.user.unwrap_or_else(options::process_user);
        check_label("user name", &user)?;
        let role = Role::User(user.clone());
        let namenodes =
            NameNodes::connect(addresses, role.clone(), options.route, options.patience).await?;
        let datanodes = DataNodes::new(namenodes.cluster, role);
        let shared = Shared {
            local: options.shared_memory.then(|| Local::new(datanodes.clone(), user.clone())),
            datanodes,
            session: Arc::new(Session::new(namenodes)),
            suspects: Suspects::default(),
            hedging: Hedging::default(),
            exclusions: Exclusions::default(),
            data_patience: options.patience / 3,
            url: url.into(),
            user,
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// The URL that was given to `connect`.
    pub fn url(&self) -> &str {
        &self.shared.url
    }

    /// The user that this client acts as.
    pub fn user(&self) -> &str {
        &self.shared.user
    }

    /// The cluster that this client reached.
    pub fn cluster(&self) -> ClusterId {
        self.shared.session.namenodes.cluster
    }

    /// The bytes that this client and its clones have read through shared memory.
    pub fn shared_memory_bytes(&self) -> u64 {
        self.shared.local.as_ref().map_or(0, |local| local.bytes_read.load(Relaxed))
    }

    /// The address of the NameNode that gets this client's changes now.
    pub fn namenode(&self) -> String {
        self.shared.session.namenodes.main.address()
    }

    /// The NameNodes and their leader, as that one knows them.
    pub async fn members(&self) -> Result<Members> {
        self.ask(&ListMembers).await
    }

    /// Ends the session of this client and its clones, and releases the files that they still
    /// write. Dropping the last clone does the same in the background, if the runtime lives on.
    pub async fn close(&self) -> Result<()> {
        let Some(end) = self.shared.session.end() else { return Ok(()) };
        end.await
    }

    /// Describes a file or a directory.
    pub async fn stat(&self, path: &str) -> Result<Status> {
        self.look(&name::Stat { path: path.into() }).await
    }

    /// All the entries of a directory, in signed-byte order of name.
    pub async fn list(&self, path: &str) -> Result<Vec<Entry>> {
        let mut pages = self.list_pages(path);
        let mut entries = pages.next_page().await?.unwrap_or_default();
        while let Some(page) = pages.next_page().await? {
            entries.extend(page);
        }
        Ok(entries)
    }

    /// Like [`list`](Self::list), in bounded memory.
    pub fn list_pages(&self, path: &str) -> Pages {
        Pages::new(self.clone(), path)
    }

    /// The totals of a subtree, its root included.
    pub async fn summarize(&self, path: &str) -> Result<Summary> {
        self.look(&name::Summarize { path: path.into() }).await
    }

    /// Creates a directory whose parent exists.
    pub async fn mkdir(&self, path: &str) -> Result<()> {
        self.mkdir_with(path, DIRECTORY_MODE, false).await
    }

    /// Creates a directory and its missing parents, and accepts one that exists.
    pub async fn mkdir_all(&self, path: &str) -> Result<()> {
        self.mkdir_with(path, DIRECTORY_MODE, true).await
    }

    /// Creates a directory with `mode`. With `parents`, it acts as [`mkdir_all`](Self::mkdir_all).
    pub async fn mkdir_with(&self, path: &str, mode: u16, parents: bool) -> Result<()> {
        self.shared.session.mutate(name::Mkdir { path: path.into(), mode, parents }).await
    }

    /// Gives `from` the exact name `to`, atomically. With `overwrite`, a file may replace a file,
    /// and a directory an empty directory.
    pub async fn rename(&self, from: &str, to: &str, overwrite: bool) -> Result<()> {
        let call = name::Rename { from: from.into(), to: to.into(), overwrite };
        self.shared.session.mutate(call).await
    }

    /// Removes a file or an empty directory, or with `recursive` a whole subtree, atomically.
    pub async fn delete(&self, path: &str, recursive: bool) -> Result<()> {
        self.shared.session.mutate(name::Delete { path: path.into(), recursive }).await
    }

    /// Changes the owner, group, mode, times or replication of a file or a directory.
    pub async fn set_attributes(&self, path: &str, changes: Changes) -> Result<()> {
        self.shared.session.mutate(name::SetAttributes { path: path.into(), changes }).await
    }

    /// Moves the blocks of `sources` to the end of `target`, and removes their names.
    pub async fn concat(&self, target: &str, sources: &[impl AsRef<str>]) -> Result<()> {
        let sources = sources.iter().map(|source| source.as_ref().into()).collect();
        self.shared.session.mutate(name::Concat { target: target.into(), sources }).await
    }

    /// Shortens a file. It returns when the file is closed at its new length.
    pub async fn truncate(&self, path: &str, len: u64) -> Result<()> {
        self.shared.session.mutate(name::Truncate { path: path.into(), len }).await
    }

    /// Takes a file from its writer. It returns when the file is closed, with every flushed byte.
    pub async fn recover_lease(&self, path: &str) -> Result<()> {
        self.shared.session.mutate(name::RecoverLease { path: path.into() }).await
    }

    /// Creates a file, and opens it for writing.
    pub async fn create(&self, path: &str, options: &CreateOptions) -> Result<FileWriter> {
        let start = if options.expected_len == Some(0) { Start::Open } else { Start::WithBlock };
        let opened = self.start_file(path, options, start).await?;
        FileWriter::new(self.clone(), path, opened, options.expected_len)
    }

    /// Creates an empty, closed file in one round trip.
    pub async fn create_empty(&self, path: &str, options: &CreateOptions) -> Result<()> {
        self.start_file(path, options, Start::Closed).await.map(drop)
    }

    /// Opens a file for writing at its end. It fails with `Busy` while another writer lives.
    pub async fn append(&self, path: &str) -> Result<FileWriter> {
        let opened = self.shared.session.mutate(name::Append { path: path.into() }).await?;
        FileWriter::new(self.clone(), path, opened, None)
    }

    /// Opens a file for reading. Of a file that is being written, it sees all that is flushed.
    pub async fn open(&self, path: &str) -> Result<FileReader> {
        Ok(FileReader::new(OpenFile::open(self.clone(), path).await?))
    }

    /// Creates a file that holds `data`, durably.
    pub async fn write(&self, path: &str, data: &[u8], options: &CreateOptions) -> Result<()> {
        if data.is_empty() {
            return self.create_empty(path, options).await;
        }
        let options = CreateOptions { expected_len: Some(data.len() as u64), ..*options };
        let mut writer = self.create(path, &options).await?;
        writer.write_all(data).await?;
        writer.close().await
    }

    /// All the bytes of a file.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.open(path).await?.read_to_end().await
    }

    /// The blocks of a file, and the DataNodes that have them.
    pub async fn locate(&self, path: &str) -> Result<Vec<LocatedBlock>> {
        let blocks = OpenFile::open(self.clone(), path).await?.all_blocks().await?;
        Ok(blocks.into_iter().map(Arc::unwrap_or_clone).collect())
    }

    /// The closed block that holds `offset` of a file, if there is one. It needs the right to read.
    pub async fn closed_block_at(&self, id: InodeId, offset: u64) -> Result<Option<LocatedBlock>> {
        let call = name::Locate { file: name::Target::Id(id), offset, limit: 1 };
        Ok(self.look(&call).await?.blocks.pop())
    }

    /// The CRC32C of a file's bytes, whatever its block size: Hadoop's `COMPOSITE-CRC32C`.
    /// DataNodes compute it, so the bytes do not travel.
    pub async fn checksum(&self, path: &str) -> Result<u32> {
        OpenFile::open(self.clone(), path).await?.checksum().await
    }

    /// The state of the cluster, as its leader sees it.
    pub async fn report(&self) -> Result<ClusterReport> {
        self.ask(&name::Report).await
    }

    /// Makes the NameNode that this client talks to write a checkpoint, and waits for it.
    pub async fn checkpoint(&self) -> Result<()> {
        self.ask(&name::Checkpoint).await
    }

    pub(crate) fn ask<C: Call + Sync + 'static>(
        &self,
        call: &C,
    ) -> impl Future<Output = Result<C::Reply>> {
        self.shared.session.namenodes.main.call(call)
    }

    /// Like [`ask`](Self::ask), for a call that a follower may answer.
    pub(crate) fn look<C: Call + Sync + 'static>(
        &self,
        call: &C,
    ) -> impl Future<Output = Result<C::Reply>> {
        self.shared.session.namenodes.reads().call(call)
    }

    async fn start_file(
        &self,
        path: &str,
        options: &CreateOptions,
        start: Start,
    ) -> Result<name::Opened> {
        let CreateOptions { overwrite, parents, mode, replication, block_size, .. } = *options;
        let path = path.into();
        let call = name::Create { path, mode, replication, block_size, overwrite, parents, start };
        self.shared.session.mutate(call).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("url", &self.url()).field("user", &self.user()).finish()
    }
}
