//! `ringfs admin`: the operator's commands.

mod allow;
mod backup;
mod balance;
mod duty;
mod fsck;
mod members;
mod open_files;
mod report;
pub mod status;
mod tiers;

use ringfs_core::Result;

pub use self::backup::restore;
use crate::files::Shell;

#[derive(clap::Subcommand)]
pub enum Admin {
    /// Show the nodes, their space, and the health of the blocks
    Report(report::Report),
    /// Check the blocks of a tree; exits with 1 if data is missing
    Fsck(fsck::Fsck),
    /// List the files that are being written, or take them from their writers
    OpenFiles(open_files::OpenFiles),
    /// Move all blocks off a DataNode, so that it can be stopped for good
    Drain(duty::Drain),
    /// Let a DataNode be away for a while, without copying its blocks
    Maintenance(duty::Maintenance),
    /// Forget a DataNode that is drained or dead
    Retire(duty::Retire),
    /// Choose the DataNodes that may join
    #[command(subcommand)]
    Allow(allow::Allow),
    /// Even out the fill of the DataNodes, and of each node's disks
    Balance(balance::Balance),
    /// Hand the lead to another NameNode
    Failover(members::Failover),
    /// List, add and remove NameNodes
    #[command(subcommand)]
    Member(members::Member),
    /// Save the namespace to a local file
    Backup(backup::Backup),
    /// Let a restored cluster delete the data that is newer than its backup
    Release(backup::Release),
}

impl Admin {
    /// Whether it has a draft to remove when it is interrupted.
    pub fn writes(&self) -> bool {
        matches!(self, Self::Backup(_))
    }

    pub async fn run(self, shell: &Shell) -> Result<()> {
        match self {
            Self::Report(command) => command.run(shell).await,
            Self::Fsck(command) => command.run(shell).await,
            Self::OpenFiles(command) => command.run(shell).await,
            Self::Drain(command) => command.run(shell).await,
            Self::Maintenance(command) => command.run(shell).await,
            Self::Retire(command) => command.run(shell).await,
            Self::Allow(command) => command.run(shell).await,
            Self::Balance(command) => command.run(shell).await,
            Self::Failover(command) => command.run(shell).await,
            Self::Member(command) => command.run(shell).await,
            Self::Backup(command) => command.run(shell).await,
            Self::Release(command) => command.run(shell).await,
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Style {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Style {
    /// Prints the outcome of a command, for a program or for a person.
    pub fn print(self, shell: &Shell, value: &impl serde::Serialize, words: &str) -> Result<()> {
        if self.json { shell.out.json(value) } else { shell.out.line(words) }
    }
}

/// Such as `1 block` and `2 blocks`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
