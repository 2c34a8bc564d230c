//! DataNodes with several devices, with little memory, and with NameNodes that come and go.

use std::io::Write;

use futures_util::future::try_join_all;
use ringfs_client::CreateOptions;
use ringfs_core::config::ByteSize;
use ringfs_core::limits::{KIB, MIB};

use crate::client::{assert_holds, blocks_of, connect};
use crate::disks::devices;
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};

#[test]
fn blocks_spread_over_devices_which_may_be_reordered_and_added() {
    let mut cluster = Cluster::with(Setup {
        datanode: |config| config.devices = devices(&["a", "b"]),
        ..Setup::default()
    });
    let (client, data) = (connect(&cluster), random_bytes(1, 8 * MIB));
    let mut writer = client.create("/file", &blocks_of(200 * KIB)).unwrap();
    writer.write_all(&data).unwrap();
    writer.close().unwrap();
    let replicas = |cluster: &Cluster| -> Vec<u64> {
        cluster.report().unwrap().datanodes[0].devices.iter().map(|it| it.replicas).collect()
    };
    eventually("all blocks are reported", || replicas(&cluster).iter().sum::<u64>() == 41);
    let before = replicas(&cluster);
    assert!(before.iter().all(|count| *count >= 15), "{before:?}");

    cluster.kill_all();
    cluster.edit_datanodes(|config| config.devices = devices(&["new", "b", "a"]));
    cluster.start_all().unwrap();
    assert_holds(&client, "/file", &data);
    assert_eq!(replicas(&cluster), [0, before[1], before[0]]);
    client.delete("/file", false).unwrap();
    eventually("the blocks are gone", || replicas(&cluster) == [0, 0, 0]);
}

/// The chains run in every direction, and offer each shard many times its budget.
#[test]
fn full_pools_neither_deadlock_nor_grow() {
    let cluster = Cluster::with(Setup {
        datanodes: 3,
        datanode: |it| (it.shard_memory, it.cache_memory) = (ByteSize::mib(8), Some(ByteSize(0))),
        ..Setup::default()
    });
    let (url, data) = (cluster.url(), random_bytes(2, 5 * MIB));
    let round_trip = async |number: usize| {
        let (client, path) = (ringfs_client::Client::connect(&url).await?, format!("/{number}"));
        let mut writer = client.create(&path, &CreateOptions::default()).await?;
        writer.write_all(&data).await?;
        writer.close().await?;
        assert_eq!(client.locate(&path).await?[0].nodes.len(), 3, "a chain broke");
        assert!(client.read(&path).await? == data);
        ringfs_core::Result::<()>::Ok(())
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(try_join_all((0..48).map(round_trip))).unwrap();

    for node in cluster.report().unwrap().datanodes {
        let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid)).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak: usize = peak.trim_end_matches("kB").trim().parse().unwrap();
        assert!(peak * KIB < 48 * data.len() / 2, "a DataNode grew to {peak} KiB");
    }
}

#[test]
fn a_node_learns_the_other_namenodes_from_one_and_remembers_them() {
    let mut cluster = Cluster::prepare(Setup { namenodes: 3, ..Setup::default() });
    let (node, first) = (Node::Data(1), cluster.address(Node::Name(1)).to_owned());
    cluster.edit_datanodes(|config| config.namenodes = vec![first.clone()]);
    cluster.start_all().unwrap();
    cluster.put("/before", b"bytes");

    cluster.freeze(Node::Name(1));
    cluster.kill(node);
    cluster.restart(node).unwrap();
    cluster.wait_ready().unwrap();
    cluster.put("/after", b"bytes");
    assert_eq!(cluster.cat("/before"), cluster.cat("/after"));
}
