//! The calls of a client. Any member answers those that only read the namespace, and forwards the
//! rest to the leader.

use std::net::IpAddr;
use std::sync::Arc;

use ringfs_core::{ErrorKind, Result, codec};
use ringfs_rpc::members::{AddMember, Failover, ListMembers, RemoveMember};
use ringfs_rpc::name::{Checkpoint, List, Locate, RenewLeases, ReportCorrupt, Stat, Summarize};
use ringfs_rpc::policy::GetPolicy;
use ringfs_rpc::{Call, Header, Kind, calls};

use super::{Gate, Link, Session, admin, unknown_call};
use crate::disk::archived;
use crate::node::Node;
use crate::raft::messages::Govern;
use crate::relay::Patience;
use crate::state::{Call as Mutation, Caller, Now, Request, State};

calls! {
    0x0411 => Forwarded => Vec<u8>;
}

archived! {
    /// A client's call, with all that the leader would have seen. The reply is the client's frame.
    pub struct Forwarded {
        pub user: String,
        pub host: IpAddr,
        pub opcode: u16,
        pub id: u32,
        pub body: Vec<u8>,
    }
}

pub struct User {
    pub(super) node: Arc<Node>,
    pub(super) link: Arc<Link>,
    pub(super) name: String,
    pub(super) gate: Gate,
}

impl User {
    pub fn new(node: Arc<Node>, link: Arc<Link>, name: String) -> Self {
        Self { gate: Gate::new(node.clone()), node, link, name }
    }

    /// Takes a call from the member that its client has dialled, which has this session's link.
    pub async fn relayed(&mut self, frame: u32, call: Forwarded) {
        let Forwarded { user, host, opcode, id, body } = call;
        let header = Header { kind: Kind::Request, opcode, id, body_len: body.len(), bulk_len: 0 };
        let nested = self.link.nested(host, frame, body.len());
        let link = std::mem::replace(&mut self.link, nested);
        self.name = user;
        if let Err(cause) = self.handle(&header, &body).await {
            self.link.fail(&header, &cause);
        }
        self.link = link;
    }

    /// A call is forwarded by one member only, which tries until it finds the leader.
    fn forward(&self, header: &Header, body: &[u8]) {
        if self.link.is_nested() {
            return self.link.fail(header, &self.node.pipeline().not_leader());
        }
        let (node, header @ Header { opcode, id, .. }) = (self.node.clone(), *header);
        let (user, host) = (self.name.clone(), self.link.host());
        let call = Forwarded { user, host, opcode, id, body: body.into() };
        self.link.relay(
            body.len(),
            async move { node.relay.deliver(&call, Patience::NATIVE).await },
            move |link, cause| link.fail(&header, &cause),
        );
    }

    /// Answers a call from this member's state, if that has every acknowledged change.
    async fn read<C: Call>(
        &mut self,
        header: &Header,
        body: &[u8],
        answer: impl FnOnce(&mut State, &Caller, Now, C) -> Result<C::Reply>,
    ) -> Result<()> {
        let (call, caller) = (codec::decode(body)?, self.gate.caller(&self.name).await);
        if self.gate.linearize().await.is_err() {
            self.forward(header, body);
            return Ok(());
        }
        let outcome = answer(&mut self.node.pipeline().state, &caller, self.gate.now(), call);
        match outcome {
            Err(unsure) if unsure.kind == ErrorKind::NotLeader => self.forward(header, body),
            outcome => self.link.reply::<C>(header.id, outcome),
        }
        Ok(())
    }

    /// Answers a call from the leader's state.
    pub(super) async fn query<C: Call>(
        &mut self,
        header: &Header,
        body: &[u8],
        answer: impl FnOnce(&mut State, &Caller, Now, C) -> Result<C::Reply>,
    ) -> Result<()> {
        if self.gate.confirm_lead().await.is_err() {
            self.forward(header, body);
            return Ok(());
        }
        self.read(header, body, answer).await
    }

    /// Answers a slow call on the leader, while the connection goes on.
    pub(super) async fn later<C: Call, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        &mut self,
        header: &Header,
        body: &[u8],
        answer: impl FnOnce(Arc<Node>, Arc<Caller>, C) -> F,
    ) -> Result<()> {
        if self.gate.confirm_lead().await.is_err() {
            self.forward(header, body);
            return Ok(());
        }
        self.spawn(header, body, answer).await
    }

    /// Answers a slow call on this member.
    async fn spawn<C: Call, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        &mut self,
        header: &Header,
        body: &[u8],
        answer: impl FnOnce(Arc<Node>, Arc<Caller>, C) -> F,
    ) -> Result<()> {
        let caller = self.gate.caller(&self.name).await;
        self.link.later::<C>(header, answer(self.node.clone(), caller, codec::decode(body)?));
        Ok(())
    }

    pub(super) async fn mutate(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        let Some(decoded) = Request::decode(header.opcode, body) else {
            self.link.fail(header, &unknown_call(header));
            return Ok(());
        };
        let (ticket, request) = decoded?;
        let caller = Caller::clone(&*self.gate.caller(&self.name).await);
        self.gate.submit(Mutation { caller, ticket, request }, self.link.waiter(header));
        Ok(())
    }
}

impl Session for User {
    fn received(&mut self) {
        self.gate.received();
    }

    async fn handle(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        macro_rules! answer {
            ($how:ident, $answer:expr) => {
                self.$how(header, body, $answer).await
            };
        }
        match header.opcode {
            Stat::OPCODE => answer!(read, |state, who, _, call: Stat| state.stat(who, &call.path)),
            List::OPCODE => answer!(read, |state, who, _, call: List| state.list(who, &call)),
            Locate::OPCODE => {
                answer!(read, |state, who, now, call: Locate| state.locate_surely(who, &call, now))
            }
            Summarize::OPCODE => {
                answer!(read, |state, who, _, call: Summarize| state.summarize(who, &call.path))
            }
            GetPolicy::OPCODE => {
                answer!(read, |state, who, _, call: GetPolicy| state.policy(who, &call.path))
            }
            ListMembers::OPCODE => {
                self.link.reply::<ListMembers>(header.id, Ok(self.node.members()));
                Ok(())
            }
            Checkpoint::OPCODE => {
                answer!(spawn, |node, _, _: Checkpoint| async move { node.checkpoint().await })
            }
            Failover::OPCODE => answer!(spawn, failover),
            AddMember::OPCODE => answer!(spawn, add_member),
            RemoveMember::OPCODE => answer!(spawn, remove_member),
            _ if !self.node.leads() => {
                self.forward(header, body);
                Ok(())
            }
            RenewLeases::OPCODE => answer!(query, |state, _, now, call: RenewLeases| {
                state.renew(call.session, now);
                Ok(state.advice(call.session, now))
            }),
            ReportCorrupt::OPCODE => answer!(query, |state, _, _, call: ReportCorrupt| {
                state.report_corrupt(&call);
                Ok(())
            }),
            _ => admin::handle(self, header, body).await,
        }
    }
}

async fn check_superuser(node: &Node, caller: &Caller) -> Result<()> {
    node.catch_up().await?;
    node.pipeline().state.check_superuser(caller)
}

async fn failover(node: Arc<Node>, caller: Arc<Caller>, call: Failover) -> Result<String> {
    check_superuser(&node, &caller).await?;
    node.hand_over(call.to.as_deref()).await
}

async fn add_member(node: Arc<Node>, caller: Arc<Caller>, call: AddMember) -> Result<()> {
    check_superuser(&node, &caller).await?;
    node.relay.deliver(&Govern::Add(call.address), Patience::NATIVE).await.map(drop)
}

async fn remove_member(node: Arc<Node>, caller: Arc<Caller>, call: RemoveMember) -> Result<()> {
    check_superuser(&node, &caller).await?;
    let id = node.pipeline().progress().members.at(&call.address)?.id;
    node.relay.deliver(&Govern::Remove(id), Patience::NATIVE).await.map(drop)
}
