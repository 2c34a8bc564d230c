//! The configuration files of the two kinds of node. `docs/configuration.md` describes each key.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::limits::{self, MAX_LABEL_BYTES, MAX_SHARDS};
use crate::tiers::Class;
use crate::{Error, Result, ensure, error};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct NameNodeConfig {
    /// Holds the log, the checkpoints and the `pid` file.
    pub dir: PathBuf,
    pub bind: SocketAddr,
    /// The `host:port` that others dial. By default, the bound address.
    pub advertise: Option<String>,
    /// Allows `bind` to be other than loopback, although nobody is authenticated.
    pub insecure: bool,
    /// The advertised address of every NameNode, this one included. Empty for a sole NameNode.
    pub members: Vec<String>,
    /// For files whose writer names none.
    pub replication: u8,
    /// For files whose writer names none.
    #[serde(with = "size")]
    pub block_size: ByteSize,
    /// After this long without a renewal, another writer may take a file over.
    #[serde(with = "humantime_serde")]
    pub lease_soft_limit: Duration,
    /// After this long without a renewal, the NameNode closes a writer's files.
    #[serde(with = "humantime_serde")]
    pub lease_hard_limit: Duration,
    /// How long a DataNode may be silent before its blocks are repaired.
    #[serde(with = "humantime_serde")]
    pub repair_delay: Duration,
    /// The port for HTTP, on the IP address of `bind`. By default there is none.
    pub http_port: Option<u16>,
}

impl Default for NameNodeConfig {
    fn default() -> Self {
        Self {
            dir: ".".into(),
            bind: ([127, 0, 0, 1], limits::DEFAULT_PORT).into(),
            advertise: None,
            insecure: false,
            members: Vec::new(),
            replication: limits::DEFAULT_REPLICATION,
            block_size: ByteSize(limits::DEFAULT_BLOCK_BYTES),
            lease_soft_limit: Duration::from_secs(60),
            lease_hard_limit: Duration::from_secs(20 * 60),
            repair_delay: Duration::from_secs(5 * 60),
            http_port: None,
        }
    }
}

impl NameNodeConfig {
    /// Parses and checks a file that lies in `base`, against which its paths are resolved.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let mut config: Self = from_toml(text)?;
        config.dir = resolve(base, &config.dir);
        check_listener(config.bind, config.advertise.as_deref(), config.insecure)?;
        config.members.iter().try_for_each(|member| check_address("members", member))?;
        check_replication(config.replication)?;
        check_block_size(config.block_size.0)?;
        ensure!(
            Duration::from_secs(1) <= config.lease_soft_limit
                && config.lease_soft_limit <= config.lease_hard_limit,
            InvalidArgument,
            "lease_soft_limit must be between 1s and lease_hard_limit"
        );
        Ok(config)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct DataNodeConfig {
    /// Holds the node's identity and its `pid` file.
    pub dir: PathBuf,
    pub bind: SocketAddr,
    /// The `host:port` that others dial. By default, the bound address.
    pub advertise: Option<String>,
    /// Allows `bind` to be other than loopback, although nobody is authenticated.
    pub insecure: bool,
    /// The address of every NameNode.
    pub namenodes: Vec<String>,
    pub rack: String,
    /// By default, one for each core that the process may use.
    pub shards: Option<u16>,
    /// The buffers of one shard.
    #[serde(with = "size")]
    pub shard_memory: ByteSize,
    /// The budget of the memory tier, for the whole node. Zero turns it off. By default, a fifth of
    /// the memory of the machine or the cgroup.
    #[serde(with = "size::optional")]
    pub cache_memory: Option<ByteSize>,
    /// Where Hadoop's clients ask for short-circuit reads. `_PORT` stands for the node's port. By
    /// default, `domain-socket` in `dir`.
    pub domain_socket: Option<PathBuf>,
    /// The most bytes a second that repair brings to the node, or takes from it. Zero is no limit.
    #[serde(with = "size")]
    pub repair_bandwidth: ByteSize,
    /// Every replica is read and verified once in this time.
    #[serde(with = "humantime_serde")]
    pub scrub_period: Duration,
    pub devices: Vec<DeviceConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceConfig {
    /// A directory, or a raw block device.
    pub path: PathBuf,
    /// The most that the store takes. Zero, the default, is all that the disk has.
    #[serde(default, with = "size")]
    pub capacity: ByteSize,
    /// By default, what the kernel says.
    pub class: Option<Class>,
    /// The most bytes that are read and written in a second. Zero, the default, is no limit.
    #[serde(default, with = "size")]
    pub max_bandwidth: ByteSize,
    /// The most reads, writes and syncs in a second. Zero, the default, is no limit.
    #[serde(default)]
    pub max_iops: u32,
}

impl DeviceConfig {
    fn check(&self) -> Result<()> {
        ensure!(
            self.class != Some(Class::Memory),
            InvalidArgument,
            "a device must keep its blocks through a power loss, so its class cannot be \"memory\"; \
             set cache_memory to size the memory tier"
        );
        // Or else a busy device would seem to hang.
        ensure!(
            self.max_bandwidth.0 == 0 || self.max_bandwidth >= ByteSize::mib(4),
            InvalidArgument,
            "max_bandwidth must be 0 or at least 4MiB"
        );
        ensure!(
            !(1..50).contains(&self.max_iops),
            InvalidArgument,
            "max_iops must be 0 or at least 50"
        );
        Ok(())
    }
}

impl Default for DataNodeConfig {
    fn default() -> Self {
        Self {
            dir: ".".into(),
            bind: ([127, 0, 0, 1], 9866).into(),
            advertise: None,
            insecure: false,
            namenodes: vec![format!("127.0.0.1:{}", limits::DEFAULT_PORT)],
            rack: "/default-rack".into(),
            shards: None,
            shard_memory: ByteSize::mib(64),
            cache_memory: None,
            domain_socket: None,
            repair_bandwidth: ByteSize(0),
            scrub_period: Duration::from_secs(7 * 24 * 3600),
            devices: vec![DeviceConfig { path: "data".into(), ..Default::default() }],
        }
    }
}

impl DataNodeConfig {
    /// Parses and checks a file that lies in `base`, against which its paths are resolved.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let mut config: Self = from_toml(text)?;
        config.dir = resolve(base, &config.dir);
        config.domain_socket = config.domain_socket.map(|path| resolve(base, &path));
        for device in &mut config.devices {
            device.path = resolve(base, &device.path);
            device.check().map_err(|cause| cause.context(device.path.display()))?;
        }
        check_listener(config.bind, config.advertise.as_deref(), config.insecure)?;
        ensure!(!config.namenodes.is_empty(), InvalidArgument, "namenodes lists no address");
        config.namenodes.iter().try_for_each(|address| check_address("namenodes", address))?;
        check_label("rack", &config.rack)?;
        ensure!(!config.devices.is_empty(), InvalidArgument, "devices lists no device");
        ensure!(
            config.shards.is_none_or(|shards| (1..=MAX_SHARDS).contains(&shards)),
            InvalidArgument,
            "shards must be between 1 and {MAX_SHARDS}"
        );
        ensure!(
            config.shard_memory >= ByteSize::mib(8),
            InvalidArgument,
            "shard_memory must be at least 8MiB"
        );
        ensure!(
            config.repair_bandwidth.0 == 0 || config.repair_bandwidth >= ByteSize::mib(1),
            InvalidArgument,
            "repair_bandwidth must be 0 or at least 1MiB"
        );
        ensure!(
            config.scrub_period >= Duration::from_secs(1),
            InvalidArgument,
            "scrub_period must be at least 1s"
        );
        Ok(config)
    }
}

/// The text of a configuration file.
pub fn to_toml(config: &impl Serialize) -> Result<String> {
    toml::to_string(config).map_err(|cause| error!(InvalidArgument, "{cause}"))
}

pub fn check_replication(replication: u8) -> Result<()> {
    let most = limits::MAX_REPLICATION;
    ensure!(
        (1..=most).contains(&replication),
        InvalidArgument,
        "a replication of {replication} is outside 1 to {most}"
    );
    Ok(())
}

pub fn check_block_size(bytes: u64) -> Result<()> {
    let (least, most) = (limits::MIN_BLOCK_BYTES, limits::MAX_BLOCK_BYTES);
    ensure!(
        (least..=most).contains(&bytes),
        InvalidArgument,
        "a block size of {bytes} bytes is outside {} to {}",
        ByteSize(least),
        ByteSize(most)
    );
    Ok(())
}

/// Checks the name of a user, a group or a rack.
pub fn check_label(what: &str, label: &str) -> Result<()> {
    ensure!(
        (1..=MAX_LABEL_BYTES).contains(&label.len()) && !label.contains(char::is_control),
        InvalidArgument,
        "the {what} must have 1 to {MAX_LABEL_BYTES} bytes, and no control character"
    );
    Ok(())
}

/// Checks the form `host:port`.
pub fn check_address(what: &str, address: &str) -> Result<()> {
    check_label(what, address)?;
    let valid = address.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty()
            && !host.contains(['/', ' ', ','])
            && port.parse().is_ok_and(|p: u16| p > 0)
    });
    ensure!(valid, InvalidArgument, "{what}: {address:?} is not of the form host:port");
    Ok(())
}

fn check_listener(bind: SocketAddr, advertise: Option<&str>, insecure: bool) -> Result<()> {
    ensure!(
        bind.ip().is_loopback() || insecure,
        InvalidArgument,
        "bind = \"{bind}\" lets anyone on the network read and delete every file; \
         bind to 127.0.0.1, or set insecure = true on a trusted network"
    );
    ensure!(
        advertise.is_some() || !bind.ip().is_unspecified(),
        InvalidArgument,
        "others cannot dial {bind}; set advertise = \"HOST:{}\"",
        bind.port()
    );
    advertise.map_or(Ok(()), |address| check_address("advertise", address))
}

fn resolve(base: &Path, path: &Path) -> PathBuf {
    base.join(path).components().collect()
}

fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|cause| explain(text, &cause))
}

/// One line that says where the file is wrong, and suggests the key that was meant.
fn explain(text: &str, cause: &toml::de::Error) -> Error {
    let before = &text.as_bytes()[..cause.span().map_or(0, |span| span.start.min(text.len()))];
    let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
    let message = cause.message();
    // serde's wording is: unknown field `typed`, expected one of `this`, `that`
    let mut keys = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(typed) = keys.next()
        && let Some(meant) = keys.min_by_key(|key| strsim::damerau_levenshtein(typed, key))
        && strsim::damerau_levenshtein(typed, meant) <= typed.len().max(meant.len()) / 2
    {
        return error!(
            InvalidArgument,
            "line {line}: unknown key {typed:?}; did you mean {meant:?}?"
        );
    }
    error!(InvalidArgument, "line {line}: {message}")
}

/// Sizes are read with any unit, and written without rounding.
mod size {
    use super::{ByteSize, Deserialize};

    pub fn serialize<S: serde::Serializer>(size: &ByteSize, out: S) -> Result<S::Ok, S::Error> {
        let power = (size.0.trailing_zeros() % 64 / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        out.collect_str(&format_args!("{}{unit}", size.0 >> (10 * power)))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
        ByteSize::deserialize(input)
    }

    pub mod optional {
        use serde::{Deserializer, Serializer};

        use super::ByteSize;

        pub fn serialize<S: Serializer>(it: &Option<ByteSize>, out: S) -> Result<S::Ok, S::Error> {
            match it {
                Some(size) => super::serialize(size, out),
                None => out.serialize_none(),
            }
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(it: D) -> Result<Option<ByteSize>, D::Error> {
            super::deserialize(it).map(Some)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        DataNodeConfig::parse(text, Path::new("/etc")).unwrap_err().message
    }

    #[test]
    fn a_written_file_reads_back() {
        let mut data = DataNodeConfig { dir: "/node".into(), ..Default::default() };
        assert!(!to_toml(&data).unwrap().contains("cache_memory"));
        data.cache_memory = Some(ByteSize::mib(300));
        data.devices[0] = DeviceConfig {
            path: "/disk".into(),
            capacity: ByteSize(1_234_567_891),
            class: Some(Class::Archive),
            max_bandwidth: ByteSize::mb(200),
            max_iops: 500,
        };
        assert_eq!(DataNodeConfig::parse(&to_toml(&data).unwrap(), Path::new("/")), Ok(data));
        let name = NameNodeConfig { dir: "/node".into(), ..Default::default() };
        assert_eq!(NameNodeConfig::parse(&to_toml(&name).unwrap(), Path::new("/")), Ok(name));
    }

    #[test]
    fn a_file_from_a_windows_editor_is_read() {
        let text = "\u{feff}rack = 'r1'\r\nshard_memory = \"1 GiB\"\r\n";
        let config = DataNodeConfig::parse(text, Path::new("/etc")).unwrap();
        assert_eq!((config.rack.as_str(), config.shard_memory.0), ("r1", 1 << 30));
        assert_eq!(config.devices[0].path, Path::new("/etc/data"));
    }

    #[test]
    fn mistakes_name_their_cure() {
        assert_eq!(
            refusal("\nshrads = 2"),
            "line 2: unknown key \"shrads\"; did you mean \"shards\"?"
        );
        assert!(refusal("[[devices]]\npth = 'x'").contains("did you mean \"path\""));
        let device = |line| refusal(&format!("[[devices]]\npath = 'x'\n{line}"));
        assert!(device("class = 'tape'").contains("`hdd`"));
        assert!(device("class = 'memory'").contains("cache_memory"));
        assert!(device("max_bandwidth = 200").starts_with("/etc/x: max_bandwidth"));
        assert!(device("max_iops = 1").contains("at least 50"));
        assert!(refusal("zzzzzzzz = 1").contains("expected one of"));
        assert!(refusal("bind = '0.0.0.0:1'").contains("insecure = true"));
        assert!(refusal("bind = '0.0.0.0:1'\ninsecure = true").contains("advertise"));
        assert!(refusal("namenodes = ['host']").contains("host:port"));
    }
}
