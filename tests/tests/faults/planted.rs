//! The checks can fail: each test plants a broken promise, which they must find.

use std::time::Duration;

use fastrand::Rng;
use ringfs_client::ErrorKind;

use crate::audit::read_back;
use crate::clock::Moment;
use crate::file::{self, File};
use crate::history::{Event, Object, check};
use crate::plan::Plan;
use crate::tree::{self, Entry, Tree};
use crate::world::{Shape, World};
use crate::{rot, run};

/// Whether these calls, made one after another, pass the check.
fn passes<O: Object>(calls: &[(O::Call, Option<O::Reply>)]) -> bool {
    let events =
        calls.iter().cloned().zip((0..).step_by(2)).map(|((call, reply), at)| Event::<O> {
            client: 1,
            call,
            start: Moment(at),
            answer: reply.map(|reply| (Moment(at + 1), reply)),
        });
    check(&events.collect::<Vec<_>>(), None).is_ok()
}

#[test]
fn a_lost_stale_or_repeated_change_of_names_is_found() {
    use tree::{Call, Reply};
    let mkdir = |reply| (Call::Mkdir { path: "/a".into(), mode: 7 }, reply);
    let stat = |reply| (Call::Stat("/a".into()), Some(reply));
    let there = || stat(Reply::Entry(Entry { is_dir: true, mode: 7 }));
    let absent = || stat(Reply::Refused(ErrorKind::NotFound));
    assert!(passes::<Tree>(&[absent(), mkdir(Some(Reply::Done)), there()]));
    assert!(!passes::<Tree>(&[mkdir(Some(Reply::Done)), absent()]));
    assert!(!passes::<Tree>(&[mkdir(Some(Reply::Refused(ErrorKind::AlreadyExists)))]));

    // A call without a reply takes effect late or never, but not early, and not twice.
    assert!(passes::<Tree>(&[mkdir(None), absent()]));
    assert!(passes::<Tree>(&[mkdir(None), absent(), there()]));
    assert!(!passes::<Tree>(&[there(), mkdir(None)]));
    assert!(!passes::<Tree>(&[mkdir(None), there(), absent()]));
    let delete = (Call::Delete { path: "/a".into(), recursive: false }, Some(Reply::Done));
    assert!(!passes::<Tree>(&[mkdir(None), delete, there()]));

    // Nor after a later change by the same client.
    let other = || (Call::Mkdir { path: "/b".into(), mode: 0 }, Some(Reply::Done));
    assert!(passes::<Tree>(&[mkdir(None), other(), there()]));
    assert!(!passes::<Tree>(&[mkdir(None), other(), absent(), there()]));
}

#[test]
fn a_lost_or_wrong_byte_or_a_second_writer_is_found() {
    use file::{Call, Reply};
    let done = |call| (call, Some(Reply::Done));
    let read = |is_open, bytes: &[u8]| {
        let (len, runs) = (bytes.len() as u64, file::decode(9, 0, bytes));
        (Call::Read, Some(Reply::Bytes { is_open, len, runs }))
    };
    let start = [Call::Create(0), Call::Write(0, 50), Call::Flush(0, 50), Call::Write(0, 80)];
    let passes = |rest: &[_]| passes::<File>(&[&start.clone().map(done)[..], rest].concat());
    let bytes = file::encode(9, 0, 0..100);

    assert!(passes(&[read(true, &bytes[..80]), read(false, &bytes[..50])]));
    assert!(!passes(&[read(true, &bytes[..49])]));
    assert!(!passes(&[read(true, &bytes[..81])]));
    assert!(!passes(&[read(false, &bytes[..60]), read(false, &bytes[..70])]));
    assert!(!passes(&[(Call::Read, Some(Reply::NotFound))]));
    assert!(!passes(&[done(Call::Recover), done(Call::Flush(0, 80))]));
    for at in 0..50 {
        let mut wrong = bytes[..50].to_vec();
        wrong[at] ^= 1;
        assert!(!passes(&[read(true, &wrong)]));
    }

    let append = |at| (Call::Append(1), Some(Reply::At(at)));
    let then = |it| passes(&[append(60), done(Call::Write(1, 70)), done(Call::Close(1, 70)), it]);
    assert!(then(read(false, &[&bytes[..60], &file::encode(9, 1, 60..70)].concat())));
    assert!(!then(read(false, &bytes[..70])));
    assert!(!passes(&[append(49)]));
}

#[test]
fn damage_behind_the_backs_of_real_clients_is_found() {
    let (dir, mut rng) = (run::folder("planted"), Rng::with_seed(1));
    let shape = Shape { namenodes: 3, datanodes: 3, ..Shape::random(&mut rng, false) };
    let mut world = World::start(shape, &dir).unwrap();
    let calm = Plan { faults: Vec::new(), hold: Duration::from_millis(300) };
    run::round(&mut world, 1, &calm, &mut rng).unwrap();
    // Their memory would still have the intact bytes.
    world.cluster.datanodes().into_iter().for_each(|node| world.cluster.restart(node).unwrap());
    world.cluster.wait_ready().unwrap();
    let (client, ledger) = (&world.operator, &world.ledgers[0]);
    let complaint = || read_back(&world).unwrap_err().to_string();

    assert_eq!(rot::block(&world, ledger, false, 3, &mut rng).unwrap(), 3);
    assert!(complaint().contains("checksum"), "{}", complaint());

    world.runtime.block_on(client.delete(&ledger.files()[0].path, false)).unwrap();
    assert!(complaint().contains("file-0: not linearizable"), "{}", complaint());

    world.runtime.block_on(client.mkdir(&format!("{}/z", ledger.tree_root()))).unwrap();
    assert!(complaint().contains("tree: not linearizable"), "{}", complaint());
    drop(world);
    std::fs::remove_dir_all(dir).unwrap();
}
