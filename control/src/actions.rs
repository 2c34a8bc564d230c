//! Carries out what the state asks for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringfs_core::limits::MAX_BLOCK_BYTES;
use ringfs_core::{BlockId, Error, NodeId, Result, Stamp, error};
use ringfs_rpc::Call;
use ringfs_rpc::data::{NodeAddress, Read};
use tokio::time::{sleep, timeout};

use crate::log::Room;
use crate::node::Node;
use crate::pipeline::Pipeline;
use crate::state::{Action, State, patience_ms};

/// A connection ends when it has been silent for long, so a slow call needs others beside it.
const NUDGE: Duration = Duration::from_secs(10);
const WARNING_GAP: Duration = Duration::from_secs(5);

impl Node {
    pub fn act(self: &Arc<Self>, pipeline: &mut Pipeline, action: Action) {
        match action {
            Action::Propose(_) if matches!(self.log.room(), Room::Exhausted(_)) => {}
            Action::Propose(command) => pipeline.enqueue(&command, None),
            Action::Recovered { file, outcome } => pipeline.recovered(file, outcome),
            Action::Fence { node, call } => self.call(node, call.block, call, State::fenced),
            Action::Seal { node, call } => self.call(node, call.block, call, State::sealed),
            Action::Fetch { node, call } => self.call(node, call.block.id, call, State::fetched),
            Action::Vouch { node, call } => self.call(node, call.block.id, call, State::vouched),
            Action::Discard { node, call } => {
                self.call(node, call.block.id, call, State::discarded)
            }
            Action::Move { node, call } => self.call(node, call.block.id, call, State::moved),
            // Any shard answers for its node.
            Action::BalanceDisks { node, call } => {
                self.call(node, BlockId::new(0, 1), call, State::disks_balanced);
            }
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
        block: BlockId,
        call: &C,
    ) -> Result<C::Reply> {
        let connection = self.datanodes.connection(target, block).await?;
        let nudge = async {
            loop {
                sleep(NUDGE).await;
                // A refusal is a sign of life too.
                let _ =
                    connection.call(&Read { block, stamp: Stamp::MAX, offset: 0, len: 0 }).await;
            }
        };
        let patience = Duration::from_millis(patience_ms(MAX_BLOCK_BYTES));
        tokio::select! {
            outcome = connection.call(call) => outcome,
            _ = timeout(patience, nudge) => Err(error!(Unavailable, "{} did not answer", target.address)),
        }
    }
}

/// One fault may fail thousands of calls.
fn warn_rarely(target: &NodeAddress, block: BlockId, cause: &Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    if last.is_none_or(|last| last.elapsed() >= WARNING_GAP) {
        *last = Some(Instant::now());
        tracing::warn!("DataNode {} failed an order about block {block}: {cause}", target.address);
    }
}
