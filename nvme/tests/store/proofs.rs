//! Commits whose new pages are not synced, and are named with their CRCs instead.

use std::pin::pin;
use std::rc::Rc;

use ringfs_core::{CellFormat, ReplicaState, Stamp};
use ringfs_nvme::sim::SimDevice;
use ringfs_nvme::{Effort, Writer};

use crate::rig::{MIB, Rig, append, block, noise, poll};

const STEP: usize = 300_000;

/// Streams `data` into block 0, and flushes after each step.
fn stream(rig: &mut Rig, data: &[u8]) {
    let store = rig.store(block(0));
    rig.run(async {
        let mut writer = Writer::create(&store, block(0), CellFormat::default(), data.len() as u64);
        for end in (STEP..=data.len()).step_by(STEP) {
            writer.expect_commit();
            append(&mut writer, block(0), &data[..end], true).await.unwrap();
            writer.commit(Stamp::FIRST, ReplicaState::Writing).await.unwrap();
            store.flush().await.unwrap();
        }
        writer.close().await;
    });
}

fn bytes(device: &Rc<SimDevice>, number: u64) -> Vec<u8> {
    let found = Rig::open(device, 1).unwrap().get(block(number)).unwrap();
    found.map_or(Vec::new(), |(_, data)| data)
}

#[test]
fn a_flushed_stream_needs_no_sync_and_outlives_its_process() {
    let (device, data) = (SimDevice::new(64 * MIB, 1), noise(1, 10 * STEP));
    let mut rig = Rig::open(&device, 1).unwrap();
    let syncs = device.syncs();
    stream(&mut rig, &data);
    assert_eq!(device.syncs(), syncs);
    device.kill();
    assert!(bytes(&device, 0) == data);
}

#[test]
fn a_power_loss_leaves_a_flushed_stream_short_but_never_wrong() {
    let data = noise(1, 4 * STEP);
    let lengths = (0..40).map(|seed| {
        let device = SimDevice::new(64 * MIB, seed);
        stream(&mut Rig::open(&device, 1).unwrap(), &data);
        device.cut_power();
        let found = bytes(&device, 0);
        assert!(data.starts_with(&found) && found.len().is_multiple_of(STEP), "seed {seed}");
        found.len()
    });
    assert!(lengths.collect::<std::collections::BTreeSet<_>>().len() > 2);
}

/// One sync covers the proofs of block 0, its deletion, and block 1. No later frame says so.
fn with_a_proof_of_freed_pages(seed: u64) -> Rig {
    let mut rig = Rig::open(&SimDevice::new(64 * MIB, seed), 1).unwrap();
    stream(&mut rig, &noise(1, 20 * STEP));
    rig.store(block(0)).delete(block(0)).unwrap();
    rig.put(block(1), b"synced").unwrap();
    rig
}

#[test]
fn the_next_user_of_proven_pages_does_not_undo_later_frames() {
    let mut rig = with_a_proof_of_freed_pages(1);
    rig.maintain(Effort::Routine, 1);
    let store = rig.store(block(2));
    rig.run(async {
        let mut writer = Writer::create(&store, block(2), CellFormat::default(), 0);
        let data = noise(2, 20 * STEP);
        for end in (STEP..=data.len()).step_by(STEP) {
            append(&mut writer, block(2), &data[..end], true).await.unwrap();
        }
        writer.close().await;
    });
    rig.device.kill();
    assert_eq!(bytes(&rig.device, 1), b"synced");
}

#[test]
fn nor_does_a_recovery_that_is_interrupted() {
    let device = with_a_proof_of_freed_pages(1).device;
    for steps in 1..100 {
        device.kill();
        let mut recovery = pin!(device.recover(2));
        for _ in (0..steps).take_while(|_| poll(recovery.as_mut()).is_pending()) {
            device.step();
        }
    }
    device.kill();
    assert_eq!(bytes(&device, 1), b"synced");
}
