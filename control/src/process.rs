//! The start and the stop of a NameNode.

use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use ringfs_core::config::NameNodeConfig;
use ringfs_core::{ErrorKind, Result, ensure};
use ringfs_server::{net, stop_signal};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::checkpoint::Checkpoints;
use crate::folder::Folder;
use crate::log::Log;
use crate::node::{Node, Parts};
use crate::state::State;
use crate::{lobby, server};

const ROOM_RETRY: Duration = Duration::from_secs(2);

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
    let mut stop = pin!(stop);
    let parts = runtime.block_on(async {
        tokio::select! {
            biased;
            () = &mut stop => Ok(None),
            parts = enter(config, &folder, (&listener, &address)) => parts.map(Some),
        }
    });
    let Some(parts) = parts? else { return Ok(()) };
    let (log, checkpoints) = (parts.log.clone(), parts.checkpoints.clone());
    let outcome = runtime.block_on(async {
        let node = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            node = Node::start(parts, address, config.members.clone()) => node?,
        };
        let (cluster, bound) = (node.identity.cluster, listener.local_addr()?);
        tracing::info!("NameNode of cluster {cluster} on {bound}");
        tokio::spawn(server::accept(listener, node.clone()));
        tokio::select! {
            biased;
            () = stop.then(|()| node.resign()) => Ok(()),
            failure = node.run() => Err(failure),
        }
    });
    // Every thread that touches the folder ends before its lock is released.
    checkpoints.close();
    drop(runtime);
    log.close();
    outcome
}

/// Loads the folder. A member of several that has no room to join in waits for some.
async fn enter(
    config: &NameNodeConfig,
    folder: &Folder,
    port: (&TcpListener, &str),
) -> Result<Parts> {
    loop {
        match try_enter(config, folder, port).await {
            Err(cause) if cause.kind == ErrorKind::NoSpace && config.members.len() > 1 => {
                tracing::error!("{cause}; this NameNode starts when there is room");
                tokio::time::sleep(ROOM_RETRY).await;
            }
            outcome => return outcome,
        }
    }
}

/// If the folder is empty or damaged, first waits to be admitted as a new member.
async fn try_enter(
    config: &NameNodeConfig,
    folder: &Folder,
    port: (&TcpListener, &str),
) -> Result<Parts> {
    let damage = match folder.data_dir().exists().then(|| load(config, folder)) {
        Some(Err(cause)) if matches!(cause.kind, ErrorKind::Corrupt | ErrorKind::NotFound) => {
            Some(cause)
        }
        Some(outcome) => return outcome,
        None => None,
    };
    lobby::wait(folder, config, port, damage).await?;
    load(config, folder)
}

/// Reads the log and the checkpoint side by side.
fn load(config: &NameNodeConfig, folder: &Folder) -> Result<Parts> {
    let identity = folder.identity()?;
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
