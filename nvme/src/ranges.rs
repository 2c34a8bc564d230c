//! A set of free device bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::SEGMENT;

/// Disjoint ranges. Neighbours merge.
#[derive(Default)]
pub(crate) struct Ranges {
    /// From start to end.
    by_start: BTreeMap<u64, u64>,
    /// Lengths and starts: of the ranges that hold no whole segment, and of those that do.
    by_len: [BTreeSet<(u64, u64)>; 2],
    bytes: u64,
    segments: u64,
}

/// The aligned segments that lie inside `range`.
pub(crate) fn whole_segments(range: &Range<u64>) -> u64 {
    (range.end / SEGMENT).saturating_sub(range.start.div_ceil(SEGMENT))
}

impl Ranges {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn segments(&self) -> u64 {
        self.segments
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.by_start.iter().map(|(start, end)| *start..*end)
    }

    pub fn add(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        if let Some((&start, &end)) = self.by_start.range(..range.end).next_back() {
            assert!(end <= range.start, "{range:?} is freed twice");
            if end == range.start {
                range.start = self.unlink(start).start;
            }
        }
        if self.by_start.contains_key(&range.end) {
            range.end = self.unlink(range.end).end;
        }
        let (len, segments) = (range.end - range.start, whole_segments(&range));
        self.by_start.insert(range.start, range.end);
        self.by_len[usize::from(segments > 0)].insert((len, range.start));
        self.bytes += len;
        self.segments += segments;
    }

    /// Removes `range`, if all of it is here.
    pub fn take(&mut self, range: Range<u64>) -> Option<Range<u64>> {
        let (&start, &end) = self.by_start.range(..=range.start).next_back()?;
        (end >= range.end).then(|| {
            self.unlink(start);
            self.add(start..range.start);
            self.add(range.end..end);
            range
        })
    }

    /// Removes `len` bytes from the shortest range that has them, sparing segments if it can.
    pub fn take_fit(&mut self, len: u64) -> Option<Range<u64>> {
        let &(_, start) = self.by_len.iter().find_map(|set| set.range((len, 0)..).next())?;
        self.take(start..start + len)
    }

    /// Removes the longest range, or its last `most` bytes.
    pub fn take_longest(&mut self, most: u64) -> Option<Range<u64>> {
        let &(len, start) = self.by_len.iter().filter_map(BTreeSet::last).max()?;
        self.take(start + len.saturating_sub(most)..start + len)
    }

    /// Removes a segment, and gives its number.
    pub fn take_segment(&mut self) -> Option<u64> {
        let segment = self.by_len[1].first()?.1.div_ceil(SEGMENT);
        self.take(segment_span(segment)).map(|_| segment)
    }

    fn unlink(&mut self, start: u64) -> Range<u64> {
        let range = start..self.by_start.remove(&start).expect("a range starts here");
        let (len, segments) = (range.end - start, whole_segments(&range));
        self.by_len[usize::from(segments > 0)].remove(&(len, start));
        self.bytes -= len;
        self.segments -= segments;
        range
    }
}

pub(crate) fn segment_span(segment: u64) -> Range<u64> {
    segment * SEGMENT..(segment + 1) * SEGMENT
}
