//! The signals by which a user ends a command.

use std::task::Poll;

use ringfs_core::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The default listens for nothing.
#[derive(Default)]
pub struct Interrupt(Vec<(SignalKind, Signal)>);

impl Interrupt {
    /// From now on SIGINT and SIGTERM do not end the process. SIGHUP is left alone, since a
    /// handler for it would undo `nohup`.
    pub fn listen() -> Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
        kinds.into_iter().map(|kind| Ok((kind, signal(kind)?))).collect::<Result<_>>().map(Self)
    }

    /// The exit code that a shell would report for the next signal.
    pub async fn wait(&mut self) -> u8 {
        std::future::poll_fn(|context| {
            let mut signals = self.0.iter_mut();
            let kind = signals
                .find_map(|(kind, signal)| signal.poll_recv(context).is_ready().then_some(*kind));
            kind.map_or(Poll::Pending, |kind| Poll::Ready(128 + kind.as_raw_value() as u8))
        })
        .await
    }
}
