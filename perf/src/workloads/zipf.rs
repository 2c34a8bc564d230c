//! `zipf`: the `auto` policy over a fast device and a slow one, against a fast one alone.

use std::sync::Arc;

use bytesize::ByteSize;
use ringfs_client::{Class, Policy};
use ringfs_core::Result;
use ringfs_core::config::{DataNodeConfig, DeviceConfig};
use ringfs_core::limits::KIB;
use ringfs_tiering::auto::RISE_MARK;

use super::large;
use crate::bench::{Bench, Setup};
use crate::data::{Files, Scatter};
use crate::load::{self, Plan};
use crate::options::Options;
use crate::row::{OPS_A_SECOND, Row, Sink};
use crate::waiter::Waiter;

const FILES: u64 = 1000;
/// `auto` may put this share of the data on the fast device.
const FAST_SHARE: f64 = 0.2;
/// `auto` gets this many times `--duration` to settle.
const SETTLING_DURATIONS: u32 = 20;
const READ_BYTES: usize = 64 * KIB;

#[derive(Clone, Copy, clap::Args)]
pub struct Zipf {
    /// The exponent of the files' popularity
    #[arg(long, default_value_t = DEFAULT.exponent)]
    exponent: f64,
    /// Operations a second of the slow device
    #[arg(long, value_name = "N", default_value_t = DEFAULT.slow_iops)]
    slow_iops: u32,
}

pub const DEFAULT: Zipf = Zipf { exponent: 1.2, slow_iops: 4000 };

impl Zipf {
    pub fn run(self, options: &Options, streams: usize, waiter: &Waiter, sink: Sink) -> Result<()> {
        let device = |path: &str, class| DeviceConfig {
            path: path.into(),
            class: Some(class),
            ..DeviceConfig::default()
        };
        let capacity = ByteSize((options.size.0 as f64 * FAST_SHARE / RISE_MARK) as u64);
        let small = DeviceConfig { capacity, ..device("fast", Class::Nvme) };
        let slow = DeviceConfig { max_iops: self.slow_iops, ..device("slow", Class::Hdd) };
        let mut all_fast = 0.0;
        for devices in [vec![device("fast", Class::Nvme)], vec![small, slow]] {
            let datanode = |config: &mut DataNodeConfig| {
                (config.devices, config.cache_memory) = (devices.clone(), Some(ByteSize(0)));
            };
            let setup = Setup { datanode: &datanode, ..Setup::default() };
            Bench::start(options, setup, waiter, sink)?.explained(|bench| {
                let files = fill(bench)?;
                let read = |bench: &Bench, name, durations| {
                    self.read(
                        bench,
                        name,
                        files,
                        Plan::timed(streams, options.duration * durations),
                    )
                };
                if devices.len() == 1 {
                    let row = read(bench, "zipf-all-fast", 1)?;
                    all_fast = row.rate.0;
                    return bench.emit(row);
                }
                bench.emit(read(bench, "zipf-all-slow", 1)?)?;
                let root = Files::root(files.run);
                waiter.wait(bench.client().set_policy(&root, Policy::Auto))?;
                read(bench, "settling", SETTLING_DURATIONS)?;
                let row = read(bench, "zipf-auto", 1)?;
                let share = 100.0 * row.rate.0 / all_fast;
                bench.emit(row)?;
                bench.emit(Row::new("auto-of-all-fast", share, "%"))?;
                let classes = waiter.wait(bench.client().policy_status(&root))?.classes;
                let fast = classes.iter().filter(|it| it.class == Class::Nvme).map(|it| it.bytes);
                let share = fast.sum::<u64>() as f64 / (files.count * files.len) as f64;
                bench.emit(Row::new("data-on-fast", 100.0 * share, "%"))
            })?;
        }
        Ok(())
    }

    /// Each step opens a file, and reads a piece of it.
    fn read(self, bench: &Bench, name: &str, files: Files, plan: Plan) -> Result<Row> {
        let weights = (1..=files.count).map(|rank| (rank as f64).powf(-self.exponent));
        let sums = weights.scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        let sums: Arc<[f64]> = sums.collect();
        bench.row(name, OPS_A_SECOND, plan, |stream| {
            let (sums, order) = (sums.clone(), Scatter::new(files.count));
            load::each(stream, move |client, _| {
                let draw = fastrand::f64() * sums[sums.len() - 1];
                let file = order.nth(sums.partition_point(|&sum| sum < draw) as u64);
                let offset = fastrand::u64(..files.len / READ_BYTES as u64) * READ_BYTES as u64;
                async move {
                    let mut reader = client.open(&files.path(file)).await?;
                    large::read_range(&mut reader, files, file, offset, READ_BYTES).await
                }
            })
        })
    }
}

/// With no policy, the files go to the slow device if there is one.
fn fill(bench: &Bench) -> Result<Files> {
    let len = large::file_len(bench.options.size, FILES as usize);
    let files = bench.files("zipf", FILES, len)?;
    bench.prepare(Plan::counted(large::STREAMS, FILES), |mut stream| async move {
        while let Some(file) = stream.take_step() {
            stream.index = file;
            stream = large::write_file(stream, files).await?;
        }
        Ok(stream)
    })?;
    Ok(files)
}
