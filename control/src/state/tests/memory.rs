//! The memory budget, measured at the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::cluster::{Cluster, hadoop_create};
use crate::state::hadoop::retries::{MAX_BYTES, Retries};
use crate::state::hadoop::{Request, RetryId};
use crate::state::sessions::Answer;

/// What malloc adds to an allocation, at most.
const OVERHEAD_BYTES: isize = 24;

thread_local! {
    /// The allocations that this thread has made and not freed, and their bytes.
    static LIVE: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(sign: isize, layout: Layout) {
    let (allocations, bytes) = LIVE.get();
    LIVE.set((allocations + sign, bytes + sign * (layout.size() as isize + OVERHEAD_BYTES)));
}

// SAFETY: every call goes to the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-1, layout);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations and the bytes that dropping `value` frees.
fn weigh<T>(value: T) -> (isize, isize) {
    let before = LIVE.get();
    drop(value);
    (before.0 - LIVE.get().0, before.1 - LIVE.get().1)
}

#[test]
fn a_file_takes_under_ninety_bytes_and_its_name_and_a_snapshot_copies_none() {
    const FILES: isize = 30_000;
    const NAME_BYTES: isize = 20;
    let (mut cluster, mut rng) = (Cluster::new("abc"), fastrand::Rng::with_seed(1));
    for n in 0..FILES {
        cluster.put(&format!("/{}/{:020}", n % 30, rng.u64(..)), &[1]);
    }
    assert!(weigh(cluster.leader.snapshot()).1 < 4096);
    let (allocations, bytes) = weigh(cluster.leader);
    println!("{} bytes a file, {allocations} allocations", bytes / FILES);
    assert!(bytes < (90 + NAME_BYTES) * FILES);
    assert!(allocations < FILES / 10);
}

#[test]
fn a_full_retry_cache_keeps_the_latest_answers_within_its_cap() {
    let mut cluster = Cluster::new("");
    cluster.hadoop("c", Request::Create(hadoop_create("/f"))).unwrap();
    let started = cluster.leader.stored.retries.get(RetryId { client: [1; 16], call: 1 }).unwrap();
    for answer in [Ok(Answer::Done), started] {
        let (mut retries, count) = (Retries::default(), 600_000);
        let id = |call: i32| RetryId { client: [call as u8; 16], call };
        (0..count).for_each(|call| retries.remember(id(call), &answer, 0));
        assert!(retries.get(id(0)).is_none() && retries.get(id(count - 200_000)).is_some());
        let bytes = weigh(retries).1;
        assert!(bytes <= MAX_BYTES as isize, "{bytes}");
    }
}
