//! A running member, and the loops that drive it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::{Instant, ReadPolicy, ServerState};
use parking_lot::{Mutex, MutexGuard};
use ringfs_client::transport::DataNodes;
use ringfs_core::limits::MIB;
use ringfs_core::{Error, LeaderId, Result, error};
use ringfs_rpc::Role;
use ringfs_rpc::name::{ClusterReport, MemberReport};
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, sleep};

use crate::checkpoint::Checkpoints;
use crate::folder::Identity;
use crate::groups::Groups;
use crate::log::{Batch, Log, Room};
use crate::pipeline::Pipeline;
use crate::raft::convert::Mirror;
use crate::raft::{self, LogStore, Machine, Network, QUORUM_TIMEOUT, Raft};
use crate::rounds::Rounds;
use crate::server::hadoop::Relay;
use crate::state::State;

const TICK: Duration = Duration::from_millis(100);
/// A checkpoint is due when the log to replay has this weight, and this share of the last
/// checkpoint's size. The share keeps both the restart and the cost of checkpoints in proportion.
const MIN_REPLAY_BYTES: u64 = 32 * MIB as u64;
const CHECKPOINT_TO_REPLAY_RATIO: u64 = 5;
const CHECKPOINT_RETRY: Duration = Duration::from_secs(5);

pub struct Node {
    pub identity: Identity,
    pub raft: Raft,
    pub log: Arc<Log>,
    pub machine: Machine,
    /// Wakes `drive`.
    pub changed: Arc<Notify>,
    pub groups: Groups,
    pub relay: Relay,
    network: Network,
    pub datanodes: DataNodes,
    read_rounds: Rounds,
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
    pub async fn start(parts: Parts, addresses: Arc<[String]>) -> Result<Arc<Self>> {
        let Parts { identity, log, checkpoints, state } = parts;
        let progress = checkpoints.current().map(|stored| stored.progress).unwrap_or_default();
        let changed = Arc::new(Notify::new());
        let pipeline = Arc::new(Mutex::new(Pipeline::new(state, progress, changed.clone())));
        let machine = Machine { pipeline, checkpoints };
        let network = Network::new(identity.cluster, addresses);
        let (config, store) = (raft::config(identity.members), LogStore(log.clone()));
        let raft = Raft::new(identity.member, config, network.clone(), store, machine.clone());
        let raft = raft.await.map_err(|cause| error!(Io, "cannot replay the log: {cause}"))?;
        let datanodes = DataNodes::new(identity.cluster, Role::NameNode);
        let (read_rounds, checkpoint_rounds) = Default::default();
        Ok(Arc::new(Self {
            identity,
            raft,
            log,
            machine,
            changed,
            groups: Groups::default(),
            relay: Relay::new(network.clone()),
            network,
            datanodes,
            read_rounds,
            checkpoint_rounds,
        }))
    }

    pub fn pipeline(&self) -> MutexGuard<'_, Pipeline> {
        self.machine.pipeline.lock()
    }

    pub fn is_sole(&self) -> bool {
        self.identity.members == 1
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
            never = self.track_leader() => match never {},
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

    /// Tells the pipeline when this member starts and stops leading.
    async fn track_leader(&self) -> Infallible {
        let mut changes = self.raft.server_metrics();
        loop {
            let leader = {
                let metrics = changes.borrow_and_update();
                let is_leader = metrics.state == ServerState::Leader;
                self.relay.follow(metrics.current_leader);
                let other = metrics.current_leader.filter(|id| *id != self.identity.member);
                self.pipeline().leader_address =
                    other.and_then(|id| self.network.address(id)).cloned();
                is_leader.then(|| LeaderId::from_raft(metrics.vote.leader_id))
            };
            let reign = self.pipeline().reign().ok();
            if reign.is_some() && (reign != leader || !self.has_quorum()) {
                tracing::info!("this NameNode no longer leads");
                self.pipeline().follow();
            } else if reign.is_none() && leader.is_some() {
                if let Some(reign) = self.read_index().await {
                    tracing::info!("this NameNode leads, in term {}", reign.term);
                    self.pipeline().lead(reign);
                }
            } else if self.identity.member == 1 && self.log.marks().vote.is_none() {
                // A new cluster need not wait for an election timeout. `run` reports a failure.
                let _ = self.raft.trigger().elect(!self.is_sole()).await;
            }
            if let Ok(Err(_stopped)) = tokio::time::timeout(TICK / 2, changes.changed()).await {
                return std::future::pending().await;
            }
        }
    }

    fn has_quorum(&self) -> bool {
        let acked = self.raft.metrics().borrow_watched().last_quorum_acked;
        self.is_sole() || acked.is_none_or(|acked| acked.elapsed() < QUORUM_TIMEOUT)
    }

    /// Has a quorum confirm that this member leads, and waits until it has applied all that was
    /// committed by then.
    async fn read_index(&self) -> Option<LeaderId> {
        let read = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        let read = tokio::time::timeout(QUORUM_TIMEOUT, read).await.ok()?.ok()?;
        Some(LeaderId::from_raft(*read.committed_leader_id()))
    }

    /// After this, the state has every change that was acknowledged before it.
    pub async fn linearize(&self) -> Result<()> {
        self.pipeline().reign()?;
        if self.is_sole() {
            return Ok(());
        }
        let round =
            async { self.read_index().await.map(drop).ok_or_else(|| self.pipeline().not_leader()) };
        self.read_rounds.join(round).await
    }

    async fn write_checkpoints(&self) -> Infallible {
        loop {
            sleep(TICK).await;
            let last_bytes = self.machine.checkpoints.current().map_or(0, |stored| stored.len);
            let limit = match self.log.room() {
                Room::Plenty => MIN_REPLAY_BYTES.max(last_bytes / CHECKPOINT_TO_REPLAY_RATIO),
                // A checkpoint frees segments, if it fits.
                Room::Reserve(_) | Room::Exhausted(_) => MIN_REPLAY_BYTES / 128,
            };
            let is_due = self.pipeline().replay_bytes() > limit;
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

    /// Adds what the state does not know to its report.
    pub fn complete(&self, mut report: ClusterReport) -> ClusterReport {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let member = |(id, address): (u64, &String)| {
            let is_leader = id == self.identity.member;
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&id)?);
            let lag = matched.zip(metrics.last_log_index);
            let lag = lag.map(|(matched, last)| last.saturating_sub(matched.index));
            let lag = if is_leader { Some(0) } else { lag };
            MemberReport { id, address: address.clone(), is_leader, lag }
        };
        report.namenodes = (1..).zip(self.network.addresses.iter()).map(member).collect();
        report.pid = std::process::id();
        report
    }
}

/// The answer to a call that Raft could not take.
pub fn stopped(cause: impl std::fmt::Display) -> Error {
    error!(Unavailable, "the NameNode is stopping: {cause}")
}
