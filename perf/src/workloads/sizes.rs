//! `sizes`: files and reads of awkward sizes, on an empty store and on a fragmented one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use ringfs_client::Client;
use ringfs_core::config::DataNodeConfig;
use ringfs_core::limits::{KIB, MIB};
use ringfs_core::{ErrorKind, Result, ensure, error};
use ringfs_rpc::node::DeviceUsage;

use super::baseline::Baseline;
use super::{Workload, large};
use crate::bench::{Bench, Setup};
use crate::data::{self, Files, PAGE_BYTES, Scatter};
use crate::load::{self, Plan, Stream};
use crate::options::Options;
use crate::row::{GB_A_SECOND, OPS_A_SECOND, Row, Sink};
use crate::waiter::Waiter;

/// The name of each set of files, their length, and the unit of their rows.
const SETS: [(&str, usize, &str); 3] =
    [("1B", 1, OPS_A_SECOND), ("100KiB", 100 * KIB, GB_A_SECOND), ("3MiB", 3 * MIB, GB_A_SECOND)];
/// The huge file has this many times `--size`.
const HUGE_SIZES: u64 = 5;
/// The lengths that fill the store in turn. Their number is odd, so that half of each kind goes.
const MIX: [usize; 5] = [5000, 1100 * KIB, 90 * KIB, 3 * MIB, 300 * KIB];
const MIX_STREAMS: usize = 16;
/// The share of the free bytes that the mix takes.
const FILL: f64 = 0.95;
/// For the store's journals and its reserve.
const OVERHEAD: ByteSize = ByteSize::mib(96);
const POLL: Duration = Duration::from_millis(50);
const DELETION_TIMEOUT: Duration = Duration::from_secs(120);

/// Takes a row, and where it should go.
type Out<'a> = &'a mut dyn FnMut(Row, Sink) -> Result<()>;

pub fn run(options: &Options, most_files: u64, waiter: &Waiter, sink: Sink) -> Result<()> {
    let mut empty = Baseline::default();
    Bench::start(options, Setup::default(), waiter, sink)?.explained(|bench| {
        let out: Out = &mut |row, sink| empty.keep("empty", row, sink);
        sets(bench, most_files, out)?;
        one_file(bench, "huge", ByteSize(options.size.0 * HUGE_SIZES), out).map(drop)
    })?;
    let capacity = ByteSize(options.size.0 + options.size.0 / 8) + OVERHEAD;
    let datanode = |config: &mut DataNodeConfig| config.devices[0].capacity = capacity;
    let setup = Setup { datanode: &datanode, ..Setup::default() };
    Bench::start(options, setup, waiter, sink)?.explained(|bench| {
        let mix = fragment(bench)?;
        sets(bench, most_files, &mut |row, sink| empty.compare("full", row, sink))?;
        bench.emit(fill_row("full-at-end", &device(bench)?))?;
        let read = move |client, step| mixed(mix, 2 * step).read(client, 2 * step);
        let plan = Plan::counted(MIX_STREAMS, mix.count / 2);
        bench.prepare(plan, |stream| load::each(stream, read))
    })
}

/// Writes and reads files of each shape. All but the last are deleted again.
fn sets(bench: &mut Bench, most_files: u64, out: Out) -> Result<()> {
    let (total, others) = (bench.options.size.0 / 2, settled(bench)?.replicas);
    for (set, len, unit) in SETS {
        let files = bench.files(set, (total / len as u64).clamp(1, most_files), len as u64)?;
        let plan = Plan::counted(Workload::Smallfiles.streams(bench.options), files.count);
        let fitting = Arc::new(AtomicU64::new(files.count));
        let write = |stream| write_files(stream, move |_| files, fitting.clone());
        out(bench.row(&format!("write-{set}"), unit, plan, write)?, bench.sink)?;
        let count = fitting.load(Relaxed);
        ensure!(count > 0, NoSpace, "the store takes no file of {set}");
        let share = 100.0 * count as f64 / files.count as f64;
        out(Row::new(format!("fit-{set}"), share, "%"), bench.sink)?;
        let (files, plan) = (Files { count, ..files }, Plan { steps: count, ..plan });
        bench.make_cold()?;
        let read = |stream| read_files(stream, files);
        out(bench.row(&format!("read-{set}"), unit, plan, read)?, bench.sink)?;
        bench.waiter.wait(bench.client().delete(&files.top(), true))?;
        await_replicas(bench, others)?;
        // The store frees the space in the background.
        bench.waiter.pause(bench.options.duration)?;
    }
    let file = one_file(bench, "large", ByteSize(bench.options.size.0 / 3), out)?;
    let timed = Plan::timed(Workload::Randread.streams(bench.options), bench.options.duration);
    let plan = Plan { steps: large::pages(file) - 1, ..timed };
    bench.make_cold()?;
    let aligned = |stream| large::read_pages(stream, file);
    out(bench.row("aligned", OPS_A_SECOND, plan, aligned)?, bench.sink)?;
    bench.make_cold()?;
    let unaligned = |stream| read_unaligned(stream, file);
    out(bench.row("unaligned", OPS_A_SECOND, plan, unaligned)?, bench.sink)?;
    settled(bench).map(drop)
}

fn one_file(bench: &mut Bench, set: &'static str, size: ByteSize, out: Out) -> Result<Files> {
    let file = bench.files(set, 1, large::file_len(size, 1))?;
    let (plan, write) = (large::once(file), |stream| large::write_file(stream, file));
    out(bench.row(&format!("write-{set}"), GB_A_SECOND, plan, write)?, bench.sink)?;
    bench.make_cold()?;
    let read = |stream| large::read_file(stream, file);
    out(bench.row(&format!("read-{set}"), GB_A_SECOND, plan, read)?, bench.sink)?;
    Ok(file)
}

/// Fills the store with mixed lengths, and deletes the files with odd numbers.
fn fragment(bench: &mut Bench) -> Result<Files> {
    let turns = device(bench)?.free_bytes as f64 * FILL / MIX.iter().sum::<usize>() as f64;
    let mix = bench.files("mix", turns as u64 * MIX.len() as u64 / 2 * 2, 0)?;
    let fitting = Arc::new(AtomicU64::new(mix.count));
    let write = |stream| write_files(stream, move |file| mixed(mix, file), fitting.clone());
    bench.prepare(Plan::counted(MIX_STREAMS, mix.count), write)?;
    let count = fitting.load(Relaxed);
    ensure!(count == mix.count, NoSpace, "the store took {count} of {} mixed files", mix.count);
    bench.emit(fill_row("full-at-first", &await_replicas(bench, mix.count)?))?;
    let delete = move |client: Client, step: u64| async move {
        client.delete(&mix.path(2 * step + 1), false).await
    };
    let plan = Plan::counted(MIX_STREAMS, mix.count / 2);
    bench.prepare(plan, |stream| load::each(stream, delete)).map(|()| mix)
}

/// The set, with the length of one of its files.
fn mixed(mix: Files, file: u64) -> Files {
    Files { len: MIX[file as usize % MIX.len()] as u64, ..mix }
}

/// Lowers `fitting` to the number of the first file that finds no room, and ends there.
async fn write_files(
    mut stream: Stream,
    set_of: impl Fn(u64) -> Files,
    fitting: Arc<AtomicU64>,
) -> Result<Stream> {
    let mut buffer = Vec::new();
    while let Some(file) = stream.take_step() {
        let files = set_of(file);
        // Whole pages, since each has a tag.
        let pages_len = (files.len as usize).next_multiple_of(PAGE_BYTES);
        if buffer.len() < pages_len {
            buffer = data::buffer(pages_len);
        }
        files.tag(file, 0, &mut buffer[..pages_len]);
        let bytes = &buffer[..files.len as usize];
        match stream.client.write(&files.path(file), bytes, &files.create).await {
            Ok(()) => stream.record(files.len),
            Err(cause) if cause.kind == ErrorKind::NoSpace => {
                fitting.fetch_min(file, Relaxed);
                break;
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(stream)
}

async fn read_files(mut stream: Stream, files: Files) -> Result<Stream> {
    let order = Scatter::new(files.count);
    while let Some(step) = stream.take_step() {
        let file = order.nth(step);
        let mut reader = stream.client.open(&files.path(file)).await?;
        files.check_len(file, reader.len())?;
        large::read_range(&mut reader, files, file, 0, files.len as usize).await?;
        stream.record(files.len);
    }
    Ok(stream)
}

/// Each read has the length of a page, and starts inside one.
async fn read_unaligned(mut stream: Stream, file: Files) -> Result<Stream> {
    let mut readers = large::open_all(&mut stream, file).await?;
    let (order, page) = (Scatter::new(large::pages(file) - 1), PAGE_BYTES as u64);
    while let Some(step) = stream.take_step() {
        let offset = order.nth(step) * page + fastrand::u64(1..page);
        large::read_range(&mut readers[0], file, 0, offset, PAGE_BYTES).await?;
        stream.record(1);
    }
    Ok(stream)
}

fn fill_row(name: &str, device: &DeviceUsage) -> Row {
    let taken = device.capacity_bytes.saturating_sub(device.free_bytes);
    Row::new(name, 100.0 * taken as f64 / device.capacity_bytes as f64, "%")
}

/// The only device, as of its node's last heartbeat.
fn device(bench: &Bench) -> Result<DeviceUsage> {
    let nodes = bench.waiter.wait(bench.client().report())?.datanodes;
    let mut devices = nodes.into_iter().flat_map(|node| node.devices);
    devices.next().ok_or_else(|| error!(Unavailable, "the DataNode has reported no device"))
}

/// The device, once it holds the blocks of the namespace and no others.
fn settled(bench: &Bench) -> Result<DeviceUsage> {
    await_replicas(bench, bench.waiter.wait(bench.client().report())?.blocks)
}

fn await_replicas(bench: &Bench, count: u64) -> Result<DeviceUsage> {
    let start = Instant::now();
    loop {
        let device = device(bench)?;
        if device.replicas == count {
            return Ok(device);
        }
        let found = device.replicas;
        let has_time = start.elapsed() < DELETION_TIMEOUT;
        ensure!(has_time, Unavailable, "the DataNode has {found} replicas, and not {count}");
        bench.waiter.pause(POLL)?;
    }
}
