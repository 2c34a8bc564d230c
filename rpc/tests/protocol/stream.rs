//! Frames arrive whole and in order, however the socket cuts their bytes.

use fastrand::Rng;
use ringfs_core::codec;
use ringfs_core::limits::{KIB, MIB};
use ringfs_rpc::name::Stat;
use ringfs_rpc::{Call, HEADER_BYTES, Header, Inbox, Kind, Outbox};

use crate::{Frame, drain, receive, send};

/// Below `1 << bits`, with every order of magnitude equally likely.
fn any_size(rng: &mut Rng, bits: u32) -> usize {
    let bits = rng.u32(0..=bits);
    rng.usize(..1 << bits)
}

/// Queues a request of random sizes, and gives what the peer must receive.
fn queue(outbox: &mut Outbox<Vec<u8>>, rng: &mut Rng, bits: u32) -> Frame {
    let id = rng.u32(..);
    let call = Stat { path: id.to_string().repeat(any_size(rng, bits) / 8) };
    let mut bulk = vec![0; if rng.bool() { any_size(rng, bits) } else { 0 }];
    rng.fill(&mut bulk);
    outbox.request(id, &call, (!bulk.is_empty() || rng.bool()).then(|| bulk.clone())).unwrap();
    let body = codec::encode(&call);
    let (body_len, bulk_len) = (body.len(), bulk.len());
    let header = Header { kind: Kind::Request, opcode: Stat::OPCODE, id, body_len, bulk_len };
    Frame { header, body, bulk }
}

#[test]
fn any_split_of_writes_and_reads_gives_the_same_frames() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (frame_bits, io_bits) = (rng.u32(4..=18), rng.u32(0..=18));
        let (mut outbox, mut wire, mut sent, mut total) = (Outbox::default(), vec![], vec![], 0);
        while sent.len() < 30 || !outbox.is_empty() {
            if sent.len() < 30 && rng.bool() {
                let frame = queue(&mut outbox, rng, frame_bits);
                total += HEADER_BYTES + frame.body.len() + frame.bulk.len();
                sent.push(frame);
            } else {
                send(&mut outbox, &mut wire, rng.usize(1..6), any_size(rng, frame_bits + 1));
            }
            assert_eq!(outbox.len(), total - wire.len(), "seed {seed}");
        }
        let received = receive(&wire, || 1 + any_size(rng, io_bits)).unwrap();
        assert!(received == sent, "seed {seed}");
    }
}

#[test]
fn a_stream_that_is_cut_anywhere_gives_only_its_whole_frames() {
    let (rng, mut outbox) = (&mut Rng::with_seed(1), Outbox::default());
    let (sent, ends): (Vec<Frame>, Vec<usize>) =
        (0..20).map(|_| (queue(&mut outbox, rng, 7), outbox.len())).unzip();
    let wire = drain(&mut outbox);
    for cut in 0..=wire.len() {
        let whole = ends.partition_point(|&end| end <= cut);
        assert_eq!(receive(&wire[..cut], || 1 + rng.usize(..50)).unwrap(), sent[..whole]);
    }
}

#[test]
fn many_small_frames_leave_in_one_slice() {
    let (mut outbox, mut wire) = (Outbox::default(), Vec::new());
    for id in 0..1000 {
        outbox.request(id, &Stat { path: "/a".into() }, None).unwrap();
    }
    send(&mut outbox, &mut wire, 1, usize::MAX);
    assert!(outbox.is_empty());
}

#[test]
fn an_inbox_grows_with_the_bytes_that_arrive_and_shrinks_again() {
    let mut outbox = Outbox::default();
    outbox.request(0, &Stat { path: "x".repeat(3 * MIB) }, None).unwrap();
    let mut inbox = Inbox::default();
    for piece in drain(&mut outbox).chunks(KIB) {
        assert!(inbox.frame().unwrap().is_none());
        let arrived = inbox.buffered();
        assert!(inbox.space().len() <= arrived.max(2 * KIB));
        inbox.space()[..piece.len()].copy_from_slice(piece);
        inbox.filled(piece.len());
    }
    assert!(inbox.frame().unwrap().is_some());
    assert!(inbox.space().len() <= 64 * KIB);
}
