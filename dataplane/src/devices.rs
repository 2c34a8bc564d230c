//! Opens a DataNode's devices. One that fails is left as it is, and the node serves the others.

use std::path::{Path, PathBuf};
use std::thread;

use ringfs_core::config::{DataNodeConfig, DeviceConfig};
use ringfs_core::tiers::Class;
use ringfs_core::{Result, ensure, error};
use ringfs_nvme::{Disk, Shard};
use ringfs_rpc::node::DeviceUsage;

use crate::identity::Identity;

pub struct Devices {
    /// Each with its part for every shard.
    pub working: Vec<(Disk, Vec<Shard>)>,
    /// The others, with their positions in the configuration.
    pub absent: Vec<(usize, DeviceUsage)>,
}

/// Opens them side by side. It fails only if none works.
pub fn open(config: &DataNodeConfig, identity: &Identity, shards: u16) -> Result<Devices> {
    let (node, known) = (identity.node(), identity.devices());
    // A node's folder may be moved with the devices that lie in it.
    let name = |path: &Path| PathBuf::from(path.strip_prefix(&config.dir).unwrap_or(path));
    let open = |device: &DeviceConfig| {
        ensure!(
            !known.contains(&name(&device.path)) || device.path.exists(),
            NotFound,
            "{}: it is missing; mount it, or put an empty directory or device in its place",
            device.path.display()
        );
        let disk = Disk::open(&device.path, node)?;
        let shards = disk.recover(node, device.capacity.0, shards)?;
        Ok((disk, shards))
    };
    let outcomes: Vec<Result<_>> = thread::scope(|scope| {
        let threads: Vec<_> = config.devices.iter().map(|it| scope.spawn(|| open(it))).collect();
        let crashed = |_| Err(error!(Corrupt, "a device holds a store that makes no sense"));
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(crashed)).collect()
    });

    let (mut working, mut absent, mut causes, mut used) = (vec![], vec![], vec![], vec![]);
    for (position, (device, outcome)) in config.devices.iter().zip(outcomes).enumerate() {
        used.extend(Some(name(&device.path)).filter(|it| outcome.is_ok() || known.contains(it)));
        match outcome {
            Ok(opened) => working.push(opened),
            Err(cause) => {
                absent.push((position, failed(&device.path)));
                causes.push(cause);
            }
        }
    }
    let fatal = working.is_empty().then(|| causes.remove(0));
    causes.iter().for_each(|cause| tracing::error!("a device has failed: {cause}"));
    fatal.map_or(Ok(()), Err)?;
    identity.set_devices(used)?;
    Ok(Devices { working, absent })
}

fn failed(path: &Path) -> DeviceUsage {
    let (path, (capacity_bytes, used_bytes, free_bytes, replicas)) =
        (path.display().to_string(), Default::default());
    DeviceUsage {
        path,
        class: Class::Ssd,
        capacity_bytes,
        used_bytes,
        free_bytes,
        replicas,
        failed: true,
    }
}
