//! One run of a workload through the Java client. Its steps are those of `crate::workloads`, less
//! the ones that no wanted row needs.

use bytesize::ByteSize;
use ringfs_core::Result;

use super::cases::Case;
use super::side::{Load, Side};
use crate::data::{Files, PAGE_BYTES};
use crate::load::Plan;
use crate::options::Options;
use crate::row::{GB_A_SECOND, OPS_A_SECOND, Row};
use crate::workloads::Workload;
use crate::workloads::large::{self, file_len, once};

pub type Steps = fn(&mut Turn) -> Result<()>;

pub struct Turn<'a, 'b> {
    side: &'a mut Side<'b>,
    options: &'a Options,
    streams: usize,
    wanted: &'a [&'a str],
    run: u32,
    rows: Vec<Row>,
}

/// Gives the `wanted` rows, and leaves the cluster empty.
pub fn take(side: &mut Side, case: &Case, options: &Options, wanted: &[&str]) -> Result<Vec<Row>> {
    let (run, streams) = (fastrand::u32(..), case.workload.streams(options));
    let mut turn = Turn { side, options, streams, wanted, run, rows: Vec::new() };
    (case.steps)(&mut turn)?;
    turn.side.clear(turn.files("all", 1, 0))?;
    turn.side.finish_compiling()?;
    Ok(turn.rows)
}

pub fn write(turn: &mut Turn) -> Result<()> {
    let files = turn.large_files("write", turn.options.size, turn.streams);
    turn.side
        .servers
        .expect_stream(files.count * files.len * u64::from(turn.options.replication))?;
    turn.measure("write", GB_A_SECOND, Load::new("write", files, once(files)))?;
    turn.side.prepare(Load::new("read", files, once(files)))
}

pub fn read(turn: &mut Turn) -> Result<()> {
    if turn.wants("read-cold") {
        let cold = turn.cold_files(turn.streams)?;
        turn.side.servers.expect_stream(cold.count * cold.len)?;
        turn.measure("read-cold", GB_A_SECOND, Load::new("read", cold, once(cold)))?;
    }
    if turn.wants("read-hot") {
        let hot = turn.hot_files(turn.streams)?;
        turn.measure("read-hot", GB_A_SECOND, Load::new("reread", hot, turn.timed()))?;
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
    turn.side.make_local(hot)?;
    if turn.wants("read-local") {
        turn.measure("read-local", GB_A_SECOND, Load::new("reread", hot, turn.timed()))?;
    }
    if turn.wants("randread-local") {
        let plan = Plan { streams: Workload::Randread.streams(turn.options), ..turn.timed() };
        turn.measure("randread-local", OPS_A_SECOND, read_pages(hot, plan))?;
    }
    Ok(())
}

fn read_pages(files: Files, plan: Plan) -> Load {
    Load { range: large::pages(files), ..Load::new("randread", files, plan) }
}

pub fn smallfiles(turn: &mut Turn) -> Result<()> {
    let files = turn.many_files("small", PAGE_BYTES as u64);
    turn.measure("small-write", OPS_A_SECOND, turn.each("write-each", files))?;
    if turn.wants("small-read") {
        turn.measure("small-read", OPS_A_SECOND, turn.each("read-each", files))?;
    }
    Ok(())
}

pub fn meta(turn: &mut Turn) -> Result<()> {
    let files = turn.many_files("meta", 0);
    turn.measure("create", OPS_A_SECOND, turn.each("write-each", files))?;
    for row in ["stat", "open"] {
        if turn.wants(row) {
            turn.measure(row, OPS_A_SECOND, Load::new(row, files, turn.timed()))?;
        }
    }
    if turn.wants("rename") || turn.wants("delete") {
        for row in ["rename", "delete"] {
            turn.measure(row, OPS_A_SECOND, turn.each(row, files))?;
        }
    }
    Ok(())
}

pub fn list(turn: &mut Turn) -> Result<()> {
    let files = turn.many_files("list", 0);
    let files = Files { per_directory: files.count, ..files };
    turn.side.prepare(turn.each("write-each", files))?;
    turn.measure("list", OPS_A_SECOND, Load::new("list", files, turn.timed()))
}

pub fn hsync(turn: &mut Turn) -> Result<()> {
    let files = turn.files("hsync", turn.streams as u64, 0);
    turn.measure("hsync", OPS_A_SECOND, Load::new("hsync", files, turn.timed()))?;
    turn.side.prepare(Load::new("read-log", files, once(files)))
}

impl Turn<'_, '_> {
    fn wants(&self, row: &str) -> bool {
        self.wanted.contains(&row)
    }

    /// Runs the load, and keeps its row if that is wanted.
    fn measure(&mut self, name: &str, unit: &'static str, load: Load) -> Result<()> {
        let row = self.side.measure(name, unit, load)?;
        if self.wants(name) {
            self.rows.push(row);
        }
        Ok(())
    }

    fn timed(&self) -> Plan {
        Plan::timed(self.streams, self.options.duration)
    }

    /// One step a file.
    fn each(&self, name: &'static str, files: Files) -> Load {
        Load::new(name, files, Plan::counted(self.streams, files.count))
    }

    fn files(&self, set: &'static str, count: u64, len: u64) -> Files {
        Files::new(self.run, set, count, len, self.options.create())
    }

    fn many_files(&self, set: &'static str, len: u64) -> Files {
        self.files(set, self.options.files.expect("the case has set it"), len)
    }

    fn large_files(&self, set: &'static str, total: ByteSize, count: usize) -> Files {
        self.files(set, count as u64, file_len(total, count))
    }

    fn cold_files(&mut self, count: usize) -> Result<Files> {
        let files = self.large_files("cold", self.options.size, count);
        self.side.prepare(Load::new("write", files, once(files)))?;
        self.side.servers.make_cold().map(|()| files)
    }

    fn hot_files(&mut self, count: usize) -> Result<Files> {
        let files = self.large_files("hot", self.options.hot_size, count);
        self.side.prepare(Load::new("write", files, once(files)))?;
        let pass = Load::new("read", files, once(files));
        (0..large::HOT_PASSES).try_for_each(|_| self.side.prepare(pass)).map(|()| files)
    }
}
