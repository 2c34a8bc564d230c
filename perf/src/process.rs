//! What `/proc` says of a process on this machine.

use std::fs;

use ringfs_core::{Error, Result, error};

/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICKS_A_SECOND: f64 = 100.0;

/// User and system time of all threads, io_uring's workers included.
pub fn cpu_seconds(pid: u32) -> Option<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes one value, through a reference to it.
    let is_known = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_known.then_some(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

/// The time of a JVM's compiler threads, whose names are cut short. Zero for another program.
pub fn jit_seconds(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    stats.filter(|stat| stat.contains(" CompilerThre")).filter_map(|stat| seconds_in(&stat)).sum()
}

fn seconds_in(stat: &str) -> Option<f64> {
    // The name may hold anything, so count from its end. utime and stime are fields 14 and 15.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: Option<u64> = times.map(|ticks| ticks.parse::<u64>().ok()).sum();
    Some(ticks? as f64 / TICKS_A_SECOND)
}

pub fn is_ringfs(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with("ringfs"))
}

pub fn sockets(pid: u32) -> Result<u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    Ok(targets.filter(|it| it.to_string_lossy().starts_with("socket:")).count() as u64)
}

pub fn resident_bytes(pid: u32) -> Result<u64> {
    kib_field(&format!("/proc/{pid}/status"), "VmRSS")
}

/// The most that was resident since the start, or since [`reset_peak`].
pub fn peak_bytes(pid: u32) -> Result<u64> {
    kib_field(&format!("/proc/{pid}/status"), "VmHWM")
}

pub fn reset_peak(pid: u32) -> Result<()> {
    let path = format!("/proc/{pid}/clear_refs");
    fs::write(&path, "5").map_err(|cause| Error::from(cause).context(path))
}

/// The value in the first line of the form `key: value`.
pub fn field(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().into())
}

/// A field in KiB, as bytes.
pub fn kib_field(path: &str, key: &str) -> Result<u64> {
    let kib = field(path, key).and_then(|value| value.strip_suffix(" kB")?.parse::<u64>().ok());
    kib.map(|kib| kib << 10).ok_or_else(|| error!(Io, "cannot read {key} in {path}"))
}
