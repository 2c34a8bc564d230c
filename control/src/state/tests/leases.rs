//! The limits of a lease, and recovery under faults.

use ringfs_core::ErrorKind::*;
use ringfs_core::ReplicaState::{self, Finalized, Interrupted, Writing};
use ringfs_core::{Result, Stamp};
use ringfs_rpc::name::*;

use super::cluster::{Cluster, HARD_MS, SOFT_MS, create, delete, ids, kind, reloaded};
use crate::state::{Action, Applied};

#[derive(Clone, Copy, Debug)]
enum Fate {
    Has(u64, ReplicaState),
    Lacks,
    LacksAndHasFailedDevice,
    Down,
}
use Fate::*;

fn recover(cluster: &mut Cluster) -> Result<()> {
    cluster.call(RecoverLease { path: "/f".into() })
}

fn befall(cluster: &mut Cluster, block: &LocatedBlock, fates: [Fate; 3]) {
    for (id, fate) in ids(block).into_iter().zip(fates) {
        let node = cluster.node(id);
        node.has_failed_device = matches!(fate, LacksAndHasFailedDevice);
        match fate {
            Has(len, state) => {
                let replica = node.replicas.get_mut(&block.id).unwrap();
                (replica.len, replica.state) = (len, state);
            }
            Lacks | LacksAndHasFailedDevice => node.replicas.clear(),
            Down => node.is_up = false,
        }
    }
    cluster.heartbeats();
}

#[test]
fn recovery_keeps_every_flushed_byte_that_a_node_holds() {
    // 100 bytes are known to be flushed. The outcome is the length and the number of replicas.
    for (fates, expected) in [
        ([Has(300, Writing), Has(200, Writing), Has(250, Finalized)], Some((200, 3))),
        ([Has(300, Writing), Has(150, Interrupted), Has(400, Interrupted)], Some((300, 2))),
        ([Has(120, Interrupted), Has(150, Interrupted), Down], Some((150, 1))),
        ([Has(50, Finalized), Has(150, Writing), Lacks], Some((150, 1))),
        ([Has(50, Interrupted), Has(70, Interrupted), Lacks], Some((70, 1))),
        ([Lacks, Lacks, Lacks], Some((0, 0))),
        ([Has(50, Interrupted), Lacks, Down], None),
        ([Lacks, Lacks, LacksAndHasFailedDevice], None),
        ([Down, Down, Down], None),
    ] {
        let mut cluster = Cluster::new("abc");
        let (handle, block) = cluster.flush("/f", 100);
        befall(&mut cluster, &block, fates);
        let outcome = recover(&mut cluster).map_err(|error| error.kind);
        let Located { attributes, blocks, .. } = cluster.locate("/f");
        let replicas = blocks.first().map_or(0, |block| block.nodes.len());
        assert_eq!(
            outcome.map(|()| (attributes.len, replicas)),
            expected.ok_or(NoReplicas),
            "{fates:?}"
        );
        assert_eq!(attributes.is_open, expected.is_none());
        assert_eq!(kind(cluster.call(Complete { handle, last: None })), LeaseLost);
    }
}

#[test]
fn recovery_never_drops_bytes_that_were_closed_before() {
    let mut cluster = Cluster::new("abc");
    let block = cluster.put("/f", &[100]).remove(0);
    cluster.call(Append { path: "/f".into() }).unwrap();
    befall(&mut cluster, &block, [Lacks, Has(99, Interrupted), Lacks]);
    assert_eq!(kind(recover(&mut cluster)), NoReplicas);
    assert_eq!(cluster.stat("/f").len, 100);
    cluster.call(Create { overwrite: true, ..create("/f", Start::Closed) }).unwrap();
    assert_eq!(cluster.report().open_files, 0);
}

#[test]
fn a_denial_proves_nothing_once_its_node_has_reported_ahead_of_the_log() {
    for (is_ahead, registers_again) in [(false, true), (true, false), (true, true)] {
        let mut cluster = Cluster::new("abc");
        let (_, block) = cluster.flush("/f", 0);
        cluster.store(&block, 100, Writing);
        befall(&mut cluster, &block, [Lacks, Down, Down]);
        if is_ahead {
            // The node may have lost a disk after a block that this member had yet to apply.
            cluster.leader.doubt_reports(block.nodes[0].id);
        }
        if registers_again {
            cluster.reconnect(block.nodes[0].id);
        }
        assert_eq!(recover(&mut cluster).is_err(), is_ahead);
        cluster.reconnect(block.nodes[1].id);
        cluster.pass(1000);
        let file = cluster.stat("/f");
        assert_eq!((file.is_open, file.len), (false, if is_ahead { 100 } else { 0 }));
    }
}

#[test]
fn recovery_ignores_a_node_that_the_writer_left_behind() {
    let mut cluster = Cluster::new("abc");
    let (handle, mut block) = cluster.flush("/f", 100);
    let left = block.nodes.remove(0).id;
    cluster.reserve(handle, &mut block);
    let written = cluster.store(&block, 100, Writing);
    cluster.call(UpdateBlock { handle, written }).unwrap();
    cluster.store(&block, 500, Writing);
    recover(&mut cluster).unwrap();
    cluster.pass(0);
    assert_eq!(cluster.stat("/f").len, 500);
    assert!(cluster.node(left).replicas.is_empty());
}

#[test]
fn a_failed_recovery_goes_on_in_the_background() {
    let mut cluster = Cluster::new("abc");
    let (_, block) = cluster.flush("/f", 100);
    befall(&mut cluster, &block, [Down; 3]);
    assert_eq!(kind(recover(&mut cluster)), NoReplicas);
    cluster.reconnect(block.nodes[1].id);
    cluster.pass(1000);
    assert_eq!((cluster.stat("/f").is_open, cluster.stat("/f").len), (false, 100));
}

#[test]
fn recovery_outlives_the_loss_of_any_action_or_of_the_leader() {
    // An attempt has three fences, three seals and a proposal.
    for (done, fails_over) in (0..7).flat_map(|done| [(done, false), (done, true)]) {
        let mut cluster = Cluster::new("abc");
        let (_, block) = cluster.flush("/f", 100);
        befall(&mut cluster, &block, [Has(300, Writing), Has(200, Writing), Has(250, Writing)]);
        assert!(matches!(cluster.begin(RecoverLease { path: "/f".into() }), Applied::Wait { .. }));
        for _ in 0..done {
            let action = cluster.leader.poll().unwrap();
            cluster.carry_out(action);
        }
        let lost: Vec<Action> = std::iter::from_fn(|| cluster.leader.poll()).collect();
        if fails_over {
            cluster.follower = reloaded(&cluster.leader);
            cluster.fail_over();
        }
        for _ in 0..10 {
            cluster.pass(1000);
        }
        let closed = cluster.locate("/f");
        assert!(!closed.attributes.is_open && closed.attributes.len >= 200, "{done}: {closed:?}");
        for action in lost {
            cluster.carry_out(action);
        }
        assert_eq!(cluster.locate("/f"), closed);
        for node in ids(&closed.blocks[0]) {
            let replica = cluster.node(node).replicas[&block.id];
            assert_eq!(
                (replica.stamp, replica.len),
                (closed.blocks[0].stamp, closed.attributes.len)
            );
        }
    }
}

#[test]
fn the_outcome_of_an_earlier_attempt_does_not_close_a_later_one() {
    let mut cluster = Cluster::new("a");
    cluster.flush("/f", 100);
    cluster.begin(RecoverLease { path: "/f".into() });
    for _ in 0..2 {
        let action = cluster.leader.poll().unwrap();
        cluster.carry_out(action);
    }
    let late = cluster.leader.poll().unwrap();
    cluster.fail_over();
    let again = cluster.leader.poll().unwrap();
    cluster.carry_out(again);
    cluster.carry_out(late);
    assert!(cluster.stat("/f").is_open);
    cluster.act();
    assert_eq!(cluster.locate("/f").blocks[0].stamp, Stamp(5));
}

#[test]
fn deleting_a_file_ends_the_wait_for_its_recovery() {
    let mut cluster = Cluster::new("abc");
    cluster.flush("/f", 100);
    cluster.begin(RecoverLease { path: "/f".into() });
    cluster.call(delete("/f")).unwrap();
    assert_eq!(cluster.act(), Some(Ok(())));
}

#[test]
fn another_writer_takes_over_only_after_the_soft_limit() {
    let mut cluster = Cluster::new("abc");
    let writer = cluster.session;
    let (handle, block) = cluster.flush("/f", 100);
    cluster.store(&block, 200, Writing);
    cluster.session.0 += 1;
    for _ in 0..3 {
        cluster.leader.renew(writer, cluster.now);
        cluster.pass(SOFT_MS - 1);
        assert_eq!(kind(cluster.call(Append { path: "/f".into() })), Busy);
    }
    cluster.pass(1);
    assert_eq!(cluster.call(Append { path: "/f".into() }).unwrap().len, 200);
    cluster.session = writer;
    assert_eq!(kind(cluster.call(ReserveStamp { handle, block: block.id })), LeaseLost);
}

#[test]
fn the_hard_limit_closes_a_file_and_starts_again_with_a_new_leader() {
    let mut cluster = Cluster::new("abc");
    cluster.flush("/f", 100);
    cluster.pass(HARD_MS - 1);
    cluster.fail_over();
    cluster.pass(HARD_MS - 1);
    assert!(cluster.stat("/f").is_open);
    cluster.pass(1);
    assert_eq!((cluster.stat("/f").is_open, cluster.stat("/f").len), (false, 100));
}

#[test]
fn readers_see_the_new_length_while_a_block_is_being_cut() {
    let mut cluster = Cluster::new("abc");
    cluster.put("/f", &[100, 100, 100]);
    cluster.begin(Truncate { path: "/f".into(), len: 150 });
    let located = cluster.locate("/f");
    assert_eq!(located.blocks.iter().map(|block| block.len).collect::<Vec<_>>(), [100, 50]);
    assert_eq!((located.attributes.len, located.open_block), (150, None));
}

#[test]
fn an_absent_replica_is_not_sacrificed_to_an_append() {
    let mut cluster = Cluster::new("abc");
    let block = cluster.put("/f", &[100]).remove(0);
    cluster.node(block.nodes[0].id).is_up = false;
    cluster.pass(10_000);
    let opened = cluster.call(Append { path: "/f".into() }).unwrap();
    assert_eq!((opened.len, opened.block), (100, None));
    assert_eq!(cluster.locate("/f").blocks[0].nodes.len(), 3);
}

#[test]
fn a_cut_that_no_node_can_make_changes_nothing() {
    let mut cluster = Cluster::new("abc");
    let block = cluster.put("/f", &[100, 100]).remove(0);
    befall(&mut cluster, &block, [Down; 3]);
    cluster.pass(10_000);
    assert_eq!(kind(cluster.call(Truncate { path: "/f".into(), len: 50 })), NoReplicas);
    assert_eq!(cluster.stat("/f").len, 200);
}
