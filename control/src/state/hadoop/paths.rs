//! The paths of Hadoop's clients, and those under `/.reserved`.

use std::borrow::Cow;

use ringfs_core::limits::{MAX_PATH_BYTES, MAX_PATH_DEPTH};
use ringfs_core::{InodeId, Result, ensure, error, path};
use ringfs_rpc::name::Target;
use smallvec::{SmallVec, smallvec};

use super::Request;
use crate::state::namespace::Namespace;

/// HDFS looks up a path that it would not make, and finds nothing.
const MAX_LOOKUP_BYTES: usize = 8 * MAX_PATH_BYTES;

/// What follows `prefix`, if the path is that or below it.
fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn is_reserved(path: &str) -> bool {
    below(path, "/.reserved").is_some()
}

/// The path itself, for one that asks for bytes as they are stored.
pub fn raw(path: &str) -> Option<&str> {
    below(path, "/.reserved/raw").map(|rest| if rest.is_empty() { "/" } else { rest })
}

/// The id and the rest of a path that starts at an inode.
fn by_inode(path: &str) -> Option<(&str, &str)> {
    let rest = path.strip_prefix("/.reserved/.inodes/").filter(|rest| !rest.is_empty())?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

pub fn check_size(path: &str) -> Result<()> {
    ensure!(path.len() <= MAX_LOOKUP_BYTES, InvalidPath, "the path has {} bytes", path.len());
    Ok(())
}

/// The limits of a path that the call may make. That of a name is checked when it is made.
pub fn check_new_size(path: &str) -> Result<()> {
    ensure!(
        path.len() <= MAX_PATH_BYTES && path::names(path).count() <= MAX_PATH_DEPTH,
        Refused,
        "the path is past the limit of {MAX_PATH_BYTES} bytes or {MAX_PATH_DEPTH} levels"
    );
    Ok(())
}

pub fn check(path: &str) -> Result<()> {
    check_size(path)?;
    ensure!(path.starts_with('/'), InvalidPath, "{path:?} is not absolute; start it with /");
    Ok(())
}

/// Checks the form of a path that the call may make.
pub fn check_new(path: &str) -> Result<()> {
    check(path)?;
    ensure!(
        !path.contains([':', '\0'])
            && !path.contains("//")
            && !path::names(path).any(|name| matches!(name, "." | "..")),
        InvalidPath,
        "{path:?} has a colon, a NUL, an empty name, \".\" or \"..\""
    );
    Ok(())
}

impl Namespace {
    /// The ordinary path for which a reserved one stands.
    pub(super) fn plain_path<'a>(&self, path: &'a str) -> Result<Cow<'a, str>> {
        let Some((id, rest)) = by_inode(path) else { return Ok(raw(path).unwrap_or(path).into()) };
        let slot = id.parse().ok().and_then(|id| self.find(InodeId(id)).ok());
        let slot = slot.ok_or_else(|| error!(NotFound, "{path}: no inode has this id"))?;
        Ok(Cow::Owned(match rest {
            "" => self.path(slot),
            ".." => self.path(self.lineage(slot).nth(1).unwrap_or(slot)),
            _ => path::join(&self.path(slot), rest),
        }))
    }
}

impl Request {
    pub(super) fn paths_mut(&mut self) -> SmallVec<[&mut String; 2]> {
        match self {
            Self::Mkdir(call) => smallvec![&mut call.path],
            Self::Move { from, to } | Self::Rename { from, to, .. } => smallvec![from, to],
            Self::Delete(call) => smallvec![&mut call.path],
            Self::SetAttributes(call) => smallvec![&mut call.path],
            Self::SetPolicy(call) => smallvec![&mut call.path],
            Self::SetReplication { path, .. } | Self::Append { path, .. } => smallvec![path],
            Self::Concat(call) => call.sources.iter_mut().chain([&mut call.target]).collect(),
            Self::Truncate(call) => smallvec![&mut call.path],
            Self::RecoverLease(call) => smallvec![&mut call.path],
            Self::Create(call) => smallvec![&mut call.path],
            Self::AddBlock { file, .. }
            | Self::AbandonBlock { file, .. }
            | Self::Sync { file, .. }
            | Self::Complete { file, .. } => match file {
                Target::Path(path) => smallvec![path],
                Target::Id(_) => SmallVec::new(),
            },
            Self::Cache(_) => SmallVec::new(),
            Self::ReserveStamp { .. } | Self::UpdatePipeline { .. } | Self::SetSafeMode(_) => {
                SmallVec::new()
            }
        }
    }
}
