//! The start and the stop of a NameNode.

use std::sync::Arc;
use std::thread;

use ringfs_core::config::NameNodeConfig;
use ringfs_core::{Error, ErrorKind, Result, ensure};
use ringfs_server::{net, stop_signal};
use tokio::runtime::{Builder, Runtime};

use crate::checkpoint::Checkpoints;
use crate::folder::Folder;
use crate::log::Log;
use crate::node::{Node, Parts};
use crate::server;
use crate::state::State;

/// Runs a NameNode on this thread. Gives `Ok` on SIGTERM or SIGINT.
pub fn run(config: NameNodeConfig) -> Result<()> {
    let runtime = runtime()?;
    let stop = {
        let _context = runtime.enter();
        stop_signal()?
    };
    serve(runtime, &config, stop)
}

/// Runs a NameNode on this thread until `stop` is ready, and leaves signals alone.
pub fn run_until(config: NameNodeConfig, stop: impl Future<Output = ()>) -> Result<()> {
    serve(runtime()?, &config, stop)
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().thread_name("namenode-files").build()?)
}

fn serve(runtime: Runtime, config: &NameNodeConfig, stop: impl Future<Output = ()>) -> Result<()> {
    let folder = Folder::open(config)?;
    let listener = runtime.block_on(async { net::bind(config.bind) })?;
    let address = config.advertise.clone().unwrap_or(listener.local_addr()?.to_string());
    let addresses = if config.members.is_empty() { vec![address] } else { config.members.clone() };
    let parts = load(config, &folder).map_err(add_cure)?;
    let (log, checkpoints) = (parts.log.clone(), parts.checkpoints.clone());
    let member = async {
        let node = Node::start(parts, addresses.into()).await?;
        tracing::info!(
            "NameNode of cluster {} on {}",
            node.identity.cluster,
            listener.local_addr()?
        );
        tokio::spawn(server::accept(listener, node.clone()));
        Err(node.run().await)
    };
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            () = stop => Ok(()),
            failure = member => failure,
        }
    });
    // Every thread that touches the folder ends before its lock is released.
    checkpoints.close();
    drop(runtime);
    log.close();
    outcome
}

/// Reads the log and the checkpoint side by side.
fn load(config: &NameNodeConfig, folder: &Folder) -> Result<Parts> {
    let identity = folder.identity.clone();
    let (log, loaded) = thread::scope(|scope| {
        let log = scope.spawn(|| Log::open(&folder.log_dir(), identity.salt));
        let loaded = Checkpoints::open(&folder.data_dir(), config);
        (log.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), loaded)
    });
    let (log, (checkpoints, state)) = (log?, loaded?);
    let state = state.unwrap_or_else(|| State::new(config, &identity.genesis(), fastrand::u64(..)));
    let path = checkpoints.path();
    let path = path.display();
    ensure!(state.cluster() == identity.cluster, Corrupt, "{path} belongs to another cluster");
    let covered = checkpoints.current().and_then(|stored| stored.progress.last);
    ensure!(log.marks().purged <= covered, Corrupt, "{path} is missing, or older than the log");
    Ok(Parts { identity, log: Arc::new(log), checkpoints: Arc::new(checkpoints), state })
}

fn add_cure(mut failure: Error) -> Error {
    if failure.kind == ErrorKind::Corrupt {
        failure.message += "; starting would lose acknowledged changes, so check the disk and \
                            restore the files";
    }
    failure
}
