//! Clients that make directories one after another, and note the gaps between their successes.

use std::time::{Duration, Instant};

use ringfs_client::Client;
use ringfs_core::{Result, error};
use tokio::sync::{mpsc, oneshot};

use crate::java::{Java, Jvm, Settings};
use crate::load::Worker;
use crate::waiter::Waiter;

/// So that the load leaves the cores to the servers.
const PAUSE: Duration = Duration::from_millis(1);

const HA: [(&str, &str); 5] = [
    ("fs.defaultFS", "hdfs://ringfs"),
    ("dfs.nameservices", "ringfs"),
    ("dfs.ha.namenodes.ringfs", "a,b,c"),
    (
        "dfs.client.failover.proxy.provider.ringfs",
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
    ),
    ("dfs.client.failover.random.order", "false"),
];
const ADDRESS_KEYS: [&str; 3] = [
    "dfs.namenode.rpc-address.ringfs.a",
    "dfs.namenode.rpc-address.ringfs.b",
    "dfs.namenode.rpc-address.ringfs.c",
];
const TUNING: [(&str, &str); 3] = [
    ("ipc.client.rpc-timeout.ms", "1000"),
    ("ipc.client.connect.timeout", "1000"),
    ("dfs.client.failover.sleep.base.millis", "50"),
];

/// How a Java client is set up.
#[derive(Clone, Copy, PartialEq)]
pub enum Stock {
    /// It knows only a follower.
    OnFollower,
    /// It knows all, starts on the leader, and has the settings of `docs/hadoop.md`.
    Tuned,
    Untuned,
}

#[derive(Default)]
pub struct Seen {
    pub longest_gap: Duration,
    pub failed: u64,
}

pub struct Watcher {
    pub name: &'static str,
    /// Between the last two looks.
    pub seen: Seen,
    client: Kind,
}

enum Kind {
    Native { asks: mpsc::Sender<oneshot::Sender<Seen>>, _worker: Worker },
    Stock(Box<Jvm>),
}

impl Watcher {
    /// Runs on a thread of its own, until it is dropped.
    pub fn native(url: &str, root: &str, waiter: &Waiter) -> Result<Self> {
        let (asks, asked) = mpsc::channel(1);
        let worker = waiter.wait(Worker::start(url.into(), root.into(), false))?;
        worker.runtime.spawn(watch(worker.client.clone(), root.into(), asked));
        let client = Kind::Native { asks, _worker: worker };
        Ok(Self { name: "native", seen: Seen::default(), client })
    }

    /// `namenodes` starts with the leader.
    pub fn stock(java: &Java, kind: Stock, namenodes: &[&str], root: &str) -> Result<Self> {
        let mut settings = Settings::new();
        if kind == Stock::OnFollower {
            settings.insert("fs.defaultFS", format!("hdfs://{}", namenodes[1]));
        } else {
            settings.extend(HA.map(|(key, value)| (key, value.into())));
            settings.extend(ADDRESS_KEYS.into_iter().zip(namenodes.iter().map(|&it| it.into())));
        }
        if kind == Stock::Tuned {
            settings.extend(TUNING.map(|(key, value)| (key, value.into())));
        }
        let name = match kind {
            Stock::OnFollower => "java-follower",
            Stock::Tuned => "java-tuned",
            Stock::Untuned => "java-untuned",
        };
        let root = format!("{root}/{name}");
        let jvm = java.spawn(java.folder().join(name), &settings, &["Gaps", &root])?;
        Ok(Self { name, seen: Seen::default(), client: Kind::Stock(Box::new(jvm)) })
    }

    /// Returns when a call that began after it has succeeded.
    pub async fn look(&mut self) -> Result<()> {
        self.seen = match &mut self.client {
            Kind::Native { asks, .. } => {
                let (answer, answered) = oneshot::channel();
                asks.send(answer).await.expect("the thread runs");
                answered.await.expect("the thread answers")
            }
            Kind::Stock(jvm) => {
                jvm.write_line("")?;
                let line = jvm.read_line().await?;
                match Vec::from_iter(line.split(' ').map_while(|word| word.parse().ok()))[..] {
                    [gap_ns, _, failed] => {
                        Seen { longest_gap: Duration::from_nanos(gap_ns), failed }
                    }
                    _ => return Err(error!(Protocol, "the Java client said {line:?}")),
                }
            }
        };
        Ok(())
    }
}

async fn watch(client: Client, root: String, mut asks: mpsc::Receiver<oneshot::Sender<Seen>>) {
    let (mut seen, mut last, mut asked) = (Seen::default(), Instant::now(), None);
    for number in 0u64.. {
        asked = asked.or_else(|| asks.try_recv().ok());
        if client.mkdir_all(&format!("{root}/{number}")).await.is_ok() {
            let gap = std::mem::replace(&mut last, Instant::now()).elapsed();
            seen.longest_gap = seen.longest_gap.max(gap);
            if let Some(answer) = asked.take() {
                let _ = answer.send(std::mem::take(&mut seen));
            }
        } else {
            seen.failed += 1;
        }
        tokio::time::sleep(PAUSE).await;
    }
}
