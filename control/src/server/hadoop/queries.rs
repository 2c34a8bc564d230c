//! The calls that need no entry in the log.

use std::net::IpAddr;

use ringfs_hadoop::namenode::Query;
use ringfs_hadoop::namenode::cache::{self, ListCacheDirectivesResponse, ListCachePoolsResponse};
use ringfs_hadoop::namenode::responses::*;
use ringfs_rpc::cache::ListPools;

use super::Outcome;
use super::route::Out;
use crate::groups::Groups;
use crate::state::hadoop::{self, View};
use crate::state::{Caller, Now, State};

/// The permissions that a call needs.
pub const READ: u8 = 4;
const WRITE: u8 = 2;
pub const REACH: u8 = 0;

/// Which members can answer a query.
#[derive(Clone, Copy)]
pub enum Answerer {
    Any,
    /// It needs or changes what is not in the log: leases' ages, or the state of repair.
    Leader,
}

impl Answerer {
    pub fn of(query: &Query) -> Self {
        use Query::*;
        match query {
            Renew(_) | BadBlocks(_) | Spare(_) | Stats(_) | BlockStats(_) | Nodes(_) | Disks(_)
            | Corrupt(_) | Directives(_) | Pools(_) | RefreshGroups(_) => Self::Leader,
            _ => Self::Any,
        }
    }
}

/// One query of one client.
pub struct Asking<'a> {
    pub state: &'a mut State,
    pub groups: &'a Groups,
    pub caller: &'a Caller,
    pub host: IpAddr,
    pub now: Now,
    pub pool: &'a str,
    pub out: Out<'a>,
}

impl Asking<'_> {
    pub fn view(&self) -> View<'_> {
        self.state.hadoop(self.caller, Some(self.host), self.now)
    }

    pub fn answer(&mut self, query: &Query) -> Outcome {
        let out = self.out;
        match query {
            Query::FileInfo(path) | Query::LinkInfo(path) => {
                out.send(&self.status(&path.subject, false)?);
            }
            Query::LocatedFileInfo(it) => out.send(&self.status(it.src(), true)?),
            Query::Blocks(it) => out.send(&self.block_locations(it)?),
            Query::Listing(it) => out.send(&self.listing(it)?),
            Query::Listings(it) => out.send(&self.listings(it)?),
            Query::Summary(path) => {
                let summary = self.summary(&path.subject)?;
                out.send(&GetContentSummaryResponse { summary });
            }
            Query::QuotaUsage(path) => {
                let usage = self.summary(&path.subject)?.into();
                out.send(&GetQuotaUsageResponse { usage });
            }
            Query::BlockSize(path) => {
                let subject = self.view().preferred_block_size(&path.subject)?;
                out.send(&NumberResponse { subject });
            }
            Query::IsClosed(path) => out.flag(self.view().is_file_closed(&path.subject)?),
            Query::Access(it) => self.admit(&it.path, it.mode as u8 & 0o7)?,
            Query::Policy(path) => out.send(&self.policy(&path.subject)?),
            // Blocks move by themselves.
            Query::Satisfy(path) => self.admit(&path.subject, WRITE)?,
            Query::OpenFiles(it) => out.send(&self.open_files(it)?),
            Query::Renew(it) => {
                self.state.renew(hadoop::session(&it.client_name), self.now);
                out.empty();
            }
            Query::BadBlocks(it) => self.report_bad_blocks(it)?,
            Query::Spare(it) => out.send(&self.additional_nodes(it)?),
            Query::Sync(_) => out.empty(),
            Query::Defaults(_) => out.send(&self.defaults()),
            Query::Stats(_) => out.send(&self.stats()),
            Query::BlockStats(_) => out.send(&self.block_stats()),
            Query::Nodes(which) => {
                let di = self.nodes(which.subject)?.map(|node| node.datanode_info).collect();
                out.send(&GetDatanodeReportResponse { di });
            }
            Query::Disks(which) => {
                let datanode_storage_reports = self.nodes(which.subject)?.collect();
                out.send(&GetDatanodeStorageReportResponse { datanode_storage_reports });
            }
            Query::Corrupt(it) => out.send(&self.corrupt_files(it)?),
            // The adapter answers, when it has written the checkpoint.
            Query::Save(_) => self.state.check_superuser(self.caller)?,
            Query::Directives(it) => {
                let page = self.state.list_directives(self.caller, &it.call()?, self.now);
                out.send(&ListCacheDirectivesResponse::from(page.map_err(cache::refusal)?));
            }
            Query::Pools(it) => {
                let call = ListPools { after: it.subject.clone() };
                out.send(&ListCachePoolsResponse::from(self.state.list_pools(self.caller, &call)));
            }
            Query::Version(_) => out.send(&self.version()),
            Query::Groups(_) => {
                let groups = self.caller.groups().map(String::from).collect();
                out.send(&GetGroupsForUserResponse { groups });
            }
            Query::RefreshGroups(_) => {
                self.refresh_groups()?;
                out.empty();
            }
        }
        Ok(())
    }

    pub fn refresh_groups(&self) -> Outcome {
        self.state.check_superuser(self.caller)?;
        self.groups.forget();
        Ok(())
    }

    pub fn safe_mode(&self) -> Outcome {
        self.out.flag(self.state.is_in_safe_mode());
        Ok(())
    }

    /// Gives an empty answer if the caller has these permissions on `path`.
    pub fn admit(&self, path: &str, bits: u8) -> Outcome {
        self.view().check_access(path, bits)?;
        self.out.empty();
        Ok(())
    }
}
