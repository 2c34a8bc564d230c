//! Damage to stored data, for the tests of whole clusters.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};

use rustix::fs::{SeekFrom, seek};

/// Flips a bit wherever a file at or below `path` holds `needle`, and says in how many places.
/// The node may be running. A CRC follows about every 4 KiB of a block, so take some 32 bytes from
/// a multiple of 512.
pub fn flip_bit(path: &Path, needle: &[u8]) -> usize {
    let mut flips = 0;
    for path in files_below(path) {
        let file = match File::options().read(true).write(true).open(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            file => file.unwrap(),
        };
        let mut end = 0;
        while let Ok(start) = seek(&file, SeekFrom::Data(end)) {
            end = seek(&file, SeekFrom::Hole(start)).unwrap().max(start + 1);
            let mut bytes = vec![0; (end - start) as usize];
            file.read_exact_at(&mut bytes, start).unwrap();
            for at in memchr::memmem::find_iter(&bytes, needle) {
                file.write_all_at(&[needle[0] ^ 1], start + at as u64).unwrap();
                file.sync_data().unwrap();
                flips += 1;
            }
        }
    }
    flips
}

/// The files at or below `path`, sorted, without sockets.
pub fn files_below(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        let is_socket = path.metadata().is_ok_and(|it| it.file_type().is_socket());
        return if is_socket { Vec::new() } else { vec![path.into()] };
    };
    let mut files: Vec<_> = entries.flat_map(|it| files_below(&it.unwrap().path())).collect();
    files.sort();
    files
}
