//! `startup`: how long a user waits for the command line.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use ringfs_core::limits::MIB;
use ringfs_core::{Result, ensure, error};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::load::Tally;
use crate::options::Options;
use crate::process::resident_bytes;
use crate::row::{Latency, Row, Sink};
use crate::scratch::Scratch;
use crate::waiter::Waiter;

const LISTINGS: usize = 21;

pub fn run(options: &Options, waiter: &Waiter, sink: Sink) -> Result<()> {
    let scratch = Scratch::new(&options.dir)?;
    let (ringfs, dir) = (scratch.ringfs()?, scratch.cluster_dir());
    let mut up = Command::new(&ringfs);
    up.args(["up", "--port=0", "--dir"]).arg(&dir);
    up.arg(format!("--namenodes={}", options.namenodes));
    up.arg(format!("--datanodes={}", options.datanodes()));
    up.args(options.shards.map(|shards| format!("--shards={shards}")));
    up.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);

    let (child, _, time) = waiter.wait(start(&mut up))?;
    sink(Row::new("up-new", time.as_secs_f64() * 1e3, "ms"))?;
    waiter.wait(stop(child))?;
    let (child, url, time) = waiter.wait(start(&mut up))?;
    sink(Row::new("up-again", time.as_secs_f64() * 1e3, "ms"))?;

    let mut tally = Tally::new();
    for _ in 0..LISTINGS {
        let start = Instant::now();
        waiter.output(Command::new(&ringfs).args(["ls", "/"]).env("RINGFS_URL", &url))?;
        tally.record(1, start.elapsed());
    }
    let latency = Latency::of(&tally);
    sink(Row { latency_us: Some(latency), ..Row::new("ls", latency.p50.0 / 1e3, "ms") })?;
    sink(Row::new("idle-memory", nodes_resident_bytes(&dir)? as f64 / MIB as f64, "MiB"))?;
    waiter.wait(stop(child))
}

/// Runs `up` until its ready line, and gives the URL in it.
async fn start(up: &mut Command) -> Result<(Child, String, Duration)> {
    let start = Instant::now();
    let mut child = up.spawn()?;
    let mut lines = BufReader::new(child.stdout.as_mut().expect("it is piped")).lines();
    while let Some(line) = lines.next_line().await? {
        if let Some(url) = line.strip_prefix("ready:").and_then(|it| it.split_whitespace().next()) {
            return Ok((child, url.into(), start.elapsed()));
        }
    }
    Err(error!(Unavailable, "`ringfs up` ended before it was ready"))
}

async fn stop(mut child: Child) -> Result<()> {
    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
        kill_process(pid, Signal::TERM).map_err(std::io::Error::from)?;
    }
    let status = child.wait().await?;
    ensure!(status.success(), Io, "`ringfs up` ended with {status}");
    Ok(())
}

fn nodes_resident_bytes(dir: &Path) -> Result<u64> {
    let pid =
        |node: fs::DirEntry| fs::read_to_string(node.path().join("pid")).ok()?.trim().parse().ok();
    fs::read_dir(dir)?.flatten().filter_map(pid).map(resident_bytes).sum()
}
