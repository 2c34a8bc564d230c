//! `shards`: one shard with one device, against two with two.

use ringfs_core::Result;
use ringfs_core::config::{DataNodeConfig, DeviceConfig};

use super::baseline::Baseline;
use super::{Workload, large, small};
use crate::bench::{Bench, Setup};
use crate::options::Options;
use crate::row::Sink;
use crate::waiter::Waiter;

type Load<'a> = &'a dyn Fn(&mut Bench) -> Result<()>;

pub fn run(options: &Options, files: u64, waiter: &Waiter, sink: Sink) -> Result<()> {
    let loads: [Load; 4] = [
        &|bench| large::write(bench, Workload::Write.streams(options)),
        &|bench| large::read(bench, Workload::Read.streams(options)),
        &|bench| large::randread(bench, Workload::Randread.streams(options)),
        &|bench| small::smallfiles(bench, Workload::Smallfiles.streams(options), files),
    ];
    let mut one = Baseline::default();
    for load in loads {
        on_shards(1, load, options, waiter, &mut |row| one.keep("one", row, sink))?;
        on_shards(2, load, options, waiter, &mut |row| one.compare("two", row, sink))?;
    }
    Ok(())
}

/// Runs a load on a new cluster, which has a device for each shard.
fn on_shards(
    shards: u16,
    load: Load,
    options: &Options,
    waiter: &Waiter,
    sink: Sink,
) -> Result<()> {
    let options = Options { shards: Some(shards), ..options.clone() };
    let device = |at| DeviceConfig { path: format!("data-{at}").into(), ..Default::default() };
    let datanode = |config: &mut DataNodeConfig| config.devices = (0..shards).map(device).collect();
    let setup = Setup { datanode: &datanode, ..Setup::default() };
    Bench::start(&options, setup, waiter, sink)?.explained(load)
}
