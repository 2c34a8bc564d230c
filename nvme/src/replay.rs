//! Reads one journal back, and tells a torn end from damage to what was synced.

use std::collections::VecDeque;

use ringfs_core::crc::crc32c;
use ringfs_core::{Result, ensure, error};

use crate::PAGE;
use crate::device::Io;
use crate::frame::Found;
use crate::layout::{Proof, Record};
use crate::ranges::segment_span;
use crate::superblock::Root;

/// A frame that no later one has yet shown to be synced.
struct Doubtful {
    sequence: u64,
    tails_intact: bool,
    records: Vec<u8>,
}

impl Doubtful {
    fn decode(&self) -> Result<Vec<Record>> {
        let (mut rest, mut records) = (&self.records[..], Vec::new());
        while !rest.is_empty() {
            let record = Record::decode(&mut rest);
            records
                .push(record.ok_or_else(|| error!(Corrupt, "its journal has a malformed record"))?);
        }
        Ok(records)
    }
}

/// Gives each surviving record to `apply`, in order. Returns the segments that hold them.
///
/// The device must have been synced. `root.synced` is raised past the proofs that were checked.
pub(crate) async fn replay(
    io: &Io,
    root: &mut Root,
    mut apply: impl FnMut(Record),
) -> Result<Vec<u64>> {
    let (mut expected, mut synced) = (root.first, root.synced);
    let (mut chain, mut doubtful) = (Vec::new(), VecDeque::new());
    let mut next = Some(root.segment);
    // Past a gap, the walk goes on only to learn how far the journal was synced.
    let mut latest = root.first - 1;
    while let Some(segment) = next.take() {
        let bytes = io.read(segment_span(segment)).await?;
        let mut at = 0;
        while at < bytes.len() {
            // A reused segment may hold earlier frames of the same journal.
            let found = Found::parse(&bytes[at..], root.nonce).filter(|it| it.sequence > latest);
            let Some(frame) = found else {
                at += PAGE as usize;
                continue;
            };
            at += frame.len;
            (latest, next) = (frame.sequence, Some(frame.next_segment));
            synced = synced.max(frame.synced);
            if let Some(records) = frame.records.filter(|_| frame.sequence == expected) {
                let Found { sequence, tails_intact, .. } = frame;
                doubtful.push_back(Doubtful { sequence, tails_intact, records: records.to_vec() });
                expected += 1;
                if chain.last() != Some(&segment) {
                    chain.push(segment);
                }
            }
        }
        // A tail that rots after its sync fails its own checksums, and harms no other replica.
        while let Some(frame) = doubtful.pop_front_if(|frame| frame.sequence <= synced) {
            frame.decode()?.into_iter().for_each(&mut apply);
        }
    }
    ensure!(
        expected > synced,
        Corrupt,
        "its journal is damaged at frame {expected}, which was synced; nothing was changed. \
         Restore the device, or wipe it if its blocks have replicas elsewhere"
    );
    for frame in doubtful.into_iter().take_while(|frame| frame.tails_intact) {
        let records = frame.decode()?;
        let is_proof = |record: &Record| matches!(record, Record::Proof(_));
        if records.iter().any(is_proof) {
            if !proofs_hold(io, &records).await? {
                break;
            }
            root.synced = frame.sequence;
        }
        records.into_iter().for_each(&mut apply);
    }
    Ok(chain)
}

async fn proofs_hold(io: &Io, records: &[Record]) -> Result<bool> {
    for record in records {
        if let Record::Proof(Proof { span, crc }) = record
            && crc32c(&io.read(span.clone()).await?) != *crc
        {
            return Ok(false);
        }
    }
    Ok(true)
}
