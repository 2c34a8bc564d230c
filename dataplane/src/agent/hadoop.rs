//! Greets Hadoop's clients. A data transfer goes to a shard, and IPC calls are answered here.

use std::sync::Arc;
use std::time::Duration;

use ringfs_core::limits::KIB;
use ringfs_core::{Result, ensure, error};
use ringfs_hadoop::common::pool_id;
use ringfs_hadoop::schema::Shaped;
use ringfs_hadoop::transfer::messages::{
    GetReplicaVisibleLengthRequest, GetReplicaVisibleLengthResponse,
};
use ringfs_hadoop::transfer::{IPC_PROTOCOL, Request, reply};
use ringfs_hadoop::{Exception, exception, ipc};
use ringfs_rpc::Inbox;
use ringfs_rpc::data::VisibleLength;
use ringfs_server::net::{HANDSHAKE_TIMEOUT, Slot};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Agent;
use crate::shard::HadoopConnection;

const MAX_CALL_BYTES: usize = 8 * KIB;
/// Java closes its idle IPC connections after 10 s.
const IPC_IDLE: Duration = Duration::from_secs(60);

impl Agent {
    /// Reads the first request, and hands the socket to the shard that owns its block.
    pub(super) async fn greet_transfer(
        &self,
        mut socket: TcpStream,
        mut inbox: Inbox,
        slot: Slot,
    ) -> Result<()> {
        let first = async {
            let pool = pool_id(self.cluster()?);
            loop {
                match Request::take(&mut inbox, &pool)? {
                    Some(request) => return Ok((request, pool)),
                    None => receive(&mut socket, &mut inbox).await?,
                }
            }
        };
        let (request, pool) = match within(HANDSHAKE_TIMEOUT, first).await {
            Ok(first) => first,
            Err(refusal) => {
                let mut out = Vec::new();
                reply::failure(&refusal, &[], &mut out);
                socket.write_all(&out).await?;
                return Err(refusal);
            }
        };
        let socket = Arc::new(socket.into_std()?);
        let connection = HadoopConnection { socket, inbox, pool, _slot: slot };
        self.shard_of(request.block).serve_hadoop(connection, request).await
    }

    /// Serves ClientDatanodeProtocol, one call at a time.
    pub(super) async fn serve_ipc(&self, mut socket: TcpStream, mut inbox: Inbox) -> Result<()> {
        let (mut server, mut out) = (ipc::Server::new(MAX_CALL_BYTES), Vec::new());
        loop {
            let patience = if server.is_established() { IPC_IDLE } else { HANDSHAKE_TIMEOUT };
            let serve_one = async {
                loop {
                    let call = server.next(&mut inbox, &mut out);
                    if let Ok(Some(call)) = &call {
                        match self.answer(call).await {
                            Ok(response) => call.id.reply(&response, &mut out),
                            Err(exception) => call.id.fail(&exception, &mut out),
                        }
                    }
                    socket.write_all(&std::mem::take(&mut out)).await?;
                    if call?.is_some() {
                        return Ok(());
                    }
                    receive(&mut socket, &mut inbox).await?;
                }
            };
            within(patience, serve_one).await?;
        }
    }

    async fn answer(
        &self,
        call: &ipc::Call<'_>,
    ) -> Result<GetReplicaVisibleLengthResponse, Exception> {
        if (call.protocol, call.method) != (IPC_PROTOCOL, "getReplicaVisibleLength") {
            return Err(call.unknown());
        }
        let block = GetReplicaVisibleLengthRequest::parse(call.body)?.block;
        let own = self.cluster().map_err(|it| Exception::new(exception::RETRIABLE, it.message))?;
        block.check_pool(&pool_id(own))?;
        let call = VisibleLength { block: block.id()?, stamp: block.stamp()? };
        let shard = self.shard_of(call.block);
        let length = shard.ask(async move |replicas| replicas.visible_length(call).await).await??;
        Ok(GetReplicaVisibleLengthResponse { length })
    }
}

pub async fn receive(socket: &mut (impl AsyncRead + Unpin), inbox: &mut Inbox) -> Result<()> {
    let count = socket.read(inbox.space()).await?;
    ensure!(count > 0, Unavailable, "the peer closed the connection");
    inbox.filled(count);
    Ok(())
}

pub async fn within<T>(limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, step).await.map_err(|_| error!(Unavailable, "the peer stalled for {limit:?}"))?
}
