//! Mutations: from Hadoop's requests to the state's, and from its replies to Hadoop's.

use std::net::IpAddr;
use std::sync::Arc;

use ringfs_core::tiers::Policy;
use ringfs_core::{ErrorKind, InodeId, NodeId, Result};
use ringfs_hadoop::common::{DatanodeId, DatanodeInfo, ExtendedBlock};
use ringfs_hadoop::namenode::cache::{self, AddCacheDirectiveResponse};
use ringfs_hadoop::namenode::requests::{self, CreateRequest};
use ringfs_hadoop::namenode::responses::{
    AppendResponse, BlockResponse, FsPermission, LocatedBlock, StatusResponse,
};
use ringfs_hadoop::namenode::{Change, policies};
use ringfs_hadoop::{Exception, exception};
use ringfs_rpc::cache::Edit;
use ringfs_rpc::name::{
    Changes, Concat, Delete, Mkdir, RecoverLease, SetAttributes, Target, Truncate,
};
use ringfs_rpc::policy::SetPolicy;

use super::route::{Out, Route};
use super::{Forward, Outcome, lacking, relay};
use crate::node::Node;
use crate::server::Link;
use crate::state::Reply;
use crate::state::hadoop::{Acked, Create, Request};

/// The bits above these tell a client of ACLs and the like, and are not for it to set.
const MODE_BITS: u32 = 0o1777;

/// The shape of a method's response, where the state's reply does not settle it.
pub enum Form {
    Empty,
    Flag,
    /// False while the recovery has not reached the DataNodes.
    Recovery,
    /// The flag is known beforehand.
    SafeMode(bool),
    Created,
    Appended,
    Block,
    /// This block, with the stamp of the reply.
    Stamped(ExtendedBlock),
    /// Of the calls about caching. Only the one that adds a directive has a field.
    Cache,
}

impl Form {
    fn refusal(&self, cause: ringfs_core::Error) -> Exception {
        if matches!(self, Self::Cache) { cache::refusal(cause) } else { cause.into() }
    }
}

/// What answering a mutation takes.
pub struct Pending {
    /// Of the client.
    pub host: IpAddr,
    pub(super) route: Route,
    pub(super) form: Form,
    pub(super) pool: Arc<str>,
    /// Relays the call if this member loses the lead first.
    pub(super) again: Option<(Arc<Node>, Forward)>,
}

impl Pending {
    pub fn answer(self, link: &Arc<Link>, outcome: Result<Reply>) {
        let (out, pool) = (Out { link, route: self.route }, &*self.pool);
        match (outcome, self.form) {
            (Err(cause), Form::Recovery) if cause.kind == ErrorKind::NoReplicas => out.flag(false),
            (Err(cause), form) => match (form.refusal(cause), self.again) {
                (refusal, Some((node, call))) if refusal.is_temporary() => {
                    relay::start(node, call, link);
                }
                (refusal, _) => out.fail(&refusal),
            },
            (Ok(Reply::Done | Reply::Declined), Form::Empty) => out.empty(),
            (Ok(Reply::Done), Form::Flag | Form::Recovery) => out.flag(true),
            (Ok(Reply::Declined), Form::Flag | Form::Recovery) => out.flag(false),
            (Ok(Reply::Number(0)), Form::Cache) => out.empty(),
            (Ok(Reply::Number(id)), Form::Cache) => {
                out.send(&AddCacheDirectiveResponse { id: id as i64 });
            }
            (Ok(Reply::Done), Form::SafeMode(is_on)) => out.flag(is_on),
            (Ok(Reply::Started(started)), Form::Created) => {
                out.send(&StatusResponse { fs: Some(started.status.into()) });
            }
            (Ok(Reply::Started(started)), Form::Appended) => {
                let block = started.block.map(|block| LocatedBlock::new(pool, &block));
                out.send(&AppendResponse { block, stat: Some(started.status.into()) });
            }
            (Ok(Reply::Block(block)), Form::Block) => {
                out.send(&BlockResponse { block: LocatedBlock::new(pool, &block) });
            }
            (Ok(Reply::Stamp(stamp)), Form::Stamped(block)) => {
                let block = ExtendedBlock { generation_stamp: stamp.0.into(), ..block };
                out.send(&BlockResponse { block: LocatedBlock::on(block, 0, Vec::new(), &[]) });
            }
            _ => out.fail(&Exception::new(exception::IO, "the call's id belongs to another call")),
        }
    }
}

/// Gives the client's name, the request and the form of its response. `None` is the one call that
/// changes nothing: the question whether safe mode is on.
pub fn translate(change: Change) -> Outcome<Option<(String, Request, Form)>> {
    let unnamed = |request, form| (String::new(), request, form);
    let set = |path, changes| {
        unnamed(Request::SetAttributes(SetAttributes { path, changes }), Form::Empty)
    };
    let set_policy =
        |path, policy| unnamed(Request::SetPolicy(SetPolicy { path, policy }), Form::Empty);
    let cache = |edit: Edit| unnamed(Request::Cache(edit.into()), Form::Cache);
    Ok(Some(match change {
        Change::AddPool(it) => cache(it.edit(Edit::AddPool)?),
        Change::ModifyPool(it) => cache(it.edit(Edit::ModifyPool)?),
        Change::RemovePool(it) => cache(it.removal()?),
        Change::AddDirective(it) => cache(it.add()?),
        Change::ModifyDirective(it) => cache(it.modify()?),
        Change::RemoveDirective(it) => cache(it.edit()?),
        Change::Mkdirs(it) => {
            let mkdir = Mkdir { path: it.src, mode: mode(&it.masked), parents: it.create_parent };
            unnamed(Request::Mkdir(mkdir), Form::Flag)
        }
        Change::Delete(it) => {
            unnamed(Request::Delete(Delete { path: it.src, recursive: it.recursive }), Form::Flag)
        }
        Change::Rename(it) => unnamed(Request::Move { from: it.src, to: it.dst }, Form::Flag),
        Change::Rename2(it) => {
            let (overwrite, to_trash) = (it.overwrite_dest, it.move_to_trash());
            unnamed(Request::Rename { from: it.src, to: it.dst, overwrite, to_trash }, Form::Empty)
        }
        Change::SetPermission(it) => {
            set(it.src, Changes { mode: Some(mode(&it.permission)), ..Changes::default() })
        }
        Change::SetOwner(it) => {
            let [owner, group] =
                [it.username, it.groupname].map(|name| name.filter(|name| !name.is_empty()));
            set(it.src, Changes { owner, group, ..Changes::default() })
        }
        Change::SetTimes(it) => {
            let [modified_ms, accessed_ms] = [it.mtime, it.atime].map(non_negative);
            set(it.src, Changes { modified_ms, accessed_ms, ..Changes::default() })
        }
        Change::SetReplication(it) => {
            let request = Request::SetReplication { path: it.src, replication: it.replication };
            unnamed(request, Form::Flag)
        }
        Change::SetPolicy(it) => set_policy(it.src, Some(policies::parse(&it.policy_name)?)),
        Change::UnsetPolicy(it) => set_policy(it.subject, None),
        Change::Concat(it) if it.srcs.is_empty() => {
            return Err(Exception::new(exception::ILLEGAL_ARGUMENT, "concat needs a source"));
        }
        Change::Concat(it) => {
            unnamed(Request::Concat(Concat { target: it.trg, sources: it.srcs }), Form::Empty)
        }
        Change::SafeMode(action) => {
            let is_on = match action.subject {
                requests::SAFE_MODE_ENTER => true,
                requests::SAFE_MODE_LEAVE | requests::SAFE_MODE_FORCE_EXIT => false,
                _ => return Ok(None),
            };
            unnamed(Request::SetSafeMode(is_on), Form::SafeMode(is_on))
        }
        Change::Truncate(it) => {
            let negative =
                || Exception::new(exception::HADOOP_ILLEGAL_ARGUMENT, "the new length is negative");
            let len = non_negative(it.new_length).ok_or_else(negative)?;
            (it.client_name, Request::Truncate(Truncate { path: it.src, len }), Form::Recovery)
        }
        Change::RecoverLease(it) => {
            (it.client_name, Request::RecoverLease(RecoverLease { path: it.src }), Form::Recovery)
        }
        Change::Create(it) => create(it)?,
        Change::Append(it) => {
            let new_block = it.flag() & requests::NEW_BLOCK != 0;
            (it.client_name, Request::Append { path: it.src, new_block }, Form::Appended)
        }
        Change::AddBlock(it) => {
            let (file, exclude) = (target(it.src, it.file_id), known_nodes(&it.exclude_nodes));
            let previous = it.previous.as_ref().map(acked).transpose()?;
            (it.client_name, Request::AddBlock { file, previous, exclude }, Form::Block)
        }
        Change::AbandonBlock(it) => {
            let (file, block) = (target(it.src, it.file_id), it.b.id()?);
            (it.holder, Request::AbandonBlock { file, block }, Form::Empty)
        }
        Change::Fsync(it) => {
            let len = it.last_block_length().try_into().unwrap_or(0);
            (it.client, Request::Sync { file: target(it.src, it.file_id), len }, Form::Empty)
        }
        Change::NewStamp(it) => {
            let request = Request::ReserveStamp { block: it.block.id()? };
            (it.client_name, request, Form::Stamped(it.block))
        }
        Change::UpdatePipeline(it) => {
            let nodes = it.new_nodes.iter().map(DatanodeId::node).collect::<Result<_>>()?;
            let request = Request::UpdatePipeline { block: acked(&it.new_block)?, nodes };
            (it.client_name, request, Form::Empty)
        }
        Change::Complete(it) => {
            let (file, last) = (target(it.src, it.file_id), it.last.as_ref().map(acked));
            (it.client_name, Request::Complete { file, last: last.transpose()? }, Form::Flag)
        }
    }))
}

fn create(it: CreateRequest) -> Outcome<(String, Request, Form)> {
    if !matches!(it.ec_policy_name(), "" | lacking::REPLICATION_POLICY) {
        return Err(Exception::unbuilt("erasure coding"));
    }
    let named = Some(it.storage_policy()).filter(|name| !name.is_empty());
    let named = named.map(policies::parse).transpose()?;
    let is_lazy = it.create_flag & requests::LAZY_PERSIST != 0;
    let create = Create {
        path: it.src,
        mode: mode(&it.masked),
        replication: it.replication,
        block_size: it.block_size,
        create: it.create_flag & requests::CREATE != 0,
        overwrite: it.create_flag & requests::OVERWRITE != 0,
        parents: it.create_parent,
        policy: if is_lazy { Some(Policy::LazyPersist) } else { named },
    };
    Ok((it.client_name, Request::Create(create), Form::Created))
}

fn mode(permission: &FsPermission) -> u16 {
    (permission.perm & MODE_BITS) as u16
}

/// Java's numbers are signed, whatever the message says.
pub fn non_negative(number: u64) -> Option<u64> {
    i64::try_from(number).is_ok().then_some(number)
}

pub fn target(path: String, file_id: Option<u64>) -> Target {
    file_id.filter(|id| *id != 0).map_or(Target::Path(path), |id| Target::Id(InodeId(id)))
}

/// A node that cannot be ours need not be avoided.
pub fn known_nodes(nodes: &[DatanodeInfo]) -> Vec<NodeId> {
    nodes.iter().filter_map(|node| node.id.node().ok()).collect()
}

fn acked(block: &ExtendedBlock) -> Result<Acked> {
    Ok(Acked { block: block.id()?, stamp: block.stamp()?, len: block.num_bytes() })
}
