//! What a DataNode knows of one replica.

use rkyv::{Archive, Deserialize, Serialize};

use crate::{BlockId, Stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum ReplicaState {
    /// Open, and holding every byte that its writer was told it holds.
    Writing,
    /// It was open when the DataNode stopped, so bytes that were not synced may be gone.
    Interrupted,
    /// Closed and synced.
    Finalized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Replica {
    pub block: BlockId,
    pub stamp: Stamp,
    pub len: u64,
    pub state: ReplicaState,
}
