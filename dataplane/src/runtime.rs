//! A shard's executor. Its devices, sockets and timers share one io_uring, so a turn of its loop
//! is one system call, and disturbs no other core.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_task::{Runnable, ScheduleInfo, WithInfo};
use parking_lot::Mutex;
use ringfs_core::{Result, error};
use ringfs_nvme::{Event, Ring};
use rustix::event::{EventfdFlags, eventfd};
use rustix::thread::{CpuSet, sched_setaffinity};

/// The most tasks that run between two turns of the ring.
const TASKS_A_TURN: usize = 512;

struct Executor {
    ring: Rc<Ring>,
    ready: RefCell<VecDeque<Runnable>>,
    /// The tasks that woke themselves. They go on after the next turn.
    yielded: RefCell<Vec<Runnable>>,
    door: Arc<Door>,
}

/// Where other threads leave the tasks that they wake.
struct Door {
    woken: Mutex<Vec<Runnable>>,
    bell: OwnedFd,
}

thread_local! {
    /// A shard lives as long as the process, so it is never freed.
    static EXECUTOR: OnceCell<&'static Executor> = const { OnceCell::new() };
}

fn executor() -> &'static Executor {
    EXECUTOR.with(|it| *it.get().expect("this thread runs a shard"))
}

/// Makes this thread a shard's, pinned to `cpu` if there is one. Gives its ring.
pub fn start(cpu: Option<usize>) -> Result<Rc<Ring>> {
    let failed = |cause| error!(Io, "cannot start a shard: {cause}");
    if let Some(cpu) = cpu {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).map_err(failed)?;
    }
    let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(failed)?;
    let (ring, door) = (Ring::new()?, Arc::new(Door { woken: Mutex::default(), bell }));
    let (ready, yielded) = Default::default();
    let own = Box::leak(Box::new(Executor { ring: ring.clone(), ready, yielded, door }));
    assert!(EXECUTOR.with(|it| it.set(own).is_ok()), "a thread runs one shard");
    spawn(own.answer_door());
    Ok(ring)
}

/// Runs the tasks of this thread for ever. The operations of all that are ready together share
/// one turn of the ring.
pub fn run() -> ! {
    let Executor { ring, ready, yielded, .. } = executor();
    loop {
        let next = || ready.borrow_mut().pop_front();
        std::iter::from_fn(next).take(TASKS_A_TURN).for_each(|task| _ = task.run());
        ring.turn(|| ready.borrow().is_empty() && yielded.borrow().is_empty());
        ready.borrow_mut().extend(yielded.borrow_mut().drain(..));
    }
}

/// Starts a task, and runs it at once until it first waits.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let door = executor().door.clone();
    let schedule = move |task, info| Door::schedule(&door, task, info);
    let (task, handle) = async_task::spawn_local(task, WithInfo(schedule));
    handle.detach();
    task.run();
}

impl Door {
    fn schedule(self: &Arc<Self>, task: Runnable, info: ScheduleInfo) {
        let current = EXECUTOR.with(|it| it.get().copied());
        match current.filter(|it| Arc::ptr_eq(&it.door, self)) {
            Some(own) if info.woken_while_running => own.yielded.borrow_mut().push(task),
            Some(own) => own.ready.borrow_mut().push_back(task),
            None => {
                self.woken.lock().push(task);
                // It fails only if it has rung very often already.
                let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
            }
        }
    }
}

impl Executor {
    async fn answer_door(&self) {
        loop {
            readable(&self.door.bell).await.expect("an eventfd can be polled");
            // First, so that a task which comes too late for this round rings again.
            let _ = rustix::io::read(&self.door.bell, &mut [0; 8]);
            self.ready.borrow_mut().extend(self.door.woken.lock().drain(..));
        }
    }
}

pub async fn sleep(duration: Duration) {
    executor().ring.wait(Event::Elapsed(duration)).await.expect("a timer can only end");
}

/// Each wait lets the shard's other tasks run, even if the socket is ready.
pub async fn readable(socket: &impl AsFd) -> io::Result<()> {
    executor().ring.wait(Event::Readable(socket.as_fd())).await
}

pub async fn writable(socket: &impl AsFd) -> io::Result<()> {
    executor().ring.wait(Event::Writable(socket.as_fd())).await
}
