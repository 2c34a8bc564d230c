//! The calling side of the traffic between NameNodes.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use ringfs_client::transport::Connection;
use ringfs_core::{ClusterId, Error, ErrorKind, Result, error};
use ringfs_rpc::{Hello, Role, Service};

use super::convert::Mirror;
use super::messages::{AppendEntries, CheckpointPart, Expect, InstallCheckpoint, RequestVote};
use super::{Image, Types};
use crate::disk;
use crate::log::Vote;

/// The messages to one follower that may await their answers.
const PIPELINE_DEPTH: usize = 8;

type Sent<T> = Result<T, RPCError<Types>>;

#[derive(Clone)]
pub struct Network {
    cluster: ClusterId,
    /// Of the members, in the order of their numbers.
    pub addresses: Arc<[String]>,
    /// Why the last dial of a member failed. Only a change is logged.
    failures: Arc<Mutex<HashMap<u64, ErrorKind>>>,
}

impl Network {
    pub fn new(cluster: ClusterId, addresses: Arc<[String]>) -> Self {
        Self { cluster, addresses, failures: Arc::default() }
    }

    pub fn address(&self, member: u64) -> Option<&String> {
        self.addresses.get(member.checked_sub(1)? as usize)
    }

    pub async fn dial(&self, member: u64) -> Result<Connection> {
        let unknown = || error!(InvalidArgument, "members has no address for it");
        let cluster = Some(self.cluster);
        let hello = Hello { service: Service::NameNode, cluster, role: Role::NameNode };
        let connection =
            Connection::connect(self.address(member).ok_or_else(unknown)?, &hello).await?;
        connection.call(&Expect { member }).await?;
        Ok(connection)
    }

    fn note(&self, member: u64, outcome: &Result<Connection>) {
        let mut failures = self.failures.lock();
        match outcome {
            Ok(_) if failures.remove(&member).is_some() => {
                tracing::info!("NameNode {member} can be reached again");
            }
            Err(cause) if failures.insert(member, cause.kind) != Some(cause.kind) => {
                tracing::warn!("NameNode {member} cannot be reached: {cause}");
            }
            _ => {}
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, member: u64, _node: &EmptyNode) -> Peer {
        Peer { network: self.clone(), member, connection: None }
    }
}

/// One connection to another member. Entries, heartbeats and checkpoints each have their own.
/// A call needs no timer, since the connection fails by itself if the member is silent.
pub struct Peer {
    network: Network,
    member: u64,
    connection: Option<Connection>,
}

impl Peer {
    async fn connect(&mut self) -> Result<Connection> {
        if let Some(connection) = self.connection.as_ref().filter(|it| !it.is_closed()) {
            return Ok(connection.clone());
        }
        let outcome = self.network.dial(self.member).await;
        self.network.note(self.member, &outcome);
        Ok(self.connection.insert(outcome?).clone())
    }

    async fn campaign(
        &mut self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Sent<VoteResponse<Types>> {
        let call = RequestVote { campaign: Mirror::from_raft(request), pre_vote };
        let ballot = self.connect().await.map_err(unreachable)?.call(&call).await;
        Ok(ballot.map_err(unreachable)?.into_raft())
    }

    async fn send_checkpoint(&mut self, vote: Vote, image: Image) -> Result<Vote> {
        let Image::Stored(stored) = image else { unreachable!("only stored images are offered") };
        let connection = self.connect().await?;
        for offset in stored.parts() {
            let stored = stored.clone();
            let bytes = disk::blocking(move || stored.read_part(offset)).await?;
            connection.call(&CheckpointPart { first: offset == 0, bytes }).await?;
        }
        connection.call(&InstallCheckpoint { vote }).await
    }
}

/// Queues the request at once, so that requests leave in order.
fn append(
    connection: &Connection,
    request: AppendEntriesRequest<Types>,
) -> impl Future<Output = Sent<AppendResult<Types>>> + use<> {
    let reply = connection.call(&AppendEntries::from_raft(request));
    reply.map(|reply| Ok(reply.map_err(unreachable)?.into_raft()))
}

fn unreachable(cause: Error) -> Unreachable<Types> {
    Unreachable::new(&cause)
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _option: RPCOption,
    ) -> Sent<AppendResult<Types>> {
        append(&self.connect().await.map_err(unreachable)?, request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _option: RPCOption,
    ) -> BoxFuture<'s, Sent<BoxStream<'s, Sent<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let connection = self.connect().await.map_err(unreachable)?;
            let replies = requests.map(move |request| append(&connection, request));
            Ok(replies.buffered(PIPELINE_DEPTH).boxed())
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Sent<VoteResponse<Types>> {
        self.campaign(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Sent<VoteResponse<Types>> {
        self.campaign(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Image>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            vote = self.send_checkpoint(Mirror::from_raft(vote), snapshot.snapshot) => {
                Ok(SnapshotResponse::new(vote.map_err(unreachable)?.into_raft()))
            }
            closed = cancel => Err(closed.into()),
        }
    }
}
