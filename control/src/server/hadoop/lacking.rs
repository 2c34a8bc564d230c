//! The true answers about features that ringfs lacks: no ACL entries, no zones.

use ringfs_core::ErrorKind;
use ringfs_hadoop::namenode::responses::*;
use ringfs_hadoop::namenode::{Fixed, Lacking, policies, requests};
use ringfs_hadoop::{Exception, exception};

use super::Outcome;
use super::queries::{Asking, REACH, READ};
use super::route::Out;

/// The erasure coding policy that asks for none.
pub const REPLICATION_POLICY: &str = "replication";

impl Asking<'_> {
    pub fn lacking(&self, query: &Lacking) -> Outcome {
        let (out, check) = (self.out, |path, bits| self.view().check_access(path, bits));
        match query {
            Lacking::Acl(path) => out.send(&self.acl(&path.subject)?),
            Lacking::XAttrNames(path) | Lacking::Coding(path) => self.admit(&path.subject, READ)?,
            Lacking::XAttrs(it) => {
                check(&it.src, READ)?;
                if let Some(wanted) = it.x_attrs.first() {
                    let message = format!("{} has no attribute {:.255}", it.src, wanted.name);
                    return Err(Exception::new(exception::XATTR_NOT_FOUND, message));
                }
                out.empty();
            }
            Lacking::Zone(path) => {
                self.check_if_present(&path.subject)?;
                out.empty();
            }
            Lacking::Root(it) => {
                self.check_if_present(it.filename())?;
                out.send(&GetEnclosingRootResponse { enclosing_root_path: Some("/".into()) });
            }
            Lacking::LinkTarget(path) => {
                check(&path.subject, REACH)?;
                let message = format!("{} is not a symbolic link", path.subject);
                return Err(Exception::new(exception::IO, message));
            }
            Lacking::Snapshots(path) => {
                check(&path.subject, READ)?;
                let message = format!("{} is not a snapshottable directory", path.subject);
                return Err(Exception::new(exception::SNAPSHOT, message));
            }
        }
        Ok(())
    }

    fn check_if_present(&self, path: &str) -> Outcome {
        match self.view().check_access(path, READ) {
            Err(cause) if cause.kind != ErrorKind::NotFound => Err(cause.into()),
            _ => Ok(()),
        }
    }

    fn acl(&self, path: &str) -> Outcome<GetAclStatusResponse> {
        self.view().check_access(path, REACH)?;
        let HdfsFileStatus { owner, group, permission, .. } =
            self.status(path, false)?.fs.unwrap_or_default();
        let sticky = permission.perm & 0o1000 != 0;
        let result = AclStatus { owner, group, sticky, permission: Some(permission) };
        Ok(GetAclStatusResponse { result })
    }
}

/// Every member answers these by itself.
pub fn fixed(call: &Fixed, out: Out) -> Outcome {
    match call {
        Fixed::RollingUpgrade(action) if action.subject != requests::UPGRADE_QUERY => {
            return Err(Exception::unbuilt("HDFS's rolling upgrades"));
        }
        Fixed::Token(_)
        | Fixed::Key(_)
        | Fixed::Codings(_)
        | Fixed::Codecs(_)
        | Fixed::Snapshottable(_)
        | Fixed::SlowNodes(_)
        | Fixed::RollingUpgrade(_) => out.empty(),
        Fixed::Zones(_) | Fixed::Reencryptions(_) => {
            out.send(&EmptyPageResponse { has_more: false });
        }
        Fixed::Policies(_) => out.send(&policies::all()),
        Fixed::CodedStats(_) => out.send(&GetFsEcBlockGroupStatsResponse::default()),
        Fixed::Upgrade(_) => out.flag(true),
    }
    Ok(())
}
