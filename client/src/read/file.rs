//! A file as its reader knows it: a length, and where the blocks are.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::RwLock;
use ringfs_core::crc::{crc32c_append, crc32c_combine};
use ringfs_core::limits::MAX_LOCATE_BLOCKS;
use ringfs_core::{Error, ErrorKind, NodeId, Result};
use ringfs_rpc::data::{BlockCrc, Cells, Read, VisibleLength};
use ringfs_rpc::name::{Attributes, Locate, LocatedBlock, Target};

use super::query::Query;
use super::race::Late;
use super::renewal::{Blocks, Renewal, renew};
use super::replicas;
use crate::buffer::PACKET_DATA_BYTES;
use crate::{Client, Piece};

/// The blocks that opening a file locates. Many readers want only a little of a large file.
const FIRST_BLOCKS: u32 = 16;
const PARALLEL_CHECKSUMS: usize = 8;
/// Reads are cut at multiples of this, where the cells of the usual formats start.
pub(super) const CELL_BYTES: u64 = 4096;

pub(crate) struct OpenFile {
    client: Client,
    pub(super) path: String,
    /// Its `len` is what this reader sees, which includes the flushed part of an open block.
    pub(super) attributes: Attributes,
    blocks: Blocks,
    renewal: Renewal,
}

/// The part of a block that one call reads.
pub(super) struct Span {
    block: Arc<LocatedBlock>,
    read: Read,
}

impl Span {
    /// Its position in the file.
    pub fn start(&self) -> u64 {
        self.block.offset + self.read.offset
    }

    pub fn end(&self) -> u64 {
        self.start() + u64::from(self.read.len)
    }
}

/// The reply to a read that is on its way. It holds no lock, so it may be left unpolled.
pub(super) trait Reply: Future<Output = Result<(Cells, Bytes)>> + Send + Sync {}

impl<F: Future<Output = Result<(Cells, Bytes)>> + Send + Sync> Reply for F {}

impl OpenFile {
    pub async fn open(client: Client, path: &str) -> Result<Self> {
        Self::locate(client, path, Target::Path(path.into())).await
    }

    /// The same file as it is now, whatever its name.
    pub(super) async fn reopen(&self) -> Result<Self> {
        let target = Target::Id(self.attributes.id);
        let mut file = Self::locate(self.client.clone(), &self.path, target).await?;
        // The node that gave the last length may have been ahead of the one that gives this.
        let (old, new) = (&self.attributes, &mut file.attributes);
        if old.is_open
            && new.is_open
            && old.modified_ms == new.modified_ms
            && old.len > new.len
            && let Some(last) = file.blocks.write().last_mut()
            && self.blocks.read().last().is_some_and(|it| it.id == last.id)
        {
            Arc::make_mut(last).len += old.len - new.len;
            new.len = old.len;
        }
        Ok(file)
    }

    async fn locate(client: Client, path: &str, file: Target) -> Result<Self> {
        let located = client.look(&Locate { file, offset: 0, limit: FIRST_BLOCKS }).await?;
        let blocks = Arc::new(RwLock::new(located.blocks.into_iter().map(Arc::new).collect()));
        let (attributes, renewal) = (located.attributes, Renewal::new());
        let mut file = Self { client, path: path.into(), attributes, blocks, renewal };
        if let Some(mut block) = located.open_block {
            // The NameNode hears of a native writer's first flush before that flush returns.
            if block.len > 0 || located.has_hadoop_writer {
                let query = VisibleLength { block: block.id, stamp: block.stamp };
                match file.query(&mut block, query, None).await {
                    Ok(len) => block.len = block.len.max(len),
                    // Its writer has dropped it meanwhile.
                    Err(error)
                        if block.len == 0 && error == file.explain(replicas::truncated()) => {}
                    Err(error) => return Err(error),
                }
            }
            file.attributes.len = block.offset + block.len;
            file.blocks.write().push(Arc::new(block));
        }
        Ok(file)
    }

    pub(super) fn len(&self) -> u64 {
        self.attributes.len
    }

    pub async fn all_blocks(&self) -> Result<Vec<Arc<LocatedBlock>>> {
        let (mut blocks, mut offset) = (Vec::new(), 0);
        while offset < self.len() {
            let block = self.block(offset).await?;
            offset = block.offset + block.len;
            blocks.push(block);
        }
        Ok(blocks)
    }

    pub async fn checksum(&self) -> Result<u32> {
        let blocks = self.all_blocks().await?.into_iter().map(Arc::unwrap_or_clone);
        let sums = stream::iter(blocks).map(|mut block| async move {
            let query = BlockCrc { block: block.id, stamp: block.stamp, len: block.len };
            let crc = match self.query(&mut block, query, None).await {
                Err(error) if is_scattered(&error, &block) => self.crc_by_reading(&block).await,
                outcome => outcome,
            };
            crc.map(|crc| (crc, query.len))
        });
        let (mut sums, mut whole) = (sums.buffered(PARALLEL_CHECKSUMS), 0);
        while let Some((crc, len)) = sums.next().await.transpose()? {
            whole = crc32c_combine(whole, crc, len);
        }
        Ok(whole)
    }

    async fn crc_by_reading(&self, block: &LocatedBlock) -> Result<u32> {
        let (mut crc, mut start, end) = (0, block.offset, block.offset + block.len);
        while start < end {
            let span = self.span(start, end).await?;
            crc = self.receive(&span, self.send(&span)).await?.chunks().fold(crc, crc32c_append);
            start = span.end();
        }
        Ok(crc)
    }

    /// The first call that reads from `start` towards `end`, if its block is located.
    pub(super) fn known_span(&self, start: u64, end: u64) -> Option<Span> {
        self.known_block(start).map(|block| span_of(block, start, end))
    }

    /// The first call that reads from `start`, which lies within the file, towards `end`.
    pub(super) async fn span(&self, start: u64, end: u64) -> Result<Span> {
        Ok(span_of(self.block(start).await?, start, end))
    }

    /// The bytes of `span`, if they are in shared memory. The caller wants `wanted` of them now.
    pub(super) async fn mapped(&self, span: &Span, wanted: u64) -> Option<Piece> {
        let (local, cost) = (self.client.shared.local.as_ref()?, wanted.min(span.read.len.into()));
        let bytes = local.read(self.attributes.id, &span.block, &span.read, cost)?;
        // Such reads never wait, and would starve the runtime's other tasks.
        tokio::task::coop::consume_budget().await;
        Some(Piece::plain(bytes))
    }

    pub(super) fn is_mapped(&self, Span { read, .. }: &Span) -> bool {
        self.client.shared.local.as_ref().is_some_and(|local| local.has(read.block, read.stamp))
    }

    /// Sends a read to the best replica, if a connection to it is open.
    pub(super) fn send(&self, span: &Span) -> Option<(NodeId, impl Reply + use<>)> {
        if self.renewal.is_due(span.read.len) {
            let (client, blocks) = (self.client.clone(), self.blocks.clone());
            tokio::spawn(renew(client, self.attributes.id, blocks, span.block.offset));
        }
        let (shared, nodes) = (&self.client.shared, &span.block.nodes);
        let node = nodes.iter().find(|node| !shared.suspects.contains(node.id)).or(nodes.first())?;
        let connection = shared.datanodes.live(node.id, span.block.id)?;
        Some((node.id, connection.call_bulk(&span.read, Bytes::new())))
    }

    /// The bytes of `span`: from the read that was `sent` if all goes well, or else from any replica.
    pub(super) async fn receive(
        &self,
        span: &Span,
        sent: Option<(NodeId, impl Reply)>,
    ) -> Result<Piece> {
        let Some((node, reply)) = sent else { return Box::pin(self.fetch(span, None)).await };
        let mut reply = pin!(reply);
        let late = match self.unless_late(span, node, &mut reply).await {
            Some(outcome) => {
                match outcome.and_then(|(cells, bulk)| span.read.answer(cells, bulk)) {
                    Ok(piece) => return Ok(piece),
                    Err(failure) => std::future::ready(Err(failure)).boxed(),
                }
            }
            None => reply.boxed(),
        };
        // Boxed, to keep the rare path out of every caller's future.
        Box::pin(self.fetch(span, Some(Late { node, reply: late }))).await
    }

    async fn unless_late<R: Reply>(
        &self,
        span: &Span,
        node: NodeId,
        reply: R,
    ) -> Option<R::Output> {
        let (suspects, hedging) = (&self.client.shared.suspects, &self.client.shared.hedging);
        let Some(class) = span.read.class().filter(|_| span.block.nodes.len() > 1) else {
            return Some(reply.await);
        };
        // Of the reads that went ahead to a node that hangs, only the first waits for it.
        let has_better = suspects.contains(node)
            && span.block.nodes.iter().any(|other| !suspects.contains(other.id));
        let delay = if has_better { Duration::ZERO } else { hedging.delay(class) };
        let began = Instant::now();
        let outcome = tokio::time::timeout_at((began + delay).into(), reply).await.ok()?;
        if outcome.is_ok() {
            let now = Instant::now();
            hedging.observe(class, now - began);
            suspects.acquit(node, now);
        }
        Some(outcome)
    }

    /// Reads from any replica. Where all are damaged, it halves the read until each part is whole
    /// on one of them.
    async fn fetch(&self, span: &Span, mut late: Option<Late<'_, Read>>) -> Result<Piece> {
        let mut block = LocatedBlock::clone(&span.block);
        let (mut wanted, mut parts) = (vec![span.read], Vec::new());
        while let Some(read) = wanted.pop() {
            match self.query(&mut block, read, late.take()).await {
                Ok(part) => parts.push(part),
                Err(error) if read.is_divisible() && is_scattered(&error, &block) => {
                    let last = read.offset + u64::from(read.len) - 1;
                    let cell = (read.offset / CELL_BYTES).midpoint(last / CELL_BYTES) + 1;
                    let offset = cell * CELL_BYTES;
                    let len = (offset - read.offset) as u32;
                    wanted.extend([
                        Read { offset, len: read.len - len, ..read },
                        Read { len, ..read },
                    ]);
                }
                Err(error) => return Err(error),
            }
        }
        self.remember(block);
        Ok(if parts.len() == 1 { parts.remove(0) } else { Piece::join(&parts) })
    }

    async fn query<Q: Query>(
        &self,
        block: &mut LocatedBlock,
        query: Q,
        late: Option<Late<'_, Q>>,
    ) -> Result<Q::Answer> {
        // Boxed, to keep the rare path out of every caller's future.
        let outcome =
            Box::pin(replicas::pursue(&self.client, self.attributes.id, block, query, late));
        outcome.await.map_err(|error| self.explain(error))
    }

    async fn block(&self, offset: u64) -> Result<Arc<LocatedBlock>> {
        if let Some(block) = self.known_block(offset) {
            return Ok(block);
        }
        let call =
            Locate { file: Target::Id(self.attributes.id), offset, limit: MAX_LOCATE_BLOCKS };
        let located = Box::pin(self.client.look(&call)).await.map_err(|it| self.explain(it))?;
        // An append may have reopened a block that was closed when this reader began.
        located.blocks.into_iter().chain(located.open_block).for_each(|it| self.remember(it));
        self.known_block(offset).ok_or_else(|| self.explain(replicas::truncated()))
    }

    fn known_block(&self, offset: u64) -> Option<Arc<LocatedBlock>> {
        let blocks = self.blocks.read();
        let block = blocks[..blocks.partition_point(|block| block.offset <= offset)].last()?;
        (offset - block.offset < block.len).then(|| block.clone())
    }

    fn remember(&self, mut block: LocatedBlock) {
        let mut blocks = self.blocks.write();
        match blocks.binary_search_by_key(&block.offset, |known| known.offset) {
            // The NameNode knows less of an open block's length than this reader does.
            Ok(at) if blocks[at].id == block.id => {
                block.len = blocks[at].len;
                blocks[at] = Arc::new(block);
            }
            Err(at) if block.offset < self.len() => {
                block.len = block.len.min(self.len() - block.offset);
                blocks.insert(at, Arc::new(block));
            }
            _ => {}
        }
    }

    fn explain(&self, error: Error) -> Error {
        error.context(format_args!("cannot read {}", self.path))
    }
}

/// Whether the replicas that failed may be damaged in different places.
fn is_scattered(error: &Error, block: &LocatedBlock) -> bool {
    error.kind == ErrorKind::Corrupt && block.nodes.len() > 1
}

fn span_of(block: Arc<LocatedBlock>, start: u64, end: u64) -> Span {
    let offset = start - block.offset;
    let most = PACKET_DATA_BYTES - offset % CELL_BYTES;
    let len = (end - start).min(block.len - offset).min(most) as u32;
    Span { read: Read { block: block.id, stamp: block.stamp, offset, len }, block }
}
