//! The SDK while the lead moves among three NameNodes.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ringfs_client::blocking::Client;
use ringfs_client::{ClientOptions, Route};

use crate::client::{assert_holds, blocks_of};
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};

/// A client that is told of one member only.
fn connect_to(cluster: &Cluster, node: Node, route: Route) -> Client {
    let options = ClientOptions { route, ..ClientOptions::default() };
    Client::connect_with(&format!("ringfs://{}", cluster.address(node)), options).unwrap()
}

/// Takes the lead from the only member that a client was told of, while its calls are under way.
fn calls_are_applied_once(depose: fn(&mut Cluster, Node)) {
    let mut cluster = Cluster::with(Setup { namenodes: 3, ..Setup::default() });
    let leader = cluster.leader().unwrap();
    let client = connect_to(&cluster, leader, Route::FollowerReads);
    let (data, mut writer) =
        (random_bytes(7, 300_000), client.create("/file", &blocks_of(50_000)).unwrap());
    writer.write_all(&data[..120_000]).unwrap();

    let (steps, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let work = |worker| {
        while !stop.load(Relaxed) {
            // A mkdir or a rename that was applied twice would fail, and so would a stale stat.
            let (from, to) =
                (format!("/new-{worker}"), format!("/{}", steps.fetch_add(1, Relaxed)));
            client.mkdir(&from).unwrap();
            client.rename(&from, &to, false).unwrap();
            client.stat(&to).unwrap();
        }
    };
    std::thread::scope(|scope| {
        let workers = [0, 1, 2, 3].map(|worker| scope.spawn(move || work(worker)));
        let has_failed = || workers.iter().any(|worker| worker.is_finished());
        eventually("the calls are under way", || steps.load(Relaxed) > 20 || has_failed());
        depose(&mut cluster, leader);
        eventually("the client calls the new leader", || {
            let moved = client.namenode() != cluster.address(leader);
            (moved && client.members().unwrap().is_leader) || has_failed()
        });
        stop.store(true, Relaxed);
    });
    writer.write_all(&data[120_000..]).unwrap();
    writer.close().unwrap();
    assert_holds(&client, "/file", &data);
    assert_eq!(client.list("/").unwrap().len(), steps.into_inner() + 1);
}

#[test]
fn calls_outlive_a_killed_leader() {
    calls_are_applied_once(|cluster, leader| cluster.kill(leader));
}

#[test]
fn calls_outlive_a_frozen_leader() {
    calls_are_applied_once(|cluster, leader| cluster.freeze(leader));
}

#[test]
fn calls_follow_a_planned_failover() {
    calls_are_applied_once(|cluster, leader| {
        connect_to(cluster, leader, Route::Leader).failover(None).unwrap();
    });
}
