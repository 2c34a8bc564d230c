//! Pipelines that break and are mended, and bytes that are no requests.

use std::io::Write;
use std::net::Shutdown;

use ringfs_core::Stamp;
use ringfs_core::limits::MIB;
use ringfs_hadoop::common::Empty;
use ringfs_hadoop::transfer::Packet;
use ringfs_hadoop::transfer::messages::*;
use ringfs_rpc::data::Fence;
use rustix::process::Signal;

use super::script::{Block, request};
use crate::harness::{Cluster, Node, eventually, random_bytes, signal};

fn transfer(block: &Block, acked: usize) {
    assert!(try_transfer(block, acked));
}

fn try_transfer(block: &Block, acked: usize) -> bool {
    let targets = block.nodes[1..].iter().map(Into::into).collect();
    let op = OpTransferBlock { header: block.header(acked), targets };
    block.dial().ask(OP_TRANSFER, &op).is_ok()
}

#[test]
fn a_dead_node_is_named_by_position_or_address_and_then_replaced() {
    let mut cluster = Cluster::start(4);
    let data = random_bytes(1, 3 * MIB);
    for (victim, survivor) in [(1, 2), (2, 1)] {
        let all = Block::new(&cluster, victim as u64);
        let mut fresh = Block::new(&cluster, 10 + victim as u64).on(&[0, 1, 2]);
        let mut stream = all.on(&[0, 1, 2]).create();
        let acked = MIB + 700;
        stream.stream(&data, 0..acked);
        stream.flush();
        cluster.kill(Node::Data(victim + 1));
        // The client can send on, and still hears who failed.
        stream.stream(&data, MIB + 512..data.len());
        let mut statuses = vec![STATUS_SUCCESS; victim];
        statuses.push(STATUS_ERROR);
        assert_eq!(stream.try_flush(), Err(statuses));
        let refusal = fresh.open(STAGE_CREATE, 0, 0).err().unwrap();
        assert_eq!(refusal.first_bad_link(), all.nodes[victim].address);

        transfer(&all.on(&[survivor, 3]), acked);
        let mut block = all.on(&[0, survivor, 3]);
        let mut stream = block.open(STAGE_STREAMING_RECOVERY, acked, 2).unwrap();
        stream.stream(&data, MIB + 512..data.len());
        stream.close(data.len());
        block.assert_holds(&data);

        // Java may also try the creation again, under a new stamp.
        let mut fresh = fresh.on(&[0, survivor]);
        let mut stream = fresh.open(STAGE_CREATE, 0, 2).unwrap();
        stream.packet(&data, 0..10);
        stream.close(10);
        fresh.assert_holds(&data[..10]);
        cluster.start_all().unwrap();
    }
}

#[test]
fn a_frozen_node_is_named_and_can_later_be_given_the_block_again() {
    let mut cluster = Cluster::start(3);
    let data = random_bytes(1, 2 * MIB);
    for (victim, survivor) in [(1, 2), (2, 1)] {
        let all = Block::new(&cluster, victim as u64);
        let mut stream = all.clone().create();
        stream.stream(&data, 0..MIB);
        stream.flush();
        cluster.freeze(Node::Data(victim + 1));
        stream.stream(&data, MIB..MIB + 512);
        let statuses = [vec![STATUS_SUCCESS; victim], vec![STATUS_ERROR]].concat();
        assert_eq!(stream.try_flush(), Err(statuses));

        let mut block = all.on(&[0, survivor]);
        let mut stream = block.open(STAGE_STREAMING_RECOVERY, MIB, 2).unwrap();
        stream.stream(&data, MIB..MIB + 4096);
        stream.flush();
        // It comes back with a stale replica.
        cluster.thaw(Node::Data(victim + 1));
        block.nodes = all.on(&[0, victim]).nodes;
        eventually("the node takes a copy", || try_transfer(&block, MIB + 4096));
        let mut stream = block.open(STAGE_STREAMING_RECOVERY, MIB + 4096, 3).unwrap();
        stream.stream(&data, MIB + 4096..data.len());
        stream.close(data.len());
        block.assert_holds(&data);
    }
}

#[test]
fn a_closed_block_and_one_with_no_bytes_yet_can_be_given_to_a_new_node() {
    let cluster = Cluster::start(2);
    let data = random_bytes(1, MIB + 9);
    for (number, len, stage) in [(0, MIB, STAGE_APPEND_RECOVERY), (1, 0, STAGE_STREAMING_RECOVERY)]
    {
        let mut block = Block::new(&cluster, number);
        match len {
            0 => drop(block.on(&[0]).create()),
            _ => block.on(&[0]).put(&data[..len]),
        }
        transfer(&block, len);
        let mut stream = block.open(stage, len, 2).unwrap();
        stream.stream(&data, len..data.len());
        stream.close(data.len());
        block.assert_holds(&data);
    }
}

#[test]
fn a_close_is_recovered_whichever_nodes_had_finished_it() {
    let cluster = Cluster::start(2);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 300_001));
    block.on(&[0]).put(&data);
    let mut unfinished = block.on(&[1]).create();
    unfinished.stream(&data, 0..data.len());
    unfinished.flush();
    block.open(STAGE_CLOSE_RECOVERY, data.len(), 2).unwrap().socket.drain();
    block.assert_holds(&data);
    for node in [block.on(&[0]), block.on(&[1])] {
        let fence = Fence { block: block.id, min_stamp: Stamp(2), stamp: Stamp(3) };
        let replica = node.native(fence).unwrap().unwrap();
        assert_eq!(replica.state, ringfs_core::ReplicaState::Finalized);
    }
}

#[test]
fn a_fence_stops_a_writer_even_before_it_has_begun() {
    let mut cluster = Cluster::start(1);
    let (mut begun, mut late) = (Block::new(&cluster, 0), Block::new(&cluster, 1));
    let mut stream = begun.create();
    stream.packet(b"ringfs", 0..4);
    stream.flush();
    for block in [&begun, &late] {
        block.native(Fence { block: block.id, min_stamp: Stamp::FIRST, stamp: Stamp(2) }).unwrap();
    }
    stream.packet(b"ringfs", 0..6);
    assert_eq!(stream.try_flush(), Err(vec![STATUS_ERROR]));
    assert!(begun.open(STAGE_APPEND, 4, 1).is_err());
    begun.assert_holds(b"ring");
    cluster.kill(Node::Data(1));
    cluster.edit_datanodes(|config| config.shards = Some(3));
    cluster.start_all().unwrap();
    assert!(late.open(STAGE_CREATE, 0, 0).err().unwrap().message().contains("was recovered"));
}

#[test]
fn the_only_node_of_a_pipeline_asks_its_writer_to_wait_for_a_restart() {
    let mut cluster = Cluster::start(1);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 9000));
    let mut stream = block.create();
    stream.packet(&data, 0..5000);
    stream.flush();
    signal(cluster.pid(Node::Data(1)).unwrap(), Signal::TERM);
    assert_eq!(stream.ack().reply, [STATUS_RESTART]);
    eventually("the DataNode stops", || !cluster.take_exited().is_empty());
    cluster.start_all().unwrap();
    let mut stream = block.open(STAGE_STREAMING_RECOVERY, 5000, 2).unwrap();
    stream.packet(&data, 4608..9000);
    stream.close(9000);
    block.assert_holds(&data);
}

#[test]
fn other_operations_and_other_clusters_are_refused_by_name() {
    let cluster = Cluster::start(1);
    let mut block = Block::new(&cluster, 0);
    block.put(b"ringfs");
    for code in [82, 83, 84, 87, 88, 89, 90, 127] {
        // As a connection's first request, and as a later one.
        let mut used = block.dial();
        used.read(&block, 0..6).unwrap();
        for mut socket in [block.dial(), used] {
            let refusal = socket.ask(code, &Empty {}).unwrap_err();
            assert_eq!(refusal.status, STATUS_UNSUPPORTED, "{refusal:?}");
            socket.drain();
        }
    }
    assert_eq!(block.open(7, 0, 0).err().unwrap().status, STATUS_UNSUPPORTED);
    let mut op = OpReadBlock { header: block.header(0), len: 1, ..OpReadBlock::default() };
    op.header.base_header.block.pool_id = "BP-other".into();
    assert!(block.dial().ask(OP_READ, &op).unwrap_err().message().contains("BP-other"));
}

#[test]
fn garbage_costs_only_its_connection() {
    let cluster = Cluster::start(1);
    let (mut kept, data) = (Block::new(&cluster, 0), random_bytes(1, 3000));
    let mut bystander = kept.create();
    bystander.packet(&data, 0..1024);
    bystander.flush();

    let mut rng = fastrand::Rng::with_seed(1);
    let read = OpReadBlock { header: kept.header(0), len: 1000, ..OpReadBlock::default() };
    let mut packets = Vec::new();
    Packet { data: &data[..20], ..Packet::default() }.encode(&mut packets);
    Packet { seqno: 1, offset: 20, is_last: true, ..Packet::default() }.encode(&mut packets);
    for round in 1..300 {
        let mut block = kept.clone();
        block.id = ringfs_core::BlockId::new(2, round);
        let (mut socket, mut bytes) = match round % 3 {
            0 => (block.dial(), request(OP_READ, &read).repeat(2)),
            1 => (block.dial(), ringfs_hadoop::ipc::caller::greeting("tester", rng.bool())),
            _ => (block.create().socket, packets.clone()),
        };
        let at = rng.usize(..bytes.len());
        match rng.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes[at] = rng.u8(..),
            2 => bytes[at..].fill(0xff),
            _ => bytes = [&bytes[..at], &random_bytes(round, 100_000)].concat(),
        }
        // The DataNode may hang up first.
        let _ = socket.0.write_all(&bytes);
        let _ = socket.0.shutdown(Shutdown::Write);
        socket.drain();
    }
    bystander.packet(&data, 1024..3000);
    bystander.close(3000);
    kept.assert_holds(&data);
}

#[test]
fn a_length_past_the_limit_is_refused_before_its_bytes_come() {
    let cluster = Cluster::start(1);
    let mut block = Block::new(&cluster, 0);
    let mut socket = block.dial();
    socket.send(b"\0\x1c\x51\xff\xff\x7f");
    socket.drain();
    let mut stream = block.create();
    stream.socket.send(b"\x01\x10\0\0\0\x19");
    assert_eq!(stream.ack().reply, [STATUS_ERROR]);
    stream.socket.drain();
}
