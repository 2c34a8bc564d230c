//! Carries out what the state asks for.

use std::sync::Arc;

use ringfs_core::{BlockId, NodeId, Result};
use ringfs_rpc::Call;
use ringfs_rpc::data::NodeAddress;

use crate::log::Room;
use crate::node::Node;
use crate::pipeline::Pipeline;
use crate::state::{Action, State};

impl Node {
    pub fn act(self: &Arc<Self>, pipeline: &mut Pipeline, action: Action) {
        match action {
            Action::Propose(_) if matches!(self.log.room(), Room::Exhausted(_)) => {}
            Action::Propose(command) => pipeline.enqueue(&command, None),
            Action::Recovered { file, outcome } => pipeline.recovered(file, outcome),
            Action::Fence { node, call } => self.call(node, call.block, call, State::fenced),
            Action::Seal { node, call } => self.call(node, call.block, call, State::sealed),
        }
    }

    /// Calls a DataNode in the background, and gives the outcome to the state.
    fn call<C: Call<Reply: Send> + Send + Sync + 'static>(
        self: &Arc<Self>,
        target: NodeAddress,
        block: BlockId,
        call: C,
        report: fn(&mut State, NodeId, &C, Result<C::Reply>),
    ) {
        let node = self.clone();
        tokio::spawn(async move {
            let outcome =
                async { node.datanodes.connection(&target, block).await?.call(&call).await };
            let outcome = outcome.await;
            report(&mut node.pipeline().state, target.id, &call, outcome);
            node.changed.notify_one();
        });
    }
}
