//! The stages of a write, and the ways in which clients cut their packets.

use ringfs_core::cells::CrcKind;
use ringfs_core::limits::MIB;
use ringfs_core::{CellFormat, ReplicaState, Stamp};
use ringfs_hadoop::transfer::messages::*;
use ringfs_hadoop::transfer::{Checksum, HEARTBEAT, Packet};
use ringfs_rpc::data::Fence;

use super::script::{Block, DEFAULT, FULL, sums};
use crate::harness::{Cluster, Node, random_bytes};

#[test]
fn a_closed_block_of_any_size_is_finalized_on_the_whole_pipeline() {
    let cluster = Cluster::start(3);
    for (number, len) in (0..).zip([0, 1, 512, 4096, 4097, FULL, 200_000, 9 * MIB + 7]) {
        let (mut block, data) = (Block::new(&cluster, number), random_bytes(number, len));
        block.put(&data);
        block.assert_holds(&data);
        let fence = Fence { block: block.id, min_stamp: Stamp::FIRST, stamp: Stamp(2) };
        assert_eq!(block.on(&[2]).native(fence).unwrap().unwrap().state, ReplicaState::Finalized);
    }
}

#[test]
fn each_acknowledgement_shows_its_bytes_however_the_tail_is_sent() {
    let cluster = Cluster::start(2);
    let data = random_bytes(1, 600_000);
    // Java sends the short chunk again. Go goes on within it, and first fills it.
    for (number, resends) in [(0, true), (1, false)] {
        let mut block = Block::new(&cluster, number);
        let (mut stream, mut sent) = (block.create(), 0usize);
        for end in [1, 2, 511, 512, 513, 4095, 4100, 4100 + FULL, 300_001, 300_002, data.len()] {
            let start =
                if resends { sent / 512 * 512 } else { sent.next_multiple_of(512).min(end) };
            if start > sent {
                stream.packet(&data, sent..start);
            }
            stream.stream(&data, start..end);
            stream.flush();
            block.assert_holds(&data[..end]);
            sent = end;
        }
        stream.close(sent);
        block.assert_holds(&data);
    }
}

#[test]
fn a_flush_that_ends_with_a_full_packet_is_acknowledged() {
    let cluster = Cluster::start(1);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 6 * FULL));
    let mut stream = block.create();
    for part in [0..FULL, FULL..2 * FULL, 2 * FULL..6 * FULL] {
        stream.stream(&data, part.clone());
        stream.flush();
        block.assert_holds(&data[..part.end]);
    }
}

#[test]
fn heartbeats_and_empty_syncs_are_answered_in_order_and_rewind_nothing() {
    let cluster = Cluster::start(2);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 9000));
    let mut stream = block.create();
    let mut heartbeat = Vec::new();
    Packet { seqno: HEARTBEAT, ..Packet::default() }.encode(&mut heartbeat);
    stream.socket.send(&heartbeat);
    stream.packet(&data, 0..5000);
    stream.socket.send(&heartbeat);
    stream.send(Packet { offset: 4608, sync: true, ..Packet::default() });
    stream.packet(&data, 4608..9000);
    for seqno in [HEARTBEAT, 0, HEARTBEAT, 1, 2] {
        assert_eq!(stream.ack(), PipelineAck { seqno, reply: vec![STATUS_SUCCESS; 2] });
    }
    block.assert_holds(&data);
}

#[test]
fn a_block_keeps_its_writers_checksums_if_cells_can_have_them() {
    let cluster = Cluster::start(2);
    let (crc32, crc32c) = (CrcKind::Crc32, CrcKind::Crc32c);
    let cases = [
        (Some(crc32), 512, crc32, 512),
        (Some(crc32c), 100, crc32c, 100),
        (Some(crc32), 65_536, crc32, 65_536),
        (Some(crc32), 1, crc32, 512),
        (Some(crc32c), 100_000, crc32c, 512),
        (None, 4096, crc32c, 512),
    ];
    let data = random_bytes(1, 2 * MIB + 77);
    for (number, (announced, announced_bytes, kind, chunk_bytes)) in (0..).zip(cases) {
        let checksum = Checksum { kind: announced, chunk_bytes: announced_bytes };
        let mut block = Block::new(&cluster, number);
        block.checksum = checksum;
        block.put(&data);
        block.assert_holds(&data);
        assert_eq!(block.format(), CellFormat { kind, chunk_bytes });
    }
}

#[test]
fn a_writer_may_announce_crcs_and_send_none() {
    let cluster = Cluster::start(1);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 100_000));
    let mut stream = block.create();
    stream.checksum.kind = None;
    stream.stream(&data, 0..data.len());
    stream.close(data.len());
    block.assert_holds(&data);
}

#[test]
fn a_packet_may_be_larger_than_the_memory_of_a_shard() {
    let cluster = Cluster::start(2);
    let largest = 16 * MIB / 516 * 512 - 512;
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, largest + MIB + 5));
    let mut stream = block.create();
    for part in [0..largest, largest..largest + MIB, largest + MIB..data.len()] {
        stream.packet(&data, part);
    }
    stream.close(data.len());
    block.assert_holds(&data);
}

#[test]
fn an_append_may_keep_the_stamp_and_may_announce_other_checksums() {
    let cluster = Cluster::start(2);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 900_000));
    block.put(&data[..1000]);
    let other = Checksum { kind: Some(CrcKind::Crc32), chunk_bytes: 100 };
    let mut len = 1000usize;
    for (end, stamp, checksum) in
        [(1010, 2, DEFAULT), (400_001, 2, DEFAULT), (400_001, 3, DEFAULT), (900_000, 3, other)]
    {
        block.checksum = checksum;
        for wrong in [len - 1, len + 1] {
            assert!(block.open(STAGE_APPEND, wrong, stamp).is_err());
        }
        let mut stream = block.open(STAGE_APPEND, len, stamp).unwrap();
        let boundary = len.next_multiple_of(checksum.chunk_bytes as usize).min(end);
        stream.stream(&data, len..boundary);
        stream.stream(&data, boundary..end);
        stream.close(end);
        block.assert_holds(&data[..end]);
        len = end;
    }
    assert_eq!(block.format(), CellFormat::default());
}

#[test]
fn a_damaged_packet_a_gap_and_a_second_create_change_nothing() {
    let cluster = Cluster::start(1);
    let data = random_bytes(1, 20_000);
    let wrong_sums = sums(DEFAULT, &data[..100]);
    let damaged = Packet { sums: &wrong_sums, data: &data[5000..5100], ..Packet::default() };
    let cases = [
        (Packet { offset: 5000, ..damaged }, STATUS_ERROR_CHECKSUM),
        (Packet { offset: 4608, data: &data[4608..5100], ..damaged }, STATUS_ERROR_CHECKSUM),
        (Packet { offset: 5120, sums: &[], ..damaged }, STATUS_ERROR),
        (Packet { offset: 8192, sums: &[], ..damaged }, STATUS_ERROR),
    ];
    for (number, (packet, status)) in (0..).zip(cases) {
        let mut block = Block::new(&cluster, number);
        let mut stream = block.create();
        stream.packet(&data, 0..5000);
        stream.flush();
        stream.send(packet);
        assert_eq!(stream.try_flush(), Err(vec![status]));
        assert!(block.open(STAGE_CREATE, 0, 0).is_err());
        block.assert_holds(&data[..5000]);
    }
}

#[test]
fn acknowledged_bytes_outlive_every_process() {
    let mut cluster = Cluster::start(2);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 5 * MIB + 3));
    let mut stream = block.create();
    stream.stream(&data, 0..data.len());
    stream.flush();
    cluster.kill(Node::Data(1));
    cluster.kill(Node::Data(2));
    cluster.start_all().unwrap();
    block.assert_holds(&data);
}

#[test]
fn many_writers_share_a_small_pool_in_crossing_pipelines() {
    let cluster = Cluster::start(2);
    let data = random_bytes(1, 3 * MIB);
    let blocks: Vec<_> = (0..48).map(|number| Block::new(&cluster, number)).collect();
    std::thread::scope(|scope| {
        for (number, block) in blocks.iter().enumerate() {
            let (mut block, data) = (block.on(&[number % 2, 1 - number % 2]), &data);
            scope.spawn(move || {
                block.put(data);
                assert!(block.on(&[1]).read(0..data.len()).unwrap() == *data);
            });
        }
    });
}
