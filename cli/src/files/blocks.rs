//! Where the blocks of a file live, as `stat` shows it.

use ringfs_client::{Class, LocatedBlock};
use ringfs_core::{BlockId, ErrorKind, NodeId, Result};

use super::shell::Shell;
use super::store::without_dot;
use super::walk::Described;
use crate::output::Output;
use crate::text::size;

#[derive(serde::Serialize)]
pub struct Block {
    id: BlockId,
    offset: u64,
    len: u64,
    replicas: Vec<Replica>,
}

#[derive(serde::Serialize)]
struct Replica {
    node: NodeId,
    address: String,
    class: Class,
    cached: bool,
}

impl From<LocatedBlock> for Block {
    fn from(block: LocatedBlock) -> Self {
        let LocatedBlock { id, offset, len, nodes, classes, cached, .. } = block;
        let replicas = nodes.into_iter().zip(classes).map(|(node, class)| Replica {
            node: node.id,
            address: node.address,
            class,
            cached: cached.contains(&node.id),
        });
        Self { id, offset, len, replicas: replicas.collect() }
    }
}

/// `None` for a directory, and for a file that this user may not read.
pub async fn find(shell: &Shell, entry: &Described) -> Result<Option<Vec<Block>>> {
    if entry.status.attributes.is_dir {
        return Ok(None);
    }
    match shell.client.placement(without_dot(&entry.path)).await {
        Err(cause) if cause.kind == ErrorKind::PermissionDenied => Ok(None),
        blocks => Ok(Some(blocks?.into_iter().map(Block::from).collect())),
    }
}

pub fn print(out: &Output, blocks: &[Block], human: bool) -> Result<()> {
    let rows = blocks.iter().map(|Block { id, offset, len, replicas }| {
        let places = replicas.iter().map(|Replica { address, class, cached, .. }| {
            format!("{address} ({class}{})", if *cached { ", cached" } else { "" })
        });
        let places = places.reduce(|all, next| format!("{all}, {next}"));
        [id.to_string(), size(*offset, human), size(*len, human), places.unwrap_or("none".into())]
    });
    out.headed_table(["Block", "Offset", "Size", "Replicas"], rows)
}
