//! One run: a storm of faults, then calm, and then the checks that need a healthy cluster.

use std::rc::Rc;

use ringfs_core::{NodeId, Replica};
use ringfs_nvme::sim::Defect;
use ringfs_rpc::name::Delete;

use crate::network::LATEST_MS;
use crate::reader::{self, Extent};
use crate::runtime::{Process, count, note, now_ms, one_in, pick, random, skewed, sleep, spawn};
use crate::session::Session;
use crate::workload::{self, Role};
use crate::world::{HARD_LIMIT_MS, PATHS, Plant, World};
use crate::{datanode, log, member};

const STORM_MS: u64 = 60_000;
/// The time that a healthy cluster gets for each thing that it must do by itself.
const HEALING_MS: u64 = 90_000;
const ROLES: [Role; 6] =
    [Role::Writer, Role::Writer, Role::Writer, Role::Reader, Role::Reader, Role::Meddler];

#[derive(Clone, Copy)]
enum Fault {
    KillNode,
    CutNode,
    FailDevice,
    KillMember,
    Elect,
    CutOffMember,
    KillClient,
    PauseClient,
    PauseServer,
    Isolate,
    KillAll,
    CutAll,
}

const FAULTS: [Fault; 12] = {
    use Fault::*;
    [
        KillNode,
        CutNode,
        FailDevice,
        KillMember,
        Elect,
        CutOffMember,
        KillClient,
        PauseClient,
        PauseServer,
        Isolate,
        KillAll,
        CutAll,
    ]
};

struct Scenario {
    world: Rc<World>,
    /// By position in `ROLES`.
    clients: Vec<Process>,
}

pub async fn run(plant: Option<Plant>) {
    let world = World::new(plant);
    spawn(log::replicate(world.clone()));
    spawn(log::watch_leader(world.clone()));
    let clients = ROLES.iter().map(|&role| workload::start(&world, role)).collect();
    let mut scenario = Scenario { world, clients };
    scenario.restart(1);
    scenario.storm().await;
    scenario.heal().await;
}

impl Scenario {
    /// Each run has its own mix of faults, so that no kind always hides another.
    async fn storm(&mut self) {
        let mut faults = vec![Fault::KillClient];
        for fault in FAULTS {
            faults.extend(std::iter::repeat_n(fault, *pick(&[0, 0, 1, 3])));
        }
        self.world.weather.set(Some(*pick(&[30, 100, 300, 3000])));
        let pause_ms = *pick(&[1000, 3000]);
        while now_ms() < STORM_MS {
            sleep(if one_in(3) { skewed(pause_ms) } else { random(0..pause_ms) }).await;
            self.restart(2);
            if one_in(2) {
                sleep(skewed(200)).await;
                self.strike(*pick(&faults)).await;
            }
        }
    }

    async fn strike(&mut self, fault: Fault) {
        let world = self.world.clone();
        let (node, member) = (random(0..world.nodes.len() as u64), pick(&world.members));
        let (node, client) = (NodeId(node), random(0..ROLES.len() as u64) as usize);
        let server = *pick(&[world.node(node).process.get(), member.process.get()]);
        let long_ms = random(0..HARD_LIMIT_MS * 3 / 2);
        match fault {
            Fault::KillNode => self.stop_node(node, false),
            Fault::CutNode => self.stop_node(node, true),
            Fault::FailDevice => {
                let host = world.node(node);
                if host.port.server().is_some() {
                    count("device failed");
                    pick(&host.devices).set_defect(Defect::Failing);
                    sleep(random(0..4000)).await;
                    self.stop_node(node, one_in(2));
                    host.devices.iter().for_each(|device| device.set_defect(Defect::None));
                }
            }
            Fault::KillMember => member.process.take().into_iter().for_each(Process::kill),
            Fault::Elect => log::elect(&world),
            Fault::KillClient => {
                count("client killed");
                self.clients[client].kill();
                self.clients[client] = workload::start(&world, ROLES[client]);
            }
            Fault::PauseClient => {
                count("client paused");
                self.clients[client].pause(long_ms);
            }
            Fault::PauseServer => server.into_iter().for_each(|it| it.pause(skewed(long_ms + 1))),
            Fault::CutOffMember => {
                member.cut_off_until_ms.set(now_ms() + long_ms);
                log::elect(&world);
            }
            Fault::Isolate => server.unwrap_or(self.clients[client]).isolate(long_ms),
            Fault::KillAll => self.stop_all(false),
            Fault::CutAll => self.stop_all(true),
        }
    }

    fn stop_node(&self, id: NodeId, cuts_power: bool) {
        let host = self.world.node(id);
        note(format_args!("node {} stops", id.0));
        count(if cuts_power { "power cut" } else { "DataNode killed" });
        host.process.take().into_iter().for_each(Process::kill);
        if cuts_power {
            self.world.oracle.borrow_mut().cut_power();
        }
        for device in &host.devices {
            if cuts_power { device.cut_power() } else { device.kill() }
        }
    }

    fn stop_all(&self, cuts_power: bool) {
        self.world.members.iter().filter_map(|host| host.process.take()).for_each(Process::kill);
        (0..self.world.nodes.len() as u64).for_each(|id| self.stop_node(NodeId(id), cuts_power));
    }

    /// Starts one in `odds` of the servers that are down.
    fn restart(&self, odds: u64) {
        for (number, host) in self.world.members.iter().enumerate() {
            if host.process.get().is_none() && one_in(odds) {
                member::start(&self.world, number);
            }
        }
        for (id, host) in (0..).zip(&self.world.nodes) {
            if host.process.get().is_none() && one_in(odds) {
                datanode::start(&self.world, NodeId(id));
            }
        }
    }

    async fn heal(&self) {
        let (world, session) = (&self.world, Session::new(&self.world));
        note(format_args!("the storm is over"));
        self.clients.iter().for_each(|client| client.kill());
        world.weather.set(None);
        self.restart(1);
        // Pauses end, and the last late calls arrive.
        sleep(HARD_LIMIT_MS * 3 / 2 + LATEST_MS).await;
        eventually("a file stays open", async || match world.oracle.borrow().open_files() {
            0 => Ok(()),
            open => Err(open),
        })
        .await;
        self.read_back(&session).await;
        self.await_deletions().await;

        self.stop_all(true);
        self.restart(1);
        self.read_back(&session).await;
        for path in PATHS.into_iter().filter(|path| world.oracle.borrow().file(path).is_some()) {
            session.mutate(Delete { path: path.into(), recursive: false }).await.unwrap();
        }
        self.await_deletions().await;
        for member in world.members.iter().map(|host| host.port.server().expect("it runs")) {
            assert_eq!(member.applied.get(), world.log.len(), "a member stays behind");
        }
    }

    async fn read_back(&self, session: &Session) {
        for path in PATHS.into_iter().filter(|it| self.world.oracle.borrow().file(it).is_some()) {
            let read = async || reader::read(session, path, Extent::Everything).await;
            eventually("synced bytes are lost: a closed file cannot be read", read).await;
            count("file read back");
        }
    }

    /// Until the DataNodes hold only the present stamps of the files' blocks.
    async fn await_deletions(&self) {
        eventually("a deleted replica stays", async || {
            let oracle = self.world.oracle.borrow();
            let is_dead = |it: &Replica| oracle.stamp(it.block) != Some(it.stamp);
            let nodes = self.world.nodes.iter().filter_map(|host| host.port.server());
            let dead = nodes.flat_map(|node| {
                node.replicas().into_iter().filter(is_dead).map(move |it| (node.id, it))
            });
            let dead: Vec<_> = dead.collect();
            if dead.is_empty() { Ok(()) } else { Err(dead) }
        })
        .await;
    }
}

async fn eventually<E: std::fmt::Debug>(failure: &str, check: impl AsyncFn() -> Result<(), E>) {
    let deadline_ms = now_ms() + HEALING_MS;
    loop {
        sleep(1000).await;
        let Err(cause) = check().await else { return };
        assert!(now_ms() < deadline_ms, "{failure}: {cause:?}");
    }
}
