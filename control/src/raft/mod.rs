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

use openraft::{Config, SnapshotPolicy};

pub use self::log_store::LogStore;
pub use self::machine::{Image, Machine};
pub use self::network::Network;
use crate::log::Batch;

/// Not the id of any member.
pub const NOBODY: u64 = 0;
/// Pulses tell who lives, so heartbeats can be slow. Openraft drops an answer that takes longer.
const HEARTBEAT_MS: u64 = 400;
/// Openraft refuses changes when no quorum has answered it for this long.
const LEASE_MS: u64 = 2000;
/// A leader whose entries and heartbeats have reached no quorum for this long stops taking calls.
pub const QUORUM_TIMEOUT: Duration = Duration::from_secs(3);
/// The entries that outlive their checkpoint, to spare a follower that is slightly behind.
const KEPT_ENTRIES: u64 = 1024;

openraft::declare_raft_types!(pub Types: D = Arc<Batch>, R = (), Node = String);

pub type Raft = openraft::Raft<Types, Machine>;

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "batch {} of {} bytes", self.serial, self.commands.len())
    }
}

pub fn config(is_sole: bool) -> Arc<Config> {
    Arc::new(Config {
        cluster_name: "ringfs".into(),
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: LEASE_MS / 2,
        election_timeout_max: LEASE_MS,
        // The office starts every election, with a pre-vote.
        enable_elect: false,
        enable_leader_restore: Some(false),
        // A follower whose disk has lost a synced write must not stop the leader.
        allow_log_reversion: Some(true),
        backoff: Some("50ms".into()),
        // Checkpoints follow the size of the log, which the node measures.
        snapshot_policy: SnapshotPolicy::Never,
        install_snapshot_timeout: Duration::from_hours(1).as_millis() as u64,
        max_in_snapshot_log_to_keep: if is_sole { 0 } else { KEPT_ENTRIES },
        // The log store limits a message by its bytes.
        max_payload_entries: 4096,
        ..Config::default()
    })
}
