//! Hadoop's IPC, as an adapter onto the state's queries and the pipeline's mutations.
//!
//! Stock clients neither follow a redirect nor retry. A call that this member cannot answer is
//! therefore relayed to the leader, whose adapter takes it as if the client had sent it there.

mod changes;
mod cluster;
mod files;
mod lacking;
mod queries;
mod relay;
mod roles;
mod route;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ringfs_core::config::check_label;
use ringfs_core::limits::{KIB, MAX_BODY_BYTES};
use ringfs_core::{Result, codec, error};
use ringfs_hadoop::common::pool_id;
use ringfs_hadoop::namenode::{Change, Query, Request};
use ringfs_hadoop::{exception, ipc};
use ringfs_rpc::Header;
use ringfs_server::net::HANDSHAKE_TIMEOUT;
use tokio::time::{Instant, sleep, timeout_at};

pub use self::changes::Pending;
use self::queries::{Answerer, Asking};
pub use self::relay::Forward;
use self::route::{Out, Route};
use super::{Frames, Gate, Link};
use crate::node::Node;
use crate::state::Caller;
use crate::state::hadoop::{self, RetryId};

/// A call must still fit in a native frame when it is relayed.
const MAX_FRAME_BYTES: usize = MAX_BODY_BYTES - 4 * KIB;
/// How often a query looks whether the DataNodes of a restarted NameNode have registered.
const WARM_UP_POLL: Duration = Duration::from_millis(20);

type Outcome<T = ()> = Result<T, ringfs_hadoop::Exception>;

/// Serves a connection that opened with Hadoop's preamble.
pub(super) async fn serve(frames: &mut Frames<'_>, node: Arc<Node>, link: Arc<Link>) -> Result<()> {
    let (mut server, mut greeting) = (ipc::Server::new(MAX_FRAME_BYTES), Vec::new());
    let mut adapter = Adapter::new(node, link.clone());
    let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
    loop {
        let next = server.next(&mut frames.inbox, &mut greeting);
        if !greeting.is_empty() {
            link.send_raw(|out| out.append(&mut greeting));
        }
        if let Some(call) = next? {
            link.ready().await;
            let (route, retry) = (Route::Direct(call.id), retry_id(call.id));
            adapter.handle(&Arrival { call, retry, host: link.host(), route }).await;
            continue;
        }
        if server.is_established() {
            frames.fill().await?;
        } else {
            let filled = timeout_at(deadline, frames.fill()).await;
            filled
                .map_err(|_| error!(Unavailable, "the caller did not name its user in time"))??;
        }
        adapter.received();
    }
}

/// A call without a client id gets one, since the relay may repeat it.
fn retry_id(id: ipc::CallId) -> RetryId {
    let client = id.client.unwrap_or_else(|| fastrand::u128(..).to_le_bytes());
    RetryId { client, call: id.number }
}

/// A call, whether its client or another member brought it.
struct Arrival<'a> {
    call: ipc::Call<'a>,
    retry: RetryId,
    /// Of the client.
    host: IpAddr,
    route: Route,
}

pub struct Adapter {
    node: Arc<Node>,
    link: Arc<Link>,
    gate: Gate,
    pool: Arc<str>,
}

impl Adapter {
    pub fn new(node: Arc<Node>, link: Arc<Link>) -> Self {
        let pool = pool_id(node.identity.cluster).into();
        Self { gate: Gate::new(node.clone()), node, link, pool }
    }

    pub fn received(&mut self) {
        self.gate.received();
    }

    /// Takes a call from the member that its client has dialled.
    pub async fn relayed(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        let forward: Forward = codec::decode(body)?;
        self.handle(&forward.arrival(header.id)).await;
        Ok(())
    }

    async fn handle(&mut self, arrival: &Arrival<'_>) {
        let outcome = match Request::parse(&arrival.call) {
            Ok(Request::Query(query)) => self.ask(arrival, &query).await,
            Ok(Request::Lacking(query)) => {
                let user = arrival.call.user;
                self.query(Answerer::Any, user, arrival, |asking| asking.lacking(&query)).await
            }
            Ok(Request::Role(call)) => self.role(arrival, call).await,
            Ok(Request::Change(change)) => self.change(arrival, change).await,
            Ok(Request::Fixed(fixed)) => lacking::fixed(&fixed, self.out(arrival)),
            Err(refusal) => Err(refusal),
        };
        match outcome {
            Ok(()) => {}
            Err(refusal) if refusal.is_temporary() && self.may_relay(arrival) => {
                relay::start(self.node.clone(), Forward::new(arrival), &self.link);
            }
            Err(refusal) => self.out(arrival).fail(&refusal),
        }
    }

    /// A call is relayed by one member only, which tries until it finds the leader.
    fn may_relay(&self, arrival: &Arrival) -> bool {
        matches!(arrival.route, Route::Direct(_)) && !self.node.is_sole()
    }

    fn out(&self, arrival: &Arrival) -> Out<'_> {
        Out { link: &self.link, route: arrival.route }
    }

    async fn ask(&mut self, arrival: &Arrival<'_>, query: &Query) -> Outcome {
        let user = match query {
            Query::Groups(asked) => &asked.user,
            _ => arrival.call.user,
        };
        // Both this member and the leader look up the groups of this member's clients.
        if matches!(query, Query::RefreshGroups(_)) {
            self.query(Answerer::Any, user, arrival, |asking| asking.refresh_groups()).await?;
        }
        self.query(Answerer::of(query), user, arrival, |asking| asking.answer(query)).await?;
        if matches!(query, Query::Save(_)) {
            self.checkpoint(arrival.route);
        }
        Ok(())
    }

    /// Runs `answer` with the rights of `user`, once the state has every acknowledged change.
    async fn query(
        &mut self,
        answerer: Answerer,
        user: &str,
        arrival: &Arrival<'_>,
        answer: impl Fn(&mut Asking) -> Outcome,
    ) -> Outcome {
        check_label("user name", user)?;
        loop {
            match answerer {
                Answerer::Any => self.gate.linearize().await?,
                Answerer::Leader => self.gate.confirm_lead().await?,
            }
            let caller = self.gate.caller(user).await;
            let outcome = answer(&mut Asking {
                state: &mut self.node.pipeline().state,
                groups: &self.node.groups,
                caller: &caller,
                host: arrival.host,
                now: self.gate.now(),
                pool: &self.pool,
                out: self.out(arrival),
            });
            match outcome {
                Err(early) if early.class == exception::RETRIABLE => sleep(WARM_UP_POLL).await,
                outcome => return outcome,
            }
            self.gate.received();
        }
    }

    fn checkpoint(&self, route: Route) {
        let (node, held) = (self.node.clone(), self.link.hold(0));
        tokio::spawn(async move {
            let out = Out { link: held.link(), route };
            match node.checkpoint().await {
                Ok(()) => out.empty(),
                Err(cause) => out.fail(&cause.into()),
            }
        });
    }

    async fn change(&mut self, arrival: &Arrival<'_>, change: Change) -> Outcome {
        self.node.pipeline().reign()?;
        let Arrival { call, retry, host, route } = *arrival;
        let Some((client, request, form)) = changes::translate(change)? else {
            return self
                .query(Answerer::Any, call.user, arrival, |asking| asking.safe_mode())
                .await;
        };
        let caller = Caller::clone(&*self.gate.caller(call.user).await);
        let again = self.may_relay(arrival).then(|| (self.node.clone(), Forward::new(arrival)));
        let pending = Pending { host, route, form, pool: self.pool.clone(), again };
        let waiter = self.link.hadoop_waiter(pending, call.body.len());
        self.gate.submit(hadoop::Call { client, retry: Some(retry), request }.by(caller), waiter);
        Ok(())
    }
}
