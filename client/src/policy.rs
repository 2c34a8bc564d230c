//! Storage policies, which choose the classes of device that hold a file.

use ringfs_core::Result;
use ringfs_core::limits::MAX_LOCATE_BLOCKS;
use ringfs_core::tiers::Policy;
use ringfs_rpc::name::{Locate, LocatedBlock, Target};
use ringfs_rpc::policy::{Effective, GetPolicy, PolicyStatus, Progress, SetPolicy};

use crate::Client;

impl Client {
    /// Gives a file or a directory a policy of its own. It returns at once, and the blocks move by
    /// themselves: see [`policy_status`](Self::policy_status).
    pub async fn set_policy(&self, path: &str, policy: Policy) -> Result<()> {
        self.shared.session.mutate(SetPolicy { path: path.into(), policy: Some(policy) }).await
    }

    /// Lets a file or a directory inherit its policy again.
    pub async fn unset_policy(&self, path: &str) -> Result<()> {
        self.shared.session.mutate(SetPolicy { path: path.into(), policy: None }).await
    }

    /// The policy that holds for a path, and where it was set.
    pub async fn policy(&self, path: &str) -> Result<Effective> {
        self.ask(&GetPolicy { path: path.into() }).await
    }

    /// Where the blocks of a file are. Unlike [`locate`](Self::locate) it asks no DataNode, so a
    /// block that is being written may be longer than it says.
    pub async fn placement(&self, path: &str) -> Result<Vec<LocatedBlock>> {
        let (file, mut blocks) = (Target::Path(path.into()), Vec::new());
        let mut call = Locate { file, offset: 0, limit: MAX_LOCATE_BLOCKS };
        loop {
            let page = self.look(&call).await?;
            let end = page.blocks.last().map(|last| last.offset + last.len);
            blocks.extend(page.blocks);
            match end.filter(|&end| call.offset < end && end < page.attributes.len) {
                Some(end) => (call.file, call.offset) = (Target::Id(page.attributes.id), end),
                None => return Ok(blocks.into_iter().chain(page.open_block).collect()),
            }
        }
    }

    /// How many of the blocks at or below `path` lie where their policies want them.
    pub async fn policy_status(&self, path: &str) -> Result<Progress> {
        let mut call = PolicyStatus { path: path.into(), after: None };
        let mut progress = Progress::default();
        loop {
            let page = self.ask(&call).await?;
            progress.add(&page.progress);
            call.after = page.next;
            if call.after.is_none() {
                return Ok(progress);
            }
        }
    }
}
