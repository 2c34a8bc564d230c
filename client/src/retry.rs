//! The pace and the end of retries.

use std::time::{Duration, Instant};

use ringfs_core::{Error, ErrorKind};

const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Growing pauses, for a bounded time from the first.
pub(crate) struct Backoff {
    patience: Duration,
    since: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { patience, since: None, pause: SHORTEST_PAUSE }
    }

    /// Waits for the next try, or gives `false` if the time is up. The first is due at once.
    pub async fn wait(&mut self) -> bool {
        let Some(since) = self.since else {
            self.since = Some(Instant::now());
            return true;
        };
        if since.elapsed() >= self.patience {
            return false;
        }
        // Callers that failed together should not return together.
        tokio::time::sleep(self.pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        true
    }
}

/// Whether a DataNode that failed in this way may be back soon, perhaps at another address.
pub(crate) fn is_absence(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Unavailable | ErrorKind::WrongPeer)
}
