//! Everything that openraft asks of us: types, storage and a network.

pub mod convert;
mod log_store;
mod machine;
pub mod messages;
mod network;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use openraft::{Config, EmptyNode, SnapshotPolicy};

pub use self::log_store::LogStore;
pub use self::machine::{Image, Machine};
pub use self::network::Network;
use crate::log::Batch;

const HEARTBEAT_MS: u64 = 100;
/// A follower waits for the upper bound, and then for a random time in this range.
const ELECTION_MS: std::ops::Range<u64> = 500..1000;
/// A leader that has not heard from a quorum for this long stops taking calls.
pub const QUORUM_TIMEOUT: Duration = Duration::from_millis(3 * ELECTION_MS.end);
/// The entries that outlive their checkpoint, to spare a follower that is slightly behind.
const KEPT_ENTRIES: u64 = 1024;

openraft::declare_raft_types!(pub Types: D = Arc<Batch>, R = (), Node = EmptyNode);

pub type Raft = openraft::Raft<Types, Machine>;

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "batch {} of {} bytes", self.serial, self.commands.len())
    }
}

pub fn config(members: u64) -> Arc<Config> {
    Arc::new(Config {
        cluster_name: "ringfs".into(),
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MS.start,
        election_timeout_max: ELECTION_MS.end,
        enable_pre_vote: Some(true),
        backoff: Some("50ms".into()),
        // Checkpoints follow the size of the log, which the node measures.
        snapshot_policy: SnapshotPolicy::Never,
        install_snapshot_timeout: Duration::from_hours(1).as_millis() as u64,
        max_in_snapshot_log_to_keep: if members > 1 { KEPT_ENTRIES } else { 0 },
        // The log store limits a message by its bytes.
        max_payload_entries: 4096,
        ..Config::default()
    })
}
