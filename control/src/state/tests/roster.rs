//! Duties, the allow-list and balance.

use ringfs_core::ErrorKind::{Busy, InvalidArgument, NotFound, PermissionDenied};
use ringfs_core::NodeId;
use ringfs_core::ReplicaState::Finalized;
use ringfs_rpc::name::{Append, Complete};
use ringfs_rpc::roster::{Balance, BalanceProgress, Duty, EditAllowList, ListEdit, SetDuty};

use super::cluster::{BLOCK, Cluster, admin, delete, ids, kind, reloaded};
use super::orders::DELAY_MS;
use crate::state::{Action, Applied};

/// Whether it can stop, and the closed and open blocks that are left.
fn left(cluster: &Cluster, node: NodeId) -> (bool, u64, u64) {
    let entry = cluster.leader.roster(cluster.now).nodes.into_iter().find(|it| it.id == node);
    entry.map(|it| (it.can_stop, it.closed_blocks_left, it.open_blocks_left)).unwrap()
}

fn allow(entries: &[&str]) -> EditAllowList {
    edit(ListEdit::Set, entries)
}

fn edit(edit: ListEdit, entries: &[&str]) -> EditAllowList {
    EditAllowList { edit, entries: entries.iter().map(|&entry| entry.into()).collect() }
}

fn balance(cluster: &mut Cluster, threshold_percent: u8) -> BalanceProgress {
    let progress = (0..60).map(|_| {
        cluster.run(1000);
        cluster.leader.balance(&admin(), &Balance { threshold_percent }, cluster.now).unwrap()
    });
    { progress }.find(|progress| progress.is_done).unwrap()
}

#[test]
fn a_drain_waits_for_open_blocks_and_goes_on_under_a_new_leader() {
    let mut cluster = Cluster::started("aaaa");
    let blocks = cluster.put("/f", &[1; 20]);
    let (handle, open) = cluster.flush("/open", 1);
    let node = open.nodes[0].id;
    cluster.assign(node, Duty::Drain);
    assert!(cluster.leader.advice(cluster.session, cluster.now)[0].must_leave);
    cluster.follower = reloaded(&cluster.leader);
    cluster.fail_over();
    assert_eq!((cluster.leader.duty(node), left(&cluster, node).0), (Duty::Drain, false));
    cluster.run(6000);
    assert!(!ids(&cluster.put("/later", &[1])[0]).contains(&node));
    assert_eq!(left(&cluster, node), (false, 0, 1));
    assert_eq!(kind(cluster.call(SetDuty { node, duty: Duty::Retire })), Busy);

    let last = Some(cluster.store(&open, 1, Finalized));
    cluster.call(Complete { handle, last }).unwrap();
    assert_eq!(left(&cluster, node), (false, 1, 0));
    cluster.run(2000);
    assert_eq!(left(&cluster, node), (true, 0, 0));
    cluster.node(node).is_up = false;
    assert!(blocks.iter().chain([&open]).all(|block| cluster.intact(block.id).len() == 3));
    cluster.assign(node, Duty::Retire);
    assert_eq!(cluster.report().datanodes.len(), 3);
}

#[test]
fn a_drain_with_no_spare_node_says_what_is_left() {
    let mut cluster = Cluster::started("aaa");
    cluster.put("/f", &[1; 5]);
    cluster.put("/g", &[1; 2]);
    cluster.assign(NodeId(1), Duty::Drain);
    assert_eq!((cluster.run(5000), left(&cluster, NodeId(1))), (0, (false, 7, 0)));
    let opened = cluster.call(Append { path: "/g".into() }).unwrap();
    assert_eq!(opened.block, None);
    cluster.call(delete("/g")).unwrap();
    cluster.set_replication("/f", 2);
    cluster.run(2000);
    assert_eq!((left(&cluster, NodeId(1)), cluster.replicas()), ((true, 0, 0), 10));
}

#[test]
fn maintenance_copies_only_what_would_be_exposed_until_it_expires() {
    let mut cluster = Cluster::started("aaaa");
    let block = cluster.put("/f", &[1]).remove(0);
    let node = block.nodes[0].id;
    cluster.assign(node, Duty::Maintenance { until_ms: cluster.now.wall_ms + 2 * DELAY_MS });
    assert_eq!((cluster.run(1000), left(&cluster, node)), (0, (true, 0, 0)));
    assert_eq!(ids(&cluster.locate("/f").blocks[0])[2], node);
    cluster.node(node).is_up = false;
    assert_eq!(cluster.run(2 * DELAY_MS - 2000), 0);
    assert_eq!((cluster.run(1000), cluster.leader.duty(node)), (1, Duty::Serve));

    cluster.set_replication("/f", 1);
    cluster.settle();
    let node = cluster.intact(block.id)[0];
    cluster.assign(node, Duty::Maintenance { until_ms: u64::MAX });
    cluster.pass(1000);
    assert_eq!(left(&cluster, node), (false, 1, 0));
    assert_eq!((cluster.run(2000), left(&cluster, node)), (1, (true, 0, 0)));
}

#[test]
fn a_report_ahead_of_the_log_lets_no_node_stop() {
    let mut cluster = Cluster::started("aaa");
    cluster.put("/f", &[1]);
    cluster.assign(NodeId(1), Duty::Maintenance { until_ms: u64::MAX });
    for is_ahead in [true, false] {
        cluster.reconnect(NodeId(2));
        if is_ahead {
            cluster.leader.doubt_reports(NodeId(2));
        }
        cluster.run(10_000);
        assert_eq!(left(&cluster, NodeId(1)).0, !is_ahead);
    }
}

#[test]
fn a_replica_that_a_restarted_leader_only_remembers_lets_no_node_stop() {
    let mut cluster = Cluster::started("aaa");
    cluster.put("/f", &[1]);
    cluster.assign(NodeId(1), Duty::Maintenance { until_ms: u64::MAX });
    cluster.follower = reloaded(&cluster.leader);
    cluster.node(NodeId(2)).replicas.clear();
    cluster.fail_over();
    for _ in 0..10 {
        cluster.pass(1000);
        assert!(!left(&cluster, NodeId(1)).0);
    }
    cluster.run(2000);
    assert_eq!(left(&cluster, NodeId(1)), (true, 0, 0));
}

#[test]
fn a_dead_node_that_is_retired_is_replaced_at_once() {
    let mut cluster = Cluster::started("aaaa");
    let block = cluster.put("/f", &[1]).remove(0);
    cluster.node(block.nodes[0].id).is_up = false;
    cluster.run(5000);
    cluster.assign(block.nodes[0].id, Duty::Retire);
    assert_eq!((cluster.settle(), cluster.intact(block.id).len()), (1, 3));
}

#[test]
fn the_allow_list_shuts_out_only_nodes_that_are_not_needed() {
    let mut cluster = Cluster::started("aaaa");
    cluster.put("/f", &[1; 20]);
    cluster.run(1000);
    let list = || allow(&["10.0.0.1", "10.0.0.2:1", &NodeId(3).to_string(), "10.0.0.4:2"]);
    assert_eq!(kind(cluster.call(list())), Busy);
    cluster.assign(NodeId(4), Duty::Drain);
    cluster.run(3000);
    cluster.call(list()).unwrap();
    let (now, mut restarted) = (cluster.now, reloaded(&cluster.leader));
    for state in [&mut cluster.leader, &mut cluster.follower, &mut restarted] {
        let node = &cluster.nodes[&NodeId(4)];
        assert_eq!(kind(state.heartbeat(NodeId(4), node.status(), now)), PermissionDenied);
        assert_eq!(kind(node.register(NodeId(4), state, now)), PermissionDenied);
        assert_eq!(kind(node.register(NodeId(5), state, now)), PermissionDenied);
        (1..=3).for_each(|id| node.register(NodeId(id), state, now).unwrap());
    }
    cluster.call(allow(&[])).unwrap();
    cluster.reconnect(NodeId(4));
}

#[test]
fn edits_of_the_allow_list_that_overlap_lose_nothing_and_are_judged_together() {
    use ListEdit::{Add, Remove};
    let (mut cluster, id) = (Cluster::started("a"), NodeId(1).to_string());
    cluster.put("/f", &[1]);
    cluster.run(1000);
    cluster.call(allow(&["10.0.0.1"])).unwrap();
    let mut overlap = |edits: [EditAllowList; 2]| {
        let [first, second] = edits.map(|edit| {
            cluster.session.0 += 1;
            let call = cluster.ticketed(edit);
            (call.clone(), cluster.prepare(call).unwrap())
        });
        assert!(matches!(cluster.commit(first.1), Applied::Reply(Ok(_))));
        assert_eq!(cluster.commit(second.1), Applied::Again(second.0.clone()));
        assert!(cluster.send(first.0).is_ok(), "a retry gets the first answer");
        let outcome = cluster.send(second.0).map(drop).map_err(|it| it.kind);
        (outcome, cluster.follower.roster(cluster.now).allow_list.join(" "))
    };
    let all = format!("{id} 10.0.0.1 10.0.0.9");
    assert_eq!(overlap([edit(Add, &[&id]), edit(Add, &["10.0.0.9"])]), (Ok(()), all));
    let left = "10.0.0.1 10.0.0.9".into();
    assert_eq!(overlap([edit(Remove, &[&id]), edit(Remove, &["10.0.0.1"])]), (Err(Busy), left));
    assert_eq!(overlap([allow(&[]), edit(Add, &["10.0.0.8"])]), (Err(Busy), String::new()));
}

#[test]
fn bad_orders_of_an_operator_are_refused() {
    let mut cluster = Cluster::started("a");
    let drain = |id| SetDuty { node: NodeId(id), duty: Duty::Drain };
    assert_eq!(kind(cluster.call(drain(2))), NotFound);
    assert_eq!(kind(cluster.call(allow(&["host"]))), InvalidArgument);
    let (call, now) = (Balance { threshold_percent: 101 }, cluster.now);
    assert_eq!(kind(cluster.leader.balance(&admin(), &call, now)), InvalidArgument);
    cluster.caller = "bob".into();
    assert_eq!(kind(cluster.call(drain(1))), PermissionDenied);
    assert_eq!(kind(cluster.call(allow(&[]))), PermissionDenied);
    assert_eq!(kind(cluster.leader.balance(&"bob".into(), &call, now)), PermissionDenied);
}

/// The last node has come after 100 blocks were written. Each has room for 200.
fn lopsided(racks: &str) -> Cluster {
    let (mut cluster, last) = (Cluster::started(racks), NodeId(racks.len() as u64));
    cluster.nodes.values_mut().for_each(|node| node.free_bytes = 200 * BLOCK);
    cluster.node(last).is_up = false;
    cluster.run(5000);
    cluster.put("/f", &[BLOCK; 100]);
    cluster.reconnect(last);
    cluster
}

#[test]
fn balance_evens_out_the_nodes() {
    let mut cluster = lopsided("aaaa");
    assert_eq!(balance(&mut cluster, 2).bytes_left, 0);
    assert!(cluster.nodes.values().all(|node| (71..=79).contains(&node.replicas.len())));
    assert_eq!((cluster.replicas(), cluster.run(20_000)), (300, 0));
}

#[test]
fn balance_ends_rather_than_lower_the_rack_spread() {
    let mut cluster = lopsided("abcc");
    assert!(balance(&mut cluster, 2).bytes_left > 0);
    let counts: Vec<_> = cluster.nodes.values().map(|node| node.replicas.len()).collect();
    assert!(
        counts[..2] == [100, 100] && counts[2] + counts[3] == 100 && counts[3] > 20,
        "{counts:?}"
    );
}

#[test]
fn balance_waits_for_the_devices_of_each_node_and_stops_when_nobody_asks() {
    let mut cluster = Cluster::started("a");
    let mut status = cluster.nodes[&NodeId(1)].status();
    status.devices.push(status.devices[0].clone());
    let mut second = |bytes_left: Option<u64>| {
        cluster.now.steady_ms += 1000;
        let (state, now) = (&mut cluster.leader, cluster.now);
        state.heartbeat(NodeId(1), status.clone(), now).unwrap();
        state.tick(now);
        let order = state.poll();
        if let Some(Action::BalanceDisks { node, call }) = &order {
            state.disks_balanced(node.id, call, Ok(bytes_left.unwrap_or(1)));
        }
        let call = Balance { threshold_percent: 5 };
        (order.is_some(), bytes_left.map(|_| state.balance(&admin(), &call, now).unwrap()))
    };
    second(Some(9));
    for bytes_left in (0..9).rev() {
        let progress = BalanceProgress { bytes_left, is_done: bytes_left == 0 };
        assert_eq!(second(Some(bytes_left)), (true, Some(progress)));
    }
    second(Some(1));
    assert_eq!((0..20).filter(|_| second(None).0).count(), 9);
}

#[test]
fn a_drain_does_not_end_while_a_failed_device_may_hide_a_missing_block() {
    let mut cluster = Cluster::started("aaaa");
    let holders = ids(&cluster.put("/f", &[1])[0]);
    for &node in &holders {
        cluster.node(node).replicas.clear();
        cluster.reconnect(node);
    }
    cluster.assign(holders[0], Duty::Drain);
    for has_failed_device in [true, false] {
        cluster.node(holders[0]).has_failed_device = has_failed_device;
        cluster.run(20_000);
        assert_eq!(left(&cluster, holders[0]), (!has_failed_device, has_failed_device.into(), 0));
    }
}

#[test]
fn a_dead_node_is_not_drained_while_a_block_that_has_forgotten_it_lacks_replicas() {
    let mut cluster = Cluster::started("aaaa");
    let holders = ids(&cluster.put("/f", &[1])[0]);
    cluster.node(holders[0]).is_up = false;
    cluster.run(6000);
    cluster.assign(holders[0], Duty::Drain);
    cluster.run(20_000);
    assert_eq!(left(&cluster, holders[0]), (true, 0, 0));
    cluster.node(holders[1]).is_up = false;
    cluster.run(20_000);
    assert_eq!(left(&cluster, holders[0]), (false, 1, 0));
}
