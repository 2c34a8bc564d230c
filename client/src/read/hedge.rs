//! When a read is late enough to ask a second replica, and how many may do so.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// A read is late when it has taken this many times what nine in ten take.
const LATENESS: u32 = 3;
const SHORTEST_DELAY: Duration = Duration::from_millis(2);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// Reads earn one credit each, so in the long run one in ten is hedged at most.
const HEDGE_CREDITS: u32 = 10;
const MOST_CREDITS: u32 = 32 * HEDGE_CREDITS;

/// Calls whose times are alike.
#[derive(Clone, Copy)]
pub(crate) enum Class {
    Small,
    Large,
    WholeBlock,
}

/// Concurrent updates may overwrite each other, which only drops a sample.
pub(crate) struct Hedging {
    /// By class, an estimate of the 90th percentile.
    usual_us: [AtomicU32; 3],
    credits: AtomicU32,
}

impl Default for Hedging {
    fn default() -> Self {
        Self { usual_us: [5_000, 20_000, 500_000].map(Into::into), credits: MOST_CREDITS.into() }
    }
}

impl Hedging {
    /// How long a replica is awaited alone.
    pub fn delay(&self, class: Class) -> Duration {
        let usual = Duration::from_micros(self.usual_us[class as usize].load(Relaxed).into());
        (usual * LATENESS).clamp(SHORTEST_DELAY, LONGEST_DELAY)
    }

    /// Counts a call whose answer was awaited for `waited`.
    pub fn observe(&self, class: Class, waited: Duration) {
        // Nine steps down weigh as much as one up, and no outlier weighs more than one step.
        let usual_us = &self.usual_us[class as usize];
        let usual = usual_us.load(Relaxed);
        let step = usual / 64;
        let next = if waited.as_micros() > usual.into() { usual + 9 * step } else { usual - step };
        let micros = |delay: Duration| delay.as_micros() as u32 / LATENESS;
        let next = next.clamp(micros(SHORTEST_DELAY), micros(LONGEST_DELAY));
        if next != usual {
            usual_us.store(next, Relaxed);
        }
        if self.credits.load(Relaxed) < MOST_CREDITS {
            self.credits.fetch_add(1, Relaxed);
        }
    }

    /// Pays for a hedge, if the budget allows one.
    pub fn spend(&self) -> bool {
        let mut credits = self.credits.load(Relaxed);
        while let Some(left) = credits.checked_sub(HEDGE_CREDITS) {
            match self.credits.compare_exchange_weak(credits, left, Relaxed, Relaxed) {
                Ok(_) => return true,
                Err(now) => credits = now,
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_follows_the_usual_time_and_not_the_outliers() {
        let (hedging, mut rng) = (Hedging::default(), fastrand::Rng::with_seed(1));
        for (usual_us, least_ms, most_ms) in [(100, 2, 4), (40_000, 80, 240), (4_000, 8, 24)] {
            for count in 0..2000 {
                let us = if count % 50 == 1 { 9_000_000 } else { rng.u64(usual_us / 2..usual_us) };
                hedging.observe(Class::Small, Duration::from_micros(us));
            }
            let delay = hedging.delay(Class::Small).as_millis();
            assert!((least_ms..=most_ms).contains(&delay), "{delay} ms for {usual_us} us");
        }
        assert_eq!(hedging.delay(Class::Large), Hedging::default().delay(Class::Large));
    }

    #[test]
    fn a_tenth_of_the_reads_may_be_hedged() {
        let hedging = Hedging::default();
        let hedged = (0..10_000).filter(|_| {
            hedging.observe(Class::Large, Duration::from_secs(1));
            hedging.spend()
        });
        assert!((1000..=1032).contains(&hedged.count()));
    }
}
