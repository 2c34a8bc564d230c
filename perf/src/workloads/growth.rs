//! `growth`: the same calls on a small and a large namespace, and in one large directory.

use ringfs_core::{Result, ensure};

use super::baseline::Baseline;
use crate::bench::{Bench, FILL_STREAMS, Setup};
use crate::data::{Files, Scatter};
use crate::load::{self, Plan};
use crate::options::Options;
use crate::process::resident_bytes;
use crate::row::{OPS_A_SECOND, Row, Sink};
use crate::waiter::Waiter;

/// The small namespace, the large directory, and the files that a row changes are these parts of
/// the large namespace.
const FEW_PART: u64 = 50;
const DIRECTORY_PART: u64 = 10;
const CHANGED_PART: u64 = 100;

pub fn run(
    options: &Options,
    streams: usize,
    count: u64,
    waiter: &Waiter,
    sink: Sink,
) -> Result<()> {
    let changes = Plan::counted(streams, count.div_ceil(CHANGED_PART));
    let entries = count.div_ceil(DIRECTORY_PART);
    let (mut few, mut spread) = (Baseline::default(), Baseline::default());
    Bench::start(options, Setup::default(), waiter, sink)?.explained(|bench| {
        let mut files = bench.files("growth", 0, 0)?;
        grow(bench, &mut files, count.div_ceil(FEW_PART))?;
        for row in calls(bench, files, changes)? {
            few.keep("few", row, bench.sink)?;
        }
        grow(bench, &mut files, entries)?;
        for row in calls(bench, files, changes)? {
            spread.keep("spread", row, bench.sink)?;
        }
        grow(bench, &mut files, count)?;
        for row in calls(bench, files, changes)? {
            few.compare("many", row, bench.sink)?;
        }
        memory(bench, "many-memory", files)
    })?;
    Bench::start(options, Setup::default(), waiter, sink)?.explained(|bench| {
        let mut files = Files { per_directory: entries, ..bench.files("growth", 0, 0)? };
        grow(bench, &mut files, entries)?;
        for row in calls(bench, files, changes)? {
            spread.compare("directory", row, bench.sink)?;
        }
        memory(bench, "directory-memory", files)
    })
}

/// Adds files until there are `count`.
fn grow(bench: &Bench, files: &mut Files, count: u64) -> Result<()> {
    let (old, plan) = (*files, Plan::counted(FILL_STREAMS, count - files.count));
    files.count = count;
    let create = move |client, step| old.write(client, old.count + step);
    bench.prepare(plan, |stream| load::each(stream, create))
}

/// Works on files from all over the set, and leaves it as it was.
fn calls(bench: &Bench, files: Files, changes: Plan) -> Result<[Row; 4]> {
    let timed = Plan::timed(changes.streams, bench.options.duration);
    let order = Scatter::new(files.count);
    let path = move |step| files.path(order.nth(step));
    let stat = bench.row("stat", OPS_A_SECOND, timed, |stream| {
        load::each(stream, move |client, step| files.stat(client, order.nth(step)))
    })?;
    let rename = bench.row("rename", OPS_A_SECOND, changes, |stream| {
        load::each(stream, move |client, step| async move {
            client.rename(&path(step), &(path(step) + ".done"), false).await
        })
    })?;
    let delete = bench.row("delete", OPS_A_SECOND, changes, |stream| {
        load::each(stream, move |client, step| async move {
            client.delete(&(path(step) + ".done"), false).await
        })
    })?;
    let create = bench.row("create", OPS_A_SECOND, changes, |stream| {
        load::each(stream, move |client, step| files.write(client, order.nth(step)))
    })?;
    let found = bench.waiter.wait(bench.client().summarize(&Files::root(files.run)))?.files;
    ensure!(found == files.count, Corrupt, "the cluster has {found} of {} files", files.count);
    Ok([stat, rename, delete, create])
}

/// The resident bytes of the largest NameNode for each file, less its name.
fn memory(bench: &mut Bench, name: &str, files: Files) -> Result<()> {
    let (cluster, mut largest) = (bench.own_cluster(), 0);
    for pid in cluster.namenodes().into_iter().filter_map(|node| cluster.pid(node)) {
        largest = largest.max(resident_bytes(pid)?);
    }
    let bytes = largest as f64 / files.count as f64 - Files::name(0).len() as f64;
    bench.emit(Row::new(name, bytes, "B/file"))
}
