//! The files of the log, and the layout of one write.
//!
//! A segment is a file of a fixed size, filled with zeros before its first use, so that a sync
//! touches no file-system metadata. It holds a run of writes. Each starts on a page of its own, so
//! a page with synced bytes is never written again.
//!
//! | Offset | Bytes | Field, little-endian |
//! |---|---|---|
//! | 0 | 8 | the log's random salt plus the segment's number |
//! | 8 | 4 | the write's offset in the segment |
//! | 12 | 4 | the length of the records |
//! | 16 | 4 | CRC32C of the records |
//! | 20 | 4 | CRC32C of the header so far |
//! | 24 | | the records, each behind its length |
//!
//! The first two fields make the old contents of a recycled segment invalid.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ringfs_core::crc::crc32c;
use ringfs_core::limits::{KIB, MIB};
use ringfs_core::{Result, codec, ensure, error};
use ringfs_server::folder::{At, rename};

use super::record::{Entry, MAX_ENTRY_BYTES, Record};

pub const SEGMENT_BYTES: usize = 4 * MIB;
pub const PAGE_BYTES: usize = 4 * KIB;
pub const HEADER_BYTES: usize = 24;
const SUFFIX: &str = ".segment";

// The marks come before the largest entry, and `Record::Continue` after it.
const _: () = assert!(MAX_ENTRY_BYTES + 3 * PAGE_BYTES <= SEGMENT_BYTES);

/// Where the record of an entry lies.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub segment: u64,
    offset: u32,
    len: u32,
    crc: u32,
}

impl Place {
    pub fn new(segment: u64, offset: usize, record: &[u8]) -> Self {
        Self { segment, offset: offset as u32, len: record.len() as u32, crc: crc32c(record) }
    }
}

/// The folder of a log.
#[derive(Clone)]
pub struct Segments {
    pub dir: PathBuf,
    pub salt: u64,
}

impl Segments {
    pub fn path(&self, segment: u64) -> PathBuf {
        self.dir.join(format!("{segment:012}{SUFFIX}"))
    }

    /// The numbers of the segments, in order.
    pub fn list(&self) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.dir).at(&self.dir)? {
            let name = entry.at(&self.dir)?.file_name();
            let stem = name.to_str().and_then(|name| name.strip_suffix(SUFFIX));
            numbers.extend(stem.and_then(|stem| stem.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Adds a segment of zeros. It gets its name only when it is whole.
    pub fn create(&self, segment: u64) -> Result<()> {
        let draft = self.dir.join("draft");
        let zeros = vec![0; 64 * KIB];
        let filled = File::create(&draft).and_then(|mut file| {
            (0..SEGMENT_BYTES / zeros.len()).try_for_each(|_| file.write_all(&zeros))?;
            file.sync_all()
        });
        if filled.is_err() {
            // If this fails too, the next attempt reuses the file.
            let _ = fs::remove_file(&draft);
        }
        filled.at(&self.dir)?;
        rename(&draft, &self.path(segment))
    }

    pub fn open(&self, segment: u64) -> Result<File> {
        let path = self.path(segment);
        File::options().read(true).write(true).open(&path).at(&path)
    }

    fn header(&self, segment: u64, offset: usize, len: u32, crc: u32) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        header[..8].copy_from_slice(&self.salt.wrapping_add(segment).to_le_bytes());
        header[8..12].copy_from_slice(&(offset as u32).to_le_bytes());
        header[12..16].copy_from_slice(&len.to_le_bytes());
        header[16..20].copy_from_slice(&crc.to_le_bytes());
        let sum = crc32c(&header[..20]);
        header[20..].copy_from_slice(&sum.to_le_bytes());
        header
    }

    /// Completes a write that has room for its header, and then its records.
    pub fn seal(&self, segment: u64, offset: usize, write: &mut Vec<u8>) {
        let (header, records) = write.split_at_mut(HEADER_BYTES);
        let (len, crc) = (records.len() as u32, crc32c(records));
        header.copy_from_slice(&self.header(segment, offset, len, crc));
        write.resize(write.len().next_multiple_of(PAGE_BYTES), 0);
    }

    /// The length and the CRC of the records, if a write was begun at `offset` of `bytes`.
    pub fn begun(&self, segment: u64, bytes: &[u8], offset: usize) -> Option<(u32, u32)> {
        let header = bytes.get(offset..)?.first_chunk::<HEADER_BYTES>()?;
        let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        (*header == self.header(segment, offset, word(3), word(4))).then(|| (word(3), word(4)))
    }

    /// The records of the write at `offset` of `bytes`, if it is whole.
    pub fn records<'a>(&self, segment: u64, bytes: &'a [u8], offset: usize) -> Option<&'a [u8]> {
        let (len, crc) = self.begun(segment, bytes, offset)?;
        bytes[offset + HEADER_BYTES..].get(..len as usize).filter(|records| crc32c(records) == crc)
    }

    /// Reads entries back. `open` keeps a file from one call to the next.
    pub fn read(&self, place: Place, open: &mut Option<(u64, File)>) -> Result<Entry> {
        let file = match open {
            Some((segment, file)) if *segment == place.segment => file,
            _ => &open.insert((place.segment, self.open(place.segment)?)).1,
        };
        let read = || {
            let mut bytes = vec![0; place.len as usize];
            file.read_exact_at(&mut bytes, place.offset.into())?;
            let at = place.offset;
            ensure!(crc32c(&bytes) == place.crc, Corrupt, "the entry at byte {at} is damaged");
            match codec::decode(&bytes)? {
                Record::Entry(entry) => Ok(entry),
                _ => Err(error!(Corrupt, "byte {at} does not start an entry")),
            }
        };
        read().map_err(|cause| cause.context(self.path(place.segment).display()))
    }
}
