//! The calls of a client.

use std::sync::Arc;

use ringfs_core::{Result, codec};
use ringfs_rpc::name::{
    Checkpoint, List, Locate, RenewLeases, Report, ReportCorrupt, Stat, Summarize,
};
use ringfs_rpc::{Call, Header};

use super::{Gate, Link, Session, unknown_call};
use crate::node::Node;
use crate::state::{Call as Mutation, Caller, Now, Request, State};

pub struct User {
    node: Arc<Node>,
    link: Arc<Link>,
    name: String,
    gate: Gate,
}

impl User {
    pub fn new(node: Arc<Node>, link: Arc<Link>, name: String) -> Self {
        Self { gate: Gate::new(node.clone()), node, link, name }
    }

    /// Answers a call from the leader's state.
    async fn query<C: Call>(
        &mut self,
        header: &Header,
        body: &[u8],
        answer: impl FnOnce(&mut State, &Caller, Now, C) -> Result<C::Reply>,
    ) -> Result<()> {
        let caller = self.gate.caller(&self.name).await;
        let linearized = self.gate.linearize().await;
        let (call, now) = (codec::decode(body)?, self.gate.now());
        let outcome =
            linearized.and_then(|()| answer(&mut self.node.pipeline().state, &caller, now, call));
        self.link.reply::<C>(header.id, outcome);
        Ok(())
    }

    async fn mutate(&mut self, header: &Header, body: &[u8]) -> Result<()> {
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
        macro_rules! query {
            ($answer:expr) => {
                self.query(header, body, $answer).await
            };
        }
        match header.opcode {
            Stat::OPCODE => query!(|state, caller, _, call: Stat| state.stat(caller, &call.path)),
            List::OPCODE => query!(|state, caller, _, call: List| state.list(caller, &call)),
            Locate::OPCODE => {
                query!(|state, caller, now, call: Locate| state.locate(caller, &call, now))
            }
            Summarize::OPCODE => {
                query!(|state, caller, _, call: Summarize| state.summarize(caller, &call.path))
            }
            Report::OPCODE => {
                let node = self.node.clone();
                query!(|state, _, now, _: Report| Ok(node.complete(state.report(now))))
            }
            RenewLeases::OPCODE => query!(|state, _, now, call: RenewLeases| {
                state.renew(call.session, now);
                Ok(())
            }),
            ReportCorrupt::OPCODE => query!(|state, _, _, call: ReportCorrupt| {
                state.report_corrupt(&call);
                Ok(())
            }),
            Checkpoint::OPCODE => {
                let (node, held) = (self.node.clone(), self.link.hold(body.len()));
                let id = header.id;
                tokio::spawn(async move {
                    let outcome = node.checkpoint().await;
                    held.link().reply::<Checkpoint>(id, outcome);
                });
                Ok(())
            }
            _ => self.mutate(header, body).await,
        }
    }
}
