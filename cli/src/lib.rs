//! The `ringfs` command, and the launcher of local clusters that it shares with tests and
//! benchmarks.

pub mod cluster;
mod failure;
mod interrupt;
mod node;
mod output;
mod text;
mod up;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ringfs_core::Result;

/// A distributed file system for analytics clusters
#[derive(Parser)]
#[command(name = "ringfs", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, until Ctrl-C
    Up(up::Up),
    /// Run a NameNode
    Namenode(node::NameNode),
    /// Run a DataNode
    Datanode(node::DataNode),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Up(command) => command.run(),
        Command::Namenode(command) => command.run(),
        Command::Datanode(command) => command.run(),
    };
    outcome.map_err(failure::complain).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}
