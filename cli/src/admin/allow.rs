//! `admin allow`.

use ringfs_client::ListEdit;
use ringfs_core::Result;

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
        let (edit, entries) = match self {
            Self::List(List { style }) => {
                return shell.client.roster().await?.allow_list.iter().try_for_each(|entry| {
                    style.print(shell, &serde_json::json!({ "entry": entry }), entry)
                });
            }
            Self::Clear => (ListEdit::Set, Vec::new()),
            Self::Add(Entries { entries }) => (ListEdit::Add, entries),
            Self::Remove(Entries { entries }) => (ListEdit::Remove, entries),
        };
        shell.client.edit_allow_list(edit, &entries).await
    }
}
