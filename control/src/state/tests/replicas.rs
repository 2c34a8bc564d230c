//! Reports, hints, and which replicas may be deleted.

use ringfs_core::ReplicaState::{Finalized, Writing};
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, ErrorKind, NodeId, Replica, Stamp};
use ringfs_rpc::name::*;
use ringfs_rpc::node::{BlockReport, Deletion, ReportPart};

use super::cluster::{Cluster, POOL, delete, ids, kind, reloaded};
use crate::state::nodes::MAX_DELETIONS;

fn tell(cluster: &mut Cluster, node: NodeId, part: ReportPart, replicas: &[Replica]) {
    let replicas = replicas.iter().map(|&replica| (replica, Class::Ssd)).collect();
    let report = BlockReport { part, replicas, removed: Vec::new() };
    cluster.leader.block_report(node, &report, cluster.now).unwrap();
}

/// The numbers of under-replicated blocks, missing blocks and corrupt replicas.
fn health(cluster: &Cluster) -> [u64; 3] {
    let report = cluster.report();
    [report.under_replicated_blocks, report.missing_blocks, report.corrupt_replicas]
}

fn holders(cluster: &Cluster) -> Vec<NodeId> {
    ids(&cluster.locate("/f").blocks[0])
}

#[test]
fn only_a_block_that_this_namespace_has_freed_is_deleted() {
    let mut cluster = Cluster::new("a");
    let freed = cluster.put("/freed", &[1])[0].id;
    cluster.call(delete("/freed")).unwrap();
    cluster.heartbeats();
    let (_, open) = cluster.flush("/open", 1);
    let future = BlockId::new(POOL, open.id.sequence() + 1);
    let foreign = BlockId::new(POOL + 1, freed.sequence());
    for block in [freed, future, foreign] {
        let replica = Replica { block, stamp: Stamp::FIRST, len: 1, state: Finalized };
        cluster.node(NodeId(1)).replicas.insert(block, replica);
    }
    cluster.reconnect(NodeId(1));
    cluster.pass(60_000);
    assert!(cluster.node(NodeId(1)).replicas.keys().eq(&[open.id, future, foreign]));
}

#[test]
fn a_stale_replica_goes_only_while_a_live_node_is_known_to_hold_the_block() {
    let mut cluster = with_a_spared_replica();
    cluster.reconnect(NodeId(1));
    cluster.pass(1000);
    cluster.heartbeats();
    assert_eq!((holders(&cluster), cluster.replicas()), (vec![NodeId(1)], 1));
}

#[test]
fn a_spared_replica_goes_with_its_file() {
    let mut cluster = with_a_spared_replica();
    cluster.call(delete("/f")).unwrap();
    cluster.pass(1000);
    cluster.heartbeats();
    assert!(cluster.node(NodeId(2)).replicas.is_empty());
}

/// Node 2 has reported a stale replica of `/f`, and node 1 is away with the good one.
fn with_a_spared_replica() -> Cluster {
    let mut cluster = Cluster::new("ab");
    cluster.put("/f", &[10]);
    cluster.node(NodeId(2)).is_up = false;
    cluster.call(Truncate { path: "/f".into(), len: 5 }).unwrap();
    cluster.follower = reloaded(&cluster.leader);
    cluster.fail_over();
    cluster.node(NodeId(1)).is_up = false;
    cluster.reconnect(NodeId(2));
    cluster.pass(1000);
    assert_eq!((holders(&cluster), cluster.replicas()), (vec![NodeId(1)], 2));
    cluster
}

#[test]
fn a_stale_replica_is_kept_while_the_others_are_damaged() {
    let mut cluster = Cluster::new("ab");
    let LocatedBlock { id: block, stamp, .. } = cluster.put("/f", &[10])[0];
    cluster.leader.report_corrupt(&ReportCorrupt { block, stamp, node: NodeId(1) });
    cluster.node(NodeId(2)).is_up = false;
    cluster.call(Truncate { path: "/f".into(), len: 5 }).unwrap();
    cluster.reconnect(NodeId(2));
    cluster.pass(1000);
    assert_eq!((holders(&cluster), cluster.replicas()), (vec![NodeId(1)], 2));
}

#[test]
fn a_report_that_the_writer_overtook_harms_nothing() {
    let mut cluster = Cluster::new("ab");
    let block = cluster.put("/f", &[10])[0].id;
    cluster.call(Truncate { path: "/f".into(), len: 5 }).unwrap();
    for (stamp, len, state) in [(1, 10, Finalized), (3, 2, Writing), (4, 9, Finalized)] {
        let replica = Replica { block, stamp: Stamp(stamp), len, state };
        tell(&mut cluster, NodeId(1), ReportPart::Changes, &[replica]);
        cluster.pass(5000);
        assert_eq!((holders(&cluster).len(), cluster.replicas(), health(&cluster)[2]), (2, 2, 0));
    }
}

#[test]
fn a_new_leader_finds_the_deletions_that_the_old_one_never_sent() {
    let mut cluster = Cluster::new("abc");
    cluster.put("/f", &[1, 1]);
    cluster.call(delete("/f")).unwrap();
    cluster.fail_over();
    cluster.heartbeats();
    assert_eq!(cluster.replicas(), 0);
}

#[test]
fn orders_beyond_the_queue_are_found_by_a_full_report() {
    let mut cluster = Cluster::new("a");
    cluster.put("/f", &[1]);
    for _ in 0..MAX_DELETIONS {
        let filler = Deletion { block: BlockId::new(POOL, 99), max_stamp: Stamp::MAX };
        cluster.leader.nodes.order(0, filler);
    }
    cluster.call(delete("/f")).unwrap();
    let beats = (1..100).find(|_| {
        cluster.heartbeats();
        cluster.replicas() == 0
    });
    assert_eq!(beats, Some(17));
}

#[test]
fn a_full_report_removes_and_adds_hints() {
    let mut cluster = Cluster::new("abcd");
    let block = cluster.put("/f", &[1]).remove(0);
    cluster.put("/others", &[1; 3000]);
    let lost = block.nodes[0].id;
    let spare = (1..=4).map(NodeId).find(|node| !ids(&block).contains(node)).unwrap();
    let disk = std::mem::take(&mut cluster.node(lost).replicas);
    cluster.reconnect(lost);
    cluster.pass(3000);
    assert_eq!(holders(&cluster), ids(&block)[1..]);
    assert_eq!(health(&cluster), [disk.len() as u64, 0, 0]);
    tell(&mut cluster, spare, ReportPart::Changes, &[disk[&block.id]]);
    assert_eq!(holders(&cluster)[2], spare);
}

#[test]
fn an_unfinished_report_or_a_replica_that_changed_during_one_loses_no_hint() {
    let mut cluster = Cluster::new("a");
    let block = cluster.put("/f", &[1])[0].id;
    tell(&mut cluster, NodeId(1), ReportPart::Full { first: true, last: false }, &[]);
    cluster.pass(5000);
    tell(&mut cluster, NodeId(1), ReportPart::Full { first: false, last: true }, &[]);
    cluster.pass(1000);
    assert_eq!(holders(&cluster), [NodeId(1)]);
    let replica = cluster.node(NodeId(1)).replicas[&block];
    tell(&mut cluster, NodeId(1), ReportPart::Changes, &[replica]);
    cluster.pass(5000);
    assert_eq!(holders(&cluster), [NodeId(1)]);
}

#[test]
fn a_late_close_names_no_node_that_has_lost_the_replica_since() {
    for (is_lost, late_ms) in [(true, 0), (true, 5000), (false, 0), (false, 5000)] {
        let mut cluster = Cluster::new("ab");
        let (handle, block) = cluster.flush("/f", 1);
        let last = Some(cluster.store(&block, 1, Finalized));
        let disk = std::mem::take(&mut cluster.node(NodeId(1)).replicas);
        cluster.reconnect(NodeId(1));
        cluster.pass(late_ms);
        cluster.call(Complete { handle, last }).unwrap();
        cluster.pass(2000);
        assert_eq!(holders(&cluster).len(), 2, "its report may be on its way");
        if !is_lost {
            cluster.node(NodeId(1)).replicas = disk;
            cluster.announce(NodeId(1), block.id);
        }
        cluster.pass(2000);
        for _ in 0..2 {
            assert_eq!(holders(&cluster).contains(&NodeId(1)), !is_lost, "{late_ms} ms late");
            cluster.fail_over();
        }
    }
}

#[test]
fn no_number_of_full_reports_confirms_a_late_close() {
    for (before, after) in (1..6).flat_map(|before| (0..6).map(move |after| (before, after))) {
        let mut cluster = Cluster::new("ab");
        cluster.pass(5000);
        let (handle, block) = cluster.flush("/f", 1);
        let last = Some(cluster.store(&block, 1, Finalized));
        cluster.node(NodeId(1)).replicas.clear();
        for _ in 0..before {
            cluster.reconnect(NodeId(1));
            (0..5).for_each(|_| cluster.pass(1000));
        }
        cluster.call(Complete { handle, last }).unwrap();
        (0..after).for_each(|_| cluster.reconnect(NodeId(1)));
        (0..10).for_each(|_| cluster.pass(1000));
        assert_eq!(holders(&cluster), [NodeId(2)], "{before} reports before, and {after} after");
    }
}

#[test]
fn dead_nodes_come_last_and_do_not_count() {
    let mut cluster = Cluster::new("abc");
    let nodes = ids(&cluster.put("/f", &[1])[0]);
    cluster.node(nodes[0]).is_up = false;
    cluster.pass(10_000);
    assert_eq!((health(&cluster), holders(&cluster)[2]), ([1, 0, 0], nodes[0]));
    let changes = Changes { replication: Some(2), ..Changes::default() };
    cluster.call(SetAttributes { path: "/f".into(), changes }).unwrap();
    assert_eq!(health(&cluster), [0, 0, 0]);
    cluster.nodes.values_mut().for_each(|node| node.is_up = false);
    cluster.pass(10_000);
    assert_eq!(health(&cluster), [0, 1, 0]);
    nodes.iter().for_each(|&node| cluster.reconnect(node));
    cluster.pass(0);
    assert_eq!((health(&cluster), cluster.replicas()), ([0, 0, 0], 3));
}

#[test]
fn a_damaged_replica_is_counted_offered_last_and_kept() {
    let mut cluster = Cluster::new("abc");
    let block = cluster.put("/f", &[10]).remove(0);
    let nodes = ids(&block);
    for (stamp, node) in [(Stamp(2), nodes[2]), (block.stamp, NodeId(9)), (block.stamp, nodes[0])] {
        cluster.leader.report_corrupt(&ReportCorrupt { block: block.id, stamp, node });
    }
    cluster.node(nodes[1]).replicas.get_mut(&block.id).unwrap().len = 9;
    nodes.iter().for_each(|&node| cluster.reconnect(node));
    cluster.pass(5000);
    assert_eq!(holders(&cluster), [nodes[2], nodes[0], nodes[1]]);
    assert_eq!((health(&cluster), cluster.replicas()), ([1, 0, 2], 3));
    cluster.call(delete("/f")).unwrap();
    cluster.heartbeats();
    assert_eq!((health(&cluster), cluster.replicas()), ([0, 0, 0], 0));
}

#[test]
fn the_last_report_before_a_close_decides_whether_a_replica_is_damaged() {
    for is_mended in [false, true] {
        let mut cluster = Cluster::new("a");
        let (node, (handle, block)) = (NodeId(1), cluster.flush("/f", 1));
        let report = |cluster: &mut Cluster| {
            for state in [&mut cluster.leader, &mut cluster.follower] {
                cluster.nodes[&node].report(node, block.id, state, cluster.now).unwrap();
            }
        };
        cluster.node(node).rot.insert(block.id, 1);
        report(&mut cluster);
        let last = Some(cluster.store(&block, 1, Finalized));
        cluster.node(node).rot.retain(|_, _| !is_mended);
        report(&mut cluster);
        // Until the close, a report of damage may be on its way.
        assert_eq!(health(&cluster)[2], 1);
        cluster.call(Complete { handle, last }).unwrap();
        let report = cluster.follower.report(cluster.now);
        assert_eq!([report.missing_blocks, report.corrupt_replicas], [u64::from(!is_mended); 2]);
    }
}

#[test]
fn a_node_must_register_with_a_loaded_image() {
    let cluster = Cluster::new("a");
    let status = cluster.nodes[&NodeId(1)].status();
    let refusal = reloaded(&cluster.leader).heartbeat(NodeId(1), status, cluster.now);
    assert_eq!(kind(refusal), ErrorKind::Unavailable);
}
