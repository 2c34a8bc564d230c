//! A client's calls to the NameNodes, which it retries on one member after another.

use std::cell::Cell;
use std::rc::Rc;

use ringfs_control::state::{Call, Reply, Request, State, hadoop};
use ringfs_core::{Error, ErrorKind, Result, SessionId};
use ringfs_rpc::name::{Mutation, Ticket};

use crate::member::Member;
use crate::runtime::{count, now_ms, one_in, random, sleep};
use crate::world::{SOFT_LIMIT_MS, USER, World, now};

const ATTEMPT_MS: u64 = 3000;
const PATIENCE_MS: u64 = 15_000;

pub struct Session {
    pub world: Rc<World>,
    /// The name that holds its leases, if it speaks Hadoop's protocol.
    pub name: String,
    pub id: SessionId,
    sequence: Cell<u64>,
    /// The member that it believes to lead.
    member: Cell<usize>,
}

impl Session {
    pub fn new(world: &Rc<World>) -> Self {
        let (sequence, member) = Default::default();
        let name = format!("client{}", random(0..u64::MAX));
        Self { world: world.clone(), id: hadoop::session(&name), name, sequence, member }
    }

    /// One at a time.
    pub async fn mutate<M>(&self, mutation: M) -> Result<M::Reply>
    where
        M: Mutation + Into<Request>,
        Reply: TryInto<M::Reply, Error = Error>,
    {
        let sequence = self.sequence.replace(self.sequence.get() + 1);
        let ticket = Ticket { session: self.id, sequence, settled: sequence };
        let call = Call { caller: USER.into(), ticket, request: mutation.into() };
        self.retry(move |member| member.mutate(call)).await?.try_into()
    }

    pub async fn hadoop(&self, request: hadoop::Request) -> Result<Reply> {
        let call = self.sequence.replace(self.sequence.get() + 1) as i32;
        let retry = Some(hadoop::RetryId { client: u128::from(self.id.0).to_le_bytes(), call });
        let call = hadoop::Call { client: self.name.clone(), retry, request }.by(USER.into());
        self.retry(move |member| member.mutate(call)).await
    }

    /// A call that only the leader answers.
    pub async fn ask_leader<T: 'static>(
        &self,
        read: impl FnOnce(&mut State) -> Result<T> + Clone + 'static,
    ) -> Result<T> {
        self.retry(move |member| member.answer_as_leader(read)).await
    }

    /// A linearizable read, from any member.
    pub async fn query<T: 'static>(
        &self,
        read: impl FnOnce(&mut State) -> Result<T> + Clone + 'static,
    ) -> Result<T> {
        if one_in(3) {
            self.member.set(random(0..self.world.members.len() as u64) as usize);
        }
        let serve = move |member: Rc<Member>| async move {
            member.barrier().await?;
            if !member.leads() {
                count("follower read");
            }
            member.drive(read)
        };
        self.retry(serve).await
    }

    pub async fn renew_leases(&self) -> ! {
        let id = self.id;
        loop {
            sleep(SOFT_LIMIT_MS / 4).await;
            let renew = move |state: &mut State| {
                state.renew(id, now());
                Ok(())
            };
            // A writer that has lost its lease learns that from its own next call.
            let _ = self.ask_leader(renew).await;
        }
    }

    async fn retry<T: 'static, F: Future<Output = Result<T>> + 'static>(
        &self,
        serve: impl FnOnce(Rc<Member>) -> F + Clone,
    ) -> Result<T> {
        let (members, deadline_ms) = (&self.world.members, now_ms() + PATIENCE_MS);
        loop {
            let connection = members[self.member.get()].port.dial();
            match connection.call_with_copies(ATTEMPT_MS, serve.clone()).await {
                Err(Error { kind: ErrorKind::NotLeader | ErrorKind::Unavailable, .. })
                    if now_ms() < deadline_ms => {}
                outcome => return outcome,
            }
            self.member.update(|member| (member + 1) % members.len());
            sleep(random(1..100)).await;
        }
    }
}
