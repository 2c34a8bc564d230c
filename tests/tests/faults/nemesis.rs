//! Brings faults about, and ends them as an operator would.

use std::time::{Duration, SystemTime};

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use ringfs_cli::cluster::{Network, Node, Party};
use ringfs_client::{Changes, Client, ClientOptions, Duty, ErrorKind, Route};
use ringfs_core::NodeId;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::crew::Crew;
use crate::plan::{Fault, Who};
use crate::rot;
use crate::world::{Verdict, World};

type Sequel = Box<dyn FnOnce(&mut World) -> Verdict>;

pub struct Nemesis {
    leader: Node,
    followers: Vec<Node>,
    datanodes: Vec<(Node, NodeId)>,
    /// An operator's calls, which race with the faults and may fail.
    errands: Vec<JoinHandle<()>>,
    /// What the operator completes once every node runs again.
    sequels: Vec<Sequel>,
}

impl Nemesis {
    /// Notes the roles in a healthy cluster.
    pub fn new(world: &mut World) -> Verdict<Self> {
        let leader = world.wait("there is a leader", |world| world.cluster.leader())?;
        let mut followers = world.cluster.namenodes();
        followers.retain(|&node| node != leader);
        let datanodes = world.wait_for_calls("the DataNodes are known", async |world| {
            let mut datanodes = Vec::new();
            for node in world.cluster.datanodes() {
                let entry = world.operator.find_node(world.cluster.address(node)).await?;
                datanodes.push((node, entry.id));
            }
            Ok(datanodes)
        })?;
        Ok(Self { leader, followers, datanodes, errands: Vec::new(), sequels: Vec::new() })
    }

    fn node(&self, who: Who) -> Node {
        match who {
            Who::Leader => self.leader,
            Who::Follower(number) => self.followers[usize::from(number) % self.followers.len()],
            Who::Data(number) => self.datanodes[usize::from(number) % self.datanodes.len()].0,
        }
    }

    fn id(&self, node: Node) -> Option<NodeId> {
        self.datanodes.iter().find(|(other, _)| *other == node).map(|&(_, id)| id)
    }

    pub fn strike(
        &mut self,
        fault: Fault,
        world: &mut World,
        crew: &Crew,
        rng: &mut Rng,
    ) -> Verdict {
        let roles = format!("{} leads, and Follower(0) is {}", self.leader, self.followers[0]);
        world.note(format_args!("{fault:?}; {roles}"));
        match fault {
            Fault::Kill(who) => world.cluster.kill(self.node(who)),
            Fault::Bounce(who) => world.cluster.restart(self.node(who))?,
            Fault::Freeze(who) => world.cluster.freeze(self.node(who)),
            Fault::Restart(who) => {
                if world.leaving != Some(self.node(who)) {
                    world.terminate(self.node(who))?;
                    world.cluster.restart(self.node(who))?;
                }
            }
            Fault::Storm => self.storm(world, crew, rng)?,
            Fault::KillAll => world.cluster.kill_all(),
            Fault::KillWriters => crew.kill_writers(),

            Fault::Isolate(who) => network(world).isolate(self.node(who))?,
            Fault::Strand(who) => part(world, &[self.node(who)])?,
            Fault::Split => {
                let followers = &self.followers[..self.followers.len() / 2 - 1];
                let datanodes = self.datanodes.iter().map(|&(node, _)| node).take(rng.usize(1..3));
                let side: Vec<_> = datanodes.chain([self.leader]).collect();
                part(world, &[&side, followers].concat())?;
            }
            Fault::Cut { from, to, both_ways } => {
                let from = from.map_or(Party::Clients, |who| self.node(who).into());
                let mut ends = [from, self.node(to).into()];
                rng.shuffle(&mut ends);
                world.note(format_args!("from {} to {}", ends[0], ends[1]));
                let cut = if both_ways { Network::cut } else { Network::cut_one_way };
                cut(network(world), ends[0], ends[1])?;
            }

            Fault::Fill(who) => {
                let node = self.node(who);
                world.disks[&node].fill()?;
                if self.id(node).is_none() {
                    self.checkpoint(world, node);
                }
                maybe_restart(world, node, rng)?;
            }
            Fault::Wipe(who) => {
                let node = self.node(who);
                world.disks.get(&node).map(|disk| disk.make_room()).transpose()?;
                world.cluster.wipe(node)?;
                maybe_restart(world, node, rng)?;
                if let Some(id) = self.id(node) {
                    self.sequels.push(Box::new(move |world| set_duty(world, id, Duty::Retire)));
                }
            }
            Fault::LoseDevice(who) => lose_device(world, self.node(who), &mut self.sequels)?,
            Fault::RotMember(who) => {
                world.cluster.kill(self.node(who));
                rot::member(world, self.node(who), rng)?;
                maybe_restart(world, self.node(who), rng)?;
            }
            Fault::RotClosed => {
                if let Some(ledger) = rng.choice(&world.ledgers[..world.ledgers.len() - 1]) {
                    rot::block(world, ledger, false, rng.usize(1..=2), rng)?;
                }
            }
            Fault::RotOpen => drop(rot::block(world, world.ledgers.last().unwrap(), true, 1, rng)?),

            Fault::Failover => self.errand(world, async |client| client.failover(None).await),
            Fault::Flood => self.errand(world, flood),
            Fault::Checkpoint(who) => self.checkpoint(world, self.node(who)),
            Fault::Replace(who) => self.replace(world, self.node(who))?,
            Fault::Drain(who) => self.drain(world, self.node(who)),
            Fault::Maintain(who) => self.maintain(world, self.node(who))?,
            Fault::Balance => self.errand(world, async |client| client.balance(1).await),
            Fault::Replicate(replication) => {
                let files = world.ledgers[0].files();
                self.errand(world, move |client| async move {
                    for file in files {
                        let changes = Changes { replication: Some(replication), ..<_>::default() };
                        client.set_attributes(&file.path, changes).await?;
                    }
                    Ok(())
                });
            }
        }
        Ok(())
    }

    /// Ends all outages at once.
    pub fn heal(&mut self, world: &mut World) -> Verdict {
        world.note("healing");
        world.network.iter().try_for_each(Network::heal)?;
        world.disks.values().try_for_each(|disk| disk.make_room())?;
        for node in world.cluster.nodes() {
            world.cluster.thaw(node);
            if world.cluster.pid(node).is_none() {
                world.cluster.restart(node)?;
            }
        }
        Ok(())
    }

    /// Completes what the operator began.
    pub fn finish(self, world: &mut World) -> Verdict {
        if !self.errands.is_empty() {
            let is_done = || self.errands.iter().all(JoinHandle::is_finished);
            world.wait("the errands end", |_| is_done().then_some(()).ok_or("one hangs"))?;
        }
        self.sequels.into_iter().try_for_each(|sequel| sequel(world))
    }

    fn storm(&mut self, world: &mut World, crew: &Crew, rng: &mut Rng) -> Verdict {
        for _ in 0..rng.usize(3..7) {
            let ask = async { timeout(Duration::from_millis(100), world.operator.members()).await };
            let leader = world.runtime.block_on(ask).ok().and_then(|members| members.ok()?.leader);
            let leader = leader.and_then(|address| world.cluster.node_at(&address));
            let anyone = rng.choice(world.cluster.nodes()).expect("a cluster has nodes");
            let node = leader.filter(|_| rng.u8(..3) > 0).unwrap_or(anyone);
            let blow = ["kill", "freeze", "cut off"][rng.usize(..2 + world.network.iter().len())];
            crew.rush();
            world.note(format_args!("{blow} {node}"));
            match blow {
                "kill" => world.cluster.kill(node),
                "freeze" => world.cluster.freeze(node),
                _ => part(world, &[node])?,
            }
            let most_ms = if blow == "kill" { 200 } else { 900 };
            std::thread::sleep(Duration::from_millis(rng.u64(..most_ms)));
            self.heal(world)?;
        }
        Ok(())
    }

    fn errand<T, F>(&mut self, world: &World, call: impl FnOnce(Client) -> F)
    where
        F: Future<Output = ringfs_client::Result<T>> + Send + 'static,
    {
        let (call, note) = (call(world.operator.clone()), world.notes());
        self.errands.push(world.runtime.spawn(async move {
            if let Err(error) = call.await {
                note(format!("the operator got {:?}: {error}", error.kind));
            }
        }));
    }

    fn checkpoint(&mut self, world: &World, node: Node) {
        let url = format!("ringfs://{}", world.cluster.address(node));
        self.errand(world, async move |_| {
            let options = ClientOptions {
                route: Route::Pinned,
                patience: Duration::ZERO,
                ..Default::default()
            };
            Client::connect_with(&url, options).await?.checkpoint().await
        });
    }

    fn replace(&mut self, world: &mut World, old: Node) -> Verdict {
        let new = world.add_namenode()?;
        let addresses = [new, old].map(|node| world.cluster.address(node).to_owned());
        world.leaving = Some(old);
        let change = move |client: Client| {
            let [new, old] = addresses.clone();
            async move {
                client.add_member(&new).await?;
                match client.remove_member(&old).await {
                    Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
                    outcome => outcome,
                }
            }
        };
        self.errand(world, change.clone());
        self.sequels.push(Box::new(move |world| {
            let again = async |world: &World| Ok(change(world.operator.clone()).await?);
            world.wait_for_calls("the member is replaced", again)?;
            world.cluster.remove(old);
            world.disks.remove(&old);
            let namenodes = world.cluster.namenodes();
            let members: Vec<_> =
                namenodes.iter().map(|&node| world.cluster.address(node).to_owned()).collect();
            for node in namenodes {
                world.cluster.edit_namenode(node, |config| config.members = members.clone())?;
            }
            for node in world.cluster.datanodes() {
                world.cluster.edit_datanode(node, |config| config.namenodes = members.clone())?;
            }
            Ok(())
        }));
        Ok(())
    }

    fn drain(&mut self, world: &World, node: Node) {
        let id = self.id(node).expect("it is a DataNode");
        self.errand(world, async move |client| client.set_duty(id, Duty::Drain).await);
        self.sequels.push(Box::new(move |world| {
            set_duty(world, id, Duty::Drain)?;
            world.wait_for_calls("the node is drained", async |world| {
                let entry = world.operator.find_node(&id.to_string()).await?;
                if entry.can_stop { Ok(()) } else { Err(format!("{entry:?}").into()) }
            })?;
            world.cluster.wipe(node)?;
            set_duty(world, id, Duty::Retire)?;
            Ok(world.cluster.restart(node)?)
        }));
    }

    fn maintain(&mut self, world: &mut World, node: Node) -> Verdict {
        let id = self.id(node).expect("it is a DataNode");
        let until = SystemTime::UNIX_EPOCH.elapsed()? + Duration::from_secs(600);
        let duty = Duty::Maintenance { until_ms: until.as_millis() as u64 };
        self.errand(world, async move |client| client.set_duty(id, duty).await);
        self.sequels.push(Box::new(move |world| set_duty(world, id, Duty::Serve)));
        world.cluster.kill(node);
        Ok(())
    }
}

fn network(world: &World) -> &Network {
    world.network.as_ref().expect("the plan suits the shape")
}

/// Cuts the links between the nodes of `side` and the other nodes.
fn part(world: &World, side: &[Node]) -> Verdict {
    let mut others = world.cluster.nodes();
    others.retain(|node| !side.contains(node));
    Ok(network(world).part(side, &others)?)
}

fn lose_device(world: &mut World, node: Node, sequels: &mut Vec<Sequel>) -> Verdict {
    let device = world.cluster.dir(node).join("disk-1");
    world.cluster.kill(node);
    std::fs::remove_dir_all(&device)?;
    world.cluster.restart(node)?;
    sequels.push(Box::new(move |world| {
        world.terminate(node)?;
        std::fs::create_dir_all(device)?;
        Ok(world.cluster.restart(node)?)
    }));
    Ok(())
}

/// Logs 40 MB of calls that leave nothing behind.
async fn flood(client: Client) -> ringfs_client::Result<()> {
    let path = format!("/{}", "n".repeat(99)).repeat(79);
    let mut calls = stream::iter(0..2500).map(|_| client.rename(&path, &path, false)).buffered(32);
    while let Some(outcome) = calls.next().await {
        outcome
            .or_else(|error| if error.kind == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

fn maybe_restart(world: &mut World, node: Node, rng: &mut Rng) -> Verdict {
    if rng.bool() {
        world.note(format_args!("starting {node}"));
        world.cluster.restart(node)?;
    }
    Ok(())
}

fn set_duty(world: &mut World, id: NodeId, duty: Duty) -> Verdict {
    let set = async |world: &World| Ok(world.operator.set_duty(id, duty).await?);
    world.wait_for_calls(&format!("{id} has the duty {duty:?}"), set)
}
