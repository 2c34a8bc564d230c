//! Sends one block down its chain of DataNodes, and mends the chain when a node fails.

use std::collections::VecDeque;
use std::pin::Pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use ringfs_core::{BlockId, CellFormat, Culprit, Error, ErrorKind, Result, Stamp};
use ringfs_rpc::data::{Commit, Fence, Read, Seal, Stage, Write};
use ringfs_rpc::name::{LocatedBlock, ReserveStamp, UpdateBlock, Written};

use super::packet::{Packer, Packet};
use super::placer::{Placer, lost_chain};
use crate::read;
use crate::retry::{Backoff, is_absence};
use crate::transport::Connection;

/// The packets that may wait for their acknowledgement.
const WINDOW_PACKETS: usize = 8;
/// A failure that takes this long to show is a timeout, and not worth a second try.
const HANG: Duration = Duration::from_secs(1);

type Ack = Pin<Box<dyn Future<Output = Result<((), Bytes)>> + Send + Sync>>;

/// The error of a DataNode.
struct Failure {
    cause: Error,
    has_hung: bool,
}

impl Failure {
    fn after(began: Instant) -> impl FnOnce(Error) -> Self {
        move |cause| Self { cause, has_hung: began.elapsed() >= HANG }
    }

    /// Whether its node may only have restarted, and can go on with the bytes that it has.
    fn may_pass(&self) -> bool {
        !self.has_hung && (is_absence(&self.cause) || self.cause.kind == ErrorKind::StaleStamp)
    }
}

pub(super) struct Chain {
    /// Its `len` is the flushed length that the NameNode knows, and its `nodes` are never empty.
    block: LocatedBlock,
    format: CellFormat,
    packer: Packer,
    expected_len: u64,
    /// All packets of a stamp take one connection, which keeps them in order.
    head: Option<Connection>,
    unacked: VecDeque<Packet>,
    /// For the first packets of `unacked`. The others are yet to be sent.
    replies: VecDeque<Ack>,
    /// The bytes that the whole chain has. While there are none, the block can move elsewhere.
    acked: u64,
    flushed: u64,
}

impl Chain {
    /// Starts a new block. `expected_len` is a guess, or zero.
    pub fn new(block: LocatedBlock, expected_len: u64) -> Self {
        Self::after(block, CellFormat::default(), &[], expected_len)
    }

    /// Continues a block that was reopened for an append, in the format that it has.
    pub async fn reopen(placer: &mut Placer, mut block: LocatedBlock) -> Result<Self> {
        let last = Read { block: block.id, stamp: block.stamp, offset: block.len - 1, len: 1 };
        let piece = read::query(&placer.client, placer.lease.handle.file, &mut block, last).await?;
        let (format, tail) = piece.tail();
        let mut chain = Self::after(block, format, &tail, 0);
        chain.resume(placer, None, &mut placer.backoff()).await?;
        Ok(chain)
    }

    fn after(block: LocatedBlock, format: CellFormat, tail: &[u8], expected_len: u64) -> Self {
        let (len, (head, unacked, replies)) = (block.len, Default::default());
        let packer = Packer::new(format, len, tail);
        Self {
            block,
            format,
            packer,
            expected_len,
            head,
            unacked,
            replies,
            acked: len,
            flushed: len,
        }
    }

    pub fn id(&self) -> BlockId {
        self.block.id
    }

    /// The bytes in the block, sent or not.
    pub fn len(&self) -> u64 {
        self.packer.end()
    }

    /// Takes as much of `data` as the current packet has room for, and gives that count.
    pub fn push(&mut self, data: &[u8]) -> usize {
        self.packer.push(data)
    }

    /// Sends a full packet of a block that may grow to `block_size`, and waits for room in the
    /// window.
    pub async fn stream(&mut self, placer: &mut Placer, block_size: u64) -> Result<()> {
        if self.expected_len < self.len() && self.flushed == 0 {
            self.expected_len = block_size;
        }
        self.send(placer, Commit::None, WINDOW_PACKETS - 1).await?;
        // The socket takes the packet while it is still in this core's cache.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Sends what is buffered, and waits until `commit` holds for the whole block.
    pub async fn flush(&mut self, placer: &mut Placer, commit: Commit) -> Result<()> {
        self.send(placer, commit, 0).await?;
        if self.block.len == 0 {
            self.record(placer).await?;
        }
        Ok(())
    }

    /// Syncs and closes the replicas.
    pub async fn finalize(&mut self, placer: &mut Placer) -> Result<Written> {
        self.expected_len = self.len();
        self.send(placer, Commit::Finalize, 0).await?;
        Ok(self.written())
    }

    fn written(&self) -> Written {
        let nodes = self.block.nodes.iter().map(|node| node.id).collect();
        Written { block: self.block.id, stamp: self.block.stamp, len: self.flushed, nodes }
    }

    async fn record(&mut self, placer: &Placer) -> Result<()> {
        let call = UpdateBlock { handle: placer.lease.handle, written: self.written() };
        placer.client.shared.session.mutate(call).await?;
        self.block.len = self.flushed;
        Ok(())
    }

    /// Seals a packet, and returns when at most `window` are unacknowledged.
    async fn send(&mut self, placer: &mut Placer, commit: Commit, window: usize) -> Result<()> {
        self.unacked.push_back(self.packer.seal(self.block.id, commit));
        let (mut backoff, mut window) = (placer.backoff(), window);
        let mut is_first = true;
        loop {
            let failed = Failure::after(Instant::now());
            let Err(failure) = self.pump(placer, window).await.map_err(failed) else {
                return Ok(());
            };
            // Boxed, to keep the rare path out of every caller's future.
            Box::pin(self.recover(placer, failure, is_first, &mut backoff)).await?;
            // Only an acknowledgement shows that the mended chain works.
            (window, is_first) = (0, false);
        }
    }

    /// Every error of this is a DataNode's.
    async fn pump(&mut self, placer: &Placer, window: usize) -> Result<()> {
        let head = match self.head.take() {
            Some(head) => head,
            None => self.dial(placer).await?,
        };
        for packet in self.unacked.range(self.replies.len()..) {
            let is_first = self.acked == 0 && self.replies.is_empty();
            let create = Stage::Create { expected_len: self.expected_len };
            let stage = if is_first { create } else { Stage::Continue };
            let call = self.call(self.block.stamp, stage, packet);
            self.replies.push_back(Box::pin(head.call_bulk(&call, packet.cells.clone())));
        }
        self.head = Some(head);
        while let Some(reply) = self.replies.front_mut() {
            let must_wait = self.unacked.len() > window;
            let outcome = if must_wait { Some(reply.await) } else { reply.now_or_never() };
            let Some(outcome) = outcome else { break };
            self.replies.pop_front();
            outcome?;
            let packet = self.unacked.pop_front().expect("each reply has its packet");
            self.acked = packet.end();
            if packet.commit >= Commit::Flush {
                self.flushed = self.acked;
            }
        }
        Ok(())
    }

    async fn dial(&self, placer: &Placer) -> Result<Connection> {
        placer.client.shared.datanodes.connection(&self.block.nodes[0], self.block.id).await
    }

    fn call(&self, stamp: Stamp, stage: Stage, packet: &Packet) -> Write {
        let Packet { offset, len, commit, .. } = *packet;
        let (block, downstream) = (self.block.id, self.block.nodes[1..].to_vec());
        let is_start = matches!(stage, Stage::Create { .. });
        let classes = if is_start { self.block.classes.clone() } else { Vec::new() };
        Write { block, stamp, stage, format: self.format, offset, len, commit, downstream, classes }
    }

    /// Leaves a chain to which the unacknowledged packets can be sent again.
    async fn recover(
        &mut self,
        placer: &mut Placer,
        failure: Failure,
        is_first: bool,
        backoff: &mut Backoff,
    ) -> Result<()> {
        self.head = None;
        self.replies.clear();
        if self.acked > 0 {
            let failure = Some(failure).filter(|failure| !(is_first && failure.may_pass()));
            return match self.resume(placer, failure, backoff).await {
                Err(full) if full.kind == ErrorKind::NoSpace && self.block.nodes.len() == 1 => {
                    self.overflow(placer, full, backoff).await
                }
                outcome => outcome,
            };
        }
        // Every byte is still here, so a new block keeps the full replication.
        self.blame(placer, failure).await;
        placer.abandon(self.block.id).await?;
        self.block = placer.add_block(None, backoff).await?;
        self.unacked.iter_mut().for_each(|packet| packet.reseal(self.format, self.block.id));
        Ok(())
    }

    /// Ends the block with the bytes that its last node, which is `full`, has taken. The chain goes
    /// on as a new block, which starts with the rest.
    async fn overflow(
        &mut self,
        placer: &mut Placer,
        full: Error,
        backoff: &mut Backoff,
    ) -> Result<()> {
        let reserve = ReserveStamp { handle: placer.lease.handle, block: self.block.id };
        let stamp = placer.client.shared.session.mutate(reserve).await?;
        let Ok(Some((head, len))) = self.seal(placer, stamp).await else { return Err(full) };
        (self.head, self.block.stamp, self.acked, self.flushed) = (Some(head), stamp, len, len);
        let (mut rest, mut commit) = (Vec::new(), Commit::None);
        for packet in std::mem::take(&mut self.unacked) {
            packet.unpack(self.format, len, &mut rest);
            commit = packet.commit;
        }
        if rest.is_empty() && commit == Commit::Finalize {
            return Ok(());
        }
        let block = placer.add_block(Some(self.written()), backoff).await?;
        *self = Self::new(block, self.expected_len.saturating_sub(len));
        let mut rest = &rest[self.push(&rest)..];
        while !rest.is_empty() {
            self.unacked.push_back(self.packer.seal(self.block.id, Commit::None));
            rest = &rest[self.push(rest)..];
        }
        self.unacked.push_back(self.packer.seal(self.block.id, commit));
        Ok(())
    }

    /// Syncs and closes the head's replica as it is, which takes no room, and gives its length.
    /// It gives `None` if the replica lacks acknowledged bytes.
    async fn seal(&self, placer: &Placer, stamp: Stamp) -> Result<Option<(Connection, u64)>> {
        let (head, block) = (self.dial(placer).await?, self.block.id);
        let replica = head.call(&Fence { block, min_stamp: self.block.stamp, stamp }).await?;
        let sent = self.acked..=self.len();
        let Some(len) = replica.map(|it| it.len).filter(|len| sent.contains(len)) else {
            return Ok(None);
        };
        head.call(&Seal { block, fence: stamp, stamp, len }).await?;
        Ok(Some((head, len)))
    }

    /// Raises the replicas that work to a new stamp, which leaves the others behind.
    async fn resume(
        &mut self,
        placer: &mut Placer,
        mut failure: Option<Failure>,
        backoff: &mut Backoff,
    ) -> Result<()> {
        let handle = placer.lease.handle;
        loop {
            // First, because a writer that was fenced should hear that it has lost its lease.
            let reserve = ReserveStamp { handle, block: self.block.id };
            let stamp = placer.client.shared.session.mutate(reserve).await?;
            if let Some(failure) = failure {
                self.drop_culprit(placer, failure, backoff).await?;
            }
            let failed = Failure::after(Instant::now());
            match self.raise(placer, stamp).await {
                Ok(head) => {
                    (self.head, self.block.stamp) = (Some(head), stamp);
                    return self.record(placer).await;
                }
                Err(next) => failure = Some(failed(next)),
            }
        }
    }

    async fn raise(&self, placer: &Placer, stamp: Stamp) -> Result<Connection> {
        let stage = Stage::Resume { min_stamp: self.block.stamp, min_len: self.acked };
        let offset = self.format.cell_floor(self.acked);
        let empty = Packet { offset, len: 0, commit: Commit::None, cells: Bytes::new() };
        let head = self.dial(placer).await?;
        head.call(&self.call(stamp, stage, &empty)).await?;
        Ok(head)
    }

    /// Takes the failed node out of the chain. The last one is given time to restart.
    async fn drop_culprit(
        &mut self,
        placer: &mut Placer,
        failure: Failure,
        backoff: &mut Backoff,
    ) -> Result<()> {
        let (position, cause) = self.blame(placer, failure).await;
        if self.block.nodes.len() > 1 {
            self.block.nodes.remove(position);
            return Ok(());
        }
        if !is_absence(&cause) || !backoff.wait().await {
            return Err(lost_chain(cause));
        }
        let fresh = read::relocate(&placer.client, placer.lease.handle.file, &self.block).await?;
        let last = &mut self.block.nodes[0];
        if let Some(moved) = fresh.nodes.into_iter().find(|node| node.id == last.id) {
            *last = moved;
        }
        Ok(())
    }

    /// Excludes the node that `failure` names, or else the head, from later blocks. It gives that
    /// node's position, and the failure with its address.
    async fn blame(&self, placer: &mut Placer, failure: Failure) -> (usize, Error) {
        let (nodes, Failure { cause, has_hung }) = (&self.block.nodes, failure);
        let named = nodes.iter().position(|node| cause.culprit == Some(Culprit::Node(node.id)));
        let mut position = named.unwrap_or(0);
        // A node that cannot reach a second one, which this client can, is itself cut off.
        if position > 0 && is_absence(&cause) {
            let accuser = nodes[position - 1].id;
            if placer.accuser.replace(accuser) == Some(accuser)
                && placer.client.shared.datanodes.answers(&nodes[position]).await
            {
                position -= 1;
            }
        }
        let cause = cause.context(format_args!("DataNode {}", nodes[position].address));
        placer.exclude(&nodes[position], cause.clone(), has_hung);
        (position, cause)
    }
}
