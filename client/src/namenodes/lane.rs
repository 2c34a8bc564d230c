//! The connection that calls take. Closing it makes those in flight take the next one.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use ringfs_core::{Culprit, Error, ErrorKind, Result, error};
use ringfs_rpc::Call;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::Plan;
use super::scout::Scout;
use crate::retry::Backoff;
use crate::transport::Connection;

pub(crate) struct Lane {
    seat: Arc<Seat>,
    scout: AbortHandle,
}

/// What the callers and the scout share.
pub(super) struct Seat {
    pub plan: Plan,
    /// With the number of moves so far.
    current: RwLock<(Connection, u64)>,
    moved: Notify,
    /// Tells the scout that a call has failed.
    pub alarm: Notify,
    /// The leader that such a failure named.
    pub hint: Mutex<Option<String>>,
    /// Set while every NameNode turns this client away.
    pub refusal: Mutex<Option<Error>>,
}

impl Seat {
    pub fn connection(&self) -> Connection {
        self.current.read().0.clone()
    }

    pub fn move_to(&self, connection: Connection) {
        let left = {
            let mut current = self.current.write();
            current.1 += 1;
            std::mem::replace(&mut current.0, connection)
        };
        left.pulse().close(&"the client moved to another NameNode");
        self.moved.notify_waiters();
    }
}

impl Lane {
    /// Starts on the member that `plan` wants, if `first` knows of one that answers.
    pub(super) async fn open(plan: Plan, first: Connection) -> Self {
        let (moved, alarm, hint, refusal) = Default::default();
        let current = RwLock::new((first, 0));
        let seat = Arc::new(Seat { plan, current, moved, alarm, hint, refusal });
        let scout = Scout::settle(seat.clone()).await;
        Self { seat, scout: tokio::spawn(scout.run()).abort_handle() }
    }

    /// Of the member that calls go to now.
    pub fn address(&self) -> String {
        self.seat.connection().address().into()
    }

    /// Makes a call that is harmless to repeat.
    pub async fn call<C: Call + Sync + 'static>(&self, call: &C) -> Result<C::Reply> {
        let mut backoff = Backoff::new(self.seat.plan.patience);
        loop {
            let (reply, moves) = {
                let current = self.seat.current.read();
                (current.0.call(call), current.1)
            };
            let error = match reply.await {
                Err(error) => error,
                reply => return reply,
            };
            if !matches!(error.kind, ErrorKind::NotLeader | ErrorKind::Unavailable) {
                return Err(error);
            }
            // Boxed, to keep the rare path out of every caller's future.
            Box::pin(self.await_retry(moves, error, &mut backoff)).await?;
        }
    }

    async fn await_retry(&self, moves: u64, cause: Error, backoff: &mut Backoff) -> Result<()> {
        let seat = &*self.seat;
        let moved = seat.moved.notified();
        let has_moved = seat.current.read().1 != moves;
        if !has_moved {
            if let Some(Culprit::Leader(address)) = &cause.culprit {
                *seat.hint.lock() = Some(address.clone());
            }
            seat.alarm.notify_one();
        }
        tokio::select! {
            biased;
            has_time = backoff.wait() => if !has_time {
                return Err(error!(
                    Unavailable,
                    "no NameNode of ringfs://{} could serve for {:?} ({cause}); check that more \
                     than half of them run",
                    seat.plan.seeds.join(","),
                    seat.plan.patience
                ));
            },
            () = moved => {}
            () = async {}, if has_moved => {}
        }
        seat.refusal.lock().clone().map_or(Ok(()), Err)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.scout.abort();
    }
}
