//! The limit of the disk for a workload, as fio measures it.

use ringfs_core::{ErrorKind, Result, error};
use tokio::process::Command;

use crate::options::Options;
use crate::row::{GB_A_SECOND, OPS_A_SECOND, Row};
use crate::scratch::Scratch;
use crate::waiter::Waiter;
use crate::workloads::{Workload, large};

const COMMON: &str = "--name=limit --thread --ioengine=io_uring --direct=1 --group_reporting \
                      --filename_format=file.$jobnum --output-format=json";
/// Puts fio's buffers on huge pages, which can triple its rate.
const HUGE_PAGES: (&str, &str) = ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
const STREAMING: &str = "--bs=1M --iodepth=8";
const MIB: u64 = 1 << 20;
const LOG_BYTES: u64 = 16 * MIB;

/// fio's counterpart of one row.
pub struct Job {
    pub row: &'static str,
    unit: &'static str,
    /// Where fio's report has the rate.
    pointer: &'static str,
    /// Writes the files that the job needs.
    layout: Option<String>,
    arguments: String,
}

impl Job {
    /// `None` for a workload that the disk does not limit.
    pub fn matching(workload: Workload, options: &Options) -> Option<Self> {
        let streams = workload.streams(options);
        let files = |count: usize, len: u64| format!("--numjobs={count} --size={len}");
        let large =
            |count| files(count, large::file_len(options.size, count).next_multiple_of(MIB));
        let write = |files: &str| format!("{files} --rw=write {STREAMING} --end_fsync=1");
        let runtime = format!("--runtime={}ms", options.duration.as_millis());
        let (row, unit, pointer, layout, arguments) = match workload {
            Workload::Write => {
                ("write", GB_A_SECOND, "write/bw_bytes", None, write(&large(streams)))
            }
            Workload::Repair => {
                ("repair", GB_A_SECOND, "write/bw_bytes", None, write(&large(streams)))
            }
            Workload::Read => {
                let read = format!("{} --rw=read {STREAMING}", large(streams));
                ("read-cold", GB_A_SECOND, "read/bw_bytes", Some(large(streams)), read)
            }
            Workload::Randread => {
                let read =
                    format!("{} --rw=randread --bs=4k --iodepth={streams} {runtime}", large(1));
                ("randread-cold", OPS_A_SECOND, "read/iops", Some(large(1)), read)
            }
            Workload::Hsync => {
                let logs = files(streams, LOG_BYTES);
                let sync =
                    format!("{logs} --rw=write --bs=4k --fdatasync=1 --time_based {runtime}");
                ("hsync", OPS_A_SECOND, "write/iops", Some(logs), sync)
            }
            _ => return None,
        };
        Some(Self { row, unit, pointer, layout: layout.as_deref().map(write), arguments })
    }

    /// Repair reads the disk that it writes. This is what fio writes when it does the same.
    pub fn copying(options: &Options) -> Self {
        let read = Self::matching(Workload::Read, options).expect("the disk limits it");
        let arguments = read.arguments.replace("--rw=read", "--rw=readwrite --end_fsync=1");
        Self { row: "copy", pointer: "write/bw_bytes", arguments, ..read }
    }

    pub fn command_line(&self) -> String {
        format!("{}={} fio {COMMON} {}", HUGE_PAGES.0, HUGE_PAGES.1, self.arguments)
    }

    pub fn run(&self, options: &Options, waiter: &Waiter) -> Result<Row> {
        let scratch = Scratch::new(&options.dir)?;
        let fio = |arguments: &str| {
            let mut command = Command::new("fio");
            command.current_dir(scratch.path()).env(HUGE_PAGES.0, HUGE_PAGES.1);
            waiter.output(command.args(COMMON.split(' ')).args(arguments.split(' ')))
        };
        self.layout.as_deref().map(fio).transpose()?;
        let output = fio(&self.arguments)?;
        // Notes may come before the report.
        let report = serde_json::from_str(&output[output.find('{').unwrap_or(0)..]).ok();
        let pointer = format!("/jobs/0/{}", self.pointer);
        let rate = report.and_then(|report: serde_json::Value| report.pointer(&pointer)?.as_f64());
        let rate = rate.ok_or_else(|| error!(Io, "fio's report has no {pointer}"))?;
        let scale = if self.unit == GB_A_SECOND { 1e9 } else { 1.0 };
        Ok(Row::new(format!("fio-{}", self.row), rate / scale, self.unit))
    }
}

pub fn version(waiter: &Waiter) -> Result<String> {
    match waiter.output(Command::new("fio").arg("--version")) {
        Err(error) if error.kind == ErrorKind::NotFound => {
            Err(error!(NotFound, "fio is missing; install it, or pass --no-fio"))
        }
        outcome => outcome.map(|version| version.trim().into()),
    }
}
