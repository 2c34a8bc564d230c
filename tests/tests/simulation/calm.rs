//! The second part of a run: with no more faults, the cluster must mend itself completely.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::rc::Rc;

use ringfs_control::state::State;
use ringfs_core::{NodeId, Replica, ReplicaState};
use ringfs_rpc::name::Delete;
use ringfs_rpc::policy::PolicyStatus;
use ringfs_rpc::roster::Duty;

use crate::oracle::{Block, locate};
use crate::reader::{self, Extent};
use crate::runtime::{Process, count, note, now_ms, one_in, sleep, until};
use crate::session::Session;
use crate::world::{PATHS, Presence, USER, World, now};
use crate::{copies, operator, storm};

/// The time that a healthy cluster gets for each thing that it must do by itself.
const HEALING_MS: u64 = 90_000;
const POLL_MS: u64 = 1000;

pub async fn mend(world: &Rc<World>, operator: impl Future<Output = ()>) {
    let (session, clerk) = (Session::new(world), Process::new());
    clerk.spawn_at(now_ms(), write_off(Session::new(world)));
    until(now_ms() + HEALING_MS, operator).await.expect("a drain or a balance does not end");
    eventually("a file stays open", async || {
        let oracle = world.oracle.borrow();
        let mut files = PATHS.iter().filter_map(|path| oracle.file(path));
        files.find(|file| file.attributes.is_open).cloned().map_or(Ok(()), Err)
    })
    .await;
    converge(world).await;
    if one_in(3) {
        storm::stop_all(world, true);
        storm::restart(world, 1);
        converge(world).await;
    }
    for path in paths(world) {
        let read = async || reader::read(&session, path, Extent::Everything).await;
        eventually("synced bytes are lost: a closed file cannot be read", read).await;
        count("file read back");
    }
    clerk.kill();
}

/// Deletes every file, which must leave nothing on any disk.
pub async fn empty(world: &Rc<World>) {
    let session = Session::new(world);
    for path in paths(world) {
        delete(&session, path).await;
    }
    converge(world).await;
    eventually("space has leaked", async || {
        let nodes = world.nodes_that_are(Presence::Present);
        let drives = nodes.iter().flat_map(|host| host.drives.iter().map(|it| (host.id, it)));
        drives.map(|(id, it)| (id, it.surplus_bytes())).find(|it| it.1 > 0).map_or(Ok(()), Err)
    })
    .await;
}

pub fn paths(world: &World) -> Vec<&'static str> {
    PATHS.into_iter().filter(|path| world.oracle.borrow().file(path).is_some()).collect()
}

pub async fn delete(session: &Session, path: &str) {
    let call = Delete { path: path.into(), recursive: false };
    session.mutate(call).await.expect("a healthy cluster takes calls");
}

/// Deletes the files that have lost a block which replication no longer covered, and retires the lost
/// nodes that open files wait for.
async fn write_off(session: Session) {
    let (world, retire_ms) = (&session.world, now_ms() + HEALING_MS / 4);
    let mut gone = world.nodes_that_are(Presence::Gone);
    loop {
        let blocks = world.oracle.borrow().blocks.clone();
        let awaited =
            |id| blocks.iter().any(|it| it.chain.as_ref().is_some_and(|it| it.contains(&id)));
        if let Some(at) = gone.iter().position(|host| now_ms() > retire_ms && awaited(host.id))
            && operator::set_duty(&session, gone[at].id, Duty::Retire).await.is_ok()
        {
            gone.remove(at);
        }
        for path in paths(world) {
            let blocks = world.oracle.borrow().blocks.clone();
            let file = world.oracle.borrow().file(path).map(|file| file.attributes.id);
            if blocks.iter().any(|block| Some(block.file) == file && copies::is_lost(world, block))
            {
                count("file written off");
                delete(&session, path).await;
            }
        }
        sleep(POLL_MS).await;
    }
}

async fn converge(world: &World) {
    note(format_args!("the cluster must converge"));
    let check = async || {
        check_disks(world)?;
        check_members(world)?;
        check_policies(world)
    };
    eventually("the cluster does not converge", check).await;
}

/// The disks hold the wanted replicas, intact and in two racks if that can be, and nothing else.
fn check_disks(world: &World) -> Result<(), String> {
    let (nodes, oracle) = (world.nodes_that_are(Presence::Present), world.oracle.borrow());
    for block in oracle.blocks.iter() {
        let racks = |nodes: &mut dyn Iterator<Item = NodeId>| {
            nodes.map(|node| &world.node(node).rack).collect::<BTreeSet<_>>().len()
        };
        let (holders, wanted) = (copies::holders(world, block), block.wanted.min(nodes.len()));
        let spread = wanted.min(racks(&mut nodes.iter().map(|host| host.id))).min(2);
        if holders.len() != wanted || racks(&mut holders.iter().copied()) < spread {
            return Err(format!(
                "repair does not end: {holders:?} have {block:?}, of {spread} racks"
            ));
        }
    }
    for host in nodes {
        let mut seen = BTreeSet::new();
        for (replica, is_intact) in host.drives.iter().flat_map(|drive| drive.holdings()) {
            let expected = oracle.block(replica.block).map(|&Block { id, stamp, len, .. }| {
                Replica { block: id, stamp, len, state: ReplicaState::Finalized }
            });
            let flaw = match expected {
                None => "a deleted replica stays",
                Some(expected) if expected != replica => "an outdated replica stays",
                Some(_) if !is_intact => "a rotten replica stays",
                Some(_) if !seen.insert(replica.block) => "a replica stays on two disks",
                Some(_) => continue,
            };
            return Err(format!("{flaw} on node {}: {replica:?}, for {expected:?}", host.id.0));
        }
    }
    Ok(())
}

/// Every member has the whole log, and knows on which nodes and classes the replicas are.
fn check_members(world: &World) -> Result<(), String> {
    for (number, host) in world.members.iter().enumerate() {
        let member = host.port.server().filter(|member| member.applied.get() == world.log.len());
        let member = member.ok_or_else(|| format!("member {number} stays behind"))?;
        let check = |state: &State| check_member(world, state);
        Process::current().set_clock(host.clock.get());
        member.inspect(check).map_err(|flaw| format!("member {number} {flaw}"))?;
    }
    Ok(())
}

/// The leader has nothing left to move.
fn check_policies(world: &World) -> Result<(), String> {
    let leader = world.leader().and_then(|host| host.port.server()).ok_or("nobody leads")?;
    let call = PolicyStatus { path: "/".into(), after: None };
    let page = leader.inspect(|state| state.policy_status(&USER.into(), &call));
    let progress = page.map_err(|cause| cause.message)?.progress;
    if progress.in_place.blocks + progress.unable.blocks
        != world.oracle.borrow().blocks.len() as u64
    {
        return Err(format!("moves do not end: {progress:?}"));
    }
    Ok(())
}

fn check_member(world: &World, state: &State) -> Result<(), String> {
    let oracle = world.oracle.borrow();
    oracle.check_member(state);
    let mut remembered = 0;
    for path in paths(world) {
        for block in locate(state, path).map_err(|cause| cause.message)?.blocks {
            let mut listed: Vec<_> = block.nodes.iter().map(|node| node.id).collect();
            listed.retain(|&node| world.node(node).presence.get() != Presence::Gone);
            listed.sort_unstable();
            remembered += (block.nodes.len() - listed.len()) as u64;
            let holders = copies::holders(world, oracle.block(block.id).expect("it agrees"));
            if listed != holders {
                return Err(format!("lists {block:?}, which {holders:?} have"));
            }
            for (node, &class) in block.nodes.iter().zip(&block.classes) {
                let real = copies::class_on(world, node.id, block.id);
                if holders.contains(&node.id) && real != Some(class) {
                    return Err(format!("lists a wrong class for node {}: {block:?}", node.id.0));
                }
            }
        }
    }
    let (report, nodes) = (state.report(now()), world.nodes_that_are(Presence::Present).len());
    let short = oracle.blocks.iter().filter(|block| block.wanted > nodes).count() as u64;
    let counts = [report.under_replicated_blocks, report.missing_blocks, report.corrupt_replicas];
    // A node that is gone may have had a damaged replica.
    if counts != [short, 0, counts[2].min(remembered)]
        || report.blocks != oracle.blocks.len() as u64
    {
        return Err(format!("counts {counts:?} short, missing and corrupt, of {}", report.blocks));
    }
    Ok(())
}

async fn eventually<E: Debug>(failure: &str, check: impl AsyncFn() -> Result<(), E>) {
    let deadline_ms = now_ms() + HEALING_MS;
    while let Err(cause) = check().await {
        assert!(now_ms() < deadline_ms, "{failure}: {cause:?}");
        sleep(POLL_MS).await;
    }
}
