//! Apache HDFS on loopback, tuned and made durable.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::select_all;
use ringfs_core::{Result, error};
use rustix::fs::Advice;

use super::side::Servers;
use crate::java::{Java, Jvm, Settings};
use crate::options::Options;
use crate::process::kib_field;
use crate::scratch::Scratch;
use crate::waiter::Waiter;

const START_TIMEOUT: Duration = Duration::from_secs(300);

const TUNING: [(&str, &str); 13] = [
    // As durable as ringfs.
    ("dfs.datanode.synconclose", "true"),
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
        let mut found = Vec::new();
        self.nodes[1..].iter().try_for_each(|node| find_blocks(&node.folder, &mut found))?;
        Ok(found)
    }
}

impl Servers for Hdfs {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn pids(&self) -> Vec<u32> {
        self.nodes.iter().map(Jvm::pid).collect()
    }

    /// Its JVMs stay warm, and no other program's pages are dropped.
    fn make_cold(&mut self) -> Result<()> {
        for path in self.block_files()? {
            let file = File::open(path)?;
            // A dirty page would stay.
            file.sync_data()?;
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).map_err(std::io::Error::from)?;
        }
        Ok(())
    }

    /// In a virtual machine, memory that has long been free is slow at its first touch. That would
    /// count against the page cache, and not against direct I/O.
    fn expect_stream(&self, bytes: u64) -> Result<()> {
        let spare = kib_field("/proc/meminfo", "MemAvailable")? / 2;
        std::hint::black_box(vec![1_u8; (bytes + bytes / 8).min(spare) as usize]);
        Ok(())
    }

    fn is_empty(&self) -> Result<bool> {
        Ok(self.block_files()?.is_empty())
    }
}

fn find_blocks(folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"blk_") {
            found.push(entry.path());
        } else if entry.file_type()?.is_dir() {
            find_blocks(&entry.path(), found)?;
        }
    }
    Ok(())
}
