//! A writer's calls to the NameNode, as each kind of client makes them.

use ringfs_control::state::hadoop::{self, Acked, Request};
use ringfs_control::state::{Reply, State};
use ringfs_core::{BlockId, ErrorKind, NodeId, Result, Stamp};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::name::{
    AbandonBlock, AddBlock, Append, Complete, Create, Handle, LocatedBlock, Opened, ReserveStamp,
    Target, UpdateBlock, Written,
};

use crate::deeds::hadoop_handle;
use crate::runtime::{now_ms, one_in, skewed, sleep};
use crate::session::Session;
use crate::world::{USER, now};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Native,
    Java,
    /// It appends under the block's old stamp, and gives up at the first failure.
    Go,
}

pub struct Placer<'a> {
    pub session: &'a Session,
    pub dialect: Dialect,
    pub handle: Handle,
    pub failed: Vec<NodeId>,
}

fn acked(written: &Written) -> Acked {
    Acked { block: written.block, stamp: written.stamp, len: written.len }
}

/// Creates a file, or else appends to the one at `path`.
pub async fn open(
    session: &Session,
    dialect: Dialect,
    path: &str,
    create: Option<Create>,
) -> Result<Opened> {
    let (path, new_block) = (path.into(), dialect == Dialect::Java && one_in(4));
    let request = match create {
        Some(create) if dialect == Dialect::Native => return session.mutate(create).await,
        None if dialect == Dialect::Native => return session.mutate(Append { path }).await,
        Some(Create { mode, replication, block_size, overwrite, parents, .. }) => {
            let (replication, block_size) = (replication.unwrap().into(), block_size.unwrap());
            let create = true;
            let call = hadoop::Create {
                path,
                mode,
                replication,
                block_size,
                create,
                overwrite,
                parents,
                policy: None,
            };
            Request::Create(call)
        }
        None => Request::Append { path, new_block },
    };
    let Reply::Started(started) = session.hadoop(request).await? else { panic!("a wrong reply") };
    let (file, block) = (started.status.attributes, started.block.filter(|_| !new_block));
    let handle = hadoop_handle(file.id, session.id);
    Ok(Opened { handle, len: file.len, block_size: file.block_size, block, lease_ms: 0 })
}

impl Placer<'_> {
    async fn hadoop<T>(&self, request: impl FnOnce(Target) -> Request) -> Result<T>
    where
        Reply: TryInto<T, Error = ringfs_core::Error>,
    {
        self.session.hadoop(request(Target::Id(self.handle.file))).await?.try_into()
    }

    pub async fn add_block(
        &mut self,
        previous: Option<Written>,
        deadline_ms: u64,
    ) -> Result<LocatedBlock> {
        loop {
            let (handle, previous, exclude) = (self.handle, previous.clone(), self.failed.clone());
            let outcome = if self.dialect == Dialect::Native {
                self.session.mutate(AddBlock { handle, previous, exclude }).await
            } else {
                let previous = previous.as_ref().map(acked);
                self.hadoop(|file| Request::AddBlock { file, previous, exclude }).await
            };
            match outcome {
                Err(it) if it.kind == ErrorKind::NoReplicas && now_ms() < deadline_ms => {}
                outcome => return outcome,
            }
            self.failed.clear();
            sleep(skewed(1000)).await;
        }
    }

    pub async fn abandon(&self, block: BlockId) -> Result<()> {
        match self.dialect {
            Dialect::Native => {
                self.session.mutate(AbandonBlock { handle: self.handle, block }).await
            }
            _ => self.hadoop(|file| Request::AbandonBlock { file, block }).await,
        }
    }

    pub async fn reserve_stamp(&self, block: BlockId) -> Result<Stamp> {
        match self.dialect {
            Dialect::Native => {
                self.session.mutate(ReserveStamp { handle: self.handle, block }).await
            }
            _ => self.hadoop(|_| Request::ReserveStamp { block }).await,
        }
    }

    /// Another node for the chain of the open block.
    pub async fn spare(&self, chain: &[NodeAddress]) -> Result<Option<NodeAddress>> {
        let (client, file) = (self.session.name.clone(), Target::Id(self.handle.file));
        let (chain, failed): (Vec<_>, _) =
            (chain.iter().map(|it| it.id).collect(), self.failed.clone());
        let ask = move |state: &mut State| {
            state.additional_nodes(&USER.into(), &client, &file, &chain, &failed, 1, now())
        };
        Ok(self.session.ask_leader(ask).await?.pop())
    }

    /// Records a new stamp and chain.
    pub async fn update(&self, written: Written) -> Result<()> {
        if self.dialect == Dialect::Native {
            return self.session.mutate(UpdateBlock { handle: self.handle, written }).await;
        }
        self.hadoop(|_| Request::UpdatePipeline { block: acked(&written), nodes: written.nodes })
            .await
    }

    /// Follows the first flush of a block. Java names the length only if it is asked to.
    pub async fn announce(&self, written: Written) -> Result<()> {
        let len = if one_in(4) { written.len } else { 0 };
        match self.dialect {
            Dialect::Native => self.update(written).await,
            _ => self.hadoop(|file| Request::Sync { file, len }).await,
        }
    }

    pub async fn complete(&self, last: Option<Written>) -> Result<()> {
        match self.dialect {
            Dialect::Native => self.session.mutate(Complete { handle: self.handle, last }).await,
            _ => {
                self.hadoop(|file| Request::Complete { file, last: last.as_ref().map(acked) }).await
            }
        }
    }
}
