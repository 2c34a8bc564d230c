//! Serves a native client on the local socket.

use std::os::fd::AsFd;
use std::sync::Arc;

use foldhash::HashMap;
use ringfs_core::limits::KIB;
use ringfs_core::{Result, codec, ensure};
use ringfs_rpc::local::{LocalReply, LocalRequest, frame};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::gate::Gate;
use super::holdings::Reader;
use super::image::Image;
use super::sockets::{PATIENCE, send};
use crate::agent::within;

const MAX_REQUEST_BYTES: usize = KIB;

/// The client counts as mapping an image until it says otherwise, or closes the socket.
pub(super) async fn serve(gate: Arc<Gate>, mut socket: UnixStream) -> Result<()> {
    send(&socket, &[0], &[gate.agent.node.local.board.file.as_fd()]).await?;
    let mut granted = HashMap::<u64, (Arc<Image>, u64)>::default();
    loop {
        let low = socket.read_u8().await?;
        let rest = async {
            let len = usize::from(u16::from_le_bytes([low, socket.read_u8().await?]));
            ensure!(len <= MAX_REQUEST_BYTES, Protocol, "a request of {len} bytes is too large");
            let mut body = vec![0; len];
            socket.read_exact(&mut body).await?;
            codec::decode(&body)
        };
        match within(PATIENCE, rest).await? {
            LocalRequest::Release { serial } => {
                if let Some((_, count)) = granted.get_mut(&serial) {
                    *count -= 1;
                    if *count == 0 {
                        granted.remove(&serial);
                    }
                }
            }
            LocalRequest::Map { block, claim } => {
                let outcome = gate.image(block, &claim, Reader::Native).await;
                if let Ok(Some(image)) = &outcome
                    && let Some(files) = image.files()
                {
                    let (place, serial) = (files.place.index, files.place.serial);
                    granted.entry(serial).or_insert_with(|| (image.clone(), 0)).1 += 1;
                    let reply = frame(&LocalReply::Granted { place, serial });
                    send(&socket, &reply, &[files.data.as_fd()]).await?;
                } else {
                    let reply = outcome.map_or(LocalReply::Refused, |_| LocalReply::Absent);
                    send(&socket, &frame(&reply), &[]).await?;
                }
            }
        }
    }
}
