//! `hsync`: a write-ahead log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ringfs_client::CreateOptions;
use ringfs_core::Result;
use ringfs_core::limits::KIB;

use super::large;
use crate::bench::Bench;
use crate::data::{self, Files, PAGE_BYTES};
use crate::load::{Plan, Stream};
use crate::row::{OPS_A_SECOND, Row};

pub const RECORD_BYTES: usize = KIB;

pub fn run(bench: &mut Bench, streams: usize) -> Result<()> {
    let row = row(bench, "hsync", streams)?;
    bench.emit(row)
}

/// Writes the logs, and reads them back.
pub fn row(bench: &Bench, name: &str, streams: usize) -> Result<Row> {
    let files = bench.files("hsync", streams as u64, RECORD_BYTES as u64)?;
    let lengths: Arc<[AtomicU64]> = (0..streams).map(|_| AtomicU64::new(0)).collect();
    let plan = Plan::timed(streams, bench.options.duration);
    let row = bench.row(name, OPS_A_SECOND, plan, |it| append(it, files, lengths.clone()))?;
    bench.prepare(large::once(files), |stream| {
        let len = lengths[stream.index as usize].load(Ordering::Relaxed);
        large::read_file(stream, Files { len, ..files })
    })?;
    Ok(row)
}

async fn append(mut stream: Stream, files: Files, lengths: Arc<[AtomicU64]>) -> Result<Stream> {
    let (file, mut page) = (stream.index, data::buffer(PAGE_BYTES));
    let options = CreateOptions { overwrite: true, ..files.create };
    let mut writer = stream.client.create(&files.path(file), &options).await?;
    stream.skip();
    while !stream.is_late() {
        let within = writer.len() as usize % PAGE_BYTES;
        files.tag(file, writer.len() - within as u64, &mut page);
        writer.write_all(&page[within..][..RECORD_BYTES]).await?;
        writer.hsync().await?;
        stream.record(1);
    }
    lengths[file as usize].store(writer.len(), Ordering::Relaxed);
    writer.close().await.map(|()| stream)
}
