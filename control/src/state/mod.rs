//! The whole NameNode as synchronous code. Nothing here does I/O, or reads a clock.
//!
//! One thread owns a [`State`], and drives it like this:
//!
//! - A mutation is a [`Call`]. The leader gives it to [`State::prepare`], and logs the resulting
//!   [`Command`]. Every member gives each committed command, in order, to [`State::apply`].
//! - Queries read applied state. Making them linearizable is the driver's job.
//! - Hadoop's clients take the same ways, with the calls and the queries of [`hadoop`].
//! - Every member takes the calls of DataNodes, and calls [`State::tick`] about every 100 ms.
//!   Before a registration or a report it catches up with the log, whose entries could undo them.
//! - After any of these, it drains [`State::poll`], and calls [`State::work`] when it has time.

mod access;
mod advice;
mod apply;
mod block;
mod blocks;
mod cache;
mod caller;
mod command;
mod cow;
pub mod hadoop;
mod image;
mod inspect;
mod leader;
mod leases;
mod namespace;
mod nodes;
mod ops;
mod placement;
mod prepare;
mod profiles;
mod query;
mod recovery;
mod repair;
mod reports;
mod restore;
mod roster;
mod sessions;
#[cfg(test)]
mod tests;
mod tiers;
mod totals;
mod walk;

use std::time::Duration;

pub use caller::Caller;
pub use command::{Call, Command, Reply, Request};
pub use image::Snapshot;
pub use repair::patience_ms;
use ringfs_core::config::NameNodeConfig;
use ringfs_core::{ClusterId, InodeId, Result};
use ringfs_rpc::data::{Fence, NodeAddress, Seal};
use ringfs_rpc::repair::{BalanceDisks, Discard, Fetch, Move, Vouch};
use ringfs_tiering::auto::Ranking;

use self::blocks::Blocks;
use self::cache::{Cache, Catalog};
use self::hadoop::retries::Retries;
use self::leader::Leader;
use self::leases::Leases;
use self::namespace::Namespace;
use self::nodes::Nodes;
use self::repair::Repairs;
use self::reports::Sweep;
use self::restore::Heritage;
use self::sessions::Sessions;
use self::tiers::Labels;

/// The time, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Since 1970. It only dates files.
    pub wall_ms: u64,
    /// Since any fixed moment. It never goes back, and it measures every timeout.
    pub steady_ms: u64,
}

/// What an empty namespace starts from.
#[derive(Clone, Debug)]
pub struct Genesis {
    /// The same on every member.
    pub cluster: ClusterId,
    /// The same on every member, and below 2^15.
    pub pool: u16,
    /// It owns the root at first. Members may differ: the first leader logs its own.
    pub superuser: String,
}

/// The outcome of [`State::prepare`].
#[derive(Debug)]
pub enum Prepared {
    /// Log it.
    Command(Command),
    /// Known DataNodes have not been heard yet. Prepare the call again after the next tick. This
    /// ends by itself within a few seconds.
    Later(Call),
}

/// The outcome of [`State::apply`]. A member that has no caller to answer drops it.
#[derive(Debug, PartialEq, Eq)]
pub enum Applied {
    /// The answer. A command from [`Action::Propose`] gives `Reply::Done`.
    Reply(Result<Reply>),
    /// The file changed between prepare and apply. Prepare the call again.
    Again(Call),
    /// Keep the call until an [`Action::Recovered`] names `file`.
    Wait { file: InodeId, call: Call },
}

/// What the driver must do. Only a leader has actions. Losing a proposal, a call or its outcome is
/// safe: it is made again after a timeout.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "actions are few, and short-lived")]
pub enum Action {
    /// Log it.
    Propose(Command),
    /// Make the call, and give its outcome to [`State::fenced`].
    Fence { node: NodeAddress, call: Fence },
    /// Make the call, and give its outcome to [`State::sealed`].
    Seal { node: NodeAddress, call: Seal },
    /// Make the call, and give its outcome to [`State::fetched`].
    Fetch { node: NodeAddress, call: Fetch },
    /// Make the call, and give its outcome to [`State::vouched`].
    Vouch { node: NodeAddress, call: Vouch },
    /// Make the call, and give its outcome to [`State::discarded`].
    Discard { node: NodeAddress, call: Discard },
    /// Make the call, and give its outcome to [`State::moved`].
    Move { node: NodeAddress, call: Move },
    /// Make the call, and give its outcome to [`State::disks_balanced`].
    BalanceDisks { node: NodeAddress, call: BalanceDisks },
    /// Ends the wait of every call kept for `file`: on `Ok` prepare each again, and on `Err` answer
    /// each with the error. A driver that loses the lead answers its kept calls with `NotLeader`.
    Recovered { file: InodeId, outcome: Result<()> },
}

/// What an image keeps. But for the locations and policies of blocks, it is the same on every member.
#[derive(Clone)]
struct Stored {
    cluster: ClusterId,
    /// The log has named the superuser.
    is_founded: bool,
    superuser: String,
    is_in_safe_mode: bool,
    allow_list: Vec<String>,
    namespace: Namespace,
    /// The deleted inodes that are not yet reclaimed. The last is next.
    garbage: Vec<u32>,
    blocks: Blocks,
    leases: Leases,
    sessions: Sessions,
    retries: Retries,
    catalog: Catalog,
}

impl Stored {
    fn new(cluster: ClusterId, superuser: String, namespace: Namespace, blocks: Blocks) -> Self {
        let (garbage, leases, sessions, retries) = Default::default();
        Self {
            cluster,
            is_founded: false,
            superuser,
            is_in_safe_mode: false,
            allow_list: Vec::new(),
            namespace,
            garbage,
            blocks,
            leases,
            sessions,
            retries,
            catalog: Catalog::default(),
        }
    }
}

/// Members may differ in these, so they reach [`Stored`] only through a command.
struct Settings {
    replication: u8,
    block_size: u64,
    soft_limit_ms: u64,
    hard_limit_ms: u64,
    repair_delay_ms: u64,
}

/// One member's NameNode. It is `Send`, and starts as a follower.
pub struct State {
    stored: Stored,
    settings: Settings,
    nodes: Nodes,
    sweep: Sweep,
    heritage: Heritage,
    cache: Cache,
    labels: Labels,
    ranking: Ranking,
    leader: Option<Leader>,
    /// Empty unless it leads.
    repairs: Repairs,
    /// The latest time that the driver gave, for the calls that take none.
    now: Now,
    rng: fastrand::Rng,
}

impl State {
    /// An empty namespace. `seed` only breaks ties in placement.
    pub fn new(config: &NameNodeConfig, genesis: &Genesis, seed: u64) -> Self {
        let (namespace, blocks) = (Namespace::new(&genesis.superuser), Blocks::new(genesis.pool));
        let stored = Stored::new(genesis.cluster, genesis.superuser.clone(), namespace, blocks);
        Self::around(stored, config, seed)
    }

    fn around(stored: Stored, config: &NameNodeConfig, seed: u64) -> Self {
        let millis = |limit: Duration| limit.as_millis().try_into().unwrap_or(u64::MAX);
        let settings = Settings {
            replication: config.replication,
            block_size: config.block_size.0,
            soft_limit_ms: millis(config.lease_soft_limit),
            hard_limit_ms: millis(config.lease_hard_limit),
            repair_delay_ms: millis(config.repair_delay),
        };
        let (nodes, sweep, now) = Default::default();
        Self {
            stored,
            settings,
            nodes,
            sweep,
            heritage: Heritage::default(),
            cache: Cache::default(),
            labels: Labels::default(),
            ranking: Ranking::default(),
            leader: None,
            repairs: Repairs::default(),
            now,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn cluster(&self) -> ClusterId {
        self.stored.cluster
    }

    /// The replication and the block size of a file whose writer names none.
    pub fn defaults(&self) -> (u8, u64) {
        (self.settings.replication, self.settings.block_size)
    }

    pub fn is_in_safe_mode(&self) -> bool {
        self.stored.is_in_safe_mode
    }
}
