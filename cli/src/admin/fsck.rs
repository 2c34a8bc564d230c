//! `admin fsck`.

use ringfs_client::{BlockCheck, Condition, EntryCheck, FsckOptions, Standing, Tally};
use ringfs_core::{Error, ErrorKind, Result, ensure};

use super::{Style, count};
use crate::files::Shell;
use crate::output::Output;
use crate::text::size;

#[derive(clap::Args)]
pub struct Fsck {
    /// A file, or a tree
    #[arg(default_value = "/")]
    path: String,
    /// List every file, and not only those that are open or have a problem
    #[arg(long)]
    files: bool,
    /// List the blocks of every file
    #[arg(long)]
    blocks: bool,
    /// List the blocks, with the node and the rack of each replica
    #[arg(long)]
    locations: bool,
    /// Have the DataNodes read and verify every replica now
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    style: Style,
}

/// The last line of `--json`.
#[derive(serde::Serialize)]
struct Verdict<'a> {
    path: &'a str,
    is_healthy: bool,
    totals: Tally,
}

impl Fsck {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let lists_all = self.files || self.blocks || self.locations;
        let options = FsckOptions { lists_all, verifies: self.verify, ..FsckOptions::default() };
        let (mut fsck, out) = (shell.client.fsck(&self.path, options), &shell.out);
        while let Some(entries) = fsck.next_slice().await? {
            for entry in entries {
                match entry.denial {
                    Some(denial) => shell.report(&Error::new(ErrorKind::PermissionDenied, denial)),
                    None if entry.attributes.is_dir => {}
                    None if self.style.json => out.json(&entry)?,
                    None => self.print_file(out, &entry)?,
                }
            }
            out.flush()?;
        }
        let (path, totals) = (self.path.as_str(), fsck.tally());
        let is_healthy = totals.damaged_files == 0;
        if self.style.json {
            out.json(&Verdict { path, is_healthy, totals })?;
        } else {
            print_totals(out, &totals)?;
        }
        ensure!(
            is_healthy,
            Corrupt,
            "{path}: data is missing from {}; bring back any silent DataNode before removing them",
            count(totals.damaged_files, "file")
        );
        if self.style.json || totals.denied > 0 {
            return Ok(());
        }
        out.line(&format!("{path}: no data is missing"))
    }

    fn print_file(&self, out: &Output, file: &EntryCheck) -> Result<()> {
        let (attributes, blocks) = (file.attributes, count(file.blocks.len() as u64, "block"));
        let state = match (file.is_damaged(), attributes.is_open) {
            (true, true) => "DAMAGED, open",
            (true, false) => "DAMAGED",
            (false, true) => "open",
            (false, false) if file.is_sound() => "ok",
            (false, false) => "needs repair",
        };
        out.line(&format!("{}: {state}, {} bytes in {blocks}", file.path, attributes.len))?;
        for (block, condition) in file.conditions() {
            let findings = findings(block, condition);
            if findings.is_empty() && !self.blocks && !self.locations {
                continue;
            }
            out.line(&format!(
                "  block {} at {}: {} bytes, {} of {} replicas{findings}",
                block.id,
                block.offset,
                block.len,
                block.readable(),
                attributes.replication
            ))?;
            for replica in block.replicas.iter().filter(|_| self.locations || condition.is_lost()) {
                let standing = match replica.standing {
                    Standing::Good => "",
                    Standing::Leaving => " (leaving)",
                    Standing::Unreachable => " (unreachable)",
                    Standing::Corrupt => " (corrupt)",
                };
                out.line(&format!("    {} {}{standing}", replica.node.address, replica.rack))?;
            }
        }
        Ok(())
    }
}

fn findings(block: &BlockCheck, condition: Condition) -> String {
    let mut findings = String::from(match condition {
        Condition::Sound => "",
        Condition::Open => ", open",
        Condition::OverReplicated => ", over-replicated",
        Condition::UnderReplicated => ", under-replicated",
        Condition::Corrupt => ", CORRUPT",
        Condition::Missing => ", MISSING",
    });
    if let corrupt @ 1.. = block.count(Standing::Corrupt) {
        findings += &format!(", {}", count(corrupt, "corrupt replica"));
    }
    if block.is_misplaced {
        findings += ", in too few racks";
    }
    findings
}

fn print_totals(out: &Output, totals: &Tally) -> Result<()> {
    out.facts([
        ("Directories:", totals.directories.to_string()),
        ("Files:", format!("{} ({} open)", totals.files, totals.open_files)),
        ("File bytes:", size(totals.bytes, true)),
        ("Blocks:", totals.blocks.to_string()),
        ("Missing blocks:", totals.missing_blocks.to_string()),
        ("Corrupt blocks:", totals.corrupt_blocks.to_string()),
        ("Corrupt replicas:", totals.corrupt_replicas.to_string()),
        ("Under-replicated blocks:", totals.under_replicated_blocks.to_string()),
        ("Over-replicated blocks:", totals.over_replicated_blocks.to_string()),
        ("Blocks in too few racks:", totals.misplaced_blocks.to_string()),
    ])
}
