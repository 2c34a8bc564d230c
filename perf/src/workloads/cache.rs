//! `cache`: what a scan costs the memory tier, and how well it keeps to its budget.

use std::time::Duration;

use bytesize::ByteSize;
use ringfs_cli::cluster::Node;
use ringfs_core::Result;

use super::large::{self, STREAMS};
use crate::bench::{Bench, FILL_STREAMS};
use crate::data::{Files, PAGE_BYTES};
use crate::load::{self, Plan};
use crate::options::Options;
use crate::process::{peak_bytes, resident_bytes};
use crate::row::Row;

/// The scan is this many times the budget.
const SCAN_BUDGETS: u64 = 10;
const HOT_PASSES: usize = 3;
/// A DataNode's counters reach the NameNode once a second.
const REPORT_LAG: Duration = Duration::from_millis(1500);

/// The hot set takes half of it.
pub fn budget(options: &Options) -> ByteSize {
    ByteSize(2 * options.hot_size.0)
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let budget = budget(bench.options).0;
    let pid = bench.own_cluster().pid(Node::Data(1)).expect("it runs");
    let idle = resident_bytes(pid)?;
    let hot = large::written(bench, "hot", bench.options.hot_size, STREAMS)?;
    (0..HOT_PASSES).try_for_each(|_| large::read_once(bench, hot))?;
    let missed = missed_percent(bench, hot)?;
    bench.emit(Row::new("hot-missed-before", missed, "%"))?;

    let scan = large::written(bench, "scan", ByteSize(SCAN_BUDGETS * budget), STREAMS)?;
    large::read_once(bench, scan)?;
    let missed = missed_percent(bench, hot)?;
    bench.emit(Row::new("hot-missed-after-scan", missed, "%"))?;

    // One hot set after another, until the tier has turned over: large files, then small ones.
    for set in ["large-1", "large-2", "large-3"] {
        let files = large::written(bench, set, bench.options.hot_size, STREAMS)?;
        (0..HOT_PASSES).try_for_each(|_| large::read_once(bench, files))?;
    }
    for set in ["small-1", "small-2", "small-3"] {
        let count = bench.options.hot_size.0.div_ceil(PAGE_BYTES as u64);
        let small = bench.files(set, count, PAGE_BYTES as u64)?;
        bench.fill(small)?;
        let read = move |client, file| small.read(client, file);
        for _ in 0..HOT_PASSES {
            bench.prepare(Plan::counted(FILL_STREAMS, count), |it| load::each(it, read))?;
        }
    }
    let of_budget = |bytes: u64| 100.0 * bytes.saturating_sub(idle) as f64 / budget as f64;
    bench.waiter.pause(bench.options.duration)?;
    bench.emit(Row::new("memory-at-rest", of_budget(resident_bytes(pid)?), "%"))?;
    bench.emit(Row::new("memory-peak", of_budget(peak_bytes(pid)?), "%"))
}

/// Reads `files`, and gives the share of their bytes that came from a device.
fn missed_percent(bench: &Bench, files: Files) -> Result<f64> {
    let missed = || {
        bench.waiter.pause(REPORT_LAG)?;
        let report = bench.waiter.wait(bench.client().report())?;
        Ok::<_, ringfs_core::Error>(report.datanodes[0].memory.miss_bytes)
    };
    let before = missed()?;
    large::read_once(bench, files)?;
    Ok(100.0 * (missed()? - before) as f64 / (files.count * files.len) as f64)
}
