//! The calling side of the traffic between NameNodes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use ringfs_client::transport::Connection;
use ringfs_core::{ClusterId, Error, ErrorKind, Result, error};
use ringfs_rpc::{Hello, Role, Service};
use tokio::sync::watch;

use super::convert::Mirror;
use super::messages::{
    AppendEntries, CheckpointPart, Expect, HandOver, InstallCheckpoint, RequestVote,
};
use super::{Image, Types};
use crate::disk;
use crate::folder::Identity;
use crate::log::{Member, Vote};

/// The messages to one follower that may await their answers.
const PIPELINE_DEPTH: usize = 8;

type Sent<T> = Result<T, RPCError<Types>>;

#[derive(Clone)]
pub struct Network {
    cluster: ClusterId,
    incarnation: u64,
    /// Where members were found, by the address that the membership has for them.
    moves: Arc<Mutex<HashMap<(u64, String), String>>>,
    /// Signalled when a member answers again after a silence.
    returns: Arc<Mutex<HashMap<u64, watch::Sender<()>>>>,
}

impl Network {
    pub fn new(&Identity { cluster, incarnation, .. }: &Identity) -> Self {
        Self { cluster, incarnation, moves: Arc::default(), returns: Arc::default() }
    }

    pub fn moved(&self, member: &Member, to: &str) {
        self.moves.lock().insert((member.id, member.address.clone()), to.into());
    }

    /// A member, at the address that it has now.
    pub fn locate(&self, member: &Member) -> Member {
        let key = (member.id, member.address.clone());
        Member { id: key.0, address: self.moves.lock().get(&key).cloned().unwrap_or(key.1) }
    }

    pub async fn dial(&self, member: &Member) -> Result<Connection> {
        let (cluster, incarnation) = (Some(self.cluster), self.incarnation);
        let hello = Hello { service: Service::NameNode, cluster, role: Role::NameNode };
        let connection = Connection::connect(&member.address, &hello).await?;
        connection.call(&Expect { incarnation, member: member.id }).await?;
        Ok(connection)
    }

    /// Replaces the connections that bring entries to a member. After a partition, TCP may take as
    /// long again to resume the old ones.
    pub fn reconnect(&self, member: u64) {
        self.returns.lock().entry(member).or_default().send_replace(());
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, address: &String) -> Peer {
        let returned = self.returns.lock().entry(id).or_default().subscribe();
        let member = Member { id, address: address.clone() };
        Peer { network: self.clone(), member, connection: None, returned }
    }
}

/// One connection to another member. Entries, heartbeats and checkpoints each have their own.
/// A call needs no timer, since the connection fails by itself if the member is silent.
pub struct Peer {
    network: Network,
    member: Member,
    connection: Option<Connection>,
    returned: watch::Receiver<()>,
}

impl Peer {
    async fn connect(&mut self) -> Result<Connection> {
        let is_stale = self.returned.borrow_and_update().has_changed();
        self.connection.take_if(|connection| is_stale || connection.is_closed());
        if let Some(connection) = &self.connection {
            return Ok(connection.clone());
        }
        let member = self.network.locate(&self.member);
        let connection = unless(self.returned.clone(), self.network.dial(&member)).await?;
        Ok(self.connection.insert(connection).clone())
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
        let outcome = connection.call(&InstallCheckpoint { vote }).await;
        if outcome.as_ref().is_err_and(|cause| cause.kind == ErrorKind::Corrupt) {
            stored.is_suspect.store(true, Relaxed);
        }
        outcome
    }
}

/// Gives up on `work` when the member returns from a silence.
async fn unless<T>(
    mut returned: watch::Receiver<()>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        _ = returned.changed() => Err(error!(Unavailable, "the connection is replaced")),
    }
}

/// Queues the request at once, so that requests leave in order.
fn append(
    connection: &Connection,
    returned: &watch::Receiver<()>,
    request: AppendEntriesRequest<Types>,
) -> impl Future<Output = Sent<AppendResult<Types>>> + use<> {
    let reply = unless(returned.clone(), connection.call(&AppendEntries::from_raft(request)));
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
        append(&self.connect().await.map_err(unreachable)?, &self.returned, request).await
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
            let returned = self.returned.clone();
            let replies = requests.map(move |request| append(&connection, &returned, request));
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

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _option: RPCOption,
    ) -> Sent<TransferLeaderResponse<Types>> {
        let from = Mirror::from_raft(*request.from_leader());
        let last = Mirror::from_raft(request.last_log_id().copied());
        let call = HandOver { from, to: *request.to_node_id(), last };
        self.connect().await.map_err(unreachable)?.call(&call).await.map_err(unreachable)?;
        Ok(Ok(()))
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
