//! The one queue of a spinning disk.
//!
//! It lets a few operations run, and sorts those that wait. What arrives during one sweep over the
//! disk belongs to the next, so a stream cannot starve other readers. A device that answers faster
//! than a disk can seek gets more and more at once, so that a wrong class costs no speed.

use std::cmp::Reverse;
use std::time::Duration;

/// What runs at once, at least and at most.
const DEPTHS: (usize, usize) = (4, 1024);
/// No seek is this quick.
const QUICK: Duration = Duration::from_millis(2);

pub struct Elevator<T> {
    depth: usize,
    running: usize,
    /// By falling address.
    sweep: Vec<(u64, T)>,
    arrivals: Vec<(u64, T)>,
}

impl<T> Elevator<T> {
    pub fn new() -> Self {
        Self { depth: DEPTHS.0, running: 0, sweep: Vec::new(), arrivals: Vec::new() }
    }

    pub fn add(&mut self, address: u64, operation: T) {
        self.arrivals.push((address, operation));
    }

    /// An operation that may start now.
    pub fn start(&mut self) -> Option<T> {
        if self.running >= self.depth {
            return None;
        }
        if self.sweep.is_empty() {
            std::mem::swap(&mut self.sweep, &mut self.arrivals);
            self.sweep.sort_unstable_by_key(|(address, _)| Reverse(*address));
        }
        let (_, operation) = self.sweep.pop()?;
        self.running += 1;
        Some(operation)
    }

    /// Counts off one that was started.
    pub fn finish(&mut self, took: Duration) {
        self.running -= 1;
        let depth = if took < QUICK { self.depth + 1 } else { self.depth * 3 / 4 };
        self.depth = depth.clamp(DEPTHS.0, DEPTHS.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEK: Duration = Duration::from_millis(8);

    fn start_all(elevator: &mut Elevator<u64>) -> Vec<u64> {
        std::iter::from_fn(|| elevator.start()).collect()
    }

    #[test]
    fn a_sweep_is_sorted_and_takes_no_latecomer() {
        let mut elevator = Elevator::new();
        [90, 10, 50, 30, 70, 20].into_iter().for_each(|at| elevator.add(at, at));
        assert_eq!(start_all(&mut elevator), [10, 20, 30, 50]);
        [60, 5].into_iter().for_each(|at| elevator.add(at, at));
        (0..4).for_each(|_| elevator.finish(SEEK));
        assert_eq!(start_all(&mut elevator), [70, 90, 5, 60]);
    }

    #[test]
    fn the_depth_follows_the_speed_of_the_device() {
        let mut elevator = Elevator::new();
        (0..10_000).for_each(|at| elevator.add(at, at));
        let mut round = |took| {
            let count = start_all(&mut elevator).len();
            (0..count).for_each(|_| elevator.finish(took));
            count
        };
        assert_eq!([QUICK / 10; 7].map(&mut round), [4, 8, 16, 32, 64, 128, 256]);
        assert_eq!([SEEK; 3].map(&mut round), [512, 4, 4]);
    }
}
