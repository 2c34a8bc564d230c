//! Receives a writer's packets.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};
use ringfs_core::limits::{KIB, MAX_PACKET_BYTES};
use ringfs_core::{BlockId, Result, Stamp};
use ringfs_hadoop::transfer::{Packet, WriteOp, WriteStage, reply};
use ringfs_rpc::Inbox;

use super::batch::Batcher;
use super::linger::Linger;
use super::pipeline::Pipeline;
use crate::shard::serve::Caller;

/// The bounds on one read from the socket, unless a single packet is larger.
const LEAST_READ_BYTES: usize = 8 * KIB;
const MOST_READ_BYTES: usize = 132 * KIB;
/// Enough of the next packet to tell its size.
const PEEK_BYTES: usize = 32;

struct Receiver<'a> {
    pipeline: &'a Pipeline,
    batcher: Batcher,
    linger: Linger,
    /// Of the latest packet.
    size: usize,
    /// The socket probably has more, and the shard's other tasks have had their turn lately.
    may_read: bool,
}

impl Caller {
    /// Every failure but the socket's is answered.
    pub(super) async fn write(
        self: &Rc<Self>,
        block: BlockId,
        known: Stamp,
        op: WriteOp,
        inbox: &mut Inbox,
    ) {
        let pipeline = Pipeline::new(self, block, &op);
        let mut outcome = pipeline.set_up(known, &op).await;
        if outcome.is_ok() && op.stage == WriteStage::RecoverClose {
            outcome = pipeline.close_at(op.acked).await;
        }
        self.say(|out| match &outcome {
            Ok(()) => reply::success(out),
            Err(cause) => reply::failure(cause, &op.targets, out),
        });
        if outcome.is_err() || op.stage == WriteStage::RecoverClose {
            return;
        }
        let (batcher, linger) = (Batcher::new(pipeline.clone(), op.checksum), Linger::default());
        let mut receiver =
            Receiver { pipeline: &pipeline, batcher, linger, size: 0, may_read: false };
        let outcome = receiver.run(inbox).await;
        drop(receiver);
        pipeline.settle().await;
        if let Err(cause) = outcome {
            pipeline.fail(&cause);
        }
    }
}

impl Receiver<'_> {
    /// Takes packets until the last, or until the pipeline breaks.
    async fn run(&mut self, inbox: &mut Inbox) -> Result<()> {
        let (pipeline, mut permit) = (self.pipeline, None);
        while !pipeline.is_broken.get() {
            let Some((packet, size)) = Packet::parse(inbox.pending())? else {
                self.size =
                    Packet::size(inbox.pending())?.unwrap_or(self.size.min(MOST_READ_BYTES));
                if self.size > MOST_READ_BYTES && permit.is_none() {
                    self.batcher.start();
                    let room = &pipeline.caller.shard.hadoop.large_packets;
                    permit = room.acquire_many(self.size as u32).await.ok();
                }
                self.receive(inbox).await?;
                continue;
            };
            self.linger.see(&packet, self.batcher.unacked());
            let is_streaming = self.linger.is_streaming();
            let expected = if is_streaming { MAX_PACKET_BYTES as usize } else { inbox.buffered() };
            // The device gets a batch only when this task waits.
            self.may_read &= !self.batcher.add(packet, expected.max(packet.data.len())).await?;
            if packet.is_last {
                self.batcher.start();
                break;
            }
            self.size = size;
            inbox.take_bulk(size);
            if permit.take().is_some() {
                inbox.shrink();
            }
        }
        Ok(())
    }

    /// Reads from the socket. Before it waits for long, it starts the open batch.
    async fn receive(&mut self, inbox: &mut Inbox) -> Result<()> {
        let wire = &self.pipeline.caller.wire;
        wire.owed.set(inbox.buffered().min(1));
        if !self.may_read && !self.linger(inbox.buffered() > 0).await {
            self.batcher.start();
            wire.readable().await?;
        }
        // A read that ends with a packet leaves nothing to be moved to the front.
        let packets = (MOST_READ_BYTES / self.size.max(1)).clamp(1, 8);
        let space = inbox.space_up_to((packets * self.size + PEEK_BYTES).max(LEAST_READ_BYTES));
        let count = wire.read(space)?;
        self.may_read = count == space.len();
        inbox.filled(count);
        wire.owed.set(0);
        Ok(())
    }

    /// Gives whether more has arrived for the open batch, if it is worth a moment's wait.
    async fn linger(&mut self, is_within_packet: bool) -> bool {
        let Caller { shard, wire, .. } = &*self.pipeline.caller;
        let unacked = self.batcher.unacked();
        if !self.batcher.is_open() || !(is_within_packet || self.linger.expects_more(unacked)) {
            return false;
        }
        let (arrival, timeout) = (pin!(wire.readable()), pin!(shard.hadoop.pulse.wait()));
        let has_arrived = matches!(select(arrival, timeout).await, Either::Left(_));
        if !has_arrived {
            self.linger.waited_in_vain(self.batcher.unacked());
        }
        has_arrived
    }
}
