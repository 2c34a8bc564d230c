//! The Rust client of ringfs. It runs on Tokio, and [`blocking`] wraps it for programs that do not.
//!
//! ```no_run
//! use ringfs_client::{Client, CreateOptions};
//!
//! # async fn demo() -> ringfs_client::Result<()> {
//! let client = Client::connect("ringfs://127.0.0.1:8020").await?;
//!
//! let mut writer = client.create("/demo/hello.txt", &CreateOptions::default()).await?;
//! writer.write_all(b"hello").await?;
//! writer.close().await?;
//!
//! let mut reader = client.open("/demo/hello.txt").await?;
//! assert_eq!(reader.read_to_end().await?, b"hello");
//! client.close().await
//! # }
//! ```

#![warn(missing_docs)]

mod admin;
pub mod blocking;
mod buffer;
mod cache;
mod client;
mod fsck;
mod listing;
mod local;
mod namenodes;
mod options;
mod policy;
mod read;
mod retry;
mod session;
pub mod transport;
mod write;

pub use client::Client;
pub use fsck::{Fsck, FsckOptions};
pub use listing::{Entry, Pages};
#[doc(hidden)]
pub use local::Mapping;
pub use options::{ClientOptions, CreateOptions, DEFAULT_URL, Route, process_user};
pub use read::{FileReader, Piece};
pub use ringfs_core::tiers::{Class, Policy};
pub use ringfs_core::{Error, ErrorKind, Result};
pub use ringfs_rpc::cache::{
    CacheUsage, Directive, DirectiveEntry, DirectiveFilter, DirectiveOptions, Expiry, Obstacle,
    Pool, PoolEntry, PoolOptions,
};
pub use ringfs_rpc::inspect::{
    BlockCheck, Condition, EntryCheck, Kept, OpenFile, ReplicaCheck, Standing, Tally,
};
pub use ringfs_rpc::members::Members;
pub use ringfs_rpc::name::{
    Attributes, Changes, ClusterReport, LocatedBlock, MemberReport, NodeReport, Status, Summary,
};
pub use ringfs_rpc::policy::{Amount, Effective, Progress, Stock};
pub use ringfs_rpc::roster::{BalanceProgress, Duty, ListEdit, Roster, RosterEntry};
pub use write::FileWriter;
