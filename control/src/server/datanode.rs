//! The calls of a DataNode. Every member takes them, so that a new leader knows the replicas.

use std::sync::Arc;

use ringfs_core::{NodeId, Result, codec, ensure};
use ringfs_rpc::local::MemoryReport;
use ringfs_rpc::members::ListMembers;
use ringfs_rpc::node::{BlockReport, DamageReport, Heartbeat, Register};
use ringfs_rpc::{Call, Header};

use super::{Link, Session, unknown_call};
use crate::node::Node;
use crate::state::{Now, State};

pub struct DataNode {
    node: Arc<Node>,
    link: Arc<Link>,
    id: NodeId,
    /// A report was taken ahead of the log, so the node must report afresh.
    is_ahead: bool,
}

impl DataNode {
    pub fn new(node: Arc<Node>, link: Arc<Link>, id: NodeId) -> Self {
        Self { node, link, id, is_ahead: false }
    }

    /// Older entries that are applied after a report would undo it, so they go first. With no
    /// leader to ask, the report is taken all the same, so that the node is not counted as dead.
    async fn catch_up(&mut self) {
        self.is_ahead = self.is_ahead || self.node.catch_up().await.is_err();
    }

    /// Makes the node register again, as soon as that can be done behind the log.
    async fn start_afresh(&mut self) {
        if self.is_ahead && self.node.linearize().await.is_ok() {
            self.is_ahead = false;
            self.node.registered.lock().remove(&self.id);
        }
    }

    fn register(&self, call: Register) -> Result<()> {
        let mut pipeline = self.node.pipeline();
        let now = pipeline.now();
        pipeline.state.register(self.id, call, now)?;
        self.node.registered.lock().insert(self.id, self.link.serial);
        Ok(())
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
            if self.is_ahead {
                pipeline.state.doubt_reports(self.id);
            }
            take(&mut pipeline.state, call, now)
        };
        self.link.reply::<C>(header.id, answer());
        Ok(())
    }
}

impl Session for DataNode {
    async fn handle(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        match header.opcode {
            Register::OPCODE | BlockReport::OPCODE | DamageReport::OPCODE => self.catch_up().await,
            Heartbeat::OPCODE => self.start_afresh().await,
            _ => {}
        }
        let id = self.id;
        match header.opcode {
            ListMembers::OPCODE => {
                self.link.reply::<ListMembers>(header.id, Ok(self.node.members()))
            }
            Register::OPCODE => {
                self.link.reply::<Register>(header.id, self.register(codec::decode(body)?));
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
            MemoryReport::OPCODE => {
                self.report(header, body, |state, call: MemoryReport, now| {
                    state.memory_report(id, &call, now)
                })?
            }
            _ => self.link.fail(header, &unknown_call(header)),
        }
        self.node.changed.notify_one();
        Ok(())
    }
}
