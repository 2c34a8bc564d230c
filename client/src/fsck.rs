//! A check of the blocks of a tree, a slice at a time.

use futures_util::{StreamExt, stream};
use ringfs_core::{ErrorKind, Result};
use ringfs_rpc::data::BlockCrc;
use ringfs_rpc::inspect::{Check, EntryCheck, ReplicaCheck, Standing, Tally};
use ringfs_rpc::name::ReportCorrupt;

use crate::Client;

const PARALLEL_VERIFICATIONS: usize = 8;

/// What [`Client::fsck`] does.
#[derive(Clone, Copy, Debug, Default)]
pub struct FsckOptions {
    /// Gives directories and sound files too.
    pub lists_all: bool,
    /// Counts open files only as such, and does not give them.
    pub skips_open_files: bool,
    /// Has the DataNodes read and verify every replica. Damage is reported to the NameNode.
    pub verifies: bool,
}

/// A running check. A file that is renamed meanwhile may be seen twice, or not at all.
#[derive(Debug)]
pub struct Fsck {
    client: Client,
    options: FsckOptions,
    /// `None` at the end.
    next: Option<Check>,
    /// A file that has more blocks in the next slice.
    partial: Option<EntryCheck>,
    tally: Tally,
}

impl Fsck {
    pub(crate) fn new(client: Client, path: &str, options: FsckOptions) -> Self {
        let lists_all = options.lists_all || options.verifies;
        let next = Some(Check { path: path.into(), after: None, lists_all });
        Self { client, options, next, partial: None, tally: Tally::default() }
    }

    /// The counts so far.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// The entries of the next slice, which may be none, or `None` at the end.
    pub async fn next_slice(&mut self) -> Result<Option<Vec<EntryCheck>>> {
        let Some(mut entries) = self.fetch().await? else { return Ok(None) };
        if self.options.verifies {
            let before: Vec<u64> = entries.iter().map(unreachable).collect();
            self.verify(&mut entries).await;
            for at in (0..entries.len()).rev() {
                if unreachable(&entries[at]) > before[at] {
                    let found = self.look_again(&entries[at].path).await?;
                    entries.splice(at..=at, found);
                }
            }
        }
        if self.options.skips_open_files {
            let open = entries.extract_if(.., |entry| entry.attributes.is_open);
            self.tally.open_files += open.count() as u64;
        }
        entries.iter().for_each(|entry| self.tally.count(entry));
        entries.retain(|entry| self.options.lists_all || !entry.is_sound());
        Ok(Some(entries))
    }

    /// A replica that was not where it should be may have been moved or deleted since it was listed.
    async fn look_again(&self, path: &str) -> Result<Option<EntryCheck>> {
        let mut again = Self::new(self.client.clone(), path, self.options);
        loop {
            let mut entries = match again.fetch().await {
                Ok(Some(entries)) => entries,
                Err(cause) if cause.kind != ErrorKind::NotFound => return Err(cause),
                _ => return Ok(None),
            };
            entries.truncate(1);
            self.verify(&mut entries).await;
            if !entries.is_empty() {
                return Ok(entries.pop());
            }
        }
    }

    /// The whole entries of the next slice.
    async fn fetch(&mut self) -> Result<Option<Vec<EntryCheck>>> {
        let Some(call) = &mut self.next else { return Ok(None) };
        let checked = self.client.ask(call).await?;
        let mut entries = checked.entries;
        // A file that has gone since the last slice is left out.
        if let (Some(mut start), Some(rest)) = (self.partial.take(), entries.first_mut())
            && start.attributes.id == rest.attributes.id
        {
            start.blocks.append(&mut rest.blocks);
            rest.blocks = start.blocks;
        }
        if checked.next.as_ref().is_some_and(|next| next.offset.is_some()) {
            self.partial = entries.pop();
        }
        match checked.next {
            Some(position) => call.after = Some(position),
            None => self.next = None,
        }
        self.tally.add(&checked.others);
        Ok(Some(entries))
    }

    async fn verify(&self, entries: &mut [EntryCheck]) {
        let mut verifications = Vec::new();
        for block in entries.iter_mut().flat_map(|entry| &mut entry.blocks) {
            let call = BlockCrc { block: block.id, stamp: block.stamp, len: block.len };
            for replica in &mut block.replicas {
                if !block.is_open && matches!(replica.standing, Standing::Good | Standing::Leaving)
                {
                    verifications.push((call, replica));
                }
            }
        }
        stream::iter(verifications)
            .for_each_concurrent(PARALLEL_VERIFICATIONS, |it| self.verify_replica(it.0, it.1))
            .await;
    }

    async fn verify_replica(&self, call: BlockCrc, replica: &mut ReplicaCheck) {
        let datanodes = &self.client.shared.datanodes;
        let outcome =
            async { datanodes.connection(&replica.node, call.block).await?.call(&call).await };
        let Err(cause) = outcome.await else { return };
        if cause.kind != ErrorKind::Corrupt {
            replica.standing = Standing::Unreachable;
            return;
        }
        replica.standing = Standing::Corrupt;
        let report = ReportCorrupt { block: call.block, stamp: call.stamp, node: replica.node.id };
        // The finding stands without it, and the next slice meets the same outage.
        let _ = self.client.ask(&report).await;
    }
}

fn unreachable(entry: &EntryCheck) -> u64 {
    entry.blocks.iter().map(|block| block.count(Standing::Unreachable)).sum()
}
