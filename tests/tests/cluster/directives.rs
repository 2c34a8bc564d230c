//! `ringfs cache`, and the memory replicas that directives and demand lead to.

use std::collections::BTreeSet;

use ringfs_client::blocking::Client;
use ringfs_client::{ClientOptions, CreateOptions, DirectiveFilter, DirectiveOptions};
use ringfs_core::config::ByteSize;
use ringfs_core::limits::{KIB, MIB};
use serde_json::Value;

use crate::harness::{Cluster, Setup, eventually, random_bytes, run, succeeds};

fn start(namenodes: usize, datanodes: usize) -> (Cluster, Client) {
    let setup = Setup { namenodes, datanodes, ..Setup::default() };
    let cluster =
        Cluster::with(Setup { datanode: |it| it.cache_memory = Some(ByteSize::mib(64)), ..setup });
    let options = ClientOptions { shared_memory: false, ..ClientOptions::default() };
    let client = Client::connect_with(&cluster.url(), options).unwrap();
    (cluster, client)
}

fn write_once(client: &Client, path: &str, content: &[u8]) {
    let (replication, block_size) = (Some(1), Some(MIB as u64));
    let options = CreateOptions { replication, block_size, ..CreateOptions::default() };
    client.write(path, content, &options).unwrap();
}

fn objects(cluster: &Cluster, arguments: &[&str]) -> Vec<Value> {
    let output = cluster.ok(&[arguments, &["--json"]].concat());
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn await_cached(client: &Client, path: &str, replicas: usize) {
    eventually(&format!("{path} has {replicas} memory replicas"), || {
        client.locate(path).unwrap().iter().all(|block| block.cached.len() == replicas)
    });
}

#[test]
fn a_directory_is_cached_as_it_changes_and_until_it_is_uncached() {
    let (cluster, client) = start(1, 2);
    let mut content = random_bytes(1, MIB + 5000);
    write_once(&client, "/d/a", &content);
    write_once(&client, "/d/sub/deep", b"deep");
    let entry = objects(&cluster, &["cache", "/d", "--replicas", "2", "--wait"]).remove(0);
    assert_eq!((&entry["id"], &entry["pool"]), (&1.into(), &"default".into()));
    assert_eq!(entry["bytes_cached"], 2 * content.len());
    assert!(client.locate("/d/sub/deep").unwrap()[0].cached.is_empty());
    let checksum = ringfs_core::crc::crc32c(&content);
    for _ in 0..8 {
        assert!(client.read("/d/a").unwrap() == content);
        assert_eq!(client.checksum("/d/a").unwrap(), checksum);
    }

    succeeds(&mut cluster.command(&["append", "-", "/d/a"]), b"more");
    content.extend(b"more");
    client.rename("/d/sub/deep", "/d/b", false).unwrap();
    (0..8).for_each(|_| assert!(client.read("/d/a").unwrap() == content));
    ["/d/a", "/d/b"].iter().for_each(|path| await_cached(&client, path, 2));
    assert_eq!(objects(&cluster, &["cache", "/d/", "--replicas", "1"])[0]["id"], 1);
    await_cached(&client, "/d/a", 1);

    cluster.ok(&["cache", "-r", "/d", "--wait"]);
    let listing = cluster.ok(&["cache", "list"]);
    for flags in [&["--json"][..], &["--url", &cluster.url()]] {
        for command in [&["list"][..], &["pool", "list"]] {
            let before = cluster.ok(&[&["cache"], flags, command].concat());
            assert_eq!(before, cluster.ok(&[&["cache"], command, flags].concat()));
        }
    }
    assert!(cluster.fails(&["cache", "--pool", "p", "list"]).contains("go after"));
    assert!(listing.contains(" cached ") && listing.contains("/d/sub"), "{listing}");
    assert_eq!(objects(&cluster, &["uncache", "-r", "/d"]).len(), 2);
    await_cached(&client, "/d/a", 0);
    eventually("the memory is free", || {
        client.report().unwrap().datanodes.iter().all(|node| node.memory.pinned_bytes == 0)
    });
    assert!(cluster.fails(&["uncache", "/d"]).contains("has no directive"));
    assert!(cluster.fails(&["cache", "/none"]).contains("no such file"));
}

#[test]
fn a_pool_limits_its_directives() {
    let (cluster, client) = start(1, 1);
    write_once(&client, "/f", &random_bytes(2, 100 * KIB));
    cluster.ok(&["cache", "pool", "add", "p", "--limit", "64KiB", "--max-ttl", "1h"]);
    let refusal = cluster.fails(&["cache", "/f", "--pool", "p"]);
    assert!(refusal.contains("would exceed pool p's remaining capacity of 65536"), "{refusal}");
    assert!(cluster.fails(&["cache", "/f", "--pool", "p", "--ttl", "2h"]).contains("exceeds"));
    assert!(cluster.fails(&["cache", "/f", "--pool", "q"]).contains("Unknown pool q"));
    let output = run(&mut cluster.command(&["cache", "/f", "--pool", "p", "--force", "-w"]), b"");
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && errors.contains("past the pool's limit"), "{errors}");

    cluster.ok(&["cache", "pool", "set", "p", "--limit", "unlimited"]);
    cluster.ok(&["cache", "/f", "--pool", "p", "--wait"]);
    let pool = objects(&cluster, &["cache", "pool", "list"]).remove(0);
    assert_eq!((&pool["bytes_cached"], &pool["limit_bytes"]), (&(100 * KIB).into(), &Value::Null));
    cluster.ok(&["cache", "/f", "--pool", "p", "--ttl", "1s"]);
    await_cached(&client, "/f", 0);
    assert_eq!(objects(&cluster, &["cache", "list", "/f"])[0]["has_expired"], true);
    cluster.ok(&["cache", "pool", "remove", "p"]);
    assert_eq!(client.directives(DirectiveFilter::default()).unwrap(), []);
}

#[test]
fn directives_outlive_the_leader_a_datanode_and_a_restart() {
    let (mut cluster, client) = start(3, 3);
    let content = random_bytes(3, 300 * KIB);
    client.write("/f", &content, &CreateOptions::default()).unwrap();
    let options = DirectiveOptions { replicas: Some(2), ..DirectiveOptions::default() };
    client.cache("/f", options).unwrap();
    await_cached(&client, "/f", 2);
    client.checkpoint().unwrap();
    client.failover(None).unwrap();
    let lost = client.locate("/f").unwrap()[0].nodes[0].clone();
    let node = cluster.node_at(&lost.address).unwrap();
    cluster.kill(node);
    eventually("another node has it", || {
        let cached = client.locate("/f").unwrap().remove(0).cached;
        cached.len() == 2 && !cached.contains(&lost.id)
    });
    cluster.kill_all();
    cluster.start_all().unwrap();
    eventually("it is cached again", || {
        client.directives(DirectiveFilter::default()).unwrap()[0].is_cached()
    });
    assert!(client.read("/f").unwrap() == content);
}

#[test]
fn readers_of_a_hot_block_spread_to_a_node_without_a_durable_replica() {
    let (_cluster, client) = start(1, 2);
    let content = random_bytes(4, MIB);
    write_once(&client, "/hot", &content);
    let served = || {
        let nodes = client.report().unwrap().datanodes.into_iter();
        BTreeSet::from_iter(nodes.filter(|node| node.memory.hit_bytes > 0).map(|node| node.id))
    };
    eventually("both nodes serve it", || {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    (0..20).for_each(|_| assert!(client.read("/hot").unwrap() == content))
                });
            }
        });
        served().len() == 2
    });
    await_cached(&client, "/hot", 0);
}
