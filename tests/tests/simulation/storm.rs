//! The first part of a run: clients work while faults strike.

use std::rc::Rc;

use ringfs_nvme::sim::Defect;

use crate::network::LATEST_MS;
use crate::restore::{Backup, back_up};
use crate::runtime::{Process, count, note, now_ms, one_in, pick, random, skewed, sleep};
use crate::workload::{self, Role};
use crate::world::{HARD_LIMIT_MS, MemberHost, NodeHost, Presence, SKEW_MS, World};
use crate::{copies, datanode, log, member};

const STORM_MS: u64 = 50_000;
const ROLES: [Role; 7] = [
    Role::Writer,
    Role::Writer,
    Role::HadoopWriter,
    Role::Reader,
    Role::Reader,
    Role::Meddler,
    Role::Steward,
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillNode,
    CutNode,
    FailDisk,
    FillDisk,
    LoseDisk,
    LoseNode,
    AddNode,
    Rot,
    KillMember,
    WipeMember,
    Elect,
    CutOffMember,
    JumpClock,
    KillClient,
    PauseClient,
    PauseServer,
    Isolate,
    CutLinks,
    KillAll,
    CutAll,
}

/// With the most weight that a run gives each.
const FAULTS: [(Fault, usize); 20] = {
    use Fault::*;
    [
        (KillNode, 3),
        (CutNode, 3),
        (FailDisk, 2),
        (FillDisk, 2),
        (LoseDisk, 2),
        (LoseNode, 1),
        (AddNode, 1),
        (Rot, 12),
        (KillMember, 3),
        (WipeMember, 2),
        (Elect, 3),
        (CutOffMember, 3),
        (JumpClock, 2),
        (KillClient, 3),
        (PauseClient, 3),
        (PauseServer, 3),
        (Isolate, 3),
        (CutLinks, 3),
        (KillAll, 2),
        (CutAll, 2),
    ]
};

struct Storm {
    world: Rc<World>,
    /// By position in `ROLES`.
    clients: Vec<Process>,
    /// When the last pause or partition ends.
    end_ms: u64,
}

/// Each run has its own mix of faults, so that no kind always hides another. Gives a backup from
/// some moment of it.
pub async fn run(world: &Rc<World>) -> Option<Backup> {
    let clients = ROLES.iter().map(|&role| workload::start(world, role)).collect();
    let mut storm = Storm { world: world.clone(), clients, end_ms: 0 };
    restart(world, 1);
    let mut faults = vec![Fault::KillClient];
    for (fault, most) in FAULTS {
        faults.extend(std::iter::repeat_n(fault, *pick(&[0, 0, most.div_ceil(3), most])));
    }
    world.weather.set(Some(*pick(&[30, 100, 300, 3000])));
    let (pause_ms, backup_ms, mut backup) = (*pick(&[700, 2000]), random(0..STORM_MS), None);
    while now_ms() < STORM_MS {
        sleep(if one_in(3) { skewed(pause_ms) } else { random(0..pause_ms) }).await;
        restart(world, 2);
        if backup.is_none() && now_ms() >= backup_ms {
            backup = back_up(world);
        }
        if one_in(2) {
            sleep(skewed(200)).await;
            storm.strike(*pick(&faults));
        }
    }
    storm.end().await;
    backup
}

/// Starts one in `odds` of the servers that are down, and mends fewer of the disks.
pub fn restart(world: &Rc<World>, odds: u64) {
    for (number, host) in world.members.iter().enumerate() {
        if host.process.get().is_none() && one_in(odds) {
            member::start(world, number);
        }
    }
    for host in world.nodes_that_are(Presence::Present) {
        if one_in(odds.pow(4)) {
            host.drives.iter().for_each(|drive| drive.device.borrow().set_room(u64::MAX));
        }
        if host.needs_restart.get() && host.port.server().is_some() && one_in(odds.pow(3)) {
            world.stop_node(host, one_in(2));
        }
        if host.process.get().is_none() && one_in(odds) {
            datanode::start(world, host.id);
        }
    }
}

pub fn stop_all(world: &World, cuts_power: bool) {
    world.members.iter().for_each(MemberHost::stop);
    world.nodes.iter().for_each(|host| world.stop_node(host, cuts_power));
}

pub fn add_node(world: &World) {
    for host in world.nodes_that_are(Presence::Spare) {
        count("node added");
        host.presence.set(Presence::Present);
    }
}

impl Storm {
    fn strike(&mut self, fault: Fault) {
        let world = &*self.world.clone();
        let (nodes, member) = (world.nodes_that_are(Presence::Present), pick(&world.members));
        let (node, client) = (*pick(&nodes), random(0..ROLES.len() as u64) as usize);
        let server = *pick(&[node.process.get(), member.process.get()]);
        let long_ms = random(0..HARD_LIMIT_MS * 3 / 2);
        note(format_args!(
            "{fault:?}: node {}, member {}, {server:?}, {long_ms} ms",
            node.id.0,
            member.id.get()
        ));
        if let Fault::PauseServer | Fault::CutOffMember | Fault::Isolate | Fault::CutLinks = fault {
            self.end_ms = self.end_ms.max(now_ms() + long_ms);
        }
        match fault {
            Fault::KillNode => world.stop_node(node, false),
            Fault::CutNode => world.stop_node(node, true),
            Fault::FailDisk | Fault::FillDisk | Fault::LoseDisk | Fault::Rot => {
                if node.port.server().is_some() {
                    self.strike_disk(fault, node);
                }
            }
            Fault::LoseNode if nodes.len() > 2 => {
                count("node lost");
                copies::lose_node(world, node);
            }
            Fault::LoseNode | Fault::AddNode => add_node(world),
            Fault::KillMember => member.stop(),
            Fault::WipeMember => {
                if !world.members.iter().any(|host| host.is_wiped.get()) {
                    member.stop();
                    member.is_wiped.set(true);
                    member.id.set(random(0..u64::MAX));
                }
            }
            Fault::Elect => log::elect(world),
            Fault::CutOffMember => {
                world.leader().unwrap_or(member).cut_off_until_ms.set(now_ms() + long_ms);
                log::elect(world);
            }
            Fault::JumpClock => {
                count("wall clock jumped");
                let (host, mut clock) =
                    world.leader().map_or((member, member.clock.get()), |it| (it, it.clock.get()));
                let most_ms = *pick(&[SKEW_MS, 1 << 32]);
                clock.epoch_ms = clock.epoch_ms + random(0..2 * most_ms) - most_ms;
                host.clock.set(clock);
                host.process.get().inspect(|process| process.set_clock(clock));
            }
            Fault::KillClient => {
                count("client killed");
                self.clients[client].kill();
                self.clients[client] = workload::start(&self.world, ROLES[client]);
            }
            Fault::PauseClient => {
                count("client paused");
                self.clients[client].pause(long_ms);
            }
            Fault::PauseServer => server.into_iter().for_each(|it| it.pause(skewed(long_ms + 1))),
            Fault::Isolate => server.unwrap_or(self.clients[client]).isolate(long_ms),
            Fault::CutLinks => self.cut_links(long_ms),
            Fault::KillAll => stop_all(world, false),
            Fault::CutAll => stop_all(world, true),
        }
    }

    fn strike_disk(&self, fault: Fault, host: &NodeHost) {
        let (world, drive, node) = (self.world.clone(), pick(&host.drives).clone(), host.id);
        match fault {
            // It may also be one that has never been opened.
            _ if drive.is_lost() || drive.device.borrow().claimed() == 0 => {}
            Fault::FailDisk => {
                count("device failed");
                drive.device.borrow().set_defect(Defect::Failing);
                drive.has_failed.set(true);
                host.needs_restart.set(true);
            }
            Fault::FillDisk => {
                drive.device.borrow().set_room(0);
                // Only a restart takes the space that the store has claimed ahead.
                if one_in(2) {
                    count("restart on a full disk");
                    world.stop_node(host, false);
                }
            }
            Fault::LoseDisk => {
                count("disk lost");
                copies::blow(&world, node, std::slice::from_ref(&drive), None, || drive.lose());
                host.needs_restart.set(true);
            }
            _ => host.process.get().expect("it runs").spawn_at(now_ms(), async move {
                let mut blocks = world.oracle.borrow().blocks.to_vec();
                blocks.retain(|block| block.chain.is_none() && drive.holding(block.id).is_some());
                let Some(block) = (!blocks.is_empty()).then(|| pick(&blocks).id) else { return };
                if drive.rot(block).await.is_some() {
                    note(format_args!("block {block} rots on node {}", node.0));
                    count("bit flipped");
                    world.fates.borrow_mut().has_rot = true;
                    copies::blow(&world, node, &[], Some(block), || ());
                }
            }),
        }
    }

    /// Splits the processes in two, and cuts the links in one direction or in both.
    fn cut_links(&self, ms: u64) {
        let members = self.world.members.iter().map(|host| host.process.get());
        let servers = members.chain(self.world.nodes.iter().map(|host| host.process.get()));
        let all = servers.flatten().chain(self.clients.iter().copied());
        let ((few, rest), (outward, inward)): ((Vec<_>, Vec<_>), _) =
            (all.partition(|_| one_in(4)), *pick(&[(true, true), (true, false), (false, true)]));
        note(format_args!("{few:?} are cut off: outward {outward}, inward {inward}"));
        for (&one, &other) in few.iter().flat_map(|one| rest.iter().map(move |other| (one, other)))
        {
            one.cut_link(other, if outward { ms } else { 0 });
            other.cut_link(one, if inward { ms } else { 0 });
        }
    }

    /// Ends when the last pause has, and the last late call has arrived.
    async fn end(self) {
        note(format_args!("the storm is over"));
        self.clients.iter().for_each(|client| client.kill());
        self.world.weather.set(None);
        self.world.is_calm.set(true);
        if !self.world.nodes_that_are(Presence::Gone).is_empty() {
            add_node(&self.world);
        }
        for host in self.world.nodes.iter().filter(|host| host.port.server().is_none()) {
            self.world.stop_node(host, false);
        }
        restart(&self.world, 1);
        sleep(self.end_ms.saturating_sub(now_ms()).max(LATEST_MS)).await;
    }
}
