//! Asks the kernel what kind of device holds a path.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use ringfs_core::tiers::Class;
use rustix::fs::{major, minor, statfs};

/// Of a device about which nothing is known. It puts the fewest limits on I/O.
const UNKNOWN: Class = Class::Ssd;
/// Of devices that are stacked on others.
const MOST_LAYERS: u32 = 16;
const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
/// These disks say that they rotate, whatever lies behind them.
const VIRTUAL_NAMES: [&str; 5] = ["vd", "xvd", "loop", "nbd", "rbd"];
const VIRTUAL_MAKES: [&str; 5] = ["qemu", "vmware", "vbox", "virtual", "persistentdisk"];

/// The class of a block device, or of the one under a directory, which need not exist yet.
pub fn detect(path: &Path) -> Class {
    let existing = |it| Some((it, fs::metadata(it).ok()?));
    let Some((path, found)) = path.ancestors().chain([Path::new(".")]).find_map(existing) else {
        return UNKNOWN;
    };
    let is_raw = found.file_type().is_block_device();
    if !is_raw && statfs(path).is_ok_and(|it| matches!(it.f_type as u32, TMPFS | RAMFS)) {
        return Class::Memory;
    }
    let number = if is_raw { found.rdev() } else { found.dev() };
    let entry = format!("/sys/dev/block/{}:{}", major(number), minor(number));
    classify(entry.as_ref(), MOST_LAYERS).unwrap_or(UNKNOWN)
}

/// `entry` leads to a block device's folder in sysfs.
fn classify(entry: &Path, layers: u32) -> Option<Class> {
    let (mut disk, layers) = (entry.canonicalize().ok()?, layers.checked_sub(1)?);
    if disk.join("partition").exists() {
        disk.pop();
    }
    let parts = fs::read_dir(disk.join("slaves")).into_iter().flatten().flatten();
    let parts: Vec<Class> = parts.filter_map(|part| classify(&part.path(), layers)).collect();
    // A stack is as volatile, or else as slow, as its worst part.
    if let Some(worst) = parts.into_iter().max_by_key(|it| (*it == Class::Memory, *it)) {
        return Some(worst);
    }
    let name = disk.file_name()?.to_str()?;
    let fact = |file| fs::read_to_string(disk.join(file)).unwrap_or_default().to_lowercase();
    let make = fact("device/vendor") + &fact("device/model");
    let is_virtual = VIRTUAL_NAMES.iter().any(|it| name.starts_with(it))
        || VIRTUAL_MAKES.iter().any(|it| make.contains(it));
    Some(match name {
        _ if name.starts_with("ram") || name.starts_with("zram") => Class::Memory,
        _ if fact("queue/rotational").trim() == "1" && !is_virtual => Class::Hdd,
        _ if name.starts_with("nvme") => Class::Nvme,
        _ => Class::Ssd,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn classes_are_found_through_partitions_and_stacks() {
        let sys = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = sys.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for disk in ["nvme0n1", "sda", "zram0", "md0", "dm-1"] {
            write(&format!("{disk}/queue/rotational"), "0");
        }
        for disk in ["sdb", "sdc", "sdd", "vda", "dm-0"] {
            write(&format!("{disk}/queue/rotational"), "1");
        }
        write("sdb/device/model", "ST16000NM001G");
        write("sdc/device/vendor", "QEMU    ");
        write("sdd/device/model", "Virtual Disk");
        write("sdb/sdb1/partition", "1");
        write("nvme0n1/nvme0n1p2/partition", "2");
        let stacks = [
            ("dm-0", &["nvme0n1/nvme0n1p2"][..]),
            ("md0", &["sda", "sdb/sdb1"]),
            ("dm-1", &["md0"]),
            ("dm-2", &["sdb", "zram0"]),
            ("dm-3", &["dm-3"]),
        ];
        for (stack, parts) in stacks {
            let slaves = sys.path().join(stack).join("slaves");
            fs::create_dir_all(&slaves).unwrap();
            for (number, part) in parts.iter().enumerate() {
                symlink(format!("../../{part}"), slaves.join(number.to_string())).unwrap();
            }
        }
        let expected = [
            (Class::Memory, &["zram0", "dm-2"][..]),
            (Class::Nvme, &["nvme0n1", "nvme0n1/nvme0n1p2", "dm-0"]),
            (Class::Ssd, &["sda", "sdc", "sdd", "vda", "dm-3"]),
            (Class::Hdd, &["sdb", "sdb/sdb1", "md0", "dm-1"]),
        ];
        let class = |name: &str| classify(&sys.path().join(name), MOST_LAYERS);
        for (wanted, names) in expected {
            names.iter().for_each(|name| assert_eq!(class(name), Some(wanted), "{name}"));
        }
        assert_eq!(class("absent"), None);
    }

    #[test]
    fn a_directory_that_is_yet_to_be_made_has_the_class_of_its_parent() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(detect(&dir.path().join("a/b")), detect(dir.path()));
    }
}
