//! The task that gets mappings from one DataNode, and gives them back.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use ringfs_core::{Result, codec, ensure, error};
use ringfs_rpc::local::{Claim, FindSocket, LocalReply, LocalRequest, frame};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::{Ask, Local, MOST_MAPPED, Mapped, Mapping};
use crate::transport::is_here;

/// Between two looks for mappings that are revoked or idle.
const SWEEP: Duration = Duration::from_millis(250);
const MOST_IDLE_SWEEPS: u32 = 40;
/// For an answer, which may need a NameNode.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

/// Ends at once if the node is on another machine, and otherwise with the client.
pub(super) async fn run(local: Weak<Local>, address: String, mut asks: mpsc::Receiver<Ask>) {
    if !cfg!(target_os = "linux") || !is_here(&address).await {
        return;
    }
    while let Some(first) = asks.recv().await {
        if let Ok(Ok(mut link)) = timeout(PATIENCE, Link::open(&local, &first)).await {
            let _ = link.serve(first, &mut asks).await;
            // Nothing would revoke them any more.
            local.upgrade().inspect(|local| local.unmap(|it| Arc::ptr_eq(&it.board, &link.board)));
        }
        sleep(RETRY).await;
    }
}

struct Link<'a> {
    local: &'a Weak<Local>,
    socket: UnixStream,
    board: Arc<Mapping>,
    /// The serials of mappings that have gone. It holds no more than were granted.
    release: mpsc::UnboundedSender<u64>,
    released: mpsc::UnboundedReceiver<u64>,
}

/// Tells the node when the last piece of a mapping is dropped.
struct Grant {
    mapping: Mapping,
    serial: u64,
    release: mpsc::UnboundedSender<u64>,
}

impl AsRef<[u8]> for Grant {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the node seals the file against writes before it shares it.
        unsafe { self.mapping.bytes() }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        let _ = self.release.send(self.serial);
    }
}

impl<'a> Link<'a> {
    async fn open(local: &'a Weak<Local>, ask: &Ask) -> Result<Self> {
        let datanodes = alive(local)?.datanodes.clone();
        let found = datanodes.connection(&ask.node, ask.block.id).await?.call(&FindSocket).await?;
        let found = found.ok_or_else(|| error!(Refused, "the node shares no memory"))?;
        let socket = UnixStream::connect(format!("\0{}", found.name)).await?;
        let uid = socket.peer_cred()?.uid();
        ensure!(uid == found.uid, WrongPeer, "the socket belongs to user {uid}, not to the node");
        let board = Arc::new(map(receive(&socket, &mut [0]).await?)?.0);
        let (release, released) = mpsc::unbounded_channel();
        Ok(Self { local, socket, board, release, released })
    }

    async fn serve(&mut self, first: Ask, asks: &mut mpsc::Receiver<Ask>) -> Result<()> {
        let (mut sweeps, mut unasked) = (interval(SWEEP), [0]);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.ask(first).await?;
        loop {
            tokio::select! {
                ask = asks.recv() => match ask {
                    Some(ask) => self.ask(ask).await?,
                    None => return Ok(()),
                },
                Some(serial) = self.released.recv() => {
                    self.socket.write_all(&frame(&LocalRequest::Release { serial })).await?;
                }
                _ = sweeps.tick() => alive(self.local)?.unmap(|it| {
                    it.idle_sweeps += u32::from(Arc::ptr_eq(&it.board, &self.board));
                    !it.is_current() || it.idle_sweeps > MOST_IDLE_SWEEPS
                }),
                end = receive(&self.socket, &mut unasked) => return end.map(drop),
            }
        }
    }

    async fn ask(&mut self, Ask { block, file, offset, .. }: Ask) -> Result<()> {
        let user = {
            let local = alive(self.local)?;
            if local.has(block.id, block.stamp) || local.state.lock().mapped.len() >= MOST_MAPPED {
                return Ok(());
            }
            local.user.clone()
        };
        let request = LocalRequest::Map { block, claim: Claim { user, file, offset } };
        let exchange = timeout(PATIENCE, self.exchange(&request)).await;
        let (reply, file) = exchange.map_err(|_| error!(Unavailable, "the node is silent"))??;
        let LocalReply::Granted { place, serial } = reply else { return Ok(()) };
        let Some((mapping, _)) = map(file).ok().filter(|(_, len)| *len == block.len) else {
            // This process may be short of descriptors, or of addresses.
            let _ = self.release.send(serial);
            return Ok(());
        };
        let bytes = Bytes::from_owner(Grant { mapping, serial, release: self.release.clone() });
        let (stamp, board, place) = (block.stamp, self.board.clone(), place as usize);
        let mapped = Mapped { bytes, stamp, board, place, serial, idle_sweeps: 0 };
        let local = alive(self.local)?;
        let _replaced = {
            let mut state = local.state.lock();
            state.wanted.remove(&block.id);
            state.mapped.insert(block.id, mapped)
        };
        Ok(())
    }

    async fn exchange(&mut self, request: &LocalRequest) -> Result<(LocalReply, Option<OwnedFd>)> {
        self.socket.write_all(&frame(request)).await?;
        let mut len = [0; 2];
        let file = receive(&self.socket, &mut len).await?;
        let mut reply = vec![0; u16::from_le_bytes(len).into()];
        receive(&self.socket, &mut reply).await?;
        Ok((codec::decode(&reply)?, file))
    }
}

fn alive(local: &Weak<Local>) -> Result<Arc<Local>> {
    local.upgrade().ok_or_else(|| error!(Unavailable, "the client has gone"))
}

/// Maps a whole file, and gives its length.
fn map(file: Option<OwnedFd>) -> Result<(Mapping, u64)> {
    let file = file.ok_or_else(|| error!(Io, "a descriptor did not arrive"))?;
    let len = rustix::fs::fstat(&file).map_err(io::Error::from)?.st_size as u64;
    Ok((Mapping::new(&file, len as usize, false)?, len))
}

/// Fills `out`, and gives the descriptor that came with it.
async fn receive(socket: &UnixStream, mut out: &mut [u8]) -> Result<Option<OwnedFd>> {
    #[cfg(target_os = "linux")]
    const FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    const FLAGS: RecvFlags = RecvFlags::empty();

    let mut file = None;
    while !out.is_empty() {
        let once = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let count = recvmsg(socket, &mut [IoSliceMut::new(out)], &mut control, FLAGS)?.bytes;
            if let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() {
                file = files.next();
            }
            Ok(count)
        };
        let count = socket.async_io(Interest::READABLE, once).await?;
        ensure!(count > 0, Unavailable, "the node closed its socket");
        out = &mut out[count..];
    }
    Ok(file)
}
