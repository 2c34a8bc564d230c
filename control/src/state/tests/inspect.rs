//! The slices of fsck, and the pages of open files.

use ringfs_core::{ErrorKind, NodeId};
use ringfs_rpc::inspect::{Check, Checked, Condition, EntryCheck, ListOpenFiles, Position, Tally};
use ringfs_rpc::name::{Changes, Mkdir, SetAttributes, Start};

use super::cluster::{BLOCK, Cluster, admin, create, delete, kind};
use crate::state::Caller;

fn slice(cluster: &Cluster, caller: &Caller, path: &str, after: Option<Position>) -> Checked {
    let call = Check { path: path.into(), after, lists_all: true };
    cluster.leader.check(caller, &call, cluster.now).unwrap()
}

fn paths(entries: &[EntryCheck]) -> Vec<&str> {
    entries.iter().map(|entry| entry.path.as_str()).collect()
}

fn set_mode(cluster: &mut Cluster, path: &str, mode: u16) {
    let changes = Changes { mode: Some(mode), ..Changes::default() };
    cluster.call(SetAttributes { path: path.into(), changes }).unwrap();
}

#[test]
fn slices_are_bounded_and_cover_each_entry_and_block_once() {
    let (mut cluster, mut rng) = (Cluster::new("aaa"), fastrand::Rng::with_seed(1));
    let (mut directories, mut expected) = (vec![String::new()], vec![("/".to_owned(), 0)]);
    for number in 0..3000 {
        let path = format!("{}/{number}", rng.choice(&directories).unwrap());
        let blocks = if number % 1000 == 7 { 1500 } else { rng.usize(..3) };
        if blocks == 0 {
            cluster.call(Mkdir { path: path.clone(), mode: 0o755, parents: false }).unwrap();
            directories.push(path.clone());
        } else {
            cluster.put(&path, &vec![BLOCK; blocks]);
        }
        expected.push((path, blocks));
    }
    expected.sort_by(|a, b| a.0.split('/').cmp(b.0.split('/')));

    let (mut found, mut after) = (Vec::<(String, usize)>::new(), None);
    loop {
        let checked = slice(&cluster, &admin(), "//", after);
        let steps: usize = checked.entries.iter().map(|entry| 1 + entry.blocks.len()).sum();
        assert!(steps <= 1025, "{steps}");
        for entry in checked.entries {
            let before = found.pop_if(|last| last.0 == entry.path).map_or(0, |last| last.1);
            assert!(entry.blocks.first().is_none_or(|it| it.offset == before as u64 * BLOCK));
            found.push((entry.path, before + entry.blocks.len()));
        }
        after = checked.next;
        if after.is_none() {
            break;
        }
    }
    assert!(found == expected);
}

#[test]
fn a_check_goes_on_from_a_place_that_has_gone_or_is_closed() {
    let mut cluster = Cluster::new("a");
    for path in ["/t/a/1", "/t/a/2", "/t/b/1", "/t/b/2", "/t/c", "/u"] {
        cluster.put(path, &[1]);
    }
    let bob = Caller::new("bob", [""; 0]);
    let at = |path: &str, offset| Some(Position { path: path.into(), offset });
    cluster.call(delete("/t/a")).unwrap();
    let rest = slice(&cluster, &bob, "/t", at("/t/a/1", Some(0)));
    assert_eq!(paths(&rest.entries), ["/t/b", "/t/b/1", "/t/b/2", "/t/c"]);

    set_mode(&mut cluster, "/t/b", 0o711);
    set_mode(&mut cluster, "/t/c", 0o600);
    assert_eq!(paths(&slice(&cluster, &bob, "/t", at("/t/b/1", Some(0))).entries), ["/t/c"]);
    let all = slice(&cluster, &bob, "/t", None).entries;
    assert_eq!(paths(&all), ["/t", "/t/b", "/t/c"]);
    assert!(all[1..].iter().all(|entry| entry.denial.is_some() && entry.blocks.is_empty()));
    let call = Check { path: "/t".into(), after: at("/u", None), lists_all: true };
    assert_eq!(kind(cluster.leader.check(&bob, &call, cluster.now)), ErrorKind::InvalidArgument);
}

#[test]
fn only_files_with_something_to_report_are_sent() {
    let mut cluster = Cluster::started("aab");
    for path in ["/sound", "/surplus", "/thin", "/one-rack"] {
        cluster.put(path, &[1]);
    }
    cluster.flush("/open", 1);
    cluster.set_replication("/surplus", 1);
    cluster.set_replication("/thin", 4);
    cluster.set_replication("/one-rack", 2);
    let block = cluster.locate("/one-rack").blocks[0].id;
    cluster.node(NodeId(3)).replicas.remove(&block);
    cluster.announce(NodeId(3), block);

    let call = Check { path: "/".into(), after: None, lists_all: false };
    let checked = cluster.leader.check(&admin(), &call, cluster.now).unwrap();
    assert_eq!(paths(&checked.entries), ["/one-rack", "/open", "/surplus", "/thin"]);
    let blocks = checked.entries.iter().flat_map(EntryCheck::conditions);
    let found: Vec<_> = blocks.map(|(block, condition)| (condition, block.is_misplaced)).collect();
    use Condition::{Open, OverReplicated, Sound, UnderReplicated};
    let expected =
        [(Sound, true), (Open, false), (OverReplicated, false), (UnderReplicated, false)];
    assert_eq!(found, expected);
    let others =
        Tally { directories: 1, files: 1, bytes: 1, blocks: 1, replicas: 3, ..Tally::default() };
    assert_eq!(checked.others, others);
}

#[test]
fn open_files_come_in_pages() {
    let mut cluster = Cluster::new("a");
    for number in 0..600 {
        cluster.call(create(&format!("/{}/{number}", number % 2), Start::Open)).unwrap();
    }
    let (mut found, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let call = ListOpenFiles { path: "/1".into(), from };
        let page = cluster.leader.list_open_files(&admin(), &call).unwrap();
        assert!(page.files.len() <= 256);
        found.extend(page.files.into_iter().map(|file| file.path));
        next = page.next;
    }
    assert_eq!(found, Vec::from_iter((1..600).step_by(2).map(|number| format!("/1/{number}"))));
}
