//! Where memory replicas go, and what readers are told.

use std::collections::BTreeSet;

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, NodeId};
use ringfs_rpc::cache::*;
use ringfs_rpc::name::{Append, ReportCorrupt};
use ringfs_rpc::node::{Heartbeat, Heat};
use ringfs_rpc::roster::{Duty, SetDuty};

use super::Site;
use crate::state::tests::cluster::{admin, delete, ids};

#[test]
fn holders_of_a_durable_replica_come_first_and_others_do_not_count_as_such() {
    let mut site = Site::new("aaaaa", 1 << 20);
    let block = site.put("/f", &[100]).remove(0);
    let durable = ids(&block);
    let id = site.cache("/f", 2);
    site.settle();
    let cached = site.holding(block.id);
    assert!(cached.len() == 2 && cached.iter().all(|node| durable.contains(node)));

    let more = DirectiveOptions { replicas: Some(5), ..DirectiveOptions::default() };
    site.edit(Edit::ModifyDirective(id, more)).unwrap();
    site.settle();
    let located = site.locate("/f").blocks.remove(0);
    assert_eq!((located.cached.len(), site.entry(id).usage.bytes_cached), (5, 500));
    for (node, class) in ids(&located).iter().zip(located.classes) {
        assert_eq!(class == Class::Memory, !durable.contains(node));
    }
    site.node(durable[0]).is_up = false;
    site.run(6000);
    assert_eq!(site.report().under_replicated_blocks, 1);
    assert_eq!(site.entry(id).obstacle, Some(Obstacle::TooFewNodes));
}

#[test]
fn both_members_list_cached_replicas_first_and_spread_the_readers() {
    let mut site = Site::new("aaaa", 1 << 20);
    let block = site.put("/f", &[100]).remove(0);
    site.cache("/f", 2);
    site.settle();
    let (cached, admin) = (BTreeSet::from_iter(site.holding(block.id)), admin());
    for state in [&site.leader, &site.follower] {
        let first = |_| {
            let blocks = state.hadoop(&admin, None, site.now).block_locations("/f", 0, 1).unwrap();
            let located = &blocks.blocks[0].located;
            assert_eq!((located.nodes.len(), &ids(located)[..2]), (3, &located.cached[..]));
            located.nodes[0].id
        };
        assert_eq!(BTreeSet::from_iter((0..40).map(first)), cached);
    }
}

#[test]
fn an_outdated_replica_is_dropped_in_the_next_reply_and_never_offered() {
    let mut site = Site::new("aaaa", 1 << 20);
    let (block, _) = (site.put("/d/grows", &[100]).remove(0), site.put("/d/goes", &[10]));
    site.cache("/d", 4);
    site.settle();
    assert_eq!(site.bytes(), 440);
    let reopened = site.call(Append { path: "/d/grows".into() }).unwrap().block.unwrap();
    assert_eq!(BTreeSet::from_iter(ids(&reopened)), BTreeSet::from_iter(ids(&block)));
    let open = site.locate("/d/grows").open_block.unwrap();
    assert!(open.cached.is_empty() && open.nodes.len() == 3);
    site.call(delete("/d/goes")).unwrap();
    site.act();
    site.exchange();
    assert_eq!(site.bytes(), 0);
}

#[test]
fn the_count_is_mended_after_a_drain_a_death_and_a_readers_complaint() {
    let mut site = Site::new("aaa", 1 << 20);
    let block = site.put("/f", &[100]).remove(0);
    site.cache("/f", 1);
    site.settle();
    let drained = site.holding(block.id)[0];
    site.call(SetDuty { node: drained, duty: Duty::Drain }).unwrap();
    for _ in 0..8 {
        site.run(250);
        assert!(!site.holding(block.id).is_empty());
    }
    let [dead] = site.holding(block.id)[..] else { panic!("the drained node keeps it") };
    site.node(dead).is_up = false;
    site.run(7000);
    let [last] = site.holding(block.id)[..] else { panic!("the count is not mended") };
    assert!(last != drained && site.locate("/f").blocks[0].cached == [last]);
    site.leader.report_corrupt(&ReportCorrupt { block: block.id, stamp: block.stamp, node: last });
    site.exchange();
    assert_eq!(site.holding(block.id), []);
}

#[test]
fn a_new_leader_moves_nothing() {
    let mut site = Site::new("aaaa", 1 << 20);
    site.put("/f", &[100; 9]);
    let id = site.cache("/f", 2);
    site.settle();
    site.fail_over();
    site.run(5000);
    assert!(site.entry(id).is_cached() && site.loads() == 18);
}

#[test]
fn full_nodes_get_no_orders_and_failing_ones_ever_fewer() {
    let mut site = Site::new("a", 250);
    site.put("/f", &[100; 3]);
    let id = site.cache("/f", 1);
    site.settle();
    assert_eq!((site.loads(), site.entry(id).obstacle), (2, Some(Obstacle::NoMemory)));
    let memory = site.memories.get_mut(&NodeId(1)).unwrap();
    (memory.capacity, memory.is_broken) = (300, true);
    site.run(60_000);
    assert!((5..=8).contains(&site.loads()), "{} loads", site.loads());
    assert_eq!(site.entry(id).obstacle, Some(Obstacle::LoadFailed));
    site.memories.get_mut(&NodeId(1)).unwrap().is_broken = false;
    site.run(70_000);
    assert!(site.entry(id).is_cached());
}

#[test]
fn a_large_directory_is_cached_in_slices() {
    let mut site = Site::new("a", 1 << 20);
    (0..3000).for_each(|n| drop(site.put(&format!("/d/{n}"), &[1])));
    site.settle();
    assert!(!site.leader.plan_caching());
    let id = site.cache("/d", 1);
    assert!((0..20).all(|_| site.leader.plan_caching()));
    site.settle();
    assert_eq!(site.entry(id).usage.files_cached, 3000);
}

/// Reads each block at this many MiB a second, for some periods.
fn read(site: &mut Site, blocks: &[BlockId], rate: u64, periods: usize) {
    for _ in 0..periods {
        let bytes = (2 * rate) << 20;
        let heat = |&block| Heat { block, reads: 1, bytes, memory_reads: 0, memory_bytes: 0 };
        let (status, now) = (site.nodes[&NodeId(1)].status(), site.now);
        let call = Heartbeat { heat: blocks.iter().map(heat).collect(), ..status };
        site.leader.heartbeat(NodeId(1), call, now).unwrap();
        site.run(2000);
    }
}

#[test]
fn a_hot_block_gains_replicas_while_the_demand_lasts() {
    let mut site = Site::new("aaaaaa", 1 << 20);
    let block = site.put("/f", &[100])[0].id;
    read(&mut site, &[block], 5000, 1);
    read(&mut site, &[block], 0, 40);
    assert_eq!(site.loads(), 0, "a burst earns nothing");
    read(&mut site, &[block], 220, 20);
    assert_eq!(site.locate("/f").blocks[0].cached.len(), 4);
    for _ in 0..5 {
        read(&mut site, &[block], 120, 3);
        read(&mut site, &[block], 220, 3);
    }
    assert_eq!((site.holding(block).len(), site.loads()), (4, 4));
    read(&mut site, &[], 0, 10);
    assert_eq!(site.bytes(), 0);
}

#[test]
fn demand_keeps_to_its_share_and_yields_to_directives() {
    let mut site = Site::new("aa", 1000);
    let blocks = Vec::from_iter(site.put("/hot", &[100; 8]).iter().map(|block| block.id));
    read(&mut site, &blocks, 500, 8);
    assert_eq!(site.bytes(), 400);
    site.put("/pinned", &[100; 10]);
    let id = site.cache("/pinned", 2);
    read(&mut site, &blocks, 500, 4);
    assert!(site.entry(id).is_cached());
}
