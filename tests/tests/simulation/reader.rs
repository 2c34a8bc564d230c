//! A model of the client's reader, which shows all that it sees to the oracle.

use std::rc::Rc;

use ringfs_core::{Result, error};
use ringfs_rpc::data::{NodeAddress, Read, VisibleLength};
use ringfs_rpc::name::LocatedBlock;

use crate::datanode::DataNode;
use crate::oracle::locate;
use crate::runtime::{count, random, skewed};
use crate::session::Session;
use crate::world::World;

const PATIENCE_MS: u64 = 1000;

/// Asks the nodes in turn, from any one, until one answers.
async fn ask<T: 'static, F: Future<Output = Result<T>> + 'static>(
    world: &World,
    nodes: &[NodeAddress],
    serve: impl FnOnce(Rc<DataNode>) -> F + Clone,
) -> Result<T> {
    let mut outcome = Err(error!(NoReplicas, "no DataNode has the block"));
    for node in nodes.iter().cycle().skip(random(0..12) as usize).take(nodes.len()) {
        outcome = world.node(node.id).port.dial().call(PATIENCE_MS, serve.clone()).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// The bytes from `offset` to `end` of a block.
pub async fn fetch(world: &World, block: &LocatedBlock, offset: u64, end: u64) -> Result<Vec<u8>> {
    let call = Read { block: block.id, stamp: block.stamp, offset, len: (end - offset) as u32 };
    ask(world, &block.nodes, move |node| node.read(call)).await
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
    let located = session.query(move |state| locate(state, path)).await?;
    let (file, mut len, mut blocks) =
        (located.attributes.id, located.attributes.len, located.blocks);
    if let Some(mut block) = located.open_block.filter(|block| block.len > 0) {
        let call = VisibleLength { block: block.id, stamp: block.stamp };
        let visible = async move |it: Rc<DataNode>| it.shard(call.block).visible_length(call).await;
        block.len = block.len.max(ask(world, &block.nodes, visible).await?);
        count("open block read");
        len = block.offset + block.len;
        blocks.push(block);
    }
    world.oracle.borrow().check_length(promise.as_ref(), file, len);

    let check = async |block: &LocatedBlock, offset: u64| -> Result<()> {
        let bytes = fetch(world, block, offset, block.len).await?;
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
        for node in &block.nodes {
            check(&LocatedBlock { nodes: vec![node.clone()], ..*block }, 0).await?;
        }
    }
    Ok(())
}
