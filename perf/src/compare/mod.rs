//! `dfsperf compare`: Apache HDFS and ringfs in turn, on one disk.

mod cases;
mod hdfs;
mod network;
mod ringfs;
mod short_circuit;
mod side;
mod table;
mod turn;

use std::fs::File;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::PossibleValuesParser;
use ringfs_core::config::DataNodeConfig;
use ringfs_core::{Result, ensure};
use serde_json::json;

use crate::bench::{self, Setup};
use crate::java::{Java, Settings};
use crate::machine::Machine;
use crate::note;
use crate::options::{Options, data_size, up_to};
use crate::rounds::Rounds;
use crate::row::{Figure, Printer, Row};
use crate::scratch::Scratch;
use crate::waiter::Waiter;
use cases::{CASES, Case};
use hdfs::Hdfs;
use side::Side;
use table::Comparison;

const COLUMNS: [&str; 3] = ["HDFS", "ringfs with the Java client", "ringfs with its own client"];

const WARM_UP_SIZE: ByteSize = ByteSize::mib(512);
/// The JVMs are warm after a turn in which compiling took at most this share of the CPU time.
const WARM_JIT_SHARE: f64 = 0.1;

/// Lower than in a run of ringfs alone, since three columns take their turns.
pub const DEFAULTS: [(&str, &str); 2] = [("size", "2GiB"), ("duration", "2s")];

#[derive(clap::Args)]
#[command(after_help = "Here the defaults are --size 2GiB, --duration 2s, and --files 10000 \
                        (meta 20000).")]
pub struct Compare {
    /// The workloads or rows to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(cases::names()))]
    names: Vec<String>,
    /// The system to compare with
    #[arg(long, value_parser = ["hdfs"])]
    peer: String,
    #[command(flatten)]
    rounds: Rounds,
    /// Hadoop's jars [default: those that tests/hadoop/run fetches]
    #[arg(long, value_name = "PATH")]
    classpath: Option<String>,
    /// The folder of the libhadoop.so of those jars, for `local` [default: that of tests/hadoop]
    #[arg(long, value_name = "DIR")]
    libhadoop: Option<PathBuf>,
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

/// The two clusters that the Java client loads. Cases with the same settings share them.
struct Sides<'a> {
    settings: Settings,
    both: [Side<'a>; 2],
    /// It holds ringfs's nodes, and is removed after they are killed.
    _scratch: Scratch,
}

impl Compare {
    pub fn run(&self, options: &Options, waiter: &Waiter, printer: &mut Printer) -> Result<()> {
        let options = &checked(options)?;
        let java = Java::compile(self.classpath.as_deref(), self.heap, &options.dir, waiter)?;
        let ([jdk, hadoop], machine) = (java.versions(waiter)?, Machine::describe(&options.dir));
        let mut cases: Vec<_> =
            CASES.iter().filter(|it| !it.wanted(&self.names).is_empty()).collect();
        // It may have to be fetched, which takes the host's network.
        let with_library = (cases.iter().any(|case| case.is_local()))
            .then(|| java.with_library(self.libhadoop.as_deref(), waiter))
            .transpose()?;
        let is_isolated = !self.host_tcp && !cases.iter().all(|case| case.is_local());
        if is_isolated {
            network::isolate(waiter)?;
        }
        if let (Some(_), Err(error)) = (&with_library, short_circuit::check(&options.dir)) {
            if !self.names.is_empty() {
                return Err(error);
            }
            note(error.context("local is left out"));
            cases.retain(|case| !case.is_local());
        }
        self.rounds.make_folder()?;
        let mut running: Option<Sides> = None;
        for case in cases {
            let options = &case.options(options);
            let mut settings = hdfs::settings(options, case.buffer_bytes());
            let mut javas = [&java; 2];
            if let Some(with_library) = with_library.as_ref().filter(|_| case.is_local()) {
                settings.extend(short_circuit::settings(java.folder()));
                javas = with_library.each_ref();
            }
            running.take_if(|sides| sides.settings != settings);
            let sides = match &mut running {
                Some(sides) => sides,
                none => none.insert(Sides::start(javas, settings, options, waiter)?),
            };
            note(format_args!("{}, warming the JVMs", case.name));
            let warm_ups = json!({
                "hdfs": self.warm_up(case, &mut sides.both, 0, options)?,
                "ringfs_java": self.warm_up(case, &mut sides.both, 1, options)?,
            });
            let rows = Comparison::all(&self.columns(case, &mut sides.both, options, waiter)?);
            let peer = json!({
                "hadoop": hadoop,
                "hadoop_of_both_clients": javas[1].versions(waiter)?[1],
                "java": jdk,
                "jvm_options": java.options(),
                "settings": sides.settings,
            });
            let tcp = is_isolated.then_some(network::CONGESTION_CONTROL);
            let result = json!({
                "peer": peer,
                "tcp_congestion_of_all": tcp,
                "warm_up_jit_shares": warm_ups,
                "rows": rows,
            });
            let suffix = match options.replication {
                1 => String::new(),
                replicas => format!("-{replicas}-replicas"),
            };
            let name = format!("{}-{}{suffix}", self.peer, case.name);
            self.rounds.store(&name, &machine, options, result)?;
            rows.iter().try_for_each(|row| row.print(printer))?;
        }
        Ok(())
    }

    /// Takes turns that do not count, and gives the compilers' share of the CPU time in each.
    fn warm_up(
        &self,
        case: &Case,
        sides: &mut [Side; 2],
        column: usize,
        options: &Options,
    ) -> Result<Vec<Figure>> {
        let (side, name, wanted) = (&mut sides[column], COLUMNS[column], case.wanted(&self.names));
        let options = &Options { size: options.size.min(WARM_UP_SIZE), ..options.clone() };
        let mut shares = Vec::new();
        while shares.len() < self.warm_ups {
            let before = side.cpu_seconds();
            turn::take(side, case, options, &wanted).map_err(|error| error.context(name))?;
            let after = side.cpu_seconds();
            let [jit, all] = [0, 1].map(|at| after[at] - before[at]);
            // A node that was restarted has lost its time.
            let share = if jit > 0.0 { jit / all.max(jit) } else { 0.0 };
            shares.push(Figure(share));
            if share <= WARM_JIT_SHARE && shares.len() >= case.least_warm_ups() {
                return Ok(shares);
            }
        }
        note(format_args!("{name} may not be warm yet; raise --warm-ups"));
        Ok(shares)
    }

    /// For each column, the rows of each round.
    fn columns(
        &self,
        case: &Case,
        sides: &mut [Side; 2],
        options: &Options,
        waiter: &Waiter,
    ) -> Result<[Vec<Vec<Row>>; 3]> {
        let wanted = case.wanted(&self.names);
        let mut take_turn = |column: usize| {
            // What the last turn left for the disk to do must not fall to this one.
            rustix::fs::syncfs(File::open(&options.dir)?).map_err(std::io::Error::from)?;
            let rows = match sides.get_mut(column) {
                Some(side) => turn::take(side, case, options, &wanted),
                None => native_turn(case, options, &wanted, waiter),
            };
            rows.map_err(|error| error.context(COLUMNS[column]))
        };
        let mut columns: [Vec<_>; 3] = Default::default();
        for round in 0..self.rounds.count {
            note(format_args!("{}, round {} of {}", case.name, round + 1, self.rounds.count));
            // Each column takes its turn at going first.
            for column in (round..round + 3).map(|place| place % 3) {
                columns[column].push(take_turn(column)?);
            }
        }
        Ok(columns)
    }
}

impl<'a> Sides<'a> {
    fn start(
        [servers, java]: [&Java; 2],
        settings: Settings,
        options: &Options,
        waiter: &'a Waiter,
    ) -> Result<Self> {
        note("starting HDFS and ringfs");
        let hdfs = Hdfs::start(servers, &settings, options, waiter)?;
        let hdfs = Side::start(Box::new(hdfs), java, &settings, options, waiter)?;
        let datanode = |config: &mut DataNodeConfig| {
            config.domain_socket = settings.get(short_circuit::SOCKET_KEY).map(PathBuf::from);
        };
        let setup = Setup { datanode: &datanode, ..Setup::default() };
        let (cluster, scratch) = bench::start_cluster(options, &setup)?;
        let ringfs = Side::start(Box::new(cluster), java, &settings, options, waiter)?;
        Ok(Self { settings, both: [hdfs, ringfs], _scratch: scratch })
    }
}

/// The workload as `dfsperf` runs it alone, on a new cluster.
fn native_turn(
    case: &Case,
    options: &Options,
    wanted: &[&str],
    waiter: &Waiter,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    case.workload.run(options, waiter, &mut |row| {
        rows.extend(wanted.contains(&&*row.row).then_some(row));
        Ok(())
    })?;
    Ok(rows)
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
