//! One column of a comparison: a cluster, and a Java client that loads it.

use std::time::{Duration, Instant};

use ringfs_core::{Error, Result, ensure, error};

use super::short_circuit::SOCKET_KEY;
use crate::data::{Files, Scatter};
use crate::java::{Java, Jvm, Settings};
use crate::load::{Plan, Tally};
use crate::meter::Meter;
use crate::options::Options;
use crate::process;
use crate::row::Row;
use crate::scratch::Scratch;
use crate::waiter::Waiter;
use crate::workloads::{large, local};

const DELETE_TIMEOUT: Duration = Duration::from_secs(600);
const JIT_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);

/// A cluster that serves `hdfs://`.
pub trait Servers {
    fn url(&self) -> String;

    fn pids(&self) -> Vec<u32>;

    /// Leaves no block in memory.
    fn make_cold(&mut self) -> Result<()>;

    /// Prepares the machine for this many bytes to pass to or from the disk.
    fn expect_stream(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    /// Whether the DataNodes have no replica.
    fn is_empty(&self) -> Result<bool>;

    /// Adds to the client's failure what the nodes said.
    fn explain(&self, error: Error) -> Error {
        error
    }
}

/// A request to the driver. `Loads.java` knows the names.
#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    pub files: Files,
    pub plan: Plan,
    /// What the steps are scattered over.
    pub range: u64,
}

impl Load {
    pub fn new(name: &'static str, files: Files, plan: Plan) -> Self {
        Self { name, files, plan, range: files.count }
    }

    fn line(&self) -> String {
        let Files { run, set, count, len, per_directory, .. } = self.files;
        let (name, root, order) = (self.name, Files::root(run), Scatter::new(self.range));
        let (streams, steps) = (self.plan.streams, self.plan.steps.min(i64::MAX as u64));
        let duration_ns = self.plan.duration.unwrap_or_default().as_nanos();
        format!(
            "{name} {root}/{set} {count} {len} {per_directory} {streams} {steps} {duration_ns} {} {}",
            order.count, order.stride
        )
    }
}

/// The driver's answer.
pub struct Outcome {
    pub elapsed: Duration,
    pub tally: Tally,
    /// Those that came through the short circuit.
    pub local_bytes: u64,
}

pub struct Side<'a> {
    driver: Jvm,
    pub servers: Box<dyn Servers>,
    is_local: bool,
    waiter: &'a Waiter,
    _scratch: Scratch,
}

impl<'a> Side<'a> {
    pub fn start(
        servers: Box<dyn Servers>,
        java: &Java,
        settings: &Settings,
        options: &Options,
        waiter: &'a Waiter,
    ) -> Result<Self> {
        let (scratch, mut settings) = (Scratch::new(&options.dir)?, settings.clone());
        settings.insert("fs.defaultFS", servers.url());
        let driver = java.spawn(scratch.path().join("client"), &settings, &["Driver"])?;
        let is_local = settings.contains_key(SOCKET_KEY);
        Ok(Self { driver, servers, is_local, waiter, _scratch: scratch })
    }

    /// Runs a load that is not measured.
    pub fn prepare(&mut self, load: Load) -> Result<()> {
        self.run(load).map(drop)
    }

    pub fn measure(&mut self, row: &str, unit: &'static str, load: Load) -> Result<Row> {
        let meter = Meter::start(self.driver.pid(), Some(self.servers.pids()));
        let Outcome { elapsed, tally, local_bytes } = self.run(load)?;
        let row = meter.row(row, unit, load.plan.streams, elapsed, &tally);
        if self.is_local {
            local::check(&row, &tally, local_bytes)?;
        }
        Ok(row)
    }

    /// Reads `files` until they come through the short circuit.
    pub fn make_local(&mut self, files: Files) -> Result<()> {
        let pass = Load::new("read", files, large::once(files));
        local::warm(files, self.waiter, || Ok(self.run(pass)?.local_bytes))
    }

    /// Deletes all files of the run that `files` belong to, and waits until their blocks are gone.
    pub fn clear(&mut self, files: Files) -> Result<()> {
        self.prepare(Load::new("remove", files, Plan::counted(1, 1)))?;
        let deadline = Instant::now() + DELETE_TIMEOUT;
        while !self.servers.is_empty()? {
            ensure!(Instant::now() < deadline, Unavailable, "deleted blocks stay on the disk");
            self.waiter.pause(POLL)?;
        }
        Ok(())
    }

    /// Lets the JVMs compile what they have queued, which a load on few cores holds up.
    pub fn finish_compiling(&self) -> Result<()> {
        let deadline = Instant::now() + JIT_TIMEOUT;
        loop {
            let [before, _] = self.cpu_seconds();
            self.waiter.pause(POLL)?;
            if self.cpu_seconds()[0] <= before || Instant::now() > deadline {
                return Ok(());
            }
        }
    }

    /// Of the JVMs' compilers, and of the client and the servers in all.
    pub fn cpu_seconds(&self) -> [f64; 2] {
        let pids = || self.servers.pids().into_iter().chain([self.driver.pid()]);
        [pids().map(process::jit_seconds).sum(), pids().filter_map(process::cpu_seconds).sum()]
    }

    fn run(&mut self, load: Load) -> Result<Outcome> {
        let asked = self.driver.write_line(&load.line());
        let answer = asked.and_then(|()| self.waiter.wait(self.driver.read_line()));
        let answer = answer.map_err(|error| self.servers.explain(error.context(load.name)))?;
        parse(&answer).ok_or_else(|| error!(Protocol, "the Java driver answered {answer:?}"))
    }
}

fn parse(answer: &str) -> Option<Outcome> {
    let numbers: Vec<u64> =
        answer.split(' ').map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let (&[elapsed_ns, amount, local_bytes], latencies) = numbers.split_first_chunk()?;
    let (latencies, []) = latencies.as_chunks() else { return None };
    let mut tally = Tally { amount, ..Tally::new() };
    for &[latency_ns, count] in latencies {
        tally.latency_ns.record_n(latency_ns, count).ok()?;
    }
    Some(Outcome { elapsed: Duration::from_nanos(elapsed_ns), tally, local_bytes })
}
