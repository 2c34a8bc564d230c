//! The commands that change the namespace.

use ringfs_client::{Attributes, Changes};
use ringfs_core::config::check_label;
use ringfs_core::{Error, ErrorKind, Result, ensure, error, path};

use super::mode::{ModeChange, parse_octal};
use super::shell::Shell;
use super::store::Item;
use super::transfer::parse_replication;
use super::walk::{Described, describe, walk};
use super::{destination, glob};
use crate::text::parse_size;

#[derive(clap::Args)]
pub struct Mkdir {
    /// Make missing parents too, and accept a directory that exists
    #[arg(short, long)]
    parents: bool,
    /// The permission bits, in octal
    #[arg(short, long, default_value = "755", value_parser = parse_octal)]
    mode: u16,
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Mkdir {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        // In order, since one may be the parent of the next.
        for path in &self.paths {
            let made = shell.client.mkdir_with(path, self.mode, self.parents).await;
            shell.tolerate(made.map_err(|cause| match cause.kind {
                ErrorKind::NotFound => error!(NotFound, "{cause}; use -p to make the parents"),
                _ => cause,
            }))?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Mv {
    /// Replace a file, or an empty directory, that exists
    #[arg(short, long)]
    force: bool,
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    sources: Vec<String>,
    /// The new name, or a directory that exists
    destination: String,
}

impl Mv {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let Self { force, sources, destination } = self;
        let items = shell.expand(shell.cluster(), &sources).await?;
        let pairs =
            destination::resolve(shell.cluster(), items, sources.len(), &destination).await?;
        let rename = async |(source, target): (Item, String)| {
            destination::check_apart(&source.path, &target)?;
            match shell.client.rename(&source.path, &target, force).await {
                Err(Error { kind: ErrorKind::AlreadyExists, .. }) if !force => {
                    Err(destination::exists(&target))
                }
                outcome => outcome,
            }
        };
        shell.for_each(pairs, rename, Ok).await
    }
}

#[derive(clap::Args)]
pub struct Rm {
    /// Remove directories, with all that is in them
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Remove empty directories
    #[arg(short, long)]
    dir: bool,
    /// Accept paths that do not exist
    #[arg(short, long)]
    force: bool,
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Rm {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let remove = async |item: Item| {
            let (path, is_allowed) = (&item.path, !item.is_dir() || self.recursive || self.dir);
            ensure!(path::split(path).is_some(), InvalidPath, "the root cannot be removed");
            ensure!(is_allowed, IsADirectory, "{path} is a directory; use -r");
            self.excuse(shell.client.delete(path, self.recursive).await)
        };
        for pattern in &self.paths {
            let items = self.excuse(glob::expand(shell.cluster(), pattern).await);
            let items = shell.tolerate(items)?.unwrap_or_default();
            shell.for_each(items, &remove, Ok).await?;
        }
        Ok(())
    }

    fn excuse<T: Default>(&self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(Error { kind: ErrorKind::NotFound, .. }) if self.force => Ok(T::default()),
            outcome => outcome,
        }
    }
}

#[derive(clap::Args)]
pub struct Truncate {
    /// The new length, such as 4096 or 1GiB
    #[arg(value_parser = parse_size)]
    size: u64,
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Truncate {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let items = shell.expand(shell.cluster(), &self.paths).await?;
        shell
            .for_each(items, async |item| shell.client.truncate(&item.path, self.size).await, Ok)
            .await
    }
}

#[derive(clap::Args)]
pub struct Chmod {
    /// Change all that is in directories too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Such as 644 or u+x,go-w
    #[arg(value_parser = ModeChange::parse, allow_hyphen_values = true)]
    mode: ModeChange,
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Chmod {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let changes = |old: &Attributes| {
            Some(Changes {
                mode: Some(self.mode.apply(old.mode, old.is_dir)),
                ..Changes::default()
            })
        };
        set_attributes(shell, &self.paths, self.recursive, changes).await
    }
}

#[derive(clap::Args)]
pub struct Chown {
    /// Change all that is in directories too
    #[arg(short = 'R', short_alias = 'r', long)]
    recursive: bool,
    /// OWNER, OWNER:GROUP or :GROUP
    #[arg(value_name = "OWNER", value_parser = parse_owner)]
    changes: Changes,
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Chown {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        set_attributes(shell, &self.paths, self.recursive, |_| Some(self.changes.clone())).await
    }
}

fn parse_owner(text: &str) -> Result<Changes> {
    let (owner, group) = text.split_once(':').unwrap_or((text, ""));
    let label = |what, name: &str| {
        (!name.is_empty()).then(|| check_label(what, name).map(|()| name.to_owned())).transpose()
    };
    match (label("owner", owner)?, label("group", group)?) {
        (None, None) => Err(error!(InvalidArgument, "name an owner, a group or both")),
        (owner, group) => Ok(Changes { owner, group, ..Changes::default() }),
    }
}

#[derive(clap::Args)]
pub struct Setrep {
    /// Accepted out of habit: a directory always stands for the files below it
    #[arg(short = 'R', short_alias = 'r', hide = true)]
    recursive: bool,
    /// The number of replicas
    #[arg(value_name = "N", value_parser = parse_replication)]
    replication: u8,
    /// Paths or patterns. A directory stands for all the files below it
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Setrep {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let changes = Changes { replication: Some(self.replication), ..Changes::default() };
        set_attributes(shell, &self.paths, true, |old| (!old.is_dir).then(|| changes.clone())).await
    }
}

async fn set_attributes(
    shell: &Shell,
    patterns: &[String],
    recursive: bool,
    changes: impl Fn(&Attributes) -> Option<Changes>,
) -> Result<()> {
    let change = async |entry: Described| match changes(&entry.status.attributes) {
        Some(changes) => shell.client.set_attributes(&entry.path, changes).await,
        None => Ok(()),
    };
    let items = shell.expand(shell.cluster(), patterns).await?;
    shell
        .for_each(&items, async |item| change(describe(shell, &item.path).await?).await, Ok)
        .await?;
    for dir in items.iter().filter(|item| recursive && item.is_dir()) {
        walk(shell, &dir.path, true, async |page| shell.for_each(page, &change, Ok).await).await?;
    }
    Ok(())
}
