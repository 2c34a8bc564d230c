//! Bad bytes give an error, never a panic or a wrong message.

use ringfs_core::codec;
use ringfs_core::limits::{MAX_BODY_BYTES, MAX_BULK_BYTES};
use ringfs_core::{ErrorKind, error};
use ringfs_rpc::name::{List, Listing, Stat};
use ringfs_rpc::{Call, HEADER_BYTES, Header, Kind, Outbox};

use crate::golden::frame_by_hand;
use crate::{drain, receive_all, samples};

fn request() -> Vec<u8> {
    frame_by_hand(0, Stat::OPCODE, &codec::encode(&Stat { path: "/some/long/path".into() }), 0)
}

/// The header of a good request, with `bytes` written at `offset`.
fn header_with(offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut header = request()[..HEADER_BYTES].to_vec();
    header[offset..][..bytes.len()].copy_from_slice(bytes);
    header
}

#[test]
fn a_bad_header_is_refused_before_its_body_arrives() {
    let past = |limit: usize| (limit as u32 + 1).to_le_bytes();
    let cases = [
        (b"G".to_vec(), "does not speak ringfs"),
        (b"hrpc".to_vec(), "does not speak ringfs"),
        (header_with(8, &[2]), "version 2"),
        (header_with(9, &[3]), "not a kind of frame"),
        (header_with(16, &past(MAX_BODY_BYTES)), "past the limits"),
        (header_with(20, &past(MAX_BULK_BYTES)), "past the limits"),
        (header_with(16, &[0xff; 8]), "past the limits"),
    ];
    for (wire, cause) in cases {
        let error = receive_all(&wire).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn no_flipped_bit_passes() {
    assert_eq!(receive_all(&request()).unwrap().len(), 1);
    for bit in 0..request().len() * 8 {
        let mut wire = request();
        wire[bit / 8] ^= 1 << (bit % 8);
        // Enough follows that a longer body does not merely wait.
        wire.resize(MAX_BODY_BYTES + HEADER_BYTES, 0);
        let mut inbox = ringfs_rpc::Inbox::default();
        let mut rest = &wire[..];
        while inbox.frame().inspect(|frame| assert!(frame.is_none(), "bit {bit}")).is_ok() {
            let count = std::io::Read::read(&mut rest, inbox.space()).unwrap();
            assert!(count > 0, "bit {bit}");
            inbox.filled(count);
        }
    }
}

#[test]
fn a_request_is_sent_up_to_the_limits_and_leaves_no_trace_past_them() {
    let stat = |body_len: usize| Stat { path: "x".repeat(body_len - 8) };
    let mut outbox = Outbox::default();
    outbox.request(1, &stat(MAX_BODY_BYTES), Some(vec![7; MAX_BULK_BYTES])).unwrap();
    for (body_len, bulk_len) in [(MAX_BODY_BYTES + 1, 1), (100, MAX_BULK_BYTES + 1)] {
        let error = outbox.request(2, &stat(body_len), Some(vec![0; bulk_len])).unwrap_err();
        assert_eq!(error.kind, ErrorKind::InvalidArgument);
    }
    outbox.request(3, &stat(100), None).unwrap();
    let frames = receive_all(&drain(&mut outbox)).unwrap();
    let sizes: Vec<_> = frames.iter().map(|f| (f.header.id, f.body.len(), f.bulk.len())).collect();
    assert_eq!(sizes, [(1, MAX_BODY_BYTES, MAX_BULK_BYTES), (3, 100, 0)]);
}

#[test]
fn an_oversized_answer_becomes_a_failure() {
    let (huge, mut outbox) = ("x".repeat(MAX_BODY_BYTES), Outbox::default());
    outbox.reply::<List>(0, Err(error!(NotFound, "{huge}")));
    outbox.reply::<List>(1, Ok(Listing { entries: vec![], principals: vec![huge], more: false }));
    let frames = receive_all(&drain(&mut outbox)).unwrap();
    assert_eq!(frames.len(), 2);
    for (id, frame) in (0..).zip(frames) {
        assert_eq!((frame.header.id, frame.header.opcode), (id, List::OPCODE));
        let error = frame.header.outcome::<Listing>(&frame.body).unwrap_err();
        assert!(error.message.contains("past the limits"), "{error}");
    }
}

#[test]
fn a_frame_that_is_no_answer_is_a_protocol_error() {
    for (kind, body) in [(Kind::Request, &[0; 8][..]), (Kind::Reply, &[0]), (Kind::Failure, &[0])] {
        let header = Header { kind, opcode: 0, id: 0, body_len: body.len(), bulk_len: 0 };
        assert_eq!(header.outcome::<u64>(body).unwrap_err().kind, ErrorKind::Protocol);
    }
}

#[test]
fn a_damaged_body_is_valid_or_a_protocol_error() {
    let mut rng = fastrand::Rng::with_seed(1);
    for sample in samples::all().iter().filter(|sample| !sample.bytes.is_empty()) {
        assert!((sample.decode)(&[]).is_err(), "{}", sample.label);
        for _ in 0..500 {
            let mut bytes = sample.bytes.clone();
            let at = rng.usize(..bytes.len());
            match rng.u8(..3) {
                0 => bytes.truncate(at),
                1 => drop(bytes.drain(..at)),
                _ => bytes[at] = rng.u8(..),
            }
            if let Err(error) = (sample.decode)(&bytes) {
                assert_eq!(error.kind, ErrorKind::Protocol, "{}", sample.label);
            }
        }
    }
}
