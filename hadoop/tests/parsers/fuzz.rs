//! Quick seeded runs of the fuzz targets, on damaged copies of valid input.

use fastrand::Rng;
use ringfs_core::{BlockId, Stamp};
use ringfs_hadoop::Message;
use ringfs_hadoop::common::{DatanodeInfo, ExtendedBlock};
use ringfs_hadoop::ipc::caller;
use ringfs_hadoop::namenode::requests::AddBlockRequest;
use ringfs_hadoop::transfer::messages::*;
use ringfs_hadoop::transfer::{self, Packet};

use crate::ipc::stat;
use crate::targets::{self, POOL};

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let end = bytes.len().min(at + rng.usize(1..12));
    match rng.u8(..6) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..end)),
        2 => bytes[at..end].fill([0, 0x7f, 0x80, 0xff][rng.usize(..4)]),
        3 => bytes.insert(at, rng.u8(..)),
        4 => bytes.extend_from_within(at..),
        _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

fn run(target: fn(&[u8]), mut valid: impl FnMut(&mut Rng) -> Vec<u8>) {
    let rounds = if std::env::var_os("RINGFS_FULL").is_some() { 1_000_000 } else { 20_000 };
    let mut rng = Rng::with_seed(1);
    for _ in 0..rounds {
        let mut bytes = valid(&mut rng);
        (0..rng.u8(..4)).for_each(|_| damage(&mut bytes, &mut rng));
        target(&bytes);
    }
}

fn block() -> ExtendedBlock {
    ExtendedBlock::new(POOL, BlockId::new(1, 1), Stamp::FIRST, 700)
}

#[test]
fn ipc() {
    run(targets::ipc, |rng| {
        [caller::greeting("alice", rng.bool()), stat(0), caller::ping(), stat(1)].concat()
    });
}

#[test]
fn namenode_request() {
    let request = AddBlockRequest {
        src: "/a".into(),
        client_name: "client".into(),
        previous: Some(block()),
        exclude_nodes: vec![DatanodeInfo::default(); 2],
        file_id: Some(3),
    };
    run(targets::namenode_request, |rng| [vec![rng.u8(..)], request.encode_to_vec()].concat());
}

#[test]
fn transfer_request() {
    fn op(code: u8, message: impl Message) -> Vec<u8> {
        [&transfer::VERSION[..], &[code], &message.encode_length_delimited_to_vec()].concat()
    }
    let base = BaseHeader { block: block(), token: None };
    let header = || ClientOperationHeader { base_header: base.clone() };
    let write = OpWriteBlock {
        header: header(),
        stage: STAGE_CREATE,
        requested_checksum: Checksum { r#type: 2, bytes_per_checksum: 512 },
        ..OpWriteBlock::default()
    };
    let ops = [
        op(OP_READ, OpReadBlock { header: header(), offset: 1, len: 2, send_checksums: None }),
        op(OP_WRITE, write),
        op(OP_CHECKSUM, OpBlockChecksum { header: base.clone(), block_checksum_options: None }),
        op(OP_TRANSFER, OpTransferBlock { header: header(), targets: Vec::new() }),
    ];
    run(targets::transfer_request, |rng| [&ops[0][..], &ops[rng.usize(..4)]].concat());
}

#[test]
fn transfer_packet() {
    run(targets::transfer_packet, |rng| {
        let (mut bytes, data) = (Vec::new(), &[7; 20][..rng.usize(..20)]);
        Packet {
            seqno: 1,
            offset: 512,
            sync: rng.bool(),
            sums: &[1; 4],
            data,
            ..Packet::default()
        }
        .encode(&mut bytes);
        bytes
    });
}
