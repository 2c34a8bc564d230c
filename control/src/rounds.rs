//! Shares one run of a slow step among all the callers that were waiting when it began.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ringfs_core::Result;
use tokio::sync::Mutex;

#[derive(Default)]
pub struct Rounds {
    begun: AtomicU64,
    /// The number and the outcome of the last round that ended. Held during a round.
    ended: Mutex<Option<(u64, Result<()>)>>,
}

impl Rounds {
    /// Gives the outcome of a round that began after this call. It runs `step` if there is none.
    pub async fn join(&self, step: impl Future<Output = Result<()>>) -> Result<()> {
        let too_early = self.begun.load(Relaxed);
        let mut ended = self.ended.lock().await;
        if let Some((round, outcome)) = &*ended
            && *round > too_early
        {
            return outcome.clone();
        }
        let round = self.begun.fetch_add(1, Relaxed) + 1;
        let outcome = step.await;
        *ended = Some((round, outcome.clone()));
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn callers_that_come_during_a_round_share_the_next() {
        let (rounds, runs) = (Rounds::default(), AtomicU64::new(0));
        let step = async || {
            let run = runs.fetch_add(1, Relaxed);
            tokio::task::yield_now().await;
            Err(ringfs_core::error!(Io, "{run}"))
        };
        let caller = async || rounds.join(step()).await.unwrap_err().message;
        let seen = tokio::join!(biased; caller(), caller(), caller());
        assert_eq!(seen, ("0".into(), "1".into(), "1".into()));
    }
}
