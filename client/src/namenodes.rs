//! Finds the NameNode that leads, and carries calls through elections and restarts.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::RwLock;
use ringfs_core::{ClusterId, Culprit, Error, ErrorKind, Result, error};
use ringfs_rpc::{Call, Hello, Role, Service};

use crate::retry::Backoff;
use crate::transport::Connection;

/// A NameNode that has not answered a dial in this time is raced against the next.
const HEAD_START: Duration = Duration::from_millis(250);

pub(crate) struct NameNodes {
    addresses: Vec<String>,
    hello: Hello,
    patience: Duration,
    current: RwLock<Current>,
    /// Held by the caller that looks for another NameNode.
    searching: tokio::sync::Mutex<()>,
}

struct Current {
    connection: Connection,
    /// Counts the searches, so that calls that failed together share one.
    epoch: u64,
}

impl NameNodes {
    /// Tries each address once, so that a missing cluster is reported at once.
    pub async fn connect(addresses: Vec<String>, role: Role, patience: Duration) -> Result<Self> {
        let mut hello = Hello { service: Service::NameNode, cluster: None, role };
        let connection = dial_any(addresses.iter(), &hello).await.map_err(|mut error| {
            if error.kind != ErrorKind::InvalidArgument {
                error.message += "; start a cluster with `ringfs up`, or check the URL";
            }
            error
        })?;
        hello.cluster = Some(connection.welcome().cluster);
        let current = RwLock::new(Current { connection, epoch: 0 });
        Ok(Self { addresses, hello, patience, current, searching: Default::default() })
    }

    pub fn cluster(&self) -> ClusterId {
        self.current.read().connection.welcome().cluster
    }

    /// Makes a call that is harmless to repeat.
    pub async fn call<C: Call + Sync + 'static>(&self, call: &C) -> Result<C::Reply> {
        let mut backoff = Backoff::new(self.patience);
        loop {
            let (epoch, reply) = {
                let current = self.current.read();
                (current.epoch, current.connection.call(call))
            };
            let error = match reply.await {
                Err(error) => error,
                reply => return reply,
            };
            if !matches!(error.kind, ErrorKind::NotLeader | ErrorKind::Unavailable) {
                return Err(error);
            }
            // Boxed, to keep the rare path out of every caller's future.
            Box::pin(self.fail_over(epoch, error, &mut backoff)).await?;
        }
    }

    async fn fail_over(&self, epoch: u64, cause: Error, backoff: &mut Backoff) -> Result<()> {
        if !backoff.wait().await {
            return Err(error!(
                Unavailable,
                "no NameNode of ringfs://{} could serve for {:?} ({cause}); check that more than \
                 half of them run",
                self.addresses.join(","),
                self.patience
            ));
        }
        let _searching = self.searching.lock().await;
        let failed = match &*self.current.read() {
            current if current.epoch == epoch => current.connection.clone(),
            _ => return Ok(()),
        };
        let hint = match &cause.culprit {
            Some(Culprit::Leader(address)) => Some(address),
            _ => None,
        };
        let position = self.addresses.iter().position(|address| address == failed.address());
        let (before, after) = self.addresses.split_at(position.map_or(0, |at| at + 1));
        let mut order: Vec<_> = after.iter().chain(before).collect();
        order.retain(|address| Some(*address) != hint);
        let outcome = dial_any(hint.into_iter().chain(order), &self.hello).await;
        let connection = match outcome {
            Ok(connection) => connection,
            Err(error) if error.kind == ErrorKind::Unavailable => failed,
            Err(refusal) => return Err(refusal),
        };
        *self.current.write() = Current { connection, epoch: epoch + 1 };
        Ok(())
    }
}

/// The first of `addresses` that answers. The error is `Unavailable` unless all of them refuse.
async fn dial_any(
    mut addresses: impl Iterator<Item = &String>,
    hello: &Hello,
) -> Result<Connection> {
    let mut dials = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        dials.extend(addresses.next().map(|address| Connection::connect(address, hello)));
        match tokio::time::timeout(HEAD_START, dials.next()).await {
            Ok(Some(Ok(connection))) => return Ok(connection),
            Ok(Some(Err(failure))) => failures.push(failure),
            Ok(None) => break,
            Err(_slow) => {}
        }
    }
    let absent = failures.iter().find(|failure| failure.kind == ErrorKind::Unavailable);
    let kind = absent.or(failures.first()).expect("a URL has an address").kind;
    let messages: Vec<_> = failures.into_iter().map(|failure| failure.message).collect();
    Err(Error::new(kind, messages.join("; ")))
}
