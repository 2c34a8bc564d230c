//! `dfsperf`, the benchmark of ringfs. `docs/benchmarks.md` gives its method.

mod bench;
mod compare;
mod data;
mod java;
mod load;
mod machine;
mod meter;
mod options;
mod process;
mod rounds;
mod row;
mod scratch;
mod suite;
mod waiter;
mod workloads;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use ringfs_core::Result;

use options::Options;
use row::Printer;
use waiter::Waiter;
use workloads::Workload;

/// Measures a ringfs cluster. Every write is durable, and every read is verified
#[derive(Parser)]
#[command(name = "dfsperf", version, args_override_self = true)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Workload(Workload),
    /// Run workloads in turn with fio, and store the medians and ratios
    Suite(suite::Suite),
    /// Run workloads in turn on a peer and on ringfs, and store the medians and ratios
    Compare(compare::Compare),
    /// Draw the stored ratios to HDFS as SVG
    Chart(compare::chart::Chart),
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with(scratch::RINGFS)) {
        return ringfs_cli::main();
    }
    let Err(error) = run(arguments()) else { return ExitCode::SUCCESS };
    note(error);
    ExitCode::FAILURE
}

/// The command line. A comparison has its own defaults for some of the shared options.
fn arguments() -> Arguments {
    let arguments = Arguments::parse();
    let Command::Compare(_) = arguments.command else { return arguments };
    let mut command = Arguments::command();
    for (name, value) in compare::DEFAULTS {
        command = command.mut_arg(name, |option| option.default_value(value));
    }
    Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn run(Arguments { command, options }: Arguments) -> Result<()> {
    if cfg!(debug_assertions) {
        note("this is a debug build; measure with --release");
    }
    let (waiter, mut printer) = (Waiter::new()?, Printer::new(options.json));
    match command {
        Command::Workload(workload) => {
            workload.run(&options, &waiter, &mut |row| printer.print(&row))
        }
        Command::Suite(suite) => suite.run(&options, &waiter, &mut printer),
        Command::Compare(compare) => compare.run(&options, &waiter, &mut printer),
        Command::Chart(chart) => chart.run(),
    }
}

/// Writes one line to standard error, which may be closed.
fn note(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "dfsperf: {message}");
}
