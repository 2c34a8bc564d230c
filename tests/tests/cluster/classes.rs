//! Device classes, moves and limits, under real DataNodes.

use std::thread;
use std::time::{Duration, Instant};

use ringfs_core::LeaderId;
use ringfs_core::config::{ByteSize, DeviceConfig};
use ringfs_core::limits::{KIB, MIB};
use ringfs_core::tiers::Class::{self, Archive, Hdd, Memory, Nvme};
use ringfs_core::tiers::Policy;
use ringfs_rpc::data::BlockCrc;
use ringfs_rpc::repair::{Authority, ClosedBlock, Move};

use crate::client::{assert_holds, blocks_of, connect};
use crate::disks::put;
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};
use crate::transfer::Block;

fn device(class: Class) -> DeviceConfig {
    let (path, capacity) = (class.name().into(), ByteSize::mib(256));
    DeviceConfig { path, capacity, class: Some(class), ..Default::default() }
}

/// The class of each replica on a node, as its heartbeats have it.
fn held(cluster: &Cluster, node: usize) -> Vec<Class> {
    let (report, address) = (cluster.report().unwrap(), cluster.address(Node::Data(node)));
    let node = report.datanodes.iter().find(|it| it.address == address).unwrap();
    node.devices.iter().flat_map(|it| vec![it.class; it.replicas as usize]).collect()
}

#[test]
fn hadoops_storage_types_go_down_the_chain_and_a_lazy_writer_needs_no_crcs() {
    let mut cluster = Cluster::with(Setup {
        datanodes: 3,
        datanode: |config| config.devices = [Hdd, Nvme, Archive].map(device).into(),
        ..Setup::default()
    });
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 3 * MIB + 7));
    block.classes = vec![Memory, Archive, Hdd];
    let mut stream = block.create();
    stream.checksum.kind = None;
    stream.stream(&data, 0..data.len());
    stream.close(data.len());
    cluster.kill(Node::Data(1));
    cluster.start_all().unwrap();
    block.assert_holds(&data);
    let placed = || [1, 2, 3].map(|node| held(&cluster, node));
    eventually("each is in its class", || placed() == [[Nvme], [Archive], [Hdd]]);
}

#[test]
fn a_move_that_a_kill_cuts_short_can_be_made_again() {
    let mut cluster = Cluster::with(Setup {
        datanode: |config| {
            let slow = DeviceConfig { max_bandwidth: ByteSize::mib(16), ..device(Archive) };
            config.devices = vec![device(Nvme), slow];
        },
        ..Setup::default()
    });
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(2, 4 * MIB));
    block.put(&data);
    let call = Move {
        // The NameNode knows nothing of this block.
        authority: Authority { leader: LeaderId { term: 1 << 30, member: 1 }, serial: 1 },
        block: ClosedBlock { id: block.id, stamp: block.stamp, len: data.len() as u64 },
        class: Archive,
    };
    // The copy takes a quarter of a second, and reading it back takes another.
    for delay in [100, 380] {
        let caller = block.clone();
        let mover = thread::spawn(move || caller.native(call));
        thread::sleep(Duration::from_millis(delay));
        cluster.kill(Node::Data(1));
        let _ = mover.join().unwrap();
        cluster.start_all().unwrap();
        block.assert_holds(&data);
        eventually("one copy is left", || held(&cluster, 1).len() == 1);
    }
    block.native(call).unwrap();
    eventually("it has moved", || held(&cluster, 1) == [Archive]);
    block.assert_holds(&data);
}

#[test]
fn moves_within_a_node_stay_within_the_repair_bandwidth() {
    let cluster = Cluster::with(Setup {
        datanode: |config| {
            config.devices = vec![device(Hdd), device(Archive)];
            (config.shards, config.repair_bandwidth) = (Some(2), ByteSize::mib(2));
        },
        ..Setup::default()
    });
    let (client, data) = (connect(&cluster), random_bytes(4, 6 * MIB));
    put(&cluster, "/file", &blocks_of(MIB), &data);
    let start = Instant::now();
    client.set_policy("/file", Policy::Cold).unwrap();
    eventually("all have moved", || held(&cluster, 1) == [Archive; 6]);
    assert!(start.elapsed() > Duration::from_millis(2800), "6 MiB take three seconds");
    assert_holds(&client, "/file", &data);
}

#[test]
fn all_shards_together_stay_within_a_devices_limits() {
    let cluster = Cluster::with(Setup {
        datanode: |config| {
            let (max_bandwidth, max_iops) = (ByteSize::mib(16), 200);
            config.devices = vec![DeviceConfig { max_bandwidth, max_iops, ..device(Hdd) }];
            (config.shards, config.cache_memory) = (Some(4), Some(ByteSize(0)));
        },
        ..Setup::default()
    });
    let (data, start) = (random_bytes(3, 8 * MIB), Instant::now());
    put(&cluster, "/file", &blocks_of(MIB), &data);
    assert_holds(&connect(&cluster), "/file", &data);
    assert!(start.elapsed() > Duration::from_millis(900), "16 MiB take a second");

    let (node, start) = (Block::new(&cluster, 0), Instant::now());
    thread::scope(|scope| {
        for located in connect(&cluster).locate("/file").unwrap() {
            let call = BlockCrc { block: located.id, stamp: located.stamp, len: KIB as u64 };
            let block = node.named(located.id);
            scope.spawn(move || (0..15).for_each(|_| assert!(block.native(call).is_ok())));
        }
    });
    assert!(start.elapsed() > Duration::from_millis(550), "120 reads take 0.6 s");
}
