//! The same TCP for all. On loopback ringfs picks its congestion control, and Java cannot.

use std::fs;

use ringfs_core::{Result, error};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tokio::process::Command;

use crate::waiter::Waiter;

pub const CONGESTION_CONTROL: &str = "cubic";

/// Moves this thread, and all that it starts, to a network of its own that has only loopback.
/// There the route fixes the congestion control, and no socket can choose another.
pub fn isolate(waiter: &Waiter) -> Result<()> {
    let route = "route replace local 127.0.0.1 dev lo table local congctl lock";
    let ip = |line: &str| waiter.output(Command::new("ip").args(line.split(' ')));
    let isolated = unshare()
        .and_then(|()| ip("link set lo up"))
        .and_then(|_| ip(&format!("{route} {CONGESTION_CONTROL}")));
    isolated.map(drop).map_err(|cause| {
        error!(
            Io,
            "cannot make a network namespace ({}); it takes iproute2, and root or user \
             namespaces. --host-tcp goes without one",
            cause.message
        )
    })
}

fn unshare() -> Result<()> {
    let (user, group) = (geteuid(), getegid());
    let own_users = if user.is_root() { UnshareFlags::empty() } else { UnshareFlags::NEWUSER };
    // SAFETY: the table of file descriptors stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET | own_users) }.map_err(std::io::Error::from)?;
    if !user.is_root() {
        // `ip` keeps its capabilities only as root.
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("0 {} 1", group.as_raw()))?;
    }
    Ok(())
}
