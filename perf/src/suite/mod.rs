//! `dfsperf suite`: rounds of workloads, each straight after its fio job, since a disk's speed
//! drifts between minutes.

mod fio;

use bytesize::ByteSize;
use clap::ValueEnum;
use ringfs_core::{Result, ensure};
use serde_json::json;

use crate::machine::Machine;
use crate::note;
use crate::options::Options;
use crate::rounds::{self, Rounds};
use crate::row::{Figure, Printer, Row};
use crate::waiter::Waiter;
use crate::workloads::failover::{self, Failover};
use crate::workloads::{Workload, fleet, zipf};
use fio::Job;

const PREFILL_FILES: u64 = 1_000_000;
/// Brings the budget of `cache` nearer to that of a real node.
const CACHE_SCALE: u64 = 4;

#[derive(clap::Args)]
pub struct Suite {
    /// What to run [default: all]
    cases: Vec<Case>,
    #[command(flatten)]
    rounds: Rounds,
    /// Leave out fio, and the ratios
    #[arg(long)]
    no_fio: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    Write,
    /// write, with three replicas
    WriteReplicated,
    Read,
    Randread,
    Smallfiles,
    Meta,
    /// meta, with three NameNodes
    MetaReplicated,
    /// meta --checkpoint, with three NameNodes
    MetaCheckpoint,
    List,
    Hsync,
    Startup,
    Scale,
    Stalls,
    Connections,
    Repair,
    Local,
    /// cache, with four times --hot-size
    Cache,
    Zipf,
    Fleet,
    Sizes,
    Growth,
    Shards,
    /// failover --java, with three trials
    FailoverJava,
    Failover,
}

impl Case {
    fn name(self) -> String {
        self.to_possible_value().expect("no case is hidden").get_name().into()
    }

    fn configure(self, options: &mut Options) -> Workload {
        match self {
            Self::Write => Workload::Write,
            Self::WriteReplicated => {
                options.replication = 3;
                options.datanodes = Some(options.datanodes().max(3));
                Workload::Write
            }
            Self::Read => Workload::Read,
            Self::Randread => Workload::Randread,
            Self::Smallfiles => Workload::Smallfiles,
            Self::Meta => Workload::Meta { checkpoint: None },
            Self::MetaReplicated => {
                options.namenodes = 3;
                Workload::Meta { checkpoint: None }
            }
            Self::MetaCheckpoint => {
                options.namenodes = 3;
                Workload::Meta { checkpoint: Some(PREFILL_FILES) }
            }
            Self::List => Workload::List,
            Self::Hsync => Workload::Hsync,
            Self::Startup => Workload::Startup,
            Self::Scale => Workload::Scale,
            Self::Stalls => Workload::Stalls,
            Self::Connections => Workload::Connections,
            Self::Repair => Workload::Repair,
            Self::Local => Workload::Local,
            Self::Cache => {
                options.hot_size = ByteSize(CACHE_SCALE * options.hot_size.0);
                Workload::Cache
            }
            Self::Fleet => Workload::Fleet(fleet::DEFAULT),
            Self::Sizes => Workload::Sizes,
            Self::Growth => Workload::Growth,
            Self::Shards => Workload::Shards,
            Self::Zipf => Workload::Zipf(zipf::DEFAULT),
            Self::FailoverJava => Workload::Failover(Failover { trials: 3, java: true }),
            Self::Failover => {
                Workload::Failover(Failover { trials: failover::TRIALS, java: false })
            }
        }
    }
}

impl Suite {
    pub fn run(&self, options: &Options, waiter: &Waiter, printer: &mut Printer) -> Result<()> {
        ensure!(
            options.url.is_none(),
            InvalidArgument,
            "a suite starts clusters of its own; leave --url out"
        );
        let fio = (!self.no_fio).then(|| fio::version(waiter)).transpose()?;
        self.rounds.make_folder()?;
        for &case in if self.cases.is_empty() { Case::value_variants() } else { &self.cases } {
            let (name, mut options) = (case.name(), options.clone());
            let workload = case.configure(&mut options);
            let options = workload.shape(&options);
            let job = fio.as_ref().and_then(|_| Job::matching(workload, &options));
            let count = if matches!(
                workload,
                Workload::Scale
                    | Workload::Stalls
                    | Workload::Failover(_)
                    | Workload::Cache
                    | Workload::Zipf(_)
                    | Workload::Fleet(_)
                    | Workload::Sizes
                    | Workload::Growth
            ) {
                1
            } else {
                self.rounds.count
            };
            let mut rounds = Vec::new();
            for number in 1..=count {
                note(format_args!("{name}, round {number} of {count}"));
                rounds.push(round(workload, job.as_ref(), &options, waiter)?);
            }
            let rows = rounds::medians(&rounds);
            let fio = job.map(|job| json!({ "version": fio, "command": job.command_line() }));
            let machine = Machine::describe(&options.dir);
            self.rounds.store(&name, &machine, &options, json!({ "fio": fio, "rows": rows }))?;
            rows.iter().try_for_each(|row| printer.print(row))?;
        }
        Ok(())
    }
}

fn round(
    workload: Workload,
    job: Option<&Job>,
    options: &Options,
    waiter: &Waiter,
) -> Result<Vec<Row>> {
    let limit = job.map(|job| job.run(options, waiter)).transpose()?;
    let mut rows = Vec::from_iter(limit.clone());
    if job.is_some() && matches!(workload, Workload::Repair) {
        rows.push(Job::copying(options).run(options, waiter)?);
    }
    workload.run(options, waiter, &mut |mut row| {
        let limit = limit.as_ref().filter(|_| job.is_some_and(|job| job.row == row.row));
        row.of_fio = limit.map(|limit| Figure(row.rate.0 / limit.rate.0));
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}
