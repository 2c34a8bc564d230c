//! `ringfs cache` and `ringfs uncache`.

mod pool;
mod wait;

use std::time::Duration;

use ringfs_client::{DirectiveEntry, DirectiveFilter, DirectiveOptions, Expiry, Obstacle};
use ringfs_core::{Result, ensure, error, path};
use ringfs_rpc::cache::{DEFAULT_POOL, FOREVER_MS};

use crate::admin::{Style, count};
use crate::files::Shell;
use crate::text::{size, time};

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true)]
#[command(override_usage = "ringfs cache [OPTIONS] <PATH>...\n       ringfs cache <COMMAND>")]
pub struct Cache {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    directives: Option<Directives>,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args)]
struct Directives {
    /// Files, or directories for the files directly in them, now and later
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// Also cache each directory that is below them now
    #[arg(short, long)]
    recursive: bool,
    /// The pool that is charged
    #[arg(long, default_value = DEFAULT_POOL)]
    pool: String,
    /// On how many DataNodes to keep each block [default: the pool's]
    #[arg(long, visible_alias = "replication", value_name = "COUNT")]
    replicas: Option<u32>,
    /// For how long, such as 90m, 7d or never [default: the pool's longest]
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    ttl: Option<u64>,
    /// Go past the pool's limit; only what fits is cached
    #[arg(long)]
    force: bool,
    /// Return when all is in memory
    #[arg(short, long)]
    wait: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the directives, and how much of each is cached
    #[command(visible_aliases = ["ls", "status"])]
    List {
        /// Only those at or below this path
        path: Option<String>,
        /// Only those of this pool
        #[arg(long)]
        pool: Option<String>,
    },
    /// List, add, change and remove pools
    #[command(subcommand)]
    Pool(pool::Command),
}

#[derive(clap::Args)]
pub struct Uncache {
    /// The paths whose directives go
    #[arg(required_unless_present = "id", value_name = "PATH")]
    paths: Vec<String>,
    /// Also the directives below them
    #[arg(short, long)]
    recursive: bool,
    /// Only those of this pool
    #[arg(long)]
    pool: Option<String>,
    /// The directive with this id
    #[arg(long, conflicts_with_all = ["paths", "recursive", "pool"])]
    id: Option<u64>,
    #[command(flatten)]
    style: Style,
}

impl Cache {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        match (self.command, self.directives) {
            (Some(Command::Pool(command)), None) => command.run(shell, self.style).await,
            (Some(Command::List { path, pool }), None) => {
                let entries = below(shell, path.as_deref().unwrap_or("/"), pool).await?;
                print(shell, self.style, &entries)
            }
            (None, Some(directives)) => directives.cache(shell, self.style).await,
            _ => Err(error!(
                InvalidArgument,
                "the paths and options of `list` and `pool` go after them"
            )),
        }
    }
}

impl Directives {
    async fn cache(&self, shell: &Shell, style: Style) -> Result<()> {
        let (mut paths, mut ids) = (Vec::from_iter(self.paths.iter().rev().cloned()), Vec::new());
        while let Some(path) = paths.pop() {
            match self.direct(shell, &path, &mut paths).await {
                Ok(id) => ids.push(id),
                Err(cause) if self.paths.len() == 1 && !self.recursive => return Err(cause),
                Err(cause) => shell.report(&cause),
            }
        }
        if ids.is_empty() {
            return Ok(());
        }
        ids.sort_unstable();
        print(shell, style, &wait::until(shell, &self.pool, &ids, self.wait).await?)
    }

    /// Gives a path a directive, or changes the one that it has in the pool.
    async fn direct(&self, shell: &Shell, path: &str, rest: &mut Vec<String>) -> Result<u64> {
        let client = &shell.client;
        if client.stat(path).await?.attributes.is_dir && self.recursive {
            let inner = client.list(path).await?.into_iter().filter(|it| it.attributes.is_dir);
            rest.extend(inner.rev().map(|entry| path::join(path, &entry.name)));
        }
        let pool = Some(self.pool.clone());
        let filter = DirectiveFilter { id: None, path: Some(path.into()), pool: pool.clone() };
        let (replicas, expiry, force) = (self.replicas, self.ttl.map(Expiry::AfterMs), self.force);
        let options = DirectiveOptions { path: None, pool, replicas, expiry, force };
        match client.directives(filter).await?.pop() {
            Some(old) if !old.has_expired => {
                client.modify_directive(old.id, options).await.map(|()| old.id)
            }
            expired => {
                let id = client.cache(path, options).await?;
                if let Some(old) = expired {
                    client.remove_directive(old.id).await?;
                }
                Ok(id)
            }
        }
    }
}

impl Uncache {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let mut entries = Vec::new();
        if let id @ Some(_) = self.id {
            entries =
                shell.client.directives(DirectiveFilter { id, path: None, pool: None }).await?;
            ensure!(!entries.is_empty(), PermissionDenied, "you may not read the directive's pool");
        }
        for path in &self.paths {
            let pool = self.pool.clone();
            let found = if self.recursive {
                below(shell, path, pool).await?
            } else {
                let filter = DirectiveFilter { id: None, path: Some(path.clone()), pool };
                shell.client.directives(filter).await?
            };
            if found.is_empty() {
                shell.report(&error!(NotFound, "{path} has no directive; see `ringfs cache list`"));
            }
            entries.extend(found);
        }
        entries.sort_by_key(|entry| entry.id);
        entries.dedup_by_key(|entry| entry.id);
        let remove =
            async |it: DirectiveEntry| shell.client.remove_directive(it.id).await.map(|()| it);
        let print = |entry: DirectiveEntry| {
            let words = format!("{}: removed directive {}", entry.directive.path, entry.id);
            self.style.print(shell, &entry, &words)
        };
        shell.for_each(entries, remove, print).await
    }
}

/// The directives of a path, and of those below it.
async fn below(shell: &Shell, top: &str, pool: Option<String>) -> Result<Vec<DirectiveEntry>> {
    path::check(top)?;
    let mut entries =
        shell.client.directives(DirectiveFilter { id: None, path: None, pool }).await?;
    entries.retain(|entry| {
        let mut names = path::names(&entry.directive.path);
        path::names(top).all(|name| names.next() == Some(name))
    });
    Ok(entries)
}

fn print(shell: &Shell, style: Style, entries: &[DirectiveEntry]) -> Result<()> {
    if style.json {
        return entries.iter().try_for_each(|entry| shell.out.json(entry));
    }
    let row = |entry: &DirectiveEntry| {
        let DirectiveEntry { id, directive, usage, .. } = entry;
        [
            id.to_string(),
            directive.pool.clone(),
            directive.replicas.to_string(),
            directive.expires_ms.map_or("never".into(), time),
            format!("{}/{}", usage.files_cached, usage.files_needed),
            size(usage.bytes_cached, true),
            size(usage.bytes_needed, true),
            state(entry),
            directive.path.clone(),
        ]
    };
    let header =
        ["Id", "Pool", "Replicas", "Expires", "Files", "Cached", "Needed", "State", "Path"];
    shell.out.headed_table(header, entries.iter().map(row))
}

fn state(entry: &DirectiveEntry) -> String {
    match entry.obstacle {
        _ if entry.has_expired => "expired",
        _ if entry.is_counted && entry.usage.files_needed == 0 => "no files",
        _ if entry.is_cached() => "cached",
        None => "loading",
        Some(Obstacle::PoolLimit) => "past the pool's limit",
        Some(Obstacle::NoMemory) => "out of memory",
        Some(Obstacle::TooFewNodes) => {
            return format!("needs {}", count(entry.directive.replicas.into(), "DataNode"));
        }
        Some(Obstacle::Unreadable) => "a block is missing",
        Some(Obstacle::LoadFailed) => "a load failed",
    }
    .into()
}

/// In milliseconds.
fn parse_lifetime(text: &str) -> Result<u64> {
    let millis = |span: Duration| span.as_millis().try_into().unwrap_or(FOREVER_MS);
    match text {
        "never" => Ok(FOREVER_MS),
        _ => (humantime::parse_duration(text).map(millis))
            .map_err(|_| error!(InvalidArgument, "write a duration like 90m or 7d, or never")),
    }
}
