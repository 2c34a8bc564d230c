//! The calls of a DataNode. Every member takes them, so that a new leader knows the replicas.

use std::sync::Arc;

use ringfs_core::{NodeId, Result, codec};
use ringfs_rpc::members::ListMembers;
use ringfs_rpc::node::{BlockReport, DamageReport, Heartbeat, Register};
use ringfs_rpc::{Call, Header};

use super::{Link, Session, unknown_call};
use crate::node::Node;

pub struct DataNode {
    pub node: Arc<Node>,
    pub link: Arc<Link>,
    pub id: NodeId,
}

impl Session for DataNode {
    async fn handle(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        if header.opcode == ListMembers::OPCODE {
            self.link.reply::<ListMembers>(header.id, Ok(self.node.members()));
            return Ok(());
        }
        // Old entries that are applied after the node's full report would name replicas that are gone.
        if header.opcode == Register::OPCODE
            && let Err(cause) = self.node.catch_up().await
        {
            self.link.fail(header, &cause);
            return Ok(());
        }
        let mut pipeline = self.node.pipeline();
        let (now, state) = (pipeline.now(), &mut pipeline.state);
        match header.opcode {
            Register::OPCODE => {
                let outcome = state.register(self.id, codec::decode(body)?, now);
                self.link.reply::<Register>(header.id, outcome);
            }
            Heartbeat::OPCODE => {
                let outcome = state.heartbeat(self.id, codec::decode(body)?, now);
                self.link.reply::<Heartbeat>(header.id, outcome);
            }
            BlockReport::OPCODE => {
                let outcome = state.block_report(self.id, &codec::decode(body)?, now);
                self.link.reply::<BlockReport>(header.id, outcome);
            }
            DamageReport::OPCODE => {
                let outcome = state.damage_report(self.id, &codec::decode(body)?, now);
                self.link.reply::<DamageReport>(header.id, outcome);
            }
            _ => self.link.fail(header, &unknown_call(header)),
        }
        self.node.changed.notify_one();
        Ok(())
    }
}
