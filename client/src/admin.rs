//! An operator's calls. Those that change the cluster are for the superuser.

use std::io::Write;

use ringfs_core::{NodeId, Result, ensure, error};
use ringfs_rpc::inspect::{Backup, CountKept, Kept, ListOpenFiles, OpenFile, ReleaseKept};
use ringfs_rpc::members::{AddMember, Failover, RemoveMember};
use ringfs_rpc::roster::{
    Balance, BalanceProgress, Duty, EditAllowList, ListEdit, ListRoster, Roster, RosterEntry,
    SetDuty,
};

use crate::{Client, Fsck, FsckOptions};

impl Client {
    /// The duty of each DataNode, the allow-list, and the progress of repair.
    pub async fn roster(&self) -> Result<Roster> {
        self.ask(&ListRoster).await
    }

    /// The DataNode that has this id or `host:port`. Of several at one address, the live one.
    pub async fn find_node(&self, name: &str) -> Result<RosterEntry> {
        let mut nodes = self.roster().await?.nodes;
        nodes.retain(|node| node.address == name || node.id.to_string() == name);
        let rank = |node: &RosterEntry| (node.is_live, node.duty != Duty::Retire);
        let best = nodes.iter().map(rank).max();
        nodes.retain(|node| Some(rank(node)) == best);
        let ids: Vec<_> = nodes.iter().map(|node| node.id.to_string()).collect();
        ensure!(
            nodes.len() < 2,
            InvalidArgument,
            "several DataNodes have had the address {name}; give one of the ids {}",
            ids.join(", ")
        );
        nodes.pop().ok_or_else(|| {
            error!(NotFound, "no DataNode has the id or address {name}; see `ringfs admin report`")
        })
    }

    /// Gives a DataNode a duty, and returns at once. [`roster`](Self::roster) shows the progress.
    pub async fn set_duty(&self, node: NodeId, duty: Duty) -> Result<()> {
        self.shared.session.mutate(SetDuty { node, duty }).await
    }

    /// Changes which DataNodes may register, in one step. An entry is an id, an IP address or
    /// `ip:port`. An empty list allows all.
    pub async fn edit_allow_list(&self, edit: ListEdit, entries: &[impl AsRef<str>]) -> Result<()> {
        let entries = entries.iter().map(|entry| entry.as_ref().into()).collect();
        self.shared.session.mutate(EditAllowList { edit, entries }).await
    }

    /// Lets blocks move for the next 10 s, towards an even fill. Repeat it until it is done.
    pub async fn balance(&self, threshold_percent: u8) -> Result<BalanceProgress> {
        self.ask(&Balance { threshold_percent }).await
    }

    /// Hands the lead to the NameNode at `to`, or to the one that lags least, and gives the address
    /// of the new leader.
    pub async fn failover(&self, to: Option<&str>) -> Result<String> {
        // A call that names its target is safe to repeat.
        let to = match to {
            Some(to) => Some(to.into()),
            None => {
                let members = self.report().await?.namenodes.into_iter();
                let followers = members
                    .filter(|member| !member.is_leader && member.is_voter && member.lag.is_some());
                followers.min_by_key(|member| member.lag).map(|member| member.address)
            }
        };
        self.ask(&Failover { to }).await
    }

    /// Admits the NameNode that runs with an empty folder at `address`. It returns when that votes.
    pub async fn add_member(&self, address: &str) -> Result<()> {
        self.ask(&AddMember { address: address.into() }).await
    }

    /// Removes a NameNode from the cluster.
    pub async fn remove_member(&self, address: &str) -> Result<()> {
        self.ask(&RemoveMember { address: address.into() }).await
    }

    /// Checks the blocks of the files at or below `path`.
    pub fn fsck(&self, path: &str, options: FsckOptions) -> Fsck {
        Fsck::new(self.clone(), path, options)
    }

    /// The files at or below `path` that are open for writing, by path.
    pub async fn open_files(&self, path: &str) -> Result<Vec<OpenFile>> {
        let (mut files, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let page = self.ask(&ListOpenFiles { path: path.into(), from }).await?;
            files.extend(page.files);
            next = page.next;
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// Writes a backup of the namespace as it is now, and gives its length. After an error, what
    /// was written is of no use.
    pub async fn backup(&self, out: &mut impl Write) -> Result<u64> {
        let mut call = Backup { id: fastrand::u64(..), offset: 0 };
        loop {
            let part = self.ask(&call).await?;
            if part.is_empty() {
                return Ok(call.offset);
            }
            out.write_all(&part)?;
            call.offset += part.len() as u64;
        }
    }

    /// What a restored cluster keeps beyond its backup, until that is released.
    pub async fn kept(&self) -> Result<Option<Kept>> {
        self.ask(&CountKept).await
    }

    /// Lets a restored cluster delete what it [keeps](Self::kept). Later backups lose their data.
    pub async fn release_kept(&self) -> Result<()> {
        self.shared.session.mutate(ReleaseKept).await
    }
}
