//! The calls of a DataNode. Every member takes them, so that a new leader knows the replicas.

use std::sync::Arc;

use ringfs_core::{NodeId, Result, codec, ensure};
use ringfs_rpc::members::ListMembers;
use ringfs_rpc::node::{BlockReport, DamageReport, Heartbeat, Register};
use ringfs_rpc::{Call, Header};

use super::{Link, Session, unknown_call};
use crate::node::Node;
use crate::state::{Now, State};

pub struct DataNode {
    pub node: Arc<Node>,
    pub link: Arc<Link>,
    pub id: NodeId,
}

impl DataNode {
    async fn register(&self, call: Register) -> Result<<Register as Call>::Reply> {
        // Old entries that are applied after the node's report would name replicas that are gone.
        self.node.catch_up().await?;
        let mut pipeline = self.node.pipeline();
        let now = pipeline.now();
        let reply = pipeline.state.register(self.id, call, now)?;
        self.node.registered.lock().insert(self.id, self.link.serial);
        Ok(reply)
    }

    /// Takes a report, unless it is a late one from a connection that the node has replaced.
    fn report<C: Call>(
        &self,
        header: &Header,
        body: &[u8],
        take: impl FnOnce(&mut State, C, Now) -> Result<C::Reply>,
    ) -> Result<()> {
        let call = codec::decode(body)?;
        let answer = || {
            let is_current = self.node.registered.lock().get(&self.id) == Some(&self.link.serial);
            ensure!(is_current, Unavailable, "DataNode {} must register first", self.id);
            let mut pipeline = self.node.pipeline();
            let now = pipeline.now();
            take(&mut pipeline.state, call, now)
        };
        self.link.reply::<C>(header.id, answer());
        Ok(())
    }
}

impl Session for DataNode {
    async fn handle(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        let id = self.id;
        match header.opcode {
            ListMembers::OPCODE => {
                self.link.reply::<ListMembers>(header.id, Ok(self.node.members()))
            }
            Register::OPCODE => {
                self.link.reply::<Register>(header.id, self.register(codec::decode(body)?).await);
            }
            Heartbeat::OPCODE => self.report(header, body, |state, call: Heartbeat, now| {
                state.heartbeat(id, call, now)
            })?,
            BlockReport::OPCODE => self.report(header, body, |state, call: BlockReport, now| {
                state.block_report(id, &call, now)
            })?,
            DamageReport::OPCODE => {
                self.report(header, body, |state, call: DamageReport, now| {
                    state.damage_report(id, &call, now)
                })?
            }
            _ => self.link.fail(header, &unknown_call(header)),
        }
        self.node.changed.notify_one();
        Ok(())
    }
}
