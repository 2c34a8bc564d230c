//! Memory replicas: whole closed blocks in shared memory, which clients on this machine map.
//!
//! A shard owns those of its blocks. The agent serves the Unix sockets, and talks to the NameNodes.

mod gate;
mod holdings;
mod image;
mod load;
mod native;
mod neighbours;
mod report;
mod short_circuit;
mod slots;
mod sockets;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use ringfs_core::{BlockId, CellFormat, Result};
use ringfs_rpc::local::LocalSocket;
use ringfs_rpc::repair::ClosedBlock;
use rustix::process::{Resource, getrlimit};
use tokio::sync::watch;

pub use self::holdings::Holdings;
use self::image::{Board, footprint};
pub use self::report::report;
pub use self::sockets::Sockets;

/// What the threads share.
pub struct Shared {
    /// Set once the node listens there.
    pub socket: OnceLock<LocalSocket>,
    board: Arc<Board>,
    ledger: watch::Sender<Ledger>,
    /// When a leader last answered a report.
    led: Mutex<Instant>,
}

/// The replicas that were ordered.
#[derive(Default)]
struct Ledger {
    /// With whether each is loaded.
    blocks: BTreeMap<BlockId, (ClosedBlock, bool)>,
    bytes: u64,
}

impl Shared {
    pub fn new() -> Result<Self> {
        Ok(Self {
            socket: OnceLock::new(),
            board: Board::new(descriptor_share())?,
            ledger: watch::Sender::default(),
            led: Mutex::new(Instant::now()),
        })
    }

    fn record(&self, block: BlockId, entry: Option<(ClosedBlock, bool)>) {
        let bytes = |entry: Option<(ClosedBlock, bool)>| {
            entry.map_or(0, |(block, _)| footprint(CellFormat::default(), block.len))
        };
        self.ledger.send_if_modified(|ledger| {
            let old = match entry {
                Some(entry) => ledger.blocks.insert(block, entry),
                None => ledger.blocks.remove(&block),
            };
            ledger.bytes = ledger.bytes + bytes(entry) - bytes(old);
            old != entry
        });
    }
}

/// The most shared replicas, and the most local connections. Each takes up to two descriptors, and
/// up to four of the 65,530 mappings that Linux allows a process.
fn descriptor_share() -> u32 {
    (getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX) / 8).clamp(1, 8192) as u32
}
