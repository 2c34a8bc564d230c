//! A model of a writer. The native one makes the calls of `client/src/write`, in their order.

use std::collections::VecDeque;

use futures_util::future::LocalBoxFuture;
use ringfs_core::{CellFormat, Culprit, Error, ErrorKind, Result, Stamp};
use ringfs_rpc::data::{Commit, Fence, Read, Seal, Stage, Write};
use ringfs_rpc::name::{LocatedBlock, Opened, Written};

use crate::datanode::{self, DataNode};
use crate::network::Connection;
use crate::placer::{Dialect, Placer};
use crate::reader;
use crate::runtime::{count, now_ms, one_in, pick, skewed, sleep};
use crate::session::Session;
use crate::world::Plant;

const WINDOW_PACKETS: usize = 3;
/// How long one call waits for DataNodes to come back.
const PATIENCE_MS: u64 = 6000;

pub struct Writer<'a> {
    placer: Placer<'a>,
    block_size: u64,
    untouched: Option<LocatedBlock>,
    chain: Option<Chain>,
}

impl<'a> Writer<'a> {
    pub fn new(session: &'a Session, dialect: Dialect, opened: Opened) -> Self {
        let placer = Placer { session, dialect, handle: opened.handle, failed: Vec::new() };
        Self { placer, block_size: opened.block_size, untouched: opened.block, chain: None }
    }

    pub async fn write(&mut self, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            // The NameNode may advise a native writer to end its block early.
            let is_advised = self.placer.dialect == Dialect::Native && one_in(40);
            let has_room =
                |it: &&mut Chain| it.len() < self.block_size && !(is_advised && it.len() > 0);
            let Some(chain) = self.chain.as_mut().filter(has_room) else {
                self.chain = Some(self.next_block().await?);
                continue;
            };
            // Packets are small here, so that many are on their way.
            if chain.len() > chain.packed && one_in(2) {
                chain.send(&mut self.placer, Commit::None, WINDOW_PACKETS - 1).await?;
            }
            let room = (self.block_size - chain.len()).min(self.block_size / 4);
            chain.bytes.extend(data.split_off(..data.len().min(room as usize)).expect("it fits"));
        }
        Ok(())
    }

    /// Follows a write.
    pub async fn flush(&mut self, commit: Commit) -> Result<()> {
        let chain = self.chain.as_mut().expect("something was written");
        chain.send(&mut self.placer, commit, 0).await?;
        if !std::mem::replace(&mut chain.is_announced, true) {
            self.placer.announce(chain.written()).await?;
        }
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        let last = self.finalize().await?;
        self.placer.complete(last).await
    }

    async fn next_block(&mut self) -> Result<Chain> {
        match self.untouched.take() {
            Some(block) if block.len == 0 => Ok(Chain::new(block, Vec::new())),
            Some(block) => Chain::reopen(&mut self.placer, block).await,
            None => {
                let previous = self.finalize().await?;
                let block = self.placer.add_block(previous, now_ms() + PATIENCE_MS).await?;
                Ok(Chain::new(block, Vec::new()))
            }
        }
    }

    async fn finalize(&mut self) -> Result<Option<Written>> {
        let Some(chain) = &mut self.chain else { return Ok(None) };
        chain.send(&mut self.placer, Commit::Finalize, 0).await?;
        Ok(Some(chain.written()))
    }
}

#[derive(Clone, Copy)]
struct Packet {
    offset: u64,
    end: u64,
    commit: Commit,
}

struct Chain {
    block: LocatedBlock,
    /// The NameNode has heard of a flush.
    is_announced: bool,
    format: CellFormat,
    /// The whole block. Cells that an append does not send again are blank.
    bytes: Vec<u8>,
    /// The end of the latest packet.
    packed: u64,
    head: Option<Connection<DataNode>>,
    unacked: VecDeque<Packet>,
    replies: VecDeque<LocalBoxFuture<'static, Result<()>>>,
    acked: u64,
    flushed: u64,
}

impl Chain {
    fn new(block: LocatedBlock, bytes: Vec<u8>) -> Self {
        let (len, (format, head, unacked, replies)) = (block.len, Default::default());
        let (is_announced, [packed, acked, flushed]) = (len > 0, [len; 3]);
        Self { block, is_announced, format, bytes, packed, head, unacked, replies, acked, flushed }
    }

    async fn reopen(placer: &mut Placer<'_>, block: LocatedBlock) -> Result<Self> {
        let start = CellFormat::default().cell_floor(block.len - 1);
        let mut bytes = vec![0; start as usize];
        bytes.extend(reader::fetch(placer.session, &block, start, block.len).await?);
        let mut chain = Self::new(block, bytes);
        if placer.dialect == Dialect::Go {
            chain.raise(placer, chain.block.stamp).await?;
            count("block reopened under its old stamp");
        } else {
            chain.resume(placer, None, now_ms() + PATIENCE_MS).await?;
            count("block reopened");
        }
        Ok(chain)
    }

    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn written(&self) -> Written {
        let nodes = self.block.nodes.iter().map(|node| node.id).collect();
        Written { block: self.block.id, stamp: self.block.stamp, len: self.flushed, nodes }
    }

    async fn send(&mut self, placer: &mut Placer<'_>, commit: Commit, window: usize) -> Result<()> {
        let (offset, end) = (self.format.cell_floor(self.packed), self.len());
        self.packed = end;
        // Hadoop's protocol does not mark a flush, so every packet counts as one.
        let commit =
            if placer.dialect == Dialect::Native { commit } else { commit.max(Commit::Flush) };
        self.unacked.push_back(Packet { offset, end, commit });
        let (deadline_ms, mut window) = (now_ms() + PATIENCE_MS, window);
        while let Err(failure) = self.pump(placer, window).await {
            self.recover(placer, failure, deadline_ms).await?;
            window = 0;
        }
        Ok(())
    }

    async fn pump(&mut self, placer: &Placer<'_>, window: usize) -> Result<()> {
        while let Some(&packet) = self.unacked.get(self.replies.len()) {
            let is_first = self.acked == 0 && self.replies.is_empty();
            let expected_len = if one_in(2) { 0 } else { skewed(1 << 20) };
            let stage = if is_first { Stage::Create { expected_len } } else { Stage::Continue };
            let reply = self.call(placer, self.block.stamp, stage, packet);
            self.replies.push_back(reply);
        }
        while self.unacked.len() > window {
            self.replies.pop_front().expect("each packet was sent").await?;
            let packet = self.unacked.pop_front().expect("each reply has its packet");
            self.acked = packet.end;
            if packet.commit >= Commit::Flush {
                self.flushed = self.acked;
            }
        }
        Ok(())
    }

    fn call(
        &mut self,
        placer: &Placer,
        stamp: Stamp,
        stage: Stage,
        Packet { offset, end, commit }: Packet,
    ) -> LocalBoxFuture<'static, Result<()>> {
        let (world, block, format) = (&placer.session.world, self.block.id, self.format);
        let mut data = self.bytes[offset as usize..end as usize].to_vec();
        if let Some(byte) = data.first_mut().filter(|_| world.has(Plant::FlippedByte)) {
            *byte ^= 1;
        }
        let (len, downstream) = (data.len() as u32, self.block.nodes[1..].to_vec());
        let is_start = matches!(stage, Stage::Create { .. });
        let classes = if is_start { self.block.classes.clone() } else { Vec::new() };
        let call = Write { block, stamp, stage, format, offset, len, commit, downstream, classes };
        let head = self.head.get_or_insert_with(|| world.node(self.block.nodes[0].id).port.dial());
        datanode::send(head, call, format.encode(block, offset, &data).into())
    }

    async fn recover(
        &mut self,
        placer: &mut Placer<'_>,
        failure: Error,
        deadline_ms: u64,
    ) -> Result<()> {
        self.replies.clear();
        self.head = None;
        if placer.dialect == Dialect::Go {
            return Err(failure);
        }
        if self.acked > 0 {
            // The native writer first tries the whole chain again, in case a node has restarted.
            let blames = placer.dialect == Dialect::Java || now_ms() >= deadline_ms || one_in(2);
            match self.resume(placer, blames.then_some(failure), deadline_ms).await {
                Err(full)
                    if full.kind == ErrorKind::NoSpace && placer.dialect == Dialect::Native =>
                {
                    return self.overflow(placer, full, deadline_ms).await;
                }
                outcome => outcome?,
            }
            count(if placer.dialect == Dialect::Java {
                "pipeline updated"
            } else {
                "chain mended"
            });
            return Ok(());
        }
        self.blame(placer, &failure);
        placer.abandon(self.block.id).await?;
        count("block abandoned");
        self.block = placer.add_block(None, deadline_ms).await?;
        Ok(())
    }

    /// Ends the block with what its last node, which is `full`, has taken. A new one gets the rest.
    async fn overflow(
        &mut self,
        placer: &mut Placer<'_>,
        full: Error,
        deadline_ms: u64,
    ) -> Result<()> {
        let stamp = placer.reserve_stamp(self.block.id).await?;
        let Ok(Some(len)) = self.seal(placer, stamp).await else { return Err(full) };
        count("block ended on a full node");
        (self.block.stamp, self.acked, self.flushed) = (stamp, len, len);
        let commit = std::mem::take(&mut self.unacked).back().expect("a packet failed").commit;
        let rest = self.bytes.split_off(len as usize);
        if !rest.is_empty() || commit != Commit::Finalize {
            *self = Self::new(placer.add_block(Some(self.written()), deadline_ms).await?, rest);
            self.packed = self.len();
            self.unacked.push_back(Packet { offset: 0, end: self.packed, commit });
        }
        Ok(())
    }

    /// Closes the head's replica as it is, and gives its length unless it lacks acknowledged bytes.
    async fn seal(&self, placer: &Placer<'_>, stamp: Stamp) -> Result<Option<u64>> {
        let head = placer.session.world.node(self.block.nodes[0].id).port.dial();
        let fence = Fence { block: self.block.id, min_stamp: self.block.stamp, stamp };
        let replica = head.call_with_copies(PATIENCE_MS, move |it| it.fence(fence)).await?;
        let sent = self.acked..=self.len();
        let Some(len) = replica.map(|it| it.len).filter(|len| sent.contains(len)) else {
            return Ok(None);
        };
        let seal = Seal { block: self.block.id, fence: stamp, stamp, len };
        head.call_with_copies(PATIENCE_MS, move |it| it.seal(seal)).await?;
        Ok(Some(len))
    }

    async fn resume(
        &mut self,
        placer: &mut Placer<'_>,
        mut failure: Option<Error>,
        deadline_ms: u64,
    ) -> Result<()> {
        loop {
            let stamp = placer.reserve_stamp(self.block.id).await?;
            if let Some(failure) = failure {
                let position = self.blame(placer, &failure);
                if self.block.nodes.len() > 1 {
                    self.block.nodes.remove(position);
                    if placer.dialect == Dialect::Java {
                        self.replace_node(placer).await?;
                    }
                } else if failure.kind == ErrorKind::Unavailable && now_ms() < deadline_ms {
                    sleep(skewed(1000)).await;
                } else {
                    return Err(failure);
                }
            }
            failure = self.raise(placer, stamp).await.err();
            if failure.is_none() {
                self.block.stamp = stamp;
                return placer.update(self.written()).await;
            }
        }
    }

    /// Has a survivor copy the block to a spare node. It goes on without one if that fails.
    async fn replace_node(&mut self, placer: &Placer<'_>) -> Result<()> {
        let Some(spare) = placer.spare(&self.block.nodes).await? else { return Ok(()) };
        let (block, stamp, target) = (self.block.id, self.block.stamp, spare.id);
        let known = Read { block, stamp, offset: 0, len: self.acked as u32 };
        let source = placer.session.world.node(pick(&self.block.nodes).id).port.dial();
        if source.call(PATIENCE_MS, move |node| node.transfer(known, target)).await.is_ok() {
            count("node replaced in a pipeline");
            self.block.nodes.push(spare);
        }
        Ok(())
    }

    /// Reopens the replicas under `stamp`.
    async fn raise(&mut self, placer: &Placer<'_>, stamp: Stamp) -> Result<()> {
        let stage = Stage::Resume { min_stamp: self.block.stamp, min_len: self.acked };
        let offset = self.format.cell_floor(self.acked);
        self.head = None;
        self.call(placer, stamp, stage, Packet { offset, end: offset, commit: Commit::None }).await
    }

    fn blame(&self, placer: &mut Placer, failure: &Error) -> usize {
        let nodes = &self.block.nodes;
        let named = nodes.iter().position(|node| failure.culprit == Some(Culprit::Node(node.id)));
        let position = named.unwrap_or(0);
        placer.failed.push(nodes[position].id);
        position
    }
}
