//! Takes a call to the leader, and holds it while there is none.

use std::sync::Arc;
use std::time::Duration;

use ringfs_client::transport::Connection;
use ringfs_core::{Error, ErrorKind, Result, error};
use ringfs_rpc::Call;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};

use crate::log::Member;
use crate::raft::Network;

/// Between attempts on one leader.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Between looks at the clock, while there is no leader.
const VACANCY_PAUSE: Duration = Duration::from_millis(200);

/// How long a call is held.
#[derive(Clone, Copy)]
pub struct Patience {
    /// From its first failure.
    pub limit: Duration,
    /// From when this member last reached a quorum.
    pub cut_off: Duration,
}

impl Patience {
    /// A native client tries other members, and then tries again.
    pub const NATIVE: Self = Self { limit: Duration::from_secs(3), cut_off: Duration::ZERO };
    /// A stock client that knows one NameNode never tries again.
    pub const HADOOP: Self =
        Self { limit: Duration::from_secs(30), cut_off: Duration::from_secs(2) };
}

/// A leader, and the connection that all calls to it share.
struct Route {
    leader: Member,
    connection: Mutex<Option<Connection>>,
}

pub struct Relay {
    network: Network,
    route: watch::Sender<Option<Arc<Route>>>,
    cut_off_since: parking_lot::Mutex<Option<Instant>>,
}

impl Relay {
    pub fn new(network: Network) -> Self {
        Self { network, route: watch::Sender::new(None), cut_off_since: Default::default() }
    }

    /// Names the member that leads. It may be this one, which then dials itself for the calls that
    /// it has held.
    pub fn follow(&self, leader: Option<Member>, has_quorum: bool) {
        let mut since = self.cut_off_since.lock();
        *since = (!has_quorum && leader.is_none()).then(|| since.unwrap_or_else(Instant::now));
        self.route.send_if_modified(|route| {
            let is_new = route.as_ref().map(|route| &route.leader) != leader.as_ref();
            if is_new {
                *route = leader.map(|leader| Arc::new(Route { leader, connection: None.into() }));
            }
            is_new
        });
    }

    pub fn leader(&self) -> Option<Member> {
        self.route.borrow().as_ref().map(|route| route.leader.clone())
    }

    /// Gives up on `work` when the leader changes. One that is frozen or cut off fails no call.
    pub async fn under_one_leader<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut changes = self.route.subscribe();
        tokio::select! {
            biased;
            outcome = work => outcome,
            _ = changes.changed() => Err(error!(NotLeader, "the leading NameNode has changed")),
        }
    }

    /// Makes one attempt.
    pub async fn ask<C: Call + 'static>(&self, call: &C) -> Result<C::Reply> {
        let route = self.route.borrow().clone().ok_or_else(no_leader)?;
        self.under_one_leader(async { self.connect(&route).await?.call(call).await }).await
    }

    /// Repeats a call until a leader answers it, so it must be safe to repeat.
    pub async fn deliver<C: Call + 'static>(
        &self,
        call: &C,
        patience: Patience,
    ) -> Result<C::Reply> {
        let (mut changes, mut first_failure) = (self.route.subscribe(), None);
        loop {
            let has_leader = changes.borrow_and_update().is_some();
            let cause = match self.ask(call).await {
                Err(cause)
                    if matches!(cause.kind, ErrorKind::Unavailable | ErrorKind::NotLeader) =>
                {
                    cause
                }
                outcome => return outcome,
            };
            if self.cut_off_since.lock().is_some_and(|since| since.elapsed() >= patience.cut_off) {
                return Err(no_leader());
            } else if first_failure.get_or_insert_with(Instant::now).elapsed() >= patience.limit {
                return Err(cause);
            }
            let pause = if has_leader { RETRY_PAUSE } else { VACANCY_PAUSE };
            let _ = timeout(pause, changes.changed()).await;
        }
    }

    async fn connect(&self, route: &Route) -> Result<Connection> {
        let mut kept = route.connection.lock().await;
        match &*kept {
            Some(open) if !open.is_closed() => Ok(open.clone()),
            _ => Ok(kept.insert(self.network.dial(&route.leader).await?).clone()),
        }
    }
}

pub fn no_leader() -> Error {
    error!(NotLeader, "no NameNode leads now; more than half of them must run")
}
