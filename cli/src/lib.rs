//! The `ringfs` command, and the launcher of local clusters that it shares with tests and
//! benchmarks.

mod admin;
mod cache;
pub mod cluster;
mod failure;
mod files;
mod http;
mod interrupt;
mod node;
mod output;
mod policy;
mod text;
mod up;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ringfs_core::Result;

/// Enough to keep a disk's queue filled with the reads of small files.
const LOCAL_IO_THREADS: usize = 8;

/// A distributed file system for analytics clusters
#[derive(Parser)]
#[command(name = "ringfs", version)]
struct Arguments {
    /// The cluster, with commas between several NameNodes
    #[arg(long, global = true, env = "RINGFS_URL", default_value = ringfs_client::DEFAULT_URL)]
    #[arg(display_order = 100)]
    url: String,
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
    #[command(flatten)]
    Files(files::Command),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let Arguments { url, command } = Arguments::parse();
    let outcome = match command {
        Command::Files(command) => return command.run(&url),
        Command::Up(command) => command.run(),
        Command::Namenode(command) => command.run(),
        Command::Datanode(command) => command.run(),
    };
    outcome.map_err(failure::complain).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    Ok(builder.max_blocking_threads(LOCAL_IO_THREADS).enable_all().build()?)
}
