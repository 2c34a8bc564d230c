//! `df`, and the space of DataNodes.

use ringfs_client::{ClusterReport, NodeReport};
use ringfs_core::Result;
use ringfs_rpc::node::DeviceUsage;

use super::inspect::Format;
use super::shell::Shell;
use crate::text::size;

/// The totals of working devices. Replicas count in full.
#[derive(Default, serde::Serialize)]
pub struct Space {
    capacity_bytes: u64,
    used_bytes: u64,
    free_bytes: u64,
}

impl Space {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a NodeReport>) -> Self {
        Self::of_devices(nodes.into_iter().flat_map(|node| &node.devices))
    }

    pub fn of_devices<'a>(devices: impl IntoIterator<Item = &'a DeviceUsage>) -> Self {
        devices.into_iter().filter(|device| !device.failed).fold(Self::default(), |sum, device| {
            Self {
                capacity_bytes: sum.capacity_bytes.saturating_add(device.capacity_bytes),
                used_bytes: sum.used_bytes.saturating_add(device.used_bytes),
                free_bytes: sum.free_bytes.saturating_add(device.free_bytes),
            }
        })
    }

    pub fn of_cluster(report: &ClusterReport) -> Self {
        Self::of(report.datanodes.iter().filter(|node| node.is_live))
    }

    pub fn sizes(&self, human: bool) -> [String; 3] {
        [self.capacity_bytes, self.used_bytes, self.free_bytes].map(|bytes| size(bytes, human))
    }
}

#[derive(clap::Args)]
pub struct Df {
    #[command(flatten)]
    format: Format,
    /// Accepted out of habit: the space is the same for every path
    #[arg(hide = true)]
    path: Option<String>,
}

impl Df {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let space = Space::of_cluster(&shell.client.report().await?);
        if self.format.json {
            return shell.out.json(&space);
        }
        let [capacity, used, free] = space.sizes(self.format.human);
        let header = ["Filesystem", "Size", "Used", "Available"].map(String::from);
        shell.out.table(&[header, [shell.client.url().into(), capacity, used, free]])
    }
}
