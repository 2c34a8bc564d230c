//! Calls between processes. A connection keeps its order and may break at any message. A call may
//! arrive after its caller has given up, and a copy of it may arrive much later still.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use ringfs_core::{Result, error};
use tokio::sync::oneshot;

use crate::runtime::{Process, count, now_ms, one_in, random, skewed, sleep, until};

/// The longest that a message is held up.
pub const LATEST_MS: u64 = 12_000;

/// How often a message meets each mishap: once in so many, or never.
pub type Weather = Rc<Cell<Option<u64>>>;

/// An address, at which one process after another listens.
pub struct Port<T> {
    weather: Weather,
    listener: RefCell<(Process, Weak<T>)>,
}

impl<T> Port<T> {
    pub fn new(weather: &Weather) -> Self {
        Self { weather: weather.clone(), listener: RefCell::default() }
    }

    /// Serves until the current process is killed.
    pub async fn listen(&self, server: Rc<T>) {
        self.listener.replace((Process::current(), Rc::downgrade(&server)));
        std::future::pending().await
    }

    /// For the harness, which needs no network.
    pub fn server(&self) -> Option<Rc<T>> {
        self.listener.borrow().1.upgrade()
    }

    pub fn dial(&self) -> Connection<T> {
        let ((process, server), (due_ms, is_broken)) =
            (self.listener.borrow().clone(), Default::default());
        Connection { weather: self.weather.clone(), process, server, due_ms, is_broken }
    }
}

pub struct Connection<T> {
    weather: Weather,
    process: Process,
    server: Weak<T>,
    /// When the latest call arrives.
    due_ms: Cell<u64>,
    is_broken: Rc<Cell<bool>>,
}

fn strikes(weather: &Weather, mishap: &'static str) -> bool {
    weather.get().is_some_and(one_in).then(|| count(mishap)).is_some()
}

fn latency_ms(weather: &Weather) -> u64 {
    if strikes(weather, "message delayed") { skewed(LATEST_MS) } else { random(0..4) }
}

impl<T> Connection<T> {
    pub fn is_broken(&self) -> bool {
        self.is_broken.get() || self.server.strong_count() == 0
    }

    /// Sends at once. `serve` runs in the server's process, as a task of its own.
    pub fn call<R: 'static, F, S>(
        &self,
        patience_ms: u64,
        serve: S,
    ) -> impl Future<Output = Result<R>> + use<T, R, F, S>
    where
        F: Future<Output = Result<R>> + 'static,
        S: FnOnce(Rc<T>) -> F,
    {
        let (caller, callee) = (Process::current(), self.process);
        let (weather, is_broken) = (self.weather.clone(), self.is_broken.clone());
        if !caller.reaches(callee) || strikes(&weather, "call lost") {
            is_broken.set(true);
        }
        let (reply, replied) = oneshot::channel();
        if let Some(server) = self.server.upgrade().filter(|_| !is_broken.get()) {
            self.due_ms.update(|due_ms| due_ms.max(now_ms() + latency_ms(&weather)));
            let served = serve(server);
            callee.spawn_at(self.due_ms.get(), async move { drop(reply.send(served.await)) });
        }
        let deadline_ms = now_ms() + patience_ms;
        async move {
            let arrival = async {
                let outcome = replied.await.ok();
                // Some losses show at once, and some only as silence.
                let is_cut = !callee.reaches(caller);
                if is_cut && outcome.is_some() && caller.reaches(callee) {
                    count("reply lost on a one-way link");
                }
                let is_lost = is_cut || strikes(&weather, "reply lost");
                sleep(if is_lost { skewed(patience_ms) } else { latency_ms(&weather) }).await;
                outcome.filter(|_| !is_lost)
            };
            until(deadline_ms, arrival).await.flatten().unwrap_or_else(|| {
                is_broken.set(true);
                Err(error!(Unavailable, "the connection broke"))
            })
        }
    }

    /// Like [`call`](Self::call), and a late copy may follow.
    pub fn call_with_copies<R: 'static, F, S>(
        &self,
        patience_ms: u64,
        serve: S,
    ) -> impl Future<Output = Result<R>> + use<T, R, F, S>
    where
        F: Future<Output = Result<R>> + 'static,
        S: FnOnce(Rc<T>) -> F + Clone,
    {
        if let Some(server) = self.server.upgrade()
            && strikes(&self.weather, "call duplicated")
        {
            let served = serve.clone()(server);
            let due_ms = self.due_ms.get().max(now_ms()) + skewed(LATEST_MS);
            self.process.spawn_at(due_ms, async move { drop(served.await) });
        }
        self.call(patience_ms, serve)
    }
}
