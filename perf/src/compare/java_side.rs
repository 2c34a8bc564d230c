//! A column that Hadoop's Java client loads. It stays up between turns, so that its JVMs stay warm.

use std::time::{Duration, Instant};

use ringfs_core::{Error, Result, ensure, error};

use super::side::{Load, Outcome, Side};
use super::turn::Task;
use crate::data::{Files, Scatter};
use crate::java::{Java, Jvm, Settings};
use crate::load::Tally;
use crate::meter::Meter;
use crate::options::Options;
use crate::process;
use crate::row::{Figure, Row};
use crate::scratch::Scratch;
use crate::waiter::Waiter;

const DELETE_TIMEOUT: Duration = Duration::from_secs(600);
const JIT_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);
/// The JVMs are warm after a turn in which compiling took at most this share of the CPU time.
const WARM_JIT_SHARE: f64 = 0.1;

/// A cluster that serves `hdfs://`.
pub trait Servers {
    fn url(&self) -> String;

    fn pids(&self) -> Vec<u32>;

    /// Leaves no block in memory.
    fn make_cold(&mut self) -> Result<()>;

    fn uses_page_cache(&self) -> bool;

    /// Whether the DataNodes have no replica.
    fn is_empty(&self) -> Result<bool>;

    /// Adds to the client's failure what the nodes said.
    fn explain(&self, error: Error) -> Error {
        error
    }
}

pub struct JavaSide<'a> {
    pub settings: Settings,
    driver: Jvm,
    servers: Box<dyn Servers>,
    kept: Option<u32>,
    waiter: &'a Waiter,
    _scratch: Scratch,
}

impl<'a> JavaSide<'a> {
    pub fn start(
        servers: Box<dyn Servers>,
        java: &Java,
        settings: Settings,
        options: &Options,
        waiter: &'a Waiter,
    ) -> Result<Self> {
        let (scratch, mut own) = (Scratch::new(&options.dir)?, settings.clone());
        own.insert("fs.defaultFS", servers.url());
        let driver = java.spawn(scratch.path().join("client"), &own, &["Driver"])?;
        Ok(Self { settings, driver, servers, kept: None, waiter, _scratch: scratch })
    }

    /// Leaves no blocks, and no work for the JVMs' compilers.
    pub fn take_turn(&mut self, task: Task) -> Result<Vec<Row>> {
        let rows = task.run(self)?;
        self.finish_compiling().map(|()| rows)
    }

    /// Takes at most `most` turns that do not count. Gives the compilers' share of the CPU time in
    /// each, and whether the JVMs are warm.
    pub fn warm_up(&mut self, task: Task, most: usize) -> Result<(Vec<Figure>, bool)> {
        let mut shares = Vec::new();
        while shares.len() < most {
            let before = self.cpu_seconds();
            self.take_turn(task)?;
            let after = self.cpu_seconds();
            let [jit, all] = [0, 1].map(|at| after[at] - before[at]);
            // A node that was restarted has lost its time.
            let share = if jit > 0.0 { jit / all.max(jit) } else { 0.0 };
            shares.push(Figure(share));
            if share <= WARM_JIT_SHARE && shares.len() >= task.case.least_warm_ups() {
                return Ok((shares, true));
            }
        }
        Ok((shares, false))
    }

    /// Lets the JVMs compile what they have queued, which a load on few cores holds up.
    fn finish_compiling(&self) -> Result<()> {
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
    fn cpu_seconds(&self) -> [f64; 2] {
        let pids = || self.servers.pids().into_iter().chain([self.driver.pid()]);
        [pids().map(process::jit_seconds).sum(), pids().filter_map(process::cpu_seconds).sum()]
    }
}

impl Side for JavaSide<'_> {
    fn run(&mut self, load: Load) -> Result<Outcome> {
        let asked = self.driver.write_line(&request(load));
        let answer = asked.and_then(|()| self.waiter.wait(self.driver.read_line()));
        let answer = answer.map_err(|error| self.servers.explain(error))?;
        parse(&answer).ok_or_else(|| error!(Protocol, "the Java driver answered {answer:?}"))
    }

    fn meter(&self) -> Meter {
        Meter::start(self.driver.pid(), Some(self.servers.pids()))
    }

    fn make_cold(&mut self) -> Result<()> {
        self.servers.make_cold()
    }

    fn uses_page_cache(&self) -> bool {
        self.servers.uses_page_cache()
    }

    fn kept(&mut self) -> &mut Option<u32> {
        &mut self.kept
    }

    fn reclaim(&mut self) -> Result<()> {
        let deadline = Instant::now() + DELETE_TIMEOUT;
        while !self.servers.is_empty()? {
            ensure!(Instant::now() < deadline, Unavailable, "deleted blocks stay on the disk");
            self.waiter.pause(POLL)?;
        }
        Ok(())
    }
}

fn request(Load { kind, files, plan, range }: Load) -> String {
    let Files { run, set, count, len, per_directory, .. } = files;
    let (root, order) = (Files::root(run), Scatter::new(range));
    let (streams, steps) = (plan.streams, plan.steps.min(i64::MAX as u64));
    let duration_ns = plan.duration.unwrap_or_default().as_nanos();
    format!(
        "{kind:?} {root}/{set} {count} {len} {per_directory} {streams} {steps} {duration_ns} {} {}",
        order.count, order.stride
    )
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
