//! Opens a DataNode's devices. One that fails is left as it is, and the node serves the others.

use std::path::{Path, PathBuf};
use std::thread;

use ringfs_core::config::{DataNodeConfig, DeviceConfig};
use ringfs_core::tiers::Class;
use ringfs_core::{Result, ensure, error};
use ringfs_nvme::{Disk, Shard, detect};
use ringfs_rpc::node::DeviceUsage;

use crate::gate::Drive;
use crate::identity::Identity;

pub struct Devices {
    /// Each with its part for every shard.
    pub working: Vec<(Drive, Vec<Shard>)>,
    /// The others, with their positions in the configuration.
    pub absent: Vec<(usize, DeviceUsage)>,
}

/// Opens them side by side. It fails only if none works.
pub fn open(config: &DataNodeConfig, identity: &Identity, shards: u16) -> Result<Devices> {
    let (node, known) = (identity.node(), identity.devices());
    // A node's folder may be moved with the devices that lie in it.
    let name = |path: &Path| PathBuf::from(path.strip_prefix(&config.dir).unwrap_or(path));
    let classes = classes(&config.devices, detect)?;
    let open = |(device, class): (&DeviceConfig, &Class)| {
        ensure!(
            !known.contains(&name(&device.path)) || device.path.exists(),
            NotFound,
            "{}: it is missing; mount it, or put an empty directory or device in its place",
            device.path.display()
        );
        let disk = Disk::open(&device.path, node)?;
        let shards = disk.recover(node, device.capacity.0, shards)?;
        tracing::info!("{} is of class {class}", device.path.display());
        Ok((Drive::new(disk, *class, device), shards))
    };
    let outcomes: Vec<Result<_>> = thread::scope(|scope| {
        let threads: Vec<_> =
            config.devices.iter().zip(&classes).map(|it| scope.spawn(move || open(it))).collect();
        let crashed = |_| Err(error!(Corrupt, "a device holds a store that makes no sense"));
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(crashed)).collect()
    });

    let (mut working, mut absent, mut causes, mut used) = (vec![], vec![], vec![], vec![]);
    for (position, (device, outcome)) in config.devices.iter().zip(outcomes).enumerate() {
        used.extend(Some(name(&device.path)).filter(|it| outcome.is_ok() || known.contains(it)));
        match outcome {
            Ok(opened) => working.push(opened),
            Err(cause) => {
                absent.push((position, failed(&device.path, classes[position])));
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

/// A device in memory must not pass for a durable one. A node with no other is taken for a trial.
fn classes(devices: &[DeviceConfig], detect: impl Fn(&Path) -> Class) -> Result<Vec<Class>> {
    let class = |device: &DeviceConfig| device.class.unwrap_or_else(|| detect(&device.path));
    let classes: Vec<Class> = devices.iter().map(class).collect();
    let Some(volatile) = classes.iter().position(|it| *it == Class::Memory) else {
        return Ok(classes);
    };
    let path = devices[volatile].path.display();
    ensure!(
        classes.iter().all(|it| *it == Class::Memory),
        InvalidArgument,
        "{path} lies in memory, and would lose its blocks with the power; remove it from devices, \
         and set cache_memory to size the memory tier"
    );
    tracing::warn!("{path} lies in memory: a reboot loses every block of this DataNode");
    Ok(vec![Class::Ssd; devices.len()])
}

fn failed(path: &Path, class: Class) -> DeviceUsage {
    let (path, (capacity_bytes, used_bytes, free_bytes, replicas)) =
        (path.display().to_string(), Default::default());
    DeviceUsage { path, class, capacity_bytes, used_bytes, free_bytes, replicas, failed: true }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_in_memory_is_refused_beside_a_durable_one() {
        let device =
            |path: &str, class| DeviceConfig { path: path.into(), class, ..Default::default() };
        let detect = |path: &Path| path.to_str().unwrap().parse().unwrap();
        let (memory, hdd) = (device("memory", None), device("hdd", None));
        assert_eq!(classes(std::slice::from_ref(&memory), detect), Ok(vec![Class::Ssd]));
        assert!(classes(&[hdd.clone(), memory], detect).unwrap_err().message.contains("in memory"));
        let named = device("memory", Some(Class::Nvme));
        assert_eq!(classes(&[hdd, named], detect), Ok(vec![Class::Hdd, Class::Nvme]));
    }
}
