//! Copies of replicas: from damaged sources, twice at once, and across a power loss.

use futures_util::future::{join, join_all};
use ringfs_core::ErrorKind::{Corrupt, MissingReplica, NoSpace, StaleStamp, Unavailable};
use ringfs_core::cells::CrcKind;
use ringfs_core::{CellFormat, Stamp};
use ringfs_nvme::sim::{Defect, SimDevice};
use ringfs_rpc::data::{Commit, Stage};

use crate::rig::{MIB, Node, block, device, order, run, run_for, stamped};

#[test]
fn a_copy_keeps_the_bytes_and_the_format_whatever_the_steps() {
    let (source, target) = (Node::new(), Node::new());
    let mut rng = fastrand::Rng::with_seed(1);
    for (number, len) in (0..).zip([0, 1, 4096, 131_000, MIB, 3 * MIB + 7].repeat(3)) {
        let (block, data) = block(number, len);
        let chunk_bytes = [16, 5000, 65_536][number as usize / 6];
        let format = CellFormat { kind: CrcKind::Crc32, chunk_bytes };
        source
            .send(block, format, Stage::Create { expected_len: 0 }, &data, Commit::Finalize)
            .unwrap();
        for node in [&source, &target] {
            node.machine.step.set(rng.bool().then(|| rng.u64(1..200_000)));
        }
        target.fetch(block, &[&source]).unwrap();
        assert!(target.get(block.id) == Ok((block.stamp, data)));
        assert_eq!(target.replicas.describe(block.id, block.stamp, 0).unwrap().1, format);
        assert_eq!(target.changes().replicas.len(), 1);
    }
}

#[test]
fn each_cell_comes_from_whichever_copy_has_it_good() {
    let (block, data) = block(0, 2 * MIB + 100);
    let [first, second, target, short, dead] = [(); 5].map(|()| Node::new());
    let bad = [0, 40_960, MIB, 2 * MIB];
    for (number, node) in [&first, &second, &target].into_iter().enumerate() {
        node.put(block, &data);
        // Each of these cells is good on one node alone.
        let others = bad.iter().enumerate().filter(|(cell, _)| cell % 3 != number);
        others.for_each(|(_, offset)| node.rot(&data, *offset));
    }
    short.put(block, &data[..45_000]);
    dead.put(block, &data);
    dead.devices[0].set_defect(Defect::Dead);

    assert_eq!(target.fetch(block, &[&first]).unwrap_err().kind, Corrupt);
    let sources = [None, Some(&first)];
    let unsure = run(&[&target, &first], target.fetching(order(1, 1), block, &sources));
    assert_eq!(unsure.unwrap_err().kind, Unavailable);
    assert_eq!((target.damaged(), first.damaged()), (vec![block.id], vec![block.id]));

    target.fetch(block, &[&dead, &short, &first, &second]).unwrap();
    let news = target.changes();
    assert_eq!((news.replicas.len(), news.damaged.len()), (1, 0));
    let target = target.crash();
    assert!(target.get(block.id) == Ok((block.stamp, data)) && target.damaged().is_empty());
}

#[test]
fn only_a_closed_replica_of_the_same_stamp_is_lent() {
    let (block, data) = block(0, 10_000);
    let [open, older, newer, target] = [(); 4].map(|()| Node::new());
    open.write(block, &data, Commit::Sync).unwrap();
    older.put(stamped(block, 1), &data);
    newer.put(stamped(block, 3), &data);
    assert_eq!(target.fetch(block, &[&open, &older, &newer]).unwrap_err().kind, MissingReplica);
}

#[test]
fn a_power_loss_leaves_the_old_replica_or_the_new_one_and_no_waste() {
    for (len, has_room_beside) in [(3000, true), (1_200_000, true), (1_200_000, false)] {
        let ((block, data), (_, old), source) = (block(0, len), block(1, 300_000), Node::new());
        source.put(block, &data);
        for (seed, steps) in (0..).zip((1..).flat_map(|steps| [steps; 3])) {
            let mut target = Node::on(vec![device(seed)]);
            target.put(stamped(block, 1), &old);
            if !has_room_beside {
                target.devices[0].set_room(0);
                target.devices.push(device(seed));
                target = target.crash();
            }
            let sources = [Some(&source)];
            let outcome =
                run_for(steps, &[&target, &source], target.fetching(order(1, 1), block, &sources));
            let target = target.crash();
            let found = target.get(block.id).unwrap();
            let is_new = found == (block.stamp, data.clone());
            assert!(is_new || (outcome.is_none() && found == (Stamp(1), old.clone())), "{seed}");

            target.run(target.replicas.scrub(1024, async |_| ()));
            assert_eq!(target.counts().iter().sum::<usize>(), 1);
            // Beside the replica, there are only whole segments.
            let body =
                CellFormat::default().encoded_len(found.1.len() as u64).next_multiple_of(4096);
            assert_eq!(target.used() % MIB as u64, if body > 4096 { body % MIB as u64 } else { 0 });
            if let Some(outcome) = outcome {
                outcome.unwrap();
                break;
            }
        }
    }
}

#[test]
fn a_copy_that_fails_frees_its_space() {
    let ((block, data), source, target) = (block(0, 6 * MIB), Node::new(), Node::new());
    source.put(block, &data);
    source.rot(&data, 5 * MIB);
    let before = target.used();
    assert_eq!(target.fetch(block, &[&source]).unwrap_err().kind, Corrupt);
    assert_eq!((target.used(), target.counts()), (before, vec![0]));

    let small = Node::on(vec![SimDevice::new(16 << 20, 1)]);
    assert_eq!(small.fetch(block, &[&source]).unwrap_err().kind, NoSpace);
}

#[test]
fn fetches_of_one_block_take_turns_and_the_latest_stamp_stays() {
    let ((block, data), (_, newer)) = (block(0, 2 * MIB), block(1, 2 * MIB));
    let (old, new) = (Node::new(), Node::new());
    old.put(block, &data);
    new.put(stamped(block, 3), &newer);
    let sources = [Some(&old), Some(&new)];
    for stamps in [[2, 2, 3], [2, 3, 2], [3, 3, 2]] {
        let target = Node::new();
        let fetches = stamps.map(|it| target.fetching(order(1, 1), stamped(block, it), &sources));
        let outcomes = run(&[&target, &old, &new], join_all(fetches));
        assert!(outcomes.iter().zip(stamps).all(|(outcome, stamp)| stamp == 2 || outcome.is_ok()));
        assert!(target.get(block.id) == Ok((Stamp(3), newer.clone())));
    }
}

#[test]
fn two_nodes_fetch_many_small_blocks_from_each_other_with_few_syncs() {
    let nodes = [Node::new(), Node::new()];
    let blocks = |side: u64| (0..400).map(move |number| block(2 * number + side, 2000));
    let sources = [[Some(&nodes[1])], [Some(&nodes[0])]];
    let [one, other] = [0, 1].map(|side| {
        blocks(side as u64).for_each(|(block, data)| nodes[side].put(block, &data));
        join_all(
            blocks(1 - side as u64)
                .map(|it| nodes[side].fetching(order(1, 1), it.0, &sources[side])),
        )
    });
    let before = nodes[0].devices[0].syncs();
    let (one, other) = run(&[&nodes[0], &nodes[1]], join(one, other));
    assert!(one.iter().chain(&other).all(Result::is_ok));
    assert_eq!(nodes[0].counts(), [800]);
    assert!(nodes[0].devices[0].syncs() - before < 100);
}

#[test]
fn a_copy_that_is_pushed_shows_only_when_complete() {
    let ((block, data), target, format) = (block(0, 2 * MIB), Node::new(), CellFormat::default());
    let push = |block, data: &[u8], commit| {
        target.send(block, format, Stage::Copy { len: 2 * MIB as u64 }, data, commit)
    };
    target.put(stamped(block, 1), b"stale");
    let before = target.used();
    push(block, &data[..MIB], Commit::None).unwrap();
    (0..30).for_each(|_| target.run(target.replicas.tick()));
    assert_eq!((target.get(block.id), target.used()), (Ok((Stamp(1), b"stale".into())), before));

    push(block, &data[..MIB], Commit::None).unwrap();
    push(block, &data, Commit::Sync).unwrap();
    assert_eq!(push(stamped(block, 1), &data, Commit::Sync).unwrap_err().kind, StaleStamp);
    assert!(target.crash().get(block.id) == Ok((block.stamp, data)));
}
