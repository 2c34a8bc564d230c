//! Remembers answers, so that a mutation takes effect once however often it is sent.

use ringfs_core::{BlockId, NodeId, Result, SessionId, Stamp, error};
use ringfs_rpc::name::{Handle, Status, Ticket};
use rkyv::{Archive, Deserialize, Serialize};

use super::cow::Map;

/// How far a call may be ahead of its session's watermark. It bounds the answers that are kept.
pub const MAX_UNSETTLED: u64 = 1 << 20;

/// A reply without the addresses of its nodes, which are not in the log.
#[derive(Clone, Archive, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Opened {
        handle: Handle,
        len: u64,
        block_size: u64,
        block: Option<Placed>,
    },
    Block(Placed),
    Stamp(Stamp),
    /// The call has taken effect, and is done when this lease has ended.
    Closing(Handle),
    Declined,
    Started(Box<(Status, Option<Placed>)>),
    Number(u64),
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Placed {
    pub id: BlockId,
    pub stamp: Stamp,
    pub offset: u64,
    pub len: u64,
    pub chain: Vec<NodeId>,
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Session {
    settled: u64,
    pub calls: u64,
}

#[derive(Clone, Default)]
pub struct Sessions {
    pub all: Map<SessionId, Session>,
    pub answers: Map<(SessionId, u64), Result<Answer>>,
}

impl Sessions {
    /// Counts a call. Gives its answer if it must not run, since it has run or was given up.
    pub fn admit(&mut self, ticket: Ticket) -> Option<Result<Answer>> {
        let Ticket { session: id, sequence, settled } = ticket;
        let Some(session) = self.all.get_mut(&id) else {
            self.all.insert(&id, Session { settled, calls: 1 });
            return None;
        };
        session.calls += 1;
        if sequence < session.settled {
            return Some(Err(error!(InvalidArgument, "the session has given up call {sequence}")));
        }
        if settled > session.settled {
            session.settled = settled;
            self.forget(id, settled - 1);
        }
        self.answers.get(&(id, sequence)).cloned()
    }

    /// Counts a call whose answer is not kept here.
    pub fn count(&mut self, id: SessionId) {
        match self.all.get_mut(&id) {
            Some(session) => session.calls += 1,
            None => self.all.insert(&id, Session { settled: 0, calls: 1 }),
        }
    }

    pub fn remember(&mut self, ticket: Ticket, answer: Result<Answer>) {
        self.answers.insert(&(ticket.session, ticket.sequence), answer);
    }

    /// Gives up every call before `ticket`. The watermark stays, to refuse their late copies.
    pub fn settle_before(&mut self, ticket: Ticket) {
        self.admit(Ticket { settled: ticket.sequence, ..ticket });
    }

    pub fn remove(&mut self, id: SessionId) {
        self.all.remove(&id);
        self.forget(id, u64::MAX);
    }

    fn forget(&mut self, id: SessionId, through: u64) {
        while let Some((&key, _)) = self.answers.floor(&(id, through))
            && key.0 == id
        {
            self.answers.remove(&key);
        }
    }
}
