//! Asks every NameNode who leads, over connections that no call holds up.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ringfs_core::{Error, ErrorKind, Result};
use ringfs_rpc::members::{ListMembers, Members};

use super::Plan;
use super::choice::{Standing, Want};
use crate::transport::Connection;

/// A member that leaves a question open for this long counts as absent.
const ABSENCE: Duration = Duration::from_millis(400);
/// A question is then put anew, since TCP is slow to notice that a link has healed.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(2);
/// Bounds what answers can make this client dial.
const MOST_MEMBERS: usize = 32;

type Answer = Result<(Connection, Members)>;

pub(super) struct Survey<'a> {
    plan: &'a Plan,
    members: Vec<Member>,
    questions: FuturesUnordered<BoxFuture<'a, (usize, Option<Answer>)>>,
}

#[derive(Default)]
struct Member {
    address: String,
    /// Idle, and known to work.
    connection: Option<Connection>,
    last: Option<Result<Members>>,
    is_asked: bool,
    /// The rounds that have passed without an answer.
    overdue: Duration,
}

impl Member {
    fn standing(&self) -> Standing<'_> {
        match &self.last {
            Some(Ok(view)) if self.connection.is_some() => Standing::Answered(view),
            Some(Err(_)) => Standing::Absent,
            _ if self.overdue >= ABSENCE => Standing::Absent,
            last => Standing::Asked(last.iter().flatten().next()),
        }
    }
}

impl<'a> Survey<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, members: Vec::new(), questions: FuturesUnordered::new() }
    }

    /// Asks the member at `address` from now on.
    pub fn add(&mut self, address: &str) {
        let is_allowed = self.plan.seeds.iter().any(|seed| seed == address)
            || (self.plan.want != Want::Seed && self.members.len() < MOST_MEMBERS);
        if is_allowed && self.position(address).is_none() {
            self.members.push(Member { address: address.into(), ..Member::default() });
            self.ask(self.members.len() - 1);
        }
    }

    /// Starts a round, after one that took `period`.
    pub fn repeat(&mut self, period: Duration) {
        for at in 0..self.members.len() {
            if self.members[at].is_asked {
                self.members[at].overdue += period;
            } else {
                self.ask(at);
            }
        }
    }

    fn ask(&mut self, at: usize) {
        let (member, hello) = (&mut self.members[at], &self.plan.hello);
        let (address, connection) = (member.address.clone(), member.connection.take());
        member.is_asked = true;
        let question = async move {
            let connection = match connection {
                Some(connection) => connection,
                None => Connection::connect(&address, hello).await?,
            };
            let view = connection.call(&ListMembers).await?;
            Ok((connection, view))
        };
        let timed = tokio::time::timeout(QUESTION_TIMEOUT, question);
        self.questions.push(timed.map(move |answer| (at, answer.ok())).boxed());
    }

    /// Takes in the next answer. It waits for ever if no question is open, and may be dropped.
    pub async fn hear(&mut self) {
        let Some((at, answer)) = self.questions.next().await else {
            return std::future::pending().await;
        };
        let member = &mut self.members[at];
        member.is_asked = false;
        let Some(answer) = answer else { return };
        member.overdue = Duration::ZERO;
        match answer {
            Ok((connection, view)) => {
                (member.connection, member.last) = (Some(connection), Some(Ok(view.clone())));
                view.addresses.iter().chain(&view.leader).for_each(|address| self.add(address));
            }
            Err(failure) => member.last = Some(Err(failure)),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.questions.is_empty()
    }

    /// A connection that would serve better than `current`.
    pub fn better_than(&mut self, current: &Connection) -> Option<Connection> {
        let standings: Vec<_> = self.members.iter().map(Member::standing).collect();
        let current = self.position(current.address()).filter(|_| !current.is_closed());
        let best = self.plan.want.choose(&standings, current)?;
        self.members[best].connection.take()
    }

    /// How long the member at `address` has answered nothing.
    pub fn overdue(&self, address: &str) -> Duration {
        self.position(address).map_or(Duration::ZERO, |at| self.members[at].overdue)
    }

    /// The latest list of members that any of them gave.
    pub fn addresses(&self) -> Option<&[String]> {
        let views = self.members.iter().flat_map(|member| member.last.iter().flatten());
        views.max_by_key(|view| view.version).map(|view| &*view.addresses)
    }

    /// Why waiting is useless, if every member turns this client away.
    pub fn refusal(&self) -> Option<Error> {
        let refusals = self.members.iter().map(|member| {
            member.last.as_ref()?.as_ref().err().filter(|it| it.kind == ErrorKind::WrongPeer)
        });
        refusals.reduce(Option::and)?.cloned()
    }

    fn position(&self, address: &str) -> Option<usize> {
        self.members.iter().position(|member| member.address == address)
    }
}
