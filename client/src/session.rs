//! A client's standing with the NameNodes: tickets for its mutations, and its leases.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use ringfs_core::{InodeId, Result, SessionId, ensure, error};
use ringfs_rpc::Call;
use ringfs_rpc::name::{
    Advice, EndSession, Handle, Mutation, Once, Opened, Release, RenewLeases, Ticket,
};
use tokio::runtime;

use crate::namenodes::NameNodes;

/// A session that is not ended only lingers, so its end is not worth a long wait.
const END_TIMEOUT: Duration = Duration::from_secs(2);
const SHORTEST_RENEWAL: Duration = Duration::from_millis(50);
/// Leases last longer, but the reply also tells writers which DataNodes to leave.
const LONGEST_RENEWAL: Duration = Duration::from_secs(2);

pub(crate) struct Session {
    pub namenodes: Arc<NameNodes>,
    id: SessionId,
    tickets: Mutex<Tickets>,
    leases: Mutex<Leases>,
    /// For the work of destructors, which may run on any thread.
    runtime: runtime::Handle,
}

#[derive(Default)]
struct Leases {
    /// By the id of the lease.
    holders: HashMap<u64, (InodeId, Weak<dyn Holder>)>,
    is_renewed: bool,
}

/// The writer that holds a lease.
pub(crate) trait Holder: Send + Sync {
    /// Acts on the NameNode's advice, in the background.
    fn advise(self: Arc<Self>, advice: Advice);
}

#[derive(Default)]
struct Tickets {
    settled: u64,
    /// For each sequence from `settled` on, whether its caller still waits.
    awaited: VecDeque<bool>,
    ended: bool,
}

impl Tickets {
    fn issue(&mut self, session: SessionId) -> Ticket {
        let sequence = self.settled + self.awaited.len() as u64;
        self.awaited.push_back(true);
        Ticket { session, sequence, settled: self.settled }
    }

    fn settle(&mut self, sequence: u64) {
        self.awaited[(sequence - self.settled) as usize] = false;
        while self.awaited.pop_front_if(|awaited| !*awaited).is_some() {
            self.settled += 1;
        }
    }
}

/// Settles a ticket when its call returns or is dropped.
struct Awaited<'a>(&'a Mutex<Tickets>, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.lock().settle(self.1);
    }
}

impl Session {
    pub fn new(namenodes: NameNodes) -> Self {
        Self {
            namenodes: Arc::new(namenodes),
            // The keys of a `RandomState` come from the operating system.
            id: SessionId(RandomState::new().hash_one(std::process::id())),
            tickets: Mutex::default(),
            leases: Mutex::default(),
            runtime: runtime::Handle::current(),
        }
    }

    /// Applies a mutation at most once, however often it has to be sent.
    pub async fn mutate<M>(&self, call: M) -> Result<<Once<M> as Call>::Reply>
    where
        M: Mutation + Sync + 'static,
        Once<M>: Call,
    {
        let ticket = {
            let mut tickets = self.tickets.lock();
            ensure!(!tickets.ended, InvalidArgument, "the client is closed; connect again");
            tickets.issue(self.id)
        };
        let _awaited = Awaited(&self.tickets, ticket.sequence);
        self.namenodes.main.call(&Once { ticket, call }).await
    }

    /// Refuses further mutations. The future tells the NameNodes, if they know of this session.
    pub fn end(&self) -> Option<impl Future<Output = Result<()>> + use<>> {
        let mut tickets = self.tickets.lock();
        if std::mem::replace(&mut tickets.ended, true) {
            return None;
        }
        let call = Once { ticket: tickets.issue(self.id), call: EndSession };
        let namenodes = self.namenodes.clone();
        (call.ticket.sequence > 0).then_some(async move {
            let outcome = tokio::time::timeout(END_TIMEOUT, namenodes.main.call(&call)).await;
            outcome.map_err(|_| error!(Unavailable, "no NameNode confirmed the session's end"))?
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(end) = self.end() {
            self.runtime.spawn(end);
        }
    }
}

/// The right to write one file. It is renewed while it exists, and released when it is dropped.
pub(crate) struct Lease {
    session: Arc<Session>,
    pub handle: Handle,
    completed: bool,
}

impl Lease {
    pub fn new(session: &Arc<Session>, opened: &Opened, holder: Weak<dyn Holder>) -> Self {
        let mut leases = session.leases.lock();
        leases.holders.insert(opened.handle.lease, (opened.handle.file, holder));
        if !std::mem::replace(&mut leases.is_renewed, true) {
            let period = Duration::from_millis(opened.lease_ms / 4);
            let period = period.clamp(SHORTEST_RENEWAL, LONGEST_RENEWAL);
            session.runtime.spawn(renew(Arc::downgrade(session), period));
        }
        Self { session: session.clone(), handle: opened.handle, completed: false }
    }

    /// Records that the file is closed, which leaves nothing to release.
    pub fn completed(&mut self) {
        self.completed = true;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.session.leases.lock().holders.remove(&self.handle.lease);
        if !self.completed {
            let (session, handle) = (self.session.clone(), self.handle);
            self.session.runtime.spawn(async move { session.mutate(Release { handle }).await });
        }
    }
}

/// Runs until the session holds no lease.
async fn renew(session: Weak<Session>, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        let Some(session) = session.upgrade().filter(|it| !it.tickets.lock().ended) else { return };
        {
            let mut leases = session.leases.lock();
            leases.is_renewed = !leases.holders.is_empty();
            if !leases.is_renewed {
                return;
            }
        }
        // A writer that has lost its lease learns that from its own next call.
        let advice = session.namenodes.main.call(&RenewLeases { session: session.id }).await;
        let advice: HashMap<_, _> = advice.into_iter().flatten().map(|it| (it.file, it)).collect();
        if advice.is_empty() {
            continue;
        }
        // Copied, since a writer that is dropped here takes the lock.
        let holders: Vec<_> = session.leases.lock().holders.values().cloned().collect();
        for (file, holder) in holders {
            if let Some((advice, holder)) = advice.get(&file).zip(holder.upgrade()) {
                holder.advise(advice.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_watermark_is_the_oldest_call_that_waits() {
        let (mut tickets, mut waiting) = (Tickets::default(), Vec::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for sequence in 0..2000 {
            let ticket = tickets.issue(SessionId(1));
            waiting.push(sequence);
            assert_eq!((ticket.sequence, ticket.settled), (sequence, waiting[0]));
            while !waiting.is_empty() && rng.bool() {
                tickets.settle(waiting.remove(rng.usize(..waiting.len())));
            }
        }
    }
}
