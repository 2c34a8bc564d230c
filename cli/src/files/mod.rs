//! The commands that are clients of a cluster.

mod blocks;
mod change;
mod copy;
mod destination;
mod glob;
mod inspect;
mod mode;
mod progress;
mod shell;
mod sink;
mod source;
mod space;
mod store;
mod transfer;
mod walk;

use std::process::ExitCode;
use std::time::Duration;

use ringfs_client::Client;
use ringfs_core::Result;
use tracing::level_filters::LevelFilter;

use crate::admin::Admin;
use crate::cache::{Cache, Uncache};
use crate::failure::complain;
use crate::interrupt::Interrupt;
use crate::policy::Policies;
pub use shell::Shell;
pub use sink::{DRAFT_PREFIX, DRAFT_SUFFIX};
pub use space::Space;
pub use store::{Item, without_dot};

/// How long local writes get to end and remove their drafts. A read of a pipe may never end.
const LOCAL_IO_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy local files into the cluster
    Put(transfer::Put),
    /// Copy files out of the cluster
    Get(transfer::Get),
    /// Write files to standard output
    Cat(transfer::Cat),
    /// List directories
    Ls(inspect::Ls),
    /// Describe files and directories
    Stat(inspect::Stat),
    /// Make directories
    Mkdir(change::Mkdir),
    /// Move or rename, atomically
    Mv(change::Mv),
    /// Copy within the cluster
    Cp(transfer::Cp),
    /// Remove files and directories
    Rm(change::Rm),
    /// Show the size of trees: their bytes, and those times their replication
    Du(inspect::Du),
    /// Show the cluster's capacity and free space
    Df(space::Df),
    /// Add local files to the end of a file
    Append(transfer::Append),
    /// Shorten files
    Truncate(change::Truncate),
    /// Change permission bits
    Chmod(change::Chmod),
    /// Change the owner or the group
    Chown(change::Chown),
    /// Set how many replicas files should have
    Setrep(change::Setrep),
    /// Show the CRC32C of files
    Checksum(inspect::Checksum),
    /// Choose the classes of device that hold files
    Policy(Policies),
    /// Keep files in the DataNodes' memory
    Cache(Cache),
    /// Stop keeping files in memory
    Uncache(Uncache),
    /// Operate the cluster
    #[command(subcommand)]
    Admin(Admin),
}

impl Command {
    pub fn run(self, url: &str) -> ExitCode {
        let outcome = crate::node::start_logging(LevelFilter::WARN).and_then(|()| {
            let runtime = crate::runtime()?;
            let outcome = runtime.block_on(self.connect_and_run(url));
            runtime.shutdown_timeout(LOCAL_IO_GRACE);
            outcome
        });
        outcome.map_err(complain).unwrap_or(ExitCode::FAILURE)
    }

    async fn connect_and_run(self, url: &str) -> Result<ExitCode> {
        let shell = Shell::new(Client::connect(url).await?);
        // Only writers have something to tidy. Others must die at once, even in a blocked write.
        let writes = matches!(self, Self::Put(_) | Self::Get(_) | Self::Cp(_) | Self::Append(_))
            || matches!(&self, Self::Admin(command) if command.writes());
        let mut interrupt = if writes { Interrupt::listen()? } else { Interrupt::default() };
        let signalled = tokio::select! {
            // First, because Ctrl-C also ends the program that feeds `put -`, whose input then
            // looks complete.
            biased;
            code = interrupt.wait() => Some(code),
            outcome = self.dispatch(&shell) => {
                outcome.and_then(|()| shell.out.flush()).unwrap_or_else(|cause| shell.report(&cause));
                None
            }
        };
        tokio::select! {
            code = interrupt.wait() => return Ok(code.into()),
            () = shell.finish() => {}
        }
        Ok(signalled.unwrap_or(shell.has_failed().into()).into())
    }

    async fn dispatch(self, shell: &Shell) -> Result<()> {
        match self {
            Self::Put(command) => command.run(shell).await,
            Self::Get(command) => command.run(shell).await,
            Self::Cat(command) => command.run(shell).await,
            Self::Ls(command) => command.run(shell).await,
            Self::Stat(command) => command.run(shell).await,
            Self::Mkdir(command) => command.run(shell).await,
            Self::Mv(command) => command.run(shell).await,
            Self::Cp(command) => command.run(shell).await,
            Self::Rm(command) => command.run(shell).await,
            Self::Du(command) => command.run(shell).await,
            Self::Df(command) => command.run(shell).await,
            Self::Append(command) => command.run(shell).await,
            Self::Truncate(command) => command.run(shell).await,
            Self::Chmod(command) => command.run(shell).await,
            Self::Chown(command) => command.run(shell).await,
            Self::Setrep(command) => command.run(shell).await,
            Self::Checksum(command) => command.run(shell).await,
            Self::Policy(command) => command.run(shell).await,
            Self::Cache(command) => command.run(shell).await,
            Self::Uncache(command) => command.run(shell).await,
            Self::Admin(command) => command.run(shell).await,
        }
    }
}
