//! Bounds the time that optional work takes.

use std::time::Duration;

/// The work gets one part of the time in this many.
const PARTS: u32 = 50;
/// It may save up its part of this long.
const SAVED: Duration = Duration::from_secs(1);

/// Lets work take a fiftieth of a thread's time. Times count from any fixed moment.
#[derive(Default)]
pub struct Allowance {
    /// When the work so far is paid for, plus `SAVED`.
    paid_at: Duration,
}

impl Allowance {
    pub fn is_open(&self, now: Duration) -> bool {
        self.paid_at <= now + SAVED
    }

    pub fn spend(&mut self, start: Duration, end: Duration) {
        self.paid_at = self.paid_at.max(start) + end.saturating_sub(start) * PARTS;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_always_waits_gets_its_part_and_what_was_saved() {
        let (mut allowance, step) = (Allowance::default(), Duration::from_millis(1));
        let mut worked = 0;
        for now in (0..10_000).map(|count| Duration::from_secs(3600) + step * count) {
            if allowance.is_open(now) {
                allowance.spend(now, now + step);
                worked += 1;
            }
        }
        assert_eq!(worked, 10_000 / PARTS + 1000 / PARTS);
    }
}
