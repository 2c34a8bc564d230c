//! Tells how long a peer has left its calls unanswered.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;

use super::connection::Shared;

/// Waits are counted in these, and not by the clock, so that a pause of this process is not blamed
/// on a peer.
pub(super) const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Beat {
    /// No call waits, and no timer runs.
    #[default]
    Idle,
    Busy {
        silence: Duration,
    },
    Closed,
}

impl Beat {
    fn is_silent(self, least: Duration) -> bool {
        matches!(self, Self::Busy { silence } if silence >= least)
    }
}

/// Watches a connection, without keeping it open.
pub(crate) struct Pulse {
    shared: Arc<Shared>,
    beats: watch::Receiver<Beat>,
}

impl Pulse {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self { beats: shared.beat.subscribe(), shared: shared.clone() }
    }

    pub fn is_silent(&self, least: Duration) -> bool {
        self.beats.borrow().is_silent(least)
    }

    /// Waits until calls have gone unanswered for `least`. It gives `false` if the connection
    /// closes instead.
    pub async fn silence(&mut self, least: Duration) -> bool {
        self.until(|beat| beat.is_silent(least)).await
    }

    /// Waits until the peer answers, or the connection closes.
    pub async fn revival(&mut self) {
        self.until(|beat| !beat.is_silent(TICK)).await;
    }

    /// Counts the silence so far as over.
    pub fn excuse(&self) {
        self.shared.heard.store(true, Relaxed);
    }

    /// Fails every call of the connection.
    pub fn close(&self, cause: &dyn Display) {
        self.shared.close(cause);
    }

    async fn until(&mut self, holds: impl Fn(Beat) -> bool) -> bool {
        let beat = self.beats.wait_for(|beat| *beat == Beat::Closed || holds(*beat)).await;
        beat.is_ok_and(|beat| *beat != Beat::Closed)
    }
}

/// Sleeps while this process runs for `duration`.
pub(super) async fn run_for(duration: Duration) {
    for _ in 0..duration.as_millis().div_ceil(TICK.as_millis()) {
        tokio::time::sleep(TICK).await;
    }
}
