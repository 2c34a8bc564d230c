//! Runs a reporter for each NameNode, and follows the changes of their membership.
//!
//! The configured addresses are used until a NameNode names the members, and again whenever none
//! of those answers.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ringfs_core::ErrorKind;
use ringfs_core::limits::MAX_REPORT_BATCH;
use ringfs_rpc::members::Members;
use slab::Slab;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Agent;
use super::line::NameNodeLine;
use crate::identity::Membership;
use crate::reporter;

/// Between attempts to connect. It grows with the outage.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));
/// An outage is logged once it has lasted this long.
const QUIET: Duration = Duration::from_secs(3);

pub(super) struct NameNodes<'a> {
    pub agent: &'a Agent,
    addresses: watch::Sender<BTreeSet<String>>,
    /// When any of them last took a heartbeat.
    pub heard: Cell<Instant>,
}

impl<'a> NameNodes<'a> {
    pub async fn run(agent: &'a Agent) -> Infallible {
        let (addresses, mut changes) = watch::channel(BTreeSet::new());
        let namenodes = Self { agent, addresses, heard: Cell::new(Instant::now()) };
        namenodes.use_all_known();
        let (mut running, mut reporters) = (Slab::<String>::new(), FuturesUnordered::new());
        loop {
            for address in changes.borrow_and_update().clone() {
                if !running.iter().any(|(_, it)| *it == address) {
                    reporters.push(namenodes.serve(running.insert(address.clone()), address));
                }
            }
            tokio::select! {
                Some(number) = reporters.next() => drop(running.remove(number)),
                _ = changes.changed() => {}
                () = sleep(QUIET) => {
                    if namenodes.heard.get().elapsed() > QUIET {
                        namenodes.use_all_known();
                    }
                }
            }
        }
    }

    pub fn includes(&self, address: &str) -> bool {
        self.addresses.borrow().contains(address)
    }

    /// Takes a NameNode's word on the members, unless a later one is known.
    pub fn learn(&self, Members { version, addresses, .. }: Members) {
        let identity = &self.agent.node.identity;
        if addresses.is_empty() || version < identity.membership().version {
            return;
        }
        self.addresses.send_if_modified(|known| {
            let old = std::mem::replace(known, addresses.iter().cloned().collect());
            old != *known
        });
        if let Err(cause) = identity.set_membership(Membership { version, addresses }) {
            tracing::warn!("cannot record the NameNodes: {cause}");
        }
    }

    fn use_all_known(&self) {
        let learned = self.agent.node.identity.membership().addresses;
        let configured = self.agent.config.namenodes.iter().cloned();
        self.addresses.send_modify(|known| known.extend(configured.chain(learned)));
    }

    /// Reports for as long as the address is a member's. Gives `number` back.
    async fn serve(&self, number: usize, address: String) -> usize {
        let mut changes = self.addresses.subscribe();
        tokio::select! {
            never = self.keep_informed(number, &address) => match never {},
            _ = changes.wait_for(|known| !known.contains(&address)) => {}
        }
        tracing::info!("no longer reporting to {address}, which is not a member's address");
        self.stop_listening(number).await;
        number
    }

    async fn keep_informed(&self, number: usize, address: &str) -> Infallible {
        let (mut since, mut logged) = (Instant::now(), None);
        loop {
            let cause = match NameNodeLine::open(self, address).await {
                Ok(line) => {
                    let cause = tokio::select! {
                        cause = reporter::report(&line, number, MAX_REPORT_BATCH) => cause,
                        never = line.report_memory() => match never {},
                    };
                    if line.has_registered.get() {
                        tracing::debug!("stopped reporting to the NameNode at {address}: {cause}");
                        (since, logged) = (Instant::now(), None);
                    }
                    self.stop_listening(number).await;
                    cause
                }
                Err(cause) => cause,
            };
            let (is_lasting, cure) = match cause.kind {
                ErrorKind::WrongPeer => {
                    (true, "correct namenodes in the configuration; no block is deleted")
                }
                kind => (kind == ErrorKind::PermissionDenied, "still trying"),
            };
            let is_due = is_lasting || since.elapsed() > QUIET;
            if is_due && logged.replace(cause.kind) != Some(cause.kind) {
                tracing::warn!("cannot register with the NameNode at {address}: {cause}; {cure}");
            }
            sleep((since.elapsed() / 16).clamp(PAUSES.0, PAUSES.1)).await;
        }
    }

    async fn stop_listening(&self, number: usize) {
        for shard in &self.agent.shards {
            let _ = shard.ask(async move |replicas| replicas.listen(number, false)).await;
        }
    }
}
