//! ringfs as the Java client's servers.

use std::path::PathBuf;

use ringfs_cli::cluster::LocalCluster;
use ringfs_core::config::DataNodeConfig;
use ringfs_core::{Error, Result};

use super::java_side::Servers;
use super::short_circuit::SOCKET_KEY;
use crate::bench::{self, Setup};
use crate::java::Settings;
use crate::options::Options;
use crate::scratch::Scratch;

pub struct Ringfs {
    /// The nodes are killed before their folder is removed.
    cluster: LocalCluster,
    _scratch: Scratch,
}

impl Ringfs {
    /// For a client with `settings`.
    pub fn start(settings: &Settings, options: &Options) -> Result<Self> {
        let datanode = |config: &mut DataNodeConfig| {
            config.domain_socket = settings.get(SOCKET_KEY).map(PathBuf::from);
        };
        let setup = Setup { datanode: &datanode, ..Setup::default() };
        let (cluster, scratch) = bench::start_cluster(options, &setup)?;
        Ok(Self { cluster, _scratch: scratch })
    }
}

impl Servers for Ringfs {
    fn url(&self) -> String {
        self.cluster.hdfs_url()
    }

    fn pids(&self) -> Vec<u32> {
        self.cluster.pids()
    }

    fn make_cold(&mut self) -> Result<()> {
        bench::restart_datanodes(&mut self.cluster)?;
        self.cluster.wait_ready()
    }

    fn uses_page_cache(&self) -> bool {
        false
    }

    fn is_empty(&self) -> Result<bool> {
        let report = self.cluster.report()?;
        let mut devices = report.datanodes.iter().flat_map(|node| &node.devices);
        Ok(devices.all(|device| device.replicas == 0))
    }

    fn explain(&self, error: Error) -> Error {
        bench::explain(&self.cluster, error)
    }
}
