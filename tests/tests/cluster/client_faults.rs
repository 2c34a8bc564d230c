//! The SDK while nodes die, hang, fill up and rot.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ringfs_client::blocking::Client;
use ringfs_client::{ClientOptions, CreateOptions, ErrorKind};
use ringfs_core::config::ByteSize;
use ringfs_core::limits::MIB;
use ringfs_tests::flip_bit;

use crate::client::{assert_holds, blocks_of, connect};
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};

fn impatient(cluster: &Cluster) -> Client {
    let options = ClientOptions { patience: Duration::from_secs(1), ..ClientOptions::default() };
    Client::connect_with(&cluster.url(), options).unwrap()
}

/// The DataNodes of the last block of `path`, best first.
pub fn holders(cluster: &Cluster, path: &str) -> Vec<Node> {
    let block = connect(cluster).locate(path).unwrap().pop().unwrap();
    block.nodes.iter().map(|node| cluster.node_at(&node.address).unwrap()).collect()
}

/// Flips a bit wherever `node` holds `needle`, while the node is down.
fn rot(cluster: &mut Cluster, node: Node, needle: &[u8]) {
    cluster.kill(node);
    assert!(flip_bit(&cluster.dir(node), needle) > 0, "{node} does not hold the bytes");
    cluster.start_all().unwrap();
}

#[test]
fn a_write_survives_the_death_of_any_node_of_its_chain() {
    let mut cluster = Cluster::start(3);
    let client = connect(&cluster);
    for position in 0..3 {
        let (path, data) = (format!("/{position}"), random_bytes(position as u64, 20 * MIB));
        let mut writer = client.create(&path, &blocks_of(16 * MIB)).unwrap();
        writer.write_all(&data[..5000]).unwrap();
        writer.hflush().unwrap();
        let victim = holders(&cluster, &path)[position];
        writer.write_all(&data[5000..6 * MIB]).unwrap();
        cluster.kill(victim);
        writer.write_all(&data[6 * MIB..]).unwrap();
        writer.close().unwrap();

        assert_holds(&client, &path, &data);
        assert!(client.locate(&path).unwrap().iter().all(|block| block.nodes.len() == 2));
        // The node returns with a stale replica, which no reader may get.
        cluster.start_all().unwrap();
        assert_holds(&connect(&cluster), &path, &data);
    }
}

#[test]
fn concurrent_writers_lose_nothing_while_nodes_restart() {
    let mut cluster = Cluster::start(3);
    let (client, data) = (connect(&cluster), random_bytes(8, 3 * MIB));
    let (finished, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let write = |seed| {
        let (mut rng, mut paths) = (fastrand::Rng::with_seed(seed), Vec::new());
        while !stop.load(Relaxed) {
            let path = format!("/{seed}/{}", paths.len());
            let mut writer = client.create(&path, &blocks_of(2 * MIB)).unwrap();
            for part in data.chunks(rng.usize(100_000..2 * MIB)) {
                writer.write_all(part).unwrap();
                if rng.bool() {
                    writer.hflush().unwrap();
                }
            }
            writer.close().unwrap();
            paths.push(path);
            finished.fetch_add(1, Relaxed);
        }
        paths
    };
    std::thread::scope(|scope| {
        let writers = [0, 1, 2].map(|seed| scope.spawn(move || write(seed)));
        // The third node stays up, since unflushed bytes need one survivor.
        for number in [1, 2, 1] {
            let goal = finished.load(Relaxed) + 6;
            eventually("more files are written", || {
                finished.load(Relaxed) >= goal || writers.iter().any(|it| it.is_finished())
            });
            cluster
                .restart(Node::Data(number))
                .and_then(|()| cluster.wait_ready())
                .inspect_err(|_| stop.store(true, Relaxed))
                .unwrap();
        }
        stop.store(true, Relaxed);
        let paths = writers.map(|writer| writer.join().unwrap()).concat();
        paths.iter().for_each(|path| assert_holds(&client, path, &data));
    });
}

#[test]
fn a_rolling_restart_leaves_a_writer_its_replication() {
    let mut cluster = Cluster::start(3);
    let (client, data) = (connect(&cluster), random_bytes(9, 3 * 4096));
    let mut writer = client.create("/wal", &blocks_of(4096)).unwrap();
    for (number, block) in (1..).zip(data.chunks(4096)) {
        writer.write_all(&block[..100]).unwrap();
        writer.hflush().unwrap();
        assert_eq!(holders(&cluster, "/wal").len(), 3, "block {number}");
        cluster.kill(Node::Data(number));
        writer.write_all(&block[100..]).unwrap();
        writer.hflush().unwrap();
        cluster.start_all().unwrap();
    }
    writer.close().unwrap();
    assert_holds(&client, "/wal", &data);
}

#[test]
fn a_new_block_moves_away_from_a_dead_node() {
    let mut cluster = Cluster::start(4);
    let (client, data) = (connect(&cluster), random_bytes(1, 3 * MIB));
    cluster.kill(Node::Data(2));
    for (number, len) in [100, data.len()].repeat(6).into_iter().enumerate() {
        let path = format!("/{number}");
        client.write(&path, &data[..len], &CreateOptions::default()).unwrap();
        assert_holds(&client, &path, &data[..len]);
        assert_eq!(holders(&cluster, &path).len(), 3);
    }
}

#[test]
fn an_append_leaves_a_dead_replica_behind() {
    let mut cluster = Cluster::start(3);
    let client = connect(&cluster);
    client.write("/file", b"first,", &CreateOptions::default()).unwrap();
    let victim = holders(&cluster, "/file")[0];
    cluster.kill(victim);
    let mut writer = client.append("/file").unwrap();
    writer.write_all(b"second").unwrap();
    writer.close().unwrap();
    assert_holds(&client, "/file", b"first,second");
    assert!(!holders(&cluster, "/file").contains(&victim));
}

#[test]
fn a_writer_and_a_reader_outlive_a_restart_of_every_node() {
    let mut cluster = Cluster::start(1);
    let (client, data) = (connect(&cluster), random_bytes(2, 3 * MIB));
    let mut writer = client.create("/wal", &CreateOptions::default()).unwrap();
    writer.write_all(&data[..MIB + 77]).unwrap();
    writer.hflush().unwrap();
    let mut reader = client.open("/wal").unwrap();

    cluster.kill_all();
    cluster.start_all().unwrap();
    let mut flushed = Vec::new();
    reader.read_to_end(&mut flushed).unwrap();
    assert!(flushed == data[..MIB + 77]);
    writer.write_all(&data[MIB + 77..]).unwrap();
    writer.close().unwrap();
    assert_holds(&client, "/wal", &data);
}

#[test]
fn losing_every_replica_gives_errors_and_no_wrong_success() {
    let mut cluster = Cluster::start(1);
    let client = impatient(&cluster);
    client.write("/closed", b"bytes", &CreateOptions::default()).unwrap();
    let mut writer = client.create("/open", &CreateOptions::default()).unwrap();
    writer.write_all(b"flushed").unwrap();
    writer.hflush().unwrap();

    cluster.kill(Node::Data(1));
    writer.write_all(b"lost").unwrap();
    let new = client.write("/new", b"bytes", &CreateOptions::default());
    for outcome in [writer.close(), new, client.read("/closed").map(drop)] {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind, ErrorKind::NoReplicas, "{error}");
    }

    cluster.start_all().unwrap();
    let client = connect(&cluster);
    client.recover_lease("/open").unwrap();
    assert_holds(&client, "/open", b"flushed");
}

#[test]
fn a_read_survives_replicas_that_die_or_hang() {
    let mut cluster = Cluster::start(3);
    let data = random_bytes(3, 24 * MIB);
    connect(&cluster).write("/file", &data, &blocks_of(2 * MIB)).unwrap();
    let mut reader = connect(&cluster).open("/file").unwrap();
    let mut found = vec![0; data.len()];

    reader.read_exact(&mut found[..5 * MIB]).unwrap();
    cluster.kill(Node::Data(1));
    reader.read_exact(&mut found[5 * MIB..11 * MIB]).unwrap();
    cluster.freeze(Node::Data(2));
    reader.read_exact(&mut found[11 * MIB..]).unwrap();
    assert!(found == data);
    assert_holds(&connect(&cluster), "/file", &data);
}

#[test]
fn a_corrupt_replica_is_passed_over_and_reported() {
    let mut cluster = Cluster::start(2);
    let data = random_bytes(4, 4 * MIB);
    connect(&cluster).write("/file", &data, &CreateOptions::default()).unwrap();
    // Each replica is bad somewhere, so the reader must use both, whichever it starts with.
    rot(&mut cluster, Node::Data(1), &data[MIB / 2..][..16]);
    rot(&mut cluster, Node::Data(2), &data[3 * MIB..][..16]);
    let client = connect(&cluster);
    assert!(client.read("/file").unwrap() == data);
    eventually("the NameNode knows", || client.report().unwrap().corrupt_replicas > 0);
}

#[test]
fn corrupt_bytes_are_never_returned() {
    let mut cluster = Cluster::start(1);
    let data = random_bytes(5, 4 * MIB);
    connect(&cluster).write("/file", &data, &CreateOptions::default()).unwrap();
    rot(&mut cluster, Node::Data(1), &data[2 * MIB..][..16]);

    let client = connect(&cluster);
    let (reader, mut out) = (client.open("/file").unwrap(), [0; 4096]);
    reader.read_at(0, &mut out).unwrap();
    assert_eq!(out, data[..4096]);
    let error = reader.read_at(2 * MIB as u64, &mut out).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Corrupt, "{error}");
    assert!(error.message.contains("/file"), "{error}");
    assert_eq!(client.checksum("/file").unwrap_err().kind, ErrorKind::Corrupt);
}

#[test]
fn a_full_disk_gives_no_space_and_loses_nothing() {
    let cluster = Cluster::with(Setup {
        datanode: |config| config.devices[0].capacity = ByteSize::mib(256),
        ..Setup::default()
    });
    let (client, data) = (connect(&cluster), random_bytes(6, 4 * MIB));
    client.write("/kept", &data, &CreateOptions::default()).unwrap();
    let mut writer = client.create("/filler", &blocks_of(32 * MIB)).unwrap();
    let error = (0..100).try_for_each(|_| writer.write_all(&data)).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull, "{error}");
    assert_eq!(writer.close().unwrap_err().kind, ErrorKind::NoSpace);
    assert_holds(&client, "/kept", &data);

    client.delete("/filler", false).unwrap();
    let again = CreateOptions { overwrite: true, ..CreateOptions::default() };
    eventually("there is room again", || client.write("/after", &data, &again).is_ok());
    assert_holds(&client, "/after", &data);
}
