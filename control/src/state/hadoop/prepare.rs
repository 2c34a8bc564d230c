//! Checks the arguments of a call of Hadoop's, and plans it.

use std::net::IpAddr;

use ringfs_core::limits::{MAX_BLOCK_BYTES, MAX_LABEL_BYTES, MAX_REPLICATION};
use ringfs_core::{Result, ensure};
use ringfs_rpc::name::Target;

use super::{Acked, Call, Request, paths};
use crate::state::cache::check_edit;
use crate::state::command::Plan;
use crate::state::prepare::{check_changes, check_exclude, check_mode, check_nodes, check_sources};
use crate::state::{State, placement};

/// Programs put the ids of their tasks in a client's name.
const MAX_CLIENT_BYTES: usize = 4 * MAX_LABEL_BYTES;

impl State {
    /// Gives `None` if the call must wait for DataNodes to register.
    pub(in crate::state) fn plan_hadoop(
        &mut self,
        call: &mut Call,
        host: Option<IpAddr>,
    ) -> Result<Option<Plan>> {
        check(call)?;
        let namespace = &self.stored.namespace;
        let slot = |path: &str| namespace.walk(&namespace.plain_path(path).ok()?).inode();
        let opening = |plan: Plan| {
            let usable = placement::usable(&self.nodes, self.now.steady_ms);
            Some(Plan {
                usable: usable.take(1 + usize::from(MAX_REPLICATION)).count() as u8,
                host,
                ..plan
            })
        };
        Ok(match &call.request {
            Request::Create(create) if create.overwrite => opening(Plan::default()),
            Request::Create(create) => {
                let expired_lease = self.expired_lease(slot(&create.path));
                opening(Plan { expired_lease, ..Plan::default() })
            }
            Request::Append { .. }
            | Request::Truncate(_)
            | Request::RecoverLease(_)
            | Request::UpdatePipeline { .. }
                if self.is_warming_up() =>
            {
                None
            }
            Request::Append { path, .. } => opening(self.plan_reopening(slot(path), None)),
            Request::Cache(call) => self.plan_cache(&call.0),
            Request::Truncate(cut) => Some(self.plan_reopening(slot(&cut.path), Some(cut.len))),
            Request::UpdatePipeline { nodes, .. } => {
                for &node in nodes {
                    ensure!(self.nodes.position(node).is_some(), Refused, "no DataNode is {node}");
                }
                Some(Plan::default())
            }
            Request::AddBlock { file, exclude, .. } => {
                let slot = match file {
                    Target::Path(path) => slot(path),
                    Target::Id(id) => namespace.slot(*id),
                };
                self.plan_block(slot, host, exclude)
            }
            _ => Some(Plan::default()),
        })
    }
}

fn check(Call { client, request, .. }: &mut Call) -> Result<()> {
    ensure!(
        client.len() <= MAX_CLIENT_BYTES,
        InvalidArgument,
        "the client's name has more than {MAX_CLIENT_BYTES} bytes"
    );
    match request {
        Request::Mkdir(mkdir) => paths::check_new_size(&mkdir.path).and(check_mode(mkdir.mode))?,
        Request::Move { to, .. } | Request::Rename { to, .. } => paths::check_new_size(to)?,
        Request::SetAttributes(set) => check_changes(&set.changes)?,
        Request::Cache(call) => check_edit(&call.0)?,
        Request::Concat(concat) => check_sources(concat)?,
        Request::Create(create) => {
            paths::check_new_size(&create.path).and(check_mode(create.mode))?
        }
        Request::AddBlock { previous, exclude, .. } => {
            check_exclude(exclude).and(check_len(previous.map_or(0, |block| block.len)))?;
        }
        Request::Sync { len, .. } | Request::Complete { last: Some(Acked { len, .. }), .. } => {
            check_len(*len)?;
        }
        Request::UpdatePipeline { block, nodes } => {
            check_len(block.len).and(check_nodes(block.block, nodes))?;
        }
        _ => {}
    }
    request.paths_mut().into_iter().try_for_each(|path| paths::check_size(path))
}

fn check_len(len: u64) -> Result<()> {
    ensure!(len <= MAX_BLOCK_BYTES, Refused, "a block has at most {MAX_BLOCK_BYTES} bytes");
    Ok(())
}
