//! `ringfs up`: a local cluster in the foreground.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use ringfs_core::Result;
use ringfs_core::limits::{DEFAULT_PORT, MAX_SHARDS};
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::{LocalCluster, Options};
use crate::failure::{Context, complain};
use crate::interrupt::Interrupt;
use crate::output::announce;

const DEFAULT_HTTP_PORT: u16 = 9870;

#[derive(clap::Args)]
pub struct Up {
    /// The folder of the cluster's data, which is reopened next time
    #[arg(long, default_value = "ringfs-data")]
    dir: PathBuf,
    /// The first NameNode's port; others take the next ones. 0 takes free ports
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// The first NameNode's port for HTTP [default: 9870, or free ports with another --port]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
    /// NameNodes of a new cluster [default: 1]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::from(1..=7))]
    namenodes: Option<usize>,
    /// DataNodes [default: as many as before, or 1]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::from(1..=64))]
    datanodes: Option<usize>,
    /// Shards of each DataNode [default: as before, or one a core]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u16>,
    /// The memory tier of each DataNode; 0 turns it off [default: as before, or a fifth of memory]
    #[arg(long, value_name = "SIZE", value_parser = crate::text::parse_size)]
    cache_memory: Option<u64>,
}

impl Up {
    pub fn run(self) -> Result<()> {
        let Self { dir, port, http_port, namenodes, datanodes, shards, cache_memory } = self;
        let http_port =
            http_port.or(Some(if port == DEFAULT_PORT { DEFAULT_HTTP_PORT } else { 0 }));
        let binary = std::env::current_exe().context("cannot find the ringfs program")?;
        let options = Options {
            port,
            http_port,
            namenodes,
            datanodes,
            shards,
            cache_memory,
            echo: true,
            ..Options::new(binary, dir)
        };
        let mut cluster = LocalCluster::start(&options)?;
        crate::runtime()?.block_on(watch(&mut cluster))?;
        cluster.stop()
    }
}

/// Reports the death of nodes until the user ends the cluster.
async fn watch(cluster: &mut LocalCluster) -> Result<()> {
    let mut interrupt = Interrupt::listen()?;
    let mut child_ended = signal(SignalKind::child())?;
    let http_url = cluster.http_url().expect("up sets an HTTP port");
    announce(format_args!("ready: {} {} {http_url}", cluster.url(), cluster.hdfs_url()));
    loop {
        for (node, status) in cluster.take_exited() {
            complain(format_args!(
                "{node} exited with {status}; start it again with: ringfs {} --config {}",
                node.command(),
                cluster.config_path(node).display()
            ));
        }
        tokio::select! {
            _ = interrupt.wait() => return Ok(()),
            _ = child_ended.recv() => {}
        }
    }
}
