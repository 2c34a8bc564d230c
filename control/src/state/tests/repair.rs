//! When replicas are copied, checked and discarded.

use ringfs_core::ReplicaState::Finalized;
use ringfs_core::{BlockId, ErrorKind, NodeId};
use ringfs_rpc::name::*;
use ringfs_rpc::roster::Duty;

use super::cluster::{BLOCK, Cluster, admin, create, delete, ids, kind, reloaded};
use super::orders::DELAY_MS;
use crate::state::{Action, State};

fn rot(cluster: &mut Cluster, node: NodeId, block: BlockId, cells: u8) {
    cluster.node(node).rot.insert(block, cells);
    cluster.announce(node, block);
}

fn located(state: &State, path: &str) -> Vec<NodeId> {
    let call = Locate { file: Target::Path(path.into()), offset: 0, limit: 1 };
    let mut nodes = ids(&state.locate(&admin(), &call, Default::default()).unwrap().blocks[0]);
    nodes.sort();
    nodes
}

#[test]
fn a_dead_node_is_replaced_after_the_delay_and_is_surplus_when_it_returns() {
    let mut cluster = Cluster::started("aaaa");
    let block = cluster.put("/f", &[10]).remove(0);
    let dead = block.nodes[0].id;
    cluster.node(dead).is_up = false;
    assert_eq!(cluster.run(5000), 0);
    assert!(!ids(&cluster.put("/later", &[1])[0]).contains(&dead));
    assert_eq!(cluster.run(DELAY_MS - 6000), 0);
    assert_eq!(cluster.run(1000), 1);
    for state in [&cluster.leader, &cluster.follower] {
        assert_eq!(located(state, "/f"), cluster.intact(block.id));
        assert_eq!(state.stored.blocks.overflow.len(), 0);
    }
    cluster.node(dead).is_up = true;
    cluster.run(2000);
    assert_eq!((cluster.intact(block.id).len(), cluster.replicas()), (3, 6));
    assert_eq!(located(&cluster.follower, "/f"), cluster.intact(block.id));
}

#[test]
fn a_block_with_one_copy_left_gets_a_second_at_once() {
    let mut cluster = Cluster::started("aaaaa");
    let block = cluster.put("/f", &[10]).remove(0);
    block.nodes[..2].iter().for_each(|node| cluster.node(node.id).is_up = false);
    assert_eq!((cluster.run(4000), cluster.run(1000)), (0, 1));
    assert_eq!(cluster.intact(block.id).len(), 2);
    cluster.run(DELAY_MS);
    assert_eq!(cluster.intact(block.id).len(), 3);
}

#[test]
fn the_most_endangered_go_first_and_more_blocks_than_the_queue_holds_are_all_repaired() {
    let mut cluster = Cluster::started("aaaa");
    let blocks = cluster.put("/f", &[1; 3000]);
    let last = blocks.last().unwrap();
    let lost = last.nodes[0].id;
    rot(&mut cluster, last.nodes[1].id, last.id, 1);
    cluster.node(lost).replicas.clear();
    cluster.reconnect(lost);
    cluster.pass(3000);
    // A new leader starts from a survey.
    cluster.orders.clear();
    cluster.fail_over();
    cluster.plan();
    assert!(matches!(&cluster.orders[0], Action::Fetch { call, .. } if call.block.id == last.id));
    assert!((64..=128).contains(&cluster.orders.len()), "two targets take them all");
    cluster.settle();
    assert!(blocks.iter().all(|block| cluster.intact(block.id).len() == 3));
    let roster = cluster.leader.roster(cluster.now);
    assert_eq!((roster.repairs_queued, roster.repairs_running), (0, 0));
}

#[test]
fn a_node_has_few_large_blocks_under_way() {
    let mut cluster = Cluster::started("aa");
    let wide =
        Create { replication: Some(1), block_size: Some(1 << 27), ..create("/f", Start::Open) };
    let (handle, mut last) = (cluster.call(wide).unwrap().handle, None);
    for _ in 0..6 {
        let block = cluster.call(AddBlock { handle, previous: last, exclude: vec![] }).unwrap();
        last = Some(cluster.store(&block, 1 << 27, Finalized));
    }
    cluster.call(Complete { handle, last }).unwrap();
    cluster.set_replication("/f", 2);
    cluster.plan();
    assert_eq!((cluster.orders.len(), cluster.settle(), cluster.replicas()), (4, 6, 12));
}

#[test]
fn what_cannot_be_placed_costs_nothing_until_a_node_has_room() {
    let mut cluster = Cluster::started("aaa");
    cluster.node(NodeId(3)).is_up = false;
    cluster.run(DELAY_MS + 1000);
    cluster.put("/f", &[BLOCK; 10]);
    assert!(cluster.leader.stored.blocks.troubled.is_empty() && !cluster.leader.work());
    cluster.node(NodeId(3)).free_bytes = BLOCK - 1;
    cluster.reconnect(NodeId(3));
    assert_eq!(cluster.run(5000), 0);
    cluster.node(NodeId(3)).free_bytes = 1 << 30;
    assert_eq!((cluster.run(2000), cluster.replicas()), (10, 30));
}

#[test]
fn a_block_that_cannot_be_mended_is_kept_and_tried_ever_more_rarely() {
    let mut cluster = Cluster::started("aaaa");
    let block = cluster.put("/f", &[10]).remove(0);
    ids(&block).into_iter().for_each(|node| rot(&mut cluster, node, block.id, 1));
    assert!((6..=9).contains(&cluster.run(200_000)));
    assert_eq!((cluster.replicas(), cluster.report().missing_blocks), (3, 1));
}

#[test]
fn damage_is_repaired_with_a_spare_node_or_without() {
    for racks in ["aaa", "aaaa"] {
        for damaged in 1..=3 {
            let mut cluster = Cluster::started(racks);
            let block = cluster.put("/f", &[10]).remove(0);
            for (at, node) in ids(&block).into_iter().enumerate().take(damaged) {
                rot(&mut cluster, node, block.id, 1 << at);
            }
            cluster.settle();
            assert_eq!((cluster.intact(block.id).len(), cluster.replicas()), (3, 3));
            for state in [&cluster.leader, &cluster.follower] {
                assert_eq!(state.report(cluster.now).corrupt_replicas, 0);
                assert_eq!(located(state, "/f"), cluster.intact(block.id));
            }
        }
    }
}

#[test]
fn a_deposed_leader_drops_the_complaints_that_it_has_not_settled() {
    let mut cluster = Cluster::started("aaa");
    let LocatedBlock { id: block, stamp, .. } = cluster.put("/f", &[10])[0];
    cluster.leader.report_corrupt(&ReportCorrupt { block, stamp, node: NodeId(1) });
    assert_eq!(cluster.report().corrupt_replicas, 1);
    cluster.leader.follow();
    assert_eq!(cluster.report().corrupt_replicas, 0);
}

#[test]
fn a_vouch_settles_a_readers_complaint_and_a_short_replica() {
    let mut cluster = Cluster::started("aaa");
    let LocatedBlock { id: block, stamp, .. } = cluster.put("/f", &[10])[0];
    let complaint = ReportCorrupt { block, stamp, node: NodeId(1) };
    cluster.leader.report_corrupt(&complaint);
    assert_eq!((cluster.settle(), cluster.report().corrupt_replicas), (1, 0));
    cluster.node(NodeId(1)).rot.insert(block, 1);
    cluster.leader.report_corrupt(&complaint);
    assert_eq!((cluster.settle(), cluster.intact(block).len()), (2, 3));
    cluster.node(NodeId(2)).replicas.get_mut(&block).unwrap().len = 9;
    cluster.announce(NodeId(2), block);
    assert_eq!((cluster.settle(), cluster.nodes[&NodeId(2)].replicas[&block].len), (2, 10));
}

#[test]
fn a_lower_replication_keeps_the_only_good_copy_although_nobody_knew_of_the_damage() {
    for good in (1..=3).map(NodeId) {
        let mut cluster = Cluster::started("aaa");
        let block = cluster.put("/f", &[10])[0].id;
        for (_, node) in cluster.nodes.iter_mut().filter(|(id, _)| **id != good) {
            node.rot.insert(block, 1);
        }
        cluster.set_replication("/f", 1);
        cluster.settle();
        assert_eq!((cluster.intact(block), cluster.replicas()), (vec![good], 1));
    }
}

#[test]
fn a_late_discard_spares_a_replica_that_has_become_the_survivor() {
    for fails_over in [false, true] {
        let mut cluster = Cluster::started("aa");
        let block = cluster.put("/f", &[10])[0].id;
        cluster.set_replication("/f", 1);
        cluster.plan();
        let vouch = cluster.orders.pop_front().unwrap();
        let (survivor, _) = cluster.execute(&vouch, true).unwrap();
        cluster.plan();
        let late = cluster.orders.pop_front().unwrap();
        rot(&mut cluster, survivor, block, 1);
        if fails_over {
            cluster.fail_over();
        }
        cluster.run(130_000);
        assert!(cluster.nodes[&survivor].replicas.is_empty());
        cluster.execute(&late, true);
        assert_eq!(cluster.intact(block).len(), 1);
    }
}

#[test]
fn a_second_rack_gets_a_replica_and_a_lower_replication_keeps_it() {
    let mut cluster = Cluster::started("aaab");
    cluster.node(NodeId(4)).is_up = false;
    cluster.run(5000);
    let block = cluster.put("/f", &[10])[0].id;
    cluster.node(NodeId(4)).free_bytes = 100;
    cluster.reconnect(NodeId(4));
    assert!(cluster.leader.is_misplaced(block, cluster.leader.stored.blocks.get(block)));
    for replication in [3, 2] {
        cluster.set_replication("/f", replication);
        cluster.run(2000);
        assert_eq!(cluster.replicas(), replication.into());
        assert!(cluster.intact(block).contains(&NodeId(4)));
    }
}

#[test]
fn a_stall_or_an_isolation_of_the_leader_starts_no_repair() {
    let mut cluster = Cluster::started("aaaaa");
    cluster.put("/f", &[1; 20]);
    cluster.now.steady_ms += 2 * DELAY_MS;
    assert_eq!(ids(&cluster.put("/after", &[1])[0]).len(), 3);
    cluster.leader.tick(cluster.now);
    assert_eq!((cluster.settle(), cluster.report().under_replicated_blocks), (0, 0));

    cluster.nodes.values_mut().for_each(|node| node.is_up = false);
    cluster.run(2 * DELAY_MS);
    for node in (1..=5).map(NodeId) {
        cluster.node(node).is_up = true;
        assert_eq!(cluster.run(1000), 0);
    }
}

#[test]
fn a_member_that_has_just_started_waits_for_the_reports() {
    let mut cluster = Cluster::started("aaaa");
    let block = cluster.put("/f", &[10]).remove(0);
    let image = reloaded(&cluster.leader);
    cluster.set_replication("/f", 4);
    cluster.settle();
    let newest = *cluster.intact(block.id).iter().find(|it| !ids(&block).contains(it)).unwrap();
    cluster.follower = image;
    cluster
        .follower
        .stored
        .blocks
        .edit(&cluster.follower.nodes, block.id, |it, _| it.set_replication(4));
    cluster.node(newest).is_up = false;
    cluster.fail_over();
    assert_eq!(cluster.run(3000), 0);
    cluster.nodes[&newest].register(newest, &mut cluster.leader, cluster.now).unwrap();
    assert_eq!(cluster.run(3000), 0);
    cluster.reconnect(newest);
    assert_eq!((cluster.run(20_000), located(&cluster.leader, "/f").len()), (0, 4));
}

#[test]
fn a_copy_that_an_append_a_truncate_or_a_delete_overtook_does_not_count() {
    for race in 0..3 {
        let mut cluster = Cluster::started("aaaa");
        let block = cluster.put("/f", &[10])[0].id;
        cluster.set_replication("/f", 4);
        cluster.plan();
        let fetch = cluster.orders.pop_front().unwrap();
        let (target, _) = cluster.execute(&fetch, false).unwrap();
        cluster.set_replication("/f", 3);
        match race {
            0 => {
                // Under the same stamp.
                let opened = cluster.call(Append { path: "/f".into() }).unwrap();
                let last = Some(cluster.store(&opened.block.unwrap(), 20, Finalized));
                cluster.call(Complete { handle: opened.handle, last }).unwrap();
            }
            1 => cluster.call(Truncate { path: "/f".into(), len: 5 }).unwrap(),
            _ => cluster.call(delete("/f")).unwrap(),
        }
        cluster.execute(&fetch, true);
        cluster.announce(target, block);
        cluster.run(10_000);
        assert!(cluster.nodes[&target].replicas.is_empty());
        assert_eq!(cluster.replicas(), if race == 2 { 0 } else { 3 });
    }
}

/// Appends to `/f`, whose only replica then turns out to be on the other of two nodes.
fn move_while_open(cluster: &mut Cluster) -> (BlockId, Handle, NodeId) {
    let block = cluster.put("/f", &[10])[0].id;
    cluster.set_replication("/f", 1);
    cluster.settle();
    let opened = cluster.call(Append { path: "/f".into() }).unwrap();
    let from = opened.block.unwrap().nodes[0].id;
    let (to, replica) = (NodeId(3 - from.0), cluster.node(from).replicas.remove(&block).unwrap());
    cluster.node(to).replicas.insert(block, replica);
    [to, from].into_iter().for_each(|node| cluster.announce(node, block));
    (block, opened.handle, to)
}

#[test]
fn recovery_finds_a_block_that_moved_just_before_it_was_reopened() {
    let mut cluster = Cluster::started("aa");
    let (block, handle, to) = move_while_open(&mut cluster);
    cluster.call(Release { handle }).unwrap();
    cluster.run(3000);
    assert_eq!((cluster.stat("/f").is_open, cluster.stat("/f").len), (false, 10));
    assert_eq!(cluster.intact(block), [to]);
}

#[test]
fn recovery_waits_little_for_a_frozen_node_and_not_at_all_for_a_dead_one() {
    for (silent_ms, most_ms) in [(0, 2000), (5000, 0)] {
        let mut cluster = Cluster::started("aaa");
        let (_, block) = cluster.flush("/f", 10);
        cluster.nodes.values_mut().for_each(|it| it.replicas.get_mut(&block.id).unwrap().len = 30);
        cluster.node(NodeId(1)).is_up = false;
        cluster.run(silent_ms);
        cluster.begin(RecoverLease { path: "/f".into() });
        while let Some(action) = cluster.leader.poll() {
            if !matches!(&action, Action::Fence { node, .. } if node.id == NodeId(1)) {
                cluster.carry_out(action);
            }
        }
        cluster.run(most_ms);
        assert_eq!((cluster.stat("/f").is_open, cluster.stat("/f").len), (false, 30));
    }
}

#[test]
fn a_node_without_a_replica_proves_a_block_empty_only_if_it_cannot_have_lost_one() {
    for has_restarted in [false, true] {
        let mut cluster = Cluster::started("aa");
        cluster.call(create("/f", Start::WithBlock)).unwrap();
        cluster.node(NodeId(2)).is_up = false;
        cluster.node(NodeId(1)).is_up = !has_restarted;
        cluster.run(5000);
        cluster.reconnect(NodeId(1));
        let recover = || RecoverLease { path: "/f".into() };
        if has_restarted {
            assert_eq!(kind(cluster.call(recover())), ErrorKind::NoReplicas);
            cluster.assign(NodeId(2), Duty::Retire);
        }
        cluster.call(recover()).unwrap();
        assert_eq!(cluster.report().blocks, 0);
    }
}

#[test]
fn a_lost_replica_is_noticed_however_often_its_node_reconnects() {
    for times in 1..10 {
        let mut cluster = Cluster::started("aa");
        cluster.put("/f", &[1]);
        cluster.run(5000);
        (0..times).for_each(|_| cluster.reconnect(NodeId(1)));
        cluster.node(NodeId(1)).replicas.clear();
        (0..times).for_each(|_| cluster.reconnect(NodeId(1)));
        assert_eq!((cluster.run(15_000), cluster.replicas()), (1, 2));
    }
}

#[test]
fn a_block_that_moved_just_before_an_append_of_nothing_is_found() {
    let mut cluster = Cluster::started("aa");
    let (block, handle, to) = move_while_open(&mut cluster);
    cluster.call(Complete { handle, last: None }).unwrap();
    cluster.run(10_000);
    for state in [&cluster.leader, &cluster.follower] {
        assert_eq!((located(state, "/f"), cluster.intact(block)), (vec![to], vec![to]));
    }
}

#[test]
fn a_follower_that_knows_no_live_holder_leaves_a_locate_to_the_leader() {
    let mut cluster = Cluster::started("a");
    cluster.put("/f", &[1]);
    let call = Locate { file: Target::Path("/f".into()), offset: 0, limit: 1 };
    cluster.follower.locate_surely(&admin(), &call, cluster.now).unwrap();
    cluster.node(NodeId(1)).is_up = false;
    cluster.run(5000);
    cluster.leader.locate_surely(&admin(), &call, cluster.now).unwrap();
    let refusal = cluster.follower.locate_surely(&admin(), &call, cluster.now);
    assert_eq!(kind(refusal), ErrorKind::NotLeader);
}

#[test]
fn a_late_reply_to_a_discard_does_not_hide_a_replica_that_came_back() {
    let mut cluster = Cluster::started("aa");
    let block = cluster.put("/f", &[10])[0].id;
    cluster.set_replication("/f", 1);
    cluster.plan();
    let vouch = cluster.orders.pop_front().unwrap();
    cluster.execute(&vouch, true);
    cluster.plan();
    let Some(Action::Discard { node, call }) = cluster.orders.pop_front() else { panic!() };
    // A failed device forgets a replica only until it is opened again.
    let disk = std::mem::take(&mut cluster.node(node.id).replicas);
    cluster.announce(node.id, block);
    cluster.node(node.id).replicas = disk;
    cluster.announce(node.id, block);
    cluster.leader.discarded(node.id, &call, Ok(()));
    assert_eq!(located(&cluster.leader, "/f").len(), 2);
    assert_eq!((cluster.settle(), cluster.replicas()), (2, 1));
}

#[test]
fn a_late_reply_to_a_fetch_does_not_vouch_for_a_replica_that_was_lost_or_damaged_since() {
    for is_lost in [true, false] {
        let mut cluster = Cluster::started("aaaa");
        let block = cluster.put("/f", &[10])[0].id;
        cluster.set_replication("/f", 4);
        cluster.plan();
        let Some(Action::Fetch { node, call }) = cluster.orders.pop_front() else { panic!() };
        if is_lost {
            cluster.reconnect(node.id);
        } else {
            cluster.node(node.id).fetch(&call, 0).unwrap();
            rot(&mut cluster, node.id, block, 1);
        }
        cluster.leader.fetched(node.id, &call, Ok(()));
        cluster.run(5000);
        assert_eq!(cluster.intact(block).len(), 4, "lost: {is_lost}");
    }
}
