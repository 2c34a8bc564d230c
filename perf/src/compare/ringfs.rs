//! ringfs as the Java client's servers.

use ringfs_cli::cluster::LocalCluster;
use ringfs_core::{Error, Result};

use super::side::Servers;
use crate::bench;

impl Servers for LocalCluster {
    fn url(&self) -> String {
        self.hdfs_url()
    }

    fn pids(&self) -> Vec<u32> {
        self.pids()
    }

    fn make_cold(&mut self) -> Result<()> {
        bench::restart_datanodes(self)?;
        self.wait_ready()
    }

    fn is_empty(&self) -> Result<bool> {
        let report = self.report()?;
        let mut devices = report.datanodes.iter().flat_map(|node| &node.devices);
        Ok(devices.all(|device| device.replicas == 0))
    }

    fn explain(&self, error: Error) -> Error {
        bench::explain(self, error)
    }
}
