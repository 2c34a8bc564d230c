//! What each node's replicas are worth, from its silence and its duty.

use ringfs_rpc::roster::Duty;

use super::{Node, Nodes};
use crate::state::Now;

/// A longer gap between two ticks is a stall of this member, and is not held against the nodes.
const STALL_MS: u64 = 1000;
/// How long the nodes have to be heard again, after a start or a time in which none was.
const RETURN_MS: u64 = 10_000;
/// How long repair waits for the first full report of a node.
const REPORT_MS: u64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Serving,
    /// It is live, and being drained or retired.
    Leaving,
    /// It is in maintenance, live or not.
    Resting,
    /// It has not been dead for long, or this member has only just started.
    Away,
    Lost,
}

impl Node {
    pub fn duty(&self, wall_ms: u64) -> Duty {
        match self.known.duty {
            Duty::Maintenance { until_ms } if until_ms <= wall_ms => Duty::Serve,
            duty => duty,
        }
    }

    /// Whether it was live when the nodes were last judged.
    pub fn is_present(&self) -> bool {
        self.heard_ms.is_some() && !self.known.is_dead
    }

    fn judge(&mut self, now: Now, away_since_ms: u64, delay_ms: u64) {
        let away_ms = now.steady_ms.saturating_sub(self.heard_ms.unwrap_or(0).max(away_since_ms));
        let duty = self.duty(now.wall_ms);
        self.is_on_duty = duty == Duty::Serve;
        self.standing = match (duty, self.is_present()) {
            (Duty::Maintenance { .. }, _) => Standing::Resting,
            (Duty::Serve, true) => Standing::Serving,
            (Duty::Drain | Duty::Retire, true) => Standing::Leaving,
            (_, false) if !self.known.is_dead => Standing::Away,
            (Duty::Serve, false) if away_ms < delay_ms && self.standing != Standing::Lost => {
                Standing::Away
            }
            (_, false) => Standing::Lost,
        };
        // Blocks forget a lost node, so if it comes back it must say again what it has.
        if self.standing == Standing::Lost {
            (self.report_due_ms, self.has_reported, self.first_heard_ms) = (0, false, None);
        }
    }
}

impl Nodes {
    /// Notes that this member runs.
    pub fn wake(&mut self, now_ms: u64) {
        let gap_ms = now_ms.saturating_sub(self.awake_ms.unwrap_or(now_ms));
        self.awake_ms = self.awake_ms.max(Some(now_ms));
        if gap_ms > STALL_MS {
            let heard = self.all.iter_mut().filter_map(|node| node.heard_ms.as_mut());
            for since_ms in heard.chain(&mut self.started_ms).chain([&mut self.alone_ms]) {
                *since_ms = now_ms.min(*since_ms + gap_ms);
            }
        }
    }

    /// Gives whether a node's standing has changed, or it has died or come back.
    pub fn judge(&mut self, now: Now, delay_ms: u64) -> bool {
        let now_ms = now.steady_ms;
        let is_starting = self.started_ms.is_none_or(|started_ms| now_ms < started_ms + RETURN_MS);
        // A member that hears no node is probably the one that is cut off.
        if !self.all.iter().any(|node| node.is_live(now_ms)) {
            self.alone_ms = now_ms;
        }
        let away_since_ms = self.alone_ms.max(self.started_ms.unwrap_or(now_ms));
        let (mut has_changed, mut is_awaiting) = (false, false);
        for node in &mut self.all {
            let before = (node.standing, node.known.is_dead);
            if node.heard_ms.is_some() || !is_starting {
                node.known.is_dead = !node.is_live(now_ms);
            }
            node.judge(now, away_since_ms, delay_ms);
            has_changed |= before != (node.standing, node.known.is_dead);
            is_awaiting |= match node.first_heard_ms.filter(|_| node.is_present()) {
                Some(first_ms) => !node.has_reported && now_ms < first_ms + REPORT_MS,
                None => {
                    let may_return = node.standing == Standing::Away || !node.known.is_dead;
                    may_return && now_ms < away_since_ms + RETURN_MS
                }
            };
        }
        self.is_settled = !is_awaiting;
        self.version += u64::from(has_changed);
        self.serving = self.all.iter().filter(|node| node.standing == Standing::Serving).count();
        let state = (self.version, self.serving);
        if std::mem::replace(&mut self.racks_counted_at, state) != state {
            self.racks = self.count_racks();
        }
        self.has_racks = self.racks > 1;
        self.judge_room();
        has_changed
    }

    pub fn spans_racks(&self, mut nodes: impl Iterator<Item = u16>) -> bool {
        let first = nodes.next().map(|first| &self[first].known.rack);
        nodes.any(|node| Some(&self[node].known.rack) != first)
    }

    /// How many of `others` are in the rack of `node`.
    pub fn in_rack_of(&self, node: u16, others: impl Iterator<Item = u16>) -> usize {
        others.filter(|&other| self[other].known.rack == self[node].known.rack).count()
    }
}
