//! Which memory replicas a shard holds, and when they go.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringfs_core::BlockId;
use ringfs_core::limits::{KIB, MAX_BLOCK_BYTES};
use ringfs_rpc::local::{Hold, MAX_HELD};
use ringfs_rpc::repair::ClosedBlock;

use super::image::Image;
use crate::node::Node;
use crate::replicas::memory::{Memory, Pinned, Reservation};
use crate::runtime;
use crate::shard::Shard;

/// The node makes no smaller replica by itself.
const LEAST_OWN_BYTES: u64 = 256 * KIB as u64;
const MOST_WANTED: usize = 2048;
/// It forgets a wish, and drops a replica that it made, after this long without use.
const IDLE: Duration = Duration::from_secs(60);
/// A replica that the store does not have is kept for this long without word from a leader.
const UNLED: Duration = Duration::from_secs(10);
const MOST_LOADERS: usize = 2;

pub struct Holdings {
    pub(super) node: Arc<Node>,
    pub(super) memory: Rc<Memory>,
    /// Takes and frees memory, which is slow.
    pub(super) agent: tokio::runtime::Handle,
    pub(super) held: RefCell<HashMap<BlockId, Rc<Held>>>,
    /// Revoked, but perhaps still mapped or being sent. They keep their part of the budget.
    leaving: RefCell<Vec<Rc<Held>>>,
    /// A load that leaves this map is cancelled.
    pub(super) loads: RefCell<HashMap<BlockId, Rc<Load>>>,
    queue: RefCell<VecDeque<Weak<Load>>>,
    loaders: Cell<usize>,
    /// Blocks that local clients have asked for, and read over TCP meanwhile.
    wanted: RefCell<HashMap<BlockId, Wish>>,
}

pub(super) struct Held {
    pub image: Arc<Image>,
    pub reservation: Reservation,
    pub holdings: Weak<Holdings>,
    /// The store has no such replica, so nothing here sees the block change.
    pub is_extra: bool,
    /// Its reads over TCP, if it was not ordered.
    pub tally: RefCell<Option<Rc<Cell<u64>>>>,
    pub used: Cell<Instant>,
}

pub(super) struct Load {
    pub hold: Hold,
    pub is_ordered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    /// It compares the image's stamp and length with those of each read.
    Native,
    /// It relies on revocation alone, so it gets no extra replica.
    Hadoop,
}

struct Wish {
    block: ClosedBlock,
    tally: Rc<Cell<u64>>,
    asked: Instant,
}

impl Held {
    pub fn is_ordered(&self) -> bool {
        self.tally.borrow().is_none()
    }

    pub fn is_mapped(&self) -> bool {
        Arc::strong_count(&self.image) > 1
    }
}

impl Pinned for Held {
    fn data(&self) -> &[u8] {
        self.image.data()
    }

    fn sums(&self) -> &[u8] {
        self.image.sums()
    }

    fn outdated(&self) {
        self.holdings.upgrade().inspect(|it| it.remove(self.image.block.id));
    }
}

impl Holdings {
    pub fn new(node: Arc<Node>, memory: Rc<Memory>, agent: tokio::runtime::Handle) -> Rc<Self> {
        let (held, leaving, loads, queue, loaders, wanted) = Default::default();
        Rc::new(Self { node, memory, agent, held, leaving, loads, queue, loaders, wanted })
    }

    /// Revokes the replica of `block`, or cancels its load.
    pub(super) fn remove(&self, block: BlockId) {
        self.loads.borrow_mut().remove(&block);
        if let Some(held) = self.held.borrow_mut().remove(&block) {
            held.image.revoke();
            self.memory.unpin(block);
            self.leaving.borrow_mut().push(held);
        }
        self.node.local.record(block, None);
    }

    /// Frees the revoked replicas that nobody uses, and gives whether others are left.
    pub(super) async fn collect(&self) -> bool {
        let is_free = |held: &mut Rc<Held>| Rc::strong_count(held) == 1 && !held.is_mapped();
        let (images, _reservations): (Vec<_>, Vec<_>) = (self.leaving.borrow_mut())
            .extract_if(.., is_free)
            .filter_map(Rc::into_inner)
            .map(|held| (held.image, held.reservation))
            .unzip();
        if !images.is_empty() {
            let _ = self.agent.spawn_blocking(|| drop(images)).await;
        }
        !self.leaving.borrow().is_empty()
    }
}

impl Shard {
    /// Takes the leader's order.
    pub(super) fn hold(self: &Rc<Self>, hold: Hold) {
        let (holdings, block) = (&self.holdings, hold.block);
        let local = &holdings.node.local;
        if let Some(held) = holdings.held.borrow().get(&block.id)
            && held.image.block == block
        {
            held.tally.take();
            return local.record(block.id, Some((block, true)));
        }
        let is_same = |load: &Rc<Load>| load.is_ordered && load.hold.block == block;
        if holdings.loads.borrow().get(&block.id).is_some_and(is_same) {
            return;
        }
        holdings.remove(block.id);
        if block.len <= MAX_BLOCK_BYTES && local.ledger.borrow().blocks.len() < MAX_HELD {
            local.record(block.id, Some((block, false)));
            self.enqueue(Load { hold, is_ordered: true });
        }
    }

    /// The image of exactly this block, for a local client. If there is none, the shard notes the
    /// wish, and makes one once the block has been read one and a half times more.
    pub(super) fn image(self: &Rc<Self>, block: ClosedBlock, reader: Reader) -> Option<Arc<Image>> {
        let holdings = &self.holdings;
        if let Some(held) = holdings.held.borrow().get(&block.id) {
            let is_shared = held.image.block == block && held.image.files().is_some();
            let suits = reader == Reader::Native || !held.is_extra;
            return (is_shared && suits).then(|| {
                self.replicas.warm(block.id, block.len, true);
                held.image.clone()
            });
        }
        if block.len >= LEAST_OWN_BYTES && self.stored_format(block).is_some() {
            let mut wanted = holdings.wanted.borrow_mut();
            if wanted.len() >= MOST_WANTED && !wanted.contains_key(&block.id) {
                let oldest = wanted.values().min_by_key(|it| it.asked).map(|it| it.block.id);
                oldest.and_then(|it| wanted.remove(&it));
            }
            let tally = holdings.memory.tally(block.id);
            let wish = Wish { block, tally, asked: Instant::now() };
            let is_due = wish.is_due();
            wanted.insert(block.id, wish);
            drop(wanted);
            if is_due {
                self.grant_wish(block);
            }
        }
        None
    }

    fn grant_wish(self: &Rc<Self>, block: ClosedBlock) {
        let Holdings { wanted, held, loads, queue, .. } = &*self.holdings;
        wanted.borrow_mut().remove(&block.id);
        let is_known =
            held.borrow().contains_key(&block.id) || loads.borrow().contains_key(&block.id);
        if !is_known && queue.borrow().len() < MOST_WANTED {
            self.enqueue(Load { hold: Hold { block, sources: Vec::new() }, is_ordered: false });
        }
    }

    fn enqueue(self: &Rc<Self>, load: Load) {
        let (holdings, load) = (&self.holdings, Rc::new(load));
        holdings.queue.borrow_mut().push_back(Rc::downgrade(&load));
        holdings.loads.borrow_mut().insert(load.hold.block.id, load);
        if holdings.loaders.get() < MOST_LOADERS {
            holdings.loaders.update(|count| count + 1);
            let shard = self.clone();
            runtime::spawn(async move {
                let next = || shard.holdings.queue.borrow_mut().pop_front();
                while let Some(load) = next() {
                    if let Some(load) = load.upgrade() {
                        shard.load(&load).await;
                    }
                }
                shard.holdings.loaders.update(|count| count - 1);
            });
        }
    }

    /// Call it every second.
    pub async fn tend_holdings(self: &Rc<Self>) {
        let (holdings, now) = (&self.holdings, Instant::now());
        let is_unled = holdings.node.local.led.lock().elapsed() > UNLED;
        let is_over = |held: &&Rc<Held>| match &*held.tally.borrow() {
            None => held.is_extra && is_unled,
            Some(tally) => {
                if tally.take() > 0 || held.is_mapped() {
                    held.used.set(now);
                }
                now - held.used.get() > IDLE
            }
        };
        let over: Vec<_> =
            holdings.held.borrow().values().filter(is_over).map(|it| it.image.block.id).collect();
        over.into_iter().for_each(|block| holdings.remove(block));
        holdings.queue.borrow_mut().retain(|load| load.strong_count() > 0);
        holdings.wanted.borrow_mut().retain(|_, wish| now - wish.asked < IDLE);
        let due: Vec<_> =
            holdings.wanted.borrow().values().filter(|it| it.is_due()).map(|it| it.block).collect();
        due.into_iter().for_each(|block| self.grant_wish(block));
        holdings.collect().await;
    }
}

impl Wish {
    fn is_due(&self) -> bool {
        self.tally.get() >= self.block.len + self.block.len / 2
    }
}
