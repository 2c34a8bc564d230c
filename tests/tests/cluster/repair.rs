//! Repair, drain and balance.

use std::io::Write;
use std::time::Duration;

use ringfs_client::blocking::Client;
use ringfs_client::{Changes, CreateOptions, Duty, ErrorKind, ListEdit};
use ringfs_core::NodeId;
use ringfs_core::config::ByteSize;
use ringfs_core::limits::{KIB, MIB};
use ringfs_tests::flip_bit;

use crate::client::{assert_holds, blocks_of, connect};
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};

fn hasty(datanodes: usize) -> Setup {
    Setup { datanodes, namenode: |it| it.repair_delay = Duration::from_secs(1), ..Setup::default() }
}

fn id_of(cluster: &Cluster, client: &Client, node: Node) -> NodeId {
    client.find_node(cluster.address(node)).unwrap().id
}

/// The nodes of each block of a file.
fn holders(cluster: &Cluster, client: &Client, path: &str) -> Vec<Vec<Node>> {
    let blocks = client.locate(path).unwrap().into_iter();
    blocks
        .map(|it| it.nodes.iter().map(|it| cluster.node_at(&it.address).unwrap()).collect())
        .collect()
}

/// The replicas that each live node says it has.
fn stored(client: &Client) -> Vec<u64> {
    let live = client.report().unwrap().datanodes.into_iter().filter(|node| node.is_live);
    live.map(|node| node.devices.iter().map(|device| device.replicas).sum()).collect()
}

/// Waits until the live nodes have this many replicas, and nothing is left to repair.
#[track_caller]
fn await_replicas(client: &Client, replicas: u64) {
    eventually("repair is done", || {
        let (report, roster) = (client.report().unwrap(), client.roster().unwrap());
        let troubles =
            report.under_replicated_blocks + report.missing_blocks + report.corrupt_replicas;
        troubles + roster.repairs_queued + roster.repairs_running == 0
            && stored(client).iter().sum::<u64>() == replicas
    });
}

fn set_replication(client: &Client, path: &str, replication: u8) {
    let changes = Changes { replication: Some(replication), ..Changes::default() };
    client.set_attributes(path, changes).unwrap();
}

#[test]
fn a_dead_node_is_replaced_under_a_new_leader_and_is_surplus_when_it_returns() {
    let mut cluster = Cluster::with(Setup { namenodes: 3, ..hasty(4) });
    let (client, data) = (connect(&cluster), random_bytes(1, 9 * MIB));
    client.write("/large", &data, &blocks_of(3 * MIB)).unwrap();
    client.write("/small", &data[..300 * KIB], &blocks_of(KIB)).unwrap();
    let (dead, leader) = (holders(&cluster, &client, "/large")[0][0], cluster.leader().unwrap());
    cluster.kill(dead);
    cluster.kill(leader);
    eventually("the node is dead", || stored(&client).len() == 3);
    await_replicas(&client, 3 * 303);

    cluster.restart(leader).unwrap();
    cluster.restart(dead).unwrap();
    eventually("its replicas are known", || stored(&client).len() == 4);
    await_replicas(&client, 3 * 303);
    assert!(holders(&cluster, &client, "/small").iter().all(|nodes| nodes.len() == 3));
    cluster.datanodes().into_iter().skip(2).for_each(|node| cluster.kill(node));
    assert_holds(&client, "/large", &data);
    assert_holds(&client, "/small", &data[..300 * KIB]);
}

#[test]
fn a_block_with_one_copy_left_does_not_wait_for_the_delay() {
    let mut cluster = Cluster::start(3);
    let (client, data) = (connect(&cluster), random_bytes(2, MIB));
    let options = CreateOptions { replication: Some(2), ..CreateOptions::default() };
    client.write("/f", &data, &options).unwrap();
    let first = holders(&cluster, &client, "/f").remove(0);
    cluster.freeze(first[0]);
    eventually("there is a new copy", || holders(&cluster, &client, "/f")[0].len() == 3);
    first.into_iter().for_each(|node| cluster.kill(node));
    assert_holds(&client, "/f", &data);
}

#[test]
fn a_block_whose_every_replica_has_rotted_is_mended_without_a_spare_node() {
    let mut cluster = Cluster::with(Setup {
        datanodes: 3,
        datanode: |config| config.scrub_period = Duration::from_secs(1),
        ..Setup::default()
    });
    let (client, data) = (connect(&cluster), random_bytes(3, 2 * MIB));
    client.write("/f", &data, &CreateOptions::default()).unwrap();
    cluster.kill_all();
    for (at, node) in cluster.datanodes().into_iter().enumerate() {
        assert!(flip_bit(&cluster.dir(node), &data[at * 512 * KIB..][..32]) > 0);
    }
    cluster.start_all().unwrap();
    // With the others dead, a read has only this node's bytes.
    for node in cluster.datanodes() {
        eventually("the replica is mended", || {
            let others = cluster.datanodes().into_iter().filter(|&other| other != node);
            let others: Vec<_> = others.collect();
            await_replicas(&client, 3);
            others.iter().for_each(|&other| cluster.kill(other));
            let found = connect(&cluster).read("/f");
            others.iter().for_each(|&other| cluster.restart(other).unwrap());
            found.is_ok_and(|found| found == data)
        });
    }
}

#[test]
fn a_change_of_replication_keeps_the_one_good_copy_and_the_second_rack() {
    let mut cluster = Cluster::prepare(hasty(3));
    cluster.edit_datanode(Node::Data(3), |config| config.rack = "/far".into()).unwrap();
    cluster.start_all().unwrap();
    let (client, data) = (connect(&cluster), random_bytes(4, MIB));
    client.write("/f", &data, &CreateOptions::default()).unwrap();
    for node in [Node::Data(2), Node::Data(3)] {
        assert!(flip_bit(&cluster.dir(node), &data[..32]) > 0);
    }
    set_replication(&client, "/f", 1);
    await_replicas(&client, 1);
    assert_eq!(holders(&cluster, &client, "/f"), [[Node::Data(1)]]);
    set_replication(&client, "/f", 2);
    await_replicas(&client, 2);
    cluster.kill(Node::Data(1));
    assert!(holders(&cluster, &client, "/f")[0].contains(&Node::Data(3)));
    assert_holds(&client, "/f", &data);
}

#[test]
fn a_drained_node_can_be_shut_out_and_lost() {
    let mut cluster = Cluster::start(2);
    let (client, data) = (connect(&cluster), random_bytes(5, MIB));
    let options = CreateOptions { replication: Some(1), ..blocks_of(64 * KIB) };
    client.write("/closed", &data, &options).unwrap();
    let mut writer = client.create("/open", &options).unwrap();
    writer.write_all(&data[..1000]).unwrap();
    writer.hflush().unwrap();
    let node = holders(&cluster, &client, "/open")[0][0];
    let other = cluster.datanodes().into_iter().find(|&other| other != node).unwrap();
    let list = [cluster.address(other).to_owned()];
    eventually("the replicas are reported", || stored(&client).iter().sum::<u64>() >= 16);
    assert_eq!(client.edit_allow_list(ListEdit::Set, &list).unwrap_err().kind, ErrorKind::Busy);

    client.set_duty(id_of(&cluster, &client, node), Duty::Drain).unwrap();
    eventually("it is drained", || client.find_node(cluster.address(node)).unwrap().can_stop);
    client.edit_allow_list(ListEdit::Set, &list).unwrap();
    eventually("the node says why it is refused", || cluster.log(node).contains("allow-list"));
    cluster.kill(node);
    writer.write_all(&data[1000..]).unwrap();
    writer.close().unwrap();
    assert_holds(&client, "/closed", &data);
    assert_holds(&client, "/open", &data);
}

#[test]
fn balance_fills_a_new_node() {
    let mut cluster = Cluster::with(Setup {
        datanodes: 2,
        datanode: |config| config.devices[0].capacity = ByteSize::mib(256),
        ..Setup::default()
    });
    let (client, data) = (connect(&cluster), random_bytes(6, 30 * MIB));
    let options = CreateOptions { replication: Some(2), ..blocks_of(MIB) };
    client.write("/f", &data, &options).unwrap();
    let new = cluster.add(Node::Data).unwrap();
    cluster.restart(new).unwrap();
    eventually("the nodes are balanced", || client.balance(1).unwrap().is_done);
    await_replicas(&client, 60);
    assert!(stored(&client).iter().all(|count| (16..=24).contains(count)), "{:?}", stored(&client));
    cluster.kill(Node::Data(1));
    assert_holds(&client, "/f", &data);
}

#[test]
fn a_lease_is_recovered_from_the_one_node_that_is_neither_dead_nor_frozen() {
    let mut cluster = Cluster::start(3);
    let (client, data) = (connect(&cluster), random_bytes(7, 300 * KIB));
    let mut writer = client.create("/f", &CreateOptions::default()).unwrap();
    for part in data.chunks(100 * KIB) {
        writer.write_all(part).unwrap();
        writer.hflush().unwrap();
    }
    let chain = holders(&cluster, &client, "/f").remove(0);
    cluster.freeze(chain[0]);
    cluster.kill(chain[1]);
    connect(&cluster).recover_lease("/f").unwrap();
    assert_holds(&client, "/f", &data);

    cluster.thaw(chain[0]);
    cluster.restart(chain[1]).unwrap();
    await_replicas(&client, 3);
    cluster.kill(chain[2]);
    assert_holds(&client, "/f", &data);
}
