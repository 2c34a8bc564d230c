//! Orders that come late, or from a deposed leader.

use futures_util::future::join;
use ringfs_core::ErrorKind::{Busy, Io, NotLeader, StaleStamp};
use ringfs_core::{ErrorKind, Stamp};
use ringfs_nvme::let_others_run;
use ringfs_rpc::data::{Commit, Fence};
use ringfs_rpc::node::Deletion;
use ringfs_rpc::repair::{Authority, ClosedBlock, Discard, Finding, Vouch};

use crate::rig::{MIB, Node, block, device, order, run, stamped};

fn vouch(node: &Node, authority: Authority, block: ClosedBlock) -> Result<Finding, ErrorKind> {
    node.run(node.replicas.vouch(Vouch { authority, block })).map_err(|cause| cause.kind)
}

fn discard(node: &Node, authority: Authority, block: ClosedBlock) -> Result<(), ErrorKind> {
    node.run(node.replicas.discard(Discard { authority, block })).map_err(|cause| cause.kind)
}

#[test]
fn a_replica_is_judged_by_its_stamp_its_length_and_its_state() {
    let cases = [
        (2, 100, Commit::Finalize, false, Finding::Intact),
        (1, 200, Commit::Sync, false, Finding::Absent),
        (2, 99, Commit::Finalize, false, Finding::Damaged),
        (2, 100, Commit::Sync, true, Finding::Damaged),
        (2, 101, Commit::Finalize, false, Finding::Changed),
        (2, 50, Commit::None, false, Finding::Changed),
        (3, 1, Commit::Finalize, false, Finding::Changed),
    ];
    let ((closed, data), (_, more), source) = (block(0, 100), block(0, 200), Node::new());
    source.put(closed, &data);
    for (stamp, len, commit, has_restarted, finding) in cases {
        let [fetcher, discarder] = [(); 2].map(|()| {
            let node = Node::new();
            node.write(stamped(closed, stamp), &more[..len], commit).unwrap();
            if has_restarted { node.crash() } else { node }
        });
        assert_eq!(vouch(&fetcher, order(1, 1), closed), Ok(finding));
        let expected = if finding == Finding::Changed { Err(Busy) } else { Ok(()) };
        assert_eq!(fetcher.fetch(closed, &[&source]).map_err(|cause| cause.kind), expected);
        assert_eq!(discard(&discarder, order(1, 1), closed), expected);
        if expected.is_ok() {
            assert_eq!(fetcher.get(closed.id), Ok((closed.stamp, data.clone())));
            assert_eq!(discarder.crash().counts(), [0]);
        }
    }
}

#[test]
fn a_replica_that_was_kept_outlives_earlier_orders_and_a_restart() {
    let ((vouched, data), (fetched, other), source) = (block(0, 100), block(1, 100), Node::new());
    source.put(fetched, &other);
    let node = Node::new();
    node.put(vouched, &data);
    assert_eq!(vouch(&node, order(1, 5), vouched), Ok(Finding::Intact));
    assert_eq!(discard(&node, order(1, 4), vouched), Err(Busy));
    let node = node.crash();
    assert_eq!(discard(&node, order(1, 4), vouched), Err(Busy));

    run(&[&node, &source], node.fetching(order(1, 7), fetched, &[Some(&source)])).unwrap();
    assert_eq!(discard(&node, order(1, 6), vouched), Ok(()));
    assert_eq!(discard(&node, order(1, 6), fetched), Err(Busy));
    let node = node.crash();
    assert_eq!(discard(&node, order(1, 6), fetched), Err(Busy));
    assert_eq!(discard(&node, order(2, 0), fetched), Ok(()));
    assert_eq!(vouch(&node, order(1, 8), fetched), Err(NotLeader));
    assert_eq!(node.changes().removed, [fetched.id]);
}

#[test]
fn an_order_is_judged_when_it_takes_effect() {
    let ((big, data), (other, _), source, node) =
        (block(0, 3 * MIB), block(1, 0), Node::new(), Node::new());
    source.put(big, &data);
    let depose = async |term| {
        let_others_run().await;
        node.replicas.delete(order(term, 0).leader, &[]).await.unwrap();
    };
    let (fetched, ()) =
        run(&[&node, &source], join(node.fetching(order(1, 1), big, &[Some(&source)]), depose(2)));
    assert_eq!((fetched.unwrap_err().kind, node.counts()), (NotLeader, vec![0]));

    // The first deletion waits for the writes of its block.
    node.put(other, &[]);
    node.write(big, &data, Commit::None).unwrap();
    let orders = [big, other].map(|it| Deletion { block: it.id, max_stamp: Stamp::MAX });
    node.run(join(node.replicas.delete(order(2, 0).leader, &orders), depose(3))).0.unwrap();
    assert!(node.get(big.id).is_err() && node.get(other.id).is_ok());
}

#[test]
fn a_deletion_that_is_refused_is_reported_so_that_the_next_leader_repeats_it() {
    let ((block, data), node) = (block(0, 100), Node::new());
    node.put(block, &data);
    node.run(node.replicas.delete(order(2, 0).leader, &[])).unwrap();
    let held = node.changes().replicas;
    assert_eq!(held.len(), 1);
    for (term, max_stamp) in [(1, Stamp::MAX), (2, Stamp::FIRST)] {
        let orders = [Deletion { block: block.id, max_stamp }];
        node.run(node.replicas.delete(order(term, 0).leader, &orders)).unwrap();
        assert_eq!(node.changes().replicas, held);
    }
}

#[test]
fn a_fence_that_finds_nothing_outlives_restarts_checkpoints_and_a_device() {
    let ((block, data), node) = (block(0, 100), Node::on(vec![device(1), device(2)]));
    let fence = Fence { block: block.id, min_stamp: Stamp::FIRST, stamp: block.stamp };
    assert_eq!(node.run(node.replicas.fence(fence)), Ok(None));
    let mut node = node.crash();
    node.used();
    node.devices[0] = device(3);
    let node = node.crash();
    assert_eq!(node.write(block, &data, Commit::Sync).unwrap_err().kind, StaleStamp);

    node.machine.lacks_a_device.set(true);
    assert_eq!(node.run(node.replicas.fence(fence)).unwrap_err().kind, Io);
    node.put(stamped(block, 3), &data);
}
