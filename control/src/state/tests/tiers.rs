//! Storage policies: who has which, where blocks go, and how they move.

use ringfs_core::tiers::Class::{self, *};
use ringfs_core::tiers::Policy::{self, *};
use ringfs_core::{ErrorKind, NodeId, ReplicaState};
use ringfs_rpc::name::{Changes, Complete, Concat, Mkdir, Rename, SetAttributes, Start};
use ringfs_rpc::policy::{PolicyStatus, Progress, SetPolicy};
use ringfs_rpc::roster::{Balance, Duty};

use super::cluster::{BLOCK, Cluster, admin, create, delete, kind, reloaded};
use crate::state::{Action, Caller};

pub const ROOMY: u64 = 1 << 30;
pub const EVERY: &[(Class, u64)] = &[(Nvme, ROOMY), (Hdd, ROOMY), (Archive, ROOMY)];

impl Cluster {
    /// Has a node for each letter of `racks`, with these devices and their sizes.
    pub fn tiered(racks: &str, devices: &[&[(Class, u64)]]) -> Self {
        let mut this = Self::new(racks);
        for (node, devices) in this.nodes.values_mut().zip(devices.iter().cycle()) {
            node.devices = devices.to_vec();
        }
        this.run(10_000);
        this
    }

    pub fn set_policy(&mut self, path: &str, policy: impl Into<Option<Policy>>) {
        self.call(SetPolicy { path: path.into(), policy: policy.into() }).unwrap();
    }

    pub fn directory(&mut self, path: &str, policy: impl Into<Option<Policy>>) {
        self.call(Mkdir { path: path.into(), mode: 0o755, parents: true }).unwrap();
        self.set_policy(path, policy);
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        self.call(Rename { from: from.into(), to: to.into(), overwrite: false }).unwrap();
    }

    /// Where the nodes have the file's first block, which the leader must know too.
    pub fn classes(&self, path: &str) -> Vec<Class> {
        let mut block = self.locate(path).blocks.remove(0);
        let holders = self.nodes.values().filter(|node| node.replicas.contains_key(&block.id));
        let mut classes: Vec<_> = holders.map(|node| node.class_of(block.id)).collect();
        classes.sort();
        block.classes.sort();
        assert_eq!(block.classes, classes, "{path}");
        classes
    }

    /// The blocks in place, to move, unable to move, and open.
    pub fn progress(&self, path: &str) -> [u64; 4] {
        let mut call = PolicyStatus { path: path.into(), after: None };
        let mut sum = Progress::default();
        loop {
            let page = self.leader.policy_status(&admin(), &call).unwrap();
            sum.add(&page.progress);
            call.after = page.next;
            if call.after.is_none() {
                return [sum.in_place, sum.to_move, sum.unable, sum.open].map(|it| it.blocks);
            }
        }
    }
}

const MEANINGS: [(Option<Policy>, [Class; 3]); 7] = [
    (Some(AllSsd), [Nvme, Nvme, Nvme]),
    (Some(Warm), [Hdd, Archive, Archive]),
    (Some(OneSsd), [Nvme, Hdd, Hdd]),
    (Some(Cold), [Archive, Archive, Archive]),
    (Some(Hot), [Hdd, Hdd, Hdd]),
    (Some(OneSsd), [Nvme, Hdd, Hdd]),
    (None, [Hdd, Hdd, Hdd]),
];

#[test]
fn the_nearest_policy_holds_and_setting_one_takes_the_right_to_write() {
    let mut cluster = Cluster::tiered("aaa", &[EVERY]);
    cluster.directory("/a", Cold);
    cluster.put("/a/b/f", &[1]);
    let effective = |cluster: &Cluster| {
        let found = cluster.follower.policy(&admin(), "/a/b/f").unwrap();
        assert_eq!(found.policy, cluster.stat("/a/b/f").policy);
        (found.policy, found.source)
    };
    assert_eq!(effective(&cluster), (Some(Cold), "/a".into()));
    cluster.set_policy("/a/b/f", Warm);
    cluster.follower = reloaded(&cluster.follower);
    assert_eq!(effective(&cluster), (Some(Warm), "/a/b/f".into()));
    cluster.set_policy("/a/b/f", None);
    cluster.set_policy("/", Hot);
    cluster.set_policy("/a", None);
    assert_eq!(effective(&cluster), (Some(Hot), "/".into()));
    cluster.set_policy("/", None);
    assert_eq!(effective(&cluster), (None, String::new()));

    let set = |path: &str| SetPolicy { path: path.into(), policy: Some(Cold) };
    assert_eq!(kind(cluster.call(set("/none"))), ErrorKind::NotFound);
    assert_eq!(kind(cluster.call(set("a"))), ErrorKind::InvalidPath);
    let changes = Changes { mode: Some(0o702), ..Changes::default() };
    cluster.call(SetAttributes { path: "/a/b".into(), changes }).unwrap();
    cluster.caller = Caller::new("bob", ["bob"]);
    assert_eq!(kind(cluster.call(set("/a"))), ErrorKind::PermissionDenied);
    cluster.call(set("/a/b")).unwrap();
    let status = PolicyStatus { path: "/a".into(), after: None };
    assert_eq!(
        kind(cluster.leader.policy_status(&cluster.caller, &status)),
        ErrorKind::PermissionDenied
    );
}

#[test]
fn blocks_are_written_in_place_and_follow_each_change() {
    let apart: &[&[_]] = &[&[(Nvme, ROOMY)], &[(Hdd, ROOMY)], &[(Archive, ROOMY)]];
    for (racks, devices) in [("abc", &[EVERY][..]), ("aaabbbccc", apart), ("aaaaaaaaa", apart)] {
        let mut cluster = Cluster::tiered(racks, devices);
        cluster.put("/d/old", &[BLOCK]);
        // With no policy, a replica stays on a node that has only flash.
        for (policy, classes) in MEANINGS.into_iter().filter(|it| it.0.is_some() || racks == "abc")
        {
            cluster.set_policy("/d", policy);
            cluster.put("/d/new", &[BLOCK]);
            assert_eq!(cluster.classes("/d/new"), classes, "{racks} {policy:?}");
            assert_eq!(cluster.progress("/d"), [1, 1, 0, 0], "{racks} {policy:?}");
            assert!(cluster.settle() > 0);
            assert_eq!(cluster.classes("/d/old"), classes, "{racks} {policy:?}");
            assert_eq!((cluster.progress("/"), cluster.run(3000)), ([2, 0, 0, 0], 0));
            cluster.call(delete("/d/new")).unwrap();
        }
    }
}

#[test]
fn one_class_of_device_serves_every_policy_without_a_move() {
    for class in [Nvme, Hdd, Archive] {
        let mut cluster = Cluster::tiered("aabb", &[&[(class, ROOMY)]]);
        for &policy in Policy::ALL {
            cluster.directory("/d", policy);
            cluster.put(&format!("/d/{policy}"), &[BLOCK]);
            assert_eq!(cluster.run(2000), 0);
            assert_eq!(cluster.classes(&format!("/d/{policy}")), [class; 3]);
            assert_eq!(cluster.progress("/")[1], 0);
        }
    }
}

#[test]
fn blocks_fall_back_from_a_full_tier_and_move_when_it_has_room() {
    let mut cluster =
        Cluster::tiered("abc", &[&[(Ssd, 5 * BLOCK / 2), (Hdd, ROOMY), (Archive, ROOMY)]]);
    cluster.directory("/d", AllSsd);
    for name in ["/d/1", "/d/2", "/d/3", "/d/4", "/d/5"] {
        cluster.put(name, &[BLOCK]);
        assert_eq!(cluster.run(1000), 0);
    }
    assert_eq!((cluster.classes("/d/3"), cluster.progress("/d")), (vec![Hdd; 3], [2, 0, 3, 0]));
    cluster.call(delete("/d/1")).unwrap();
    assert_eq!(cluster.run(5000), 3, "no more is ordered than fits");
    assert!(cluster.nodes.values().all(|node| node.used(Ssd) == 2 * BLOCK));
    assert_eq!(cluster.progress("/d")[1], 0);
    cluster.nodes.values_mut().for_each(|node| node.devices.push((Nvme, ROOMY)));
    cluster.run(5000);
    assert_eq!(cluster.progress("/d"), [4, 0, 0, 0]);
}

#[test]
fn racks_come_before_classes() {
    let (ssd, hdd): (&[_], &[_]) = (&[(Ssd, ROOMY)], &[(Hdd, ROOMY)]);
    let mut cluster = Cluster::tiered("aaabb", &[ssd, ssd, ssd, hdd, hdd]);
    cluster.directory("/d", AllSsd);
    cluster.put("/d/f", &[BLOCK]);
    assert_eq!((cluster.run(3000), cluster.classes("/d/f")), (0, vec![Ssd, Ssd, Hdd]));
    assert_eq!(cluster.progress("/"), [0, 0, 1, 0]);
    cluster.set_policy("/d", Hot);
    cluster.run(3000);
    assert_eq!(cluster.classes("/d/f"), [Ssd, Hdd, Hdd]);
}

#[test]
fn with_no_policy_blocks_use_any_node_but_leave_the_archive() {
    let devices: &[&[_]] =
        &[&[(Nvme, ROOMY)], &[(Ssd, ROOMY)], &[(Hdd, ROOMY)], &[(Archive, ROOMY)]];
    let mut cluster = Cluster::tiered("aaaa", devices);
    cluster.put("/f", &[BLOCK]);
    assert_eq!((cluster.run(3000), cluster.classes("/f")), (0, vec![Nvme, Ssd, Hdd]));
    cluster.set_policy("/f", Cold);
    cluster.run(3000);
    assert!(cluster.classes("/f").contains(&Archive));
    cluster.set_policy("/f", None);
    cluster.run(3000);
    assert_eq!(
        (cluster.classes("/f"), cluster.progress("/")),
        (vec![Nvme, Ssd, Hdd], [1, 0, 0, 0])
    );
}

#[test]
fn rename_and_concat_move_blocks_and_an_open_one_waits() {
    let mut cluster = Cluster::tiered("abc", &[EVERY]);
    cluster.directory("/cold", Cold);
    for name in ["/d/plain", "/d/own", "/part", "/cold/whole"] {
        cluster.put(name, &[BLOCK]);
    }
    cluster.set_policy("/d/own", AllSsd);
    let (handle, open) = cluster.flush("/d/open", 10);
    cluster.rename("/d", "/cold/d");
    cluster.call(Concat { target: "/cold/whole".into(), sources: vec!["/part".into()] }).unwrap();
    assert_eq!((cluster.settle(), cluster.progress("/")), (9, [4, 0, 0, 1]));
    assert_eq!(cluster.classes("/cold/d/plain"), [Archive; 3]);
    assert_eq!(cluster.classes("/cold/d/own"), [Nvme; 3]);
    let last = Some(cluster.store(&open, 10, ReplicaState::Finalized));
    cluster.call(Complete { handle, last }).unwrap();
    assert_eq!((cluster.settle(), cluster.classes("/cold/d/open")), (3, vec![Archive; 3]));
}

#[test]
fn a_large_tree_moves_in_slices_through_renames_a_restart_and_a_new_leader() {
    let mut cluster = Cluster::tiered("a", &[EVERY]);
    cluster.put("/d/long", &[1; 1500]);
    for file in 0..1500 {
        cluster.put(&format!("/d/{}/{file}", file % 30), &[1]);
    }
    cluster.directory("/e", Cold);
    cluster.settle();
    cluster.set_policy("/d", Cold);
    assert_eq!(cluster.progress("/d"), [0, 3000, 0, 0]);
    assert!(cluster.follower.work());
    // Neither changes a policy, but the walk would miss both.
    cluster.rename("/d/9", "/d/!");
    cluster.rename("/d/8", "/e/8");
    let mut slices = 0;
    cluster.follower = reloaded(&cluster.follower);
    while cluster.leader.label_slice() {
        slices += 1;
    }
    assert!(slices > 10, "{slices}");
    cluster.fail_over();
    cluster.run(20_000);
    assert_eq!(cluster.progress("/"), [3000, 0, 0, 0]);

    cluster.rename("/d", "/e/d");
    assert!(!cluster.leader.label_slice(), "a rename within a policy starts no walk");
    // More trees than may wait.
    (10..30).for_each(|tree| cluster.rename(&format!("/e/d/{tree}"), &format!("/{tree}")));
    assert_eq!((cluster.run(20_000), cluster.progress("/")), (1000, [3000, 0, 0, 0]));
}

#[test]
fn only_files_that_are_created_under_lazy_persist_are_lazy() {
    let mut cluster = Cluster::tiered("abc", &[EVERY]);
    let opened = cluster.call(create("/d/before", Start::Open)).unwrap();
    cluster.put("/moved", &[1]);
    cluster.set_policy("/", Warm);
    cluster.set_policy("/d", LazyPersist);
    cluster.rename("/moved", "/d/moved");
    let add = ringfs_rpc::name::AddBlock { handle: opened.handle, previous: None, exclude: vec![] };
    assert_eq!(cluster.call(add).unwrap().classes, [Hdd, Archive, Archive]);
    assert_eq!(cluster.stat("/d/moved").policy, Some(Warm));
    let set = SetPolicy { path: "/d/moved".into(), policy: Some(LazyPersist) };
    assert_eq!(kind(cluster.call(set)), ErrorKind::InvalidArgument);

    let (_, block) = cluster.flush("/d/e/new", 1);
    assert_eq!(block.classes, [Memory, Hdd, Hdd]);
    cluster.set_policy("/d", None);
    assert_eq!(cluster.stat("/d/e/new").policy, Some(LazyPersist));
    assert_eq!(cluster.flush("/d/e/later", 1).1.classes, [Hdd, Archive, Archive]);
}

#[test]
fn repair_trim_drain_and_balance_keep_the_classes() {
    let small: &[_] = &[(Ssd, 100 * BLOCK), (Hdd, 100 * BLOCK)];
    let mut cluster = Cluster::tiered("aaaaa", &[small]);
    cluster.set_policy("/", OneSsd);
    let paths: Vec<_> = (0..20).map(|file| format!("/{file}")).collect();
    paths.iter().for_each(|path| drop(cluster.put(path, &[BLOCK])));
    // No copy is put in a wrong place first.
    let run = |cluster: &mut Cluster, classes: &[Class]| {
        for _ in 0..12 {
            cluster.pass(1000);
            while let Some(order) = cluster.orders.pop_front() {
                assert!(!matches!(order, Action::Move { .. }));
                let (node, block) = cluster
                    .execute(&order, true)
                    .unwrap_or((NodeId(1), cluster.locate("/0").blocks[0].id));
                cluster.announce(node, block);
                cluster.plan();
            }
        }
        paths.iter().for_each(|path| assert_eq!(cluster.classes(path), classes));
    };
    cluster.assign(NodeId(1), Duty::Drain);
    run(&mut cluster, &[Ssd, Hdd, Hdd]);
    assert!(cluster.nodes[&NodeId(1)].replicas.is_empty());
    cluster.assign(NodeId(1), Duty::Serve);
    cluster.leader.balance(&admin(), &Balance { threshold_percent: 1 }, cluster.now).unwrap();
    run(&mut cluster, &[Ssd, Hdd, Hdd]);
    let node = &cluster.nodes[&NodeId(1)];
    assert!([Ssd, Hdd].iter().all(|&class| node.used(class) > 0));
    paths.iter().for_each(|path| cluster.set_replication(path, 1));
    run(&mut cluster, &[Ssd]);
    paths.iter().for_each(|path| cluster.set_replication(path, 4));
    run(&mut cluster, &[Ssd, Hdd, Hdd, Hdd]);
}
