//! The true answers about features that ringfs lacks: no ACL entries, no zones, one storage policy.

use ringfs_core::ErrorKind;
use ringfs_hadoop::common::STORAGE_DISK;
use ringfs_hadoop::namenode::responses::*;
use ringfs_hadoop::namenode::{Fixed, Lacking, requests};
use ringfs_hadoop::{Exception, exception};

use super::Outcome;
use super::queries::Asking;
use super::route::Out;

/// HDFS's storage policy for replicas on disks, which is how every file is stored.
pub const HOT_POLICY_ID: u32 = 7;
const HOT_POLICY: &str = "HOT";
/// The erasure coding policy that asks for none.
pub const REPLICATION_POLICY: &str = "replication";

const READ: u8 = 4;
const WRITE: u8 = 2;
const REACH: u8 = 0;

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
            Lacking::Policy(path) => {
                check(&path.subject, READ)?;
                out.send(&GetStoragePolicyResponse { storage_policy: hot_policy() });
            }
            Lacking::SetPolicy(it) => {
                check_storage_policy(&it.policy_name)?;
                self.admit(&it.src, WRITE)?;
            }
            Lacking::UnsetPolicy(path) => self.admit(&path.subject, WRITE)?,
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
        Fixed::Zones(_) | Fixed::Reencryptions(_) | Fixed::Directives(_) | Fixed::Pools(_) => {
            out.send(&EmptyPageResponse { has_more: false });
        }
        Fixed::Policies(_) => {
            out.send(&GetStoragePoliciesResponse { policies: vec![hot_policy()] })
        }
        Fixed::CodedStats(_) => out.send(&GetFsEcBlockGroupStatsResponse::default()),
        Fixed::Upgrade(_) => out.flag(true),
    }
    Ok(())
}

fn hot_policy() -> BlockStoragePolicy {
    let creation_policy = StorageTypes { storage_types: vec![STORAGE_DISK] };
    BlockStoragePolicy { policy_id: HOT_POLICY_ID, name: HOT_POLICY.into(), creation_policy }
}

pub fn check_storage_policy(name: &str) -> Outcome {
    if name.eq_ignore_ascii_case(HOT_POLICY) {
        return Ok(());
    }
    let message = format!("ringfs has no storage policy {name:.64}, but only {HOT_POLICY}");
    Err(Exception::new(exception::HADOOP_ILLEGAL_ARGUMENT, message))
}
