//! The workloads that can be compared.

use ringfs_core::limits::KIB;

use super::turn::{self, Steps};
use crate::options::Options;
use crate::workloads::Workload;

pub const FILE_PREFIX: &str = "hdfs-";
/// One stream takes this share of the files that a row writes one by one.
const ONE_STREAM_DIVISOR: u64 = 10;
const STREAM_BUFFER_BYTES: usize = 128 * KIB;
const SMALL_BUFFER_BYTES: usize = 4 * KIB;

pub struct Case {
    pub name: &'static str,
    pub rows: &'static [&'static str],
    pub workload: Workload,
    pub steps: Steps,
    /// The default of `--files`.
    files: Option<u64>,
}

pub const CASES: [Case; 8] = [
    Case::new("write", &["write"], Workload::Write, turn::write, None),
    Case::new("read", &["read-cold", "read-hot"], Workload::Read, turn::read, None),
    Case::new(
        "randread",
        &["randread-cold", "randread-hot"],
        Workload::Randread,
        turn::randread,
        None,
    ),
    Case::new(
        "smallfiles",
        &["small-write", "small-read"],
        Workload::Smallfiles,
        turn::smallfiles,
        Some(10_000),
    ),
    Case::new(
        "meta",
        &["create", "stat", "open", "rename", "delete"],
        Workload::Meta { checkpoint: None },
        turn::meta,
        Some(20_000),
    ),
    Case::new("list", &["list"], Workload::List, turn::list, Some(100_000)),
    Case::new("hsync", &["hsync"], Workload::Hsync, turn::hsync, None),
    Case::new("local", &["read-local", "randread-local"], Workload::Local, turn::local, None),
];

/// The names of the workloads and of their rows.
pub fn names() -> Vec<&'static str> {
    let of = |case: &Case| {
        let name = case.name;
        [name].into_iter().chain(case.rows.iter().copied().filter(move |&row| row != name))
    };
    CASES.iter().flat_map(of).collect()
}

/// What `--streams` adds to the name of a file.
pub fn streams_suffix(streams: Option<usize>) -> String {
    match streams {
        None => String::new(),
        Some(1) => "-1-stream".into(),
        Some(count) => format!("-{count}-streams"),
    }
}

impl Case {
    const fn new(
        name: &'static str,
        rows: &'static [&'static str],
        workload: Workload,
        steps: Steps,
        files: Option<u64>,
    ) -> Self {
        Self { name, rows, workload, steps, files }
    }

    /// Its rows that `names` ask for, by their own name or by this one. No names ask for all.
    pub fn wanted(&self, names: &[String]) -> Vec<&'static str> {
        let is_named = |row: &str| names.iter().any(|name| name == row || name == self.name);
        self.rows.iter().copied().filter(|row| names.is_empty() || is_named(row)).collect()
    }

    /// The `io.file.buffer.size` that suits HDFS best.
    pub fn buffer_bytes(&self) -> usize {
        match self.workload {
            Workload::Write | Workload::Read | Workload::Local => STREAM_BUFFER_BYTES,
            _ => SMALL_BUFFER_BYTES,
        }
    }

    pub fn options(&self, options: &Options) -> Options {
        let is_slow = options.streams == Some(1) && !matches!(self.workload, Workload::List);
        let files =
            self.files.map(|files| if is_slow { files / ONE_STREAM_DIVISOR } else { files });
        Options { files: options.files.or(files), ..self.workload.shape(options) }
    }

    /// Of its results, without the extension.
    pub fn file_name(&self, options: &Options) -> String {
        let replicas = match options.replication {
            1 => String::new(),
            replicas => format!("-{replicas}-replicas"),
        };
        format!("{FILE_PREFIX}{}{replicas}{}", self.name, streams_suffix(options.streams))
    }

    pub fn is_local(&self) -> bool {
        matches!(self.workload, Workload::Local)
    }

    /// HDFS's small writes reach their speed only after about 20,000 files.
    pub fn least_warm_ups(&self) -> usize {
        if matches!(self.workload, Workload::Smallfiles) { 2 } else { 1 }
    }
}
