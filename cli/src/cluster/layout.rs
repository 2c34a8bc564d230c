//! The folders, ports and configuration files of a local cluster.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use ringfs_core::config::{DataNodeConfig, NameNodeConfig, to_toml};
use ringfs_core::limits::DEFAULT_PORT;
use ringfs_core::{Result, ensure, error};
use ringfs_server::folder::{At, replace};

use super::port::Port;
use super::{Node, Options, Party, process};
use crate::failure::Context;
use crate::node::{Config, load, read_config};

const PRIVATE_HTTP_PORT: u16 = 9870;
const CONFIG_FILE: &str = "ringfs.toml";
/// Exists until the first NameNode has run `--init`, so that a creation that was cut short can
/// finish, while a cluster that lost its data is never created again.
const CREATING_FILE: &str = "creating";

/// Holds the cluster's folder and its ports until it is dropped.
pub struct Layout {
    root: PathBuf,
    lock: File,
    ports: BTreeMap<Node, Port>,
    http_ports: BTreeMap<Node, Port>,
}

impl Layout {
    pub fn open(options: &Options) -> Result<Self> {
        let root = std::path::absolute(&options.dir).context("the cluster's folder")?;
        let lock = lock(&root)?;
        let mut layout = Self { root, lock, ports: BTreeMap::new(), http_ports: BTreeMap::new() };
        let (had_names, had_data) = (layout.count(Node::Name)?, layout.count(Node::Data)?);
        let creating = layout.root.join(CREATING_FILE);
        let is_new = had_names + had_data == 0;
        let namenodes = options.namenodes.unwrap_or(had_names.max(1));
        let datanodes = options.datanodes.unwrap_or(had_data.max(1));
        let root = layout.root.display();
        ensure!(namenodes > 0, InvalidArgument, "a cluster needs a NameNode");
        ensure!(
            had_names > 0 || is_new,
            InvalidArgument,
            "{root} has DataNodes but no NameNode; restore namenode-1, or choose another --dir"
        );
        ensure!(
            namenodes == had_names || is_new || (namenodes > had_names && creating.exists()),
            InvalidArgument,
            "the cluster in {root} was made with --namenodes {had_names}; \
             leave that option out, or choose another --dir"
        );
        ensure!(
            datanodes >= had_data,
            InvalidArgument,
            "the cluster in {root} keeps its data on {had_data} DataNodes; \
             leave --datanodes out, or choose another --dir"
        );
        for node in (1..=namenodes).map(Node::Name).chain((1..=datanodes).map(Node::Data)) {
            layout.reserve_ports(node, options)?;
        }
        if is_new {
            replace(&creating, b"")?;
        }
        (1..=namenodes).try_for_each(|number| layout.configure_namenode(Node::Name(number)))?;
        if creating.exists() {
            layout.create_cluster(&options.binary, &creating)?;
        }
        for node in (1..=datanodes).map(Node::Data) {
            layout.configure_datanode(node, options)?;
        }
        Ok(layout)
    }

    /// Makes the folder of one more node, with the settings of the first of its kind.
    pub fn add(&mut self, kind: fn(usize) -> Node, options: &Options) -> Result<Node> {
        let node = kind(self.count(kind)? + 1);
        ensure!(node <= kind(u8::MAX.into()), InvalidArgument, "there is no room for {node}");
        let model = self.nodes().find(|other| other.command() == node.command());
        self.reserve_ports(node, options)?;
        if let Some(model) = model.map(|model| self.config_path(model)) {
            fs::create_dir_all(self.dir(node)).at(&self.dir(node))?;
            fs::copy(&model, self.config_path(node)).at(&model)?;
        }
        match node {
            Node::Name(_) => self.configure_namenode(node)?,
            Node::Data(_) => self.configure_datanode(node, options)?,
        }
        Ok(node)
    }

    /// Releases a node's ports. Its folder stays, so that its number is not used again.
    pub fn forget(&mut self, node: Node) {
        self.ports.remove(&node);
        self.http_ports.remove(&node);
    }

    /// Empties a node's folder but for its configuration.
    pub fn wipe(&self, node: Node) -> Result<()> {
        let dir = self.dir(node);
        for entry in fs::read_dir(&dir).at(&dir)? {
            let path = entry.at(&dir)?.path();
            if path.is_dir() {
                fs::remove_dir_all(&path).at(&path)?;
            } else if !path.ends_with(CONFIG_FILE) {
                fs::remove_file(&path).at(&path)?;
            }
        }
        Ok(())
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.ports.keys().copied()
    }

    pub fn address(&self, node: Node) -> &str {
        &self.ports[&node].address
    }

    pub fn http_address(&self, node: Node) -> Option<&str> {
        self.http_ports.get(&node).map(|port| port.address.as_str())
    }

    pub fn namenodes(&self) -> Vec<String> {
        self.ports.range(..Node::Data(0)).map(|(_, port)| port.address.clone()).collect()
    }

    pub fn dir(&self, node: Node) -> PathBuf {
        self.root.join(node.to_string())
    }

    pub fn config_path(&self, node: Node) -> PathBuf {
        self.dir(node).join(CONFIG_FILE)
    }

    /// The highest number among the folders of one kind of node.
    fn count(&self, kind: fn(usize) -> Node) -> Result<usize> {
        let prefix = format!("{}-", kind(0).command());
        let number = |entry: fs::DirEntry| -> Option<u8> {
            entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok()
        };
        let entries = fs::read_dir(&self.root).at(&self.root)?;
        Ok(entries.flatten().filter_map(number).max().map_or(0, usize::from))
    }

    fn reserve_ports(&mut self, node: Node, options: &Options) -> Result<()> {
        let (before, http_before) = match node {
            Node::Name(_) => {
                let config = self.stored::<NameNodeConfig>(node)?;
                let http =
                    config.as_ref().and_then(|it| Some((it.bind.ip(), it.http_port?).into()));
                (config.map(|config| config.bind), http)
            }
            Node::Data(_) => (self.stored::<DataNodeConfig>(node)?.map(|it| it.bind), None),
        };
        let reserve = |first: u16, option, before: Option<SocketAddr>, private| match node {
            _ if options.network.is_some() => Ok(Port::private(Party::Node(node).ip(), private)),
            Node::Name(number) if first > 0 => {
                Port::reserve_exactly(usize::from(first) + number - 1, option)
            }
            _ => Port::reserve_again(before.filter(|&bind| !self.holds(bind))),
        };
        let port = reserve(options.port, "--port", before, DEFAULT_PORT)?;
        let http = options.http_port.filter(|_| matches!(node, Node::Name(_)));
        let http = http.map(|first| reserve(first, "--http-port", http_before, PRIVATE_HTTP_PORT));
        let http = http.transpose()?;
        self.ensure_unused(&port)?;
        self.ports.insert(node, port);
        if let Some(http) = http {
            self.ensure_unused(&http)?;
            self.http_ports.insert(node, http);
        }
        Ok(())
    }

    fn ensure_unused(&self, port: &Port) -> Result<()> {
        ensure!(
            !self.holds(port.bind),
            InvalidArgument,
            "port {} is wanted twice; move --port and --http-port apart",
            port.bind.port()
        );
        Ok(())
    }

    fn holds(&self, bind: SocketAddr) -> bool {
        self.ports.values().chain(self.http_ports.values()).any(|port| port.bind == bind)
    }

    fn configure_namenode(&self, node: Node) -> Result<()> {
        let members = Some(self.namenodes()).filter(|members| members.len() > 1);
        let http_port = self.http_ports.get(&node).map(|port| port.bind.port());
        self.configure(node, |config: &mut NameNodeConfig| {
            config.bind = self.ports[&node].bind;
            config.insecure |= self.ports[&node].is_private();
            config.members = members.unwrap_or_default();
            config.http_port = http_port.or(config.http_port);
        })
    }

    fn configure_datanode(&self, node: Node, options: &Options) -> Result<()> {
        self.configure(node, |config: &mut DataNodeConfig| {
            config.bind = self.ports[&node].bind;
            config.insecure |= self.ports[&node].is_private();
            config.namenodes = self.namenodes();
            config.shards = options.shards.or(config.shards);
            config.cache_memory = options.cache_memory.map(ByteSize).or(config.cache_memory);
        })
    }

    fn create_cluster(&self, binary: &Path, creating: &Path) -> Result<()> {
        let config = self.config_path(Node::Name(1));
        if !ringfs_control::is_initialized(&load(&config)?) {
            process::init(binary, Node::Name(1), &config)?;
        }
        fs::remove_file(creating).and_then(|()| self.lock.sync_all()).at(creating)
    }

    /// A node's configuration, with its paths as written, so that the folder can be moved.
    fn stored<C: Config>(&self, node: Node) -> Result<Option<C>> {
        let path = self.config_path(node);
        path.exists().then(|| read_config(&path, Path::new(""))).transpose()
    }

    /// Keeps the user's settings, and leaves a file alone that needs no change.
    pub fn configure<C: Config>(&self, node: Node, change: impl FnOnce(&mut C)) -> Result<()> {
        let stored = self.stored::<C>(node)?;
        let mut config = stored.clone().unwrap_or_default();
        change(&mut config);
        if stored.as_ref() == Some(&config) {
            return Ok(());
        }
        let dir = self.dir(node);
        fs::create_dir_all(&dir).and_then(|()| self.lock.sync_all()).at(&dir)?;
        replace(&self.config_path(node), to_toml(&config)?.as_bytes())
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is spawning shares the descriptor.
        let _ = self.lock.unlock();
    }
}

fn lock(root: &Path) -> Result<File> {
    let dir = fs::create_dir_all(root).and_then(|()| File::open(root));
    let root = root.display();
    let dir =
        dir.map_err(|cause| error!(Io, "cannot use {root}: {cause}; choose another --dir"))?;
    match dir.try_lock() {
        Ok(()) => Ok(dir),
        Err(TryLockError::WouldBlock) => Err(error!(
            Busy,
            "the cluster in {root} is running already; stop it, or choose another --dir"
        )),
        Err(TryLockError::Error(cause)) => Err(cause).context(root),
    }
}
