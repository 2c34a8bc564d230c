//! Decides when a batch is worth keeping open for packets that have not arrived.
//!
//! A full packet is almost never the last before an hflush, so after one the batch waits a moment.
//! A streaming writer thus gets large writes, and a flushing one no delay.

use std::cell::Cell;
use std::time::Duration;

use ringfs_core::limits::KIB;
use ringfs_hadoop::transfer::Packet;
use ringfs_nvme::Signal;

use crate::runtime;

/// A batch waits for one or two of these.
const BEAT: Duration = Duration::from_millis(2);
/// Clients fill their packets to just under 64 KiB, unless they are told otherwise.
const LEAST_FULL_BYTES: usize = 60 * KIB;

#[derive(Default)]
pub(super) struct Linger {
    /// The most data that a packet has had.
    largest: usize,
    was_full: bool,
    /// The writer seems to send no more than this before it hears an acknowledgement.
    window: Option<u64>,
}

impl Linger {
    /// `unacked` counts the bytes before the packet.
    pub fn see(&mut self, packet: &Packet, unacked: u64) {
        let len = packet.data.len();
        self.largest = self.largest.max(len);
        self.was_full = len == self.largest && len >= LEAST_FULL_BYTES && !packet.sync;
        self.window.take_if(|window| unacked >= *window);
    }

    pub fn is_streaming(&self) -> bool {
        self.was_full
    }

    pub fn expects_more(&self, unacked: u64) -> bool {
        self.was_full && self.window != Some(unacked)
    }

    pub fn waited_in_vain(&mut self, unacked: u64) {
        self.window = Some(unacked);
    }
}

/// One timer for all the batches of a shard. It beats only while some wait.
#[derive(Default)]
pub struct Pulse {
    beats: Cell<u64>,
    beat: Signal,
    /// The last beat that anyone waits for.
    needed: Cell<u64>,
    need: Signal,
}

impl Pulse {
    pub async fn run(&self) {
        loop {
            self.need.until(|| self.needed > self.beats).await;
            runtime::sleep(BEAT).await;
            self.beats.update(|beats| beats + 1);
            self.beat.raise();
        }
    }

    /// Waits for at least one whole beat.
    pub(super) async fn wait(&self) {
        let due = self.beats.get() + 2;
        self.needed.set(due);
        self.need.raise();
        self.beat.until(|| self.beats.get() >= due).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: u64 = 64 << 10;

    fn see(linger: &mut Linger, len: u64, unacked: u64) -> bool {
        linger.see(&Packet { data: &vec![0; len as usize], ..Packet::default() }, unacked);
        linger.expects_more(unacked + len)
    }

    #[test]
    fn only_a_full_packet_is_waited_after() {
        let mut linger = Linger::default();
        let waits = [4096, FULL, FULL, FULL - 512, 0].map(|len| see(&mut linger, len, 0));
        assert_eq!(waits, [false, true, true, false, false]);
    }

    #[test]
    fn a_small_window_costs_one_wait_and_is_forgotten_once_it_is_exceeded() {
        let mut linger = Linger::default();
        assert!(see(&mut linger, FULL, 0) && see(&mut linger, FULL, FULL));
        linger.waited_in_vain(2 * FULL);
        assert!(see(&mut linger, FULL, 0) && !see(&mut linger, FULL, FULL));
        assert!(see(&mut linger, FULL, 2 * FULL));
        assert!(see(&mut linger, FULL, FULL));
    }
}
