//! What all shards' I/O passes on its way to a device that spins or has limits. Other devices have
//! no gate, and share no lock.

mod elevator;
mod throttle;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use ringfs_core::config::DeviceConfig;
use ringfs_core::tiers::Class;
use ringfs_nvme::{Device, Disk, Done, Operation, Ring};
use tokio::sync::oneshot;

use self::elevator::Elevator;
use self::throttle::Throttle;
use crate::runtime;

/// Holds the sender that lets each operation start.
type Queue = Elevator<oneshot::Sender<()>>;

struct Gate {
    throttle: Option<Mutex<Throttle>>,
    queue: Option<Mutex<Queue>>,
}

/// A disk with its gate.
#[derive(Clone)]
pub struct Drive {
    disk: Disk,
    gate: Option<Arc<Gate>>,
}

impl Drive {
    pub fn new(disk: Disk, class: Class, config: &DeviceConfig) -> Self {
        let throttle = Throttle::new(config.max_bandwidth.0, config.max_iops, Instant::now());
        let (throttle, queue) = (throttle.map(Mutex::new), class.spins().then(Queue::new));
        let is_needed = throttle.is_some() || queue.is_some();
        let gate = is_needed.then(|| Arc::new(Gate { throttle, queue: queue.map(Mutex::new) }));
        Self { disk: disk.with_class(class), gate }
    }

    /// Access for the calling shard.
    pub fn attach(self, ring: &Rc<Ring>) -> Rc<dyn Device> {
        let device = self.disk.attach(ring);
        let Some(gate) = self.gate else { return device };
        Rc::new(Gated(Rc::new(Passage { device, gate })))
    }
}

struct Gated(Rc<Passage>);

struct Passage {
    device: Rc<dyn Device>,
    gate: Arc<Gate>,
}

impl Device for Gated {
    fn submit(&self, operation: Operation, done: Done) {
        let (address, bytes) = match &operation {
            Operation::Read(at, pages) | Operation::Write(at, pages) => (Some(*at), pages.len()),
            Operation::Sync => (None, 0),
            Operation::Claim(_) | Operation::Release(_) => {
                return self.0.device.submit(operation, done);
            }
        };
        let passage = self.0.clone();
        runtime::spawn(async move { passage.pass(address, bytes as u64, operation, done).await });
    }

    fn claimable(&self) -> u64 {
        self.0.device.claimable()
    }

    fn is_file(&self) -> bool {
        self.0.device.is_file()
    }

    fn class(&self) -> Class {
        self.0.device.class()
    }
}

impl Passage {
    async fn pass(&self, address: Option<u64>, bytes: u64, operation: Operation, done: Done) {
        let Gate { throttle, queue } = &*self.gate;
        let wait = throttle.as_ref().map(|it| it.lock().book(bytes, Instant::now()));
        if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
            runtime::sleep(wait).await;
        }
        let Some((queue, address)) = queue.as_ref().zip(address) else {
            return self.device.submit(operation, done);
        };
        let ((go, turn), (finished, outcome)) = (oneshot::channel(), oneshot::channel());
        advance(queue, |queue| queue.add(address, go));
        let _ = turn.await;
        let started = Instant::now();
        self.device.submit(operation, finished);
        let outcome = outcome.await;
        advance(queue, |queue| queue.finish(started.elapsed()));
        if let Ok(outcome) = outcome {
            let _ = done.send(outcome);
        }
    }
}

/// Makes a change, and starts all that may start after it.
fn advance(queue: &Mutex<Queue>, change: impl FnOnce(&mut Queue)) {
    let mut queue = queue.lock();
    change(&mut queue);
    while let Some(go) = queue.start() {
        let _ = go.send(());
    }
}
