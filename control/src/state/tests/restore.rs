//! Namespaces that are restored over DataNodes with newer data.

use std::collections::BTreeMap;

use ringfs_core::ReplicaState::{Finalized, Writing};
use ringfs_core::{BlockId, ErrorKind, NodeId, Replica, Stamp};
use ringfs_rpc::inspect::{Kept, ReleaseKept};
use ringfs_rpc::name::{Append, Complete, Locate, RecoverLease, Target, Truncate};

use super::cluster::{Cluster, admin, config, delete, ids, image_of, kind, reloaded};
use super::orders::DELAY_MS;
use crate::state::State;

fn restore(cluster: &mut Cluster, backup: &[u8], seed: u64) {
    let mut state = State::load(&config(), backup, seed).unwrap();
    state.begin_incarnation(cluster.now.wall_ms);
    (cluster.leader, cluster.follower) = (reloaded(&state), reloaded(&state));
    cluster.fail_over();
    cluster.run(30_000);
}

fn disks(cluster: &Cluster) -> Vec<BTreeMap<BlockId, Replica>> {
    cluster.nodes.values().map(|node| node.replicas.clone()).collect()
}

/// Changes the replicas of a block, as a writer of a lost future did.
fn rewrite(cluster: &mut Cluster, block: BlockId, stamp: u32, len: u64) {
    for replica in cluster.nodes.values_mut().filter_map(|node| node.replicas.get_mut(&block)) {
        *replica = Replica { block, stamp: Stamp(stamp), len, state: Finalized };
    }
}

#[test]
fn nothing_newer_is_touched_before_the_release_and_all_of_it_goes_afterwards() {
    let mut cluster = Cluster::started("aaaa");
    let [raised, longer, deleted] =
        ["/raised", "/longer", "/deleted"].map(|path| cluster.put(path, &[100])[0].id);
    let backup = image_of(&cluster.leader);
    rewrite(&mut cluster, raised, 3, 300);
    rewrite(&mut cluster, longer, 1, 200);
    cluster.put("/new", &[50]);
    let before = disks(&cluster);

    restore(&mut cluster, &backup, 1);
    cluster.call(delete("/deleted")).unwrap();
    cluster.set_replication("/raised", 1);
    let cut = Truncate { path: "/longer".into(), len: 10 };
    assert_eq!(kind(cluster.call(cut.clone())), ErrorKind::Busy);
    cluster.fail_over();
    cluster.run(2 * DELAY_MS);
    assert!(disks(&cluster) == before);
    let kept = Kept { unknown_replicas: 6, changed_replicas: 6, bytes: 3 * (50 + 100 + 200 + 100) };
    assert_eq!(cluster.leader.kept(), Some(kept));
    assert_eq!((cluster.report().missing_blocks, cluster.report().corrupt_replicas), (0, 0));

    cluster.call(ReleaseKept).unwrap();
    cluster.run(2000);
    (1..=4).for_each(|node| cluster.reconnect(NodeId(node)));
    cluster.run(DELAY_MS);
    assert_eq!((cluster.leader.kept(), cluster.replicas()), (None, 4));
    assert_eq!((cluster.intact(raised).len(), cluster.intact(longer).len()), (1, 3));
    assert!(disks(&cluster).iter().all(|disk| !disk.contains_key(&deleted)));
    assert!(disks(&cluster).iter().flatten().all(|(_, replica)| replica.len == 100));
    // A node that was away may still have the longer replica, which would swallow new bytes.
    let opened = cluster.call(Append { path: "/raised".into() }).unwrap();
    assert_eq!(opened.block, None);
    cluster.call(cut).unwrap();
    assert_eq!(cluster.intact(longer).len(), 3);
}

#[test]
fn no_id_of_a_lost_future_is_used_again() {
    let mut cluster = Cluster::started("a");
    cluster.put("/old", &[1]);
    let backup = image_of(&cluster.leader);
    let (mut blocks, mut files) = (Vec::new(), Vec::new());
    for seed in 1..=5 {
        let (handle, block) = cluster.flush("/new", 10);
        assert!(!blocks.contains(&block.id) && !files.contains(&handle.file));
        blocks.push(block.id);
        files.push(handle.file);
        restore(&mut cluster, &backup, seed);
        cluster.flush("/other", 10);
        assert_eq!(kind(cluster.call(Complete { handle, last: None })), ErrorKind::LeaseLost);
        let call = Locate { file: Target::Id(handle.file), offset: 0, limit: 1 };
        assert_eq!(kind(cluster.leader.locate(&admin(), &call, cluster.now)), ErrorKind::NotFound);
    }
}

#[test]
fn open_files_are_closed_from_reports_alone() {
    let mut cluster = Cluster::started("aaaa");
    let [uneven, moved, gone] = ["/uneven", "/moved", "/gone"].map(|it| cluster.flush(it, 10).1);
    let backup = image_of(&cluster.leader);
    for (node, len) in ids(&uneven).into_iter().zip([500, 400, 400]) {
        let replica = Replica { block: uneven.id, stamp: Stamp(2), len, state: Writing };
        cluster.node(node).replicas.insert(uneven.id, replica);
    }
    for (id, node) in &mut cluster.nodes {
        node.replicas.retain(|&block, _| block == uneven.id);
        if !ids(&moved).contains(id) {
            let replica = Replica { block: moved.id, stamp: Stamp(1), len: 70, state: Finalized };
            node.replicas.insert(moved.id, replica);
        }
    }
    restore(&mut cluster, &backup, 1);
    let files = ["/uneven", "/moved", "/gone"].map(|path| cluster.stat(path));
    assert_eq!(files.map(|it| (it.is_open, it.len)), [(false, 400), (false, 70), (false, 10)]);
    assert!(cluster.intact(gone.id).is_empty() && cluster.report().missing_blocks == 1);
    assert_eq!(cluster.intact(moved.id).len(), 3);
    assert_eq!(cluster.node(ids(&uneven)[0]).replicas[&uneven.id].len, 500);
}

#[test]
fn an_open_file_waits_for_a_node_that_has_it() {
    let mut cluster = Cluster::started("a");
    let block = cluster.flush("/log", 10).1.id;
    let backup = image_of(&cluster.leader);
    rewrite(&mut cluster, block, 1, 90);
    cluster.node(NodeId(1)).is_up = false;
    restore(&mut cluster, &backup, 1);
    let recover = RecoverLease { path: "/log".into() };
    assert_eq!(kind(cluster.call(recover.clone())), ErrorKind::NoReplicas);
    cluster.reconnect(NodeId(1));
    cluster.run(1000);
    cluster.call(recover).unwrap();
    assert_eq!(cluster.stat("/log").len, 90);
}

#[test]
fn a_block_that_was_truncated_and_written_again_is_missing_and_never_listed() {
    let mut cluster = Cluster::started("aaa");
    let block = cluster.put("/file", &[100])[0].id;
    let backup = image_of(&cluster.leader);
    cluster.call(Truncate { path: "/file".into(), len: 50 }).unwrap();
    let cut = disks(&cluster)[0][&block].stamp;
    rewrite(&mut cluster, block, cut.0 + 1, 300);
    let (before, now) = (disks(&cluster), cluster.now);
    let listed = |state: &State| {
        let call = Locate { file: Target::Path("/file".into()), offset: 0, limit: 1 };
        state.locate(&admin(), &call, now).unwrap().blocks[0].nodes.len()
    };

    let mut unreported = State::load(&config(), &backup[..], 1).unwrap();
    unreported.begin_incarnation(now.wall_ms);
    assert_eq!(listed(&unreported), 0);
    restore(&mut cluster, &backup, 1);
    assert_eq!((listed(&cluster.leader), cluster.report().missing_blocks), (0, 1));
    assert!(disks(&cluster) == before);
    assert_eq!(cluster.leader.kept().unwrap().unknown_replicas, 3);

    cluster.call(ReleaseKept).unwrap();
    cluster.run(2000);
    (1..=3).for_each(|node| cluster.reconnect(NodeId(node)));
    cluster.run(DELAY_MS);
    assert_eq!(cluster.replicas(), 0);
}
