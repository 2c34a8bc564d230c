//! A condition variable for the tasks of one thread.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// Lets tasks wait for a condition that another task on their thread brings about.
#[derive(Default)]
pub struct Signal {
    waiting: RefCell<Vec<Waker>>,
}

impl Signal {
    /// Makes every waiting task check its condition again.
    pub fn raise(&self) {
        if !self.waiting.borrow().is_empty() {
            self.waiting.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Wakes `waker` at the next [`raise`](Self::raise).
    pub fn subscribe(&self, waker: &Waker) {
        let mut waiting = self.waiting.borrow_mut();
        if !waiting.last().is_some_and(|last| last.will_wake(waker)) {
            waiting.push(waker.clone());
        }
    }

    /// Waits until `check` gives a value.
    pub async fn get<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| {
            check().map(Poll::Ready).unwrap_or_else(|| {
                self.subscribe(context.waker());
                Poll::Pending
            })
        })
        .await
    }

    /// Waits until `holds` is true.
    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        self.get(|| holds().then_some(())).await;
    }
}

/// Gives the other tasks of this thread a turn.
pub async fn let_others_run() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
