//! A simulated DataNode's answers to the leader's orders, each of which it carries out at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use ringfs_core::{NodeId, Result, codec, ensure, error};
use ringfs_rpc::data::NodeAddress;
use ringfs_rpc::repair::{Discard, Fetch, Finding, Vouch};
use ringfs_rpc::{Call, Header, Hello, Inbox, Outbox};
use ringfs_server::net;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::node::{Fleet, Node};

type Replies = Outbox<Vec<u8>>;

/// Serves one connection, until it closes or the node is lost.
pub async fn serve(fleet: Arc<Fleet>, id: NodeId, socket: TcpStream) -> Result<()> {
    let node = fleet.node(id);
    tokio::select! {
        biased;
        () = node.lost() => Ok(()),
        outcome = converse(&fleet, node, socket) => outcome,
    }
}

async fn converse(fleet: &Fleet, node: &Node, mut socket: TcpStream) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut inbox = Inbox::default();
    loop {
        match socket.read(inbox.space()).await? {
            0 => return Ok(()),
            count => inbox.filled(count),
        }
        let answer_all = |replies: &mut Replies| {
            while let Some((header, body)) = inbox.frame()? {
                answer(fleet, node, header, body, replies)?;
            }
            Ok(())
        };
        net::write_first(&mut socket, answer_all).await?;
    }
}

fn answer(fleet: &Fleet, node: &Node, call: Header, body: &[u8], out: &mut Replies) -> Result<()> {
    match call.opcode {
        Hello::OPCODE => {
            let hello: Hello = codec::decode(body)?;
            out.reply::<Hello>(call.id, hello.admit(fleet.cluster, Some(node.id), 1));
        }
        Fetch::OPCODE => out.reply::<Fetch>(call.id, fetch(fleet, node, &codec::decode(body)?)),
        Vouch::OPCODE => {
            let Vouch { block, .. } = codec::decode(body)?;
            let is_here = node.store.lock().blocks.get(&block.id) == Some(&block);
            let finding = if is_here { Finding::Intact } else { Finding::Absent };
            out.reply::<Vouch>(call.id, Ok(finding));
        }
        Discard::OPCODE => {
            let Discard { block, .. } = codec::decode(body)?;
            node.store.lock().remove(block.id);
            out.reply::<Discard>(call.id, Ok(()));
        }
        other => {
            let refusal = error!(Protocol, "a simulated DataNode has no call {other:#06x}");
            out.fail(other, call.id, &refusal);
        }
    }
    Ok(())
}

fn fetch(fleet: &Fleet, node: &Node, call: &Fetch) -> Result<()> {
    let has_it = |source: &NodeAddress| {
        let source = fleet.node(source.id);
        !*source.is_lost.borrow()
            && source.store.lock().blocks.get(&call.block.id) == Some(&call.block)
    };
    ensure!(call.sources.iter().any(has_it), MissingReplica, "no source has {}", call.block.id);
    fleet.first_fetch.get_or_init(Instant::now);
    fleet.fetched.fetch_add(node.store.lock().put(call.block).into(), Relaxed);
    Ok(())
}
