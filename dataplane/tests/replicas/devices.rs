//! Devices that rot, fail and fill unevenly.

use std::cell::Cell;

use ringfs_core::{BlockId, ErrorKind};
use ringfs_dataplane::replicas::SCRUB_SLICES;
use ringfs_nvme::sim::Defect;
use ringfs_rpc::data::{Commit, Read};
use ringfs_rpc::repair::{BalanceDisks, Discard, Finding, Vouch};

use crate::rig::{Node, block, device, order, run_for};

#[test]
fn a_pass_of_the_scrubber_finds_all_rot_though_the_node_keeps_restarting() {
    let mut node = Node::on(vec![device(1), device(2)]);
    let blocks: Vec<_> = (0..40).map(|number| block(number, 1000)).collect();
    blocks.iter().for_each(|(block, data)| node.put(*block, data));
    node.run(node.replicas.settle());
    blocks.iter().skip(1).for_each(|(_, data)| node.rot(data, 0));
    for quarter in 0..4 {
        assert!(node.damaged().len() < 39 && (quarter == 0) == node.damaged().is_empty());
        let shares = Cell::new(0.0);
        node.run(
            node.replicas.scrub(SCRUB_SLICES / 4, async |share| shares.update(|it| it + share)),
        );
        assert!((shares.get() - 1.0f64).abs() < 1e-9);
        node.run(node.replicas.settle());
        node = node.crash();
    }
    assert_eq!(node.damaged(), blocks[1..].iter().map(|it| it.0.id).collect::<Vec<BlockId>>());
}

#[test]
fn a_read_error_counts_as_damage_until_the_replica_is_read_whole() {
    let ((block, data), node) = (block(0, 300_000), Node::new());
    node.put(block, &data);
    node.changes();
    node.devices[0].set_defect(Defect::Dead);
    let read = Read { block: block.id, stamp: block.stamp, offset: 0, len: 1 };
    assert!(node.run(node.replicas.read(read)).is_err());
    node.devices[0].set_defect(Defect::None);
    assert_eq!(node.changes().damaged.len(), 1);

    let vouch = Vouch { authority: order(1, 1), block };
    assert_eq!(node.run(node.replicas.vouch(vouch)), Ok(Finding::Intact));
    assert_eq!((node.changes().replicas.len(), node.damaged()), (1, vec![]));
}

#[test]
fn a_failed_device_takes_nothing_new_and_its_replicas_are_lent_and_replaced() {
    let node = Node::on(vec![device(1), device(2)]);
    let blocks: Vec<_> = (0..12).map(|number| block(number, 200_000)).collect();
    blocks[..6].iter().for_each(|(block, data)| node.put(*block, data));
    node.devices[0].set_defect(Defect::Failing);
    let put = |(block, data): &(_, Vec<u8>)| node.write(*block, data, Commit::Finalize);
    assert_eq!(blocks[6..].iter().map(put).filter(Result::is_err).count(), 1);

    node.replicas.watch();
    assert!(node.run(node.replicas.take_changes(0, 100)).is_err(), "a full report is due");
    assert_eq!(
        node.replicas.devices().iter().map(|it| it.failed).collect::<Vec<_>>(),
        [true, false]
    );
    let damaged = node.damaged();
    let lost: Vec<_> = blocks.iter().filter(|it| damaged.contains(&it.0.id)).collect();
    let [lent, replaced, discarded] = lost[..] else { panic!("{damaged:?}") };

    let (authority, other) = (order(1, 1), Node::new());
    let vouch = Vouch { authority, block: lent.0 };
    assert_eq!(node.run(node.replicas.vouch(vouch)), Ok(Finding::Damaged));
    other.fetch(lent.0, &[&node]).unwrap();
    node.fetch(replaced.0, &[]).unwrap();
    node.run(node.replicas.discard(Discard { authority, block: discarded.0 })).unwrap();
    assert_eq!(node.damaged(), [lent.0.id]);
    assert!(other.get(lent.0.id).unwrap().1 == lent.1);
    assert!(node.get(replaced.0.id).unwrap().1 == replaced.1);
}

#[test]
fn a_device_that_hangs_fails_in_the_end() {
    let ((block, data), node) = (block(0, 100), Node::new());
    node.write(block, &data, Commit::Flush).unwrap();
    let store = &node.replicas.stores()[0];
    assert!(run_for(1, &[&node], store.sync()).is_none());
    (0..50).for_each(|_| node.replicas.watch());
    assert!(store.volume().health().is_ok());
    (0..50).for_each(|_| node.replicas.watch());
    assert_eq!(run_for(1, &[], store.sync()).unwrap().unwrap_err().kind, ErrorKind::Io);
}

#[test]
fn replicas_move_to_a_new_device_until_the_two_are_even_and_survive_a_power_loss() {
    let blocks: Vec<_> = (0..20).map(|it| block(it, [300_000, 3000][it as usize % 2])).collect();
    let call = BalanceDisks { threshold_percent: 0 };
    for steps in [3, 10, 20, 30, 1_000_000] {
        let mut node = Node::on(vec![device(steps)]);
        blocks.iter().for_each(|(block, data)| node.put(*block, data));
        node.devices.push(device(steps));
        let node = node.crash();
        assert_eq!(node.replicas.balance_disks(BalanceDisks { threshold_percent: 10 }), 0);
        assert_eq!(node.replicas.balance_disks(call), 1_515_000);
        if run_for(steps as usize, &[&node], node.replicas.move_replicas()).is_some() {
            assert_eq!((node.replicas.balance_disks(call), node.counts()), (0, vec![10, 10]));
        }
        let node = node.crash();
        node.run(node.replicas.scrub(SCRUB_SLICES, async |_| ()));
        assert_eq!(node.counts().iter().sum::<usize>(), 20);
        assert!(blocks.iter().all(|(block, data)| node.get(block.id).unwrap().1 == *data));
    }
}

#[test]
fn a_replica_that_is_too_large_to_even_anything_out_stays() {
    let ((block, data), node) = (block(0, 300_000), Node::on(vec![device(1), device(2)]));
    node.put(block, &data);
    let (call, before) = (BalanceDisks { threshold_percent: 0 }, node.counts());
    assert!(node.replicas.balance_disks(call) > 0);
    node.run(node.replicas.move_replicas());
    assert_eq!((node.replicas.balance_disks(call), node.counts()), (0, before));
}
