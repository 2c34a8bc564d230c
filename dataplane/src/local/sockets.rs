//! The node's two Unix sockets: an abstract one for native clients, and a file for Hadoop's.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ringfs_core::config::DataNodeConfig;
use ringfs_core::{Result, ensure};
use ringfs_rpc::local::LocalSocket;
use ringfs_server::folder::At;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::rand::{GetRandomFlags, getrandom};
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::gate::Gate;
use super::short_circuit::ShortCircuit;
use super::{Shared, descriptor_share, native, short_circuit};
use crate::agent::{Agent, within};

/// In the node's folder, unless `domain_socket` is set.
const DEFAULT_NAME: &str = "domain-socket";
/// For a client that stalls within a request, or takes no reply.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Sockets {
    native: Option<UnixListener>,
    hadoop: Option<(UnixListener, PathBuf)>,
}

impl Sockets {
    /// Only a socket that the configuration names must work. Needs a runtime.
    pub fn bind(config: &DataNodeConfig, port: u16, shared: &Shared) -> Result<Self> {
        let name = format!("ringfs-{:032x}", random()?);
        let native = UnixListener::bind(format!("\0{name}"))
            .inspect_err(|cause| tracing::warn!("local clients will read over TCP: {cause}"))
            .ok();
        if native.is_some() {
            let uid = rustix::process::geteuid().as_raw();
            shared.socket.get_or_init(|| LocalSocket { name, uid });
        }
        let hadoop = match &config.domain_socket {
            Some(path) => {
                let path = path.to_string_lossy().replace("_PORT", &port.to_string());
                Some(bind_file(path.into()).map_err(|it| it.context("domain_socket"))?)
            }
            None => bind_file(config.dir.join(DEFAULT_NAME))
                .inspect_err(|it| {
                    tracing::info!("no short circuit until domain_socket is set: {it}")
                })
                .ok(),
        };
        Ok(Self { native, hadoop })
    }

    pub async fn serve(self, agent: Arc<Agent>) -> Infallible {
        let gate = Arc::new(Gate::new(agent));
        let circuit = Arc::new(ShortCircuit::new(gate.clone()));
        let room = Arc::new(Semaphore::new(descriptor_share() as usize));
        let native = accept(self.native.as_ref(), &room, |it| native::serve(gate.clone(), it));
        let hadoop = accept(self.hadoop.as_ref().map(|it| &it.0), &room, |socket| {
            short_circuit::serve(circuit.clone(), socket)
        });
        tokio::join!(native, hadoop, circuit.watch()).0
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        self.hadoop.as_ref().inspect(|(_, path)| drop(fs::remove_file(path)));
    }
}

/// Replaces a socket that a dead node has left, and nothing else.
fn bind_file(path: PathBuf) -> Result<(UnixListener, PathBuf)> {
    let is_socket =
        |path: &Path| path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
    if is_socket(&path) {
        let answer = std::os::unix::net::UnixStream::connect(&path);
        ensure!(answer.is_err(), Busy, "another program listens on {}", path.display());
        fs::remove_file(&path).at(&path)?;
    }
    let listener = UnixListener::bind(&path).at(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o666)).at(&path)?;
    Ok((listener, path))
}

/// A connection past the limit is closed at once, so that its client goes on over TCP.
async fn accept<F: Future<Output = Result<()>> + Send + 'static>(
    listener: Option<&UnixListener>,
    room: &Arc<Semaphore>,
    serve: impl Fn(UnixStream) -> F,
) -> Infallible {
    let Some(listener) = listener else { return std::future::pending().await };
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let Ok(permit) = room.clone().try_acquire_owned() else { continue };
        let served = serve(socket);
        tokio::spawn(async move {
            served.await.unwrap_or_else(|it| tracing::debug!("closed a local connection: {it}"));
            drop(permit);
        });
    }
}

/// Sends `bytes`, with up to two descriptors on the first of them.
pub(super) async fn send(
    socket: &UnixStream,
    mut bytes: &[u8],
    mut files: &[BorrowedFd<'_>],
) -> Result<()> {
    within(PATIENCE, async {
        while !bytes.is_empty() {
            let once = || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
                let mut control = SendAncillaryBuffer::new(&mut space);
                if !files.is_empty() {
                    control.push(SendAncillaryMessage::ScmRights(files));
                }
                Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
            };
            (bytes, files) = (&bytes[socket.async_io(Interest::WRITABLE, once).await?..], &[]);
        }
        Ok(())
    })
    .await
}

/// A number that nobody can guess.
pub(super) fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(u128::from_le_bytes(bytes))
}
