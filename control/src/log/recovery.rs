//! Reads the log after a start, and tells a torn write from damage.
//!
//! A write begins only when the one before it is synced. So a crash can tear only the last, and
//! a bad write that has any successor was damaged after its sync. The writer follows its last
//! write with an empty one as soon as it is idle, to give it a successor too.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::FileExt;

use ringfs_core::{Error, Result, codec, error};
use ringfs_server::folder::{At, sync_dir};

use super::index::Index;
use super::record::Record;
use super::segment::{HEADER_BYTES, PAGE_BYTES, Place, SEGMENT_BYTES, Segments};
use super::spares::Ring;
use crate::disk;

pub struct Recovered {
    pub index: Index,
    pub ring: Ring,
    /// Of the next write, in the active segment.
    pub offset: usize,
}

pub fn recover(segments: &Segments) -> Result<Recovered> {
    let (first, last) = check_files(segments)?;
    let mut index = Index::default();
    let mut bytes = vec![0; SEGMENT_BYTES];
    let read = |segment: u64, bytes: &mut [u8]| {
        segments.open(segment)?.read_exact_at(bytes, 0).at(&segments.path(segment))
    };
    let mut active = first;
    let offset = loop {
        read(active, &mut bytes)?;
        match replay(segments, active, &bytes, &mut index).at(&segments.path(active))? {
            Some(offset) => break offset,
            None if active == last => return Err(missing(segments, active + 1)),
            None => active += 1,
        }
    };

    let any_write = |segment: u64, bytes: &[u8], from: usize| {
        let mut pages = (from..bytes.len()).step_by(PAGE_BYTES);
        pages.any(|offset| segments.begun(segment, bytes, offset).is_some())
    };
    // The oldest segment has had a synced write since before it became the oldest.
    let mut was_synced = (active, offset) == (first, 0);
    was_synced |= any_write(active, &bytes, offset + PAGE_BYTES);
    for spare in active + 1..=last {
        let probe = &mut bytes[..if spare == active + 1 { SEGMENT_BYTES } else { PAGE_BYTES }];
        read(spare, probe)?;
        was_synced |= any_write(spare, probe, 0);
    }
    if was_synced {
        let cause = format_args!("has a bad write at byte {offset}, which had been synced");
        return Err(damage(segments, active, cause));
    }
    if let Some(hole) = index.first_hole() {
        return Err(damage(segments, first, format_args!("should follow the lost entry {hole}")));
    }
    index.marks.committed = index.marks.committed.filter(|id| index.contains(*id));
    // A killed process may have left its last write, or a rename, in the page cache only.
    for segment in first.max(active.saturating_sub(1))..=active {
        segments.open(segment)?.sync_data().at(&segments.path(segment))?;
    }
    sync_dir(&segments.dir)?;
    Ok(Recovered { index, ring: Ring::new(first, active, last), offset })
}

/// Gives the first and the last segment, if all between them are there, at their full size.
fn check_files(segments: &Segments) -> Result<(u64, u64)> {
    let numbers = segments.list()?;
    let first = *numbers.first().ok_or_else(|| missing(segments, 0))?;
    for (expected, &segment) in (first..).zip(&numbers) {
        if segment != expected {
            return Err(missing(segments, expected));
        }
        let path = segments.path(segment);
        let len = fs::metadata(&path).at(&path)?.len();
        if len != SEGMENT_BYTES as u64 {
            let cause = format_args!("has {len} bytes in place of {SEGMENT_BYTES}");
            return Err(damage(segments, segment, cause));
        }
    }
    Ok((first, first + numbers.len() as u64 - 1))
}

/// Applies the whole writes of a segment. Gives where they end, or `None` if the log goes on.
fn replay(
    segments: &Segments,
    segment: u64,
    bytes: &[u8],
    index: &mut Index,
) -> Result<Option<usize>> {
    let mut offset = 0;
    while let Some(mut records) = segments.records(segment, bytes, offset) {
        let end = offset + HEADER_BYTES + records.len();
        while !records.is_empty() {
            let encoded = disk::pop(&mut records)?;
            let record = codec::decode(encoded)?;
            index.apply(&record);
            match record {
                Record::Continue => return Ok(None),
                Record::Entry(entry) => {
                    let start = end - records.len() - encoded.len();
                    index.place(entry.id, Place::new(segment, start, encoded));
                }
                _ => {}
            }
        }
        offset = end.next_multiple_of(PAGE_BYTES);
    }
    Ok(Some(offset))
}

fn missing(segments: &Segments, segment: u64) -> Error {
    damage(segments, segment, "is missing")
}

fn damage(segments: &Segments, segment: u64, cause: impl Display) -> Error {
    error!(Corrupt, "the log is damaged: {} {cause}", segments.path(segment).display())
}
