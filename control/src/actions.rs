//! Carries out what the state asks for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringfs_core::limits::MAX_BLOCK_BYTES;
use ringfs_core::{BlockId, Error, NodeId, Result, error};
use ringfs_rpc::Call;
use ringfs_rpc::data::NodeAddress;
use tokio::time::timeout;

use crate::log::Room;
use crate::node::Node;
use crate::pipeline::Pipeline;
use crate::state::{Action, State, patience_ms};

const WARNING_GAP: Duration = Duration::from_secs(5);

impl Node {
    pub fn act(self: &Arc<Self>, pipeline: &mut Pipeline, action: Action) {
        match action {
            Action::Propose(_) if matches!(self.log.room(), Room::Exhausted(_)) => {}
            Action::Propose(command) => pipeline.enqueue(&command, None),
            Action::Recovered { file, outcome } => pipeline.recovered(file, outcome),
            Action::Fence { node, call } => self.call(node, Some(call.block), call, State::fenced),
            Action::Seal { node, call } => self.call(node, Some(call.block), call, State::sealed),
            Action::Fetch { node, call } => {
                self.call(node, Some(call.block.id), call, State::fetched)
            }
            Action::Vouch { node, call } => {
                self.call(node, Some(call.block.id), call, State::vouched)
            }
            Action::Discard { node, call } => {
                self.call(node, Some(call.block.id), call, State::discarded)
            }
            Action::Move { node, call } => self.call(node, Some(call.block.id), call, State::moved),
            Action::BalanceDisks { node, call } => {
                self.call(node, None, call, State::disks_balanced)
            }
        }
    }

    /// Calls a DataNode about a block or its disks, in the background, and tells the state.
    fn call<C: Call<Reply: Send> + Send + Sync + 'static>(
        self: &Arc<Self>,
        target: NodeAddress,
        block: Option<BlockId>,
        call: C,
        report: fn(&mut State, NodeId, &C, Result<C::Reply>),
    ) {
        let node = self.clone();
        tokio::spawn(async move {
            let outcome = node.ask(&target, block, &call).await;
            if let Err(cause) = &outcome {
                warn_rarely(&target, block, cause);
            }
            report(&mut node.pipeline().state, target.id, &call, outcome);
            node.changed.notify_one();
        });
    }

    async fn ask<C: Call + 'static>(
        &self,
        target: &NodeAddress,
        block: Option<BlockId>,
        call: &C,
    ) -> Result<C::Reply> {
        let connection = match block {
            Some(block) => self.datanodes.connection(target, block).await?,
            None => self.datanodes.any_shard(target).await?,
        };
        let patience = Duration::from_millis(patience_ms(MAX_BLOCK_BYTES));
        let outcome = timeout(patience, connection.call(call)).await;
        outcome.map_err(|_| error!(Unavailable, "{} did not answer", target.address))?
    }
}

/// One fault may fail thousands of calls.
fn warn_rarely(target: &NodeAddress, block: Option<BlockId>, cause: &Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    if last.is_none_or(|last| last.elapsed() >= WARNING_GAP) {
        *last = Some(Instant::now());
        let subject = block.map_or("its disks".into(), |block| format!("block {block}"));
        tracing::warn!("DataNode {} failed an order about {subject}: {cause}", target.address);
    }
}
