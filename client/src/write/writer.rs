//! The public face of writing.

use std::fmt;

use ringfs_core::config::check_block_size;
use ringfs_core::{Error, Result, ensure, error};
use ringfs_rpc::data::Commit;
use ringfs_rpc::name::{Complete, LocatedBlock, Opened, Written};

use super::chain::Chain;
use super::placer::Placer;
use crate::Client;
use crate::session::Lease;

/// Writes one file, from [`Client::create`] or [`Client::append`].
///
/// Bytes are sent in the background, and only [`close`](Self::close) says that all are safe. If a
/// DataNode fails, the writer carries on with the others.
///
/// After a call has failed, or its future was dropped midway, every later call fails. Dropping the
/// writer releases the file, which the NameNode then closes with at least its flushed bytes.
pub struct FileWriter {
    placer: Placer,
    path: String,
    block_size: u64,
    expected_len: Option<u64>,
    len: u64,
    /// What holds for all `len` bytes.
    committed: Commit,
    /// The open block that the NameNode gave with the lease, until the first byte is written.
    untouched: Option<LocatedBlock>,
    chain: Option<Chain>,
    health: Health,
}

enum Health {
    Ready,
    /// Seen by a later call only if the one that set it was dropped.
    InCall,
    Failed(Error),
}

impl FileWriter {
    pub(crate) fn new(
        client: Client,
        path: &str,
        opened: Opened,
        expected_len: Option<u64>,
    ) -> Result<Self> {
        let lease = Lease::new(&client.shared.session, &opened);
        check_block_size(opened.block_size)?;
        let is_usable = |block: &LocatedBlock| match block.len {
            0 => !block.nodes.is_empty(),
            len => len < opened.block_size,
        };
        ensure!(opened.block.iter().all(is_usable), Protocol, "{path} has an unusable open block");
        Ok(Self {
            placer: Placer::new(client, lease),
            path: path.into(),
            block_size: opened.block_size,
            expected_len,
            len: opened.len,
            committed: Commit::Sync,
            untouched: opened.block,
            chain: None,
            health: Health::Ready,
        })
    }

    /// The length of the file, with all that was written to it.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the file has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds `data` to the file. It waits only while too many bytes are on their way.
    pub async fn write_all(&mut self, data: &[u8]) -> Result<()> {
        self.begin()?;
        let outcome = self.write_packets(data).await;
        self.end(outcome)
    }

    /// Makes all bytes so far visible to new readers. They then survive the death of every
    /// process, though not a power loss.
    pub async fn hflush(&mut self) -> Result<()> {
        self.commit(Commit::Flush).await
    }

    /// Like [`hflush`](Self::hflush), and syncs the bytes on every replica.
    pub async fn hsync(&mut self) -> Result<()> {
        self.commit(Commit::Sync).await
    }

    /// Syncs all bytes on every replica, and closes the file.
    pub async fn close(mut self) -> Result<()> {
        self.begin()?;
        let outcome = self.complete().await;
        self.end(outcome)
    }

    async fn write_packets(&mut self, mut data: &[u8]) -> Result<()> {
        // A full packet or block waits for the next byte, since a close can go with it for free.
        while !data.is_empty() {
            let block_size = self.block_size;
            let Some(chain) = self.chain.as_mut().filter(|chain| chain.len() < block_size) else {
                self.next_block().await?;
                continue;
            };
            let room = block_size - chain.len();
            let count = chain.push(&data[..room.min(data.len() as u64) as usize]);
            if count == 0 {
                chain.stream(&mut self.placer, block_size).await?;
            }
            data = &data[count..];
            self.len += count as u64;
            self.committed = Commit::None;
        }
        Ok(())
    }

    async fn next_block(&mut self) -> Result<()> {
        let rest = self.expected_len.and_then(|expected| expected.checked_sub(self.len));
        let expected_len = rest.unwrap_or(0).min(self.block_size);
        // Boxed, to keep the rare paths out of every caller's future.
        self.chain = Some(match self.untouched.take() {
            Some(block) if block.len == 0 => Chain::new(block, expected_len),
            Some(block) => Box::pin(Chain::reopen(&mut self.placer, block)).await?,
            None => Chain::new(Box::pin(self.add_block()).await?, expected_len),
        });
        Ok(())
    }

    async fn add_block(&mut self) -> Result<LocatedBlock> {
        let previous = self.finalize().await?;
        let mut backoff = self.placer.backoff();
        self.placer.add_block(previous, &mut backoff).await
    }

    async fn finalize(&mut self) -> Result<Option<Written>> {
        let Some(chain) = &mut self.chain else { return Ok(None) };
        chain.finalize(&mut self.placer).await.map(Some)
    }

    async fn commit(&mut self, commit: Commit) -> Result<()> {
        self.begin()?;
        let outcome = match &mut self.chain {
            Some(chain) if self.committed < commit => chain.flush(&mut self.placer, commit).await,
            _ => Ok(()),
        };
        self.committed = self.committed.max(commit);
        self.end(outcome)
    }

    async fn complete(&mut self) -> Result<()> {
        let call = Complete { handle: self.placer.lease.handle, last: self.finalize().await? };
        self.placer.client.shared.session.mutate(call).await?;
        self.placer.lease.completed();
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        match &self.health {
            Health::Ready => self.health = Health::InCall,
            Health::InCall => {
                return self.end(Err(error!(InvalidArgument, "an earlier call was cancelled")));
            }
            Health::Failed(error) => return Err(error.clone()),
        }
        Ok(())
    }

    fn end(&mut self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else {
            self.health = Health::Ready;
            return Ok(());
        };
        let error = error.context(format_args!("cannot write {}", self.path));
        (self.chain, self.health) = (None, Health::Failed(error.clone()));
        Err(error)
    }
}

impl fmt::Debug for FileWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileWriter").field("path", &self.path).field("len", &self.len).finish()
    }
}
