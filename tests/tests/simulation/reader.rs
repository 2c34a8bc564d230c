//! A model of the client's reader, which shows all that it sees to the oracle.

use std::rc::Rc;

use ringfs_core::{ErrorKind, Result, error};
use ringfs_rpc::data::{NodeAddress, Read, VisibleLength};
use ringfs_rpc::name::{LocatedBlock, ReportCorrupt};

use crate::datanode::DataNode;
use crate::oracle::locate;
use crate::runtime::{count, random, skewed};
use crate::session::Session;
use crate::world::Presence;

const PATIENCE_MS: u64 = 1000;

/// Asks a block's nodes in turn, from any one, until one answers. The error is `MissingReplica`
/// only if all say so.
async fn ask<T: 'static, F: Future<Output = Result<T>> + 'static>(
    session: &Session,
    block: &LocatedBlock,
    serve: impl FnOnce(Rc<DataNode>) -> F + Clone,
) -> Result<T> {
    let (nodes, mut failure) = (&block.nodes, None);
    for &NodeAddress { id: node, .. } in
        nodes.iter().cycle().skip(random(0..12) as usize).take(nodes.len())
    {
        let cause =
            match session.world.node(node).port.dial().call(PATIENCE_MS, serve.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(cause) => cause,
            };
        if cause.kind == ErrorKind::Corrupt {
            count("reader met rot");
            let call = ReportCorrupt { block: block.id, stamp: block.stamp, node };
            let report = move |state: &mut ringfs_control::state::State| {
                state.report_corrupt(&call);
                Ok(())
            };
            session.ask_leader(report).await?;
        }
        if failure.is_none() || cause.kind != ErrorKind::MissingReplica {
            failure = Some(cause);
        }
    }
    Err(failure.unwrap_or_else(|| error!(NoReplicas, "no DataNode has the block")))
}

/// The bytes from `offset` to `end` of a block.
pub async fn fetch(
    session: &Session,
    block: &LocatedBlock,
    offset: u64,
    end: u64,
) -> Result<Vec<u8>> {
    let call = Read { block: block.id, stamp: block.stamp, offset, len: (end - offset) as u32 };
    ask(session, block, move |node| node.read(call)).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Of the last blocks, where the changes are, from any node.
    Ranges,
    /// Every byte of every replica that the NameNode lists.
    Everything,
}

pub async fn read(session: &Session, path: &'static str, extent: Extent) -> Result<()> {
    let world = &session.world;
    let promise = world.oracle.borrow().promise(path);
    let commits = world.oracle.borrow().commits();
    let located = session.query(move |state| locate(state, path)).await;
    if !located.as_ref().is_err_and(|error| error.kind != ErrorKind::NotFound) {
        world.oracle.borrow().check_located(commits, path, &located);
    }
    let located = located?;
    let (file, mut len, mut blocks) =
        (located.attributes.id, located.attributes.len, located.blocks);
    // Only a native writer always tells the NameNode of a block's first flush.
    if let Some(mut block) = located.open_block.filter(|it| it.len > 0 || located.has_hadoop_writer)
    {
        let call = VisibleLength { block: block.id, stamp: block.stamp };
        let visible = async move |it: Rc<DataNode>| it.shard(call.block).visible_length(call).await;
        match ask(session, &block, visible).await {
            Err(cause) if cause.kind == ErrorKind::MissingReplica && block.len == 0 => {
                // Its writer has not begun, unless it was deleted or moved meanwhile.
                let fresh = session.query(move |state| locate(state, path)).await?;
                let is_unborn = fresh.open_block.is_some_and(|it| (it.id, it.len) == (block.id, 0));
                is_unborn.then_some(()).ok_or(cause)?;
            }
            visible => block.len = block.len.max(visible?),
        }
        count("open block read");
        len = block.offset + block.len;
        blocks.extend((block.len > 0).then_some(block));
    }
    world.oracle.borrow().check_length(promise.as_ref(), file, len);

    let check = async |block: &LocatedBlock, offset: u64| -> Result<()> {
        let bytes = fetch(session, block, offset, block.len).await?;
        world.oracle.borrow().check_bytes(promise.as_ref(), file, block.offset + offset, &bytes);
        count("range read");
        Ok(())
    };
    if extent == Extent::Ranges {
        for block in blocks.iter().rev().take(3) {
            check(block, block.len - skewed(block.len)).await?;
        }
        return Ok(());
    }
    for block in &blocks {
        check(block, 0).await?;
        for node in
            block.nodes.iter().filter(|it| world.node(it.id).presence.get() != Presence::Gone)
        {
            check(&LocatedBlock { nodes: vec![node.clone()], ..block.clone() }, 0).await?;
        }
    }
    Ok(())
}
