//! Serves one of Hadoop's clients on the domain socket.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use ringfs_core::{Error, ErrorKind, Result, error};
use ringfs_hadoop::common::pool_id;
use ringfs_hadoop::transfer::reply;
use ringfs_hadoop::transfer::short_circuit::{self as wire, Request, SlotId};
use ringfs_rpc::Inbox;
use ringfs_rpc::local::Claim;
use ringfs_rpc::repair::ClosedBlock;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::gate::Gate;
use super::holdings::Reader;
use super::image::Image;
use super::neighbours::Neighbours;
use super::slots::Segments;
use super::sockets::send;
use crate::agent::{receive, within};

const IDLE: Duration = Duration::from_secs(60);

/// What all of the socket's connections share.
pub(super) struct ShortCircuit {
    gate: Arc<Gate>,
    segments: Segments,
    neighbours: Neighbours,
}

enum Refusal {
    Block(Error),
    /// It would be the same for every block.
    Machine(Error),
}

impl From<Error> for Refusal {
    fn from(cause: Error) -> Self {
        Self::Block(cause)
    }
}

pub(super) async fn serve(shared: Arc<ShortCircuit>, mut socket: UnixStream) -> Result<()> {
    let ShortCircuit { gate, segments, .. } = &*shared;
    let (pool, mut inbox) = (pool_id(gate.agent.cluster()?), Inbox::default());
    let process = socket.peer_cred()?.pid().unwrap_or_default();
    loop {
        let next = async {
            loop {
                match Request::take(&mut inbox, &pool)? {
                    Some(request) => return Ok(request),
                    None => receive(&mut socket, &mut inbox).await?,
                }
            }
        };
        let mut out = Vec::new();
        match within(IDLE, next).await {
            Ok(Request::Segment) => return lend_segment(segments, socket).await,
            Ok(Request::Release(slot)) => {
                segments.release(slot);
                wire::released(&mut out);
            }
            Ok(Request::Descriptors { block, claim, slot }) => {
                match shared.attach(block, claim, slot).await {
                    Ok(image) => {
                        let files = image.files().expect("the gate gives shared images");
                        wire::granted(&mut out);
                        send(&socket, &std::mem::take(&mut out), &[]).await?;
                        send(&socket, &[0], &[files.data.as_fd(), files.sums.as_fd()]).await?;
                    }
                    Err(refusal) => {
                        let may_ask = slot.is_none_or(|it| segments.waste(it, process));
                        match refusal {
                            Refusal::Machine(cause) => wire::paused(&cause.message, &mut out),
                            Refusal::Block(cause) if may_ask => {
                                wire::declined(&cause.message, &mut out);
                            }
                            Refusal::Block(_) => {
                                wire::paused("too many of its blocks were not in memory", &mut out);
                            }
                        }
                    }
                }
            }
            // To a client that is only idle, it would look like the answer to its next request.
            Err(cause) if inbox.buffered() == 0 => return Err(cause),
            Err(cause) => {
                reply::failure(&cause, &[], &mut out);
                return send(&socket, &out, &[]).await.and(Err(cause));
            }
        }
        send(&socket, &out, &[]).await?;
    }
}

impl ShortCircuit {
    pub fn new(gate: Arc<Gate>) -> Self {
        Self { gate, segments: Segments::default(), neighbours: Neighbours::default() }
    }

    pub async fn watch(&self) -> Infallible {
        self.neighbours.watch(&self.gate, &self.segments).await
    }

    async fn attach(
        &self,
        block: ClosedBlock,
        claim: Option<Claim>,
        slot: Option<SlotId>,
    ) -> Result<Arc<Image>, Refusal> {
        // Java keeps descriptors by block id alone, so it would go on using outdated ones.
        let slot = slot.ok_or_else(|| error!(Refused, "the client has no slot for revocation"))?;
        let claim =
            claim.ok_or_else(|| error!(PermissionDenied, "the block's token names no file"))?;
        let image = self.gate.image(block, &claim, Reader::Hadoop).await?;
        let image =
            image.ok_or_else(|| error!(NotFound, "the block is not both stored and in memory"))?;
        self.neighbours.check_alone(&self.gate).await.map_err(|cause| match cause.kind {
            ErrorKind::Refused => Refusal::Machine(cause),
            _ => Refusal::Block(cause),
        })?;
        let attached = self.segments.attach(slot, &image).then_some(image);
        Ok(attached.ok_or_else(|| error!(NotFound, "the block or the slot has gone"))?)
    }
}

/// The segment lives as long as its connection, on which nothing more is said.
async fn lend_segment(segments: &Segments, mut socket: UnixStream) -> Result<()> {
    let ((tenancy, file), mut out) = (segments.open()?, Vec::new());
    wire::segment(tenancy.id, &mut out);
    send(&socket, &out, &[]).await?;
    send(&socket, &[0], &[file.as_fd()]).await?;
    drop(file);
    tokio::select! {
        _ = socket.read_u8() => {}
        () = tenancy.spent.notified() => {}
    }
    Ok(())
}
