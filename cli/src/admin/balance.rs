//! `admin balance`.

use ringfs_core::{Result, ensure};

use super::Style;
use super::status::{POLL_INTERVAL, Status};
use crate::files::Shell;
use crate::text::size;

#[derive(clap::Args)]
pub struct Balance {
    /// How far a node's fill may be from the cluster's, and a disk's from its node's
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    threshold: u8,
    #[command(flatten)]
    style: Style,
}

impl Balance {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let (threshold, mut status) = (self.threshold, Status::new());
        let progress = loop {
            let progress = shell.client.balance(threshold).await?;
            if progress.is_done {
                break progress;
            }
            status.show(&format!("balancing: {} left to move", size(progress.bytes_left, true)));
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        drop(status);
        if self.style.json || progress.bytes_left == 0 {
            self.style.print(shell, &progress, &format!("balanced within {threshold}%"))?;
        }
        ensure!(
            progress.bytes_left == 0,
            NoSpace,
            "{} cannot move, since the emptier nodes have those blocks already, are in the wrong \
             rack, or would get too full; raise --threshold, or add a DataNode",
            size(progress.bytes_left, true)
        );
        Ok(())
    }
}
