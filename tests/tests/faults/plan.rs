//! The faults of one round, drawn so that replication covers them.

use std::time::Duration;

use fastrand::Rng;

use crate::world::Shape;

/// A node by its role when the round begins. Numbers wrap around.
#[derive(Clone, Copy, Debug)]
pub enum Who {
    Leader,
    Follower(u8),
    Data(u8),
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Who),
    /// Kills a node, and starts it again at once.
    Bounce(Who),
    /// The same with SIGTERM, on which it must exit cleanly.
    Restart(Who),
    Freeze(Who),
    /// Kills, freezes and cuts off one node after another, mostly whoever leads by then.
    Storm,
    KillAll,
    KillWriters,

    Isolate(Who),
    /// Cuts a node off from the other nodes, but not from the clients.
    Strand(Who),
    /// Parts a minority with the leader, and some DataNodes, from the rest. Clients reach all.
    Split,
    /// `None` stands for the clients.
    Cut {
        from: Option<Who>,
        to: Who,
        both_ways: bool,
    },

    /// Its node may be restarted on the full disk.
    Fill(Who),
    Wipe(Who),
    /// A DataNode restarts without one of its devices, and later gets an empty one.
    LoseDevice(Who),
    /// Flips a bit somewhere in a NameNode's log, checkpoint or other files, while it is down.
    RotMember(Who),
    /// Flips a bit in one or two replicas of a block of an earlier round.
    RotClosed,
    /// Flips a bit in one replica of the bytes that a writer has just flushed.
    RotOpen,

    Failover,
    /// Large calls fill the log, so that checkpoints come due and a full disk is felt.
    Flood,
    Checkpoint(Who),
    /// Admits a new NameNode, and removes this one.
    Replace(Who),
    /// Drains a DataNode, and wipes it as soon as the cluster allows.
    Drain(Who),
    Maintain(Who),
    Balance,
    /// Gives the files of an earlier round more or fewer replicas.
    Replicate(u8),
}

#[derive(Debug)]
pub struct Plan {
    pub faults: Vec<Fault>,
    /// The least time for which they last.
    pub hold: Duration,
}

impl Plan {
    pub fn random(rng: &mut Rng, shape: Shape) -> Self {
        let count = [1, 1, 1, 2, 2, 3, 4][rng.usize(..7)];
        let mut faults = Vec::new();
        // A node whose damage nobody has noticed must not end up alone in a chain.
        while faults.len() < count && !matches!(faults[..], [Fault::RotOpen]) {
            let fault = Fault::random(rng);
            if fault.is_possible(shape) && fault.may_follow(&faults) {
                faults.push(fault);
            }
        }
        if matches!(faults[..], [.., Fault::Fill(Who::Leader | Who::Follower(_))]) {
            faults.push(Fault::Flood);
        }
        // A few last long enough for DataNodes to be given up, and for repair to start.
        let hold = if rng.u8(..8) == 0 { rng.u64(3000..7000) } else { rng.u64(100..1200) };
        Self { faults, hold: Duration::from_millis(hold) }
    }

    /// Whether patient clients must carry on meanwhile, without an error.
    pub fn is_masked(&self) -> bool {
        let is_outage = |fault: &&Fault| {
            use Fault::*;
            !matches!(
                fault,
                KillWriters | Failover | Flood | Checkpoint(_) | Balance | Replicate(_)
            )
        };
        match self.faults.iter().filter(is_outage).collect::<Vec<_>>()[..] {
            [] => true,
            [fault] => !matches!(fault, Fault::KillAll | Fault::Storm),
            _ => false,
        }
    }
}

impl Fault {
    fn random(rng: &mut Rng) -> Self {
        let member = if rng.u8(..3) > 0 { Who::Leader } else { Who::Follower(rng.u8(..4)) };
        let (data, other_data) = (Who::Data(rng.u8(..20)), Who::Data(rng.u8(..20)));
        let any = if rng.bool() { member } else { data };
        let others = [None, Some(Who::Leader), Some(Who::Follower(rng.u8(..4))), Some(other_data)];
        let cut = Self::Cut { from: others[rng.usize(..4)], to: any, both_ways: rng.bool() };
        let weighted = [
            (8, Self::Kill(any)),
            (4, Self::Bounce(any)),
            (3, Self::Restart(any)),
            (6, Self::Storm),
            (7, Self::Freeze(any)),
            (3, Self::KillAll),
            (3, Self::KillWriters),
            (4, Self::Isolate(any)),
            (4, Self::Strand(any)),
            (3, Self::Split),
            (7, cut),
            (5, Self::Fill(any)),
            (3, Self::Wipe(member)),
            (2, Self::Wipe(data)),
            (2, Self::LoseDevice(data)),
            (3, Self::RotMember(member)),
            (3, Self::RotClosed),
            (2, Self::RotOpen),
            (3, Self::Flood),
            (4, Self::Failover),
            (3, Self::Checkpoint(member)),
            (3, Self::Replace(member)),
            (2, Self::Drain(data)),
            (1, Self::Maintain(data)),
            (1, Self::Balance),
            (2, Self::Replicate(rng.u8(3..=4))),
        ];
        let lots = weighted.into_iter().flat_map(|(weight, it)| std::iter::repeat_n(it, weight));
        rng.choice(lots.collect::<Vec<_>>()).unwrap()
    }

    fn is_possible(self, shape: Shape) -> bool {
        match self {
            Self::Isolate(_) | Self::Strand(_) | Self::Split | Self::Cut { .. } => {
                shape.has_network
            }
            Self::LoseDevice(_) => shape.devices > 1,
            Self::Fill(_) => shape.has_disks,
            _ => true,
        }
    }

    /// Only one node of each kind loses data in a round. A DataNode does so first, since other
    /// faults may leave it alone in a chain.
    fn may_follow(self, earlier: &[Self]) -> bool {
        let takes_member = |fault: &Self| {
            use Who::{Follower, Leader};
            matches!(
                fault,
                Self::Wipe(Leader | Follower(_)) | Self::RotMember(_) | Self::Replace(_)
            )
        };
        match self {
            Self::Wipe(Who::Data(_))
            | Self::RotClosed
            | Self::RotOpen
            | Self::LoseDevice(_)
            | Self::Drain(_) => earlier.is_empty(),
            Self::Maintain(_) => !matches!(earlier.first(), Some(Self::Drain(_) | Self::Wipe(_))),
            _ => !(takes_member(&self) && earlier.iter().any(takes_member)),
        }
    }
}
