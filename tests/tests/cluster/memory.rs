//! The memory tier of real DataNodes, as both kinds of reader see it.

use std::io::Write;

use ringfs_client::ClientOptions;
use ringfs_client::blocking::Client;
use ringfs_core::config::ByteSize;
use ringfs_core::limits::{KIB, MIB};
use ringfs_rpc::node::MemoryUsage;

use crate::client::{assert_holds, blocks_of};
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};
use crate::transfer::Block;

const BUDGET: usize = 32 * MIB;

fn start() -> (Cluster, Client) {
    let cluster = Cluster::with(Setup {
        datanode: |config| config.cache_memory = Some(ByteSize(BUDGET as u64)),
        ..Setup::default()
    });
    let options = ClientOptions { shared_memory: false, ..ClientOptions::default() };
    let client = Client::connect_with(&cluster.url(), options).unwrap();
    (cluster, client)
}

fn usage(cluster: &Cluster) -> MemoryUsage {
    cluster.report().unwrap().datanodes[0].memory
}

/// The counts, once they cover reads of `bytes` in all.
fn usage_after(cluster: &Cluster, bytes: usize) -> MemoryUsage {
    let counted = |it: MemoryUsage| it.hit_bytes + it.miss_bytes >= bytes as u64;
    eventually("the reads are reported", || counted(usage(cluster)));
    usage(cluster)
}

/// The blocks of a file, for a reader of Hadoop's.
fn blocks(cluster: &Cluster, client: &Client, path: &str) -> Vec<(Block, usize)> {
    let any = Block::new(cluster, 0);
    let blocks = client.locate(path).unwrap().into_iter().map(|located| {
        let mut block = any.named(located.id);
        block.stamp = located.stamp;
        (block, located.len as usize)
    });
    blocks.collect()
}

fn read_as_hadoop(blocks: &[(Block, usize)]) -> Vec<u8> {
    let mut socket = blocks[0].0.dial();
    let parts = blocks.iter().map(|(block, len)| socket.read(block, 0..*len).unwrap());
    parts.collect::<Vec<_>>().concat()
}

fn resident_bytes(cluster: &Cluster) -> usize {
    let pid = cluster.pid(Node::Data(1)).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB
}

#[test]
fn both_kinds_of_reader_get_hot_bytes_that_follow_every_change() {
    let ((cluster, client), mut data) = (start(), random_bytes(1, 5 * MIB + 123));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut assert_hot = |data: &[u8]| {
        let (blocks, reader) = (blocks(&cluster, &client, "/f"), client.open("/f").unwrap());
        for _ in 0..3 {
            assert_holds(&client, "/f", data);
            assert!(read_as_hadoop(&blocks) == data);
        }
        for _ in 0..30 {
            let (block, len) = &blocks[0];
            let start = rng.usize(..*len);
            let range = start..(start + [1, 4096, 70_000, MIB][rng.usize(..4)]).min(*len);
            let mut out = vec![0; range.len()];
            assert_eq!(reader.read_at(start as u64, &mut out), Ok(out.len()));
            assert!(out == data[range.clone()] && block.read(range).unwrap() == out);
        }
    };
    client.write("/f", &data, &blocks_of(3 * MIB)).unwrap();
    assert_hot(&data);
    let seen = usage_after(&cluster, 4 * data.len());
    assert!(seen.hit_bytes > 2 * data.len() as u64 && seen.held_bytes > 0, "{seen:?}");
    assert_eq!(seen.budget_bytes, BUDGET as u64);

    for (seed, cut) in [(2, 4 * MIB + 77), (3, 200_001)] {
        client.truncate("/f", cut as u64).unwrap();
        data.truncate(cut);
        assert_hot(&data);
        let (mut writer, more) = (client.append("/f").unwrap(), random_bytes(seed, MIB));
        writer.write_all(&more).unwrap();
        writer.close().unwrap();
        data.extend(more);
        assert_hot(&data);
    }
    client.delete("/f", false).unwrap();
    eventually("the memory is free", || usage(&cluster).held_bytes == 0);
}

#[test]
fn a_hot_set_outlives_a_scan_and_memory_stays_within_the_budget() {
    let ((cluster, client), data) = (start(), random_bytes(1, 8 * MIB));
    let (idle, mut read) = (resident_bytes(&cluster), 0);
    let mut read_file = |path: &str| {
        assert!(read_as_hadoop(&blocks(&cluster, &client, path)) == data);
        read += data.len();
        read
    };
    client.write("/hot", &data, &blocks_of(MIB)).unwrap();
    let mut total = (0..3).map(|_| read_file("/hot")).last().unwrap();
    for number in 0..3 * BUDGET / data.len() {
        let path = format!("/{number}");
        client.write(&path, &data, &blocks_of([MIB, 100 * KIB][number % 2])).unwrap();
        total = read_file(&path);
    }
    let before = usage_after(&cluster, total);
    let after = usage_after(&cluster, read_file("/hot"));
    assert_eq!(after.misses, before.misses);
    assert!((BUDGET * 3 / 4..=BUDGET).contains(&(after.held_bytes as usize)), "{after:?}");
    // The buffers of an idle shard go, but its heap has grown a little.
    let most = idle + BUDGET * 11 / 10 + 4 * MIB;
    eventually("memory is within the budget", || resident_bytes(&cluster) < most);
}

#[test]
fn bytes_that_wait_in_a_socket_outlive_their_eviction() {
    let ((cluster, client), data) = (start(), random_bytes(1, 300 * KIB));
    client.write("/f", &data, &blocks_of(MIB)).unwrap();
    let blocks = blocks(&cluster, &client, "/f");
    (0..3).for_each(|_| assert!(read_as_hadoop(&blocks) == data));
    let mut socket = blocks[0].0.dial();
    let info = socket.start_read(&blocks[0].0, 0..data.len()).unwrap();
    client.delete("/f", false).unwrap();
    eventually("the block is evicted", || {
        let seen = usage(&cluster);
        seen.hits > 0 && seen.held_bytes == 0
    });
    client.write("/g", &random_bytes(2, 8 * MIB), &blocks_of(MIB)).unwrap();
    client.read("/g").unwrap();
    assert!(socket.finish_read(&info, 0..data.len()) == data);
}
