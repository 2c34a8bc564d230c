//! The machines of one run, and all that outlives their processes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ringfs_control::state::{Genesis, Now, State};
use ringfs_core::config::NameNodeConfig;
use ringfs_core::{ClusterId, LeaderId, NodeId};
use ringfs_nvme::sim::SimDevice;

use crate::datanode::DataNode;
use crate::log::Log;
use crate::member::Member;
use crate::network::{Port, Weather};
use crate::oracle::Oracle;
use crate::runtime::{Process, now_ms, pick, random};

/// Few, so that clients meet.
pub const PATHS: [&str; 5] = ["/a", "/b", "/c", "/d", "/e"];
pub const USER: &str = "root";
pub const SOFT_LIMIT_MS: u64 = 3000;
pub const HARD_LIMIT_MS: u64 = 12_000;
const DEVICE_BYTES: u64 = 256 << 20;

/// A fault in the harness's own drivers, which the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plant {
    /// A fence is answered, but takes effect only with the seal.
    LateFence,
    /// Devices answer syncs without making them.
    LyingDevices,
    /// DataNodes take a sync for a flush.
    SkippedSyncs,
    /// DataNodes take a flush for a plain packet.
    SkippedFlushes,
    /// An order to delete an old replica deletes any.
    WideDeletions,
    IgnoredDeletions,
    /// A member that loads an image misses the entry after it.
    SkippedEntry,
    /// A writer changes a byte before it computes the checksum.
    FlippedByte,
}

pub struct World {
    pub plant: Option<Plant>,
    pub weather: Weather,
    pub log: Log,
    pub oracle: RefCell<Oracle>,
    pub members: Vec<MemberHost>,
    pub nodes: Vec<NodeHost>,
}

pub struct MemberHost {
    pub process: Cell<Option<Process>>,
    pub port: Port<Member>,
    /// Until then it reaches clients and DataNodes, but no other member.
    pub cut_off_until_ms: Cell<u64>,
    /// With the count of entries that it covers.
    pub image: RefCell<Option<(usize, Vec<u8>)>>,
}

impl MemberHost {
    /// Its process, if that can take part in the log.
    pub fn voter(&self) -> Option<Process> {
        self.process
            .get()
            .filter(|it| it.is_responsive() && now_ms() >= self.cut_off_until_ms.get())
    }
}

pub struct NodeHost {
    pub process: Cell<Option<Process>>,
    pub port: Port<DataNode>,
    pub devices: Vec<Rc<SimDevice>>,
    pub shards: Cell<u16>,
    /// The latest that it has heard from.
    pub leader: Cell<LeaderId>,
}

impl World {
    pub fn new(plant: Option<Plant>) -> Rc<Self> {
        let weather = Weather::default();
        let member = |_| {
            let (process, cut_off_until_ms, image) = Default::default();
            MemberHost { process, port: Port::new(&weather), cut_off_until_ms, image }
        };
        let node = |_| {
            let device = |_| SimDevice::new(DEVICE_BYTES, random(0..u64::MAX));
            let devices = (0..*pick(&[1, 1, 1, 2])).map(device).collect();
            let (process, shards, leader) = Default::default();
            NodeHost { process, port: Port::new(&weather), devices, shards, leader }
        };
        let members = (0..random(2..4)).map(member).collect();
        let nodes = (0..random(3..5)).map(node).collect();
        let oracle = RefCell::new(Oracle::new());
        Rc::new(Self { plant, weather, log: Log::default(), oracle, members, nodes })
    }

    pub fn has(&self, plant: Plant) -> bool {
        self.plant == Some(plant)
    }

    /// A node's id is its position.
    pub fn node(&self, id: NodeId) -> &NodeHost {
        &self.nodes[id.0 as usize]
    }
}

pub fn now() -> Now {
    Now { wall_ms: now_ms(), steady_ms: now_ms() }
}

pub fn config() -> NameNodeConfig {
    NameNodeConfig {
        lease_soft_limit: Duration::from_millis(SOFT_LIMIT_MS),
        lease_hard_limit: Duration::from_millis(HARD_LIMIT_MS),
        ..NameNodeConfig::default()
    }
}

pub fn empty_state() -> State {
    let genesis = Genesis { cluster: ClusterId(1), pool: 1, superuser: USER.into() };
    State::new(&config(), &genesis, random(0..u64::MAX))
}
