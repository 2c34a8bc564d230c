//! The part of `admin report` about classes of device and the memory tier.

use ringfs_client::{Class, ClusterReport, NodeReport};
use ringfs_core::Result;

use crate::files::Space;
use crate::output::Output;
use crate::text::size;

/// The working devices of one class, on the live nodes.
#[derive(serde::Serialize)]
pub struct ClassTotal {
    class: Class,
    devices: usize,
    replicas: u64,
    #[serde(flatten)]
    space: Space,
}

/// The fastest class first.
pub fn totals(report: &ClusterReport) -> Vec<ClassTotal> {
    let total = |&class: &Class| {
        let live = report.datanodes.iter().filter(|node| node.is_live);
        let devices = live.flat_map(|node| &node.devices);
        let devices = devices.filter(|device| device.class == class && !device.failed);
        ClassTotal {
            class,
            devices: devices.clone().count(),
            replicas: devices.clone().map(|it| it.replicas).fold(0, u64::saturating_add),
            space: Space::of_devices(devices),
        }
    };
    Class::ALL.iter().map(total).filter(|total| total.devices > 0).collect()
}

pub fn print(out: &Output, nodes: &[NodeReport], totals: &[ClassTotal]) -> Result<()> {
    let classes = totals.iter().map(|ClassTotal { class, devices, replicas, space }| {
        let [capacity, used, free] = space.sizes(true);
        [class.to_string(), devices.to_string(), replicas.to_string(), capacity, used, free]
    });
    out.line("")?;
    out.headed_table(["Class", "Devices", "Replicas", "Size", "Used", "Available"], classes)?;

    let devices = nodes.iter().flat_map(|node| {
        node.devices.iter().map(|device| {
            let [capacity, used, free] = Space::of_devices([device]).sizes(true);
            let class = format!("{}{}", device.class, if device.failed { " (failed)" } else { "" });
            let (address, replicas) = (node.address.clone(), device.replicas.to_string());
            [address, class, replicas, capacity, used, free, device.path.clone()]
        })
    });
    out.line("")?;
    let header = ["Devices of", "Class", "Replicas", "Size", "Used", "Available", "Path"];
    out.headed_table(header, devices)?;

    let memories =
        nodes.iter().filter(|node| node.is_live).map(|NodeReport { address, memory, .. }| {
            let [budget, held, pinned] =
                [memory.budget_bytes, memory.held_bytes, memory.pinned_bytes]
                    .map(|bytes| size(bytes, true));
            let rate = match memory.hits.saturating_add(memory.misses) {
                0 => "-".into(),
                reads => format!("{:.1}%", 100.0 * memory.hits as f64 / reads as f64),
            };
            [address.clone(), budget, held, pinned, rate]
        });
    out.line("")?;
    out.headed_table(["Memory of", "Budget", "Held", "Pinned", "Hit rate"], memories)
}
