//! The NameNodes are lost, and a backup from the middle of the storm takes their place.
//!
//! The restored cluster is a new [`World`] on the same disks. The old one goes on watching its
//! blocks, which must all stay until the operator releases them.

use std::rc::Rc;

use ringfs_control::state::State;
use ringfs_rpc::inspect::ReleaseKept;
use ringfs_rpc::name::{Changes, SetAttributes};
use ringfs_rpc::roster::Duty;

use crate::member::load;
use crate::oracle::{Oracle, Promise};
use crate::reader::{self, Extent};
use crate::runtime::{Process, count, note, one_in, random, sleep};
use crate::session::Session;
use crate::world::{PATHS, Presence, World, now};
use crate::{calm, copies, operator, storm};

/// Long enough for the cluster to give up the nodes that it misses, and to repair their blocks.
const KEPT_MS: u64 = 30_000;

pub struct Backup {
    image: Vec<u8>,
    commits: usize,
    /// By position in `PATHS`.
    promises: [Option<Promise>; PATHS.len()],
}

/// From a member that has the whole log, if there is one.
pub fn back_up(world: &World) -> Option<Backup> {
    let mut members = world.members.iter().filter_map(|host| host.port.server());
    let member = members.find(|member| member.applied.get() == world.log.len())?;
    let promises = PATHS.map(|path| world.oracle.borrow().promise(path));
    Some(Backup {
        image: member.inspect(image),
        commits: world.oracle.borrow().commits(),
        promises,
    })
}

fn image(state: &State) -> Vec<u8> {
    let mut image = Vec::new();
    state.snapshot().write(&mut image).unwrap();
    image
}

/// Blocks may be gone, but none may give a wrong byte.
async fn read_what_is_there(session: &Session) {
    for path in calm::paths(&session.world) {
        let _ = reader::read(session, path, Extent::Everything).await;
    }
}

/// `watch` is the process that watches the old world's blocks.
pub async fn run(old: &World, backup: Backup, watch: Process) -> Rc<World> {
    note(format_args!("a backup is restored"));
    storm::stop_all(old, one_in(2));
    let mut state = load(&backup.image);
    state.begin_incarnation(now().wall_ms);
    let image = image(&state);
    let oracle = Oracle::restored(&old.oracle.borrow(), load(&image), &old.nodes, &backup.promises);
    let world = old.successor(oracle, image);
    copies::inherit(&world, |block| old.oracle.borrow().was_cut(block, backup.commits));
    crate::start(&world);
    storm::restart(&world, 1);

    let session = Session::new(&world);
    read_what_is_there(&session).await;
    for host in world.nodes_that_are(Presence::Present) {
        // The backup may not know the node.
        let _ = operator::set_duty(&session, host.id, Duty::Serve).await;
    }
    for path in calm::paths(&world) {
        sleep(random(0..2000)).await;
        if one_in(5) {
            calm::delete(&session, path).await;
        } else if one_in(2) {
            let changes = Changes { replication: Some(random(1..4) as u8), ..Changes::default() };
            session.mutate(SetAttributes { path: path.into(), changes }).await.unwrap();
        }
    }
    sleep(KEPT_MS).await;
    read_what_is_there(&session).await;
    let kept = session.ask_leader(|state| Ok(state.kept())).await.unwrap().expect("it is restored");
    if kept.unknown_replicas > 0 && kept.changed_replicas > 0 {
        count("newer blocks kept after a restore");
    }
    watch.kill();
    session.mutate(ReleaseKept).await.unwrap();
    world
}
