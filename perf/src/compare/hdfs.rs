//! Apache HDFS on loopback, tuned and made durable.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::select_all;
use ringfs_core::{Result, error};

use super::java_side::Servers;
use super::page_cache;
use crate::java::{Java, Jvm, Settings};
use crate::options::Options;
use crate::scratch::Scratch;
use crate::waiter::Waiter;

const START_TIMEOUT: Duration = Duration::from_secs(300);

pub const SYNC_KEY: &str = "dfs.datanode.synconclose";

const TUNING: [(&str, &str); 13] = [
    // As durable as ringfs.
    (SYNC_KEY, "true"),
    ("dfs.datanode.max.transfer.threads", "8192"),
    ("dfs.datanode.scan.period.hours", "-1"),
    ("dfs.namenode.handler.count", "32"),
    ("dfs.namenode.accesstime.precision", "0"),
    ("dfs.namenode.redundancy.considerLoad", "false"),
    ("dfs.namenode.file.close.num-committed-allowed", "1"),
    // As shipped, a client sleeps for 400 ms when it closes a file before its block is reported.
    ("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", "10"),
    ("dfs.client.block.write.locateFollowingBlock.retries", "14"),
    ("dfs.client.socketcache.capacity", "64"),
    // The blocks of a turn are deleted soon, and so before the next turn.
    ("dfs.block.invalidate.limit", "1000000"),
    ("dfs.heartbeat.interval", "1s"),
    ("dfs.namenode.redundancy.interval.seconds", "1s"),
];

const ADDRESSES: [&str; 4] = [
    "dfs.namenode.http-address",
    "dfs.datanode.address",
    "dfs.datanode.http.address",
    "dfs.datanode.ipc.address",
];

/// For HDFS's nodes, and for the Java client of either system.
pub fn settings(options: &Options, buffer_bytes: usize) -> Settings {
    let mut settings = Settings::from(TUNING.map(|(key, value)| (key, value.into())));
    settings.insert("dfs.replication", options.replication.to_string());
    settings.insert("io.file.buffer.size", buffer_bytes.to_string());
    settings
}

pub struct Hdfs {
    url: String,
    /// The NameNode is first. They are killed before their folder is removed.
    nodes: Vec<Jvm>,
    scratch: Scratch,
}

impl Hdfs {
    pub fn start(
        java: &Java,
        settings: &Settings,
        options: &Options,
        waiter: &Waiter,
    ) -> Result<Self> {
        let scratch = Scratch::new(&options.dir)?;
        let mut hdfs = Self { url: "hdfs://127.0.0.1:0".into(), nodes: Vec::new(), scratch };
        let count = options.datanodes();
        hdfs.spawn(java, settings, "namenode", &["Node", "namenode", &count.to_string()])?;
        hdfs.url = format!("hdfs://{}", hdfs.next_line(waiter)?);
        for number in 1..=count {
            hdfs.spawn(java, settings, &format!("datanode-{number}"), &["Node", "datanode"])?;
        }
        hdfs.next_line(waiter)?;
        Ok(hdfs)
    }

    fn spawn(
        &mut self,
        java: &Java,
        settings: &Settings,
        name: &str,
        class: &[&str],
    ) -> Result<()> {
        let mut settings = settings.clone();
        settings.extend(ADDRESSES.map(|key| (key, "127.0.0.1:0".into())));
        settings.insert("dfs.datanode.hostname", "127.0.0.1".into());
        settings.insert("fs.defaultFS", self.url.clone());
        self.nodes.push(java.spawn(self.scratch.path().join(name), &settings, class)?);
        Ok(())
    }

    /// The NameNode's next line, or the failure of any node.
    fn next_line(&mut self, waiter: &Waiter) -> Result<String> {
        let lines = select_all(self.nodes.iter_mut().map(|node| Box::pin(node.read_line())));
        waiter.wait(async {
            let first = tokio::time::timeout(START_TIMEOUT, lines).await;
            first.map_err(|_| error!(Unavailable, "HDFS did not start in {START_TIMEOUT:?}"))?.0
        })
    }

    /// The files of all replicas, and of their checksums.
    fn block_files(&self) -> Result<Vec<PathBuf>> {
        page_cache::find(self.scratch.path(), |name| name.starts_with(b"blk_"))
    }
}

impl Servers for Hdfs {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn pids(&self) -> Vec<u32> {
        self.nodes.iter().map(Jvm::pid).collect()
    }

    fn make_cold(&mut self) -> Result<()> {
        page_cache::evict(self.block_files()?)
    }

    fn uses_page_cache(&self) -> bool {
        true
    }

    fn is_empty(&self) -> Result<bool> {
        Ok(self.block_files()?.is_empty())
    }
}
