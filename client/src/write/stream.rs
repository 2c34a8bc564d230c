//! Cuts a file into blocks, and ends one early when its chain should change.

use std::time::{Duration, Instant};

use ringfs_core::config::check_block_size;
use ringfs_core::{Result, ensure};
use ringfs_rpc::data::Commit;
use ringfs_rpc::name::{Advice, Complete, LocatedBlock, Opened, Written};

use super::chain::Chain;
use super::placer::{Placer, is_unplaced};

/// The pause between two blocks that are ended for a spare doubles, up to the longest. So a spare
/// that never works costs few blocks.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Stream {
    placer: Placer,
    block_size: u64,
    expected_len: Option<u64>,
    len: u64,
    /// What holds for all `len` bytes.
    committed: Commit,
    open: Open,
    /// When a block was last ended early, and the pause that follows.
    last_move: Option<(Instant, Duration)>,
}

/// The block that the NameNode has open.
#[derive(Default)]
enum Open {
    #[default]
    None,
    /// No byte has been added to it. It is new, or was reopened for an append.
    Untouched(LocatedBlock),
    Chain(Chain),
    /// Its replicas are closed.
    Ended(Written),
}

impl Stream {
    pub fn new(placer: Placer, opened: Opened, expected_len: Option<u64>) -> Self {
        let Opened { len, block_size, block, .. } = opened;
        let open = block.map_or(Open::None, Open::Untouched);
        Self {
            placer,
            block_size,
            expected_len,
            len,
            committed: Commit::Sync,
            open,
            last_move: None,
        }
    }

    pub fn check(opened: &Opened) -> Result<()> {
        check_block_size(opened.block_size)?;
        let is_usable = |block: &LocatedBlock| match block.len {
            0 => !block.nodes.is_empty(),
            len => len < opened.block_size,
        };
        ensure!(opened.block.iter().all(is_usable), Protocol, "its open block is unusable");
        Ok(())
    }

    pub async fn write(&mut self, mut data: &[u8]) -> Result<()> {
        // A full packet or block waits for the next byte, since a close can go with it for free.
        while !data.is_empty() {
            let chain = match &mut self.open {
                Open::Chain(chain) if chain.len() < self.block_size => chain,
                _ => {
                    self.next_block().await?;
                    continue;
                }
            };
            let room = self.block_size - chain.len();
            let count = chain.push(&data[..room.min(data.len() as u64) as usize]);
            if count == 0 {
                chain.stream(&mut self.placer, self.block_size).await?;
            }
            data = &data[count..];
            self.len += count as u64;
            self.committed = Commit::None;
        }
        Ok(())
    }

    pub async fn commit(&mut self, commit: Commit) -> Result<()> {
        if let Open::Chain(chain) = &mut self.open
            && self.committed < commit
        {
            chain.flush(&mut self.placer, commit).await?;
        }
        self.committed = self.committed.max(commit);
        Ok(())
    }

    pub async fn complete(&mut self) -> Result<()> {
        let call = Complete { handle: self.placer.lease.handle, last: self.finalize().await? };
        self.placer.client.shared.session.mutate(call).await?;
        self.placer.lease.completed();
        Ok(())
    }

    /// Frees the packets of a writer that has failed.
    pub fn discard(&mut self) {
        self.open = Open::None;
    }

    /// Ends the open block, if the next one would have a better chain.
    pub async fn follow(&mut self, advice: &Advice) -> Result<()> {
        let block = match &self.open {
            Open::None => return Ok(()),
            Open::Untouched(block) => block.id,
            Open::Chain(chain) => chain.id(),
            Open::Ended(written) => written.block,
        };
        if block != advice.block || !(advice.must_leave || self.tries_spare(advice).await) {
            return Ok(());
        }
        match &self.open {
            Open::Untouched(untouched) if untouched.len == 0 => {
                self.open = Open::None;
                return self.placer.abandon(block).await;
            }
            Open::Untouched(_) => self.next_block().await?,
            _ => {}
        }
        // The NameNode closes a block, and so can repair it, only when it opens the next.
        match self.add_block().await {
            Ok(next) => self.open = Open::Untouched(next),
            // Nothing is lost: the next write or advice tries again.
            Err(error) if matches!(self.open, Open::Ended(_)) && is_unplaced(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn tries_spare(&mut self, advice: &Advice) -> bool {
        let pause = match self.last_move.map(|(when, pause)| (when.elapsed(), pause)) {
            Some((passed, pause)) if passed < pause => return false,
            Some((passed, pause)) if passed < 2 * LONGEST_PAUSE => LONGEST_PAUSE.min(2 * pause),
            _ => SHORTEST_PAUSE,
        };
        let avoided = self.placer.avoided().await;
        let has_spare = advice.spares.iter().any(|spare| !avoided.contains(spare));
        if has_spare {
            self.last_move = Some((Instant::now(), pause));
        }
        has_spare
    }

    async fn next_block(&mut self) -> Result<()> {
        let rest = self.expected_len.and_then(|expected| expected.checked_sub(self.len));
        let expected_len = rest.unwrap_or(0).min(self.block_size);
        // Boxed, to keep the rare paths out of every caller's future.
        let block = match std::mem::take(&mut self.open) {
            Open::Untouched(block) if block.len > 0 => {
                self.open = Open::Chain(Box::pin(Chain::reopen(&mut self.placer, block)).await?);
                return Ok(());
            }
            Open::Untouched(block) => {
                // The NameNode placed it without knowing which nodes have failed this client.
                let avoided = self.placer.avoided().await;
                if block.nodes.iter().any(|node| avoided.contains(&node.id)) {
                    Box::pin(self.placer.abandon(block.id)).await?;
                    Box::pin(self.add_block()).await?
                } else {
                    block
                }
            }
            previous => {
                self.open = previous;
                Box::pin(self.add_block()).await?
            }
        };
        self.open = Open::Chain(Chain::new(block, expected_len));
        Ok(())
    }

    async fn add_block(&mut self) -> Result<LocatedBlock> {
        let previous = self.finalize().await?;
        let mut backoff = self.placer.backoff();
        self.placer.add_block(previous, &mut backoff).await
    }

    async fn finalize(&mut self) -> Result<Option<Written>> {
        if let Open::Chain(chain) = &mut self.open {
            self.open = Open::Ended(chain.finalize(&mut self.placer).await?);
        }
        Ok(if let Open::Ended(written) = &self.open { Some(written.clone()) } else { None })
    }
}
