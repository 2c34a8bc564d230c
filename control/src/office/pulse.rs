//! The thread that tells every other member that this one lives, and whether it leads.
//!
//! It has its own connections, so that neither load, entries nor syncs delay a pulse.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use foldhash::HashMap;
use ringfs_client::transport::Connection;
use ringfs_core::{Result, error};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::Post;
use crate::log::{EntryId, Member};
use crate::raft::Network;
use crate::raft::messages::Pulse;

const PERIOD: Duration = Duration::from_millis(50);
/// After this long without an answer, a connection is replaced.
const TIMEOUT: Duration = Duration::from_secs(1);
/// A leader whose serving thread is stuck for this long lets the others elect.
const STUCK: Duration = Duration::from_secs(3);
/// A removed member is led for this much longer, so that the calls that it relays are answered.
const FAREWELL: Duration = Duration::from_secs(1);

/// What to send, and to whom.
#[derive(Clone, PartialEq)]
pub struct Beacon {
    pub pulse: Pulse,
    pub peers: Arc<[Member]>,
}

/// The thread ends when the sender of `beacon` is dropped.
pub fn spawn(network: Network, post: Arc<Post>, mut beacon: watch::Receiver<Beacon>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let run = async move {
        let mut tasks = HashMap::<u64, (String, AbortHandle)>::default();
        while beacon.changed().await.is_ok() {
            let peers = beacon.borrow_and_update().peers.clone();
            let is_kept = |id: u64, address: &String| {
                peers.iter().any(|peer| (peer.id, &peer.address) == (id, address))
            };
            for (_, (_, task)) in tasks.extract_if(|id, (address, _)| !is_kept(*id, address)) {
                tokio::spawn(async move {
                    sleep(FAREWELL).await;
                    task.abort();
                });
            }
            for peer in peers.iter() {
                tasks.entry(peer.id).or_insert_with(|| {
                    let task = beat(network.clone(), post.clone(), peer.clone(), beacon.clone());
                    (peer.address.clone(), tokio::spawn(task).abort_handle())
                });
            }
        }
    };
    thread::Builder::new().name("pulse".into()).spawn(move || runtime.block_on(run))?;
    Ok(())
}

async fn beat(
    network: Network,
    post: Arc<Post>,
    peer: Member,
    mut beacon: watch::Receiver<Beacon>,
) {
    // A connection that has timed out stays open until the next one works, since the peer takes
    // its end for the end of this process.
    let (mut connection, mut failure) = (None, None);
    loop {
        let mut pulse = beacon.borrow_and_update().pulse.clone();
        pulse.leads.take_if(|_| post.reviewed.lock().elapsed() > STUCK);
        let usable = connection.clone().filter(|_| failure.is_none());
        let outcome = timeout(TIMEOUT, send(&network, &peer, usable, &pulse)).await;
        if let Ok(Err(_)) = outcome {
            post.lookout.lock().lose(peer.id);
        }
        let address = &peer.address;
        match outcome.unwrap_or_else(|_| Err(error!(Unavailable, "it does not answer"))) {
            Ok((used, absent_from)) => {
                connection = Some(used);
                post.lookout.lock().hear(peer.id);
                post.note_absence(absent_from);
                if failure.take().is_some() {
                    tracing::info!("NameNode {address} can be reached");
                    network.reconnect(peer.id);
                }
            }
            Err(cause) if failure.replace(cause.kind) != Some(cause.kind) => {
                tracing::warn!("NameNode {address} cannot be reached: {cause}");
            }
            Err(_) => {}
        }
        if let Ok(Err(_stopped)) = timeout(PERIOD, beacon.changed()).await {
            return;
        }
    }
}

async fn send(
    network: &Network,
    peer: &Member,
    connection: Option<Connection>,
    pulse: &Pulse,
) -> Result<(Connection, Option<EntryId>)> {
    let connection = match connection {
        Some(connection) => connection,
        None => network.dial(peer).await?,
    };
    let absent_from = connection.call(pulse).await?;
    Ok((connection, absent_from))
}
