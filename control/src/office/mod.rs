//! Who leads, and who belongs: elections, handovers and changes of membership.
//!
//! Openraft counts the votes, but its timers are off. Members send each other pulses, and the
//! [`Lookout`] decides from them when to campaign and when to vote. No read relies on a timer.

mod handover;
mod lookout;
mod membership;
mod pulse;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{Instant as _, ServerState};
use parking_lot::Mutex;
use ringfs_core::{Error, LeaderId, Result, ensure, error};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use self::lookout::Lookout;
use self::pulse::Beacon;
use crate::folder::Identity;
use crate::log::{EntryId, Member, Members, Room, Vote};
use crate::node::{Node, stopped};
use crate::raft::convert::Mirror;
use crate::raft::messages::{Ballot, Pulse, RequestVote};
use crate::raft::{NOBODY, Network, QUORUM_TIMEOUT, Types};

const TICK: Duration = Duration::from_millis(25);
/// A removed member answers the calls that it has taken before it ends.
const LAST_ANSWERS: Duration = Duration::from_millis(500);

/// What the serving thread shares with the one that sends pulses.
struct Post {
    lookout: Mutex<Lookout>,
    reviewed: Mutex<Instant>,
    /// The latest committed membership that is known to lack this member.
    absent_from: Mutex<Option<EntryId>>,
}

impl Post {
    fn note_absence(&self, entry: Option<EntryId>) {
        let mut known = self.absent_from.lock();
        *known = entry.max(*known);
    }
}

/// The latest membership in the log, which is the one in force. It is empty while a new member
/// replays those from before its time.
#[derive(Default)]
pub struct Roll {
    pub members: Members,
    pub entry: Option<EntryId>,
    is_committed: bool,
}

impl Roll {
    /// Whether a member votes, and no change is under way.
    pub fn has_voter(&self, id: u64) -> bool {
        self.is_committed && matches!(&self.members.voters[..], [set] if set.contains(&id))
    }

    fn new(identity: &Identity, stored: &StoredMembershipOf<Types>, is_committed: bool) -> Self {
        let entry = Mirror::from_raft(*stored.log_id());
        let members = (entry >= Some(identity.admitted)).then(|| stored.membership().clone());
        Self { members: members.map(Mirror::from_raft).unwrap_or_default(), entry, is_committed }
    }
}

pub struct Office {
    post: Arc<Post>,
    beacon: watch::Sender<Beacon>,
    roll: Mutex<Arc<Roll>>,
    /// The reign that this member has handed over.
    abdicated: Mutex<Option<LeaderId>>,
    /// Asks for a review before the next tick.
    alert: Notify,
    /// Held while the membership is changed.
    changing: tokio::sync::Mutex<()>,
}

impl Office {
    pub fn open(
        identity: &Identity,
        vote: Option<Vote>,
        membership: &StoredMembershipOf<Types>,
        network: Network,
    ) -> Result<Self> {
        let (own, roll) = (identity.member, Roll::new(identity, membership, false));
        let post = Arc::new(Post {
            lookout: Mutex::new(Lookout::new(own, vote, roll.members.is_sole(own))),
            reviewed: Mutex::new(Instant::now()),
            absent_from: Mutex::default(),
        });
        let pulse = Pulse { from: own, leads: None, serves: false, has_room: true };
        let beacon = watch::Sender::new(Beacon { pulse, peers: [].into() });
        pulse::spawn(network, post.clone(), beacon.subscribe())?;
        let (abdicated, alert, changing) = Default::default();
        Ok(Self { post, beacon, roll: Mutex::new(Arc::new(roll)), abdicated, alert, changing })
    }

    pub fn roll(&self) -> Arc<Roll> {
        self.roll.lock().clone()
    }

    pub fn reaches(&self, member: u64) -> bool {
        self.post.lookout.lock().reaches(member)
    }

    /// A connection from another member has closed.
    pub fn closed(&self, connection: u64) {
        self.post.lookout.lock().closed(connection);
        self.alert.notify_one();
    }
}

impl Node {
    /// Runs until this member learns that it was removed.
    pub async fn hold_office(self: &Arc<Self>) -> Error {
        let watch = async {
            let mut changes = self.raft.server_metrics();
            while *self.office.post.absent_from.lock() <= Some(self.identity.admitted) {
                changes.borrow_and_update();
                self.review();
                tokio::select! {
                    () = sleep(TICK) => {}
                    () = self.office.alert.notified() => {}
                    Ok(()) = changes.changed() => {}
                }
            }
            sleep(LAST_ANSWERS).await;
            error!(
                Refused,
                "this NameNode was removed from cluster {}; to use it again, empty its folder, \
                 start it, and run `ringfs admin member add {}`",
                self.identity.cluster,
                self.address
            )
        };
        tokio::select! {
            removed = watch => removed,
            never = self.take_office() => match never {},
            never = self.avoid_full_disk() => match never {},
            never = self.keep_members() => match never {},
        }
    }

    /// Brings the lookout, the pipeline, the relay and the pulses up to date with each other.
    fn review(self: &Arc<Self>) {
        let (office, own, vote) = (&self.office, self.identity.member, self.log.marks().vote);
        let (synced, is_elected) = self.review_roll();
        let roll = office.roll();
        let acked = self.raft.metrics().borrow_watched().last_quorum_acked;
        let is_acked = self.is_sole() || acked.is_none_or(|at| at.elapsed() < QUORUM_TIMEOUT);
        let earlier = std::mem::replace(&mut *office.post.reviewed.lock(), Instant::now());

        let mut lookout = office.post.lookout.lock();
        lookout.advance(earlier.elapsed());
        lookout.voted(vote, vote.is_none_or(|vote| vote.leader <= synced));
        let (has_quorum, other) = (lookout.reaches_quorum(&roll.members), lookout.leader());
        let is_current = *office.abdicated.lock() != Some(synced) && other < Some(synced);
        let leads = (is_elected && is_current && is_acked && has_quorum).then_some(synced);
        if leads.is_some() {
            lookout.is_led();
        } else if lookout.campaigns(&roll.members) {
            tokio::spawn(self.clone().campaign());
        }
        drop(lookout);

        let mut pipeline = self.pipeline();
        let other = other.and_then(|leader| roll.members.get(leader.member));
        let other = other.map(|member| self.network.locate(member));
        pipeline.leader_address = other.as_ref().map(|member| member.address.clone());
        if pipeline.office().is_some_and(|reign| Some(reign) != leads) {
            tracing::info!("this NameNode no longer leads");
            pipeline.follow();
        }
        let serves = pipeline.reign().is_ok();
        drop(pipeline);
        let itself = serves.then(|| Member { id: own, address: self.address.clone() });
        self.relay.follow(itself.or(other), has_quorum);

        let peers = roll.members.all.iter().filter(|member| member.id != own);
        let peers = peers.map(|member| self.network.locate(member)).collect();
        let pulse = Pulse { from: own, leads, serves, has_room: self.log.room() == Room::Plenty };
        let beacon = Beacon { pulse, peers };
        office.beacon.send_if_modified(|old| std::mem::replace(old, beacon) != *old);
    }

    /// Gives the latest vote on disk, and whether it has made this member the leader.
    fn review_roll(&self) -> (LeaderId, bool) {
        let (own, metrics) = (self.identity.member, self.raft.server_metrics());
        let metrics = metrics.borrow_watched();
        let (latest, committed) =
            (&metrics.membership_config, &metrics.committed_membership_config);
        let is_committed = latest.log_id() == committed.log_id();
        let mut roll = self.office.roll.lock();
        if (roll.entry.into_raft(), roll.is_committed) != (*latest.log_id(), is_committed) {
            *roll = Arc::new(Roll::new(&self.identity, latest, is_committed));
        }
        if committed.get_node(&own).is_none() {
            self.office.post.note_absence(Mirror::from_raft(*committed.log_id()));
        }
        let vote = Vote::from_raft(metrics.vote);
        let is_own = vote.committed && vote.leader.member == own;
        (vote.leader, is_own && metrics.state == ServerState::Leader)
    }

    /// Starts to serve when this member is elected, and has applied the entries of earlier leaders.
    async fn take_office(&self) -> Infallible {
        let mut beacon = self.office.beacon.subscribe();
        loop {
            let leads = beacon.borrow_and_update().pulse.leads;
            if leads.is_some()
                && self.pipeline().office().is_none()
                && let Some(reign) = self.read_index().await
                && beacon.borrow().pulse.leads == Some(reign)
            {
                tracing::info!("this NameNode leads, in term {}", reign.term);
                self.pipeline().lead(reign);
                self.office.alert.notify_one();
            }
            let _ = timeout(4 * TICK, beacon.changed()).await;
        }
    }

    async fn campaign(self: Arc<Self>) {
        // `run` reports a failure.
        if self.end_lease().await.is_ok() {
            let _ = self.raft.trigger().elect(!self.is_sole()).await;
        }
    }

    /// Openraft neither campaigns nor votes during its leader's lease. A handover to nobody ends it.
    async fn end_lease(&self) -> Result<()> {
        let Some(vote) = self.log.marks().vote else { return Ok(()) };
        let request = TransferLeaderRequest::new(vote.into_raft(), NOBODY, None);
        self.raft.handle_transfer_leader(request).await.map(drop).map_err(stopped)
    }

    pub async fn vote(&self, RequestVote { campaign, pre_vote }: RequestVote) -> Result<Ballot> {
        let would_vote = self.office.post.lookout.lock().would_vote();
        ensure!(would_vote || !pre_vote, Busy, "this NameNode has a leader");
        if would_vote {
            self.end_lease().await?;
        }
        let (raft, request) = (&self.raft, campaign.into_raft());
        let ballot = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        ballot.map(Mirror::from_raft).map_err(stopped)
    }

    /// Takes a pulse, and gives its reply.
    pub fn feel(&self, connection: u64, pulse: &Pulse) -> Option<EntryId> {
        let mut lookout = self.office.post.lookout.lock();
        let before = lookout.leader();
        lookout.pulse(connection, pulse);
        if lookout.leader() != before {
            self.office.alert.notify_one();
        }
        drop(lookout);
        let pipeline = self.pipeline();
        let applied = pipeline.progress();
        applied.members_entry.filter(|_| applied.members.get(pulse.from).is_none())
    }

    /// The last entry that a member has, if this one leads and knows.
    pub fn matched(&self, member: u64) -> Option<u64> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        metrics.replication.as_ref()?.get(&member)?.map(|id| id.index)
    }
}
