//! The DataNodes that readers ask last.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringfs_core::NodeId;

/// A hiccup should not keep readers from the replica that is near, or cached, for long.
pub(crate) const SLOW: Duration = Duration::from_millis(100);
pub(crate) const FAILED: Duration = Duration::from_secs(5);
const LONGEST_TERM: Duration = Duration::from_secs(30);

/// A node that disappoints again after its term gets one that is four times as long.
#[derive(Default)]
pub(crate) struct Suspects {
    /// Spares a healthy cluster's reads the lock and the clock.
    any: AtomicBool,
    records: Mutex<Vec<Record>>,
}

struct Record {
    node: NodeId,
    term: Duration,
    until: Instant,
}

impl Suspects {
    pub fn add(&self, node: NodeId, least_term: Duration, now: Instant) {
        let mut records = self.records.lock();
        let term = match records.extract_if(.., |record| record.node == node).last() {
            Some(last) if now < last.until => last.term,
            Some(last) => LONGEST_TERM.min(last.term * 4),
            None => least_term,
        };
        let term = term.max(least_term);
        records.push(Record { node, term, until: now + term });
        self.any.store(true, Relaxed);
    }

    /// Clears a node that has answered in time, if its term is over.
    pub fn acquit(&self, node: NodeId, now: Instant) {
        if self.any.load(Relaxed) {
            let mut records = self.records.lock();
            let grace =
                |record: &Record| if record.node == node { Duration::ZERO } else { LONGEST_TERM };
            records.retain(|record| now < record.until + grace(record));
            self.any.store(!records.is_empty(), Relaxed);
        }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.any.load(Relaxed) && self.contains_at(node, Instant::now())
    }

    fn contains_at(&self, node: NodeId, now: Instant) -> bool {
        self.records.lock().iter().any(|record| record.node == node && now < record.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_grow_until_the_node_answers_in_time() {
        let (suspects, node, mut now) = (Suspects::default(), NodeId(1), Instant::now());
        for term_ms in [100, 400, 1600, 6400, 25_600, 30_000] {
            suspects.add(node, SLOW, now);
            suspects.add(node, SLOW, now);
            suspects.acquit(node, now);
            now += Duration::from_millis(term_ms);
            assert!(suspects.contains_at(node, now - Duration::from_millis(1)));
            assert!(!suspects.contains_at(node, now));
        }
        suspects.acquit(node, now);
        suspects.add(node, SLOW, now);
        assert!(!suspects.contains_at(node, now + SLOW));
    }
}
