//! What the client commands share: the connection, the output, and the tally of failures.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use ringfs_client::Client;
use ringfs_core::{Error, ErrorKind, Result};

use super::glob;
use super::store::{Item, Store};
use crate::failure::complain;
use crate::output::Output;

/// Calls that wait together share a sync of the NameNode's log.
pub const CALLS_IN_FLIGHT: usize = 128;
const TIDY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Shell {
    pub client: Client,
    pub out: Output,
    /// Unfinished files in the cluster, which are removed at the end.
    pub drafts: RefCell<HashSet<String>>,
    failed: Cell<bool>,
}

/// Whether the cluster is out of reach, so that further calls would only wait and fail too.
pub fn is_outage(cause: &Error) -> bool {
    matches!(cause.kind, ErrorKind::Unavailable | ErrorKind::NotLeader | ErrorKind::WrongPeer)
}

impl Shell {
    pub fn new(client: Client) -> Self {
        Self { client, out: Output::new(), drafts: RefCell::default(), failed: Cell::new(false) }
    }

    pub fn cluster(&self) -> Store<'_> {
        Store::Cluster(&self.client)
    }

    pub fn has_failed(&self) -> bool {
        self.failed.get()
    }

    /// Prints a failure, after the output so far. The command will exit with 1.
    pub fn report(&self, cause: &Error) {
        self.failed.set(true);
        let _ = self.out.flush();
        complain(cause);
    }

    /// Reports a failure that concerns one path, and passes on one that ends the command.
    pub fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(cause) if is_outage(&cause) || cause.kind == ErrorKind::NoSpace => Err(cause),
            Err(cause) => {
                self.report(&cause);
                Ok(None)
            }
        }
    }

    /// All that the patterns match. One that matches nothing is reported.
    pub async fn expand(&self, store: Store<'_>, patterns: &[String]) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for pattern in patterns {
            items.extend(self.tolerate(glob::expand(store, pattern).await)?.unwrap_or_default());
        }
        Ok(items)
    }

    /// Acts on many things at once, and passes the results to `then` in order.
    pub async fn for_each<I, T>(
        &self,
        things: impl IntoIterator<Item = I>,
        act: impl AsyncFn(I) -> Result<T>,
        mut then: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut outcomes = stream::iter(things).map(|thing| act(thing)).buffered(CALLS_IN_FLIGHT);
        while let Some(outcome) = outcomes.next().await {
            self.tolerate(outcome)?.map_or(Ok(()), &mut then)?;
        }
        Ok(())
    }

    /// Removes the drafts and ends the session, as far as the cluster answers.
    pub async fn finish(&self) {
        let drafts = self.drafts.take();
        let removals = stream::iter(&drafts).for_each_concurrent(CALLS_IN_FLIGHT, async |draft| {
            // It may never have been created, or have got its name just now.
            let _ = self.client.delete(draft, false).await;
        });
        if tokio::time::timeout(TIDY_TIMEOUT, removals).await.is_ok() {
            // A session that is not ended expires, and nothing that was done depends on it.
            let _ = self.client.close().await;
        }
    }
}
