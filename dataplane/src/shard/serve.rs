//! Serves the native protocol on one connection. Each call is a task of its own.

use std::cell::{Cell, RefCell};
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;

use ringfs_core::limits::{KIB, MAX_PACKET_BYTES, MAX_REPLICATION, MIB};
use ringfs_core::{BlockId, CellFormat, Result, codec, ensure, error};
use ringfs_nvme::{Buffer, PAGE, Pool, Writer};
use ringfs_rpc::data::{BlockCrc, Cells, Fence, Read, Seal, VisibleLength, Write};
use ringfs_rpc::local::FindSocket;
use ringfs_rpc::repair::{BalanceDisks, Discard, Fetch, Lend, Move, Vouch};
use ringfs_rpc::{Call, Header, Inbox, Kind};

use super::Shard;
use super::wire::Wire;
use crate::replicas::Replicas;
use crate::replicas::memory::{Body, Planar};
use crate::runtime;

/// What one connection may have under way, with its unsent replies.
const CONNECTION_BYTES: usize = 8 * MIB;
/// The least that a call counts for.
const CALL_BYTES: usize = 8 * KIB;
/// The ticks for which a caller may stall within a frame, or leave its replies unread.
const PATIENCE: u32 = 60;
pub(super) const MOST_BULK: usize = Pool::MAX_BYTES - 2 * PAGE as usize;

/// The calls under way: writes by the length of the rest of their chain, then clients' other calls,
/// then the two classes of background work.
///
/// A class with none may always start one. A write waits only for writes with shorter chains, so
/// nodes that forward to each other with full pools cannot deadlock.
#[derive(Default)]
pub struct Admission(RefCell<[usize; ORDERS + 1]>);

pub(super) const OTHERS: usize = MAX_REPLICATION as usize;
const LENDS: usize = OTHERS + 1;
/// These need no room in the pool, since the replicas bound what they take.
const ORDERS: usize = OTHERS + 2;

/// A connection that makes calls, in any protocol.
pub(super) struct Caller {
    pub shard: Rc<Shard>,
    pub wire: Rc<Wire>,
    under_way: Cell<usize>,
}

/// One admitted call.
pub(super) struct Turn {
    caller: Rc<Caller>,
    class: usize,
    bytes: usize,
}

enum Request {
    Write(Write),
    Read(Read),
    VisibleLength(VisibleLength),
    BlockCrc(BlockCrc),
    Fence(Fence),
    Seal(Seal),
    Fetch(Fetch),
    Lend(Lend),
    Vouch(Vouch),
    Discard(Discard),
    Move(Move),
    BalanceDisks(BalanceDisks),
    FindSocket,
}

impl Shard {
    /// Serves a connection whose handshake is done, until it closes or breaks the protocol.
    pub async fn serve(self: Rc<Self>, socket: TcpStream, mut inbox: Inbox) {
        let caller = Caller::new(self, socket.into());
        let Err(cause) = caller.serve(&mut inbox).await;
        tracing::debug!("closed a connection: {cause}");
        caller.wire.close();
    }
}

impl Request {
    fn decode(header: &Header, body: &[u8]) -> Result<Self> {
        ensure!(header.kind == Kind::Request, Protocol, "the caller sent a reply");
        let most_bulk = if header.opcode == Write::OPCODE { MOST_BULK } else { 0 };
        ensure!(header.bulk_len <= most_bulk, Protocol, "a call has too much bulk");
        match header.opcode {
            Write::OPCODE => codec::decode(body).map(Self::Write),
            Read::OPCODE => codec::decode(body).map(Self::Read),
            VisibleLength::OPCODE => codec::decode(body).map(Self::VisibleLength),
            BlockCrc::OPCODE => codec::decode(body).map(Self::BlockCrc),
            Fence::OPCODE => codec::decode(body).map(Self::Fence),
            Seal::OPCODE => codec::decode(body).map(Self::Seal),
            Fetch::OPCODE => codec::decode(body).map(Self::Fetch),
            Lend::OPCODE => codec::decode(body).map(Self::Lend),
            Vouch::OPCODE => codec::decode(body).map(Self::Vouch),
            Move::OPCODE => codec::decode(body).map(Self::Move),
            Discard::OPCODE => codec::decode(body).map(Self::Discard),
            BalanceDisks::OPCODE => codec::decode(body).map(Self::BalanceDisks),
            FindSocket::OPCODE => codec::decode(body).map(|FindSocket| Self::FindSocket),
            other => Err(error!(Protocol, "a DataNode has no call {other:#06x}")),
        }
    }
}

impl Caller {
    pub fn new(shard: Rc<Shard>, socket: Arc<TcpStream>) -> Rc<Self> {
        let wire = shard.wires.open(socket, PATIENCE);
        Rc::new(Self { shard, wire, under_way: Cell::new(0) })
    }

    async fn serve(self: &Rc<Self>, inbox: &mut Inbox) -> Result<std::convert::Infallible> {
        loop {
            let Some((header, body)) = inbox.frame()? else {
                self.wire.receive(inbox).await?;
                continue;
            };
            let id = header.id;
            match Request::decode(&header, body)? {
                Request::Write(call) => {
                    let turn = self.admit(call.downstream.len(), header.bulk_len).await?;
                    let mut cells =
                        buffer_for(&self.shard.pool, call.format, call.offset, header.bulk_len);
                    self.wire.receive_bulk(inbox, cells.fill()).await?;
                    runtime::spawn(turn.write(id, call, cells));
                }
                Request::Read(call) => {
                    let turn = self.admit(OTHERS, call.len.min(MAX_PACKET_BYTES) as usize).await?;
                    runtime::spawn(turn.read(id, call.block, call, Replicas::read_to_send));
                }
                Request::Lend(call) => {
                    let turn =
                        self.enter(LENDS, call.read.len.min(MAX_PACKET_BYTES) as usize).await?;
                    runtime::spawn(turn.read(id, call.read.block, call, Replicas::lend));
                }
                Request::VisibleLength(call) => {
                    self.admit(OTHERS, 0).await?.start(
                        id,
                        call.block,
                        call,
                        Replicas::visible_length,
                    );
                }
                Request::BlockCrc(call) => {
                    self.admit(OTHERS, 0).await?.start(id, call.block, call, Replicas::block_crc);
                }
                Request::Fence(call) => {
                    self.admit(OTHERS, 0).await?.start(id, call.block, call, Replicas::fence);
                }
                Request::Seal(call) => {
                    self.admit(OTHERS, 0).await?.start(id, call.block, call, Replicas::seal);
                }
                Request::Vouch(call) => {
                    self.enter(ORDERS, 0).await?.start(id, call.block.id, call, Replicas::vouch);
                }
                Request::Discard(call) => {
                    self.enter(ORDERS, 0).await?.start(id, call.block.id, call, Replicas::discard);
                }
                Request::Move(call) => {
                    self.enter(ORDERS, 0).await?.start(id, call.block.id, call, Replicas::relocate);
                }
                Request::Fetch(call) => {
                    runtime::spawn(self.enter(ORDERS, 0).await?.fetch(id, call))
                }
                Request::FindSocket => {
                    let turn = self.admit(OTHERS, 0).await?;
                    let socket = turn.shard().node.local.socket.get().cloned();
                    self.wire.send(|outbox| outbox.reply::<FindSocket>(id, Ok(socket)));
                }
                Request::BalanceDisks(call) => {
                    runtime::spawn(self.enter(ORDERS, 0).await?.balance_disks(id, call));
                }
            }
        }
    }

    /// Waits until this connection and the shard have room for a client's call.
    pub async fn admit(self: &Rc<Self>, class: usize, bytes: usize) -> Result<Turn> {
        self.shard.node.saw_client();
        self.enter(class.min(OTHERS), bytes).await
    }

    async fn enter(self: &Rc<Self>, class: usize, bytes: usize) -> Result<Turn> {
        let (wire, pool, counts) = (&self.wire, &self.shard.pool, &self.shard.admission.0);
        let bytes = bytes.max(CALL_BYTES);
        let has_room = || self.under_way.get() + wire.backlog() < CONNECTION_BYTES;
        wire.drained.until(|| has_room() || wire.is_closed()).await;
        // A finished read holds its buffer until it is sent, so its class alone proves nothing.
        let is_first = || counts.borrow()[class] == 0 && (class < OTHERS || wire.backlog() == 0);
        pool.relief.until(|| pool.has_room() || class == ORDERS || is_first()).await;
        ensure!(!wire.is_closed(), Unavailable, "the connection is closed");
        counts.borrow_mut()[class] += 1;
        self.under_way.update(|sum| sum + bytes);
        Ok(Turn { caller: self.clone(), class, bytes })
    }
}

/// Room for `len` bytes of cells at `offset`, from where they can go to the device as they lie.
pub(super) fn buffer_for(pool: &Rc<Pool>, format: CellFormat, offset: u64, len: usize) -> Buffer {
    let is_sane = format.check().is_ok() && offset <= u32::MAX.into();
    let headroom = if is_sane { Writer::headroom(format, offset) } else { 0 };
    pool.take(headroom + len).slice(headroom..headroom + len)
}

impl Turn {
    pub fn shard(&self) -> &Shard {
        &self.caller.shard
    }

    fn replicas(&self, block: BlockId) -> Result<&Replicas> {
        let Shard { replicas, number, count, .. } = &*self.caller.shard;
        ensure!(block.shard(*count) == *number, WrongPeer, "block {block} has another shard");
        Ok(replicas)
    }

    /// Starts a call that has no bulk in either direction.
    fn start<C: Call + 'static>(
        self,
        id: u32,
        block: BlockId,
        call: C,
        serve: impl AsyncFnOnce(&Replicas, C) -> Result<C::Reply> + 'static,
    ) {
        runtime::spawn(async move {
            let outcome = async { serve(self.replicas(block)?, call).await }.await;
            self.caller.wire.send(|outbox| outbox.reply::<C>(id, outcome));
        });
    }

    async fn read<C: Call<Reply = Cells>, B: Into<Body>>(
        self,
        id: u32,
        block: BlockId,
        call: C,
        serve: impl AsyncFnOnce(&Replicas, C) -> Result<(Cells, B)>,
    ) {
        let outcome = async { serve(self.replicas(block)?, call).await }.await;
        self.caller.wire.send(|outbox| match outcome.map(|(reply, body)| (reply, body.into())) {
            Ok((reply, Body::Cells(cells))) => outbox.reply_with_bulk::<C>(id, &reply, Some(cells)),
            Ok((reply, Body::Planar(Planar { sums, data }))) => {
                outbox.reply_in_parts::<C>(id, &reply, &sums, data);
            }
            Err(error) => outbox.fail(C::OPCODE, id, &error),
        });
    }

    async fn fetch(self, id: u32, call: Fetch) {
        let lend = async |source: &_, lend| self.shard().borrow_cells(source, lend).await;
        let outcome = async { self.replicas(call.block.id)?.fetch(&call, lend).await }.await;
        self.caller.wire.send(|outbox| outbox.reply::<Fetch>(id, outcome));
    }

    /// Any shard takes the call, for all of them.
    async fn balance_disks(self, id: u32, call: BalanceDisks) {
        let everywhere = async {
            let mut bytes_left = 0;
            for shard in self.shard().peers() {
                bytes_left += shard.ask(async move |it| it.balance_disks(call)).await?;
                shard.spawn(async |shard| shard.replicas.move_replicas().await).await?;
            }
            Ok(bytes_left)
        };
        let outcome = everywhere.await;
        self.caller.wire.send(|outbox| outbox.reply::<BalanceDisks>(id, outcome));
    }

    async fn write(self, id: u32, call: Write, cells: Buffer) {
        let outcome = match self.replicas(call.block) {
            Ok(_) => self.shard().write(&call, cells).await,
            Err(error) => Err(error.blame(self.shard().id)),
        };
        self.caller.wire.send(|outbox| outbox.reply::<Write>(id, outcome));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Caller { shard, wire, under_way } = &*self.caller;
        under_way.update(|sum| sum - self.bytes);
        // A call that ends with no reply makes room too.
        wire.drained.raise();
        shard.admission.0.borrow_mut()[self.class] -= 1;
        if shard.admission.0.borrow()[self.class] == 0 {
            shard.pool.relief.raise();
        }
    }
}
