//! Reads the memory replicas of DataNodes on this machine, through shared memory.
//!
//! A read never waits for a mapping. It goes over TCP, and once a block has cost enough that way, a
//! task asks the node for it.

mod link;
mod mapping;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use ringfs_core::limits::KIB;
use ringfs_core::{BlockId, InodeId, NodeId, Stamp};
use ringfs_rpc::data::{NodeAddress, Read};
use ringfs_rpc::name::LocatedBlock;
use ringfs_rpc::repair::ClosedBlock;
use tokio::sync::mpsc;

pub use self::mapping::Mapping;
use crate::transport::DataNodes;

/// A block is asked for when its reads over TCP come to this, each counting for at least the second.
const WORTH_BYTES: u64 = 256 * KIB as u64;
const LEAST_READ_BYTES: u64 = 16 * KIB as u64;
/// Between two requests for one block. It doubles.
const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(500));
const MOST_WANTED: usize = 4096;
const MOST_MAPPED: usize = 4096;
const MOST_ASKS: usize = 64;

pub(crate) struct Local {
    datanodes: DataNodes,
    user: String,
    state: Mutex<State>,
    pub bytes_read: AtomicU64,
}

#[derive(Default)]
struct State {
    mapped: HashMap<BlockId, Mapped>,
    wanted: HashMap<BlockId, Wanted>,
    /// The channel to a node on another machine is closed.
    nodes: HashMap<NodeId, mpsc::Sender<Ask>>,
}

struct Mapped {
    bytes: Bytes,
    stamp: Stamp,
    board: Arc<Mapping>,
    place: usize,
    serial: u64,
    /// Since the last read.
    idle_sweeps: u32,
}

impl Mapped {
    fn is_current(&self) -> bool {
        self.board.words().get(self.place).is_some_and(|word| word.load(Relaxed) == self.serial)
    }
}

#[derive(Default)]
struct Wanted {
    cost: u64,
    /// When it was last asked for, and the pause after that.
    asked: Option<(Instant, Duration)>,
}

impl Wanted {
    fn is_due(&mut self, cost: u64) -> bool {
        self.cost += cost.max(LEAST_READ_BYTES);
        if self.cost < WORTH_BYTES {
            return false;
        }
        self.cost = 0;
        let pause = match self.asked {
            Some((at, pause)) if at.elapsed() < pause => return false,
            Some((_, pause)) => (2 * pause).min(PAUSES.1),
            None => PAUSES.0,
        };
        self.asked = Some((Instant::now(), pause));
        true
    }
}

struct Ask {
    node: NodeAddress,
    block: ClosedBlock,
    file: InodeId,
    offset: u64,
}

impl Local {
    pub fn new(datanodes: DataNodes, user: String) -> Arc<Self> {
        Arc::new(Self { datanodes, user, state: Mutex::default(), bytes_read: AtomicU64::new(0) })
    }

    /// The bytes of `read`, if they are mapped. If not, the caller reads `cost` bytes over TCP.
    pub fn read(
        self: &Arc<Self>,
        file: InodeId,
        block: &LocatedBlock,
        read: &Read,
        cost: u64,
    ) -> Option<Bytes> {
        let mut state = self.state.lock();
        if let Some(mapped) = state.mapped.get_mut(&read.block) {
            let range = read.offset as usize..read.offset as usize + read.len as usize;
            if mapped.stamp == read.stamp && range.end <= mapped.bytes.len() && mapped.is_current()
            {
                mapped.idle_sweeps = 0;
                self.bytes_read.fetch_add(read.len.into(), Relaxed);
                return Some(mapped.bytes.slice(range));
            }
        }
        let State { wanted, nodes, .. } = &mut *state;
        let mut is_due = None;
        for node in &block.nodes {
            let asks = nodes.entry(node.id).or_insert_with(|| {
                let (asks, asked) = mpsc::channel(MOST_ASKS);
                tokio::spawn(link::run(Arc::downgrade(self), node.address.clone(), asked));
                asks
            });
            if asks.is_closed() {
                continue;
            }
            let count = || {
                if wanted.len() >= MOST_WANTED {
                    wanted.clear();
                }
                wanted.entry(block.id).or_default().is_due(cost)
            };
            if *is_due.get_or_insert_with(count) {
                let LocatedBlock { id, stamp, len, offset, .. } = *block;
                let block = ClosedBlock { id, stamp, len };
                let _ = asks.try_send(Ask { node: node.clone(), block, file, offset });
            }
        }
        None
    }

    /// Whether reads of `block` are unlikely to need TCP.
    pub fn has(&self, block: BlockId, stamp: Stamp) -> bool {
        self.state.lock().mapped.get(&block).is_some_and(|it| it.stamp == stamp && it.is_current())
    }

    /// Lets go of the mappings that `is_over` picks. It unmaps them outside the lock.
    fn unmap(&self, mut is_over: impl FnMut(&mut Mapped) -> bool) {
        let over: Vec<_> = self.state.lock().mapped.extract_if(|_, it| is_over(it)).collect();
        drop(over);
    }
}
