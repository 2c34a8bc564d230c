//! Holds a device to so many bytes and operations a second.

use std::time::{Duration, Instant};

/// Time that went unused counts for this long, which makes up for late timers.
const CREDIT: Duration = Duration::from_millis(20);

/// Each operation takes up the time that the stricter limit gives it.
pub struct Throttle {
    /// A second. Zero is no limit.
    bytes: u64,
    operations: u32,
    free_at: Instant,
}

impl Throttle {
    pub fn new(bytes: u64, operations: u32, now: Instant) -> Option<Self> {
        (bytes > 0 || operations > 0).then_some(Self { bytes, operations, free_at: now })
    }

    /// Books an operation, and gives how long it must wait.
    pub fn book(&mut self, bytes: u64, now: Instant) -> Duration {
        let nanos = |count: u64, limit| (count * 1_000_000_000).checked_div(limit).unwrap_or(0);
        let cost = nanos(bytes, self.bytes).max(nanos(1, self.operations.into()));
        let start = self.free_at.max(now.checked_sub(CREDIT).unwrap_or(now));
        self.free_at = start + Duration::from_nanos(cost);
        start.saturating_duration_since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The operations that one caller starts in 10 s, after a long rest, with late timers.
    fn count(bytes: u64, operations: u32, size: u64) -> u64 {
        let mut now = Instant::now();
        let mut throttle = Throttle::new(bytes, operations, now).unwrap();
        now += Duration::from_secs(100);
        let end = now + Duration::from_secs(10);
        let starts_in_time = |_: &_| {
            let wait = throttle.book(size, now);
            now += if wait.is_zero() { wait } else { wait + Duration::from_millis(5) };
            now < end
        };
        (0..).take_while(starts_in_time).count() as u64
    }

    #[test]
    fn the_stricter_limit_holds_within_a_percent() {
        assert!(count(200_000_000, 500, 4096).abs_diff(5000) < 50);
        assert!(count(200_000_000, 500, 1_000_000).abs_diff(2000) < 20);
        assert!(count(0, 500, 1_000_000).abs_diff(5000) < 50);
        assert!(count(200_000_000, 0, 4000).abs_diff(500_000) < 5000);
        assert!(Throttle::new(0, 0, Instant::now()).is_none());
    }
}
