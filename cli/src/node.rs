//! `ringfs namenode` and `ringfs datanode`.

use std::io::Read;
use std::path::{Path, PathBuf};

use ringfs_core::config::{DataNodeConfig, NameNodeConfig};
use ringfs_core::limits::MIB;
use ringfs_core::{ClusterId, Result, ensure, error};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure::Context;

pub const LOG_VARIABLE: &str = "RINGFS_LOG";
const MAX_CONFIG_BYTES: usize = MIB;

#[derive(clap::Args)]
pub struct NameNode {
    /// The node's TOML file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Create a new, empty cluster, and exit. Run it on one NameNode only
    #[arg(long)]
    init: bool,
    /// Fill the node's empty folder from a file of `admin backup`, and exit
    #[arg(long, value_name = "FILE", conflicts_with = "init")]
    restore: Option<PathBuf>,
}

impl NameNode {
    pub fn run(self) -> Result<()> {
        let config: NameNodeConfig = load(&self.config)?;
        start_logging(LevelFilter::INFO)?;
        if let Some(file) = &self.restore {
            return crate::admin::restore(&config, file);
        }
        if !self.init {
            crate::http::start(&config)?;
            return ringfs_control::run(config);
        }
        let cluster = ClusterId(fastrand::u64(..));
        ringfs_control::init(&config, cluster)?;
        match config.members.len() {
            0 | 1 => crate::output::announce(format_args!("created cluster {cluster}")),
            count => crate::output::announce(format_args!(
                "cluster {cluster} is created when all {count} members run; start the others with \
                 empty folders, and without --init"
            )),
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct DataNode {
    /// The node's TOML file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

impl DataNode {
    pub fn run(self) -> Result<()> {
        let config: DataNodeConfig = load(&self.config)?;
        start_logging(LevelFilter::INFO)?;
        ringfs_dataplane::run(config)
    }
}

/// The configuration of either kind of node.
pub trait Config: Clone + Default + PartialEq + serde::Serialize {
    const PARSE: fn(&str, &Path) -> Result<Self>;
}

impl Config for NameNodeConfig {
    const PARSE: fn(&str, &Path) -> Result<Self> = Self::parse;
}

impl Config for DataNodeConfig {
    const PARSE: fn(&str, &Path) -> Result<Self> = Self::parse;
}

/// Reads a configuration whose relative paths start at its own folder.
pub fn load<C: Config>(path: &Path) -> Result<C> {
    let absolute = std::path::absolute(path).context(path.display())?;
    read_config(path, absolute.parent().unwrap_or(&absolute))
}

pub fn read_config<C: Config>(path: &Path, base: &Path) -> Result<C> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_CONFIG_BYTES as u64).read_to_end(&mut bytes)?;
        ensure!(bytes.len() < MAX_CONFIG_BYTES, InvalidArgument, "too large for a configuration");
        let text = String::from_utf8(bytes)
            .map_err(|_| error!(InvalidArgument, "not UTF-8 text; save it as UTF-8"))?;
        C::PARSE(&text, base)
    };
    read().context(path.display())
}

/// Logs to standard error, as `RINGFS_LOG` says or else from `level` up.
pub fn start_logging(level: LevelFilter) -> Result<()> {
    let filter = match std::env::var(LOG_VARIABLE) {
        Ok(text) if !text.is_empty() => text
            .parse()
            .map_err(|cause| error!(InvalidArgument, "{LOG_VARIABLE}={text}: {cause}"))?,
        _ => Targets::new().with_target("ringfs", level).with_default(LevelFilter::ERROR),
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
    Ok(())
}
