//! `admin report`.

use ringfs_client::{ClusterReport, Duty, Kept, NodeReport, Roster, RosterEntry};
use ringfs_core::Result;

use super::tiers::{self, ClassTotal};
use super::{Style, backup, count, duty, members};
use crate::files::{Shell, Space};
use crate::output::Output;
use crate::text::size;

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    style: Style,
}

#[derive(serde::Serialize)]
struct Overview {
    #[serde(flatten)]
    report: ClusterReport,
    roster: Roster,
    kept: Option<Kept>,
    classes: Vec<ClassTotal>,
}

impl Report {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let (client, out) = (&shell.client, &shell.out);
        let (report, roster, kept) =
            tokio::try_join!(client.report(), client.roster(), client.kept())?;
        let overview = Overview { classes: tiers::totals(&report), report, roster, kept };
        if self.style.json {
            return out.json(&overview);
        }
        overview.print_totals(out)?;
        out.line("")?;
        members::print(out, &overview.report.namenodes)?;
        out.line("")?;
        let header = [
            "DataNode",
            "State",
            "Rack",
            "Shards",
            "Replicas",
            "Size",
            "Used",
            "Available",
            "Id",
            "Duty",
        ];
        out.headed_table(header, overview.report.datanodes.iter().map(|it| overview.row(it)))?;
        tiers::print(out, &overview.report.datanodes, &overview.classes)?;
        overview.warnings().iter().try_for_each(|warning| {
            out.line("")?;
            out.line(warning)
        })
    }
}

impl Overview {
    fn print_totals(&self, out: &Output) -> Result<()> {
        let Self { report, roster, .. } = self;
        let [capacity, used, free] = Space::of_cluster(report).sizes(true);
        let (running, queued) = (roster.repairs_running, roster.repairs_queued);
        out.facts([
            ("Cluster:", report.cluster.to_string()),
            ("Space:", format!("{used} used and {free} available, of {capacity}")),
            ("Directories:", report.totals.directories.to_string()),
            ("Files:", format!("{} ({} open)", report.totals.files, report.open_files)),
            ("File bytes:", size(report.totals.bytes, true)),
            ("Blocks:", report.blocks.to_string()),
            ("Under-replicated blocks:", report.under_replicated_blocks.to_string()),
            ("Missing blocks:", report.missing_blocks.to_string()),
            ("Corrupt replicas:", report.corrupt_replicas.to_string()),
            ("Repairs:", format!("{running} running, {queued} waiting")),
        ])
    }

    fn row(&self, node: &NodeReport) -> [String; 10] {
        let state = match (node.is_live, node.silent_ms) {
            (true, _) => "live".into(),
            (false, Some(ms)) => format!("silent for {}s", ms / 1000),
            (false, None) => "not heard".into(),
        };
        let replicas = node.devices.iter().map(|it| it.replicas).fold(0, u64::saturating_add);
        let [capacity, used, free] = Space::of([node]).sizes(true);
        let entry = self.roster.nodes.iter().find(|entry| entry.id == node.id);
        [
            node.address.clone(),
            state,
            node.rack.clone(),
            node.shards.to_string(),
            replicas.to_string(),
            capacity,
            used,
            free,
            node.id.to_string(),
            entry.map_or("?".into(), duty::describe),
        ]
    }

    fn warnings(&self) -> Vec<String> {
        let Self { report, roster, kept, .. } = self;
        let mut warnings = Vec::new();
        let serves = |node: &&RosterEntry| node.is_live && node.duty == Duty::Serve;
        let (live, wanted) =
            (roster.nodes.iter().filter(serves).count(), report.default_replication);
        if live < wanted.into() {
            warnings.push(format!(
                "Too few live DataNodes for the default replication: new blocks get {live} of \
                 {wanted} replicas."
            ));
        }
        for node in &report.datanodes {
            for device in node.devices.iter().filter(|device| device.failed) {
                let (path, address) = (&device.path, &node.address);
                warnings.push(format!("The device {path} of {address} has failed."));
            }
        }
        if report.missing_blocks > 0 {
            let blocks = count(report.missing_blocks, "block");
            warnings.push(format!("{blocks} cannot be read. `ringfs admin fsck` names the files."));
        }
        if !roster.allow_list.is_empty() {
            warnings.push("Only the DataNodes in `ringfs admin allow list` may join.".into());
        }
        if let Some(kept) = kept {
            warnings.push(format!(
                "The cluster was restored, and keeps what is newer than its backup: {}. \
                 `ringfs admin release` deletes that.",
                backup::describe(kept)
            ));
        }
        warnings
    }
}
