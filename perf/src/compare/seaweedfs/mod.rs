//! SeaweedFS as a column. It stays up between turns, since a new master makes no volume for 10 s.

mod cluster;
mod http;
mod loads;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use ringfs_core::{Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use super::page_cache;
use super::side::{Kind, Load, Outcome, Side};
use crate::java::HARNESS;
use crate::load::Generator;
use crate::meter::Meter;
use crate::options::Options;
use crate::waiter::Waiter;
use cluster::Cluster;
use http::Http;

/// It names the further copies within a rack by one digit.
const MOST_REPLICAS: u8 = 10;

/// The program.
pub struct Weed {
    path: PathBuf,
    version: String,
}

impl Weed {
    pub fn find(given: Option<&Path>, options: &Options, waiter: &Waiter) -> Result<Self> {
        ensure!(
            options.replication <= MOST_REPLICAS,
            InvalidArgument,
            "SeaweedFS keeps at most {MOST_REPLICAS} replicas here"
        );
        let find = || {
            let path = match given {
                Some(path) => std::path::absolute(path)?,
                None => waiter.output(Command::new(HARNESS).arg("weed"))?.trim().into(),
            };
            let about = waiter.output(Command::new(&path).arg("version"))?;
            Ok(Self { path, version: about.lines().next().unwrap_or_default().into() })
        };
        find().map_err(|it: ringfs_core::Error| it.context("cannot run SeaweedFS; give --weed"))
    }

    pub fn describe(&self) -> Value {
        let (options, environment) = (cluster::VOLUME_TUNING, cluster::ENVIRONMENT);
        json!({ "version": self.version, "volume_options": options, "environment": environment })
    }

    pub fn start<'a>(&self, options: &Options, waiter: &'a Waiter) -> Result<Seaweedfs<'a>> {
        let cluster = Cluster::start(&self.path, options, waiter)?;
        let filer = cluster.filer;
        let connect = move || async move { Ok(Http::new(filer)) };
        let generator = waiter.wait(Generator::with(options.threads, connect))?;
        Ok(Seaweedfs { generator, cluster, log_lengths: Arc::new([]), kept: None, waiter })
    }
}

pub struct Seaweedfs<'a> {
    generator: Generator<Http>,
    cluster: Cluster,
    /// What each stream of the last `Hsync` wrote.
    log_lengths: Arc<[AtomicU64]>,
    kept: Option<u32>,
    waiter: &'a Waiter,
}

impl Side for Seaweedfs<'_> {
    fn run(&mut self, load: Load) -> Result<Outcome> {
        if matches!(load.kind, Kind::Hsync) {
            self.log_lengths = (0..load.plan.streams).map(|_| AtomicU64::new(0)).collect();
        }
        let work = |stream| loads::run(stream, load, self.log_lengths.clone());
        let start = Instant::now();
        let tally = self.waiter.wait(self.generator.run(load.plan, work));
        let tally = tally.map_err(|error| self.cluster.explain(error))?;
        Ok(Outcome { elapsed: start.elapsed(), tally, local_bytes: 0 })
    }

    fn meter(&self) -> Meter {
        Meter::start(std::process::id(), Some(self.cluster.pids()))
    }

    fn make_cold(&mut self) -> Result<()> {
        page_cache::evict(page_cache::find(self.cluster.folder(), |it| it.ends_with(b".dat"))?)
    }

    fn uses_page_cache(&self) -> bool {
        true
    }

    fn kept(&mut self) -> &mut Option<u32> {
        &mut self.kept
    }

    fn reclaim(&mut self) -> Result<()> {
        self.waiter.wait(self.cluster.renew_volumes()).map_err(|error| self.cluster.explain(error))
    }
}
