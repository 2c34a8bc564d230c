//! The leader's first step of a mutation: checks its arguments, and fixes all that `apply` could
//! not work out alike on every member.

use std::net::IpAddr;

use ringfs_core::config::{check_block_size, check_label, check_replication};
use ringfs_core::limits::{MAX_CONCAT_SOURCES, MAX_REPLICATION};
use ringfs_core::{BlockId, NodeId, Result, ensure, path};
use ringfs_rpc::name::{Changes, Concat, Start, Ticket, Written};

use super::blocks::Health;
use super::cache::check_edit;
use super::command::{Op, Plan};
use super::nodes::MAX_NODES;
use super::placement::{self, Wanted};
use super::roster::check_allow_list;
use super::sessions::MAX_UNSETTLED;
use super::{Call, Command, Now, Prepared, Request, State};

/// The permission bits and the sticky bit.
const MAX_MODE: u16 = 0o1777;

impl State {
    /// As [`State::prepare_from`], for a caller whose address is not known.
    pub fn prepare(&mut self, call: Call, now: Now) -> Result<Prepared> {
        self.prepare_from(None, call, now)
    }

    /// On the leader. An error is the answer. Earlier commands need not be applied yet. A new
    /// block prefers the DataNodes that advertise the address `client`.
    pub fn prepare_from(
        &mut self,
        client: Option<IpAddr>,
        mut call: Call,
        now: Now,
    ) -> Result<Prepared> {
        self.check_leads()?;
        // Only arguments are refused here. Whatever depends on the namespace is refused by
        // `apply`, which knows whether the call is a retry.
        check(&call)?;
        self.wake(now);
        self.hear(call.ticket.session);
        match &mut call.request {
            Request::Create(create) => {
                create.replication.get_or_insert(self.settings.replication);
                create.block_size.get_or_insert(self.settings.block_size);
            }
            Request::SetDuty(set) => self.check_duty(&call.caller, set)?,
            Request::EditAllowList(edit) => self.check_exclusions(&call.caller, edit)?,
            _ => {}
        }
        let client = client.map(|ip| ip.to_canonical());
        let plan = match &mut call.request {
            Request::Hadoop(call) => self.plan_hadoop(call, client)?,
            request => self.plan(request, client),
        };
        let Some(mut plan) = plan else { return Ok(Prepared::Later(call)) };
        if let Some((block, _)) =
            plan.block.filter(|_| !plan.nodes.is_empty() && !self.is_short(&plan))
        {
            self.expect_reopening(block);
        }
        plan.founder = (!self.stored.is_founded).then(|| self.stored.superuser.clone());
        Ok(Prepared::Command(Command { time_ms: now.wall_ms, op: Op::Call { call, plan } }))
    }

    /// Gives `None` if the plan would be better once more DataNodes have registered.
    fn plan(&mut self, request: &Request, writer: Option<IpAddr>) -> Option<Plan> {
        let slot = |state: &Self, path| state.stored.namespace.walk(path).inode();
        match request {
            Request::Create(create) => {
                let mut plan = Plan::default();
                if create.start == Start::WithBlock {
                    let (replication, block_size) = create.replication.zip(create.block_size)?;
                    let policy = self.stored.namespace.policy_at(&create.path);
                    plan = self.place(&Wanted {
                        replication,
                        block_size,
                        policy,
                        writer,
                        exclude: &[],
                    })?;
                }
                if create.overwrite {
                    plan.expired_lease = self.expired_lease(slot(self, &create.path));
                }
                Some(plan)
            }
            Request::EditCache(call) => self.plan_cache(&call.0),
            Request::EditAllowList(_) => {
                Some(Plan { allow_list: self.allow_list_sum(), ..Plan::default() })
            }
            Request::AddBlock(add) => {
                self.plan_block(self.stored.namespace.slot(add.handle.file), writer, &add.exclude)
            }
            Request::Append(_) | Request::Truncate(_) | Request::RecoverLease(_)
                if self.is_warming_up() =>
            {
                None
            }
            Request::Append(append) => {
                let mut plan = self.plan_reopening(slot(self, &append.path), None);
                // The new bytes rather get a full chain. Hadoop's clients expect HDFS's blocks.
                if self.is_short(&plan) {
                    plan.nodes.clear();
                }
                Some(plan)
            }
            Request::Truncate(cut) => {
                Some(self.plan_reopening(slot(self, &cut.path), Some(cut.len)))
            }
            _ => Some(Plan::default()),
        }
    }

    /// Places the next block of a file.
    pub(super) fn plan_block(
        &mut self,
        slot: Option<u32>,
        writer: Option<IpAddr>,
        exclude: &[NodeId],
    ) -> Option<Plan> {
        let Some(slot) = slot else { return Some(Plan::default()) };
        let profile = self.stored.namespace.profile(slot);
        let (replication, block_size) = (profile.replication, profile.block_size);
        let policy = self.stored.namespace.policy(slot);
        self.place(&Wanted { replication, block_size, policy, writer, exclude })
    }

    fn place(&mut self, wanted: &Wanted) -> Option<Plan> {
        let now_ms = self.now.steady_ms;
        let chain = placement::place(&mut self.nodes, wanted, now_ms, &mut self.rng);
        let (nodes, classes): (Vec<_>, _) = chain.into_iter().unzip();
        if nodes.len() < wanted.replication.into() && self.is_warming_up() {
            return None;
        }
        let disks_full = nodes.is_empty() && placement::any_full(&self.nodes, now_ms);
        Some(Plan { nodes, classes, disks_full, ..Plan::default() })
    }

    /// Plans to cut the block at `cut`, or else to append to the last one. The plan has no nodes
    /// if that must not be done.
    pub(super) fn plan_reopening(&self, slot: Option<u32>, cut: Option<u64>) -> Plan {
        let (namespace, blocks) = (&self.stored.namespace, &self.stored.blocks);
        let mut plan = Plan { expired_lease: self.expired_lease(slot), ..Plan::default() };
        if let Some(slot) = slot
            && let Some(extent) = namespace.extent_at(slot, cut.unwrap_or(u64::MAX))
            && let block = blocks.get(extent.block)
            && block.health() != Health::Open
        {
            plan.block = Some((extent.block, block.stamp));
            let mut hints = blocks.hints(extent.block, block);
            hints.retain(|hint| !self.is_being_discarded(extent.block, hint.node()));
            let mut are_good = hints.iter().map(|hint| {
                let node = &self.nodes[hint.node()];
                node.is_live(self.now.steady_ms)
                    && (node.is_on_duty || cut.is_some())
                    && !blocks.is_corrupt(extent.block, hint.node())
            });
            // A replica that misses an append is lost, so the new bytes rather get a new block.
            if if cut.is_some() { are_good.any(|is| is) } else { are_good.all(|is| is) } {
                plan.nodes = hints.iter().map(|hint| self.nodes[hint.node()].known.id).collect();
            }
        }
        plan
    }

    /// Whether the block that a plan reopens has fewer replicas than it could have.
    fn is_short(&self, plan: &Plan) -> bool {
        let wanted = plan.block.map_or(0, |(id, _)| self.stored.blocks.get(id).replication());
        plan.nodes.len() < self.nodes.serving.min(wanted.into())
    }

    pub(super) fn expired_lease(&self, slot: Option<u32>) -> Option<u64> {
        let lease = self.stored.leases.get(slot?)?;
        (self.silent_ms(lease.holder?) >= self.settings.soft_limit_ms).then_some(lease.id)
    }
}

fn check(call: &Call) -> Result<()> {
    check_label("user name", call.caller.user())?;
    let Ticket { sequence, settled, .. } = call.ticket;
    ensure!(settled <= sequence, InvalidArgument, "call {sequence} says that it is settled");
    ensure!(
        sequence - settled < MAX_UNSETTLED,
        Busy,
        "the session has made {MAX_UNSETTLED} calls since its oldest unanswered one, the limit"
    );
    match &call.request {
        Request::Mkdir(mkdir) => path::check(&mkdir.path).and(check_mode(mkdir.mode)),
        Request::Rename(rename) => path::check(&rename.from).and(path::check(&rename.to)),
        Request::Delete(delete) => path::check(&delete.path),
        Request::SetAttributes(set) => path::check(&set.path).and(check_changes(&set.changes)),
        Request::SetPolicy(set) => path::check(&set.path),
        Request::Concat(concat) => {
            check_sources(concat)?;
            concat.sources.iter().chain([&concat.target]).try_for_each(|path| path::check(path))
        }
        Request::Truncate(truncate) => path::check(&truncate.path),
        Request::RecoverLease(recover) => path::check(&recover.path),
        Request::Create(create) => {
            path::check(&create.path)?;
            check_mode(create.mode)?;
            create.replication.map_or(Ok(()), check_replication)?;
            create.block_size.map_or(Ok(()), check_block_size)
        }
        Request::Append(append) => path::check(&append.path),
        Request::AddBlock(add) => {
            check_exclude(&add.exclude)?;
            add.previous.as_ref().map_or(Ok(()), check_written)
        }
        Request::UpdateBlock(update) => check_written(&update.written),
        Request::Complete(complete) => complete.last.as_ref().map_or(Ok(()), check_written),
        Request::EditCache(call) => check_edit(&call.0),
        Request::EditAllowList(edit) => check_allow_list(&edit.entries),
        Request::Hadoop(_)
        | Request::SetDuty(_)
        | Request::ReleaseKept(_)
        | Request::AbandonBlock(_)
        | Request::ReserveStamp(_)
        | Request::Release(_)
        | Request::EndSession(_) => Ok(()),
    }
}

pub fn check_sources(concat: &Concat) -> Result<()> {
    let count = concat.sources.len();
    ensure!(
        (1..=MAX_CONCAT_SOURCES).contains(&count),
        InvalidArgument,
        "concat takes 1 to {MAX_CONCAT_SOURCES} sources, not {count}"
    );
    Ok(())
}

pub fn check_exclude(exclude: &[NodeId]) -> Result<()> {
    ensure!(exclude.len() <= MAX_NODES, InvalidArgument, "too many nodes are excluded");
    Ok(())
}

pub fn check_mode(mode: u16) -> Result<()> {
    ensure!(mode <= MAX_MODE, InvalidArgument, "mode {mode:o} has bits outside {MAX_MODE:o}");
    Ok(())
}

pub fn check_changes(changes: &Changes) -> Result<()> {
    changes.owner.as_deref().map_or(Ok(()), |owner| check_label("owner", owner))?;
    changes.group.as_deref().map_or(Ok(()), |group| check_label("group", group))?;
    changes.mode.map_or(Ok(()), check_mode)?;
    changes.replication.map_or(Ok(()), check_replication)
}

fn check_written(written: &Written) -> Result<()> {
    check_nodes(written.block, &written.nodes)
}

pub fn check_nodes(block: BlockId, nodes: &[NodeId]) -> Result<()> {
    let repeats = |(at, node): (usize, &NodeId)| nodes[..at].contains(node);
    ensure!(
        (1..=MAX_REPLICATION.into()).contains(&nodes.len())
            && !nodes.iter().enumerate().any(repeats),
        InvalidArgument,
        "block {block} must be on 1 to {MAX_REPLICATION} different nodes"
    );
    Ok(())
}
