//! The calls of a client.

use std::sync::Arc;

use ringfs_core::{Result, codec};
use ringfs_rpc::name::{
    Checkpoint, List, Locate, RenewLeases, Report, ReportCorrupt, Stat, Summarize,
};
use ringfs_rpc::{Call, Header};

use super::{Link, Session, unknown_call};
use crate::log::Room;
use crate::node::Node;
use crate::state::{self, Now, Request, State};

pub struct User {
    node: Arc<Node>,
    link: Arc<Link>,
    name: String,
    /// These three are found once for all the frames of a socket read.
    now: Now,
    room: Option<Room>,
    linearized: Option<Result<()>>,
}

impl User {
    pub fn new(node: Arc<Node>, link: Arc<Link>, name: String) -> Self {
        let now = node.pipeline().now();
        Self { node, link, name, now, room: None, linearized: None }
    }

    /// Answers a call from the leader's state. One round with the followers covers every call that
    /// had arrived when it began.
    async fn query<C: Call>(
        &mut self,
        header: &Header,
        body: &[u8],
        answer: impl FnOnce(&mut State, &Self, C) -> Result<C::Reply>,
    ) -> Result<()> {
        let linearized = match &self.linearized {
            Some(outcome) => outcome.clone(),
            None => self.linearized.insert(self.node.linearize().await).clone(),
        };
        let call = codec::decode(body)?;
        let outcome = linearized.and_then(|()| answer(&mut self.node.pipeline().state, self, call));
        self.link.reply::<C>(header.id, outcome);
        Ok(())
    }

    fn mutate(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        let Some(decoded) = Request::decode(header.opcode, body) else {
            self.link.fail(header, &unknown_call(header));
            return Ok(());
        };
        let (ticket, request) = decoded?;
        let mut pipeline = self.node.pipeline();
        match self.room.get_or_insert_with(|| self.node.log.room()) {
            Room::Reserve(cause) if takes_space(&request) && pipeline.reign().is_ok() => {
                self.link.fail(header, cause);
            }
            Room::Exhausted(cause) if pipeline.reign().is_ok() => self.link.fail(header, cause),
            _ => {
                let call = state::Call { caller: self.name.clone(), ticket, request };
                pipeline.submit(call, self.link.waiter(header), self.now);
            }
        }
        Ok(())
    }
}

/// The log's reserve is for the calls that free space, or that close what is open already.
fn takes_space(request: &Request) -> bool {
    use Request::{AddBlock, Append, Concat, Create, Mkdir, Rename, SetAttributes};
    matches!(
        request,
        Mkdir(_) | Create(_) | Append(_) | AddBlock(_) | Rename(_) | Concat(_) | SetAttributes(_)
    )
}

impl Session for User {
    fn received(&mut self) {
        (self.now, self.room, self.linearized) = (self.node.pipeline().now(), None, None);
    }

    async fn handle(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        macro_rules! query {
            ($answer:expr) => {
                self.query(header, body, $answer).await
            };
        }
        match header.opcode {
            Stat::OPCODE => query!(|state, user, call: Stat| state.stat(&user.name, &call.path)),
            List::OPCODE => query!(|state, user, call: List| state.list(&user.name, &call)),
            Locate::OPCODE => {
                query!(|state, user, call: Locate| state.locate(&user.name, &call, user.now))
            }
            Summarize::OPCODE => {
                query!(|state, user, call: Summarize| state.summarize(&user.name, &call.path))
            }
            Report::OPCODE => {
                query!(|state, user, _: Report| Ok(user.node.complete(state.report(user.now))))
            }
            RenewLeases::OPCODE => query!(|state, user, call: RenewLeases| {
                state.renew(call.session, user.now);
                Ok(())
            }),
            ReportCorrupt::OPCODE => query!(|state, _, call: ReportCorrupt| {
                state.report_corrupt(&call);
                Ok(())
            }),
            Checkpoint::OPCODE => {
                let (node, waiter) = (self.node.clone(), self.link.waiter(header));
                tokio::spawn(async move { waiter.reply::<Checkpoint>(node.checkpoint().await) });
                Ok(())
            }
            _ => self.mutate(header, body),
        }
    }
}
