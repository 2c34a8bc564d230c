//! Where new blocks go.

use std::collections::BTreeMap;

use ringfs_core::ErrorKind::{NoReplicas, NoSpace, Unavailable};
use ringfs_core::{NodeId, ReplicaState};
use ringfs_rpc::name::*;

use super::cluster::{BLOCK, Cluster, admin, create, ids, kind, reloaded};
use crate::state::{Applied, Prepared, Reply};

/// The chain of a new file's block, for a writer on the host of node `writer`.
fn chain(cluster: &mut Cluster, replication: u8, writer: u8) -> Vec<NodeId> {
    let file = create(&format!("/{}", cluster.report().totals.files), Start::WithBlock);
    let call = cluster.ticketed(Create { replication: Some(replication), ..file });
    let prepared = cluster.leader.prepare_from(Some([10, 0, 0, writer].into()), call, cluster.now);
    let Ok(Prepared::Command(command)) = prepared else { panic!("{prepared:?}") };
    let Applied::Reply(Ok(Reply::Opened(opened))) = cluster.commit(command) else { panic!() };
    opened.block.as_ref().map(ids).unwrap_or_default()
}

fn shares(cluster: &mut Cluster) -> Vec<u32> {
    cluster.heartbeats();
    let mut shares = vec![0; cluster.nodes.len()];
    for _ in 0..300 {
        shares[chain(cluster, 1, 0)[0].0 as usize - 1] += 1;
    }
    shares
}

#[test]
fn replicas_spread_over_racks_as_evenly_as_their_nodes_allow() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let racks: String = (0..rng.u8(1..14)).map(|_| rng.char('a'..='d')).collect();
        let mut cluster = Cluster::new(&racks);
        cluster.nodes.values_mut().for_each(|node| node.free_bytes = BLOCK << rng.u8(..30));
        cluster.heartbeats();
        for replication in 1..10 {
            let writer = rng.u8(1..=racks.len() as u8);
            let chain = chain(&mut cluster, replication, writer);
            assert_eq!(
                (chain.len(), chain[0].0),
                (racks.len().min(replication.into()), writer.into())
            );
            let mut used_and_spare = BTreeMap::<&str, [usize; 2]>::new();
            for (id, node) in &cluster.nodes {
                used_and_spare.entry(&node.rack).or_default()[usize::from(!chain.contains(id))] +=
                    1;
            }
            let used = used_and_spare.values().map(|[used, _]| *used);
            assert_eq!(used.clone().sum::<usize>(), chain.len(), "a node is used twice");
            let most = used.max().unwrap();
            let is_even =
                used_and_spare.values().all(|&[used, spare]| spare == 0 || used + 1 >= most);
            assert!(is_even, "{racks}: {chain:?}");
        }
    }
}

#[test]
fn a_large_cluster_finds_its_few_nodes_in_other_racks_and_on_the_writers_host() {
    let mut cluster = Cluster::started(&("a".repeat(198) + "bc"));
    for writer in 1..=100 {
        let mut chain = chain(&mut cluster, 3, writer);
        chain[1..].sort();
        assert_eq!(chain, [writer.into(), 199, 200].map(NodeId));
    }
}

#[test]
fn a_large_cluster_finds_its_last_node_with_room() {
    let mut cluster = Cluster::new(&"a".repeat(200));
    cluster.nodes.values_mut().for_each(|node| node.free_bytes = BLOCK - 1);
    cluster.node(NodeId(77)).free_bytes = 1 << 30;
    assert_eq!(shares(&mut cluster)[76], 300);
}

#[test]
fn a_large_cluster_fills_evenly() {
    let shares = shares(&mut Cluster::new(&"abcd".repeat(25)));
    assert!(shares.iter().all(|share| (1..=4).contains(share)), "{shares:?}");
}

#[test]
fn a_large_cluster_repairs_into_its_only_other_rack() {
    let mut cluster = Cluster::started(&("a".repeat(199) + "b"));
    let file = Create { replication: Some(1), ..create("/f", Start::Open) };
    let (handle, mut last) = (cluster.call(file).unwrap().handle, None);
    let mut blocks = Vec::new();
    for _ in 0..20 {
        let exclude = vec![NodeId(200)];
        let block = cluster.call(AddBlock { handle, previous: last, exclude }).unwrap();
        last = Some(cluster.store(&block, BLOCK, ReplicaState::Finalized));
        blocks.push(block.id);
    }
    cluster.call(Complete { handle, last }).unwrap();
    cluster.set_replication("/f", 2);
    assert_eq!(cluster.settle(), 20, "one order a block");
    assert!(blocks.iter().all(|&block| cluster.intact(block).contains(&NodeId(200))));
}

#[test]
fn free_space_and_low_load_attract_blocks() {
    let mut cluster = Cluster::new("aaa");
    assert!(shares(&mut cluster).iter().all(|share| (95..105).contains(share)));
    cluster.node(NodeId(1)).free_bytes *= 4;
    assert!((190..210).contains(&shares(&mut cluster)[0]));
    cluster.node(NodeId(2)).load = 100;
    assert_eq!(shares(&mut cluster)[1], 0);
}

#[test]
fn a_nearly_full_node_is_the_last_resort() {
    let mut cluster = Cluster::new("aab");
    cluster.node(NodeId(3)).free_bytes = BLOCK - 1;
    cluster.heartbeats();
    assert_eq!(chain(&mut cluster, 3, 3)[2], NodeId(3));
}

#[test]
fn dead_full_and_excluded_nodes_get_nothing_and_the_shortfall_is_reported() {
    let mut cluster = Cluster::new("abcd");
    cluster.node(NodeId(1)).is_up = false;
    (cluster.node(NodeId(2)).free_bytes, cluster.node(NodeId(2)).has_failed_device) = (0, true);
    cluster.pass(10_000);
    let handle = cluster.call(create("/f", Start::Open)).unwrap().handle;
    let block =
        cluster.call(AddBlock { handle, previous: None, exclude: vec![NodeId(3)] }).unwrap();
    assert_eq!(ids(&block), [NodeId(4)]);
    let last = Some(cluster.store(&block, 1, ReplicaState::Finalized));
    cluster.call(Complete { handle, last }).unwrap();
    assert_eq!((cluster.stat("/f").replication, cluster.report().under_replicated_blocks), (3, 1));
}

#[test]
fn a_block_that_cannot_be_placed_says_why_and_changes_nothing() {
    let mut cluster = Cluster::new("a");
    let (handle, block) = cluster.flush("/f", 1);
    let previous = Some(cluster.store(&block, 2, ReplicaState::Finalized));
    let (call, before) = (AddBlock { handle, previous, exclude: vec![] }, cluster.locate("/f"));
    cluster.node(NodeId(1)).free_bytes = 0;
    cluster.heartbeats();
    assert_eq!(kind(cluster.call(call.clone())), NoSpace);
    assert_eq!(chain(&mut cluster, 1, 1), []);
    cluster.node(NodeId(1)).is_up = false;
    cluster.pass(10_000);
    assert_eq!(kind(cluster.call(call)), NoReplicas);
    assert_eq!(cluster.locate("/f"), before);
}

#[test]
fn a_restarted_leader_waits_briefly_for_the_nodes_that_it_knows() {
    let mut cluster = Cluster::new("abc");
    cluster.put("/f", &[1]);
    cluster.follower = reloaded(&cluster.leader);
    cluster.fail_over();
    assert_eq!(cluster.locate("/f").blocks[0].nodes.len(), 3, "the image keeps locations");
    cluster.node(NodeId(3)).is_up = false;
    let before = cluster.now.steady_ms;
    let mut write = |path, replication| {
        let file = Create { replication: Some(replication), ..create(path, Start::WithBlock) };
        (cluster.call(file).unwrap().block.unwrap().nodes.len(), cluster.now.steady_ms - before)
    };
    assert_eq!([write("/two", 2), write("/three", 3)], [(2, 100), (2, 3000)]);
}

#[test]
fn a_reader_is_told_to_retry_while_only_the_log_has_named_the_nodes() {
    let mut cluster = Cluster::new("abc");
    cluster.follower = Cluster::new("").leader;
    cluster.follower.follow();
    cluster.put("/f", &[1]);
    cluster.fail_over();
    let call = Locate { file: Target::Path("/f".into()), offset: 0, limit: 1 };
    assert_eq!(kind(cluster.leader.locate(&admin(), &call, cluster.now)), Unavailable);
    cluster.heartbeats();
    assert_eq!(cluster.locate("/f").blocks[0].nodes.len(), 3);
}
