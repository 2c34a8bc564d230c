//! All that the DataNode uses of glommio.
//!
//! Its tasks leak if they are cancelled, and its timers are slow in numbers. So tasks run to their
//! end, and one tick for each shard drives all deadlines.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use glommio::io::{PollState, PollableFd};
use glommio::{LocalExecutorBuilder, Placement};
use ringfs_core::{Result, error};
use ringfs_nvme::Ring;

/// Runs a future on this thread, which is pinned to `cpu` if there is one.
pub fn block_on<T>(cpu: Option<usize>, future: impl Future<Output = T>) -> Result<T> {
    let builder = LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed));
    // The store has its own buffers.
    let executor = builder.io_memory(0).make().map_err(|cause| {
        error!(Io, "cannot start a shard: {cause}; check `ulimit -l` and `ulimit -n`")
    })?;
    Ok(executor.run(future))
}

/// Starts a task, and runs it at once until it first waits.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(task).detach();
}

pub async fn sleep(duration: Duration) {
    glommio::timer::sleep(duration).await;
}

/// A non-blocking descriptor. Each wait lets the shard's other tasks run, even if it is ready.
pub struct Watched<T: AsRawFd>(PollableFd<T>);

impl<T: AsRawFd> Watched<T> {
    pub fn new(descriptor: T) -> Self {
        Self(PollableFd::new(descriptor).expect("this thread runs a shard"))
    }

    pub fn get(&self) -> &T {
        self.0.get_ref()
    }

    pub async fn readable(&self) -> io::Result<()> {
        Ok(self.0.readable().await?)
    }

    pub async fn writable(&self) -> io::Result<()> {
        Ok(self.0.writable().await?)
    }
}

/// Turns the ring whenever it has work. It runs after the tasks that were ready with it, so their
/// operations share one system call.
pub async fn drive(ring: Rc<Ring>) {
    let (watched, mut wait) = (Watched::new(ring.clone()), PollState::new());
    poll_fn(|context| {
        loop {
            ring.turn();
            if watched.0.poll_readable(context, &mut wait).is_pending() {
                ring.queued.subscribe(context.waker());
                return Poll::Pending;
            }
        }
    })
    .await
}
