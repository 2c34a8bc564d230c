//! Rot, and a device that fails.

use std::rc::Rc;

use ringfs_core::ErrorKind;
use ringfs_nvme::sim::{Defect, SimDevice};

use crate::rig::{MIB, Rig, block, noise};

/// A store that has stopped cleanly, with blocks 0 to 2, each in a frame of its own.
fn three_small_blocks() -> Rc<SimDevice> {
    let device = SimDevice::new(64 * MIB, 1);
    let mut rig = Rig::open(&device, 1).unwrap();
    (0..3).for_each(|number| rig.put(block(number), &noise(number, 500)).unwrap());
    rig.run(rig.store(block(0)).settle()).unwrap();
    device
}

#[test]
fn rot_in_a_tail_harms_only_its_block() {
    for victim in 0..3 {
        let device = three_small_blocks();
        assert!(device.rot(&noise(victim, 500), 9));
        let mut rig = Rig::open(&device, 2).unwrap();
        for number in 0..3 {
            let found = rig.get(block(number)).map(|it| it.unwrap().1).map_err(|it| it.kind);
            let intact = (number != victim).then(|| noise(number, 500));
            assert_eq!(found, intact.ok_or(ErrorKind::Corrupt));
        }
    }
}

#[test]
fn rot_in_a_synced_record_is_not_taken_for_the_end() {
    for victim in 0..3 {
        let device = three_small_blocks();
        assert!(device.rot(&noise(victim, 500), 515));
        let refusal = Rig::open(&device, 1).err().unwrap();
        assert!(refusal.message.contains("journal is damaged"), "{refusal}");
    }
}

#[test]
fn either_copy_of_the_superblock_is_enough() {
    let device = three_small_blocks();
    assert!(device.rot(b"ringfs store", 0));
    assert_eq!(Rig::open(&device, 1).unwrap().get(block(1)).unwrap().unwrap().1, noise(1, 500));
    assert!(device.rot(b"ringfs store", 0) && device.rot(b"ringfs store", 0));
    assert_eq!(Rig::open(&device, 1).err().unwrap().kind, ErrorKind::Corrupt);
}

#[test]
fn a_failed_write_is_never_followed_by_a_success() {
    let device = three_small_blocks();
    let mut rig = Rig::open(&device, 1).unwrap();
    device.set_defect(Defect::Failing);
    assert_eq!(rig.put(block(3), b"lost").unwrap_err().kind, ErrorKind::Io);
    device.set_defect(Defect::None);
    assert_eq!(rig.put(block(4), b"refused").unwrap_err().kind, ErrorKind::Io);
    assert_eq!(rig.get(block(0)).unwrap().unwrap().1, noise(0, 500));
}
