//! Reads, checksums and visible lengths.

use std::io::Write;

use ringfs_core::cells::CrcKind;
use ringfs_core::limits::MIB;
use ringfs_core::{BlockId, Stamp};
use ringfs_hadoop::exception::{NO_SUCH_METHOD, REPLICA_NOT_FOUND};
use ringfs_hadoop::transfer::messages::*;

use super::script::Block;
use crate::client::{blocks_of, connect};
use crate::harness::{Cluster, random_bytes};

fn blocks(cluster: &Cluster, path: &str) -> Vec<Block> {
    let locate = |located: ringfs_rpc::name::LocatedBlock| {
        let mut block = Block::new(cluster, 0);
        (block.id, block.stamp) = (located.id, located.stamp);
        block
    };
    connect(cluster).locate(path).unwrap().into_iter().map(locate).collect()
}

#[test]
fn one_socket_reads_any_range_of_a_native_files_blocks_on_any_shard() {
    let cluster = Cluster::start(1);
    let (size, data) = (2 * MIB + 1000, random_bytes(1, 20 * MIB));
    connect(&cluster).write("/f", &data, &blocks_of(size)).unwrap();
    let blocks = blocks(&cluster, "/f");
    assert!((0..2).all(|shard| blocks.iter().any(|block| block.id.shard(2) == shard)));
    let (mut socket, mut rng) = (blocks[0].dial(), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let number = rng.usize(..blocks.len());
        let data = data.chunks(size).nth(number).unwrap();
        let start = rng.usize(..=data.len());
        let range = start..data.len().min(start + [0, 1, 4096, size][rng.usize(..4)]);
        assert!(socket.read(&blocks[number], range.clone()).unwrap() == data[range]);
    }
}

#[test]
fn hadoop_appends_to_a_native_block_that_it_has_read_while_it_was_open() {
    let cluster = Cluster::start(1);
    let data = random_bytes(1, 9000);
    let client = connect(&cluster);
    let mut writer = client.create("/f", &blocks_of(MIB)).unwrap();
    writer.write_all(&data[..700]).unwrap();
    writer.hflush().unwrap();
    let mut block = blocks(&cluster, "/f").remove(0);
    block.assert_holds(&data[..700]);
    writer.close().unwrap();
    // The NameNode is not told, so only a later stamp keeps it from judging the length.
    let mut stream = block.open(STAGE_APPEND, 700, 2).unwrap();
    stream.packet(&data, 700..1024);
    stream.packet(&data, 1024..9000);
    stream.close(9000);
    block.assert_holds(&data);
}

#[test]
fn a_reader_may_know_an_older_stamp_but_no_newer_one_and_no_other_bytes() {
    let cluster = Cluster::start(1);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 1000));
    block.put(&data);
    block.clone().open(STAGE_APPEND, 1000, 2).unwrap().close(1000);
    block.assert_holds(&data);
    assert!(block.read(0..1001).unwrap_err().message().contains("has 1000 bytes here"));
    assert!(block.read(usize::MAX - 1..usize::MAX).is_err());
    block.stamp = Stamp(3);
    assert!(block.read(0..1).unwrap_err().message().contains("has stamp 2 here"));
    assert!(block.visible_length().is_err());
    block.id = BlockId::new(2, 1);
    assert!(block.read(0..1).unwrap_err().message().contains("no replica"));
    assert_eq!(block.visible_length(), Err(REPLICA_NOT_FOUND.into()));
    assert_eq!(block.ipc("shutdownDatanode", &[]), Err(NO_SUCH_METHOD.into()));
}

#[test]
fn readers_that_pause_or_hang_up_hold_back_no_other() {
    let cluster = Cluster::start(1);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 16 * MIB));
    block.put(&data);
    let pause = |_| {
        let mut socket = block.dial();
        (socket.start_read(&block, 1..data.len()).unwrap(), socket)
    };
    // More than the shard's pool can read ahead for.
    let mut paused: Vec<_> = (0..40).map(pause).collect();
    block.assert_holds(&data);
    paused.truncate(2);
    // Long enough, on a quiet machine, for their read-ahead to be dropped.
    std::thread::sleep(std::time::Duration::from_millis(2500));
    for (info, mut socket) in paused {
        assert!(socket.finish_read(&info, 1..data.len()) == data[1..]);
    }
}

#[test]
fn a_checksum_covers_what_is_asked_and_no_more_than_there_is() {
    let cluster = Cluster::start(1);
    let (mut block, data) = (Block::new(&cluster, 0), random_bytes(1, 2 * MIB + 5));
    block.put(&data);
    let ask = |len, kind| {
        let options = BlockChecksumOptions { block_checksum_type: Some(kind), stripe_length: None };
        let header = block.header(len).base_header;
        let op = OpBlockChecksum { header, block_checksum_options: Some(options) };
        block.dial().ask(OP_CHECKSUM, &op).map(|reply| reply.checksum_response.unwrap())
    };
    for len in [1, MIB + 1, data.len()] {
        let found = ask(len, SUM_COMPOSITE).unwrap();
        assert_eq!(found.block_checksum, CrcKind::Crc32c.sum(&data[..len]).to_be_bytes());
        assert_eq!((found.bytes_per_crc, found.crc_per_block), (512, 4097));
        assert_eq!(ask(len, SUM_MD5_OF_CRCS).unwrap().block_checksum.len(), 16);
    }
    assert!(ask(data.len() + 1, SUM_MD5_OF_CRCS).is_err());
}
