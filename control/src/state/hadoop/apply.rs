//! Runs a call of Hadoop's on the shared operations.

use ringfs_core::config::{check_block_size, check_replication};
use ringfs_core::{Error, ErrorKind, Result, ensure, path};
use ringfs_rpc::name::{self, Changes, SetAttributes, Start};

use super::{Call, Create, Request, paths};
use crate::state::State;
use crate::state::apply::Stop;
use crate::state::command::Plan;
use crate::state::leases::Client;
use crate::state::namespace::ROOT;
use crate::state::ops::{Context, Renaming};
use crate::state::sessions::{Answer, Placed};

/// Below this replication, Java's writer goes on without a replacement for a failed node.
const REPLACING_REPLICATION: u8 = 3;

impl State {
    /// Runs a call, or gives the answer that it had.
    pub(in crate::state) fn run_hadoop(
        &mut self,
        context: &Context,
        call: &mut Call,
        plan: Plan,
    ) -> Result<Answer, Stop> {
        self.stored.sessions.count(context.ticket.session);
        if let Some(answer) = call.retry.and_then(|id| self.stored.retries.get(id)) {
            return Ok(answer?);
        }
        if !matches!(call.request, Request::SetSafeMode(_)) {
            self.check_writable()?;
        }
        let plain = self.without_reserved_paths(context, &mut call.request)?;
        let request = plain.as_ref().unwrap_or(&call.request);
        let answer = match self.dispatch(context, &call.client, request, plan) {
            Ok(answer) => Ok(answer),
            Err(Stop::Failed(error)) if error.kind != ErrorKind::Unavailable => Err(error),
            Err(undecided) => return Err(undecided),
        };
        if let Some(id) = call.retry.filter(|_| must_remember(request, &answer)) {
            self.stored.retries.remember(id, &answer, context.time_ms);
        }
        Ok(answer?)
    }

    fn dispatch(
        &mut self,
        context: &Context,
        client: &str,
        request: &Request,
        plan: Plan,
    ) -> Result<Answer, Stop> {
        match *request {
            Request::Mkdir(ref call) => self.mkdir(context, call)?,
            Request::Move { ref from, ref to } => return Ok(self.move_to(context, from, to)?),
            Request::Rename { ref from, ref to, overwrite, to_trash } => {
                self.rename(context, &Renaming { from, to, overwrite, to_trash })?;
            }
            Request::Delete(ref call) => {
                let nothing = [ErrorKind::NotFound, ErrorKind::Refused];
                return Ok(decline(self.delete(context, call), &nothing)?);
            }
            Request::SetAttributes(ref call) => self.set_attributes(context, call)?,
            Request::SetReplication { ref path, replication } => {
                let changes =
                    Changes { replication: Some(narrow(replication)?), ..Changes::default() };
                let set =
                    self.set_attributes(context, &SetAttributes { path: path.clone(), changes });
                return Ok(decline(set, &[ErrorKind::NotFound, ErrorKind::IsADirectory])?);
            }
            Request::SetPolicy(ref call) => self.set_policy(context, call)?,
            Request::Concat(ref call) => self.concat(context, call)?,
            Request::Truncate(ref call) => return self.truncate(context, call, plan),
            Request::RecoverLease(ref call) => return Ok(self.recover_lease(context, call)?),
            Request::Create(ref call) => return self.start_file(context, client, call, plan),
            Request::Append { ref path, new_block } => {
                let (usable, host) = (plan.usable, plan.host);
                let (slot, mut block) = self.reopen(context, path, !new_block, plan)?;
                if new_block && let Some(last) = self.stored.namespace.last_extent(slot) {
                    block = Some(self.placed(last, Vec::new()));
                }
                return Ok(self.started(slot, block, Client { name: client.into(), host }, usable));
            }
            Request::AddBlock { ref file, previous, ref exclude } => {
                let slot = self.held_by(context.who, client, file)?;
                return Ok(Answer::Block(self.next_block(slot, previous, exclude, plan)?));
            }
            Request::AbandonBlock { ref file, block } => {
                let slot = self.held_by(context.who, client, file)?;
                // It is gone if the call is a repeat.
                if self.stored.leases.open_block(slot).is_some_and(|open| open.id == block) {
                    self.abandon_block(slot, block)?;
                }
            }
            Request::Sync { ref file, len } => {
                self.note_flushed(self.held_by(context.who, client, file)?, len);
            }
            Request::ReserveStamp { block } => {
                return Ok(self.reserve_stamp(self.writing(client, block)?, block)?);
            }
            Request::UpdatePipeline { block, ref nodes } => {
                self.update_pipeline(self.writing(client, block.block)?, block, nodes)?;
            }
            Request::Complete { ref file, last } => {
                return Ok(self.complete_acked(context, client, file, last)?);
            }
            Request::Cache(ref call) => {
                return Ok(self.edit_cache(context, &call.0, plan.pool_bytes)?);
            }
            Request::SetSafeMode(is_on) => {
                self.check_superuser(context.who.caller)?;
                self.stored.is_in_safe_mode = is_on;
            }
        }
        Ok(Answer::Done)
    }

    /// A copy of a request that has reserved paths, with ordinary ones in their place.
    fn without_reserved_paths(
        &self,
        context: &Context,
        request: &mut Request,
    ) -> Result<Option<Request>> {
        if !request.paths_mut().iter().any(|path| paths::is_reserved(path)) {
            return Ok(None);
        }
        let mut plain = request.clone();
        for path in plain.paths_mut() {
            let is_raw = paths::raw(path).is_some();
            let resolved = self.stored.namespace.plain_path(path)?.into_owned();
            match request {
                Request::Concat(_) => {
                    ensure!(resolved == *path, Refused, "concat takes no reserved path: {path}");
                }
                Request::Create(_) => {
                    ensure!(!paths::is_reserved(&resolved), InvalidPath, "{path} is reserved");
                }
                Request::Delete(_) | Request::SetAttributes(_) => {
                    ensure!(resolved != "/.reserved", InvalidPath, "{path} is reserved");
                }
                _ => {}
            }
            if is_raw {
                self.check_superuser(context.who.caller)?;
            }
            *path = resolved;
        }
        Ok(Some(plain))
    }

    /// The older rename, which declines where the newer one has a reason.
    fn move_to(&mut self, context: &Context, from: &str, to: &str) -> Result<Answer> {
        let (namespace, guard) = (&self.stored.namespace, self.guard(context.who));
        let (source, target) = (guard.reach(from)?.inode(), guard.reach_new(to)?.inode());
        let inside;
        let to = if target.is_some_and(|slot| namespace.is_dir(slot)) {
            // The root has no name, and cannot move under any.
            inside = path::join(to, path::split(from).map_or("root", |(_, name)| name));
            &inside
        } else {
            to
        };
        match self.rename(context, &Renaming { from, to, overwrite: false, to_trash: false }) {
            Err(Error { kind: ErrorKind::AlreadyExists, .. })
                if source != Some(ROOT) && self.stored.namespace.walk(to).inode() == source =>
            {
                Ok(Answer::Done)
            }
            outcome => decline(
                outcome,
                &[ErrorKind::NotFound, ErrorKind::AlreadyExists, ErrorKind::Refused],
            ),
        }
    }

    fn start_file(
        &mut self,
        context: &Context,
        client: &str,
        call: &Create,
        plan: Plan,
    ) -> Result<Answer, Stop> {
        let Create { ref path, mode, block_size, overwrite, parents, policy, .. } = *call;
        let walk = self.check_create(context, path, overwrite, parents)?;
        if !call.create {
            walk.found()?;
        }
        check_block_size(block_size).map_err(refused)?;
        let (replication, block_size) = (Some(narrow(call.replication)?), Some(block_size));
        let (path, start) = (String::new(), Start::Open);
        let call = name::Create { path, mode, replication, block_size, overwrite, parents, start };
        let slot = self.make_file(context, &walk, &call, &plan)?;
        if policy.is_some() {
            self.give_policy(slot, policy);
        }
        self.stored.leases.grant(slot, context.ticket.session, None);
        Ok(self.started(slot, None, Client { name: client.into(), host: plan.host }, plan.usable))
    }

    /// Names the holder of a new lease, and describes the file to it.
    fn started(&mut self, slot: u32, block: Option<Placed>, client: Client, usable: u8) -> Answer {
        self.stored.leases.name(slot, client);
        let mut status = self.status(slot);
        let replication = &mut status.attributes.replication;
        if usable <= *replication {
            *replication = (REPLACING_REPLICATION - 1).min(*replication);
        }
        Answer::Started(Box::new((status, block)))
    }
}

/// Whether running the call again could do harm. A hedging client sends a call through every member,
/// so a copy may come after its later calls, and succeed where the first failed. Only the calls that
/// name a block tell by themselves that they are late.
fn must_remember(request: &Request, answer: &Result<Answer>) -> bool {
    use Request::{AbandonBlock, AddBlock, Complete, ReserveStamp, UpdatePipeline};
    match request {
        AddBlock { .. } | AbandonBlock { .. } | ReserveStamp { .. } | UpdatePipeline { .. } => {
            false
        }
        Complete { .. } => matches!(answer, Ok(Answer::Closing(_))),
        _ => true,
    }
}

/// Turns the given kinds of refusal into `false`.
fn decline(outcome: Result<()>, kinds: &[ErrorKind]) -> Result<Answer> {
    match outcome {
        Ok(()) => Ok(Answer::Done),
        Err(error) if kinds.contains(&error.kind) => Ok(Answer::Declined),
        Err(error) => Err(error),
    }
}

fn narrow(replication: u32) -> Result<u8> {
    let replication = replication.try_into().unwrap_or(u8::MAX);
    check_replication(replication).map_err(refused)?;
    Ok(replication)
}

fn refused(error: Error) -> Error {
    Error { kind: ErrorKind::Refused, ..error }
}
