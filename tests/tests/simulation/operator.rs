//! An operator who drains nodes, services them and balances the cluster while the storm rages, and
//! trusts what the NameNode says.

use std::rc::Rc;

use ringfs_control::state::State;
use ringfs_core::{ErrorKind, NodeId, Result};
use ringfs_rpc::roster::{Balance, Duty, SetDuty};
use tokio::sync::oneshot;

use crate::runtime::{Process, count, note, now_ms, one_in, pick, random, sleep};
use crate::session::Session;
use crate::world::{NodeHost, Presence, USER, World, clock, now};
use crate::{copies, datanode, storm};

const POLL_MS: u64 = 700;

/// The future ends when the storm is over, and the operator's last job is done.
pub fn start(world: &Rc<World>) -> impl Future<Output = ()> + use<> {
    let (process, session, (done, is_done)) =
        (Process::new(), Session::new(world), oneshot::channel());
    process.set_clock(clock());
    process.spawn_at(now_ms(), async move {
        let (world, pause_ms) = (&session.world, *pick(&[10_000, 40_000]));
        loop {
            sleep(random(2000..pause_ms)).await;
            let nodes = world.nodes_that_are(Presence::Present);
            let host = *pick(&nodes);
            match random(0..4) {
                _ if world.is_calm.get() => break,
                0 | 1 if nodes.len() > 2 => drain(&session, host).await,
                2 if nodes.len() > 2 => service(&session, host).await,
                _ => balance(&session).await,
            }
            for host in world.nodes_that_are(Presence::Gone).into_iter().filter(|_| one_in(2)) {
                if set_duty(&session, host.id, Duty::Retire).await.is_ok() {
                    count("node retired");
                }
            }
        }
        done.send(()).expect("the run waits for it");
    });
    async { is_done.await.expect("nothing kills the operator") }
}

/// Repeats the call until its outcome is known.
pub async fn set_duty(session: &Session, node: NodeId, duty: Duty) -> Result<()> {
    loop {
        match session.mutate(SetDuty { node, duty }).await {
            Err(cause) if matches!(cause.kind, ErrorKind::Unavailable | ErrorKind::NotLeader) => {}
            outcome => return outcome,
        }
    }
}

/// Whether the cluster will never have enough other nodes.
fn is_hopeless(world: &World, node: NodeId) -> bool {
    let others = world.nodes_that_are(Presence::Present).iter().filter(|it| it.id != node).count();
    world.is_calm.get() && world.oracle.borrow().blocks.iter().any(|block| block.wanted > others)
}

/// Gives up after `deadline_ms`.
async fn await_leave(session: &Session, node: NodeId, deadline_ms: u64) -> bool {
    while now_ms() < deadline_ms && !is_hopeless(&session.world, node) {
        sleep(POLL_MS).await;
        let world = session.world.clone();
        let can_stop = move |state: &mut State| {
            let entry = state.roster(now()).nodes.into_iter().find(|entry| entry.id == node);
            note(format_args!("{entry:?}"));
            let can_stop = entry.is_some_and(|entry| entry.can_stop);
            if can_stop {
                copies::check_dispensable(&world, node, false);
            }
            Ok(can_stop)
        };
        if session.ask_leader(can_stop).await == Ok(true) {
            return true;
        }
    }
    false
}

async fn drain(session: &Session, host: &NodeHost) {
    let world = &session.world;
    if set_duty(session, host.id, Duty::Drain).await.is_err() {
        return;
    }
    if one_in(2) && !world.is_calm.get() {
        storm::add_node(world);
    }
    let deadline_ms = if one_in(3) { now_ms() + random(0..5000) } else { u64::MAX };
    if await_leave(session, host.id, deadline_ms).await
        && world.nodes_that_are(Presence::Present).len() > 2
    {
        count("drained node switched off");
        copies::check_dispensable(world, host.id, true);
        return copies::lose_node(world, host);
    }
    count("drain called off");
    set_duty(session, host.id, Duty::Serve).await.expect("a duty can be ended");
}

async fn service(session: &Session, host: &NodeHost) {
    let duty = Duty::Maintenance { until_ms: now().wall_ms + random(0..300_000) };
    if set_duty(session, host.id, duty).await.is_err() {
        return;
    }
    if await_leave(session, host.id, now_ms() + 10_000).await
        && host.presence.get() == Presence::Present
    {
        count("node stopped for maintenance");
        host.presence.set(Presence::Away);
        session.world.stop_node(host, one_in(2));
        sleep(random(0..20_000)).await;
        host.presence.set(Presence::Present);
        host.drives.iter().for_each(|drive| drive.device.borrow().set_room(u64::MAX));
        datanode::start(&session.world, host.id);
    }
    set_duty(session, host.id, Duty::Serve).await.expect("a duty can be ended");
}

async fn balance(session: &Session) {
    let call = Balance { threshold_percent: random(0..3) as u8 };
    let deadline_ms = if one_in(2) { now_ms() + random(0..5000) } else { u64::MAX };
    while now_ms() < deadline_ms {
        let step = move |state: &mut State| state.balance(&USER.into(), &call, now());
        let progress = session.ask_leader(step).await;
        note(format_args!("{progress:?}"));
        if progress.is_ok_and(|progress| progress.is_done) {
            return count("balance ended");
        }
        sleep(POLL_MS).await;
    }
}
