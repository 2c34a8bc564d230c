//! Disks that are missing, damaged, replaced and rotten, under real DataNodes.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use ringfs_client::CreateOptions;
use ringfs_core::config::{ByteSize, DeviceConfig};
use ringfs_core::limits::{KIB, MIB};
use ringfs_rpc::data::BlockCrc;
use ringfs_rpc::repair::BalanceDisks;
use ringfs_tests::flip_bit;

use crate::client::{assert_holds, blocks_of, connect};
use crate::harness::{Cluster, Node, Setup, eventually, fails, random_bytes};
use crate::transfer::Block;

const NODE: Node = Node::Data(1);

pub fn devices(names: &[&str]) -> Vec<DeviceConfig> {
    let device = |name: &&str| DeviceConfig {
        path: name.into(),
        capacity: ByteSize::mib(256),
        ..Default::default()
    };
    names.iter().map(device).collect()
}

pub fn put(cluster: &Cluster, path: &str, options: &CreateOptions, data: &[u8]) {
    let client = connect(cluster);
    let mut writer = client.create(path, options).unwrap();
    writer.write_all(data).unwrap();
    writer.close().unwrap();
}

/// The replicas on each device of [`NODE`], or `None` for one that has failed.
fn replicas(cluster: &Cluster) -> Vec<Option<u64>> {
    let report = cluster.report().unwrap();
    let node = report.datanodes.iter().find(|it| it.address == cluster.address(NODE)).unwrap();
    node.devices.iter().map(|it| (!it.failed).then_some(it.replicas)).collect()
}

fn overwrite(store: &Path, at: u64, bytes: &[u8]) {
    fs::File::options().write(true).open(store).unwrap().write_all_at(bytes, at).unwrap();
}

#[test]
fn a_node_serves_its_other_devices_and_leaves_a_bad_one_alone() {
    let mut cluster = Cluster::with(Setup {
        datanode: |config| config.devices = devices(&["missing", "good", "header", "journal"]),
        ..Setup::default()
    });
    let (dir, data) = (cluster.dir(NODE), random_bytes(1, 16 * 200 * KIB));
    put(&cluster, "/before", &blocks_of(200 * KIB), &data);
    cluster.stop().unwrap();

    fs::rename(dir.join("missing"), dir.join("away")).unwrap();
    let stores = ["header", "journal"].map(|name| dir.join(name).join("blocks"));
    let contents = || stores.each_ref().map(|store| fs::read(store).unwrap());
    let intact = contents();
    overwrite(&stores[0], 0, &vec![7; MIB]);
    overwrite(&stores[1], MIB as u64, &vec![7; 8 * MIB]);
    let damaged = contents();
    cluster.start_all().unwrap();
    assert!(matches!(replicas(&cluster)[..], [None, Some(1..), None, None]));
    for cause in ["it is missing", "header is destroyed", "journal is damaged"] {
        eventually(cause, || cluster.log(NODE).contains(cause));
    }
    cluster.put("/after", &data);
    assert!(cluster.cat("/after") == data);
    cluster.stop().unwrap();
    assert!(contents() == damaged && !dir.join("missing").exists());

    fs::rename(dir.join("away"), dir.join("missing")).unwrap();
    stores.iter().zip(&intact).for_each(|(store, bytes)| overwrite(store, 0, &bytes[..9 * MIB]));
    cluster.start_all().unwrap();
    assert_holds(&connect(&cluster), "/before", &data);
}

#[test]
fn a_node_with_no_working_device_stops_until_one_is_replaced() {
    let mut cluster = Cluster::start(1);
    let device = cluster.dir(NODE).join("data");
    cluster.kill(NODE);
    fs::remove_dir_all(&device).unwrap();
    let config = cluster.config_path(NODE);
    let mut start = cluster.command(&["datanode", "--config", config.to_str().unwrap()]);
    assert!(fails(&mut start).contains("put an empty directory"));

    fs::create_dir(&device).unwrap();
    cluster.start_all().unwrap();
    cluster.put("/file", b"bytes");
    assert_eq!(cluster.cat("/file"), b"bytes");
}

#[test]
fn a_node_that_has_lost_its_folder_does_not_touch_its_old_devices() {
    let mut cluster = Cluster::start(1);
    cluster.put("/file", b"bytes");
    cluster.kill(NODE);
    let (dir, config) = (cluster.dir(NODE), cluster.config_path(NODE));
    let (identity, before) =
        (dir.join("identity.toml"), fs::read(dir.join("data/blocks")).unwrap());
    fs::rename(&identity, cluster.path("saved")).unwrap();
    let mut start = cluster.command(&["datanode", "--config", config.to_str().unwrap()]);
    assert!(fails(&mut start).contains("it belongs to DataNode"));
    assert!(fs::read(dir.join("data/blocks")).unwrap() == before);

    fs::rename(cluster.path("saved"), &identity).unwrap();
    cluster.start_all().unwrap();
    assert_eq!(cluster.cat("/file"), b"bytes");
}

#[test]
fn the_blocks_of_a_lost_device_return_to_the_nodes_other_one() {
    let mut cluster = Cluster::with(Setup {
        datanodes: 2,
        datanode: |config| config.devices = devices(&["a", "b"]),
        ..Setup::default()
    });
    let data = random_bytes(2, 10 * 200 * KIB);
    put(&cluster, "/file", &blocks_of(200 * KIB), &data);
    cluster.kill(NODE);
    fs::remove_dir_all(cluster.dir(NODE).join("a")).unwrap();
    cluster.start_all().unwrap();
    eventually("the blocks are back", || replicas(&cluster) == [None, Some(10)]);
    cluster.kill(Node::Data(2));
    assert_holds(&connect(&cluster), "/file", &data);
}

#[test]
fn rot_in_every_replica_is_found_without_a_reader_and_mended() {
    let mut cluster = Cluster::with(Setup {
        datanodes: 2,
        datanode: |config| config.scrub_period = Duration::from_secs(1),
        ..Setup::default()
    });
    let data = random_bytes(3, 3 * MIB);
    cluster.put("/file", &data);
    cluster.stop().unwrap();
    for (node, at) in [(NODE, 4 * KIB), (Node::Data(2), 2 * MIB)] {
        let flips = |at: usize| flip_bit(&cluster.dir(node), &data[at..at + 32]);
        assert!(flips(at) > 0);
    }
    cluster.start_all().unwrap();
    let located = connect(&cluster).locate("/file").unwrap().remove(0);
    let (nodes, len) = (Block::new(&cluster, 0), located.len);
    let call = BlockCrc { block: located.id, stamp: located.stamp, len };
    let is_good = |at| nodes.on(&[at]).named(located.id).native(call).is_ok();
    let has_found = |node| cluster.log(node).contains("has a damaged replica");
    eventually("a scrubber finds the rot", || cluster.datanodes().into_iter().any(has_found));
    eventually("both replicas are good", || is_good(0) && is_good(1));
    assert!(cluster.cat("/file") == data);
}

#[test]
fn replicas_move_to_a_device_that_was_added() {
    let mut cluster = Cluster::with(Setup {
        datanode: |config| config.devices = devices(&["old"]),
        ..Setup::default()
    });
    let data = random_bytes(4, 40 * 200 * KIB);
    put(&cluster, "/file", &blocks_of(200 * KIB), &data);
    cluster.kill(NODE);
    cluster.edit_datanodes(|config| config.devices = devices(&["old", "new"]));
    cluster.start_all().unwrap();
    let (node, call) = (Block::new(&cluster, 0), BalanceDisks { threshold_percent: 0 });
    assert!(node.native(call).unwrap() > 0);
    eventually("no more can move", || node.native(call) == Ok(0));
    eventually("they are even", || {
        matches!(replicas(&cluster)[..], [Some(20..=22), Some(18..=20)])
    });
    cluster.kill(NODE);
    cluster.start_all().unwrap();
    assert_holds(&connect(&cluster), "/file", &data);
}
