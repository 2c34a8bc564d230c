//! Which NameNode to call, given what each says of itself. These are pure decisions.

use ringfs_rpc::members::Members;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Want {
    Leader,
    Follower,
    /// Any member that the URL names.
    Seed,
}

/// What is known of a member.
#[derive(Clone, Copy)]
pub(super) enum Standing<'a> {
    /// It has failed, or left a question unanswered for too long.
    Absent,
    /// A question is on its way. It may have answered an earlier one.
    Asked(Option<&'a Members>),
    Answered(&'a Members),
}

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Merit {
    Absent,
    /// It knows no leader, or a deposed one.
    Adrift,
    /// It can serve, if need be through the leader.
    InTouch,
    Wanted,
}

impl Want {
    pub fn is_met_by(self, view: &Members) -> bool {
        match self {
            Self::Leader => view.is_leader,
            Self::Follower => !view.is_leader,
            Self::Seed => true,
        }
    }

    /// The first of the best members, if it is better than `current`, which is `None` when its
    /// connection is lost. So a member that is merely slow is never left for its equal.
    pub fn choose(self, members: &[Standing], current: Option<usize>) -> Option<usize> {
        let has_leader = |view: &Members| view.is_leader || view.leader.is_some();
        let views = members.iter().filter_map(|standing| match *standing {
            Standing::Asked(view) => view,
            Standing::Answered(view) => Some(view),
            Standing::Absent => None,
        });
        let latest = views.filter(|view| has_leader(view)).map(|view| view.term).max();
        let merit = |at: usize| match members[at] {
            Standing::Absent => Merit::Absent,
            Standing::Asked(None) => Merit::InTouch,
            Standing::Asked(Some(view)) | Standing::Answered(view) => {
                if !has_leader(view) || Some(view.term) != latest {
                    Merit::Adrift
                } else if self.is_met_by(view) {
                    Merit::Wanted
                } else {
                    Merit::InTouch
                }
            }
        };
        let ready = (0..members.len()).filter(|at| matches!(members[*at], Standing::Answered(_)));
        let best = ready.rev().max_by_key(|at| merit(*at))?;
        (merit(best) > current.map_or(Merit::Absent, merit)).then_some(best)
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Absent, Answered, Asked};
    use super::*;

    fn view(term: u64, is_leader: bool, knows_leader: bool) -> Members {
        let leader = knows_leader.then(|| "leader:1".into());
        Members { version: (1, 1), addresses: Vec::new(), leader, term, is_leader }
    }

    #[test]
    fn the_latest_leader_is_preferred() {
        let (old, new, follower) = (view(1, true, true), view(2, true, true), view(2, false, true));
        let members = [Answered(&old), Answered(&follower), Answered(&new)];
        for current in [None, Some(0), Some(1)] {
            assert_eq!(Want::Leader.choose(&members, current), Some(2));
        }
        assert_eq!(Want::Leader.choose(&members, Some(2)), None);
        assert_eq!(Want::Follower.choose(&members, Some(2)), Some(1));
        assert_eq!(Want::Seed.choose(&members, Some(1)), None);
    }

    #[test]
    fn a_slow_leader_is_kept_and_an_absent_one_gives_way_to_a_follower() {
        let (leader, follower) = (view(1, true, true), view(1, false, true));
        for slow in [Asked(None), Asked(Some(&leader))] {
            assert_eq!(Want::Leader.choose(&[slow, Answered(&follower)], Some(0)), None);
        }
        let members = [Absent, Answered(&follower), Answered(&follower)];
        assert_eq!(Want::Leader.choose(&members, Some(0)), Some(1));
        assert_eq!(Want::Leader.choose(&members, Some(2)), None);
        assert_eq!(Want::Leader.choose(&[Absent, Asked(Some(&follower))], None), None);
    }

    #[test]
    fn a_member_that_is_out_of_touch_is_left() {
        let (deposed, follower) = (view(1, true, true), view(2, false, true));
        let (alone, leader) = (view(9, false, false), view(2, true, true));
        assert_eq!(
            Want::Leader.choose(&[Answered(&deposed), Answered(&follower)], Some(0)),
            Some(1)
        );
        assert_eq!(Want::Follower.choose(&[Answered(&alone), Answered(&leader)], Some(0)), Some(1));
        assert_eq!(Want::Leader.choose(&[Answered(&alone), Answered(&leader)], Some(1)), None);
    }
}
