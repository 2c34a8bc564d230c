//! The client for programs without an async runtime. Its files implement the traits of `std::io`.
//!
//! Each method waits for the async one of the same name, and panics if it is called from async code.
//!
//! ```no_run
//! use ringfs_client::{CreateOptions, blocking::Client};
//!
//! # fn main() -> std::io::Result<()> {
//! let client = Client::connect("ringfs://127.0.0.1:8020")?;
//! let mut writer = client.create("/input.csv", &CreateOptions::default())?;
//! std::io::copy(&mut std::io::stdin(), &mut writer)?;
//! writer.close()?;
//! # Ok(())
//! # }
//! ```

use std::io::{self, SeekFrom};
use std::sync::Arc;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::{
    Attributes, Changes, ClientOptions, ClusterReport, CreateOptions, Entry, LocatedBlock, Piece,
    Result, Status, Summary,
};

/// These threads serve the sockets and the leases. Callers copy and verify on their own.
const MOST_THREADS: usize = 4;

/// Declares methods that wait for their namesakes on `self.inner`.
macro_rules! wait_for {
    ($owner:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("See [`crate::", stringify!($owner), "::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $type),*) -> Result<$output> {
            self.engine.wait(self.inner.$name($($argument),*))
        }
    )*};
    ($owner:ident: $(mut fn $name:ident() -> $output:ty;)*) => {$(
        #[doc = concat!("See [`crate::", stringify!($owner), "::", stringify!($name), "`].")]
        pub fn $name(&mut self) -> Result<$output> {
            self.engine.wait(self.inner.$name())
        }
    )*};
}

/// The runtime that a client and its files share.
#[derive(Debug)]
struct Engine {
    /// Taken only by `drop`.
    runtime: Option<Runtime>,
    client: Option<crate::Client>,
}

impl Engine {
    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("the engine is not dropped").block_on(future)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Async code may drop a client too, but must not block.
        if let Some(client) = self.client.take().filter(|_| Handle::try_current().is_err()) {
            let _ = self.wait(client.close());
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A blocking [`crate::Client`]. Its session ends when its last clone and file are dropped.
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    engine: Arc<Engine>,
}

impl Client {
    /// See [`crate::Client::connect`].
    pub fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, ClientOptions::default())
    }

    /// See [`crate::Client::connect_with`].
    pub fn connect_with(url: &str, options: ClientOptions) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.div_ceil(2).min(MOST_THREADS))
            .thread_name("ringfs-client")
            .enable_all()
            .build()?;
        let mut engine = Engine { runtime: Some(runtime), client: None };
        let inner = engine.wait(crate::Client::connect_with(url, options))?;
        engine.client = Some(inner.clone());
        Ok(Self { inner, engine: Arc::new(engine) })
    }

    wait_for! { Client:
        fn close() -> ();
        fn stat(path: &str) -> Status;
        fn list(path: &str) -> Vec<Entry>;
        fn summarize(path: &str) -> Summary;
        fn mkdir(path: &str) -> ();
        fn mkdir_all(path: &str) -> ();
        fn mkdir_with(path: &str, mode: u16, parents: bool) -> ();
        fn rename(from: &str, to: &str, overwrite: bool) -> ();
        fn delete(path: &str, recursive: bool) -> ();
        fn set_attributes(path: &str, changes: Changes) -> ();
        fn concat(target: &str, sources: &[impl AsRef<str>]) -> ();
        fn truncate(path: &str, len: u64) -> ();
        fn recover_lease(path: &str) -> ();
        fn create_empty(path: &str, options: &CreateOptions) -> ();
        fn write(path: &str, data: &[u8], options: &CreateOptions) -> ();
        fn read(path: &str) -> Vec<u8>;
        fn locate(path: &str) -> Vec<LocatedBlock>;
        fn checksum(path: &str) -> u32;
        fn report() -> ClusterReport;
        fn checkpoint() -> ();
        fn members() -> crate::Members;
        fn roster() -> crate::Roster;
        fn find_node(name: &str) -> crate::RosterEntry;
        fn set_duty(node: ringfs_core::NodeId, duty: crate::Duty) -> ();
        fn edit_allow_list(edit: crate::ListEdit, entries: &[impl AsRef<str>]) -> ();
        fn balance(threshold_percent: u8) -> crate::BalanceProgress;
        fn failover(to: Option<&str>) -> String;
        fn add_member(address: &str) -> ();
        fn remove_member(address: &str) -> ();
        fn open_files(path: &str) -> Vec<crate::OpenFile>;
        fn backup(out: &mut impl io::Write) -> u64;
        fn kept() -> Option<crate::Kept>;
        fn release_kept() -> ();
        fn set_policy(path: &str, policy: crate::Policy) -> ();
        fn unset_policy(path: &str) -> ();
        fn policy(path: &str) -> crate::Effective;
        fn placement(path: &str) -> Vec<LocatedBlock>;
        fn policy_status(path: &str) -> crate::Progress;
        fn cache(path: &str, options: crate::DirectiveOptions) -> u64;
        fn modify_directive(id: u64, options: crate::DirectiveOptions) -> ();
        fn remove_directive(id: u64) -> ();
        fn directives(filter: crate::DirectiveFilter) -> Vec<crate::DirectiveEntry>;
        fn add_pool(name: &str, options: crate::PoolOptions) -> ();
        fn modify_pool(name: &str, options: crate::PoolOptions) -> ();
        fn remove_pool(name: &str) -> ();
        fn pools() -> Vec<crate::PoolEntry>;
    }

    /// See [`crate::Client::shared_memory_bytes`].
    pub fn shared_memory_bytes(&self) -> u64 {
        self.inner.shared_memory_bytes()
    }

    /// See [`crate::Client::namenode`].
    pub fn namenode(&self) -> String {
        self.inner.namenode()
    }

    /// See [`crate::Client::list_pages`]. The iterator ends after an error.
    pub fn list_pages(&self, path: &str) -> impl Iterator<Item = Result<Vec<Entry>>> + use<> {
        let (mut pages, engine) = (Some(self.inner.list_pages(path)), self.engine.clone());
        std::iter::from_fn(move || {
            let page = engine.wait(pages.as_mut()?.next_page());
            page.inspect_err(|_| pages = None).transpose()
        })
    }

    /// See [`crate::Client::create`].
    pub fn create(&self, path: &str, options: &CreateOptions) -> Result<FileWriter> {
        let inner = self.engine.wait(self.inner.create(path, options))?;
        Ok(FileWriter { inner, engine: self.engine.clone() })
    }

    /// See [`crate::Client::append`].
    pub fn append(&self, path: &str) -> Result<FileWriter> {
        let inner = self.engine.wait(self.inner.append(path))?;
        Ok(FileWriter { inner, engine: self.engine.clone() })
    }

    /// See [`crate::Client::open`].
    pub fn open(&self, path: &str) -> Result<FileReader> {
        let inner = self.engine.wait(self.inner.open(path))?;
        Ok(FileReader { inner, engine: self.engine.clone() })
    }
}

/// A blocking [`crate::FileReader`].
#[derive(Debug)]
pub struct FileReader {
    inner: crate::FileReader,
    engine: Arc<Engine>,
}

impl FileReader {
    /// See [`crate::FileReader::attributes`]. Its `len` is what this reader can read.
    pub fn attributes(&self) -> &Attributes {
        self.inner.attributes()
    }

    wait_for! { FileReader:
        fn read_at(offset: u64, out: &mut [u8]) -> usize;
        fn piece_at(offset: u64, len: usize) -> Piece;
    }

    wait_for! { FileReader:
        mut fn next_piece() -> Option<Piece>;
        mut fn refresh() -> u64;
    }
}

impl io::Read for FileReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        Ok(self.engine.wait(self.inner.read(out))?)
    }
}

impl io::Seek for FileReader {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.inner.position().checked_add_signed(step),
            SeekFrom::End(step) => self.inner.len().checked_add_signed(step),
        };
        let position = position.ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "the position is negative or too large")
        })?;
        self.inner.seek(position);
        Ok(position)
    }
}

/// A blocking [`crate::FileWriter`]. Its `flush` is `hflush`. Dropping it does not close it.
#[derive(Debug)]
pub struct FileWriter {
    inner: crate::FileWriter,
    engine: Arc<Engine>,
}

impl FileWriter {
    wait_for! { FileWriter:
        mut fn hflush() -> ();
        mut fn hsync() -> ();
    }

    /// See [`crate::FileWriter::close`].
    pub fn close(self) -> Result<()> {
        self.engine.wait(self.inner.close())
    }
}

impl io::Write for FileWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.engine.wait(self.inner.write_all(data))?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.hflush()?)
    }
}
