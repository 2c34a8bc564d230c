//! `dfsperf compare`: Apache HDFS, other peers and ringfs in turn, on one disk.

mod cases;
pub mod chart;
mod column;
mod hdfs;
mod java_side;
mod network;
mod page_cache;
mod ringfs;
mod seaweedfs;
mod short_circuit;
mod side;
mod stage;
mod table;
mod targets;
mod turn;

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::PossibleValuesParser;
use ringfs_core::{Result, ensure};
use serde_json::json;

use crate::java::Java;
use crate::machine::Machine;
use crate::note;
use crate::options::{Options, data_size, up_to};
use crate::rounds::Rounds;
use crate::row::{Figure, Printer};
use crate::waiter::Waiter;
use cases::{CASES, Case};
use column::{Column, Peer};
use seaweedfs::Weed;
use stage::Stage;
use table::{Comparison, Turns};
use turn::Task;

const WARM_UP_SIZE: ByteSize = ByteSize::mib(512);

/// Lower than in a run of ringfs alone, since several columns take their turns.
pub const DEFAULTS: [(&str, &str); 2] = [("size", "2GiB"), ("duration", "2s")];

#[derive(clap::Args)]
#[command(after_help = "Here the defaults are --size 2GiB, --duration 2s, and --files 10000 for \
                        smallfiles and 20000 for meta, or a tenth of that with one stream.")]
pub struct Compare {
    /// The workloads or rows to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(cases::names()))]
    names: Vec<String>,
    /// The systems to compare with
    #[arg(long, value_delimiter = ',', default_value = "hdfs")]
    peer: Vec<Peer>,
    /// Run each workload again with one stream, while its JVMs are warm
    #[arg(long)]
    also_one_stream: bool,
    #[command(flatten)]
    rounds: Rounds,
    /// Hadoop's jars [default: those that tests/hadoop/run fetches]
    #[arg(long, value_name = "PATH")]
    classpath: Option<String>,
    /// The folder of the libhadoop.so of those jars, for `local` [default: that of tests/hadoop]
    #[arg(long, value_name = "DIR")]
    libhadoop: Option<PathBuf>,
    /// SeaweedFS's program [default: the one that tests/hadoop/run finds or fetches]
    #[arg(long, value_name = "PATH")]
    weed: Option<PathBuf>,
    /// The heap of each JVM
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = data_size)]
    heap: ByteSize,
    /// The most turns that may go to warming the JVMs, for each workload
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = up_to(100))]
    warm_ups: usize,
    /// Use no network namespace. The congestion control may then differ between the systems
    #[arg(long)]
    host_tcp: bool,
}

impl Compare {
    pub fn run(&self, options: &Options, waiter: &Waiter, printer: &mut Printer) -> Result<()> {
        let options = &checked(options)?;
        let mut cases: Vec<_> =
            CASES.iter().filter(|case| !case.wanted(&self.names).is_empty()).collect();
        // Fetching takes the host's network.
        let mut stage = self.fetch(&cases, options, waiter)?;
        let machine = Machine::describe(&options.dir);
        let is_isolated = !self.host_tcp && !cases.iter().all(|case| case.is_local());
        if is_isolated {
            network::isolate(waiter)?;
        }
        if let (Some(_), Err(error)) = (&stage.with_library, short_circuit::check(options)) {
            if !self.names.is_empty() {
                return Err(error);
            }
            note(error.context("local is left out"));
            cases.retain(|case| !case.is_local());
        }
        self.rounds.make_folder()?;
        for case in cases {
            let mut columns = Column::all(&self.peer, case);
            columns.retain(|&column| !self.rows(case, column).is_empty());
            stage.prepare(case, &columns, options)?;
            let mut result = json!({
                "peer": stage.describe(case)?,
                "tcp_congestion_of_all": is_isolated.then_some(network::CONGESTION_CONTROL),
                "warm_up_jit_shares": self.warm_up(case, &mut stage, options)?,
            });
            let again = self.also_one_stream && case.workload.streams(options) > 1;
            for streams in [options.streams].into_iter().chain(again.then_some(Some(1))) {
                let options = &case.options(&Options { streams, ..options.clone() });
                let turns = self.turns(case, &columns, &mut stage, options)?;
                let rows = Comparison::all(&turns, options.replication);
                result["rows"] = json!(rows);
                self.rounds.store(&case.file_name(options), &machine, options, result.clone())?;
                rows.iter().try_for_each(|row| row.print(printer))?;
            }
            stage.end_case()?;
        }
        Ok(())
    }

    /// Gets the programs that `cases` need.
    fn fetch<'a>(
        &self,
        cases: &[&Case],
        options: &Options,
        waiter: &'a Waiter,
    ) -> Result<Stage<'a>> {
        let weed = (self.peer.contains(&Peer::Seaweedfs))
            .then(|| Weed::find(self.weed.as_deref(), options, waiter))
            .transpose()?;
        let java = Java::compile(self.classpath.as_deref(), self.heap, &options.dir, waiter)?;
        let with_library = (cases.iter().any(|case| case.is_local()))
            .then(|| java.with_library(self.libhadoop.as_deref(), waiter))
            .transpose()?;
        Ok(Stage { sides: BTreeMap::new(), java, with_library, weed, seaweedfs: None, waiter })
    }

    fn rows(&self, case: &Case, column: Column) -> Vec<&'static str> {
        column.rows(case, &case.wanted(&self.names))
    }

    /// For each column with JVMs, their compilers' share of the CPU time in each turn.
    fn warm_up(
        &self,
        case: &Case,
        stage: &mut Stage,
        options: &Options,
    ) -> Result<BTreeMap<Column, Vec<Figure>>> {
        note(format_args!("{}, warming the JVMs", case.name));
        // One stream would take too long to make the calls that warm a JVM.
        let streams = options.streams.filter(|&streams| streams > 1);
        let size = options.size.min(WARM_UP_SIZE);
        let options = &case.options(&Options { size, streams, ..options.clone() });
        let mut all = BTreeMap::new();
        for (&column, side) in &mut stage.sides {
            let task =
                Task { case, options, wanted: &self.rows(case, column), waiter: stage.waiter };
            let (shares, is_warm) =
                side.warm_up(task, self.warm_ups).map_err(|it| it.context(column.title()))?;
            if !is_warm {
                note(format_args!("{} may not be warm yet; raise --warm-ups", column.title()));
            }
            all.insert(column, shares);
        }
        Ok(all)
    }

    fn turns(
        &self,
        case: &Case,
        columns: &[Column],
        stage: &mut Stage,
        options: &Options,
    ) -> Result<Turns> {
        let mut turns: Turns =
            Column::all(&self.peer, case).into_iter().map(|it| (it, vec![])).collect();
        let (name, rounds, waiter) = (case.file_name(options), self.rounds.count, stage.waiter);
        for round in 0..rounds {
            note(format_args!("{name}, round {} of {rounds}", round + 1));
            // Each column takes its turn at going first.
            for &column in columns.iter().cycle().skip(round).take(columns.len()) {
                let task = Task { case, options, wanted: &self.rows(case, column), waiter };
                turns.entry(column).or_default().push(stage.take_turn(column, task)?);
            }
        }
        Ok(turns)
    }
}

/// The options, if both systems can follow them, with the absolute folder that Hadoop needs.
fn checked(options: &Options) -> Result<Options> {
    let (replicas, datanodes) = (options.replication, options.datanodes());
    ensure!(
        options.url.is_none(),
        InvalidArgument,
        "a comparison starts clusters of its own; leave --url out"
    );
    ensure!(
        options.namenodes == 1,
        InvalidArgument,
        "HDFS runs with one NameNode here; leave --namenodes out"
    );
    ensure!(
        datanodes >= replicas.into(),
        InvalidArgument,
        "--replication {replicas} needs as many DataNodes, and --datanodes is {datanodes}"
    );
    let dir = std::path::absolute(&options.dir)?;
    // Hadoop reads a folder as a list of URIs, and Java splits a class path at colons.
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-+@=~".contains(letter);
    ensure!(
        dir.to_str().is_some_and(|dir| dir.chars().all(is_plain)),
        InvalidArgument,
        "HDFS cannot keep its data under {}; choose a --dir with a plainer name",
        dir.display()
    );
    Ok(Options { dir, ..options.clone() })
}
