//! The facts that a reader needs to judge a result.

use std::fs;
use std::path::Path;

use serde::Serialize;

use crate::options::cores;
use crate::process::{field, kib_field};

#[derive(Serialize)]
pub struct Machine {
    cpu: Option<String>,
    cores: usize,
    virtual_machine: bool,
    memory_bytes: Option<u64>,
    kernel: Option<String>,
    huge_pages: Option<String>,
    tcp_congestion: Option<String>,
    device: Option<String>,
    file_system: Option<String>,
    root: bool,
}

impl Machine {
    /// With the disk that holds `dir`.
    pub fn describe(dir: &Path) -> Self {
        let line = |path| fs::read_to_string(path).ok().map(|text| text.trim().into());
        let (device, file_system) = mount(dir).unzip();
        Self {
            cpu: field("/proc/cpuinfo", "model name"),
            cores: cores(),
            virtual_machine: field("/proc/cpuinfo", "flags")
                .is_some_and(|it| it.contains("hypervisor")),
            memory_bytes: kib_field("/proc/meminfo", "MemTotal").ok(),
            kernel: line("/proc/sys/kernel/osrelease"),
            huge_pages: line("/sys/kernel/mm/transparent_hugepage/enabled"),
            tcp_congestion: line("/proc/sys/net/ipv4/tcp_congestion_control"),
            device,
            file_system,
            root: rustix::process::geteuid().is_root(),
        }
    }
}

/// The device and the type of the deepest mount above `dir`.
fn mount(dir: &Path) -> Option<(String, String)> {
    let (dir, mounts) = (dir.canonicalize().ok()?, fs::read_to_string("/proc/self/mounts").ok()?);
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        Some((fields.next()?, fields.next()?.replace("\\040", " "), fields.next()?))
    });
    let above = mounts.filter(|(_, point, _)| dir.starts_with(point));
    above
        .max_by_key(|(_, point, _)| point.len())
        .map(|(device, _, kind)| (device.into(), kind.into()))
}
