//! The same TCP for all. On loopback ringfs picks its congestion control, and Java cannot.

use ringfs_cli::cluster::leave_host_network;
use ringfs_core::{Result, error};
use tokio::process::Command;

use crate::waiter::Waiter;

pub const CONGESTION_CONTROL: &str = "cubic";

/// Moves this thread, and all that it starts, to a network of its own that has only loopback.
/// There the route fixes the congestion control, and no socket can choose another.
pub fn isolate(waiter: &Waiter) -> Result<()> {
    let route = "route replace local 127.0.0.1 dev lo table local congctl lock".split(' ');
    let isolated = leave_host_network()
        .and_then(|()| waiter.output(Command::new("ip").args(route).arg(CONGESTION_CONTROL)));
    isolated.map(drop).map_err(|cause| error!(Io, "{}. --host-tcp goes without one", cause.message))
}
