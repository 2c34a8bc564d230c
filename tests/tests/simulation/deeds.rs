//! What a call means to the oracle, whichever protocol it came by.

use ringfs_control::state::{Call, Reply, Request, hadoop};
use ringfs_core::SessionId;
use ringfs_rpc::name::{Handle, Target};

#[derive(Clone, Copy)]
pub enum Deed<'a> {
    Create(&'a str),
    Append,
    Delete(&'a str),
    Rename(&'a str, &'a str),
    Truncate(&'a str, u64),
    /// The target, and its one source.
    Concat(&'a str, &'a str),
    /// Only the holder of the lease may do it.
    Write(Handle),
    Other,
}

/// Hadoop's writers have no lease number. Here each opens one file once, so its session will do.
pub fn hadoop_handle(file: ringfs_core::InodeId, session: SessionId) -> Handle {
    Handle { file, lease: session.0 }
}

impl<'a> Deed<'a> {
    pub fn of(call: &'a Call) -> Self {
        match &call.request {
            Request::Create(call) => Self::Create(&call.path),
            Request::Append(_) => Self::Append,
            Request::Delete(call) => Self::Delete(&call.path),
            Request::Rename(call) => Self::Rename(&call.from, &call.to),
            Request::Truncate(call) => Self::Truncate(&call.path, call.len),
            Request::Concat(call) => Self::Concat(&call.target, &call.sources[0]),
            Request::AddBlock(call) => Self::Write(call.handle),
            Request::AbandonBlock(call) => Self::Write(call.handle),
            Request::ReserveStamp(call) => Self::Write(call.handle),
            Request::UpdateBlock(call) => Self::Write(call.handle),
            Request::Complete(call) => Self::Write(call.handle),
            Request::Hadoop(inner) => Self::of_hadoop(&inner.request, call.ticket.session),
            _ => Self::Other,
        }
    }

    fn of_hadoop(request: &'a hadoop::Request, session: SessionId) -> Self {
        use hadoop::Request::*;
        match request {
            Create(call) => Self::Create(&call.path),
            Append { .. } => Self::Append,
            Delete(call) => Self::Delete(&call.path),
            Move { from, to } | Rename { from, to, .. } => Self::Rename(from, to),
            Truncate(call) => Self::Truncate(&call.path, call.len),
            Concat(call) => Self::Concat(&call.target, &call.sources[0]),
            AddBlock { file: Target::Id(file), .. } | Sync { file: Target::Id(file), .. } => {
                Self::Write(hadoop_handle(*file, session))
            }
            _ => Self::Other,
        }
    }
}

/// Whether a copy of the call must get the first answer again, and change nothing. Those of Hadoop's
/// that name a block run again.
pub fn is_remembered(call: &Call) -> bool {
    use hadoop::Request::{AbandonBlock, AddBlock, Complete, ReserveStamp, UpdatePipeline};
    let Request::Hadoop(call) = &call.request else { return true };
    !matches!(
        call.request,
        AddBlock { .. }
            | AbandonBlock { .. }
            | ReserveStamp { .. }
            | UpdatePipeline { .. }
            | Complete { .. }
    )
}

/// The same for all copies of a call.
pub fn identity(call: &Call) -> (SessionId, u64) {
    let sequence = match &call.request {
        Request::Hadoop(call) => call.retry.expect("every call has an id").call as u64,
        _ => call.ticket.sequence,
    };
    (call.ticket.session, sequence)
}

/// The handle and the length of the file that a reply opens.
pub fn opening(call: &Call, reply: &Reply) -> Option<(Handle, u64)> {
    match reply {
        Reply::Opened(opened) => Some((opened.handle, opened.len)),
        Reply::Started(started) => {
            let file = started.status.attributes;
            Some((hadoop_handle(file.id, call.ticket.session), file.len))
        }
        _ => None,
    }
}
