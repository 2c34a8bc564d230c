//! Hadoop's storage types, and the device classes that they stand for.

use ringfs_core::tiers::Class;

const DISK: i32 = 1;
const SSD: i32 = 2;
const ARCHIVE: i32 = 3;
const RAM_DISK: i32 = 4;

/// Hadoop has no type for NVMe.
pub fn storage_type(class: Class) -> i32 {
    match class {
        Class::Memory => RAM_DISK,
        Class::Nvme | Class::Ssd => SSD,
        Class::Hdd => DISK,
        Class::Archive => ARCHIVE,
    }
}

pub fn class_of(storage_type: i32) -> Option<Class> {
    match storage_type {
        RAM_DISK => Some(Class::Memory),
        SSD => Some(Class::Ssd),
        DISK => Some(Class::Hdd),
        ARCHIVE => Some(Class::Archive),
        _ => None,
    }
}
