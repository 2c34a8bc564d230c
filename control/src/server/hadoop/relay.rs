//! Takes a call to the leader, and holds it while there is none.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ringfs_client::transport::Connection;
use ringfs_core::limits::KIB;
use ringfs_core::{ErrorKind, Result, error};
use ringfs_hadoop::ipc::{self, CallId};
use ringfs_hadoop::{Exception, exception};
use ringfs_rpc::calls;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

use super::Arrival;
use super::route::{Out, Route};
use crate::disk::archived;
use crate::node::Node;
use crate::raft::Network;
use crate::server::Link;
use crate::state::hadoop::RetryId;

/// After this long without a leader, a client that knows other NameNodes gets to try them.
const HOLD_LIMIT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// What a relayed call counts against its connection's limit, on account of its answer.
const ANSWER_WEIGHT_BYTES: usize = 16 * KIB;

calls! {
    0x0410 => Forward => Vec<u8>;
}

archived! {
    /// A client's call, with all that the leader would have seen. The reply is the client's frame.
    pub struct Forward {
        pub user: String,
        pub host: IpAddr,
        /// As the client sent it.
        pub client: Option<[u8; 16]>,
        pub retry: RetryId,
        pub protocol: String,
        pub method: String,
        pub body: Vec<u8>,
    }
}

impl Forward {
    pub(super) fn new(Arrival { call, retry, host, .. }: &Arrival) -> Self {
        Self {
            user: call.user.into(),
            host: *host,
            client: call.id.client,
            retry: *retry,
            protocol: call.protocol.into(),
            method: call.method.into(),
            body: call.body.into(),
        }
    }

    pub(super) fn arrival(&self, frame: u32) -> Arrival<'_> {
        let (Self { user, protocol, method, body, .. }, id) = (self, self.id());
        let call = ipc::Call { id, user, protocol, method, body };
        Arrival { call, retry: self.retry, host: self.host, route: Route::Relayed { id, frame } }
    }

    fn id(&self) -> CallId {
        CallId { client: self.client, number: self.retry.call }
    }
}

/// One connection to the leader, which all relayed calls share.
pub struct Relay {
    network: Network,
    leader: watch::Sender<Option<u64>>,
    connection: Mutex<Option<(u64, Connection)>>,
}

impl Relay {
    pub fn new(network: Network) -> Self {
        Self { network, leader: watch::Sender::new(None), connection: Mutex::default() }
    }

    /// Names the member that leads. It may be this one, which then dials itself for the calls that
    /// it has held.
    pub fn follow(&self, leader: Option<u64>) {
        self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader);
    }

    /// Repeating a call is safe, since the replicated state recognizes its id.
    async fn deliver(&self, call: &Forward) -> Outcome {
        let (deadline, mut changes) = (Instant::now() + HOLD_LIMIT, self.leader.subscribe());
        loop {
            let leader = *changes.borrow_and_update();
            // A leader that is frozen or cut off never fails the call, but it is replaced.
            let cause = tokio::select! {
                biased;
                outcome = self.attempt(leader, call) => match outcome {
                    Ok(frame) => return Ok(frame),
                    Err(cause) => cause,
                },
                _ = changes.changed() => continue,
            };
            if cause.kind != ErrorKind::Unavailable {
                return Err(Exception::new(exception::IO, cause.message));
            } else if Instant::now() >= deadline {
                return Err(Exception::new(exception::STANDBY, cause.message));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn attempt(&self, leader: Option<u64>, call: &Forward) -> Result<Vec<u8>> {
        let none = || error!(Unavailable, "no NameNode leads now; more than half of them must run");
        self.connect(leader.ok_or_else(none)?).await?.call(call).await
    }

    async fn connect(&self, leader: u64) -> Result<Connection> {
        let mut kept = self.connection.lock().await;
        match &*kept {
            Some((member, open)) if *member == leader && !open.is_closed() => Ok(open.clone()),
            _ => Ok(kept.insert((leader, self.network.dial(leader).await?)).1.clone()),
        }
    }
}

type Outcome = super::Outcome<Vec<u8>>;

/// Relays a call that arrived on `link`, and answers it there.
pub fn start(node: Arc<Node>, call: Forward, link: &Arc<Link>) {
    let held = link.hold(call.body.len() + ANSWER_WEIGHT_BYTES);
    tokio::spawn(async move {
        match node.relay.deliver(&call).await {
            Ok(frame) => held.link().send_raw(|out| out.extend(frame)),
            Err(refusal) => {
                Out { link: held.link(), route: Route::Direct(call.id()) }.fail(&refusal);
            }
        }
    });
}
