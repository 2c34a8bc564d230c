//! `admin backup`, `namenode --restore` and `admin release`.

use std::io;
use std::path::{Path, PathBuf};

use ringfs_client::Kept;
use ringfs_control::Restored;
use ringfs_core::config::NameNodeConfig;
use ringfs_core::{Result, ensure, error};
use ringfs_server::folder::{At, sync_dir};

use super::{Style, count};
use crate::failure::Context;
use crate::files::{DRAFT_PREFIX, DRAFT_SUFFIX, Shell};
use crate::output::announce;
use crate::text::{size, time};

#[derive(clap::Args)]
pub struct Backup {
    /// The local file, for `ringfs namenode --restore`
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    style: Style,
}

impl Backup {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let (path, name) = (std::path::absolute(&self.file).at(&self.file)?, self.file.display());
        if let Ok(old) = path.symlink_metadata() {
            ensure!(old.is_file(), InvalidArgument, "{name} is not a regular file");
            ensure!(self.force, AlreadyExists, "{name} exists; use -f to replace it");
        }
        let dir = path.parent().expect("only the root has no parent, and it is a directory");
        let draft =
            tempfile::Builder::new().prefix(DRAFT_PREFIX).suffix(DRAFT_SUFFIX).tempfile_in(dir);
        // The cause without the draft's name, which the user never chose.
        let mut draft = draft.map_err(|cause| io::Error::from(cause.kind())).at(&self.file)?;
        let bytes = shell.client.backup(draft.as_file_mut()).await;
        let bytes = bytes.context(format_args!("cannot write {name}"))?;
        draft.as_file().sync_all().at(&self.file)?;
        let named = if self.force { draft.persist(&path) } else { draft.persist_noclobber(&path) };
        named.map_err(|cause| cause.error).at(&self.file)?;
        sync_dir(dir)?;
        let value = serde_json::json!({ "file": name.to_string(), "bytes": bytes });
        self.style.print(shell, &value, &format!("wrote {} to {name}", size(bytes, true)))
    }
}

pub fn restore(config: &NameNodeConfig, file: &Path) -> Result<()> {
    let Restored { cluster, taken_ms, files } = ringfs_control::restore(config, file)?;
    let (files, taken) = (count(files, "file"), time(taken_ms));
    announce(format_args!("restored cluster {cluster} with {files}, as of {taken}"));
    if config.members.len() > 1 {
        announce("start this NameNode, and each of the other members with an empty folder");
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Release {
    /// Confirm that later backups may lose their data
    #[arg(long)]
    yes: bool,
}

impl Release {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let kept = shell.client.kept().await?;
        let kept = kept.ok_or_else(|| {
            error!(InvalidArgument, "this cluster keeps nothing from before a restore")
        })?;
        ensure!(
            self.yes,
            InvalidArgument,
            "this deletes {} for good, and later backups lose that data; add --yes to go on",
            describe(&kept)
        );
        shell.client.release_kept().await?;
        shell.out.line(&format!("released {}", describe(&kept)))
    }
}

pub fn describe(kept: &Kept) -> String {
    format!(
        "{} in {} and {}",
        size(kept.bytes, true),
        count(kept.unknown_replicas, "unknown replica"),
        count(kept.changed_replicas, "changed replica")
    )
}
