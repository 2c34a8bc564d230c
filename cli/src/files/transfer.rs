//! The commands that move bytes: `put`, `get`, `cp`, `cat` and `append`.

use ringfs_client::CreateOptions;
use ringfs_core::config::{check_block_size, check_replication};
use ringfs_core::{Error, ErrorKind, Result, ensure, error};

use super::copy::Copier;
use super::destination;
use super::progress::Progress;
use super::shell::Shell;
use super::sink::Sink;
use super::source::{Source, standard_input};
use super::store::{Item, Store};
use crate::text::parse_size;

#[derive(clap::Args)]
struct Flags {
    /// Copy directories, with all that is in them
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Replace files that exist
    #[arg(short, long)]
    force: bool,
    /// Show no progress bar
    #[arg(short, long)]
    quiet: bool,
}

/// The shape of new files in the cluster.
#[derive(clap::Args)]
struct Shape {
    /// Replicas of each block [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = parse_replication)]
    replication: Option<u8>,
    /// Such as 64MiB [default: the cluster's]
    #[arg(long, value_name = "SIZE", value_parser = parse_block_size)]
    block_size: Option<u64>,
}

impl Shape {
    fn options(&self) -> CreateOptions {
        let Self { replication, block_size } = *self;
        CreateOptions { replication, block_size, ..CreateOptions::default() }
    }
}

pub fn parse_replication(text: &str) -> Result<u8> {
    let count = text.parse().map_err(|cause| error!(InvalidArgument, "{cause}"))?;
    check_replication(count).map(|()| count)
}

fn parse_block_size(text: &str) -> Result<u64> {
    parse_size(text).and_then(|bytes| check_block_size(bytes).map(|()| bytes))
}

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    shape: Shape,
    /// Leave out the symbolic links in a tree, which are otherwise followed
    #[arg(long)]
    skip_links: bool,
    /// Local files, or - for standard input
    #[arg(required = true, value_name = "LOCAL")]
    sources: Vec<String>,
    /// The new name, or a directory that exists
    destination: String,
}

impl Put {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let Self { flags, shape, skip_links, sources, destination } = self;
        let items = local_sources(shell, &sources).await?;
        if sources.iter().any(|source| source == "-") {
            let found = shell.cluster().find(&destination).await?;
            ensure!(
                !found.is_some_and(|item| item.is_dir()),
                IsADirectory,
                "{destination} is a directory, and standard input has no name; give a file's path"
            );
        }
        let copier = flags.copier(shell, Store::Local, shell.cluster());
        let copier = Copier { skip_links, options: shape.options(), ..copier };
        flags.copy(copier, items, sources.len(), &destination).await
    }
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    flags: Flags,
    /// Paths or patterns, and then the local name, a local directory, or - for standard output.
    /// A single path is copied to the current directory
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Get {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let Self { flags, mut paths } = self;
        let destination = if paths.len() > 1 { paths.pop() } else { None };
        let destination = destination.as_deref().unwrap_or(".");
        if destination == "-" {
            return Cat { paths }.run(shell).await;
        }
        let items = shell.expand(shell.cluster(), &paths).await?;
        let copier = flags.copier(shell, shell.cluster(), Store::Local);
        flags.copy(copier, items, paths.len(), destination).await
    }
}

#[derive(clap::Args)]
pub struct Cp {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    shape: Shape,
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    sources: Vec<String>,
    /// The new name, or a directory that exists
    destination: String,
}

impl Cp {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let Self { flags, shape, sources, destination } = self;
        let items = shell.expand(shell.cluster(), &sources).await?;
        let copier = flags.copier(shell, shell.cluster(), shell.cluster());
        let copier = Copier { options: shape.options(), ..copier };
        flags.copy(copier, items, sources.len(), &destination).await
    }
}

impl Flags {
    fn copier<'a>(&self, shell: &'a Shell, from: Store<'a>, to: Store<'a>) -> Copier<'a> {
        let (options, progress) = (CreateOptions::default(), Progress::default());
        Copier { shell, from, to, force: self.force, skip_links: false, options, progress }
    }

    async fn copy(
        &self,
        copier: Copier<'_>,
        sources: Vec<Item>,
        operands: usize,
        destination: &str,
    ) -> Result<()> {
        let is_internal =
            matches!((copier.from, copier.to), (Store::Cluster(_), Store::Cluster(_)));
        let check = |source: &Item, target: &str| {
            let path = &source.path;
            ensure!(
                self.recursive || !source.is_dir(),
                IsADirectory,
                "{path} is a directory; use -r"
            );
            if is_internal { destination::check_apart(path, target) } else { Ok(()) }
        };
        let mut pairs = destination::resolve(copier.to, sources, operands, destination).await?;
        pairs.retain(|(source, target)| {
            check(source, target).inspect_err(|cause| copier.shell.report(cause)).is_ok()
        });
        Copier { progress: Progress::new(self.quiet), ..copier }.run(pairs).await
    }
}

#[derive(clap::Args)]
pub struct Cat {
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Cat {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        for item in shell.expand(shell.cluster(), &self.paths).await? {
            if let Some(source) = shell.tolerate(Source::open(shell.cluster(), &item).await)? {
                Sink::standard_output()?.fill(source, &Progress::default()).await?;
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Append {
    /// Local files, or - for standard input
    #[arg(required = true, value_name = "LOCAL")]
    sources: Vec<String>,
    /// The file to add to, which is created if it is missing
    destination: String,
}

impl Append {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let (client, path) = (&shell.client, &self.destination);
        let items = local_sources(shell, &self.sources).await?;
        for item in &items {
            ensure!(!item.is_dir(), IsADirectory, "{} is a directory", item.path);
        }
        // Appending the others would leave a gap that cannot be filled later.
        if shell.has_failed() {
            return Ok(());
        }
        for item in &items {
            let writer = match client.append(path).await {
                Err(Error { kind: ErrorKind::NotFound, .. }) => {
                    let options = CreateOptions { parents: false, ..CreateOptions::default() };
                    client.create(path, &options).await
                }
                opened => opened,
            };
            let source = Source::open(Store::Local, item).await?;
            Sink::cluster(writer?).fill(source, &Progress::default()).await?;
        }
        Ok(())
    }
}

async fn local_sources(shell: &Shell, patterns: &[String]) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for pattern in patterns {
        match pattern.as_str() {
            "-" => items.push(standard_input()),
            _ => items.extend(shell.expand(Store::Local, std::slice::from_ref(pattern)).await?),
        }
    }
    Ok(items)
}
