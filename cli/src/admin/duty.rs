//! `admin drain`, `maintenance` and `retire`.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use ringfs_client::{Duty, RosterEntry};
use ringfs_core::{NodeId, Result, ensure, error};

use super::status::{POLL_INTERVAL, Status};
use super::{Style, count};
use crate::files::Shell;
use crate::text::time;

/// A node is stuck when blocks keep it, and nothing was copied for this long.
const STUCK: Duration = Duration::from_secs(15);
/// The leader counts those blocks less often in a large cluster, so that time grows with it.
const BLOCKS_PER_STUCK_SECOND: u64 = 100_000;
/// Before each look at the open files. A live native writer leaves the node sooner by itself.
const OPEN_FILES_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
struct Target {
    /// The DataNode's id or host:port
    node: String,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args)]
struct Wait {
    /// Return at once; `admin report` shows the progress
    #[arg(long)]
    no_wait: bool,
    /// Fail if the node cannot be stopped within this time, such as 10m
    #[arg(long, value_name = "TIME", conflicts_with = "no_wait")]
    timeout: Option<humantime::Duration>,
}

#[derive(clap::Args)]
pub struct Drain {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    wait: Wait,
    /// Put the node back in service
    #[arg(long, conflicts_with_all = ["no_wait", "timeout"])]
    cancel: bool,
}

impl Drain {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let node = shell.client.find_node(&self.target.node).await?;
        if self.cancel {
            let is_other = matches!(node.duty, Duty::Maintenance { .. });
            ensure!(
                !is_other,
                InvalidArgument,
                "{} is in maintenance; end that with `ringfs admin maintenance NODE --end`",
                node.address
            );
            return self.target.assign(shell, node.id, Duty::Serve, None).await;
        }
        self.target.assign(shell, node.id, Duty::Drain, Some(self.wait)).await
    }
}

#[derive(clap::Args)]
pub struct Maintenance {
    #[command(flatten)]
    target: Target,
    /// How long the node may be away, from now, such as 30m
    #[arg(long = "for", value_name = "TIME", required_unless_present = "end")]
    length: Option<humantime::Duration>,
    #[command(flatten)]
    wait: Wait,
    /// Put the node back in service now
    #[arg(long, conflicts_with_all = ["length", "no_wait", "timeout"])]
    end: bool,
}

impl Maintenance {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let node = shell.client.find_node(&self.target.node).await?;
        ensure!(
            node.duty != Duty::Drain,
            InvalidArgument,
            "{} is being drained; first cancel that with `ringfs admin drain NODE --cancel`",
            node.address
        );
        let Some(length) = self.length else {
            return self.target.assign(shell, node.id, Duty::Serve, None).await;
        };
        ensure!(!length.is_zero(), InvalidArgument, "--for must be more than zero");
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let until_ms = now.saturating_add(*length).as_millis().try_into().unwrap_or(u64::MAX);
        self.target.assign(shell, node.id, Duty::Maintenance { until_ms }, Some(self.wait)).await
    }
}

#[derive(clap::Args)]
pub struct Retire {
    /// The DataNode's id or host:port
    node: String,
}

impl Retire {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let node = shell.client.find_node(&self.node).await?;
        shell.client.set_duty(node.id, Duty::Retire).await?;
        shell.out.line(&format!("{} ({}): retired", node.address, node.id))
    }
}

impl Target {
    async fn assign(
        &self,
        shell: &Shell,
        id: NodeId,
        duty: Duty,
        wait: Option<Wait>,
    ) -> Result<()> {
        shell.client.set_duty(id, duty).await?;
        let node = match wait.filter(|wait| !wait.no_wait) {
            Some(wait) => wait_until_free(shell, id, duty, wait.timeout.map(Into::into)).await?,
            None => shell.client.find_node(&id.to_string()).await?,
        };
        self.style.print(shell, &node, &format!("{}: {}", node.address, describe(&node)))
    }
}

/// A node's duty, and how far it has come.
pub fn describe(node: &RosterEntry) -> String {
    let progress = match node.can_stop {
        true => "can be stopped".into(),
        false => {
            let left = node.closed_blocks_left + node.open_blocks_left;
            format!("{} left ({} open)", count(left, "block"), node.open_blocks_left)
        }
    };
    match node.duty {
        Duty::Serve => "in service".into(),
        Duty::Drain if node.can_stop => format!("drained, {progress}"),
        Duty::Drain => format!("draining, {progress}"),
        Duty::Maintenance { until_ms } => {
            format!("in maintenance until {}, {progress}", time(until_ms))
        }
        Duty::Retire => "retired".into(),
    }
}

async fn wait_until_free(
    shell: &Shell,
    id: NodeId,
    duty: Duty,
    timeout: Option<Duration>,
) -> Result<RosterEntry> {
    let (start, mut status) = (Instant::now(), Status::new());
    let blocks = shell.client.report().await?.blocks;
    let stuck = STUCK + Duration::from_secs(blocks / BLOCKS_PER_STUCK_SECOND);
    let (mut fewest, mut idle) = (u64::MAX, Duration::ZERO);
    let (mut named, mut next_naming) = (HashSet::new(), start + OPEN_FILES_INTERVAL);
    loop {
        let roster = shell.client.roster().await?;
        let serves = |node: &&RosterEntry| node.is_live && node.duty == Duty::Serve;
        let others = roster.nodes.iter().filter(serves).count() as u64;
        let node = roster.nodes.into_iter().find(|node| node.id == id);
        let node = node.ok_or_else(|| error!(NotFound, "the leader knows no DataNode {id}"))?;
        let standing = format!("{}: {}", node.address, describe(&node));
        ensure!(node.duty == duty, Busy, "the node's duty changed meanwhile; {standing}");
        if node.can_stop {
            return Ok(node);
        }
        status.show(&standing);
        if node.open_blocks_left > 0 && Instant::now() >= next_naming {
            next_naming = Instant::now() + OPEN_FILES_INTERVAL;
            for file in shell.client.open_files("/").await? {
                if file.nodes.iter().any(|holder| holder.id == id) && named.insert(file.id) {
                    status.note(&format!(
                        "waiting for the open file {}; `ringfs admin open-files PATH --break` \
                         closes it",
                        file.path
                    ));
                }
            }
        }
        if node.closed_blocks_left < fewest || node.closed_blocks_left == 0 {
            idle = Duration::ZERO;
        } else if roster.repairs_running == 0 {
            idle += POLL_INTERVAL;
        }
        fewest = node.closed_blocks_left;
        ensure!(
            idle < stuck,
            NoReplicas,
            "{} cannot be stopped: nothing has copied its last {} for {stuck:?}, with {} in \
             service. Add a DataNode or space, or lower the files' replication; `ringfs admin \
             fsck` shows lost blocks. The node keeps its duty",
            node.address,
            count(node.closed_blocks_left, "block"),
            count(others, "other DataNode")
        );
        let has_time = timeout.is_none_or(|timeout| start.elapsed() < timeout);
        ensure!(has_time, Busy, "the time is up, and the node keeps its duty; {standing}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
