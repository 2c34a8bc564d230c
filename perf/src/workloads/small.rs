//! `smallfiles`, `meta` and `list`: many files.

use ringfs_core::{Result, ensure};

use crate::bench::Bench;
use crate::data::{Files, PAGE_BYTES, Scatter};
use crate::load::{Plan, Stream};
use crate::row::OPS_A_SECOND;

pub fn smallfiles(bench: &mut Bench, streams: usize, count: u64) -> Result<()> {
    let files = bench.files("small", count, PAGE_BYTES as u64)?;
    let (plan, order) = (Plan::counted(streams, count), Scatter::new(count));
    bench.measure_each("small-write", plan, move |client, file| files.write(client, file))?;
    bench.measure_each("small-read", plan, move |client, step| files.read(client, order.nth(step)))
}

/// With `prefill`, the rows run beside that many other files, during checkpoints.
pub fn meta(bench: &mut Bench, streams: usize, count: u64, prefill: Option<u64>) -> Result<()> {
    if let Some(others) = prefill {
        bench.fill(bench.files("prefill", others, 0)?)?;
        bench.checkpointing = true;
    }
    let (files, order) = (bench.files("meta", count, 0)?, Scatter::new(count));
    let (counted, timed) =
        (Plan::counted(streams, count), Plan::timed(streams, bench.options.duration));
    let renamed = move |file| files.path(file) + ".done";
    bench.measure_each("create", counted, move |client, file| files.write(client, file))?;
    bench.measure_each("stat", timed, move |client, step| files.stat(client, order.nth(step)))?;
    bench.measure_each("open", timed, move |client, step| async move {
        let file = order.nth(step);
        files.check_len(file, client.open(&files.path(file)).await?.len())
    })?;
    bench.measure_each("rename", counted, move |client, file| async move {
        client.rename(&files.path(file), &renamed(file), false).await
    })?;
    bench.measure_each("delete", counted, move |client, file| async move {
        client.delete(&renamed(file), false).await
    })
}

pub fn list(bench: &mut Bench, streams: usize, count: u64) -> Result<()> {
    let files = Files { per_directory: count, ..bench.files("list", count, 0)? };
    bench.fill(files)?;
    let plan = Plan::timed(streams, bench.options.duration);
    bench.measure("list", OPS_A_SECOND, plan, |stream| list_pages(stream, files))
}

/// Checks the last name of each page, which shows any entry that was skipped or repeated.
async fn list_pages(mut stream: Stream, files: Files) -> Result<Stream> {
    let directory = files.directory(0);
    let (mut pages, mut seen) = (stream.client.list_pages(&directory), 0);
    while !stream.is_late() {
        let Some(page) = pages.next_page().await? else {
            ensure!(seen == files.count, Corrupt, "{directory} lists {seen} of {}", files.count);
            (pages, seen) = (stream.client.list_pages(&directory), 0);
            continue;
        };
        seen += page.len() as u64;
        let is_right = page.last().is_some_and(|last| last.name == Files::name(seen - 1));
        ensure!(is_right, Corrupt, "entry {seen} of {directory} has the wrong name");
        stream.record(page.len() as u64);
    }
    Ok(stream)
}
