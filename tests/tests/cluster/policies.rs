//! Storage policies, under real nodes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use ringfs_client::blocking::Client;
use ringfs_client::{CreateOptions, Policy};
use ringfs_core::config::{ByteSize, DeviceConfig};
use ringfs_core::limits::{KIB, MIB};
use ringfs_core::tiers::Class::{self, Archive, Hdd, Ssd};

use crate::client::{assert_holds, blocks_of, connect};
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};

fn device(class: Class, mib: u64) -> DeviceConfig {
    let (path, capacity) = (class.name().into(), ByteSize::mib(mib));
    DeviceConfig { path, capacity, class: Some(class), ..Default::default() }
}

/// The classes of each block's replicas.
fn classes(client: &Client, path: &str) -> Vec<Vec<Class>> {
    let mut blocks: Vec<_> =
        client.locate(path).unwrap().into_iter().map(|it| it.classes).collect();
    blocks.iter_mut().for_each(|classes| classes.sort());
    blocks
}

/// The replicas that the nodes say they have on a class, and the bytes that those devices use.
fn stored(client: &Client, class: Class) -> (u64, u64) {
    let devices = client.report().unwrap().datanodes.into_iter().flat_map(|node| node.devices);
    let of_class = devices.filter(|device| device.class == class);
    of_class.fold((0, 0), |sum, device| (sum.0 + device.replicas, sum.1 + device.used_bytes))
}

#[test]
fn blocks_are_written_to_their_classes_and_follow_a_rename() {
    let cluster = Cluster::with(Setup {
        datanodes: 3,
        datanode: |config| config.devices = [Ssd, Hdd, Archive].map(|it| device(it, 256)).into(),
        ..Setup::default()
    });
    let (client, data) = (connect(&cluster), random_bytes(1, 600 * KIB));
    let meanings = [
        (Policy::Warm, [Hdd, Archive, Archive]),
        (Policy::OneSsd, [Ssd, Hdd, Hdd]),
        (Policy::Cold, [Archive; 3]),
        (Policy::AllSsd, [Ssd; 3]),
        (Policy::LazyPersist, [Hdd; 3]),
    ];
    let mut old = "/old".to_owned();
    client.write(&old, &data, &blocks_of(300 * KIB)).unwrap();
    assert_eq!(classes(&client, &old), [[Hdd; 3]; 2]);
    for (policy, wanted) in meanings {
        cluster.ok(&["mkdir", &format!("/{policy}")]);
        client.set_policy(&format!("/{policy}"), policy).unwrap();
        let (new, moved) = (format!("/{policy}/new"), format!("/{policy}/old"));
        client.write(&new, &data, &blocks_of(300 * KIB)).unwrap();
        assert!(policy == Policy::LazyPersist || classes(&client, &new) == [wanted; 2], "{policy}");
        cluster.ok(&["mv", &old, &moved]);
        old = moved;
        for path in [&new, &old] {
            eventually(path, || classes(&client, path) == [wanted; 2]);
            assert_holds(&client, path, &data);
        }
    }
    eventually("the last job has ended", || {
        client.policy_status("/").unwrap().in_place.blocks == 12
    });
    let counts = || [Ssd, Hdd, Archive].map(|class| stored(&client, class).0);
    eventually("the nodes agree", || counts() == [8, 18, 10]);
}

/// Stops the reader when the test ends, also by a panic.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn moves_between_nodes_survive_the_death_of_a_source_a_target_and_the_leader() {
    const BLOCKS: u64 = 32;
    let mut cluster = Cluster::prepare(Setup { namenodes: 3, datanodes: 4, ..Setup::default() });
    let class = std::cell::Cell::new(Archive);
    cluster.edit_datanodes(|config| {
        class.set(if class.get() == Archive { Ssd } else { Archive });
        (config.devices, config.repair_bandwidth) =
            (vec![device(class.get(), 256)], ByteSize::mib(4));
    });
    cluster.start_all().unwrap();
    let (client, data) = (connect(&cluster), random_bytes(2, BLOCKS as usize * 256 * KIB));
    let options = CreateOptions { replication: Some(2), ..blocks_of(256 * KIB) };
    client.write("/f", &data, &options).unwrap();
    assert_eq!(classes(&client, "/f"), [[Ssd; 2]; BLOCKS as usize]);

    // Empty devices have journals, and space is taken in whole segments.
    let overhead = stored(&client, Archive).1 + 6 * MIB as u64;
    let (reader, is_over) = (connect(&cluster), AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                assert_holds(&reader, "/f", &data);
                thread::sleep(std::time::Duration::from_millis(50));
            }
        });
        let (down, up) = ((Policy::Cold, Archive, Ssd), (Policy::AllSsd, Ssd, Archive));
        // The first node is a source in one round, and a target in the next.
        let victims = [Node::Data(1), Node::Data(1), cluster.leader().unwrap()];
        for ((policy, to, from), victim) in [down, up, down].into_iter().zip(victims) {
            client.set_policy("/f", policy).unwrap();
            eventually("a move has begun", || classes(&client, "/f").concat().contains(&to));
            cluster.kill(victim);
            cluster.restart(victim).unwrap();
            eventually("all have moved", || classes(&client, "/f") == [[to; 2]; BLOCKS as usize]);
            eventually("no space is leaked", || {
                let (source, target) = (stored(&client, from), stored(&client, to));
                (source.0, target.0) == (0, 2 * BLOCKS)
                    && source.1 <= overhead
                    && target.1 <= overhead + 2 * data.len() as u64
            });
        }
    });
    assert_holds(&client, "/f", &data);
    eventually("the last job has ended", || {
        client.policy_status("/").unwrap().in_place.blocks == BLOCKS
    });
}

#[test]
fn under_auto_a_block_that_is_read_again_and_again_rises() {
    let cluster = Cluster::with(Setup {
        datanode: |config| config.devices = vec![device(Ssd, 256), device(Hdd, 256)],
        ..Setup::default()
    });
    let (client, data) = (connect(&cluster), random_bytes(3, MIB));
    for path in ["/hot", "/cold"] {
        client.write(path, &data, &CreateOptions::default()).unwrap();
    }
    client.set_policy("/", Policy::Auto).unwrap();
    eventually("it has risen", || {
        assert!(cluster.cat("/hot") == data);
        classes(&client, "/hot") == [[Ssd]]
    });
    assert_eq!(classes(&client, "/cold"), [[Hdd]]);
    assert_holds(&client, "/hot", &data);
}
