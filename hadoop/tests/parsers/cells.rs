//! Packets to cells and back, against the plain bytes.

use std::io::IoSlice;

use fastrand::Rng;
use md5::{Digest, Md5};
use ringfs_core::cells::CrcKind;
use ringfs_core::{BlockId, CellFormat, ErrorKind, Result};
use ringfs_hadoop::Message;
use ringfs_hadoop::transfer::messages::BlockOpResponse;
use ringfs_hadoop::transfer::{BlockSum, Checksum, Packer, Packet, ReadOp, SumKind, Unpacker};
use ringfs_rpc::Outbox;
use ringfs_rpc::data::Cells;

fn block() -> BlockId {
    BlockId::new(1, 9)
}

fn sums(checksum: Checksum, data: &[u8]) -> Vec<u8> {
    let Some(kind) = checksum.kind else { return Vec::new() };
    data.chunks(checksum.chunk_bytes as usize).flat_map(|it| kind.sum(it).to_be_bytes()).collect()
}

fn any_checksum(rng: &mut Rng) -> Checksum {
    let kind = [None, Some(CrcKind::Crc32), Some(CrcKind::Crc32c)][rng.usize(..3)];
    Checksum { kind, chunk_bytes: [1, 16, 100, 512, 512, 5000, 70_000][rng.usize(..7)] }
}

fn noise(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; rng.usize(1..40_000)];
    rng.fill(&mut bytes);
    bytes
}

/// Sends `data` in packets that overlap and end anywhere, and gives the cells that a store keeps.
/// The byte at `flip` is damaged on its way, each time that it is sent.
fn pack(
    (format, announced): (CellFormat, Checksum),
    data: &[u8],
    flip: Option<usize>,
    rng: &mut Rng,
) -> Result<Vec<u8>> {
    let (mut packer, mut stored) = (Packer::new(block(), format, announced), Vec::new());
    let mut run = vec![0; rng.usize(1..4) * format.cell_bytes()];
    let mut offset = packer.begin(&mut run);
    let mut store = |packer: &mut Packer, run: &mut [u8]| -> Result<()> {
        let len = packer.finish(run);
        format.verify(block(), offset, packer.end() - offset, &run[..len])?;
        stored.truncate(format.encoded_len(offset) as usize);
        stored.extend_from_slice(&run[..len]);
        run.fill(0xee);
        offset = packer.begin(run);
        Ok(())
    };
    while packer.end() < data.len() as u64 {
        let (end, chunk) = (packer.end() as usize, announced.chunk_bytes as usize);
        let start = [end, end / chunk * chunk, rng.usize(..=end) / chunk * chunk][rng.usize(..3)];
        let most = [30, 3000, 30_000][rng.usize(..3)];
        let mut bytes = data[start..data.len().min(end + rng.usize(..most))].to_vec();
        let sums = sums(announced, &bytes);
        flip.and_then(|at| bytes.get_mut(at.checked_sub(start)?))
            .into_iter()
            .for_each(|it| *it ^= 1);
        let packet =
            Packet { offset: start as u64, sums: &sums, data: &bytes, ..Packet::default() };
        let packet = packer.check(packet)?;
        while !packer.add(&packet, &mut run)? {
            store(&mut packer, &mut run)?;
        }
        if rng.u8(..4) == 0 {
            store(&mut packer, &mut run)?;
        }
    }
    store(&mut packer, &mut run)?;
    Ok(stored)
}

#[test]
fn any_stream_gives_the_cells_of_its_bytes_and_no_damage_is_blessed() {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let (announced, data) = (any_checksum(rng), noise(rng));
        // An append may meet any format.
        let format = if rng.bool() { announced } else { any_checksum(rng) }.format();
        let stored = pack((format, announced), &data, None, rng).unwrap();
        assert!(stored == format.encode(block(), 0, &data), "seed {seed}");
        if announced.kind.is_some() {
            let damaged = pack((format, announced), &data, Some(rng.usize(..data.len())), rng);
            assert_eq!(damaged.err().map(|it| it.kind), Some(ErrorKind::Corrupt), "seed {seed}");
        }
    }
}

#[test]
fn the_wrong_number_of_crcs_is_refused() {
    let format = CellFormat::default();
    let packet = Packet { sums: &[0; 4], data: &[0; 513], ..Packet::default() };
    for announced in [format.into(), Checksum { kind: None, chunk_bytes: 0 }] {
        let refusal = Packer::new(block(), format, announced).check(packet).unwrap_err();
        assert_eq!(refusal.kind, ErrorKind::Protocol);
    }
}

/// The cells that a store gives for some of `range`.
fn piece(format: CellFormat, data: &[u8], range: std::ops::Range<u64>) -> (Cells, Vec<u8>) {
    let cover = format.cover(range, data.len() as u64);
    let data = &data[cover.start as usize..cover.end as usize];
    let found = Cells { format, offset: cover.start, len: data.len() as u32, is_planar: false };
    (found, format.encode(block(), cover.start, data))
}

#[test]
fn any_range_is_read_as_whole_chunks_with_their_crcs() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let (format, data) = (any_checksum(rng).format(), noise(rng));
        let start = rng.u64(..=data.len() as u64);
        let end = if rng.u8(..9) == 0 { start } else { rng.u64(start..=data.len() as u64) };
        let read = ReadOp { range: start..end, with_sums: rng.bool() };
        let (mut unpacker, mut outbox) = (Unpacker::new(block(), format, &read), Outbox::default());
        while !unpacker.has_replied() || !unpacker.rest().is_empty() {
            let from = unpacker.rest().start;
            let (found, cells) = piece(format, &data, from..end.min(from + rng.u64(1..20_000)));
            unpacker.unpack((found, &cells), |at| cells[at].to_vec(), &mut outbox).unwrap();
        }
        let mut slices = [IoSlice::new(&[]); 256];
        let sent: Vec<u8> = outbox.gather(&mut slices).iter().flat_map(|it| it.to_vec()).collect();

        let mut rest = &sent[..];
        let reply = BlockOpResponse::decode_length_delimited(&mut rest).unwrap();
        let (info, chunk) = (reply.read_op_checksum_info.unwrap(), u64::from(format.chunk_bytes));
        let announced = Checksum { kind: read.with_sums.then_some(format.kind), ..format.into() };
        assert_eq!(
            (info.checksum, info.chunk_offset),
            (announced.message(), start / chunk * chunk)
        );
        let mut offset = info.chunk_offset;
        for seqno in 0.. {
            let (packet, size) = Packet::parse(rest).unwrap().unwrap();
            rest = &rest[size..];
            assert_eq!((packet.seqno, packet.offset), (seqno, offset));
            assert_eq!(
                (packet.is_last, packet.data.is_empty()),
                (rest.is_empty(), rest.is_empty())
            );
            assert!(packet.data == &data[offset as usize..packet.end() as usize]);
            assert_eq!(packet.sums, sums(announced, packet.data));
            offset = packet.end();
            if packet.is_last {
                break;
            }
        }
        assert_eq!(offset, end.next_multiple_of(chunk).min(data.len() as u64), "seed {seed}");
    }
}

#[test]
fn a_block_checksum_is_that_of_the_bytes_asked_for() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (format, data) = (any_checksum(rng).format(), noise(rng));
        let asked = &data[..if rng.bool() { data.len() } else { rng.usize(1..=data.len()) }];
        let (len, step) = (asked.len() as u64, format.cell_data() * rng.u64(1..4));
        let expected = [
            (SumKind::Md5OfCrcs, Md5::digest(sums(format.into(), asked)).to_vec()),
            (SumKind::Composite, format.kind.sum(asked).to_be_bytes().to_vec()),
        ];
        for (kind, expected) in expected {
            let mut sum = BlockSum::new(kind, block(), format, len);
            for offset in (0..len).step_by(step as usize) {
                let (found, cells) = piece(format, &data, offset..len.min(offset + step));
                sum.add(offset, found.len.into(), &cells);
            }
            let response = sum.finish(data.len() as u64);
            assert_eq!(response.block_checksum, expected, "seed {seed}");
            assert_eq!(response.crc_per_block as usize, sums(format.into(), &data).len() / 4);
        }
    }
}
