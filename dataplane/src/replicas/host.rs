//! What the replicas need of the node around them.

use futures_util::future::LocalBoxFuture;
use ringfs_core::tiers::Class;
use ringfs_core::{LeaderId, Result};

/// The kinds of background work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// It brings bytes to the node.
    Fetch,
    /// It takes bytes from the node.
    Lend,
    /// It uses only the devices.
    Local,
    /// The same, with a disk that spins, where a small step costs as much as a large one.
    Spinning,
    /// It copies bytes from one of the node's devices to another, either of which may spin.
    Move { spins: bool },
}

impl Work {
    /// The kind that uses only devices, of which `slowest` is the slowest.
    pub(super) fn on(slowest: Class) -> Self {
        if slowest.spins() { Self::Spinning } else { Self::Local }
    }
}

pub trait Host {
    /// Whether no later leader has given orders. From now on, and after a restart, no earlier one
    /// is obeyed.
    fn obeys(&self, leader: LeaderId) -> Result<bool>;

    /// Waits until background work may take a step, and gives how many of `bytes` that may move:
    /// at least one, if there are any.
    fn turn(&self, work: Work, bytes: u64) -> LocalBoxFuture<'_, u64>;

    /// Has the changes so far reported without the usual wait.
    fn hurry(&self);

    /// Whether a device could not be opened, so that its replicas are unknown.
    fn lacks_a_device(&self) -> bool;
}
