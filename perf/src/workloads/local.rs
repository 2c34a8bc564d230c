//! `local`: hot reads that take no network.
//!
//! They copy, as Hadoop's client does. Lent memory would cost only the bytes that are checked.

use std::time::Duration;

use ringfs_core::{Result, ensure, error};

use super::{Workload, large};
use crate::bench::Bench;
use crate::data::{Files, PAGE_BYTES, Scatter};
use crate::load::{Plan, Stream, Tally};
use crate::row::{GB_A_SECOND, OPS_A_SECOND, Row};
use crate::waiter::Waiter;

const MOST_PASSES: usize = 100;
/// For a DataNode to load its memory replicas.
const PAUSE: Duration = Duration::from_millis(100);

pub fn run(bench: &mut Bench, streams: usize) -> Result<()> {
    let hot = large::hot_files(bench, streams)?;
    // Each thread's client maps blocks for itself, and streams go to the threads in turn.
    let threads = bench.options.threads as u64;
    let pass = Plan::counted(streams * threads as usize, 0);
    warm(hot, bench.waiter, || {
        let before = bench.shared_bytes();
        bench.prepare(pass, |mut stream| {
            stream.index /= threads;
            large::read_file(stream, hot)
        })?;
        Ok((bench.shared_bytes() - before) / threads)
    })?;
    let plan = Plan::timed(streams, bench.options.duration);
    bench.measure("read-local", GB_A_SECOND, plan, |stream| copy_files(stream, hot))?;
    let plan = Plan::timed(Workload::Randread.streams(bench.options), bench.options.duration);
    bench.measure("randread-local", OPS_A_SECOND, plan, |stream| copy_pages(stream, hot))
}

/// Reads the stream's own file from start to end, until the time is up.
async fn copy_files(mut stream: Stream, files: Files) -> Result<Stream> {
    let (file, mut buffer) = (stream.index, vec![0; large::WRITE_BYTES]);
    while !stream.is_late() {
        let (mut reader, mut offset) = (stream.client.open(&files.path(file)).await?, 0);
        while let len @ 1.. = reader.read(&mut buffer).await? {
            files.check_bytes(file, offset, &buffer[..len])?;
            offset += len as u64;
            stream.record(len as u64);
        }
        files.check_len(file, offset)?;
    }
    Ok(stream)
}

async fn copy_pages(mut stream: Stream, files: Files) -> Result<Stream> {
    let readers = large::open_all(&mut stream, files).await?;
    let (order, mut page) = (Scatter::new(large::pages(files)), vec![0; PAGE_BYTES]);
    while let Some(step) = stream.take_step() {
        let (file, offset) = large::locate(files, order.nth(step));
        let len = readers[file as usize].read_at(offset, &mut page).await?;
        ensure!(len == PAGE_BYTES, Corrupt, "{} ends within {offset}", files.path(file));
        files.check_bytes(file, offset, &page)?;
        stream.record(1);
    }
    Ok(stream)
}

/// Reads `files` until all of a pass is local. Each `pass` gives the bytes that were.
pub fn warm(files: Files, waiter: &Waiter, mut pass: impl FnMut() -> Result<u64>) -> Result<()> {
    for _ in 0..MOST_PASSES {
        if pass()? >= files.count * files.len {
            return Ok(());
        }
        waiter.pause(PAUSE)?;
    }
    Err(error!(
        Unavailable,
        "reads still take the network after {MOST_PASSES} passes. Each block of --hot-size must \
         have 256 KiB, and all must fit in the memory tier"
    ))
}

/// Fails unless all that a row has read was local.
pub fn check(row: &Row, tally: &Tally, local_bytes: u64) -> Result<()> {
    let bytes = tally.amount * if row.unit == GB_A_SECOND { 1 } else { PAGE_BYTES as u64 };
    ensure!(
        local_bytes >= bytes,
        Unavailable,
        "{}: only {local_bytes} of {bytes} bytes were read without the network",
        row.row
    );
    Ok(())
}
