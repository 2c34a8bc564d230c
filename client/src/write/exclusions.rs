//! The DataNodes that a client's writers avoid, so that only one of them pays for each failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use ringfs_core::{Error, ErrorKind, NodeId};
use ringfs_rpc::data::NodeAddress;

use crate::retry::is_absence;
use crate::transport::DataNodes;

/// How long a node that does not answer is avoided, unless it is seen to be back.
const ABSENT: Duration = Duration::from_secs(60);
/// How long one that refuses is avoided. By then the NameNode knows of a full or failed disk.
const REFUSING: Duration = Duration::from_secs(5);
/// A node that has hung again, though it answered in between, is not probed for this much longer
/// each time: it may be cut off from other nodes only.
const QUARANTINE: Duration = Duration::from_secs(10);
/// A writer waits this long for the probes that it starts. They then go on without it.
const PROBE_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Exclusions(Arc<Mutex<Vec<Record>>>);

/// Kept after the exclusion ends, for the sake of `hangs`.
struct Record {
    node: NodeAddress,
    since: Instant,
    until: Instant,
    /// When it may be probed: `None` during a probe, or if an answer would prove nothing.
    probe_at: Option<Instant>,
    hangs: u32,
}

impl Exclusions {
    /// `has_hung` says that the failure took long to show.
    pub(super) fn add(&self, node: &NodeAddress, cause: &Error, has_hung: bool, now: Instant) {
        let term = match cause.kind {
            _ if is_absence(cause) => ABSENT,
            // These are about one replica.
            ErrorKind::StaleStamp | ErrorKind::MissingReplica => return,
            _ => REFUSING,
        };
        let mut records = self.0.lock();
        let mut hangs = 0;
        if let Some(at) = records.iter().position(|record| record.node.id == node.id) {
            if now < records[at].until {
                return;
            }
            hangs = records.swap_remove(at).hangs;
        }
        let quarantine = if has_hung { QUARANTINE * hangs } else { Duration::ZERO };
        let probe_at = is_absence(cause).then(|| now + quarantine);
        let (node, hangs) = (node.clone(), hangs + u32::from(has_hung));
        records.push(Record { node, since: now, until: now + term, probe_at, hangs });
    }

    /// The nodes to avoid, after a look at those that may be back.
    pub(super) async fn review(&self, datanodes: &DataNodes) -> Vec<NodeId> {
        if self.0.lock().is_empty() {
            return Vec::new();
        }
        let probes = self.take_due(Instant::now()).into_iter().map(|node| {
            let (this, datanodes) = (Self(self.0.clone()), datanodes.clone());
            tokio::spawn(async move {
                let is_back = datanodes.answers(&node).await;
                this.probed(node.id, is_back, Instant::now());
            })
        });
        // Boxed, to keep the rare path out of every caller's future.
        let _ = Box::pin(tokio::time::timeout(PROBE_WAIT, join_all(probes))).await;
        self.current(Instant::now())
    }

    fn take_due(&self, now: Instant) -> Vec<NodeAddress> {
        let mut records = self.0.lock();
        records.retain(|record| now < record.since + 2 * ABSENT);
        let excluded = records.iter_mut().filter(|record| now < record.until);
        excluded
            .filter_map(|it| it.probe_at.take_if(|at| *at <= now).map(|_| it.node.clone()))
            .collect()
    }

    fn probed(&self, node: NodeId, is_back: bool, now: Instant) {
        match self.0.lock().iter_mut().find(|record| record.node.id == node) {
            Some(record) if is_back => record.until = now,
            Some(record) => record.probe_at = Some(now),
            None => {}
        }
    }

    fn current(&self, now: Instant) -> Vec<NodeId> {
        self.0.lock().iter().filter(|it| now < it.until).map(|it| it.node.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use ringfs_core::error;

    use super::*;

    fn node() -> NodeAddress {
        NodeAddress { id: NodeId(1), address: "node:1".into() }
    }

    #[test]
    fn every_exclusion_ends() {
        let now = Instant::now();
        for (cause, term) in [(error!(Unavailable, ""), ABSENT), (error!(NoSpace, ""), REFUSING)] {
            let exclusions = Exclusions::default();
            exclusions.add(&node(), &cause, false, now);
            assert_eq!(exclusions.current(now + term / 2), [node().id]);
            assert_eq!(exclusions.current(now + term), []);
        }
    }

    #[test]
    fn a_node_that_keeps_hanging_is_taken_back_ever_later() {
        let (exclusions, mut now) = (Exclusions::default(), Instant::now());
        for earlier_hangs in 0..3 {
            exclusions.add(&node(), &error!(Unavailable, ""), true, now);
            now += QUARANTINE * earlier_hangs;
            assert_eq!(exclusions.take_due(now - Duration::from_millis(1)), []);
            assert_eq!(exclusions.take_due(now), [node()]);
            assert_eq!(exclusions.take_due(now), []);
            exclusions.probed(node().id, true, now);
            assert_eq!(exclusions.current(now), []);
        }
    }
}
