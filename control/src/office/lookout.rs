//! Decides whom a member can reach, whether its leader is gone, and when it campaigns.
//!
//! Its clock counts only time in which the member ran. So a member that was stalled first reads
//! what has arrived, and does not take its own silence for the leader's.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use ringfs_core::LeaderId;

use crate::log::{Members, Vote};
use crate::raft::messages::Pulse;

/// After this long without a pulse, a member is out of reach, and a leader is gone.
const SILENCE: Duration = Duration::from_millis(500);
/// Members lose their leader at slightly different times. One votes this much before it campaigns.
const LEEWAY: Duration = Duration::from_millis(150);
/// Between the campaigns of one member and of the next.
const STAGGER: Duration = Duration::from_millis(75);
const CAMPAIGN_RETRY: Duration = Duration::from_millis(100);
/// The time that an election gets. It doubles with each one in a row.
const ELECTION: Duration = Duration::from_millis(250);
const MAX_DOUBLINGS: u32 = 4;
/// A longer step of time is a stall.
const MAX_STEP: Duration = Duration::from_millis(100);

struct Claim {
    leader: LeaderId,
    serves: bool,
    connection: u64,
    until: Duration,
}

pub struct Lookout {
    own: u64,
    clock: Duration,
    heard: HashMap<u64, Duration>,
    /// The members whose logs cannot grow.
    full: HashSet<u64>,
    /// The latest of another member.
    claim: Option<Claim>,
    vote: Option<Vote>,
    voted_at: Duration,
    /// Since a leader was last heard.
    elections: u32,
    /// From when the lead counts as vacant.
    vacant_at: Duration,
    retry_at: Duration,
}

impl Lookout {
    pub fn new(own: u64, vote: Option<Vote>, is_sole: bool) -> Self {
        let (clock, heard, full, claim, voted_at, elections, retry_at) = Default::default();
        let vacant_at = if is_sole { Duration::ZERO } else { ELECTION };
        Self { own, clock, heard, full, claim, vote, voted_at, elections, vacant_at, retry_at }
    }

    pub fn advance(&mut self, step: Duration) {
        self.clock += step.min(MAX_STEP);
        let clock = self.clock;
        self.heard.retain(|_, heard| clock < *heard + SILENCE);
        self.claim.take_if(|claim| claim.until <= clock);
    }

    pub fn hear(&mut self, member: u64) {
        self.heard.insert(member, self.clock);
    }

    /// A member refuses connections.
    pub fn lose(&mut self, member: u64) {
        self.heard.remove(&member);
    }

    pub fn pulse(&mut self, connection: u64, pulse: &Pulse) {
        self.hear(pulse.from);
        if pulse.has_room {
            self.full.remove(&pulse.from);
        } else {
            self.full.insert(pulse.from);
        }
        let Some(leader) = pulse.leads else {
            self.claim.take_if(|claim| claim.leader.member == pulse.from);
            return;
        };
        let claimed = self.claim.as_ref().map(|claim| claim.leader);
        if Some(leader) >= claimed.max(self.vote.map(|vote| vote.leader)) {
            self.is_led();
            let (serves, until) = (pulse.serves, self.vacant_at);
            self.claim = Some(Claim { leader, serves, connection, until });
        }
    }

    /// A connection has closed. If the leader's pulses came on it, its process has ended.
    pub fn closed(&mut self, connection: u64) {
        if let Some(claim) = self.claim.take_if(|claim| claim.connection == connection) {
            self.lose(claim.leader.member);
            self.vacant_at = self.clock;
        }
    }

    /// This member leads, or has just heard the one that does.
    pub fn is_led(&mut self) {
        (self.vacant_at, self.elections) = (self.clock + SILENCE, 0);
    }

    /// Gives an election its time. That is three syncs in a row, each as slow as this member's.
    pub fn voted(&mut self, vote: Option<Vote>, is_synced: bool) {
        let leader = vote.map(|vote| vote.leader);
        let is_new = leader != std::mem::replace(&mut self.vote, vote).map(|vote| vote.leader);
        if is_new {
            (self.voted_at, self.elections) = (self.clock, self.elections + 1);
            self.claim.take_if(|claim| Some(claim.leader) < leader);
        }
        if is_new || !is_synced {
            let time = ELECTION * (1 << self.elections.saturating_sub(1).min(MAX_DOUBLINGS));
            let end = self.clock + time + 3 * (self.clock - self.voted_at);
            self.vacant_at = self.vacant_at.max(end);
        }
    }

    /// The other member that leads and takes calls.
    pub fn leader(&self) -> Option<LeaderId> {
        self.claim.as_ref().filter(|claim| claim.serves).map(|claim| claim.leader)
    }

    pub fn reaches(&self, member: u64) -> bool {
        member == self.own || self.heard.contains_key(&member)
    }

    pub fn has_room(&self, member: u64) -> bool {
        !self.full.contains(&member)
    }

    pub fn reaches_most(&self, voters: &[u64]) -> bool {
        2 * voters.iter().filter(|voter| self.reaches(**voter)).count() > voters.len()
    }

    pub fn reaches_quorum(&self, members: &Members) -> bool {
        !members.voters.is_empty() && members.voters.iter().all(|set| self.reaches_most(set))
    }

    pub fn would_vote(&self) -> bool {
        self.clock + LEEWAY >= self.vacant_at
    }

    /// Whether to campaign now. The greatest id goes first, since it wins a tie.
    pub fn campaigns(&mut self, members: &Members) -> bool {
        if self.clock < self.vacant_at.max(self.retry_at) || !self.reaches_quorum(members) {
            return false;
        }
        let is_ahead = |id: u64| id > self.own && members.is_voter(id) && self.reaches(id);
        let rank = members.all.iter().filter(|member| is_ahead(member.id)).count() as u32;
        let is_due = self.clock >= self.vacant_at + rank * STAGGER;
        if is_due {
            self.retry_at = self.clock + CAMPAIGN_RETRY;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::Member;

    const STEP: Duration = Duration::from_millis(25);
    const LEADER: LeaderId = LeaderId { term: 4, member: 1 };
    const PULSE: Pulse = Pulse { from: 1, leads: Some(LEADER), serves: true, has_room: true };

    fn members() -> Members {
        Members::voting((1..=3).map(|id| Member { id, address: id.to_string() }).collect())
    }

    fn follower(own: u64) -> Lookout {
        let mut lookout = Lookout::new(own, Some(Vote { leader: LEADER, committed: true }), false);
        lookout.pulse(7, &PULSE);
        lookout
    }

    /// How long the member waits, while it hears only the other follower.
    fn wait(lookout: &mut Lookout) -> Duration {
        let start = lookout.clock;
        loop {
            lookout.hear(5 - lookout.own);
            if lookout.campaigns(&members()) {
                return lookout.clock - start;
            }
            lookout.advance(STEP);
        }
    }

    #[test]
    fn followers_of_a_silent_leader_campaign_in_turn() {
        assert_eq!(wait(&mut follower(3)), SILENCE);
        assert_eq!(wait(&mut follower(2)), SILENCE + STAGGER);
    }

    #[test]
    fn only_the_end_of_the_leaders_connection_cuts_the_wait() {
        let mut lookout = follower(3);
        lookout.closed(8);
        assert!(!lookout.would_vote() && lookout.leader() == Some(LEADER));
        lookout.closed(7);
        assert!(lookout.would_vote() && lookout.leader().is_none());
        assert_eq!(wait(&mut lookout), Duration::ZERO);
    }

    #[test]
    fn a_stall_is_not_silence() {
        let mut lookout = follower(3);
        lookout.advance(Duration::from_hours(1));
        assert!(!lookout.would_vote() && !lookout.campaigns(&members()));
    }

    #[test]
    fn a_deposed_leader_is_not_followed() {
        let mut lookout = follower(3);
        let later = Vote { leader: LeaderId { term: 5, member: 2 }, committed: false };
        lookout.voted(Some(later), true);
        lookout.pulse(7, &PULSE);
        assert_eq!(lookout.leader(), None);
    }

    #[test]
    fn an_election_on_slow_disks_gets_its_time() {
        let mut lookout = follower(3);
        let vote = Vote { leader: LeaderId { term: 5, member: 2 }, committed: false };
        for _ in 0..=40 {
            lookout.advance(STEP);
            lookout.voted(Some(vote), false);
        }
        assert_eq!(wait(&mut lookout), ELECTION + 3 * 40 * STEP);
    }

    #[test]
    fn a_member_that_is_cut_off_does_not_campaign() {
        let mut lookout = follower(3);
        (0..100).for_each(|_| lookout.advance(STEP));
        assert!(lookout.would_vote() && !lookout.campaigns(&members()));
    }
}
