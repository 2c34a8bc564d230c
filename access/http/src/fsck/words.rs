//! The words of HDFS's report, which scripts look for. Users' text is escaped, so that it cannot
//! make a line of its own.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use ringfs_client::{BlockCheck, ClusterReport, Condition, EntryCheck, Standing, Tally};
use ringfs_core::text::escape;
use ringfs_core::{ClusterId, Error, ErrorKind};
use ringfs_hadoop::common::pool_id;

use super::Request;

#[derive(Default)]
pub struct Text(String);

macro_rules! line {
    ($text:expr $(, $($words:tt)*)?) => {
        writeln!($text.0 $(, $($words)*)?).expect("a string takes all")
    };
}

fn now() -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(SystemTime::now())
}

fn block_name(block: &BlockCheck, cluster: ClusterId) -> String {
    format!("{}:blk_{}_{}", pool_id(cluster), block.id, block.stamp)
}

fn locations(block: &BlockCheck, request: &Request) -> String {
    if !["locations", "racks", "replicadetails"].iter().any(|flag| request.has(flag)) {
        return String::new();
    }
    let reached = block.replicas.iter().filter(|it| it.standing != Standing::Unreachable);
    let places = reached.map(|replica| {
        let (address, id) = (&replica.node.address, replica.node.id);
        let place = match request.has("racks") {
            true => format!("{}/{address}", replica.rack),
            false => format!("DatanodeInfoWithStorage[{address},{id},DISK]"),
        };
        match replica.standing {
            _ if !request.has("replicadetails") => place,
            Standing::Leaving => place + "(DECOMMISSIONING)",
            Standing::Corrupt => place + "(CORRUPT)",
            _ => place + "(LIVE)",
        }
    });
    format!(" [{}]", escape(&places.collect::<Vec<_>>().join(", ")))
}

impl Text {
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.0)
    }

    pub fn begin(&mut self, user: &str, peer: IpAddr, path: &str) {
        let (user, path) = (escape(user), escape(path));
        line!(
            self,
            "FSCK started by {user} (auth:SIMPLE) from /{peer} for path {path} at {}",
            now()
        );
        line!(self);
    }

    pub fn entry(&mut self, entry: &EntryCheck, request: &Request, cluster: ClusterId) {
        let (path, attributes) = (escape(&entry.path), entry.attributes);
        if attributes.is_dir {
            return line!(self, "{path} <dir>");
        }
        let problems = problems(entry, cluster);
        if !request.has("files") && !attributes.is_open {
            return problems.iter().for_each(|problem| line!(self, "{path}: {problem}"));
        }
        let (len, replication, blocks) = (attributes.len, attributes.replication, &entry.blocks);
        line!(
            self,
            "{path} {len} bytes, replicated: replication={replication}, {} block(s){}: {}",
            blocks.len(),
            if attributes.is_open { ", OPENFORWRITE" } else { "" },
            if problems.is_empty() { " OK".into() } else { problems.join("\n") }
        );
        if request.has("files") && request.has("blocks") {
            for (number, (block, condition)) in entry.conditions().enumerate() {
                let places = locations(block, request);
                let state = match condition {
                    Condition::Missing => "MISSING!".into(),
                    Condition::Open => {
                        line!(self, "\nUnder Construction Block:");
                        format!("Expected_repl={} {places}", block.replicas.len())
                    }
                    _ => format!("Live_repl={} {places}", block.count(Standing::Good)),
                };
                let name = block_name(block, cluster);
                line!(self, "{number}. {name} len={} {}", block.len, state.trim_end());
            }
            line!(self);
        }
    }

    pub fn end(
        &mut self,
        request: &Request,
        cluster: &ClusterReport,
        tally: &Tally,
        took: Duration,
    ) {
        let status = if tally.damaged_files == 0 { "HEALTHY" } else { "CORRUPT" };
        let live = cluster.datanodes.iter().filter(|node| node.is_live);
        let racks: BTreeSet<_> = live.clone().map(|node| &node.rack).collect();
        let per_block = |count: u64| count as f32 / tally.blocks.max(1) as f32;
        let share = |count: u64| format!("{count} ({:?} %)", 100.0 * per_block(count));
        let lost = tally.missing_blocks + tally.corrupt_blocks;
        let open = match tally.open_files {
            open if open == 0 || request.has("openforwrite") => String::new(),
            open => format!(" (Files currently being written: {open})"),
        };
        line!(self, "\nStatus: {status}");
        line!(self, " Number of data-nodes:\t{}", live.count());
        line!(self, " Number of racks:\t\t{}", racks.len());
        line!(self, " Total dirs:\t\t\t{}", tally.directories);
        line!(self, " Total symlinks:\t\t0");
        line!(self, "\nReplicated Blocks:");
        line!(self, " Total size:\t{} B", tally.bytes);
        line!(self, " Total files:\t{}{open}", tally.files);
        let average = tally.bytes.checked_div(tally.blocks);
        let average =
            average.map_or(String::new(), |bytes| format!(" (avg. block size {bytes} B)"));
        line!(self, " Total blocks (validated):\t{}{average}", tally.blocks);
        if tally.damaged_files > 0 {
            line!(self, "  ********************************");
            line!(self, "  CORRUPT FILES:\t{}", tally.damaged_files);
            line!(self, "  MISSING BLOCKS:\t{}", tally.missing_blocks);
            line!(self, "  CORRUPT BLOCKS: \t{}", tally.corrupt_blocks);
            line!(self, "  ********************************");
        }
        line!(self, " Minimally replicated blocks:\t{}", share(tally.blocks - lost));
        line!(self, " Over-replicated blocks:\t{}", share(tally.over_replicated_blocks));
        line!(self, " Under-replicated blocks:\t{}", share(tally.under_replicated_blocks));
        line!(self, " Mis-replicated blocks:\t\t{}", share(tally.misplaced_blocks));
        line!(self, " Default replication factor:\t{}", cluster.default_replication);
        line!(self, " Average block replication:\t{:?}", per_block(tally.replicas));
        line!(self, " Missing blocks:\t\t{}", tally.missing_blocks);
        line!(self, " Corrupt blocks:\t\t{}", tally.corrupt_blocks);
        line!(self, "FSCK ended at {} in {} milliseconds", now(), took.as_millis());
        line!(self, "\n\nThe filesystem under path '{}' is {status}", escape(request.path()));
    }

    pub fn lost_blocks(&mut self, entry: &EntryCheck) {
        let path = escape(&entry.path);
        // The tool would take such an ending for the end of the list.
        let is_misleading = ["CORRUPT files", "does not exist"].iter().any(|it| path.ends_with(it));
        for (block, _) in entry.conditions().filter(|(_, condition)| condition.is_lost()) {
            line!(self, "blk_{}\t{path}{}", block.id, if is_misleading { " " } else { "" });
        }
    }

    /// The whole list is one reply, so the tool need not ask again.
    pub fn end_lost_blocks(&mut self, path: &str, tally: &Tally) {
        let more = if tally.damaged_files > 0 { " more" } else { "" };
        line!(self, "\n\nThe filesystem under path '{}' has no{more} CORRUPT files", escape(path));
    }

    pub fn fail(&mut self, request: &Request, cause: &Error) {
        let (path, message) = (escape(request.path()), escape(&cause.message));
        match cause.kind {
            ErrorKind::NotFound => return line!(self, "\n\nPath '{path}' does not exist"),
            ErrorKind::PermissionDenied if request.lists_lost_blocks() => {
                line!(self, "Access denied for user: {message}");
            }
            _ => line!(self, "{message}"),
        }
        line!(self, "\n\nFsck on path '{path}' FAILED");
        if request.lists_lost_blocks() {
            // The tool asks for ever, unless it gets a cookie that is no number.
            line!(self, "Cookie:\tnone");
        }
    }
}

fn problems(entry: &EntryCheck, cluster: ClusterId) -> Vec<String> {
    let mut problems = Vec::new();
    for (block, condition) in entry.conditions() {
        match condition {
            Condition::Corrupt => problems.push(format!(
                "CORRUPT blockpool {} block blk_{}",
                pool_id(cluster),
                block.id
            )),
            Condition::UnderReplicated => problems.push(format!(
                " Under replicated {}. Target Replicas is {} but found {} live replica(s), \
                 0 decommissioned replica(s), {} decommissioning replica(s).",
                block_name(block, cluster),
                entry.attributes.replication,
                block.count(Standing::Good),
                block.count(Standing::Leaving)
            )),
            _ => {}
        }
        if block.is_misplaced {
            problems.push(format!(
                " Replica placement policy is violated for {}. Block should be additionally \
                 replicated on 1 more rack(s).",
                block_name(block, cluster)
            ));
        }
    }
    for (word, kind) in [("MISSING", Condition::Missing), ("CORRUPT", Condition::Corrupt)] {
        let blocks = entry.conditions().filter(|(_, condition)| *condition == kind);
        let (count, bytes) = blocks.fold((0, 0), |sum, (block, _)| (sum.0 + 1, sum.1 + block.len));
        if count > 0 {
            problems.push(format!("{word} {count} blocks of total size {bytes} B."));
        }
    }
    problems
}
