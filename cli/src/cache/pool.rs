//! `ringfs cache pool`.

use std::time::Duration;

use ringfs_client::{PoolEntry, PoolOptions};
use ringfs_core::{Result, error};
use ringfs_rpc::cache::UNLIMITED;

use super::parse_lifetime;
use crate::admin::Style;
use crate::files::Shell;
use crate::text::{parse_size, size};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the pools, and what they hold
    #[command(visible_alias = "ls")]
    List,
    /// Make a pool
    Add(Settings),
    /// Change a pool
    Set(Settings),
    /// Remove a pool and its directives
    #[command(visible_alias = "rm")]
    Remove { name: String },
}

#[derive(clap::Args)]
pub struct Settings {
    name: String,
    /// [a new pool's: you]
    #[arg(long)]
    owner: Option<String>,
    /// [a new pool's: your first]
    #[arg(long)]
    group: Option<String>,
    /// Who may see its directives (r) and change them (w), in octal [a new pool's: 755]
    #[arg(long, value_parser = parse_mode)]
    mode: Option<u16>,
    /// The most that its memory replicas take, such as 20GiB [a new pool's: unlimited]
    #[arg(long, value_name = "SIZE", value_parser = parse_limit)]
    limit: Option<u64>,
    /// The longest lifetime of a directive, such as 7d [a new pool's: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    max_ttl: Option<u64>,
    /// For the directives that name no count [a new pool's: 1]
    #[arg(long, visible_alias = "replication", value_name = "COUNT")]
    replicas: Option<u32>,
}

impl Settings {
    fn options(&self) -> PoolOptions {
        PoolOptions {
            owner: self.owner.clone(),
            group: self.group.clone(),
            mode: self.mode,
            limit_bytes: self.limit,
            max_lifetime_ms: self.max_ttl,
            replicas: self.replicas,
        }
    }
}

impl Command {
    pub async fn run(self, shell: &Shell, style: Style) -> Result<()> {
        let client = &shell.client;
        match &self {
            Self::List => {}
            Self::Add(it) => client.add_pool(&it.name, it.options()).await?,
            Self::Set(it) => client.modify_pool(&it.name, it.options()).await?,
            Self::Remove { name } => {
                client.remove_pool(name).await?;
                let value = serde_json::json!({ "name": name });
                return style.print(shell, &value, &format!("removed pool {name}"));
            }
        }
        let mut pools = client.pools().await?;
        if let Self::Add(it) | Self::Set(it) = &self {
            pools.retain(|pool| pool.name == it.name);
        }
        if style.json {
            return pools.iter().try_for_each(|pool| shell.out.json(pool));
        }
        let header =
            ["Pool", "Owner", "Group", "Mode", "Replicas", "Max TTL", "Cached", "Needed", "Limit"];
        shell.out.headed_table(header, pools.into_iter().map(row))
    }
}

fn row(PoolEntry { name, pool, usage }: PoolEntry) -> [String; 9] {
    let Some(pool) = pool else {
        return std::array::from_fn(|column| if column == 0 { name.clone() } else { "-".into() });
    };
    let span = |ms| humantime::format_duration(Duration::from_millis(ms)).to_string();
    [
        name,
        pool.owner,
        pool.group,
        format!("{:03o}", pool.mode),
        pool.replicas.to_string(),
        pool.max_lifetime_ms.map_or("never".into(), span),
        size(usage.bytes_cached, true),
        size(usage.bytes_needed, true),
        pool.limit_bytes.map_or("unlimited".into(), |bytes| size(bytes, true)),
    ]
}

fn parse_mode(text: &str) -> Result<u16> {
    u16::from_str_radix(text, 8).map_err(|_| error!(InvalidArgument, "write a mode like 775"))
}

fn parse_limit(text: &str) -> Result<u64> {
    if text == "unlimited" { Ok(UNLIMITED) } else { parse_size(text) }
}
