//! The options that all workloads share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::value_parser;
use ringfs_client::CreateOptions;
use ringfs_core::limits::{MAX_REPLICATION, MAX_SHARDS};
use serde::Serialize;

#[derive(Clone, clap::Args, Serialize)]
pub struct Options {
    /// Print one JSON object a row
    #[arg(long, global = true)]
    #[serde(skip)]
    pub json: bool,
    /// Measure this cluster [default: start one, and remove it afterwards]
    #[arg(long, global = true, conflicts_with_all = ["dir", "namenodes", "datanodes", "shards"])]
    #[serde(skip)]
    pub url: Option<String>,
    /// Start the cluster in a new folder under this one
    #[arg(long, global = true, default_value = ".")]
    #[serde(skip)]
    pub dir: PathBuf,
    /// NameNodes to start
    #[arg(long, global = true, value_name = "N", default_value_t = 1, value_parser = up_to(7))]
    pub namenodes: usize,
    /// DataNodes to start [default: one a replica]
    #[arg(long, global = true, value_name = "N", value_parser = up_to(64))]
    pub datanodes: Option<usize>,
    /// Shards of each DataNode [default: one a core]
    #[arg(long, global = true, value_name = "N")]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(MAX_SHARDS)))]
    pub shards: Option<u16>,
    /// Replicas of each file
    #[arg(long, global = true, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(1..=i64::from(MAX_REPLICATION)))]
    pub replication: u8,
    /// Threads of the load generator, each with its own client; by default one a core
    #[arg(long, global = true, value_name = "N", value_parser = up_to(1024))]
    #[arg(default_value_t = cores())]
    pub threads: usize,
    /// Operations in flight [default: write and read 4, randread 32, hsync 1, scale 1024,
    /// connections 1000, else 64]
    #[arg(long, global = true, value_name = "N", value_parser = up_to(16_384))]
    pub streams: Option<usize>,
    /// Files [default: smallfiles and list 100000, meta 200000, scale 10000000, stalls 5000000,
    /// connections 10000, fleet 1000000, growth 50000000]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 32))]
    pub files: Option<u64>,
    /// The data of write, and of the cold rows
    #[arg(long, global = true, default_value = "4GiB", value_parser = data_size)]
    pub size: ByteSize,
    /// The data of the hot rows
    #[arg(long, global = true, value_name = "SIZE", default_value = "256MiB", value_parser = data_size)]
    pub hot_size: ByteSize,
    /// The length of each row that repeats its work
    #[arg(long, global = true, default_value = "3s", value_parser = duration)]
    #[serde(with = "humantime_serde")]
    pub duration: Duration,
}

impl Options {
    pub fn datanodes(&self) -> usize {
        self.datanodes.unwrap_or(self.replication.into())
    }

    pub fn create(&self) -> CreateOptions {
        CreateOptions { replication: Some(self.replication), ..CreateOptions::default() }
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

pub fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

pub fn data_size(text: &str) -> Result<ByteSize, &'static str> {
    let size =
        text.parse().ok().filter(|size| (ByteSize::mib(1)..=ByteSize::tib(64)).contains(size));
    size.ok_or("give a size from 1MiB to 64TiB")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(10)..=Duration::from_hours(24);
    let duration = humantime::parse_duration(text).ok().filter(|it| range.contains(it));
    duration.ok_or("give a time from 10ms to 24h")
}
