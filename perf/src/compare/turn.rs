//! One run of a workload on a [`Side`]. Its steps are those of `crate::workloads`, less the ones
//! that no wanted row needs.

use bytesize::ByteSize;
use ringfs_core::Result;

use super::cases::Case;
use super::page_cache;
use super::side::{Kind, Load, Outcome, Side};
use crate::data::{Files, PAGE_BYTES};
use crate::load::Plan;
use crate::options::Options;
use crate::row::{GB_A_SECOND, OPS_A_SECOND, Row};
use crate::waiter::Waiter;
use crate::workloads::large::{self, file_len, once};
use crate::workloads::{Workload, local};

/// For the files of `list`, whatever `--streams` says.
const FILL_STREAMS: usize = 64;

pub type Steps = fn(&mut Turn) -> Result<()>;

/// What a turn is to do.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub case: &'a Case,
    pub options: &'a Options,
    pub wanted: &'a [&'static str],
    pub waiter: &'a Waiter,
}

pub struct Turn<'a> {
    side: &'a mut dyn Side,
    run: u32,
    task: Task<'a>,
    streams: usize,
    rows: Vec<Row>,
}

impl Task<'_> {
    /// Gives the wanted rows, and leaves no blocks.
    pub fn run(self, side: &mut dyn Side) -> Result<Vec<Row>> {
        let run = side.kept().unwrap_or_else(|| fastrand::u32(..));
        let streams = self.case.workload.streams(self.options);
        let mut turn = Turn { side, run, task: self, streams, rows: Vec::new() };
        (self.case.steps)(&mut turn)?;
        if turn.side.kept().is_none() {
            turn.side.clear(run)?;
        }
        Ok(turn.rows)
    }

    /// The workload as `dfsperf` runs it alone, on a new cluster.
    pub fn run_native(self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.case.workload.run(self.options, self.waiter, &mut |row| {
            rows.extend(self.wanted.contains(&&*row.row).then_some(row));
            Ok(())
        })?;
        Ok(rows)
    }
}

pub fn write(turn: &mut Turn) -> Result<()> {
    let options = turn.task.options;
    let files = turn.large_files("write", options.size, turn.streams);
    turn.expect_stream(files.count * files.len * u64::from(options.replication))?;
    turn.measure("write", GB_A_SECOND, Load::new(Kind::Write, files, once(files)))?;
    turn.each_stream(Kind::Read, files)
}

pub fn read(turn: &mut Turn) -> Result<()> {
    if turn.wants("read-cold") {
        let cold = turn.cold_files(turn.streams)?;
        turn.expect_stream(cold.count * cold.len)?;
        turn.measure("read-cold", GB_A_SECOND, Load::new(Kind::Read, cold, once(cold)))?;
    }
    if turn.wants("read-hot") {
        let hot = turn.hot_files(turn.streams)?;
        turn.measure("read-hot", GB_A_SECOND, Load::new(Kind::Reread, hot, turn.timed()))?;
    }
    Ok(())
}

pub fn randread(turn: &mut Turn) -> Result<()> {
    if turn.wants("randread-cold") {
        let cold = turn.cold_files(large::STREAMS)?;
        let once = Plan { steps: large::pages(cold), ..turn.timed() };
        turn.measure("randread-cold", OPS_A_SECOND, read_pages(cold, once))?;
    }
    if turn.wants("randread-hot") {
        let hot = turn.hot_files(large::STREAMS)?;
        turn.measure("randread-hot", OPS_A_SECOND, read_pages(hot, turn.timed()))?;
    }
    Ok(())
}

pub fn local(turn: &mut Turn) -> Result<()> {
    let hot = turn.hot_files(turn.streams)?;
    let pass = Load::new(Kind::Read, hot, once(hot));
    local::warm(hot, turn.task.waiter, || Ok(turn.run(pass)?.local_bytes))?;
    if turn.wants("read-local") {
        turn.measure("read-local", GB_A_SECOND, Load::new(Kind::Reread, hot, turn.timed()))?;
    }
    if turn.wants("randread-local") {
        let plan = Plan { streams: Workload::Randread.streams(turn.task.options), ..turn.timed() };
        turn.measure("randread-local", OPS_A_SECOND, read_pages(hot, plan))?;
    }
    Ok(())
}

fn read_pages(files: Files, plan: Plan) -> Load {
    Load { range: large::pages(files), ..Load::new(Kind::Randread, files, plan) }
}

pub fn smallfiles(turn: &mut Turn) -> Result<()> {
    let files = turn.many_files("small", PAGE_BYTES as u64);
    turn.measure("small-write", OPS_A_SECOND, turn.each(Kind::WriteEach, files))?;
    if turn.wants("small-read") {
        turn.measure("small-read", OPS_A_SECOND, turn.each(Kind::ReadEach, files))?;
    }
    Ok(())
}

pub fn meta(turn: &mut Turn) -> Result<()> {
    let files = turn.many_files("meta", 0);
    turn.measure("create", OPS_A_SECOND, turn.each(Kind::WriteEach, files))?;
    for (row, kind) in [("stat", Kind::Stat), ("open", Kind::Open)] {
        if turn.wants(row) {
            turn.measure(row, OPS_A_SECOND, Load::new(kind, files, turn.timed()))?;
        }
    }
    if turn.wants("rename") || turn.wants("delete") {
        for (row, kind) in [("rename", Kind::Rename), ("delete", Kind::Delete)] {
            turn.measure(row, OPS_A_SECOND, turn.each(kind, files))?;
        }
    }
    Ok(())
}

pub fn list(turn: &mut Turn) -> Result<()> {
    let files = turn.many_files("list", 0);
    let files = Files { per_directory: files.count, ..files };
    // Making the files takes ten times as long as the row.
    if turn.side.kept().replace(turn.run).is_none() {
        turn.run(Load::new(Kind::WriteEach, files, Plan::counted(FILL_STREAMS, files.count)))?;
    }
    turn.measure("list", OPS_A_SECOND, Load::new(Kind::List, files, turn.timed()))
}

pub fn hsync(turn: &mut Turn) -> Result<()> {
    let files = turn.files("hsync", turn.streams as u64, 0);
    turn.measure("hsync", OPS_A_SECOND, Load::new(Kind::Hsync, files, turn.timed()))?;
    turn.each_stream(Kind::ReadLog, files)
}

impl Turn<'_> {
    fn wants(&self, row: &str) -> bool {
        self.task.wanted.contains(&row)
    }

    fn run(&mut self, load: Load) -> Result<Outcome> {
        self.side.run(load).map_err(|error| error.context(format_args!("{:?}", load.kind)))
    }

    /// Runs a load with one stream a file, unmeasured.
    fn each_stream(&mut self, kind: Kind, files: Files) -> Result<()> {
        self.run(Load::new(kind, files, once(files))).map(drop)
    }

    /// Runs the load, and keeps its row if that is wanted.
    fn measure(&mut self, name: &str, unit: &'static str, load: Load) -> Result<()> {
        let meter = self.side.meter();
        let Outcome { elapsed, tally, local_bytes } = self.run(load)?;
        let row = meter.row(name, unit, load.plan.streams, elapsed, &tally);
        if self.task.case.is_local() {
            local::check(&row, &tally, local_bytes)?;
        }
        if self.wants(name) {
            self.rows.push(row);
        }
        Ok(())
    }

    /// Prepares the machine for this many bytes to pass to or from the disk.
    fn expect_stream(&self, bytes: u64) -> Result<()> {
        if self.side.uses_page_cache() { page_cache::touch_room(bytes) } else { Ok(()) }
    }

    fn timed(&self) -> Plan {
        Plan::timed(self.streams, self.task.options.duration)
    }

    /// One step a file.
    fn each(&self, kind: Kind, files: Files) -> Load {
        Load::new(kind, files, Plan::counted(self.streams, files.count))
    }

    fn files(&self, set: &'static str, count: u64, len: u64) -> Files {
        Files::new(self.run, set, count, len, self.task.options.create())
    }

    fn many_files(&self, set: &'static str, len: u64) -> Files {
        self.files(set, self.task.options.files.expect("the case has set it"), len)
    }

    fn large_files(&self, set: &'static str, total: ByteSize, count: usize) -> Files {
        self.files(set, count as u64, file_len(total, count))
    }

    fn cold_files(&mut self, count: usize) -> Result<Files> {
        let files = self.large_files("cold", self.task.options.size, count);
        self.each_stream(Kind::Write, files)?;
        self.side.make_cold().map(|()| files)
    }

    fn hot_files(&mut self, count: usize) -> Result<Files> {
        let files = self.large_files("hot", self.task.options.hot_size, count);
        self.each_stream(Kind::Write, files)?;
        (0..large::HOT_PASSES).try_for_each(|_| self.each_stream(Kind::Read, files)).map(|()| files)
    }
}
