//! The commands that describe the cluster: `df` and `admin report`.

use ringfs_client::{ClusterReport, MemberReport, NodeReport};
use ringfs_core::Result;

use super::inspect::Format;
use super::shell::Shell;
use crate::output::Output;
use crate::text::size;

/// The totals of working devices. Replicas count in full.
#[derive(Default, serde::Serialize)]
struct Space {
    capacity_bytes: u64,
    used_bytes: u64,
    free_bytes: u64,
}

impl Space {
    fn of<'a>(nodes: impl IntoIterator<Item = &'a NodeReport>) -> Self {
        let devices = nodes.into_iter().flat_map(|node| &node.devices);
        devices.filter(|device| !device.failed).fold(Self::default(), |sum, device| Self {
            capacity_bytes: sum.capacity_bytes.saturating_add(device.capacity_bytes),
            used_bytes: sum.used_bytes.saturating_add(device.used_bytes),
            free_bytes: sum.free_bytes.saturating_add(device.free_bytes),
        })
    }

    fn of_cluster(report: &ClusterReport) -> Self {
        Self::of(report.datanodes.iter().filter(|node| node.is_live))
    }

    fn sizes(&self, human: bool) -> [String; 3] {
        [self.capacity_bytes, self.used_bytes, self.free_bytes].map(|bytes| size(bytes, human))
    }
}

#[derive(clap::Args)]
pub struct Df {
    #[command(flatten)]
    format: Format,
    /// Accepted out of habit: the space is the same for every path
    #[arg(hide = true)]
    path: Option<String>,
}

impl Df {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let space = Space::of_cluster(&shell.client.report().await?);
        if self.format.json {
            return shell.out.json(&space);
        }
        let [capacity, used, free] = space.sizes(self.format.human);
        let header = ["Filesystem", "Size", "Used", "Available"].map(String::from);
        shell.out.table(&[header, [shell.client.url().into(), capacity, used, free]])
    }
}

#[derive(clap::Subcommand)]
pub enum Admin {
    /// Show the nodes, their space, and the health of the blocks
    Report {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl Admin {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let Self::Report { json } = self;
        let report = shell.client.report().await?;
        if json {
            return shell.out.json(&report);
        }
        print_totals(&shell.out, &report)?;
        let header = ["NameNode", "Role", "Lag"];
        print_section(&shell.out, header, report.namenodes.iter().map(member_row))?;
        let header =
            ["DataNode", "State", "Rack", "Shards", "Replicas", "Size", "Used", "Available", "Id"];
        print_section(&shell.out, header, report.datanodes.iter().map(node_row))?;
        warnings(&report).iter().try_for_each(|warning| {
            shell.out.line("")?;
            shell.out.line(warning)
        })
    }
}

fn print_totals(out: &Output, report: &ClusterReport) -> Result<()> {
    let [capacity, used, free] = Space::of_cluster(report).sizes(true);
    let rows = [
        ("Cluster:", report.cluster.to_string()),
        ("Space:", format!("{used} used and {free} available, of {capacity}")),
        ("Directories:", report.totals.directories.to_string()),
        ("Files:", format!("{} ({} open)", report.totals.files, report.open_files)),
        ("File bytes:", size(report.totals.bytes, true)),
        ("Blocks:", report.blocks.to_string()),
        ("Under-replicated blocks:", report.under_replicated_blocks.to_string()),
        ("Missing blocks:", report.missing_blocks.to_string()),
        ("Corrupt replicas:", report.corrupt_replicas.to_string()),
    ];
    out.table(&rows.map(|(label, value)| [label.into(), value]))
}

fn print_section<const N: usize>(
    out: &Output,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    out.line("")?;
    out.table(&std::iter::once(header.map(String::from)).chain(rows).collect::<Vec<_>>())
}

fn member_row(member: &MemberReport) -> [String; 3] {
    let role = if member.is_leader { "leader" } else { "follower" };
    [member.address.clone(), role.into(), member.lag.map_or("?".into(), |lag| lag.to_string())]
}

fn node_row(node: &NodeReport) -> [String; 9] {
    let state = match (node.is_live, node.silent_ms) {
        (true, _) => "live".into(),
        (false, Some(ms)) => format!("silent for {}s", ms / 1000),
        (false, None) => "not heard".into(),
    };
    let replicas = node.devices.iter().map(|device| device.replicas).fold(0, u64::saturating_add);
    let [capacity, used, free] = Space::of([node]).sizes(true);
    let (address, rack, id) = (node.address.clone(), node.rack.clone(), node.id.to_string());
    [address, state, rack, node.shards.to_string(), replicas.to_string(), capacity, used, free, id]
}

fn warnings(report: &ClusterReport) -> Vec<String> {
    let mut warnings = Vec::new();
    let live = report.datanodes.iter().filter(|node| node.is_live).count();
    let wanted = report.default_replication;
    if live < wanted.into() {
        warnings.push(format!(
            "Too few live DataNodes for the default replication: new blocks get {live} of {wanted} \
             replicas."
        ));
    }
    for node in &report.datanodes {
        for device in node.devices.iter().filter(|device| device.failed) {
            warnings.push(format!("The device {} of {} has failed.", device.path, node.address));
        }
    }
    warnings
}
