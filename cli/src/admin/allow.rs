//! `admin allow`.

use ringfs_core::{Result, ensure};

use super::Style;
use crate::files::Shell;

#[derive(clap::Subcommand)]
pub enum Allow {
    /// Show the list; an empty one allows every DataNode
    List(List),
    /// Allow these DataNodes; the first entry shuts out all others
    Add(Entries),
    /// Take entries off the list
    Remove(Entries),
    /// Empty the list, which allows every DataNode
    Clear,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args)]
pub struct Entries {
    /// A DataNode's id, an IP address, or ip:port
    #[arg(required = true, value_name = "ENTRY")]
    entries: Vec<String>,
}

impl Allow {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let mut list = shell.client.roster().await?.allow_list;
        match self {
            Self::List(List { style }) => {
                return list.iter().try_for_each(|entry| {
                    style.print(shell, &serde_json::json!({ "entry": entry }), entry)
                });
            }
            Self::Clear => list.clear(),
            Self::Add(Entries { entries }) => {
                list.extend(entries);
                list.sort();
                list.dedup();
            }
            Self::Remove(Entries { entries }) => {
                for entry in &entries {
                    ensure!(list.contains(entry), NotFound, "{entry} is not on the allow-list");
                }
                list.retain(|entry| !entries.contains(entry));
                ensure!(
                    !list.is_empty(),
                    InvalidArgument,
                    "an empty list allows every DataNode; if you want that, use `allow clear`"
                );
            }
        }
        shell.client.set_allow_list(&list).await
    }
}
