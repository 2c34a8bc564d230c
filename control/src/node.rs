//! A running member, and the loops that drive it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use parking_lot::{Mutex, MutexGuard};
use ringfs_client::transport::DataNodes;
use ringfs_core::limits::MIB;
use ringfs_core::{Error, LeaderId, NodeId, Result, error};
use ringfs_rpc::Role;
use ringfs_rpc::members::Members;
use ringfs_rpc::name::{ClusterReport, MemberReport};
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, sleep, timeout};

use crate::backup::Backups;
use crate::checkpoint::Checkpoints;
use crate::folder::Identity;
use crate::groups::Groups;
use crate::log::{Batch, EntryId, Log, Member, Room};
use crate::office::Office;
use crate::pipeline::Pipeline;
use crate::raft::convert::Mirror;
use crate::raft::messages::ReadIndex;
use crate::raft::{self, LogStore, Machine, Network, QUORUM_TIMEOUT, Raft};
use crate::relay::{Patience, Relay};
use crate::rounds::Rounds;
use crate::state::State;

const TICK: Duration = Duration::from_millis(100);
/// A checkpoint is due when the log to replay has this weight, and this share of the last
/// checkpoint's size. The share keeps both the restart and the cost of checkpoints in proportion.
const MIN_REPLAY_BYTES: u64 = 32 * MIB as u64;
const CHECKPOINT_TO_REPLAY_RATIO: u64 = 5;
const CHECKPOINT_RETRY: Duration = Duration::from_secs(5);
/// A follower that needs longer to apply what the leader has leaves its queries to the leader.
const MAX_LAG: Duration = Duration::from_millis(250);
const MAX_CATCH_UP: Duration = Duration::from_secs(1);

pub struct Node {
    pub identity: Identity,
    /// What others dial.
    pub address: String,
    /// The `members` of the configuration. Only the replicated membership says who belongs.
    pub configured: Vec<String>,
    /// What `haadmin` has called this member. It changes nothing else.
    pub is_observer: AtomicBool,
    pub office: Office,
    pub raft: Raft,
    pub log: Arc<Log>,
    pub machine: Machine,
    /// Wakes `drive`.
    pub changed: Arc<Notify>,
    pub groups: Groups,
    pub backups: Backups,
    pub relay: Relay,
    pub network: Network,
    pub datanodes: DataNodes,
    /// The connection on which each DataNode has registered last.
    pub registered: Mutex<HashMap<NodeId, u64>>,
    lead_rounds: Rounds,
    follow_rounds: Rounds,
    checkpoint_rounds: Rounds,
}

/// What a member has read from its folder.
pub struct Parts {
    pub identity: Identity,
    pub log: Arc<Log>,
    pub checkpoints: Arc<Checkpoints>,
    pub state: State,
}

impl Node {
    /// Replays the log, and starts Raft.
    pub async fn start(
        parts: Parts,
        address: String,
        configured: Vec<String>,
    ) -> Result<Arc<Self>> {
        let Parts { identity, log, checkpoints, state } = parts;
        let progress = checkpoints.current().map(|stored| stored.progress).unwrap_or_default();
        let changed = Arc::new(Notify::new());
        let pipeline = Arc::new(Mutex::new(Pipeline::new(state, progress, changed.clone())));
        let machine = Machine { pipeline, checkpoints };
        let network = Network::new(&identity);
        let (config, store) = (raft::config(configured.len() <= 1), LogStore(log.clone()));
        let raft = Raft::new(identity.member, config, network.clone(), store, machine.clone());
        let raft = raft.await.map_err(|cause| error!(Io, "cannot replay the log: {cause}"))?;
        let datanodes = DataNodes::new(identity.cluster, Role::NameNode).patient();
        let membership = raft.with_raft_state(|state| state.membership_state.effective().clone());
        let membership = membership.await.map_err(stopped)?;
        if let Some(known) = membership.get_node(&identity.member) {
            network.moved(&Member { id: identity.member, address: known.clone() }, &address);
        }
        let office = Office::open(&identity, log.marks().vote, &membership, network.clone())?;
        let (is_observer, lead_rounds, follow_rounds, checkpoint_rounds) = Default::default();
        Ok(Arc::new(Self {
            identity,
            address,
            configured,
            is_observer,
            office,
            raft,
            log,
            machine,
            changed,
            groups: Groups::default(),
            backups: Backups::default(),
            relay: Relay::new(network.clone()),
            network,
            datanodes,
            registered: Mutex::default(),
            lead_rounds,
            follow_rounds,
            checkpoint_rounds,
        }))
    }

    pub fn pipeline(&self) -> MutexGuard<'_, Pipeline> {
        self.machine.pipeline.lock()
    }

    /// Whether no other member votes.
    pub fn is_sole(&self) -> bool {
        self.office.roll().members.is_sole(self.identity.member)
    }

    /// Whether this member leads, and takes calls.
    pub fn leads(&self) -> bool {
        self.pipeline().reign().is_ok()
    }

    pub fn applied_index(&self) -> u64 {
        self.pipeline().progress().last.map_or(0, |last| last.index)
    }

    /// Runs until Raft stops, and gives the reason.
    pub async fn run(self: &Arc<Self>) -> Error {
        let (driver, metrics) = (tokio::spawn(self.clone().drive()), self.raft.metrics());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let tick = async {
            loop {
                ticks.tick().await;
                if let Err(cause) = &metrics.borrow_watched().running_state {
                    break error!(Io, "the NameNode cannot go on: {cause}");
                }
                self.pipeline().tick();
            }
        };
        tokio::select! {
            failure = tick => failure,
            Err(panic) = driver => error!(Io, "the NameNode cannot go on: {panic}"),
            removed = self.hold_office() => removed,
            never = self.write_checkpoints() => match never {},
        }
    }

    /// Carries out the state's actions, proposes batches, and does background work.
    async fn drive(self: Arc<Self>) -> Infallible {
        loop {
            let more_work = {
                let mut pipeline = self.pipeline();
                while let Some(action) = pipeline.state.poll() {
                    self.act(&mut pipeline, action);
                }
                while let Some((reign, batch)) = pipeline.next_batch() {
                    tokio::spawn(self.clone().propose(reign, batch));
                }
                pipeline.state.work()
            };
            if more_work {
                tokio::task::yield_now().await;
            } else {
                self.changed.notified().await;
            }
        }
    }

    async fn propose(self: Arc<Self>, reign: LeaderId, batch: Batch) {
        let serial = batch.serial;
        let (responder, done) = ProgressResponder::complete_only();
        let write = self.raft.write(Arc::new(batch)).with_leader(reign.into_raft());
        if write.responder(responder).await.is_ok() {
            // Applying the batch answers its callers, so only the moment matters here.
            let _ = done.await;
        }
        self.pipeline().settle(serial);
    }

    /// Has a quorum confirm that this member leads, and waits until it has applied all that was
    /// committed by then.
    pub async fn read_index(&self) -> Option<LeaderId> {
        let read = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        let read = timeout(QUORUM_TIMEOUT, read).await.ok()?.ok()?;
        Some(LeaderId::from_raft(*read.committed_leader_id()))
    }

    /// After this, the state has every change that was acknowledged before it. It fails soon if
    /// there is no leader, or if this member lags.
    pub async fn linearize(&self) -> Result<()> {
        if self.leads() {
            return self.confirm_lead().await;
        }
        let round = async { self.await_applied(self.relay.ask(&ReadIndex).await?.index).await };
        self.follow_rounds.join(round).await
    }

    /// As [`linearize`](Self::linearize), but it waits through an election, and for longer.
    pub async fn catch_up(&self) -> Result<()> {
        if self.linearize().await.is_ok() {
            return Ok(());
        }
        let point = self.relay.deliver(&ReadIndex, Patience::NATIVE).await?;
        self.await_applied_for(point.index, MAX_CATCH_UP).await
    }

    /// As [`linearize`](Self::linearize), but only on the leader.
    pub async fn confirm_lead(&self) -> Result<()> {
        self.pipeline().reign()?;
        if self.is_sole() {
            return Ok(());
        }
        let round = async {
            let reign = self.pipeline().reign()?;
            let is_confirmed = self.read_index().await == Some(reign);
            if is_confirmed { Ok(()) } else { Err(self.pipeline().not_leader()) }
        };
        self.lead_rounds.join(self.relay.under_one_leader(round)).await
    }

    /// Answers a follower's [`ReadIndex`].
    pub async fn read_point(&self) -> Result<EntryId> {
        self.confirm_lead().await?;
        let leader = self.pipeline().reign()?;
        Ok(EntryId { leader, index: self.applied_index() })
    }

    pub async fn await_applied(&self, index: u64) -> Result<()> {
        self.await_applied_for(index, MAX_LAG).await
    }

    async fn await_applied_for(&self, index: u64, limit: Duration) -> Result<()> {
        if self.applied_index() >= index {
            return Ok(());
        }
        let wait = self.raft.wait(Some(limit));
        let applied = wait.applied_index_at_least(Some(index), "").await;
        applied.map(drop).map_err(|_| error!(Unavailable, "NameNode {} lags", self.address))
    }

    async fn write_checkpoints(&self) -> Infallible {
        loop {
            sleep(TICK).await;
            let last = self.machine.checkpoints.current();
            let (last_bytes, is_suspect) =
                last.map_or((0, false), |stored| (stored.len, stored.is_suspect.load(Relaxed)));
            let limit = match self.log.room() {
                Room::Plenty => MIN_REPLAY_BYTES.max(last_bytes / CHECKPOINT_TO_REPLAY_RATIO),
                // A checkpoint frees segments, if it fits.
                Room::Reserve(_) | Room::Exhausted(_) => MIN_REPLAY_BYTES / 128,
            };
            let is_due = is_suspect || self.pipeline().replay_bytes() > limit;
            if is_due && let Err(cause) = self.checkpoint().await {
                tracing::warn!("{cause}");
                sleep(CHECKPOINT_RETRY).await;
            }
        }
    }

    /// Writes a checkpoint of all that is applied, and lets Raft truncate the log behind it.
    pub async fn checkpoint(&self) -> Result<()> {
        let round = async {
            self.machine
                .checkpoint()
                .await
                .map_err(|it| it.context("cannot write a checkpoint"))?;
            self.raft.trigger().snapshot().await.map_err(stopped)
        };
        self.checkpoint_rounds.join(round).await
    }

    /// The members at their present addresses, in the order of the configuration.
    fn roll_call(&self) -> Vec<Member> {
        let roll = self.office.roll();
        let mut all: Vec<_> = roll.members.all.iter().map(|it| self.network.locate(it)).collect();
        all.sort_by_cached_key(|Member { address, .. }| {
            let position = self.configured.iter().position(|other| other == address);
            (position.unwrap_or(usize::MAX), address.clone())
        });
        all
    }

    pub fn members(&self) -> Members {
        let mut addresses: Vec<_> = self.roll_call().into_iter().map(|it| it.address).collect();
        if addresses.is_empty() || (self.configured.is_empty() && addresses.len() == 1) {
            addresses.clone_from(&self.configured);
        }
        let roll = self.office.roll();
        let entry = roll.entry.filter(|_| !roll.members.all.is_empty()).unwrap_or_default();
        Members {
            version: (self.identity.incarnation, entry.index),
            addresses,
            leader: self.relay.leader().map(|leader| leader.address),
            is_leader: self.leads(),
            term: self.log.marks().vote.map_or(0, |vote| vote.leader.term),
        }
    }

    /// Adds what the state does not know to its report.
    pub fn complete(&self, mut report: ClusterReport) -> ClusterReport {
        let last = self.log.last().unwrap_or_default().index;
        let member = |Member { id, address }| {
            let is_leader = id == self.identity.member;
            let matched = self.matched(id).filter(|_| self.office.reaches(id));
            let lag = if is_leader { Some(0) } else { matched.map(|it| last.saturating_sub(it)) };
            MemberReport { id, address, is_leader, is_voter: self.office.roll().has_voter(id), lag }
        };
        report.namenodes = self.roll_call().into_iter().map(member).collect();
        report.pid = std::process::id();
        report
    }
}

/// The answer to a call that Raft could not take.
pub fn stopped(cause: impl std::fmt::Display) -> Error {
    error!(Unavailable, "the NameNode is stopping: {cause}")
}
