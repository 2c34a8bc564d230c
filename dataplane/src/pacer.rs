//! Decides when background work may take a step, and how large a one.
//!
//! While no client calls, only `repair_bandwidth` holds it back. Otherwise each shard takes small
//! steps with pauses between them, so that a client's call waits behind little, and work never stops.

use std::time::{Duration, Instant};

use ringfs_core::limits::KIB;

use crate::replicas::Work;

/// Clients count as busy for this long after a call.
const BUSY_FOR: Duration = Duration::from_millis(50);
/// A shard's step while they are, and the time from one to the next.
const BUSY_STEP: u64 = 64 * KIB as u64;
const BUSY_PERIOD: Duration = Duration::from_millis(1);
/// The least that such a step counts for.
const LEAST_STEP: u64 = BUSY_STEP / 4;
/// Larger steps on spinning disks stay whole. The node then moves this many bytes a second.
const SPINNING_BANDWIDTH: f64 = 100e6;
/// Under a limit on bandwidth, a second has at least this many steps.
const STEPS_A_SECOND: u64 = 32;

/// All the times are those at which the next step may start.
pub struct Pacer {
    /// Bytes a second, or zero.
    bandwidth: u64,
    inbound: Instant,
    outbound: Instant,
    within: Instant,
    spinning: Instant,
    shards: Vec<Instant>,
    busy_until: Instant,
}

impl Pacer {
    pub fn new(bandwidth: u64, shards: u16, now: Instant) -> Self {
        let shards = vec![now; shards.into()];
        let [inbound, outbound, within, spinning, busy_until] = [now; 5];
        Self { bandwidth, inbound, outbound, within, spinning, shards, busy_until }
    }

    pub fn saw_client(&mut self, now: Instant) {
        self.busy_until = now + BUSY_FOR;
    }

    /// Books a step of up to `bytes`. Gives its start and its size.
    pub fn book(&mut self, shard: u16, work: Work, mut bytes: u64, now: Instant) -> (Instant, u64) {
        let link = match work {
            Work::Fetch if self.bandwidth > 0 => Some(&mut self.inbound),
            Work::Lend if self.bandwidth > 0 => Some(&mut self.outbound),
            Work::Move { .. } if self.bandwidth > 0 => Some(&mut self.within),
            _ => None,
        };
        if link.is_some() {
            bytes = bytes.min(self.bandwidth / STEPS_A_SECOND);
        }
        let mut start = now;
        let spins = matches!(work, Work::Spinning | Work::Move { spins: true });
        if now < self.busy_until && spins && bytes > BUSY_STEP {
            start = now.max(self.spinning);
            self.spinning = start + Duration::from_secs_f64(bytes as f64 / SPINNING_BANDWIDTH);
        } else if now < self.busy_until {
            let next = &mut self.shards[usize::from(shard)];
            (start, bytes) = (now.max(*next), bytes.min(BUSY_STEP));
            *next = start + BUSY_PERIOD * bytes.max(LEAST_STEP) as u32 / BUSY_STEP as u32;
        }
        if let Some(next) = link {
            let free = now.max(*next);
            *next = free + Duration::from_secs_f64(bytes as f64 / self.bandwidth as f64);
            start = start.max(free);
        }
        (start, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The bytes that two shards may move in the first second, and the largest step.
    fn one_second(bandwidth: u64, work: Work, is_busy: bool) -> (u64, u64) {
        let zero = Instant::now();
        let (mut pacer, mut now, mut steps) = (Pacer::new(bandwidth, 2, zero), zero, Vec::new());
        for shard in [0, 1].into_iter().cycle().take(5000) {
            if is_busy {
                pacer.saw_client(now);
            }
            let bytes;
            (now, bytes) = pacer.book(shard, work, MIB, now);
            steps.extend((now < zero + Duration::from_secs(1)).then_some(bytes));
        }
        (steps.iter().sum(), steps.into_iter().max().unwrap())
    }

    #[test]
    fn work_runs_freely_when_idle_and_in_small_steps_beside_clients() {
        assert_eq!(one_second(0, Work::Fetch, false), (5000 * MIB, MIB));
        assert_eq!(one_second(0, Work::Local, true), (2000 * BUSY_STEP, BUSY_STEP));
        assert_eq!(one_second(0, Work::Spinning, true), (96 * MIB, MIB));
        assert_eq!(one_second(0, Work::Move { spins: true }, true), (96 * MIB, MIB));
    }

    #[test]
    fn the_bandwidth_is_the_whole_nodes_and_spares_checks() {
        for is_busy in [false, true] {
            assert_eq!(one_second(4 * MIB, Work::Fetch, is_busy).0, 4 * MIB);
            assert_eq!(one_second(4 * MIB, Work::Lend, is_busy).0, 4 * MIB);
            for spins in [false, true] {
                assert_eq!(one_second(4 * MIB, Work::Move { spins }, is_busy).0, 4 * MIB);
            }
        }
        assert_eq!(one_second(4 * MIB, Work::Local, false).0, 5000 * MIB);
    }
}
