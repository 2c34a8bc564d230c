//! Runs committed commands. What it does to the namespace depends on nothing but the log.

use ringfs_core::tiers::{Class, Policy};
use ringfs_core::{InodeId, Result, SessionId, ensure};
use ringfs_rpc::name::{LocatedBlock, Opened};

use super::caller::Protocol;
use super::command::{Op, Plan};
use super::hadoop::Started;
use super::namespace::{Change, ROOT};
use super::ops::Context;
use super::profiles::Edit;
use super::sessions::{Answer, Placed};
use super::{Applied, Call, Command, Reply, Request, State};

/// Why a call did not take effect.
pub enum Stop {
    Failed(ringfs_core::Error),
    /// Its plan is out of date.
    Again,
    /// It can run when this file has been recovered.
    Wait(InodeId),
}

impl From<ringfs_core::Error> for Stop {
    fn from(error: ringfs_core::Error) -> Self {
        Self::Failed(error)
    }
}

impl State {
    pub fn apply(&mut self, command: Command) -> Applied {
        let time_ms = command.time_ms;
        let mut applied = Applied::Reply(Ok(Reply::Done));
        match command.op {
            Op::Call { call, plan } => applied = self.apply_call(call, plan, time_ms),
            Op::Found { superuser } => self.found(&superuser, time_ms),
            Op::Expire { session, calls, forget } => self.expire(session, calls, forget, time_ms),
            Op::Recover { file, lease } => self.recover_again(file, lease, time_ms),
            Op::Close(sealed) => self.close_recovered(&sealed, time_ms),
            Op::Reclaim => self.reclaim_slice(time_ms),
        }
        self.follow_command();
        self.propose_reclaim();
        applied
    }

    fn apply_call(&mut self, mut call: Call, plan: Plan, time_ms: u64) -> Applied {
        if let Some(superuser) = &plan.founder {
            self.found(superuser, time_ms);
        }
        let (ticket, is_native) = (call.ticket, !matches!(call.request, Request::Hadoop(_)));
        self.hear(ticket.session);
        if is_native && let Some(answer) = self.stored.sessions.admit(ticket) {
            return self.reply(&answer, call);
        }
        let protocol = if is_native { Protocol::Native } else { Protocol::Hadoop };
        let context = Context { who: self.who(&call.caller, protocol), ticket, time_ms };
        let answer = match self.run(&context, &mut call.request, plan) {
            Ok(answer) => Ok(answer),
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Again) => return Applied::Again(call),
            Err(Stop::Wait(file)) => return self.wait(file, call),
        };
        let applied = self.reply(&answer, call);
        if is_native {
            self.stored.sessions.remember(ticket, answer);
        }
        applied
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        ensure!(
            !self.stored.is_in_safe_mode,
            SafeMode,
            "the NameNode is in safe mode, until `hdfs dfsadmin -safemode leave` ends it"
        );
        Ok(())
    }

    /// A call that fails changes nothing, except that it may have revoked an expired lease.
    fn run(
        &mut self,
        context: &Context,
        request: &mut Request,
        plan: Plan,
    ) -> Result<Answer, Stop> {
        use Request::{EditAllowList, EndSession, Hadoop, Release, SetDuty};
        if !matches!(
            request,
            Hadoop(_) | Release(_) | EndSession(_) | SetDuty(_) | EditAllowList(_)
        ) {
            self.check_writable()?;
        }
        match request {
            Request::Hadoop(call) => return self.run_hadoop(context, call, plan),
            Request::Mkdir(call) => self.mkdir(context, call)?,
            Request::Rename(call) => self.rename(context, &(&*call).into())?,
            Request::Delete(call) => self.delete(context, call)?,
            Request::SetAttributes(call) => self.set_attributes(context, call)?,
            Request::SetPolicy(call) => self.set_policy(context, call)?,
            Request::Concat(call) => self.concat(context, call)?,
            Request::Truncate(call) => return self.truncate(context, call, plan),
            Request::RecoverLease(call) => return Ok(self.recover_lease(context, call)?),
            Request::Create(call) => return self.create(context, call, plan),
            Request::Append(call) => return self.append(context, call, plan),
            Request::AddBlock(call) => return Ok(self.add_block(context, call, plan)?),
            Request::AbandonBlock(call) => {
                self.abandon_block(self.held(context, call.handle)?, call.block)?;
            }
            Request::ReserveStamp(call) => {
                return Ok(self.reserve_stamp(self.held(context, call.handle)?, call.block)?);
            }
            Request::UpdateBlock(call) => self.update_block(context, call)?,
            Request::Complete(call) => self.complete(context, call)?,
            Request::Release(call) => self.release(context, call),
            Request::EditCache(call) => {
                return Ok(self.edit_cache(context, &call.0, plan.pool_bytes)?);
            }
            Request::SetDuty(call) => self.set_duty(context.who.caller, call)?,
            Request::EditAllowList(call) => {
                self.edit_allow_list(context.who.caller, call, &plan)?
            }
            Request::ReleaseKept(_) => self.release_kept(context.who.caller)?,
            Request::EndSession(_) => {
                self.stored.sessions.settle_before(context.ticket);
                self.revoke_all(context.ticket.session, context.time_ms);
            }
        }
        Ok(Answer::Done)
    }

    fn reply(&mut self, answer: &Result<Answer>, call: Call) -> Applied {
        let reply = match answer {
            Err(error) => Err(error.clone()),
            Ok(Answer::Closing(handle)) if self.leased(handle.file, handle.lease).is_some() => {
                return self.wait(handle.file, call);
            }
            Ok(Answer::Done | Answer::Closing(_)) => Ok(Reply::Done),
            Ok(Answer::Declined) => Ok(Reply::Declined),
            Ok(Answer::Started(started)) => {
                let block =
                    started.1.as_ref().map(|placed| self.addressed(placed, &call)).transpose();
                let status = started.0.clone();
                block.map(|block| Reply::Started(Box::new(Started { status, block })))
            }
            Ok(Answer::Number(number)) => Ok(Reply::Number(*number)),
            Ok(Answer::Stamp(stamp)) => Ok(Reply::Stamp(*stamp)),
            Ok(Answer::Block(placed)) => self.addressed(placed, &call).map(Reply::Block),
            Ok(Answer::Opened { handle, len, block_size, block }) => {
                let (handle, len, block_size) = (*handle, *len, *block_size);
                let lease_ms = self.settings.soft_limit_ms;
                let block = block.as_ref().map(|placed| self.addressed(placed, &call)).transpose();
                block
                    .map(|block| Reply::Opened(Opened { handle, len, block_size, block, lease_ms }))
            }
        };
        Applied::Reply(reply)
    }

    /// A new leader may get a retry before it knows the chain. The answer is kept, so the caller
    /// can ask again, which is better than writing to a part of the chain.
    fn addressed(&self, placed: &Placed, call: &Call) -> Result<LocatedBlock> {
        let Placed { id, stamp, offset, len, ref chain } = *placed;
        let nodes: Vec<_> = chain.iter().filter_map(|&node| self.nodes.address(node)).collect();
        // Hadoop's writers would not say that they have left a node out.
        let needs_all = self.is_warming_up() || matches!(call.request, Request::Hadoop(_));
        let needed = if needs_all { chain.len() } else { 1 };
        ensure!(
            nodes.len() >= needed || self.leader.is_none(),
            Unavailable,
            "the DataNodes of block {id} have not registered yet"
        );
        let mut classes: Vec<_> = nodes.iter().map(|node| self.class_on(id, node.id)).collect();
        let policy = self.stored.blocks.table.get(&id).and_then(|block| block.policy());
        if let Some(first) = classes.first_mut()
            && (policy, len) == (Some(Policy::LazyPersist), 0)
        {
            *first = Class::Memory;
        }
        Ok(LocatedBlock { id, stamp, offset, len, nodes, classes, cached: Vec::new() })
    }

    fn wait(&mut self, file: InodeId, call: Call) -> Applied {
        self.hurry_recovery(file);
        Applied::Wait { file, call }
    }

    fn found(&mut self, superuser: &str, time_ms: u64) {
        if !std::mem::replace(&mut self.stored.is_founded, true) {
            self.stored.superuser = superuser.into();
            let edit = Edit { owner: Some(superuser), ..Edit::default() };
            self.stored.namespace.change(ROOT, Change::Describe(edit));
            self.touch(ROOT, time_ms);
        }
    }

    fn expire(&mut self, id: SessionId, calls: u64, forget: bool, time_ms: u64) {
        if self.stored.sessions.all.get(&id).is_some_and(|session| session.calls == calls) {
            self.revoke_all(id, time_ms);
            if forget {
                self.stored.sessions.remove(id);
            }
        }
    }
}
