//! The segments of Hadoop's clients, and which image each of their slots stands for.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use ringfs_client::Mapping;
use ringfs_core::Result;
use ringfs_hadoop::transfer::short_circuit::{
    ANCHORABLE, SEGMENT_BYTES, SLOT_BYTES, SlotId, VALID,
};
use tokio::sync::Notify;

use super::image::{Image, memory_file};
use super::sockets::random;

const SLOTS: usize = SEGMENT_BYTES / SLOT_BYTES;
/// Java never frees the slot of a declined request, nor unmaps its segment, and a process can have
/// only 65,530 mappings. So one that has lost this many slots is told to pause.
const MOST_WASTED: u64 = 8192 * SLOTS as u64;
/// The count of a process that is silent for this long is forgotten.
const FORGOTTEN: Duration = Duration::from_secs(3600);
const MOST_PROCESSES: usize = 4096;

/// The client can write a slot too, so the node only sets and clears flags in it.
#[derive(Clone)]
pub struct Slot {
    words: Arc<Mapping>,
    index: usize,
}

impl Slot {
    fn flags(&self) -> &AtomicU64 {
        &self.words.words()[self.index * SLOT_BYTES / size_of::<u64>()]
    }

    pub fn anchorable(&self) -> Self {
        self.flags().fetch_or(ANCHORABLE, SeqCst);
        self.clone()
    }

    pub fn revoke(&self) {
        self.flags().fetch_and(!(VALID | ANCHORABLE), SeqCst);
    }
}

impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.words, &other.words) && self.index == other.index
    }
}

struct Segment {
    words: Arc<Mapping>,
    images: HashMap<usize, Arc<Image>>,
    /// A bit for each slot.
    wasted: u128,
    spent: Arc<Notify>,
}

impl Segment {
    fn release(&mut self, index: usize) {
        if let Some(image) = self.images.remove(&index) {
            image.detach(&Slot { words: self.words.clone(), index });
        }
    }
}

#[derive(Default)]
pub struct Segments {
    open: Mutex<HashMap<u128, Segment>>,
    /// The slots that each process has lost, and when it lost the last.
    wasted: Mutex<HashMap<i32, (u64, Instant)>>,
}

/// A segment, until this is dropped.
pub struct Tenancy<'a> {
    segments: &'a Segments,
    pub id: u128,
    /// Raised when the client can use none of its slots again.
    pub spent: Arc<Notify>,
}

impl Drop for Tenancy<'_> {
    fn drop(&mut self) {
        if let Some(mut segment) = self.segments.open.lock().remove(&self.id) {
            (0..SLOTS).for_each(|index| segment.release(index));
        }
    }
}

impl Segments {
    pub fn open(&self) -> Result<(Tenancy<'_>, File)> {
        let file = memory_file("ringfs-slots", SEGMENT_BYTES)?;
        let words = Arc::new(Mapping::new(&file, SEGMENT_BYTES, true)?);
        let (id, spent) = (random()?, Arc::new(Notify::new()));
        let segment =
            Segment { words, images: HashMap::default(), wasted: 0, spent: spent.clone() };
        self.open.lock().insert(id, segment);
        Ok((Tenancy { segments: self, id, spent }, file))
    }

    /// Gives whether the slot exists, and the image is current.
    pub fn attach(&self, slot: SlotId, image: &Arc<Image>) -> bool {
        self.emptied(slot, |segment| {
            let is_current =
                image.attach(&Slot { words: segment.words.clone(), index: slot.index });
            is_current && segment.images.insert(slot.index, image.clone()).is_none()
        })
    }

    pub fn release(&self, slot: SlotId) {
        self.emptied(slot, |_| ());
    }

    /// Whether any slot stands for an image.
    pub fn is_in_use(&self) -> bool {
        self.open.lock().values().any(|segment| !segment.images.is_empty())
    }

    /// The images stay counted until their slots are released.
    pub fn revoke_all(&self) {
        for Segment { words, images, .. } in self.open.lock().values() {
            images.keys().for_each(|&index| Slot { words: words.clone(), index }.revoke());
        }
    }

    /// Notes that a request was declined, and gives whether its process may go on asking.
    pub fn waste(&self, slot: SlotId, process: i32) -> bool {
        self.emptied(slot, |segment| {
            segment.wasted |= 1 << slot.index;
            if segment.wasted.count_ones() as usize == SLOTS {
                segment.spent.notify_one();
            }
        });
        let (mut wasted, now) = (self.wasted.lock(), Instant::now());
        if wasted.len() >= MOST_PROCESSES {
            let mut counts: Vec<_> = wasted.values().map(|it| it.0).collect();
            let median = *counts.select_nth_unstable(MOST_PROCESSES / 2).1;
            wasted.retain(|_, (count, _)| *count > median);
        }
        let (count, last) = wasted.entry(process).or_insert((0, now));
        (*count, *last) = (if now - *last > FORGOTTEN { 1 } else { *count + 1 }, now);
        *count < MOST_WASTED
    }

    /// Ends what the slot stood for, and then runs `action`, if there is such a slot.
    fn emptied<T: Default>(&self, slot: SlotId, action: impl FnOnce(&mut Segment) -> T) -> T {
        let mut open = self.open.lock();
        let Some(segment) = open.get_mut(&slot.segment).filter(|_| slot.index < SLOTS) else {
            return T::default();
        };
        segment.release(slot.index);
        action(segment)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_client_that_keeps_losing_slots_is_stopped() {
        let segments = Segments::default();
        let (tenancy, _) = segments.open().unwrap();
        let slot = |index| SlotId { segment: tenancy.id, index };
        assert!((1..=SLOTS).all(|index| segments.waste(slot(index), 1)));
        assert_eq!(tenancy.spent.notified().now_or_never(), None);
        assert!(segments.waste(slot(0), 1));
        assert_eq!(tenancy.spent.notified().now_or_never(), Some(()));
        assert!(!(0..MOST_WASTED).all(|_| segments.waste(slot(0), 1)));
        assert!(segments.waste(slot(0), 2));
    }
}
