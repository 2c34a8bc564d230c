//! The folders, ports and configuration files of a local cluster.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use ringfs_core::config::{DataNodeConfig, NameNodeConfig, to_toml};
use ringfs_core::{ClusterId, Result, ensure, error};
use ringfs_server::folder::{At, replace};
use socket2::{Domain, Socket, Type};

use super::{Node, Options, process};
use crate::failure::Context;
use crate::node::{Config, load, parse_cluster_id, read_config};

const CONFIG_FILE: &str = "ringfs.toml";
/// Holds the id of a new cluster until all its NameNodes have it, so that a creation that was
/// cut short can finish, while a NameNode that lost its data is never created again.
const CREATING_FILE: &str = "creating";

/// Holds the cluster's folder and its ports until it is dropped.
pub struct Layout {
    root: PathBuf,
    lock: File,
    ports: BTreeMap<Node, Port>,
}

/// A socket that is bound and does not listen. It keeps the kernel from giving the port away
/// while its node is down, and lets the node bind it, since both set `SO_REUSEADDR`.
struct Port {
    _socket: Socket,
    bind: SocketAddr,
    address: String,
}

impl Port {
    fn reserve(bind: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(bind), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&bind.into())?;
        let bind = socket.local_addr()?.as_socket().expect("the socket is of the Internet");
        Ok(Self { _socket: socket, bind, address: bind.to_string() })
    }

    /// The port that a node had before if it is free, and otherwise any.
    fn reserve_again(before: Option<SocketAddr>) -> Result<Self> {
        let any = SocketAddr::new(before.map_or(Ipv4Addr::LOCALHOST.into(), |bind| bind.ip()), 0);
        let port = Self::reserve(before.unwrap_or(any)).or_else(|_| Self::reserve(any));
        port.context(format_args!("cannot find a free port on {}", any.ip()))
    }

    fn reserve_exactly(port: usize) -> Result<Self> {
        let port = u16::try_from(port)
            .map_err(|_| error!(InvalidArgument, "there is no port {port}; lower --port"))?;
        Self::reserve((Ipv4Addr::LOCALHOST, port).into()).map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => error!(
                Busy,
                "port {port} is in use; stop the program that has it, or choose another with --port"
            ),
            _ => error!(Io, "cannot listen on port {port}: {cause}; choose another with --port"),
        })
    }
}

impl Layout {
    pub fn open(options: &Options) -> Result<Self> {
        let root = std::path::absolute(&options.dir).context("the cluster's folder")?;
        let lock = lock(&root)?;
        let mut layout = Self { root, lock, ports: BTreeMap::new() };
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
        layout.reserve_ports(options.port, namenodes, datanodes)?;
        if is_new {
            replace(&creating, ClusterId(fastrand::u64(..)).to_string().as_bytes())?;
        }
        layout.configure_namenodes()?;
        if creating.exists() {
            layout.create_cluster(&options.binary, &creating)?;
        }
        layout.configure_datanodes(options.shards)?;
        Ok(layout)
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.ports.keys().copied()
    }

    pub fn address(&self, node: Node) -> &str {
        &self.ports[&node].address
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

    fn reserve_ports(&mut self, first: u16, namenodes: usize, datanodes: usize) -> Result<()> {
        for node in (1..=namenodes).map(Node::Name) {
            let port = match first {
                0 => Port::reserve_again(self.stored::<NameNodeConfig>(node)?.map(|c| c.bind)),
                _ => Port::reserve_exactly(usize::from(first) + self.ports.len()),
            };
            self.ports.insert(node, port?);
        }
        for node in (1..=datanodes).map(Node::Data) {
            let before = self.stored::<DataNodeConfig>(node)?.map(|config| config.bind);
            let before = before.filter(|bind| self.ports.values().all(|port| port.bind != *bind));
            self.ports.insert(node, Port::reserve_again(before)?);
        }
        Ok(())
    }

    fn configure_namenodes(&self) -> Result<()> {
        let members = Some(self.namenodes()).filter(|members| members.len() > 1);
        self.ports.range(..Node::Data(0)).try_for_each(|(&node, port)| {
            self.configure(node, |config: &mut NameNodeConfig| {
                config.bind = port.bind;
                config.members = members.clone().unwrap_or_default();
            })
        })
    }

    fn configure_datanodes(&self, shards: Option<u16>) -> Result<()> {
        self.ports.range(Node::Data(0)..).try_for_each(|(&node, port)| {
            self.configure(node, |config: &mut DataNodeConfig| {
                config.bind = port.bind;
                config.namenodes = self.namenodes();
                config.shards = shards.or(config.shards);
            })
        })
    }

    fn create_cluster(&self, binary: &Path, creating: &Path) -> Result<()> {
        let text = fs::read_to_string(creating).at(creating)?;
        let cluster = parse_cluster_id(&text).at(creating)?;
        for (&node, _) in self.ports.range(..Node::Data(0)) {
            let config = self.config_path(node);
            if !ringfs_control::is_initialized(&load(&config)?) {
                process::init(binary, node, &config, cluster)?;
            }
        }
        fs::remove_file(creating).and_then(|()| self.lock.sync_all()).at(creating)
    }

    /// A node's configuration, with its paths as written, so that the folder can be moved.
    fn stored<C: Config>(&self, node: Node) -> Result<Option<C>> {
        let path = self.config_path(node);
        path.exists().then(|| read_config(&path, Path::new(""))).transpose()
    }

    /// Keeps the user's settings, and leaves a file alone that needs no change.
    fn configure<C: Config>(&self, node: Node, change: impl FnOnce(&mut C)) -> Result<()> {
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
