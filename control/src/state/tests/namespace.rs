//! What random operations are too small or too well-behaved to reach.

use ringfs_core::ErrorKind::*;
use ringfs_core::limits::{MAX_LIST_PAGE, MAX_LOCATE_BLOCKS, MAX_PATH_DEPTH};
use ringfs_core::{BlockId, InodeId, NodeId, ReplicaState, Stamp};
use ringfs_rpc::name::*;

use super::cluster::{BLOCK, Cluster, POOL, admin, create, delete, kind, reloaded};
use crate::state::{Action, Applied, Request};

#[test]
fn bad_arguments_are_refused_before_the_log() {
    let mut cluster = Cluster::new("a");
    let set = |changes| SetAttributes { path: "/".into(), changes }.into();
    let file = |edit: fn(&mut Create)| {
        let mut call = create("/f", Start::Open);
        edit(&mut call);
        call.into()
    };
    let complete = |nodes| {
        let last = Some(Written { block: BlockId::new(POOL, 1), stamp: Stamp(1), len: 1, nodes });
        Complete { handle: Handle { file: InodeId(2), lease: 1 }, last }.into()
    };
    let cases: [(Request, _); 12] = [
        (create("relative", Start::Open).into(), InvalidPath),
        (create(&format!("/{}", "n".repeat(256)), Start::Open).into(), InvalidPath),
        (delete(&"/d".repeat(MAX_PATH_DEPTH + 1)).into(), InvalidPath),
        (Rename { from: "/a".into(), to: "/a/../b".into(), overwrite: true }.into(), InvalidPath),
        (file(|call| call.mode = 0o4755), InvalidArgument),
        (file(|call| call.replication = Some(0)), InvalidArgument),
        (file(|call| call.block_size = Some(1 << 32)), InvalidArgument),
        (set(Changes { owner: Some(String::new()), ..Changes::default() }), InvalidArgument),
        (set(Changes { replication: Some(17), ..Changes::default() }), InvalidArgument),
        (Concat { target: "/a".into(), sources: vec![] }.into(), InvalidArgument),
        (complete(vec![]), InvalidArgument),
        (complete(vec![NodeId(1), NodeId(1)]), InvalidArgument),
    ];
    for (request, expected) in cases {
        let call = cluster.ticketed(request.clone());
        assert_eq!(kind(cluster.prepare(call)), expected, "{request:?}");
    }
}

#[test]
fn a_made_up_handle_opens_nothing() {
    let mut cluster = Cluster::new("a");
    let (handle, _) = cluster.flush("/f", 1);
    let files = [0, 1, 1 << 32 | handle.file.0, u32::MAX.into(), u64::MAX].map(InodeId);
    let others = files.map(|file| Handle { file, ..handle });
    for handle in others.into_iter().chain([Handle { lease: 0, ..handle }]) {
        let call = AddBlock { handle, previous: None, exclude: vec![] };
        assert_eq!(kind(cluster.call(call)), LeaseLost);
    }
    cluster.session.0 += 1;
    assert_eq!(kind(cluster.call(Complete { handle, last: None })), LeaseLost);
}

#[test]
fn a_writer_cannot_describe_its_block_wrongly() {
    let mut cluster = Cluster::new("aaaa");
    let (handle, mut block) = cluster.flush("/f", 10);
    let old = cluster.store(&block, 20, ReplicaState::Finalized);
    let stranger = (1..=4).map(NodeId).find(|node| !old.nodes.contains(node)).unwrap();
    cluster.reserve(handle, &mut block);
    let good = cluster.store(&block, 20, ReplicaState::Finalized);
    for (last, expected) in [
        (None, InvalidArgument),
        (Some(old), StaleStamp),
        (Some(Written { stamp: Stamp(3), ..good.clone() }), StaleStamp),
        (Some(Written { len: 9, ..good.clone() }), InvalidArgument),
        (Some(Written { len: BLOCK + 1, ..good.clone() }), InvalidArgument),
        (Some(Written { nodes: vec![stranger], ..good.clone() }), InvalidArgument),
        (Some(Written { block: BlockId::new(POOL, 9), ..good.clone() }), InvalidArgument),
    ] {
        assert_eq!(kind(cluster.call(Complete { handle, last })), expected);
    }
    assert_eq!(kind(cluster.call(AbandonBlock { handle, block: block.id })), InvalidArgument);
    cluster.call(Complete { handle, last: Some(good) }).unwrap();
    assert_eq!(cluster.stat("/f").len, 20);
}

#[test]
fn an_untouched_block_is_dropped_if_new_and_else_closed_as_it_was() {
    let mut cluster = Cluster::new("aaa");
    let before = cluster.put("/old", &[5]);
    let old = cluster.call(Append { path: "/old".into() }).unwrap();
    let new = cluster.call(create("/new", Start::WithBlock)).unwrap();
    for opened in [old, new] {
        assert!(opened.block.is_some());
        cluster.call(Complete { handle: opened.handle, last: None }).unwrap();
    }
    assert_eq!((cluster.locate("/old").blocks, cluster.report().blocks), (before, 1));
}

#[test]
fn pages_are_capped_and_sorted_by_signed_bytes() {
    let mut cluster = Cluster::new("a");
    for name in (0..MAX_LIST_PAGE).map(|n| n.to_string()).chain(["é".into()]) {
        cluster.call(create(&format!("//d//{name}/"), Start::Closed)).unwrap();
    }
    let call = List { path: "/d/".into(), after: String::new(), limit: u32::MAX };
    let page = cluster.leader.list(&admin(), &call).unwrap();
    assert_eq!((page.entries.len(), page.more), (MAX_LIST_PAGE as usize, true));
    assert_eq!((&*page.entries[0].name, &*page.entries[1].name), ("é", "0"));
    assert_eq!(page.principals, ["ann", "supergroup"]);
    assert_eq!(cluster.put("/f", &[1; 300]).len(), MAX_LOCATE_BLOCKS as usize);
    assert_eq!(
        kind(cluster.leader.list(&admin(), &List { path: "/f".into(), ..call })),
        NotADirectory
    );
}

#[test]
fn a_large_delete_is_atomic_and_is_reclaimed_in_slices_across_a_restart() {
    let mut cluster = Cluster::new("a");
    for n in 0..3000 {
        cluster.put(&format!("/top/{}/{n}", n % 7), &[1]);
    }
    cluster.put(&format!("/top{}", "/d".repeat(MAX_PATH_DEPTH - 1)), &[1]);
    let (handle, _) = cluster.flush("/top/z", 1);
    cluster.call(delete("/top")).unwrap();
    assert_eq!(cluster.report().totals, Summary { directories: 1, ..Summary::default() });
    assert_eq!(kind(cluster.call(Complete { handle, last: None })), LeaseLost);

    let Some(Action::Propose(slice)) = cluster.leader.poll() else { panic!("no slice") };
    assert!(cluster.leader.poll().is_none(), "one slice is in flight");
    cluster.commit(slice);
    assert!((1000..2500).contains(&cluster.report().blocks));
    cluster.follower = reloaded(&cluster.leader);
    cluster.fail_over();
    cluster.pass(0);
    assert_eq!(
        (cluster.report().blocks, cluster.report().open_files, cluster.replicas()),
        (0, 0, 0)
    );
}

#[test]
fn a_plan_that_another_call_overtook_is_made_again() {
    let mut cluster = Cluster::new("aaa");
    cluster.put("/f", &[5]);
    let call = cluster.ticketed(Append { path: "/f".into() });
    let append = cluster.prepare(call.clone()).unwrap();
    cluster.session.0 += 1;
    cluster.call(Truncate { path: "/f".into(), len: 3 }).unwrap();
    assert_eq!(cluster.commit(append), Applied::Again(call.clone()));
    let opened: Opened = cluster.send(call).unwrap().try_into().unwrap();
    assert_eq!(opened.block.map(|block| (block.len, block.stamp)), Some((3, Stamp((1 << 20) + 2))));
}
