//! Gives a local client an image, if a NameNode says that its user may read the block.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringfs_client::{Client, ClientOptions};
use ringfs_core::{Result, ensure, error};
use ringfs_rpc::local::Claim;
use ringfs_rpc::repair::ClosedBlock;

use super::holdings::Reader;
use super::image::Image;
use crate::agent::{Agent, within};

const MOST_USERS: usize = 32;
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Gate {
    pub agent: Arc<Agent>,
    /// A client for each recent user, the latest last.
    clients: Mutex<Vec<Client>>,
}

impl Gate {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self { agent, clients: Mutex::default() }
    }

    /// `None` if the node has no shared replica with this stamp and length that suits `reader`.
    pub async fn image(
        &self,
        block: ClosedBlock,
        claim: &Claim,
        reader: Reader,
    ) -> Result<Option<Arc<Image>>> {
        let shard = self.agent.shard_of(block.id);
        let image = shard.with(move |shard| shard.image(block, reader)).await?;
        if image.is_some() {
            within(PATIENCE, self.check(block, claim)).await?;
        }
        Ok(image)
    }

    async fn check(&self, block: ClosedBlock, Claim { user, file, offset }: &Claim) -> Result<()> {
        let found = self.client(user).await?.closed_block_at(*file, *offset).await?;
        let found = found.map(|it| ClosedBlock { id: it.id, stamp: it.stamp, len: it.len });
        ensure!(found == Some(block), PermissionDenied, "file {file} has no such block now");
        Ok(())
    }

    pub async fn client(&self, user: &str) -> Result<Client> {
        let known = self.clients.lock().iter().find(|it| it.user() == user).cloned();
        if let Some(client) = known {
            return Ok(client);
        }
        let identity = &self.agent.node.identity;
        let members = identity.membership().addresses;
        let members = if members.is_empty() { &self.agent.config.namenodes } else { &members };
        let options =
            ClientOptions { user: Some(user.into()), patience: PATIENCE, ..Default::default() };
        let url = format!("ringfs://{}", members.join(","));
        let client = Client::connect_with(&url, options).await?;
        if Some(client.cluster()) != identity.cluster() {
            return Err(error!(WrongPeer, "{url} is another cluster"));
        }
        let mut clients = self.clients.lock();
        if clients.len() == MOST_USERS {
            clients.remove(0);
        }
        clients.push(client.clone());
        Ok(client)
    }
}
