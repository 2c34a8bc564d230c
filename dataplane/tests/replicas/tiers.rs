//! Device classes: where replicas go, how they move, and lazy writes.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::future::join;
use ringfs_core::tiers::Class::{self, Archive, Hdd, Memory, Nvme, Ssd};
use ringfs_core::{CellFormat, ErrorKind, Result};
use ringfs_dataplane::replicas::News;
use ringfs_nvme::let_others_run;
use ringfs_nvme::sim::{Defect, SimDevice};
use ringfs_rpc::data::{Commit, Read, Stage};
use ringfs_rpc::repair::{BalanceDisks, ClosedBlock, Discard, Finding, Move, Vouch};

use crate::rig::{MIB, Node, block, device, order, run_for, stamped};

fn devices(classes: &[Class], seed: u64) -> Vec<Rc<SimDevice>> {
    let of_class = |(seed, class): (u64, &Class)| {
        let device = device(seed);
        device.class.set(*class);
        device
    };
    (seed * 8..).zip(classes).map(of_class).collect()
}

/// It asks for the first class.
fn classes(news: News) -> Vec<Class> {
    news.replicas.into_iter().map(|(_, class)| class).collect()
}

fn node_of(classes: &[Class], seed: u64) -> Node {
    let node = Node::on(devices(classes, seed));
    node.wanted.set(classes.first().copied());
    node
}

fn moving(node: &Node, block: ClosedBlock, class: Class) -> impl Future<Output = Result<()>> {
    node.replicas.relocate(Move { authority: order(1, 1), block, class })
}

fn syncs(node: &Node) -> u64 {
    node.devices.iter().map(|device| device.syncs()).sum()
}

#[test]
fn a_replica_goes_to_its_class_or_the_nearest_and_is_reported_there() {
    let (node, other) = (node_of(&[Archive, Hdd, Nvme], 0), node_of(&[Ssd, Archive], 1));
    let wishes = [(Archive, Archive), (Hdd, Hdd), (Ssd, Nvme), (Nvme, Nvme), (Memory, Nvme)];
    for (number, (wanted, class)) in (0..).zip(wishes) {
        let (block, data) = block(number, 200_000);
        [&node, &other].iter().for_each(|it| it.wanted.set(Some(wanted)));
        node.put(block, &data);
        other.fetch(block, &[&node]).unwrap();
        assert_eq!(classes(node.changes()), [class]);
        assert_eq!(classes(other.changes()), [if wanted == Archive { Archive } else { Ssd }]);
    }
    node.wanted.set(None);
    (10..20).map(|number| block(number, 10)).for_each(|(block, data)| node.put(block, &data));
    assert_eq!(node.counts()[0], 1, "only a wish leads to an archive");
    let classes: Vec<_> = node.replicas.devices().iter().map(|it| it.class).collect();
    assert_eq!(classes, [Archive, Hdd, Nvme]);
}

#[test]
fn writes_go_on_elsewhere_when_their_class_fills_up() {
    for (is_announced, len) in [(true, 7 * MIB), (false, 25 * MIB), (true, 100_000)] {
        let devices = devices(&[Nvme, Archive], 0);
        devices[0].set_room(30 * MIB as u64);
        let node = Node::on(devices);
        node.wanted.set(Some(Nvme));
        let blocks: Vec<_> = (0..(28 * MIB / len) as u64).map(|it| block(it, len)).collect();
        for (block, data) in &blocks {
            let stage = Stage::Create { expected_len: if is_announced { block.len } else { 0 } };
            node.send(*block, CellFormat::default(), stage, data, Commit::Finalize).unwrap();
        }
        let node = node.crash();
        assert_eq!(node.counts().iter().sum::<usize>(), blocks.len());
        assert!(node.counts()[1] > 0 && (node.counts()[0] > 0) == is_announced);
        assert!(blocks.iter().all(|(block, data)| node.get(block.id).unwrap().1 == *data));
    }
}

#[test]
fn readers_see_the_right_bytes_throughout_a_move() {
    let ((block, data), node) = (block(0, 2 * MIB + 5), node_of(&[Ssd, Hdd], 0));
    node.put(block, &data);
    node.changes();
    node.machine.step.set(Some(100_000));
    for (class, defect) in [(Hdd, Defect::Garbling), (Hdd, Defect::None), (Ssd, Defect::None)] {
        node.devices[1].set_defect(defect);
        let is_over = Cell::new(false);
        let mover = async { (moving(&node, block, class).await, is_over.set(true)).0 };
        let reader = async {
            while !is_over.get() {
                let read = Read { block: block.id, stamp: block.stamp, offset: 0, len: 9000 };
                let (found, cells) = node.replicas.read_verified(read).await.unwrap();
                let mut bytes = vec![0; 9000];
                found.format.copy_data(&cells, 0, &mut bytes);
                assert!(bytes == data[..9000]);
                let_others_run().await;
            }
        };
        let outcome = node.run(join(mover, reader)).0.map_err(|it| it.kind);
        let is_moved = defect == Defect::None;
        assert_eq!(outcome, if is_moved { Ok(()) } else { Err(ErrorKind::Corrupt) });
        let (news, class) = (node.changes(), if is_moved { class } else { Ssd });
        assert_eq!((news.damaged.len(), classes(news)), (0, vec![class]));
        assert_eq!(node.counts(), if class == Ssd { [1, 0] } else { [0, 1] });
        assert!(node.get(block.id).unwrap().1 == data);
    }
}

#[test]
fn a_move_that_cannot_be_made_names_its_cause() {
    let ((block, data), node) = (block(0, 300_000), node_of(&[Ssd, Hdd], 0));
    let refusal = |block, class| node.run(moving(&node, block, class)).unwrap_err().kind;
    assert_eq!(refusal(block, Hdd), ErrorKind::MissingReplica);
    node.put(block, &data);
    assert_eq!(refusal(block, Archive), ErrorKind::NoSpace);
    assert_eq!(refusal(block, Memory), ErrorKind::NoSpace);
    assert_eq!(refusal(stamped(block, 1), Hdd), ErrorKind::Busy);
    assert_eq!(refusal(stamped(block, 3), Hdd), ErrorKind::MissingReplica);
    node.run(moving(&node, block, Ssd)).unwrap();
    node.rot(&data, 100_000);
    assert_eq!(refusal(block, Hdd), ErrorKind::Corrupt);
    assert_eq!((node.counts(), node.damaged()), (vec![1, 0], vec![block.id]));
    node.run(node.replicas.delete(order(2, 0).leader, &[])).unwrap();
    assert_eq!(refusal(block, Hdd), ErrorKind::NotLeader);
}

#[test]
fn a_crash_at_any_step_of_a_move_loses_nothing_and_leaks_nothing() {
    for (len, defect) in [(3000, Defect::None), (MIB, Defect::None), (MIB, Defect::Garbling)] {
        let ((block, data), mut pairs) = (block(0, len), 0);
        for steps in 1.. {
            let node = node_of(&[Ssd, Hdd], steps);
            node.put(block, &data);
            node.devices[1].set_defect(defect);
            let is_over = run_for(steps as usize, &[&node], moving(&node, block, Hdd)).is_some();
            node.devices[1].set_defect(Defect::None);
            let node = node.crash();
            pairs += usize::from(node.counts() == [1, 1]);
            node.run(node.replicas.scrub(1, async |_| ()));
            assert_eq!((node.counts().iter().sum::<usize>(), node.damaged()), (1, vec![]));
            assert!(node.get(block.id).unwrap().1 == data);
            if is_over {
                assert_eq!(node.counts()[1], usize::from(defect == Defect::None));
                break;
            }
            let fresh = node_of(&[Ssd, Hdd], 0);
            node.run(node.replicas.discard(Discard { authority: order(1, 2), block })).unwrap();
            assert_eq!(node.used(), fresh.used());
        }
        assert!(pairs > 0);
    }
}

#[test]
fn an_append_or_a_delete_at_any_step_of_a_move_prevails() {
    let (block, data) = block(0, 300_000);
    for (steps, is_append) in (1..40).flat_map(|steps| [(steps, false), (steps, true)]) {
        let node = node_of(&[Ssd, Hdd], steps);
        node.put(block, &data);
        let mut mover = Box::pin(moving(&node, block, Hdd));
        if run_for(steps as usize, &[&node], &mut mover).is_some() {
            continue;
        }
        let change = async {
            if is_append {
                let resume = Stage::Resume { min_stamp: block.stamp, min_len: block.len };
                node.packet(stamped(block, 3), CellFormat::default(), resume, 0, &[], Commit::None)
                    .await
            } else {
                node.replicas.discard(Discard { authority: order(1, 2), block }).await
            }
        };
        node.run(join(change, mover)).0.unwrap();
        node.run(node.replicas.settle());
        let node = node.crash();
        assert_eq!(node.counts().iter().sum::<usize>(), usize::from(is_append));
        assert!(!is_append || node.get(block.id) == Ok((stamped(block, 3).stamp, data.clone())));
    }
}

#[test]
fn disks_are_balanced_only_within_a_class() {
    let mut node = node_of(&[Hdd, Ssd], 0);
    (0..10).map(|it| block(it, 200_000)).for_each(|(block, data)| node.put(block, &data));
    let call = BalanceDisks { threshold_percent: 0 };
    assert_eq!(node.replicas.balance_disks(call), 0);
    node.devices.extend(devices(&[Hdd], 1));
    let node = node.crash();
    assert!(node.replicas.balance_disks(call) > 0);
    node.run(node.replicas.move_replicas());
    assert_eq!(node.counts(), [5, 0, 5]);
}

#[test]
fn a_lazy_replica_is_synced_by_the_next_tick_and_before_it_counts() {
    let followers: [fn(&Node, ClosedBlock); 4] = [
        |node, _| node.run(node.replicas.tick()),
        |node, _| assert_eq!(node.changes().replicas.len(), 1),
        |node, block| Node::new().fetch(block, &[node]).unwrap(),
        |node, block| {
            let vouch = Vouch { authority: order(1, 1), block };
            assert_eq!(node.run(node.replicas.vouch(vouch)), Ok(Finding::Intact));
        },
    ];
    for (len, follow) in [100, 10 * MIB].into_iter().flat_map(|len| followers.map(|it| (len, it))) {
        let ((block, data), node) = (block(0, len), Node::new());
        node.wanted.set(Some(Memory));
        let before = syncs(&node);
        node.put(block, &data);
        assert_eq!(syncs(&node), before);
        follow(&node, block);
        assert!(syncs(&node) > before);
        assert!(node.crash().get(block.id).unwrap().1 == data);
    }
}

#[test]
fn a_lazy_replica_outlives_its_process_and_is_whole_or_gone_after_a_power_loss() {
    let ((block, data), mut losses) = (block(0, MIB), 0);
    for seed in 0..12 {
        let node = node_of(&[Ssd], seed);
        node.wanted.set(Some(Memory));
        node.put(block, &data);
        if seed == 0 {
            node.devices[0].kill();
            assert!(Node::on(node.devices).get(block.id).unwrap().1 == data);
            continue;
        }
        match node.crash().get(block.id) {
            Ok((_, found)) => assert!(found == data),
            Err(cause) => losses += usize::from(cause.kind == ErrorKind::MissingReplica),
        }
    }
    assert!(losses > 0);
}

#[test]
fn heat_is_given_once_a_period_from_the_hottest() {
    let (node, [cool, hot]) = (Node::new(), [0, 1].map(|number| block(number, 0).0.id));
    [cool, hot, hot].into_iter().for_each(|block| node.replicas.warm(block, 10, false));
    assert_eq!(node.replicas.heat(0, 10), (0, vec![]));
    (0..2).for_each(|_| node.run(node.replicas.tick()));
    let (period, heat) = node.replicas.heat(0, 10);
    assert_eq!(Vec::from_iter(heat.iter().map(|it| (it.block, it.bytes))), [(hot, 20), (cool, 10)]);
    assert_eq!(node.replicas.heat(0, 1).1, heat[..1]);
    assert_eq!(node.replicas.heat(period, 10).1, []);
}
