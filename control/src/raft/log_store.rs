//! The log, as openraft sees it.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use ringfs_core::limits::KIB;

use super::Types;
use super::convert::Mirror;
use crate::log::{Log, Record};

/// The entries in one message to a follower, unless a single one is larger.
const MESSAGE_BYTES: usize = 512 * KIB;

#[derive(Clone)]
pub struct LogStore(pub Arc<Log>);

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.0.read(range, usize::MAX).await?.into_raft())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.0.read(start..end, MESSAGE_BYTES).await?.into_raft())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.marks().vote.into_raft())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = (self.0.marks().purged, self.0.last());
        Ok(LogState { last_purged_log_id: purged.into_raft(), last_log_id: last.into_raft() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        Ok(self.0.write(Record::Vote(Mirror::from_raft(*vote))).await?)
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.0.commit(Mirror::from_raft(committed));
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.0.marks().committed.into_raft())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let records = entries.into_iter().map(|entry| Record::Entry(Mirror::from_raft(entry)));
        self.0.append(records, |outcome| callback.io_completed(outcome.map_err(Into::into)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        Ok(self.0.write(Record::Truncate(last.next_index())).await?)
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.0.purge(Mirror::from_raft(last));
        Ok(())
    }
}
