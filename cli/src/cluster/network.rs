//! A private network for a local cluster, whose links can be cut.
//!
//! Each node has a network namespace, joined to the caller's by a veth pair and a bridge. A cut
//! gives the sender a wrong hardware address for the receiver, so that its packets vanish and it
//! sees no error. The machine's own network is never touched.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ringfs_core::{Error, Result, ensure, error};
use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::{Node, on_own_thread};

/// The name of each party's interface. That of the clients is the bridge.
const INTERFACE: &str = "ring0";
const NOBODY: &str = "02:ff:00:00:00:00";

/// One end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// The thread that made the network, and the threads and programs that it has started since.
    Clients,
    Node(Node),
}

impl Party {
    pub(super) fn ip(self) -> Ipv4Addr {
        let (kind, number) = match self {
            Self::Clients => (0, 1),
            Self::Node(Node::Name(number)) => (1, number),
            Self::Node(Node::Data(number)) => (2, number),
        };
        Ipv4Addr::new(10, 77, kind, u8::try_from(number).expect("a node's number is a byte"))
    }

    fn mac(self) -> String {
        let [_, _, kind, number] = self.ip().octets();
        format!("02:00:00:00:{kind:02x}:{number:02x}")
    }

    fn configure_interface(self) -> String {
        let (mac, ip) = (self.mac(), self.ip());
        format!("link set {INTERFACE} address {mac} up\naddress add {ip}/16 dev {INTERFACE}")
    }
}

impl From<Node> for Party {
    fn from(node: Node) -> Self {
        Self::Node(node)
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clients => f.write_str("clients"),
            Self::Node(node) => node.fmt(f),
        }
    }
}

/// A network for [`Options::network`](super::Options::network), which serves one cluster at a
/// time. Clones share it.
#[derive(Clone, Debug)]
pub struct Network(Arc<Mutex<Links>>);

#[derive(Debug)]
struct Links {
    namespaces: BTreeMap<Party, Namespace>,
    /// Senders, and whom they cannot reach.
    cuts: BTreeSet<(Party, Party)>,
}

impl Network {
    /// Makes a network, and moves this thread into it as [`leave_host_network`] does.
    pub fn create() -> Result<Self> {
        leave_host_network()?;
        let own = Namespace::current()?;
        let interface = Party::Clients.configure_interface();
        own.ip(&format!("link add {INTERFACE} type bridge\n{interface}")).map_err(with_cure)?;
        let namespaces = [(Party::Clients, own)].into();
        Ok(Self(Arc::new(Mutex::new(Links { namespaces, cuts: BTreeSet::new() }))))
    }

    /// Drops the packets between two parties.
    pub fn cut(&self, one: impl Into<Party>, other: impl Into<Party>) -> Result<()> {
        self.part(&[one.into()], &[other.into()])
    }

    /// Drops the packets from one party to another, and lets those in the other direction pass.
    pub fn cut_one_way(&self, from: impl Into<Party>, to: impl Into<Party>) -> Result<()> {
        self.links().cut(&[(from.into(), to.into())])
    }

    /// Cuts each link between two groups, beginning with what the first one sends.
    pub fn part<P: Copy + Into<Party>>(&self, some: &[P], others: &[P]) -> Result<()> {
        let mut pairs = Vec::new();
        for (senders, receivers) in [(some, others), (others, some)] {
            for &from in senders {
                pairs.extend(receivers.iter().map(|&to| (from.into(), to.into())));
            }
        }
        self.links().cut(&pairs)
    }

    /// Cuts a party off from all others, beginning with what it sends.
    pub fn isolate(&self, party: impl Into<Party>) -> Result<()> {
        let party = party.into();
        let others =
            self.links().namespaces.keys().copied().filter(|&it| it != party).collect::<Vec<_>>();
        self.part(&[party], &others)
    }

    /// Mends every cut.
    pub fn heal(&self) -> Result<()> {
        let mut links = self.links();
        let cuts = Vec::from_iter(std::mem::take(&mut links.cuts));
        links.direct(&cuts, Party::mac)
    }

    /// The namespace of a node, which is made and plugged in when it is first needed.
    pub(super) fn namespace(&self, node: Node) -> Result<Namespace> {
        let (party, mut links) = (Party::Node(node), self.links());
        if let Some(namespace) = links.namespaces.get(&party) {
            return Ok(namespace.clone());
        }
        let namespace = on_own_thread(|| leave_host_network().and_then(|()| Namespace::current()))?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.0.as_raw_fd());
        links.namespaces[&Party::Clients].ip(&format!(
            "link add {node} type veth peer name {INTERFACE} netns {path}\n\
             link set {node} master {INTERFACE} up"
        ))?;
        namespace.ip(&party.configure_interface())?;
        links.namespaces.insert(party, namespace.clone());
        Ok(namespace)
    }

    fn links(&self) -> MutexGuard<'_, Links> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Links {
    fn cut(&mut self, pairs: &[(Party, Party)]) -> Result<()> {
        for party in pairs.iter().flat_map(|(from, to)| [from, to]) {
            ensure!(self.namespaces.contains_key(party), NotFound, "{party} has never started");
        }
        self.cuts.extend(pairs);
        self.direct(pairs, |_| NOBODY.into())
    }

    /// Tells each sender the hardware address of its receiver.
    fn direct(&self, pairs: &[(Party, Party)], mac: fn(Party) -> String) -> Result<()> {
        let entry = |&(_, to): &(Party, Party)| {
            format!("neigh replace {} lladdr {} nud permanent dev {INTERFACE}\n", to.ip(), mac(to))
        };
        pairs.chunk_by(|one, next| one.0 == next.0).try_for_each(|pairs| {
            self.namespaces[&pairs[0].0].ip(&pairs.iter().map(entry).collect::<String>())
        })
    }
}

/// A network namespace, which lasts as long as this handle or a process in it.
#[derive(Clone, Debug)]
pub(super) struct Namespace(Arc<File>);

impl Namespace {
    fn current() -> Result<Self> {
        Ok(Self(Arc::new(File::open("/proc/thread-self/ns/net")?)))
    }

    /// Moves this thread into the namespace.
    pub fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    /// Runs each line as a command of `ip`.
    fn ip(&self, lines: &str) -> Result<()> {
        let output = on_own_thread(|| {
            self.enter()?;
            let mut command = Command::new("ip");
            command.args(["-batch", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.spawn()?;
            writeln!(child.stdin.take().expect("it is piped"), "{lines}")?;
            child.wait_with_output()
        });
        let output = output.map_err(|cause| error!(Io, "cannot run ip: {cause}"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.lines().next().unwrap_or_default();
        ensure!(output.status.success(), Io, "ip failed on {lines:?}: {complaint}");
        Ok(())
    }
}

/// Moves this thread, and all that it starts later, to a network that has only loopback. Unless
/// the user is root, the process must have no other thread yet, and it becomes the root of a user
/// namespace.
pub fn leave_host_network() -> Result<()> {
    unshare().and_then(|()| Namespace::current()?.ip("link set lo up")).map_err(with_cure)
}

fn unshare() -> Result<()> {
    let (user, group) = (geteuid(), getegid());
    let own_users = if user.is_root() { UnshareFlags::empty() } else { UnshareFlags::NEWUSER };
    // SAFETY: the table of file descriptors stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET | own_users) }.map_err(io::Error::from)?;
    if !user.is_root() {
        // `ip` keeps its capabilities only as root.
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("0 {} 1", group.as_raw()))?;
    }
    Ok(())
}

fn with_cure(cause: Error) -> Error {
    error!(
        Io,
        "cannot make a network namespace ({}); it takes iproute2, and root or user namespaces",
        cause.message
    )
}
