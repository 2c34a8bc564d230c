//! Tells whether the cluster has another DataNode on this machine.
//!
//! Java keeps descriptors by block id alone, and uses them whichever local node it was sent to. A
//! node that a change leaves out cannot revoke them in time, and it may be frozen. So Hadoop's
//! clients get descriptors only from a machine's sole node, which they are then no longer sent to.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringfs_client::transport::is_here;
use ringfs_client::{Duty, process_user};
use ringfs_core::{Result, ensure};
use tokio::sync::Mutex;

use super::gate::{Gate, PATIENCE};
use super::slots::Segments;
use crate::agent::within;

/// A verdict holds for the first, or for the second times the nodes, which spares the leader.
const TERM: (Duration, Duration) = (Duration::from_secs(1), Duration::from_millis(20));

#[derive(Default)]
pub(super) struct Neighbours(Mutex<Knowledge>);

#[derive(Default)]
struct Knowledge {
    /// Whether each node's address is one of this machine.
    addresses: HashMap<String, bool>,
    /// A neighbour's address, and until when that holds.
    verdict: Option<(Option<String>, Instant)>,
}

impl Neighbours {
    /// Fails with `Refused` if there is one. A node that is down counts until it is retired.
    pub async fn check_alone(&self, gate: &Gate) -> Result<()> {
        let mut known = self.0.lock().await;
        if known.verdict.as_ref().is_none_or(|(_, until)| *until <= Instant::now()) {
            within(PATIENCE, known.refresh(gate)).await?;
        }
        let neighbour = known.verdict.as_ref().and_then(|(neighbour, _)| neighbour.as_deref());
        ensure!(
            neighbour.is_none(),
            Refused,
            "the DataNode at {} shares this machine, so descriptors could become outdated",
            neighbour.unwrap_or_default()
        );
        Ok(())
    }

    /// Revokes all slots whenever the node is not known to be alone.
    pub async fn watch(&self, gate: &Gate, segments: &Segments) -> Infallible {
        loop {
            tokio::time::sleep(TERM.0 / 4).await;
            if segments.is_in_use() && self.check_alone(gate).await.is_err() {
                segments.revoke_all();
            }
        }
    }
}

impl Knowledge {
    async fn refresh(&mut self, gate: &Gate) -> Result<()> {
        let nodes = gate.client(&process_user()).await?.roster().await?.nodes;
        let until = Instant::now() + TERM.0.max(TERM.1 * nodes.len() as u32);
        let mut neighbour = None;
        for node in nodes.into_iter().filter(|it| it.is_live || it.duty != Duty::Retire) {
            // A node that had this one's address is gone.
            if node.id == gate.agent.node.identity.node() || node.address == gate.agent.address {
                continue;
            }
            if !self.addresses.contains_key(&node.address) {
                self.addresses.insert(node.address.clone(), is_here(&node.address).await);
            }
            neighbour = self.addresses[&node.address].then_some(node.address).or(neighbour);
        }
        self.verdict = Some((neighbour, until));
        Ok(())
    }
}
