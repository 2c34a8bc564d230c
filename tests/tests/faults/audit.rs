//! What must hold once the faults are over, and the clients have stopped.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use ringfs_client::transport::DataNodes;
use ringfs_client::{Client, EntryCheck, FsckOptions, Standing};
use ringfs_rpc::Role;
use ringfs_rpc::data::BlockCrc;

use crate::ledger::Ledger;
use crate::tree::{Call, Reply};
use crate::world::{Verdict, World};

/// The auditor's number in the histories.
const AUDITOR: u32 = 0;

/// Waits until the cluster is as strong as at its start, and then checks all that it holds.
pub fn audit(world: &mut World) -> Verdict {
    world.wait_for_calls("every node has rejoined", has_all_nodes)?;
    world.wait_for_calls("every file is closed", close_files)?;
    let entries = world.wait_for_calls("repair is done", async |world| {
        let entries = fsck(&world.operator).await?;
        match entries.iter().find(|entry| !entry.is_sound()) {
            Some(entry) => Err(format!("{entry:?}").into()),
            None => Ok(entries),
        }
    })?;
    world.runtime.block_on(compare_replicas(&world.operator, &entries))?;
    read_back(world)
}

/// Reads every name and every byte, once, and checks the histories with that as their end.
pub fn read_back(world: &World) -> Verdict {
    let looks = world.ledgers.iter().map(|ledger| look_at(&world.operator, ledger));
    let outcome = world.runtime.block_on(try_join_all(looks));
    world.ledgers.iter().try_for_each(|ledger| ledger.check(&world.dir))?;
    outcome.map(drop)
}

/// Waits until the DataNodes hold nothing but the replicas of the files.
pub fn await_no_leftovers(world: &mut World) -> Verdict {
    world.wait_for_calls("all leftovers are deleted", async |world| {
        let entries = fsck(&world.operator).await?;
        let blocks = entries.iter().flat_map(|entry| &entry.blocks);
        let wanted: u64 = blocks.map(|block| block.readable()).sum();
        let nodes = world.operator.report().await?.datanodes;
        let held: u64 = nodes.iter().flat_map(|node| &node.devices).map(|it| it.replicas).sum();
        if held == wanted { Ok(()) } else { Err(format!("{held} replicas, not {wanted}").into()) }
    })
}

async fn has_all_nodes(world: &World) -> Verdict {
    let (report, cluster) = (world.operator.report().await?, &world.cluster);
    let members = report.namenodes.iter().filter(|it| it.is_voter && it.lag == Some(0));
    let members = members.map(|member| cluster.node_at(&member.address));
    let datanodes = report.datanodes.iter().filter(|node| {
        let pid = cluster.node_at(&node.address).and_then(|node| cluster.pid(node));
        node.is_live && pid == Some(node.pid) && node.devices.iter().all(|device| !device.failed)
    });
    let datanodes = datanodes.map(|node| cluster.node_at(&node.address));
    let found: BTreeSet<_> = members.chain(datanodes).flatten().collect();
    let count = report.namenodes.len() + report.datanodes.len();
    let is_whole = found.into_iter().eq(cluster.nodes()) && count == cluster.nodes().len();
    if is_whole { Ok(()) } else { Err(format!("{report:?}").into()) }
}

async fn close_files(world: &World) -> Verdict {
    let open = world.operator.open_files("/").await?;
    let files = world.ledgers.iter().flat_map(|ledger| ledger.files());
    let files: Vec<_> = files.filter(|file| open.iter().any(|it| it.path == file.path)).collect();
    try_join_all(files.iter().map(|file| file.recover(&world.operator, AUDITOR))).await?;
    match world.operator.open_files("/").await?.first() {
        Some(file) => Err(format!("{file:?}").into()),
        None => Ok(()),
    }
}

/// Every entry, after each replica has been read and verified.
async fn fsck(client: &Client) -> Verdict<Vec<EntryCheck>> {
    let mut fsck =
        client.fsck("/", FsckOptions { lists_all: true, verifies: true, ..<_>::default() });
    let mut entries = Vec::new();
    while let Some(slice) = fsck.next_slice().await? {
        entries.extend(slice);
    }
    Ok(entries)
}

/// A reader sees one replica of a block, so the others must have the same bytes.
async fn compare_replicas(client: &Client, entries: &[EntryCheck]) -> Verdict {
    let datanodes = DataNodes::new(client.report().await?.cluster, Role::User("auditor".into()));
    for entry in entries {
        for block in &entry.blocks {
            let call = BlockCrc { block: block.id, stamp: block.stamp, len: block.len };
            let replicas = block.replicas.iter().filter(|it| it.standing == Standing::Good);
            let crcs = replicas.map(async |replica| {
                datanodes.connection(&replica.node, block.id).await?.call(&call).await
            });
            // The balancer may have moved a replica since.
            let crcs = futures_util::future::join_all(crcs).await;
            if crcs.iter().flatten().collect::<BTreeSet<_>>().len() != 1 {
                return Err(
                    format!("{}: the replicas of {block:?} give {crcs:?}", entry.path).into()
                );
            }
        }
    }
    Ok(())
}

async fn look_at(client: &Client, ledger: &Ledger) -> Verdict {
    let mut dirs = vec![String::new()];
    while let Some(dir) = dirs.pop() {
        if let Reply::Listing(list) = ledger.call(client, AUDITOR, Call::List(dir.clone())).await? {
            dirs.extend(list.iter().filter(|it| it.1.is_dir).map(|it| format!("{dir}/{}", it.0)));
        }
    }
    for file in ledger.files() {
        file.read(client, AUDITOR, u64::MAX).await?;
    }
    Ok(())
}
