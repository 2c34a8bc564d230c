//! `write`, `read` and `randread`: large files.

use bytesize::ByteSize;
use ringfs_client::{CreateOptions, FileReader};
use ringfs_core::limits::KIB;
use ringfs_core::{Result, ensure};

use crate::bench::Bench;
use crate::data::{self, Files, PAGE_BYTES, Scatter};
use crate::load::{Plan, Stream};
use crate::row::{GB_A_SECOND, OPS_A_SECOND};

/// Also the number of files that random reads are spread over.
pub const STREAMS: usize = 4;
/// The reads before a hot row. The memory tier admits older data at the second.
pub const HOT_PASSES: usize = 2;
/// Written before the `write` row, so that the buffers of a new cluster have been touched.
const WARM_UP_SIZE: ByteSize = ByteSize::mib(256);
/// The size of one write call.
pub const WRITE_BYTES: usize = 128 * KIB;

/// The length of each of `count` files that hold `total` together: whole write calls.
pub fn file_len(total: ByteSize, count: usize) -> u64 {
    total.0.div_ceil(count as u64).next_multiple_of(WRITE_BYTES as u64)
}

pub fn write(bench: &mut Bench, streams: usize) -> Result<()> {
    written(bench, "warm-up", bench.options.size.min(WARM_UP_SIZE), streams)?;
    let files = bench.files("write", streams as u64, file_len(bench.options.size, streams))?;
    bench.measure("write", GB_A_SECOND, once(files), |stream| write_file(stream, files))?;
    read_once(bench, files)
}

/// Reads each file, unmeasured.
pub fn read_once(bench: &Bench, files: Files) -> Result<()> {
    bench.prepare(once(files), |stream| read_file(stream, files))
}

pub fn read(bench: &mut Bench, streams: usize) -> Result<()> {
    let cold = cold_files(bench, streams)?;
    bench.measure("read-cold", GB_A_SECOND, once(cold), |stream| read_file(stream, cold))?;
    let hot = hot_files(bench, streams)?;
    let plan = Plan::timed(streams, bench.options.duration);
    bench.measure("read-hot", GB_A_SECOND, plan, |mut stream| async move {
        while !stream.is_late() {
            stream = read_file(stream, hot).await?;
        }
        Ok(stream)
    })
}

pub fn randread(bench: &mut Bench, streams: usize) -> Result<()> {
    let plan = Plan::timed(streams, bench.options.duration);
    let cold = cold_files(bench, STREAMS)?;
    // No page is read twice.
    let once = Plan { steps: pages(cold), ..plan };
    bench.measure("randread-cold", OPS_A_SECOND, once, |stream| read_pages(stream, cold))?;
    let hot = hot_files(bench, STREAMS)?;
    bench.measure("randread-hot", OPS_A_SECOND, plan, |stream| read_pages(stream, hot))
}

/// One stream a file.
pub fn once(files: Files) -> Plan {
    Plan::counted(files.count as usize, files.count)
}

pub fn pages(files: Files) -> u64 {
    files.count * files.len / PAGE_BYTES as u64
}

pub fn written(bench: &Bench, set: &'static str, total: ByteSize, count: usize) -> Result<Files> {
    let files = bench.files(set, count as u64, file_len(total, count))?;
    bench.prepare(once(files), |stream| write_file(stream, files)).map(|()| files)
}

fn cold_files(bench: &mut Bench, count: usize) -> Result<Files> {
    let files = written(bench, "cold", bench.options.size, count)?;
    bench.make_cold().map(|()| files)
}

pub fn hot_files(bench: &Bench, count: usize) -> Result<Files> {
    let files = written(bench, "hot", bench.options.hot_size, count)?;
    (0..HOT_PASSES).try_for_each(|_| read_once(bench, files)).map(|()| files)
}

pub async fn write_file(mut stream: Stream, files: Files) -> Result<Stream> {
    let (file, mut buffer) = (stream.index, data::buffer(WRITE_BYTES));
    let options = CreateOptions { expected_len: Some(files.len), ..files.create };
    let mut writer = stream.client.create(&files.path(file), &options).await?;
    while writer.len() < files.len {
        files.tag(file, writer.len(), &mut buffer);
        writer.write_all(&buffer).await?;
        stream.record(WRITE_BYTES as u64);
    }
    writer.close().await?;
    stream.record(0);
    Ok(stream)
}

/// Reads the stream's own file from start to end.
pub async fn read_file(mut stream: Stream, files: Files) -> Result<Stream> {
    let (file, mut offset) = (stream.index, 0);
    let mut reader = stream.client.open(&files.path(file)).await?;
    while let Some(piece) = reader.next_piece().await? {
        files.check_piece(file, offset, &piece)?;
        offset += piece.len() as u64;
        stream.record(piece.len() as u64);
    }
    files.check_len(file, offset).map(|()| stream)
}

/// Opens all of `files`, outside any latency.
pub async fn open_all(stream: &mut Stream, files: Files) -> Result<Vec<FileReader>> {
    let mut readers = Vec::new();
    for file in 0..files.count {
        readers.push(stream.client.open(&files.path(file)).await?);
    }
    stream.skip();
    Ok(readers)
}

/// The file and the offset of one of the [`pages`].
pub fn locate(files: Files, page: u64) -> (u64, u64) {
    let position = page * PAGE_BYTES as u64;
    (position / files.len, position % files.len)
}

pub async fn read_pages(mut stream: Stream, files: Files) -> Result<Stream> {
    let mut readers = open_all(&mut stream, files).await?;
    let order = Scatter::new(pages(files));
    while let Some(step) = stream.take_step() {
        let (file, offset) = locate(files, order.nth(step));
        read_range(&mut readers[file as usize], files, file, offset, PAGE_BYTES).await?;
        stream.record(1);
    }
    Ok(stream)
}

/// Takes one call, unless a block ends within the range.
pub async fn read_range(
    reader: &mut FileReader,
    files: Files,
    file: u64,
    mut offset: u64,
    len: usize,
) -> Result<()> {
    let end = offset + len as u64;
    while offset < end {
        let piece = reader.piece_at(offset, (end - offset) as usize).await?;
        ensure!(!piece.is_empty(), Corrupt, "{} ends at {offset}", files.path(file));
        files.check_piece(file, offset, &piece)?;
        offset += piece.len() as u64;
    }
    Ok(())
}
