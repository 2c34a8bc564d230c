//! `dfsperf suite`: rounds of workloads, each straight after its fio job, since a disk's speed
//! drifts between minutes.

mod fio;
mod machine;

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use clap::ValueEnum;
use ringfs_core::{Error, Result, ensure};
use serde_json::json;

use crate::note;
use crate::options::{Options, up_to};
use crate::row::{Figure, Printer, Row};
use crate::waiter::Waiter;
use crate::workloads::Workload;
use fio::Job;
use machine::Machine;

const PREFILL_FILES: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct Suite {
    /// What to run [default: all]
    cases: Vec<Case>,
    /// Runs of each case; scale runs once
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = up_to(1000))]
    rounds: usize,
    /// The folder that gets CASE.json for each case
    #[arg(long, value_name = "DIR", default_value = "bench-results")]
    out: PathBuf,
    /// Leave out fio, and the ratios
    #[arg(long)]
    no_fio: bool,
    /// The revision to record in the results
    #[arg(long)]
    commit: Option<String>,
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
    /// meta --checkpoint, with three NameNodes
    MetaCheckpoint,
    List,
    Hsync,
    Startup,
    Scale,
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
            Self::MetaCheckpoint => {
                options.namenodes = 3;
                Workload::Meta { checkpoint: Some(PREFILL_FILES) }
            }
            Self::List => Workload::List,
            Self::Hsync => Workload::Hsync,
            Self::Startup => Workload::Startup,
            Self::Scale => Workload::Scale,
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
        fs::create_dir_all(&self.out)
            .map_err(|cause| Error::from(cause).context(self.out.display()))?;
        for &case in if self.cases.is_empty() { Case::value_variants() } else { &self.cases } {
            let (name, mut options) = (case.name(), options.clone());
            let workload = case.configure(&mut options);
            let job = fio.as_ref().and_then(|_| Job::matching(workload, &options));
            let count = if case == Case::Scale { 1 } else { self.rounds };
            let mut rounds = Vec::new();
            for number in 1..=count {
                note(format_args!("{name}, round {number} of {count}"));
                rounds.push(round(workload, job.as_ref(), &options, waiter)?);
            }
            let rows = medians(&rounds);
            let result = json!({
                "case": name,
                "date": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
                "commit": self.commit,
                "debug_build": cfg!(debug_assertions),
                "machine": Machine::describe(&options.dir),
                "options": options,
                "fio": job.map(|job| json!({ "version": fio, "command": job.command_line() })),
                "rows": rows,
            });
            let path = self.out.join(name + ".json");
            let written = fs::write(&path, format!("{result:#}\n"));
            written.map_err(|cause| Error::from(cause).context(path.display()))?;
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
    workload.run(options, waiter, &mut |mut row| {
        let limit = limit.as_ref().filter(|_| job.is_some_and(|job| job.row == row.row));
        row.of_fio = limit.map(|limit| Figure(row.rate.0 / limit.rate.0));
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

/// Each row as it was in the round of its median rate, with the median of the rounds' own ratios.
fn medians(rounds: &[Vec<Row>]) -> Vec<Row> {
    let summary = |position: usize| {
        let rows = || rounds.iter().map(move |round| &round[position]);
        Row {
            of_fio: median(rows().filter_map(|row| row.of_fio), |ratio| ratio.0),
            rounds: rows().map(|row| row.rate).collect(),
            ..median(rows(), |row| row.rate.0).expect("there is a round").clone()
        }
    };
    (0..rounds[0].len()).map(summary).collect()
}

/// Of an even number, the lower.
fn median<T: Copy>(items: impl Iterator<Item = T>, key: fn(T) -> f64) -> Option<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    items.get(items.len().checked_sub(1)? / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_and_the_ratio_each_take_their_own_median() {
        let round =
            |(rate, ratio)| vec![Row { of_fio: Some(Figure(ratio)), ..Row::new("a", rate, "") }];
        let row = &medians(&[(9.0, 0.5), (1.0, 0.2), (4.0, 0.9)].map(round))[0];
        assert_eq!((row.rate, row.of_fio), (Figure(4.0), Some(Figure(0.5))));
        assert_eq!(row.rounds, [9.0, 1.0, 4.0].map(Figure));
    }
}
