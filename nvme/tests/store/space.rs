//! Full devices, and space that comes back.

use std::rc::Rc;

use futures_util::future::try_join_all;
use ringfs_core::ErrorKind;
use ringfs_nvme::Effort;
use ringfs_nvme::sim::SimDevice;

use crate::rig::{MIB, Rig, block, noise, put};

/// Adds blocks from `first` until the store is full, and gives the number of the next.
fn fill(rig: &mut Rig, first: u64, len: usize) -> u64 {
    let refused = |number: &u64| {
        let outcome = rig.put(block(*number), &noise(*number, len));
        outcome.inspect_err(|cause| assert_eq!(cause.kind, ErrorKind::NoSpace, "{cause}")).is_err()
    };
    (first..).find(refused).unwrap()
}

#[test]
fn a_full_store_keeps_its_blocks_restarts_and_deletes() {
    for (len, shares_a_file_system) in [(50_000, false), (50_000, true), (700_000, true)] {
        let device = SimDevice::new(if shares_a_file_system { 1000 } else { 64 } * MIB, 1);
        device.set_room(64 * MIB);
        let mut rig = Rig::open(&device, 2).unwrap();
        let count = fill(&mut rig, 0, len);
        assert!(count * len as u64 > 32 * MIB, "only {count} blocks of {len} bytes fit");
        assert!(rig.stores[0].usage().free < 2 * MIB);

        device.set_room(0);
        device.cut_power();
        let mut rig = Rig::open(&device, 3).unwrap();
        device.set_room(64 * MIB);
        assert_eq!(rig.get(block(count)), Ok(None));
        let (kept, deleted): (Vec<u64>, _) = (0..count).partition(|number| number % 4 == 0);
        deleted.into_iter().for_each(|number| rig.delete(block(number)));
        rig.maintain(Effort::Routine, 8);
        let added = fill(&mut rig, count, len) - count;
        assert!(added > count / 3, "{added} blocks of {len} bytes fit again, after {count}");
        for number in kept {
            assert_eq!(rig.get(block(number)).unwrap().unwrap().1, noise(number, len));
        }
    }
}

#[test]
fn space_goes_back_to_the_file_system_by_itself() {
    let device = SimDevice::new(1000 * MIB, 1);
    let mut rig = Rig::open(&device, 1).unwrap();
    let len = |number| if number < 20 { 3 * MIB as usize } else { 30_000 };
    (0..2000).for_each(|number| rig.put(block(number), &noise(number, len(number))).unwrap());
    assert!(device.claimed() > 120 * MIB);
    (0..2000).filter(|number| number % 50 != 49).for_each(|number| rig.delete(block(number)));
    rig.maintain(Effort::Routine, 10);
    assert!(device.claimed() < 40 * MIB, "{} bytes are still claimed", device.claimed());
    assert!(rig.stores[0].usage().used < 8 * MIB);
    for number in (49..2000).step_by(50) {
        assert_eq!(rig.get(block(number)).unwrap().unwrap().1, noise(number, len(number)));
    }
}

#[test]
fn small_blocks_share_one_sync_and_their_pages() {
    let device = SimDevice::new(64 * MIB, 1);
    let mut rig = Rig::open(&device, 1).unwrap();
    let (store, syncs, data) = (rig.store(block(0)), device.syncs(), noise(0, 100));
    let used = store.usage().used;
    rig.run(try_join_all((0..3000).map(|number| put(&store, block(number), &data)))).unwrap();
    assert_eq!((device.syncs() - syncs, store.usage().used), (1, used));
}

/// Nearly half of it is free, in holes that hold no journal segment.
fn fragmented(device: &Rc<SimDevice>) -> (Rig, u64) {
    let mut rig = Rig::open(device, 1).unwrap();
    let count = fill(&mut rig, 0, 300_000);
    (0..count).step_by(2).for_each(|number| rig.delete(block(number)));
    rig.maintain(Effort::Routine, 1);
    (rig, count)
}

#[test]
fn small_blocks_use_the_holes_of_a_fragmented_store() {
    let device = SimDevice::new(64 * MIB, 1);
    let (mut rig, first) = fragmented(&device);
    let free = rig.stores[0].usage().free;
    let end = fill(&mut rig, first, 70_000);
    assert!((end - first) * 70_000 > free * 3 / 4, "{} fit in {free} bytes", end - first);
    device.cut_power();
    let mut rig = Rig::open(&device, 1).unwrap();
    for number in first..end {
        assert!(rig.get(block(number)).unwrap().unwrap().1 == noise(number, 70_000));
    }
}

/// Each block takes a page of the journal, which no checkpoint gives back meanwhile.
#[test]
fn blocks_that_fit_in_holes_leave_the_journal_room_to_delete() {
    let device = SimDevice::new(128 * MIB, 1);
    let (mut rig, first) = fragmented(&device);
    let end = fill(&mut rig, first, 100);
    rig.delete(block(first));
    rig.maintain(Effort::Routine, 2);
    rig.put(block(end), b"again").unwrap();
    device.cut_power();
    assert!(Rig::open(&device, 1).unwrap().get(block(end)).unwrap().is_some());
}
