//! Memory replicas of real DataNodes, and the clients that read them through shared memory.

mod requests;

use std::io::Write;

use ringfs_client::blocking::Client;
use ringfs_client::{ClientOptions, CreateOptions, DirectiveOptions};
use ringfs_core::config::ByteSize;
use ringfs_core::limits::MIB;

use crate::client::{assert_holds, blocks_of, connect};
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};
use crate::transfer::Block;

/// Its DataNodes have one shard, with a budget of 16 MiB.
fn prepare(datanodes: usize) -> Cluster {
    Cluster::prepare(Setup {
        datanodes,
        datanode: |it| (it.shards, it.cache_memory) = (Some(1), Some(ByteSize::mib(16))),
        ..Setup::default()
    })
}

fn start(datanodes: usize) -> (Cluster, Client) {
    let mut cluster = prepare(datanodes);
    cluster.start_all().unwrap();
    let client = connect(&cluster);
    (cluster, client)
}

/// Checks a file's bytes, and gives how many came through shared memory.
#[track_caller]
fn read(client: &Client, path: &str, expected: &[u8]) -> usize {
    let before = client.shared_memory_bytes();
    assert!(client.read(path).unwrap() == expected, "the bytes of {path} differ");
    (client.shared_memory_bytes() - before) as usize
}

#[track_caller]
fn read_until_shared(client: &Client, path: &str, expected: &[u8]) {
    eventually("all of the file is shared", || read(client, path, expected) == expected.len());
}

fn pinned_bytes(cluster: &Cluster) -> usize {
    let nodes = cluster.report().unwrap().datanodes;
    nodes.iter().map(|node| node.memory.pinned_bytes as usize).sum()
}

fn cached_replicas(client: &Client, path: &str) -> usize {
    client.locate(path).unwrap().iter().map(|block| block.cached.len()).sum()
}

#[test]
fn a_file_that_is_read_again_and_again_is_shared_and_follows_every_change() {
    let ((mut cluster, client), mut data) = (start(1), random_bytes(1, 4 * MIB + 700_001));
    client.write("/f", &data, &blocks_of(2 * MIB)).unwrap();
    assert_eq!(read(&client, "/f", &data), 0);
    read_until_shared(&client, "/f", &data);

    let (reader, mut rng) = (client.open("/f").unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let (start, before) = (rng.usize(..data.len()), client.shared_memory_bytes());
        let mut out = vec![0; rng.usize(1..20_000).min(data.len() - start)];
        assert_eq!(reader.read_at(start as u64, &mut out), Ok(out.len()));
        assert!(out == data[start..][..out.len()]);
        let piece = reader.piece_at(start as u64, 1).unwrap();
        assert!(piece.chunks().eq([&data[start..=start]]));
        assert_eq!(client.shared_memory_bytes() - before, out.len() as u64 + 1);
    }
    let options = ClientOptions { shared_memory: false, ..ClientOptions::default() };
    let plain = Client::connect_with(&cluster.url(), options).unwrap();
    assert!((0..5).all(|_| read(&plain, "/f", &data) == 0));

    // The last block keeps its id and its length, and gets other bytes.
    let (cut, tail) = (data.len() - 1000, random_bytes(2, 1000));
    client.truncate("/f", cut as u64).unwrap();
    let before = client.shared_memory_bytes();
    assert!(reader.piece_at(cut as u64, 1000).is_err(), "an earlier reader got what was cut off");
    assert_eq!(client.shared_memory_bytes(), before);
    let mut writer = client.append("/f").unwrap();
    writer.write_all(&tail).unwrap();
    writer.close().unwrap();
    data[cut..].copy_from_slice(&tail);
    read_until_shared(&client, "/f", &data);

    cluster.kill(Node::Data(1));
    cluster.restart(Node::Data(1)).unwrap();
    eventually("the node has loaded the file anew", || {
        read(&client, "/f", &data) == data.len() && pinned_bytes(&cluster) > data.len()
    });
    client.delete("/f", false).unwrap();
    eventually("the client has let go", || pinned_bytes(&cluster) == 0);
}

#[test]
fn an_evicted_replica_stays_intact_and_counts_for_as_long_as_it_is_mapped() {
    let (cluster, client) = start(1);
    let (hot, ordered) = (random_bytes(1, 8 * MIB), random_bytes(2, 12 * MIB));
    client.write("/hot", &hot, &blocks_of(4 * MIB)).unwrap();
    client.write("/ordered", &ordered, &blocks_of(4 * MIB)).unwrap();
    read_until_shared(&client, "/hot", &hot);
    let reader = client.open("/hot").unwrap();
    let pieces = [0, 4 * MIB].map(|start| (start, reader.piece_at(start as u64, 5000).unwrap()));

    client.cache("/ordered", DirectiveOptions::default()).unwrap();
    eventually("the order has revoked the hot file", || read(&client, "/hot", &hot) == 0);
    eventually("one ordered block fits", || cached_replicas(&client, "/ordered") > 0);
    assert_holds(&client, "/ordered", &ordered);
    assert_eq!(cached_replicas(&client, "/ordered"), 1);
    assert!(pinned_bytes(&cluster) <= 16 * MIB);
    assert!(pieces.iter().all(|(start, it)| it.chunks().eq([&hot[*start..][..5000]])));

    drop(pieces);
    eventually("all ordered blocks fit", || cached_replicas(&client, "/ordered") == 3);
    read_until_shared(&client, "/ordered", &ordered);
}

#[test]
fn a_node_without_the_block_serves_an_extra_replica_until_it_is_outdated() {
    let ((mut cluster, client), data) = (start(2), random_bytes(1, MIB + 77));
    client
        .write("/f", &data, &CreateOptions { replication: Some(1), ..blocks_of(2 * MIB) })
        .unwrap();
    let located = client.locate("/f").unwrap().remove(0);
    let mut extra = Block::new(&cluster, 0).named(located.id);
    extra.nodes.retain(|node| node.id != located.nodes[0].id);
    client.cache("/f", DirectiveOptions { replicas: Some(2), ..Default::default() }).unwrap();
    eventually("both nodes hold it", || cached_replicas(&client, "/f") == 2);
    assert!(extra.read(0..data.len()).unwrap() == data);

    cluster.kill(Node::Name(1));
    eventually("a node with no leader gives it up", || extra.read(0..1).is_err());
    cluster.restart(Node::Name(1)).unwrap();
    eventually("both nodes hold it again", || cached_replicas(&client, "/f") == 2);

    client.truncate("/f", MIB as u64).unwrap();
    eventually("the old stamp is not served", || extra.read(0..1).is_err());
    eventually("both hold the shorter block", || cached_replicas(&client, "/f") == 2);
    extra.stamp = client.locate("/f").unwrap()[0].stamp;
    assert!(extra.read(0..MIB).unwrap() == data[..MIB]);

    let durable = cluster.node_at(&located.nodes[0].address).unwrap();
    cluster.freeze(durable);
    read_until_shared(&client, "/f", &data[..MIB]);

    // The node whose replica is mapped cannot revoke it, and the block gets its old length again.
    let (frozen, mut changed) = (cluster.node_at(&extra.nodes[0].address).unwrap(), data);
    cluster.thaw(durable);
    cluster.freeze(frozen);
    changed.splice(MIB - 1000.., random_bytes(2, 1000));
    eventually("its node is heard", || client.truncate("/f", MIB as u64 - 1000).is_ok());
    let mut writer = client.append("/f").unwrap();
    writer.write_all(&changed[MIB - 1000..]).unwrap();
    writer.close().unwrap();
    assert_holds(&client, "/f", &changed);

    cluster.thaw(frozen);
    extra.stamp = client.locate("/f").unwrap()[0].stamp;
    eventually("it serves the new bytes", || extra.read(0..MIB).is_ok_and(|it| it == changed));
    client.delete("/f", false).unwrap();
    eventually("a deleted block is not served", || extra.read(0..1).is_err());
}
