//! The workloads, each of which gives one or more rows.

mod baseline;
mod cache;
mod connections;
pub mod failover;
pub mod fleet;
mod growth;
pub mod hsync;
pub mod large;
pub mod local;
mod repair;
mod scale;
mod shards;
mod sizes;
mod small;
mod stalls;
mod startup;
pub mod zipf;

use bytesize::ByteSize;
use ringfs_core::config::DataNodeConfig;
use ringfs_core::{Result, ensure};

use crate::bench::{Bench, FILL_STREAMS, Setup};
use crate::options::Options;
use crate::row::Sink;
use crate::waiter::Waiter;

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Workload {
    /// Write large files
    Write,
    /// Read large files, cold and hot
    Read,
    /// Read 4 KiB at random, cold and hot
    Randread,
    /// Read hot files through shared memory, whole and at random
    Local,
    /// Write and read 4 KiB files
    Smallfiles,
    /// Create, stat, open, rename and delete empty files
    Meta {
        /// Create this many other files first, and keep the leader writing checkpoints
        #[arg(long, value_name = "FILES", num_args = 0..=1, default_missing_value = "1000000")]
        checkpoint: Option<u64>,
    },
    /// List a large directory
    List,
    /// Append 1 KiB and sync it
    Hsync,
    /// Measure memory and restarts with many one-block files
    Scale,
    /// Time calls that arrive at a fixed rate, during a checkpoint, a du and a recursive delete
    Stalls,
    /// Measure what thousands of idle and busy clients cost, and the slowest one's share
    Connections,
    /// Time `ringfs up` and `ringfs ls`
    Startup,
    /// Time repair, and measure what it costs clients
    Repair,
    /// Kill, freeze and cut off the leader, and time the gap in writes
    Failover(failover::Failover),
    /// Scan past a hot set, and measure what the memory tier keeps and takes
    Cache,
    /// Read skewed files under the auto policy, on a fast and a slow device
    Zipf(zipf::Zipf),
    /// Measure what thousands of simulated DataNodes cost the NameNode
    Fleet(fleet::Size),
    /// Write and read awkward sizes, on an empty store and on a fragmented one
    Sizes,
    /// Compare calls on few files, on many, and in one large directory
    Growth,
    /// Compare one shard and one device with two of each
    Shards,
}

impl Workload {
    /// The operations in flight.
    pub fn streams(self, options: &Options) -> usize {
        options.streams.unwrap_or(match self {
            Self::Write | Self::Read | Self::Local | Self::Repair | Self::Cache => large::STREAMS,
            Self::Randread | Self::Zipf(_) => 32,
            Self::Smallfiles | Self::Meta { .. } | Self::List => 64,
            Self::Fleet(_) | Self::Sizes | Self::Growth | Self::Shards => 64,
            Self::Hsync | Self::Startup | Self::Failover(_) => 1,
            Self::Scale | Self::Stalls => FILL_STREAMS,
            Self::Connections => connections::BUSY,
        })
    }

    /// The options, with the cluster that this workload needs.
    pub fn shape(self, options: &Options) -> Options {
        let options = options.clone();
        match self {
            Self::Repair => {
                Options { datanodes: Some(repair::DATANODES), replication: 1, ..options }
            }
            Self::Failover(_) => Options { namenodes: failover::NAMENODES, ..options },
            Self::Fleet(_) => Options { namenodes: 1, datanodes: Some(0), ..options },
            Self::Cache | Self::Zipf(_) | Self::Sizes | Self::Shards => {
                Options { datanodes: Some(1), replication: 1, ..options }
            }
            _ => options,
        }
    }

    pub fn run(self, options: &Options, waiter: &Waiter, sink: Sink) -> Result<()> {
        let needs_own_cluster = matches!(
            self,
            Self::Scale
                | Self::Stalls
                | Self::Connections
                | Self::Startup
                | Self::Repair
                | Self::Failover(_)
                | Self::Cache
                | Self::Zipf(_)
                | Self::Fleet(_)
                | Self::Sizes
                | Self::Growth
                | Self::Shards
        );
        ensure!(
            options.url.is_none() || !needs_own_cluster,
            InvalidArgument,
            "this workload starts and stops a cluster of its own; leave --url out"
        );
        let options = &self.shape(options);
        let streams = self.streams(options);
        let files = |default| options.files.unwrap_or(default);
        let workload: &dyn Fn(&mut Bench) -> Result<()> = match self {
            Self::Write => &|bench| large::write(bench, streams),
            Self::Read => &|bench| large::read(bench, streams),
            Self::Randread => &|bench| large::randread(bench, streams),
            Self::Smallfiles => &|bench| small::smallfiles(bench, streams, files(100_000)),
            Self::Meta { checkpoint } => {
                &move |bench| small::meta(bench, streams, files(200_000), checkpoint)
            }
            Self::List => &|bench| small::list(bench, streams, files(100_000)),
            Self::Hsync => &|bench| hsync::run(bench, streams),
            Self::Scale => &|bench| scale::run(bench, streams, files(10_000_000)),
            Self::Stalls => &|bench| stalls::run(bench, files(5_000_000)),
            Self::Connections => &|bench| connections::run(bench, streams, files(10_000)),
            Self::Repair => &|bench| repair::run(bench, files(100_000)),
            Self::Local => &|bench| local::run(bench, streams),
            Self::Cache => &cache::run,
            Self::Fleet(size) => &move |bench| fleet::run(bench, size, streams, files(1_000_000)),
            Self::Sizes => return sizes::run(options, files(100_000), waiter, sink),
            Self::Growth => return growth::run(options, streams, files(50_000_000), waiter, sink),
            Self::Shards => return shards::run(options, files(100_000), waiter, sink),
            Self::Zipf(zipf) => return zipf.run(options, streams, waiter, sink),
            Self::Failover(failover) => return failover.run(options, waiter, sink),
            Self::Startup => return startup::run(options, waiter, sink),
        };
        let datanode = |config: &mut DataNodeConfig| {
            config.cache_memory = match self {
                Self::Cache => Some(cache::budget(options)),
                // The first measures the index, and the second the disk.
                Self::Scale | Self::Repair => Some(ByteSize(0)),
                _ => None,
            };
        };
        let shared_memory = matches!(self, Self::Local);
        let setup = Setup { network: None, datanode: &datanode, shared_memory };
        Bench::start(options, setup, waiter, sink)?.explained(workload)
    }
}
