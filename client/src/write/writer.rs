//! The public face of writing.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use ringfs_core::{Error, Result, error};
use ringfs_rpc::data::Commit;
use ringfs_rpc::name::{Advice, Opened};
use tokio::sync::Mutex;

use super::placer::Placer;
use super::stream::Stream;
use crate::Client;
use crate::session::{Holder, Lease};

/// Writes one file, from [`Client::create`] or [`Client::append`].
///
/// Bytes are sent in the background, and only [`close`](Self::close) says that all are safe. If a
/// DataNode fails, the writer carries on with the others, and moves to a full chain as soon as
/// there is one, even while it is idle.
///
/// After a call has failed, or its future was dropped midway, every later call fails. Dropping the
/// writer releases the file, which the NameNode then closes with at least its flushed bytes.
pub struct FileWriter {
    shared: Arc<Shared>,
    path: String,
    len: u64,
    /// Seen by a later call only if the one that set it was dropped.
    is_in_call: bool,
}

/// What the caller and the background take turns at.
struct Shared {
    turn: Mutex<Turn>,
    is_advised: AtomicBool,
}

struct Turn {
    stream: Stream,
    health: Health,
}

enum Health {
    Ready,
    /// Seen by the background only if the call that set it was dropped.
    InCall,
    Failed(Error),
}

impl Turn {
    fn record(&mut self, outcome: &Result<()>) {
        self.health = Health::Ready;
        if let Err(error) = outcome {
            self.stream.discard();
            self.health = Health::Failed(error.clone());
        }
    }
}

impl Holder for Shared {
    fn advise(self: Arc<Self>, advice: Advice) {
        if self.is_advised.swap(true, Relaxed) {
            return;
        }
        tokio::spawn(async move {
            let mut turn = self.turn.lock().await;
            if matches!(turn.health, Health::Ready) {
                let outcome = turn.stream.follow(&advice).await;
                turn.record(&outcome);
            }
            self.is_advised.store(false, Relaxed);
        });
    }
}

impl FileWriter {
    pub(crate) fn new(
        client: Client,
        path: &str,
        opened: Opened,
        expected_len: Option<u64>,
    ) -> Result<Self> {
        let (len, verdict) = (opened.len, Stream::check(&opened));
        let shared = Arc::new_cyclic(|this: &Weak<Shared>| {
            let lease = Lease::new(&client.shared.session, &opened, this.clone());
            let stream = Stream::new(Placer::new(client, lease), opened, expected_len);
            let turn = Mutex::new(Turn { stream, health: Health::Ready });
            Shared { turn, is_advised: AtomicBool::new(false) }
        });
        let writer = Self { shared, path: path.into(), len, is_in_call: false };
        verdict.map_err(|error| writer.explain(error))?;
        Ok(writer)
    }

    /// The length of the file, with all that was written to it.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the file has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds `data` to the file. It waits only while too many bytes are on their way.
    pub async fn write_all(&mut self, data: &[u8]) -> Result<()> {
        self.call(async move |stream| stream.write(data).await).await?;
        self.len += data.len() as u64;
        Ok(())
    }

    /// Makes all bytes so far visible to new readers. They then survive the death of every
    /// process, though not a power loss.
    pub async fn hflush(&mut self) -> Result<()> {
        self.commit(Commit::Flush).await
    }

    /// Like [`hflush`](Self::hflush), and syncs the bytes on every replica.
    pub async fn hsync(&mut self) -> Result<()> {
        self.commit(Commit::Sync).await
    }

    /// Syncs all bytes on every replica, and closes the file.
    pub async fn close(mut self) -> Result<()> {
        self.call(async |stream| stream.complete().await).await
    }

    async fn commit(&mut self, commit: Commit) -> Result<()> {
        self.call(async move |stream| stream.commit(commit).await).await
    }

    async fn call(&mut self, work: impl AsyncFnOnce(&mut Stream) -> Result<()>) -> Result<()> {
        let was_cancelled = std::mem::replace(&mut self.is_in_call, true);
        let mut turn = match self.shared.turn.try_lock() {
            Ok(turn) => turn,
            Err(_) => self.shared.turn.lock().await,
        };
        let outcome = match std::mem::replace(&mut turn.health, Health::InCall) {
            Health::Failed(error) => Err(error),
            _ if was_cancelled => Err(error!(InvalidArgument, "an earlier call was cancelled")),
            _ => work(&mut turn.stream).await,
        };
        turn.record(&outcome);
        self.is_in_call = false;
        outcome.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> Error {
        error.context(format_args!("cannot write {}", self.path))
    }
}

impl fmt::Debug for FileWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileWriter").field("path", &self.path).field("len", &self.len).finish()
    }
}
