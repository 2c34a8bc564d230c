//! What a client's call passes on its way to the state, whichever protocol brought it.

use std::sync::Arc;

use ringfs_core::{Error, ErrorKind, Result};

use super::Waiter;
use crate::log::Room;
use crate::node::Node;
use crate::state::{Call, Caller, Now};

/// Finds each of its facts once for all the calls of a socket read.
pub struct Gate {
    node: Arc<Node>,
    now: Now,
    room: Option<Room>,
    linearized: Option<Result<()>>,
    confirmed: Option<Result<()>>,
    caller: Option<Arc<Caller>>,
}

impl Gate {
    pub fn new(node: Arc<Node>) -> Self {
        let now = node.pipeline().now();
        Self { node, now, room: None, linearized: None, confirmed: None, caller: None }
    }

    /// More bytes were read from the socket.
    pub fn received(&mut self) {
        self.now = self.node.pipeline().now();
        (self.room, self.linearized, self.confirmed, self.caller) = Default::default();
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub async fn caller(&mut self, user: &str) -> Arc<Caller> {
        match &self.caller {
            Some(caller) if caller.user() == user => caller.clone(),
            _ => self.caller.insert(self.node.groups.caller(user).await).clone(),
        }
    }

    /// Lets a query read the state, on any member. One round with the others covers every call that
    /// had arrived when it began.
    pub async fn linearize(&mut self) -> Result<()> {
        match &self.linearized {
            Some(outcome) => outcome.clone(),
            None => self.linearized.insert(self.node.linearize().await).clone(),
        }
    }

    /// As [`linearize`](Self::linearize), but only on the leader.
    pub async fn confirm_lead(&mut self) -> Result<()> {
        self.node.pipeline().reign()?;
        if let Some(outcome) = &self.confirmed {
            return outcome.clone();
        }
        let outcome = self.confirmed.insert(self.node.confirm_lead().await).clone();
        if outcome.is_ok() {
            self.linearized = Some(Ok(()));
        }
        outcome
    }

    /// Hands a mutation to the pipeline, if the log has room for it.
    pub fn submit(&mut self, call: Call, waiter: Waiter) {
        let mut pipeline = self.node.pipeline();
        let refusal = match self.room.get_or_insert_with(|| self.node.log.room()) {
            Room::Reserve(cause) if call.request.takes_space() => cause,
            Room::Exhausted(cause) => cause,
            _ => return pipeline.submit(call, waiter, self.now),
        };
        let reign = pipeline.reign();
        drop(pipeline);
        // If a member with room is about to take over, the call is worth repeating.
        let kind = if self.node.relief().is_some() { ErrorKind::NotLeader } else { refusal.kind };
        waiter.answer(reign.and(Err(Error { kind, ..refusal.clone() })));
    }
}
