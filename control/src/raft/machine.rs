//! The state and its checkpoints, as openraft sees them.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use parking_lot::Mutex;
use ringfs_core::limits::KIB;
use ringfs_core::{Result, error};

use super::Types;
use super::convert::Mirror;
use crate::checkpoint::{Checkpoints, Received, Stored};
use crate::disk;
use crate::log::Entry;
use crate::pipeline::Pipeline;

/// After applying this much of a backlog, heartbeats and answers get their turn.
const TURN_BYTES: usize = 128 * KIB;

/// A checkpoint on its way from a leader to a follower.
pub enum Image {
    Stored(Stored),
    Received(Box<Received>),
}

#[derive(Clone)]
pub struct Machine {
    pub pipeline: Arc<Mutex<Pipeline>>,
    pub checkpoints: Arc<Checkpoints>,
}

impl Machine {
    /// Writes a checkpoint of the state as it is now, while the state goes on changing.
    pub async fn checkpoint(&self) -> Result<()> {
        let (progress, snapshot, covered) = self.pipeline.lock().snapshot();
        let checkpoints = self.checkpoints.clone();
        disk::blocking(move || checkpoints.write(progress, snapshot)).await?;
        self.pipeline.lock().checkpointed(covered);
        Ok(())
    }

    fn current(&self) -> Option<SnapshotOf<Types, Image>> {
        let stored = self.checkpoints.current()?;
        let meta = stored.progress.clone().into_raft();
        Some(SnapshotOf::<Types, _> { meta, snapshot: Image::Stored(stored) })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.pipeline.lock().progress().clone().into_raft();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut turn_bytes = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            if turn_bytes >= TURN_BYTES {
                turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            let entry = Entry::from_raft(entry);
            turn_bytes += entry.bytes();
            self.pipeline.lock().apply(entry)?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    /// Openraft stops for good if a builder fails, as it would on a full disk. So the node writes
    /// its checkpoints itself, and then triggers a builder that only announces the result.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        Some(Builder { machine: self.clone(), write: force })
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { machine: self.clone(), write: true }
    }

    async fn install_snapshot(
        &mut self,
        _meta: &SnapshotMetaOf<Types>,
        image: Image,
    ) -> io::Result<()> {
        let checkpoints = self.checkpoints.clone();
        let install = move || {
            let Received { draft, progress, state } = match image {
                Image::Received(received) => *received,
                Image::Stored(stored) => checkpoints.copy(&stored)?,
            };
            checkpoints.publish(draft, progress.clone())?;
            Ok((progress, state))
        };
        let (progress, state) = disk::blocking(install).await?;
        let old = self.pipeline.lock().replace(progress, state);
        tokio::task::spawn_blocking(move || drop(old));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        Ok(self.current())
    }
}

pub struct Builder {
    machine: Machine,
    write: bool,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Image>> {
        if self.write {
            self.machine.checkpoint().await?;
        }
        Ok(self.machine.current().ok_or_else(|| error!(NotFound, "there is no checkpoint"))?)
    }
}
