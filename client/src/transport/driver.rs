//! The task that owns a connection's socket.

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use ringfs_core::limits::KIB;
use ringfs_core::{Error, Result, ensure, error};
use ringfs_rpc::{Inbox, Kind, Outbox};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::connection::{Frame, Shared};
use super::pulse::{Beat, TICK};
use crate::buffer::Buffer;

const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const SLICES_PER_WRITE: usize = 128;
/// The caller of a reply this large runs before the next is read, while it is still in the cache.
const YIELD_BYTES: usize = 128 * KIB;

pub(super) fn spawn(mut socket: TcpStream, shared: Arc<Shared>) {
    let driver = Driver { shared };
    tokio::spawn(async move {
        let (input, output) = socket.split();
        let outcome = tokio::select! {
            biased;
            outcome = driver.send(output) => outcome,
            outcome = driver.receive(input) => outcome,
            silence = driver.watch() => Err(silence),
        };
        if let Err(cause) = outcome {
            driver.shared.close(&cause);
        }
    });
}

struct Driver {
    shared: Arc<Shared>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.close(&"its runtime has stopped");
    }
}

impl Driver {
    /// Returns `Ok` when no caller is left, and all is sent.
    async fn send(&self, mut socket: WriteHalf<'_>) -> Result<()> {
        // Callers fill one outbox while the other is written, so no lock spans a system call.
        let mut batch = Outbox::<Bytes>::default();
        loop {
            let abandoned = {
                let mut state = self.shared.state.lock();
                std::mem::swap(&mut batch, &mut state.outbox);
                state.abandoned
            };
            while !batch.is_empty() {
                let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
                let count = socket.write_vectored(batch.gather(&mut slices)).await?;
                batch.advance(count);
                // The kernel takes small writes for a frozen peer too. Only a backlog that
                // moves is a sign of life.
                if !batch.is_empty() {
                    self.shared.heard.store(true, Relaxed);
                }
            }
            if abandoned {
                return Ok(());
            }
            self.shared.work.notified().await;
        }
    }

    async fn receive(&self, mut socket: ReadHalf<'_>) -> Result<()> {
        let mut inbox = Inbox::default();
        loop {
            let Some((header, body)) = inbox.frame()? else {
                let count = socket.read(inbox.space()).await?;
                self.received(count)?;
                inbox.filled(count);
                continue;
            };
            ensure!(header.kind != Kind::Request, Protocol, "the peer sent a request");
            let body = body.to_vec();
            let mut bulk = Buffer::with_capacity(header.bulk_len);
            bulk.extend_from_slice(inbox.take_bulk(header.bulk_len));
            while bulk.len() < header.bulk_len {
                let missing = header.bulk_len - bulk.len();
                self.received(socket.read_buf(&mut (&mut *bulk).limit(missing)).await?)?;
            }
            self.deliver(Frame { header, body, bulk: bulk.freeze() })?;
            if header.bulk_len >= YIELD_BYTES {
                tokio::task::yield_now().await;
            }
        }
    }

    fn received(&self, count: usize) -> Result<()> {
        ensure!(count > 0, Unavailable, "the peer closed it");
        self.shared.heard.store(true, Relaxed);
        Ok(())
    }

    fn deliver(&self, frame: Frame) -> Result<()> {
        let (id, mut state) = (frame.header.id as usize, self.shared.state.lock());
        ensure!(
            state.pending.get(id).is_some_and(|(opcode, _)| *opcode == frame.header.opcode),
            Protocol,
            "the peer answered a call that was not made"
        );
        let (_, caller) = state.pending.remove(id);
        drop(state);
        // The caller may have lost interest.
        let _ = caller.send(frame);
        Ok(())
    }

    /// Returns when the peer has been silent for too long.
    async fn watch(&self) -> Error {
        let mut beat = Beat::Idle;
        loop {
            beat = match beat {
                Beat::Busy { silence } if silence < LONGEST_SILENCE => {
                    tokio::time::sleep(TICK).await;
                    self.after_tick(silence)
                }
                Beat::Idle => {
                    self.shared.woken.notified().await;
                    Beat::Busy { silence: Duration::ZERO }
                }
                _ => return error!(Unavailable, "the peer was silent for {LONGEST_SILENCE:?}"),
            };
            self.shared.beat.send_if_modified(|shown| {
                *shown != Beat::Closed && std::mem::replace(shown, beat) != beat
            });
        }
    }

    fn after_tick(&self, silence: Duration) -> Beat {
        let (heard, mut state) = (self.shared.heard.swap(false, Relaxed), self.shared.state.lock());
        if heard {
            return Beat::Busy { silence: Duration::ZERO };
        }
        state.is_watched = !state.pending.is_empty();
        if state.is_watched { Beat::Busy { silence: silence + TICK } } else { Beat::Idle }
    }
}
