//! The machines of one run, and all that outlives their processes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ringfs_control::state::{Genesis, Now, State};
use ringfs_core::config::NameNodeConfig;
use ringfs_core::tiers::Class;
use ringfs_core::{ClusterId, LeaderId, NodeId};

use crate::copies::Fates;
use crate::datanode::DataNode;
use crate::drive::Drive;
use crate::log::Log;
use crate::member::Member;
use crate::network::{Port, Weather};
use crate::oracle::Oracle;
use crate::runtime::{Clock, Process, count, note, now_ms, one_in, pick, random};

/// Few, so that clients meet.
pub const PATHS: [&str; 5] = ["/a", "/b", "/dir/c", "/dir/d", "/dir/e"];
pub const DIRECTORIES: [&str; 2] = ["/", "/dir"];
pub const USER: &str = "root";
pub const SOFT_LIMIT_MS: u64 = 3000;
pub const HARD_LIMIT_MS: u64 = 12_000;
const REPAIR_DELAY_MS: u64 = 12_000;
/// How far wall clocks are apart.
pub const SKEW_MS: u64 = 120_000;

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
    /// DataNodes vouch for replicas without looking at them.
    SkippedVouch,
    /// DataNodes discard a replica whichever leader ordered it, and whenever.
    SkippedAuthority,
    /// DataNodes say that they have fetched a block, and have not.
    SkippedFetch,
    /// DataNodes say that they have moved a replica to another class, and have not.
    SkippedMove,
    /// A leader answers reads without asking whether it still leads.
    StaleReads,
}

pub struct World {
    pub plant: Option<Plant>,
    pub weather: Weather,
    pub log: Log,
    pub oracle: RefCell<Oracle>,
    pub fates: RefCell<Fates>,
    /// The storm is over.
    pub is_calm: Cell<bool>,
    pub members: Vec<MemberHost>,
    pub nodes: Vec<NodeHost>,
}

/// With the count of entries that it covers.
pub type Image = (usize, Vec<u8>);

pub struct MemberHost {
    pub id: Cell<u64>,
    pub process: Cell<Option<Process>>,
    pub port: Port<Member>,
    pub clock: Cell<Clock>,
    /// Until then it reaches clients and DataNodes, but no other member.
    pub cut_off_until_ms: Cell<u64>,
    pub image: RefCell<Option<Image>>,
    /// It has lost its disk, and needs the leader's image.
    pub is_wiped: Cell<bool>,
}

impl MemberHost {
    fn new(id: u64, weather: &Weather, image: Option<Image>) -> Self {
        let (process, cut_off_until_ms, is_wiped) = Default::default();
        let (id, port, clock, image) =
            (id.into(), Port::new(weather), clock().into(), image.into());
        Self { id, process, port, clock, cut_off_until_ms, image, is_wiped }
    }

    /// Its process, if that can take part in the log.
    pub fn voter(&self) -> Option<Process> {
        let takes_part = now_ms() >= self.cut_off_until_ms.get() && !self.is_wiped.get();
        self.process.get().filter(|it| takes_part && it.is_responsive())
    }

    pub fn stop(&self) {
        self.process.take().into_iter().for_each(Process::kill);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It has yet to join.
    Spare,
    /// It runs, or will be started again.
    Present,
    /// The operator has stopped it, and will start it again.
    Away,
    Gone,
}

pub struct NodeHost {
    pub id: NodeId,
    pub rack: String,
    pub presence: Cell<Presence>,
    pub process: Cell<Option<Process>>,
    pub port: Port<DataNode>,
    pub clock: Clock,
    pub drives: Vec<Rc<Drive>>,
    pub shards: Cell<u16>,
    /// A drive is out of order until it starts again.
    pub needs_restart: Cell<bool>,
    /// The latest that it has heard from.
    pub leader: Cell<LeaderId>,
}

impl NodeHost {
    pub fn address(&self) -> String {
        format!("10.0.0.{}:9866", self.id.0)
    }
}

pub fn clock() -> Clock {
    let drift = if one_in(2) { 0 } else { random(0..700) as i64 - 250 };
    let offset_ms = *pick(&[0, 1 << 32]);
    Clock { offset_ms, drift, epoch_ms: (1 << 40) - offset_ms + random(0..SKEW_MS) }
}

impl World {
    pub fn new(plant: Option<Plant>) -> Rc<Self> {
        let weather = Weather::default();
        let (present, racks) = (*pick(&[3, 3, 4, 4, 5]), random(1..4));
        let (classes, drives): (&[_], _) = match one_in(2) {
            true => (&[Class::Ssd], [1, 1, 1, 2]),
            false => {
                (&[Class::Nvme, Class::Ssd, Class::Hdd, Class::Hdd, Class::Archive], [1, 2, 2, 2])
            }
        };
        let node = |id| {
            let drives = (0..*pick(&drives)).map(|_| Drive::new(plant, *pick(classes))).collect();
            let presence = if id < present { Presence::Present } else { Presence::Spare }.into();
            let (id, rack, port) =
                (NodeId(id), format!("/rack{}", id % racks), Port::new(&weather));
            let (process, shards, needs_restart, leader) = Default::default();
            let clock = clock();
            NodeHost {
                id,
                rack,
                presence,
                process,
                port,
                clock,
                drives,
                shards,
                needs_restart,
                leader,
            }
        };
        let members = (0..random(2..4)).map(|id| MemberHost::new(id, &weather, None)).collect();
        let nodes: Vec<_> = (0..=present).map(node).collect();
        let (oracle, (log, fates, is_calm)) =
            (Oracle::new(empty_state(), &nodes).into(), Default::default());
        Rc::new(Self { plant, weather, log, oracle, fates, is_calm, members, nodes })
    }

    /// The same DataNodes, which are stopped, and new members that start from `image`.
    pub fn successor(&self, oracle: Oracle, image: Vec<u8>) -> Rc<Self> {
        let (weather, log) = (Weather::default(), Log::default());
        log.leader.set(self.log.leader.get());
        let members =
            (0..2).map(|id| MemberHost::new(id, &weather, Some((0, image.clone())))).collect();
        let node = |host: &NodeHost| NodeHost {
            rack: host.rack.clone(),
            presence: host.presence.clone(),
            process: Cell::default(),
            port: Port::new(&weather),
            drives: host.drives.clone(),
            shards: host.shards.clone(),
            needs_restart: Cell::default(),
            leader: host.leader.clone(),
            ..*host
        };
        let (nodes, oracle) = (self.nodes.iter().map(node).collect(), oracle.into());
        let (plant, fates, is_calm) = (self.plant, RefCell::default(), true.into());
        Rc::new(Self { plant, weather, log, oracle, fates, is_calm, members, nodes })
    }

    /// The member that was elected last, if it still runs.
    pub fn leader(&self) -> Option<&MemberHost> {
        let (_, process) = self.log.leader.get()?;
        self.members.iter().find(|host| host.process.get() == Some(process))
    }

    pub fn nodes_that_are(&self, presence: Presence) -> Vec<&NodeHost> {
        self.nodes.iter().filter(|host| host.presence.get() == presence).collect()
    }

    pub fn stop_node(&self, host: &NodeHost, cuts_power: bool) {
        note(format_args!("node {} stops", host.id.0));
        count(if cuts_power { "power cut" } else { "DataNode killed" });
        host.drives.iter().for_each(|drive| drive.remember());
        host.process.take().into_iter().for_each(Process::kill);
        if cuts_power {
            self.oracle.borrow_mut().cut_power();
        }
        host.drives.iter().for_each(|drive| drive.stop(cuts_power));
    }

    /// The clients soon leave the last paths alone, so that some blocks live through many faults.
    pub fn busy_paths(&self) -> usize {
        if now_ms() < 5000 { PATHS.len() } else { PATHS.len() - 1 }
    }

    pub fn has(&self, plant: Plant) -> bool {
        self.plant == Some(plant)
    }

    /// A node's id is its position.
    pub fn node(&self, id: NodeId) -> &NodeHost {
        &self.nodes[id.0 as usize]
    }
}

/// By the clock of the current process.
pub fn now() -> Now {
    let clock = Process::current().clock();
    Now { wall_ms: clock.epoch_ms + clock.steady_ms(), steady_ms: clock.steady_ms() }
}

pub fn config() -> NameNodeConfig {
    NameNodeConfig {
        lease_soft_limit: Duration::from_millis(SOFT_LIMIT_MS),
        lease_hard_limit: Duration::from_millis(HARD_LIMIT_MS),
        repair_delay: Duration::from_millis(REPAIR_DELAY_MS),
        ..NameNodeConfig::default()
    }
}

pub fn empty_state() -> State {
    let genesis = Genesis { cluster: ClusterId(1), pool: 1, superuser: USER.into() };
    State::new(&config(), &genesis, random(0..u64::MAX))
}
