//! The commands that describe paths: `ls`, `stat`, `du` and `checksum`.

use ringfs_client::{Attributes, Status, Summary};
use ringfs_core::{Result, path};
use serde_json::json;

use super::blocks::{self, Block};
use super::mode::symbolic;
use super::shell::Shell;
use super::store::Item;
use super::walk::{Described, describe, walk};
use crate::text::{size, time};

/// Frees `-h` for sizes, as `ls`, `du` and `df` have it.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Format {
    /// Show sizes with units
    #[arg(short, long = "human-readable")]
    pub human: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
}

#[derive(clap::Args)]
pub struct Ls {
    /// Also show the mode, replication, owner, group, size and time of change
    #[arg(short, long)]
    long: bool,
    /// List the directories below too
    #[arg(short = 'R', short_alias = 'r', long)]
    recursive: bool,
    /// Show a directory itself, not what is in it
    #[arg(short, long, conflicts_with = "recursive")]
    directory: bool,
    #[command(flatten)]
    format: Format,
    /// Paths or patterns
    #[arg(value_name = "PATH", default_value = "/")]
    paths: Vec<String>,
}

impl Ls {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let items = shell.expand(shell.cluster(), &self.paths).await?;
        // Bare names, where the user knows which directory they are in.
        let bare = !self.recursive && matches!(&*items, [only] if self.paths == [&*only.path]);
        let is_opened = |item: &Item| item.is_dir() && !self.directory;
        for run in items.chunk_by(|a, b| !is_opened(a) && !is_opened(b)) {
            if is_opened(&run[0]) {
                let print = async |page: Vec<_>| self.print(shell, &page, bare);
                walk(shell, &run[0].path, self.recursive, print).await?;
            } else {
                self.print(shell, &describe_all(shell, run).await?, false)?;
            }
        }
        Ok(())
    }

    fn print(&self, shell: &Shell, entries: &[Described], bare: bool) -> Result<()> {
        let width = |name: fn(&Status) -> &str| {
            entries.iter().map(|entry| name(&entry.status).chars().count()).max().unwrap_or(0)
        };
        let (owners, groups) = (width(|status| &status.owner), width(|status| &status.group));
        entries.iter().try_for_each(|entry| {
            let last = path::split(&entry.path).filter(|_| bare);
            let name = last.map_or(entry.path.as_str(), |(_, name)| name);
            if self.format.json {
                return shell.out.json(entry);
            } else if !self.long {
                return shell.out.line(name);
            }
            let Status { attributes, owner, group } = &entry.status;
            let Attributes { is_dir, mode, replication, len, modified_ms, .. } = *attributes;
            shell.out.line(&format!(
                "{} {:>2} {owner:owners$} {group:groups$} {:>12} {} {name}",
                symbolic(mode, is_dir),
                if is_dir { "-".into() } else { replication.to_string() },
                size(len, self.format.human),
                time(modified_ms),
            ))
        })
    }
}

async fn describe_all(shell: &Shell, items: &[Item]) -> Result<Vec<Described>> {
    let mut entries = Vec::new();
    let keep = |entry| {
        entries.push(entry);
        Ok(())
    };
    shell.for_each(items, async |item| describe(shell, &item.path).await, keep).await?;
    Ok(entries)
}

#[derive(clap::Args)]
pub struct Stat {
    #[command(flatten)]
    format: Format,
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Stat {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        #[derive(serde::Serialize)]
        struct Placed {
            #[serde(flatten)]
            entry: Described,
            #[serde(skip_serializing_if = "Option::is_none")]
            blocks: Option<Vec<Block>>,
        }
        let items = shell.expand(shell.cluster(), &self.paths).await?;
        let ask = async |item: Item| {
            let entry = describe(shell, &item.path).await?;
            Ok(Placed { blocks: blocks::find(shell, &entry).await?, entry })
        };
        let mut is_first = true;
        let print = |placed: Placed| {
            if self.format.json {
                return shell.out.json(&placed);
            } else if !std::mem::take(&mut is_first) {
                shell.out.line("")?;
            }
            for (label, value) in self.facts(&placed.entry) {
                shell.out.line(&format!("{label:13}{value}"))?;
            }
            let blocks = placed.blocks.filter(|blocks| !blocks.is_empty());
            blocks.map_or(Ok(()), |blocks| blocks::print(&shell.out, &blocks, self.format.human))
        };
        shell.for_each(items, ask, print).await
    }

    fn facts(&self, Described { path, status }: &Described) -> Vec<(&str, String)> {
        let it = status.attributes;
        let mut facts = vec![("Path:", path.clone())];
        if it.is_dir {
            facts.extend([("Type:", "directory".into()), ("Entries:", it.children.to_string())]);
        } else {
            facts.extend([
                ("Type:", if it.is_open { "file, open for writing" } else { "file" }.into()),
                ("Size:", size(it.len, self.format.human)),
                ("Replication:", it.replication.to_string()),
                ("Block size:", size(it.block_size, self.format.human)),
            ]);
        }
        facts.extend([
            ("Policy:", crate::policy::name(it.policy).into()),
            ("Mode:", format!("{:04o} {}", it.mode, symbolic(it.mode, it.is_dir))),
            ("Owner:", status.owner.clone()),
            ("Group:", status.group.clone()),
            ("Modified:", time(it.modified_ms)),
            ("Accessed:", time(it.accessed_ms)),
            ("Inode:", it.id.to_string()),
        ]);
        facts
    }
}

#[derive(clap::Args)]
pub struct Du {
    #[command(flatten)]
    format: Format,
    /// Accepted out of habit: there is always one line a path
    #[arg(short, hide = true)]
    summarize: bool,
    /// Paths or patterns
    #[arg(value_name = "PATH", default_value = "/")]
    paths: Vec<String>,
}

impl Du {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        #[derive(serde::Serialize)]
        struct Usage {
            path: String,
            #[serde(flatten)]
            summary: Summary,
        }
        let items = shell.expand(shell.cluster(), &self.paths).await?;
        let measure = async |Item { path, .. }| {
            Ok(Usage { summary: shell.client.summarize(&path).await?, path })
        };
        let print = |usage: Usage| {
            if self.format.json {
                return shell.out.json(&usage);
            }
            let [bytes, replicated] = [usage.summary.bytes, usage.summary.replicated_bytes]
                .map(|bytes| size(bytes, self.format.human));
            shell.out.line(&format!("{bytes:<14} {replicated:<14} {}", usage.path))
        };
        shell.for_each(items, measure, print).await
    }
}

#[derive(clap::Args)]
pub struct Checksum {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Checksum {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let items = shell.expand(shell.cluster(), &self.paths).await?;
        let compute = async |Item { path, .. }| {
            Ok((format!("{:08x}", shell.client.checksum(&path).await?), path))
        };
        let print = |(crc, path)| match self.json {
            true => shell.out.json(&json!({ "path": path, "crc32c": crc })),
            false => shell.out.line(&format!("{crc}  {path}")),
        };
        shell.for_each(items, compute, print).await
    }
}
