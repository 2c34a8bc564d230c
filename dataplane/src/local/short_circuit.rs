//! Serves one of Hadoop's clients on the domain socket.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use ringfs_core::{Result, ensure, error};
use ringfs_hadoop::common::pool_id;
use ringfs_hadoop::transfer::reply;
use ringfs_hadoop::transfer::short_circuit::{self as wire, Request, SlotId};
use ringfs_rpc::Inbox;
use ringfs_rpc::local::Claim;
use ringfs_rpc::repair::ClosedBlock;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::gate::Gate;
use super::image::Image;
use super::slots::Segments;
use super::sockets::send;
use crate::agent::{receive, within};

const IDLE: Duration = Duration::from_secs(60);

pub(super) async fn serve(
    gate: Arc<Gate>,
    segments: Arc<Segments>,
    mut socket: UnixStream,
) -> Result<()> {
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
            Ok(Request::Segment) => return lend_segment(&segments, socket).await,
            Ok(Request::Release(slot)) => {
                segments.release(slot);
                wire::released(&mut out);
            }
            Ok(Request::Descriptors { block, claim, slot }) => {
                match attach(&gate, &segments, block, claim, slot).await {
                    Ok(image) => {
                        let files = image.files().expect("the gate gives shared images");
                        wire::granted(&mut out);
                        send(&socket, &std::mem::take(&mut out), &[]).await?;
                        send(&socket, &[0], &[files.data.as_fd(), files.sums.as_fd()]).await?;
                    }
                    Err(cause) if slot.is_none_or(|it| segments.waste(it, process)) => {
                        wire::declined(&cause.message, &mut out);
                    }
                    Err(_) => wire::paused("too many of its blocks were not in memory", &mut out),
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

async fn attach(
    gate: &Gate,
    segments: &Segments,
    block: ClosedBlock,
    claim: Option<Claim>,
    slot: Option<SlotId>,
) -> Result<Arc<Image>> {
    // Java keeps descriptors by block id alone, so it would go on using outdated ones.
    let slot = slot.ok_or_else(|| error!(Refused, "the client has no slot for revocation"))?;
    let claim = claim.ok_or_else(|| error!(PermissionDenied, "the block's token names no file"))?;
    let image = gate.image(block, &claim).await?;
    let image = image.ok_or_else(|| error!(NotFound, "the block is not in memory"))?;
    ensure!(segments.attach(slot, &image), NotFound, "the block or the slot has gone");
    Ok(image)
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
