//! The bytes on the wire. rkyv does not notice a changed type, so these tests must.

use std::collections::BTreeSet;

use ringfs_core::error;
use ringfs_rpc::data::BlockCrc;
use ringfs_rpc::name::Stat;
use ringfs_rpc::{Call, Outbox};

use crate::{drain, samples};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A frame as the documentation lays it out, under an independent CRC.
pub fn frame_by_hand(kind: u8, opcode: u16, body: &[u8], bulk_len: u32) -> Vec<u8> {
    let covered = [
        &[1, kind][..],
        &opcode.to_le_bytes(),
        &[4, 3, 2, 1],
        &(body.len() as u32).to_le_bytes(),
        &bulk_len.to_le_bytes(),
        body,
    ]
    .concat();
    [&b"RNGF"[..], &crc32c::crc32c(&covered).to_le_bytes(), &covered].concat()
}

#[test]
fn frames_keep_their_bytes() {
    let (id, mut outbox) = (0x0102_0304, Outbox::default());
    outbox.request(id, &Stat { path: "/a".into() }, Some(b"bulk".to_vec())).unwrap();
    let request = frame_by_hand(0, 0x0101, b"/a\xff\xff\xff\xff\xff\xff", 4);
    assert_eq!(hex(&drain(&mut outbox)), hex(&[&request[..], b"bulk"].concat()));

    outbox.reply::<BlockCrc>(id, Ok(0x0a0b_0c0d));
    assert_eq!(hex(&drain(&mut outbox)), hex(&frame_by_hand(1, 0x0304, &[13, 12, 11, 10], 0)));

    outbox.reply::<BlockCrc>(id, Err(error!(Corrupt, "bad")));
    let body = [&b"\x10bad\xff\xff\xff\xff\xff"[..], &[0; 10]].concat();
    assert_eq!(hex(&drain(&mut outbox)), hex(&frame_by_hand(2, BlockCrc::OPCODE, &body, 0)));
}

#[test]
fn messages_keep_their_bytes() {
    let golden: BTreeSet<&str> = include_str!("golden.txt").lines().collect();
    let samples = samples::all();
    let lines = samples.iter().map(|sample| format!("{} [{}]", sample.label, hex(&sample.bytes)));
    let changed: Vec<String> = lines.filter(|line| !golden.contains(line.as_str())).collect();
    assert!(
        changed.is_empty(),
        "golden.txt lacks these lines. Add those of a new call; a changed call needs a new \
         opcode.\n{}\n",
        changed.join("\n")
    );
    assert_eq!(golden.len(), samples.len(), "golden.txt has a line with no sample");
}

#[test]
fn every_opcode_is_declared_once_and_has_a_sample() {
    let sources = [
        include_str!("../../src/hello.rs"),
        include_str!("../../src/name.rs"),
        include_str!("../../src/node.rs"),
        include_str!("../../src/data.rs"),
        include_str!("../../src/repair.rs"),
        include_str!("../../src/roster.rs"),
        include_str!("../../src/members.rs"),
        include_str!("../../src/inspect.rs"),
        include_str!("../../src/cache.rs"),
        include_str!("../../src/policy.rs"),
        include_str!("../../src/local.rs"),
    ];
    fn opcode(text: &str) -> Option<&str> {
        text.split_whitespace().next().filter(|word| word.starts_with("0x"))
    }
    let mut declared: Vec<&str> =
        sources.into_iter().flat_map(str::lines).filter_map(opcode).collect();
    declared.sort_unstable();
    let samples = samples::all();
    let sampled: BTreeSet<&str> = samples.iter().filter_map(|each| opcode(&each.label)).collect();
    assert_eq!(declared, Vec::from_iter(sampled));
}
