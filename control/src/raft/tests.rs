//! Openraft's own tests of a store.

use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use parking_lot::Mutex;
use ringfs_core::ClusterId;
use ringfs_core::config::NameNodeConfig;
use tempfile::TempDir;

use super::{LogStore, Machine, Types};
use crate::checkpoint::{Checkpoints, Progress};
use crate::log::Log;
use crate::pipeline::Pipeline;
use crate::state::{Genesis, State};

struct EmptyStores;

impl StoreBuilder<Types, LogStore, Machine, TempDir> for EmptyStores {
    async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Types>> {
        let (dir, config) = (tempfile::tempdir().unwrap(), NameNodeConfig::default());
        let log_dir = dir.path().join("log");
        Log::create(&log_dir, 1, []).unwrap();
        let store = LogStore(Arc::new(Log::open(&log_dir, 1).unwrap()));
        let genesis = Genesis { cluster: ClusterId(1), pool: 1, superuser: "root".into() };
        let state = State::new(&config, &genesis, 1);
        let pipeline = Pipeline::new(state, Progress::default(), Arc::default());
        let checkpoints = Arc::new(Checkpoints::open(dir.path(), &config).unwrap().0);
        Ok((dir, store, Machine { pipeline: Arc::new(Mutex::new(pipeline)), checkpoints }))
    }
}

#[tokio::test]
async fn passes_the_storage_suite() {
    Suite::test_all(EmptyStores).await.unwrap();
}
