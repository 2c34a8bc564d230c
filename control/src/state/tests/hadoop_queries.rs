//! Pages, ranges and paths, as Hadoop's clients ask for them.

use ringfs_core::ErrorKind::*;
use ringfs_core::{InodeId, NodeId, Result};
use ringfs_rpc::name::*;
use ringfs_rpc::roster::{Duty, SetDuty};

use super::cluster::{Cluster, create, delete, hadoop_create, ids, kind};
use crate::state::Reply;
use crate::state::hadoop::{Create, Entry, Request, View};

#[derive(Debug, PartialEq)]
pub struct Page<'a> {
    pub entries: Vec<Entry<'a>>,
    pub remaining: u32,
}

impl<'a> View<'a> {
    pub(super) fn listing(
        &self,
        path: &str,
        after: &str,
        locate: bool,
    ) -> Result<Option<Page<'a>>> {
        let mut entries = Vec::new();
        let remaining = self.visit_page(path, after, locate, |entry| entries.push(entry))?;
        Ok(remaining.map(|remaining| Page { entries, remaining }))
    }
}

/// The size of each page of `/d`, and what it says is left.
fn pages(cluster: &Cluster, locate: bool) -> Vec<(usize, u32)> {
    let (mut pages, mut after) = (Vec::new(), String::new());
    while pages.last().is_none_or(|&(_, remaining)| remaining > 0) {
        let mut page = cluster.view().listing("/d", &after, locate).unwrap().unwrap();
        pages.push((page.entries.len(), page.remaining));
        after = page.entries.pop().unwrap().name;
    }
    pages
}

#[test]
fn a_page_ends_after_a_thousand_entries_or_replicas() {
    let mut cluster = Cluster::new("abc");
    for n in 0..2000 {
        cluster.put(&format!("/d/{n:04}"), if n < 400 { &[1] } else { &[] });
    }
    assert_eq!(pages(&cluster, false), [(1000, 1000), (1000, 0)]);
    assert_eq!(pages(&cluster, true), [(334, 1666), (1000, 666), (666, 0)]);
}

#[test]
fn a_range_has_the_blocks_that_cover_it_and_the_length_leaves_out_the_open_one() {
    let mut cluster = Cluster::new("a");
    cluster.put("/f", &[10, 20, 30]);
    let offsets = |cluster: &Cluster, offset, len| -> Vec<u64> {
        let found = cluster.view().block_locations("/f", offset, len).unwrap();
        found.blocks.iter().map(|block| block.located.offset).collect()
    };
    assert_eq!(offsets(&cluster, 0, u64::MAX), [0, 10, 30]);
    assert_eq!(offsets(&cluster, 9, 21), [0, 10]);
    assert_eq!(offsets(&cluster, 30, 0), [30]);
    assert!(offsets(&cluster, 60, 1).is_empty());
    for (len, is_open) in [(60, false), (30, true)] {
        let found = cluster.view().block_locations("/f", 0, 1).unwrap();
        assert_eq!((found.len, found.is_open, found.is_last_complete), (len, is_open, !is_open));
        assert_eq!(found.last.unwrap().located.len, 30);
        assert_eq!(cluster.call(Append { path: "/f".into() }).is_err(), is_open);
    }
}

#[test]
fn a_local_replica_comes_first_and_a_damaged_one_only_for_want_of_a_better() {
    let mut cluster = Cluster::new("ab");
    let block = cluster.put("/d/f", &[10]).remove(0);
    cluster.put("/d/whole", &[10]);
    let seen = |cluster: &Cluster, host: u8| {
        let view =
            cluster.leader.hadoop(&cluster.caller, Some([10, 0, 0, host].into()), cluster.now);
        let block = view.block_locations("/d/f", 0, 1).unwrap().blocks.remove(0);
        (ids(&block.located).iter().map(|id| id.0).collect::<Vec<_>>(), block.is_corrupt)
    };
    assert_eq!([1, 2].map(|host| seen(&cluster, host).0), [[1, 2], [2, 1]]);
    for (node, expected) in [(1, (vec![2], false)), (2, (vec![1, 2], true))] {
        assert_eq!(cluster.view().damaged_files(InodeId(0), "/"), Ok(vec![]));
        let call = ReportCorrupt { block: block.id, stamp: block.stamp, node: NodeId(node) };
        cluster.leader.report_corrupt(&call);
        assert_eq!(seen(&cluster, 1), expected);
    }
    let id = cluster.stat("/d/f").id;
    assert_eq!(cluster.view().damaged_files(InodeId(0), "/d"), Ok(vec![(id, "/d/f".into())]));
    assert_eq!(cluster.view().damaged_files(id, "/d"), Ok(vec![]));
    assert_eq!(cluster.view().damaged_files(InodeId(0), "/d/whole"), Ok(vec![]));
}

#[test]
fn open_files_come_in_pages_with_their_clients() {
    let mut cluster = Cluster::new("");
    cluster.call(create("/elsewhere", Start::Open)).unwrap();
    for n in 0..1001 {
        cluster
            .hadoop(&format!("c{n}"), Request::Create(hadoop_create(&format!("/d/{n}"))))
            .unwrap();
    }
    let (first, more) = cluster.view().open_files(InodeId(0), "/d").unwrap();
    assert!(more && first.len() == 1000);
    let (rest, more) = cluster.view().open_files(first[999].id, "/d").unwrap();
    assert!(!more && rest.len() == 1);
    assert_eq!((&*rest[0].path, &*rest[0].client), ("/d/1000", "c1000"));
    cluster.caller = "bob".into();
    assert_eq!(kind(cluster.view().open_files(InodeId(0), "/")), PermissionDenied);
}

#[test]
fn a_reserved_path_stands_for_the_plain_one_and_its_permissions() {
    let mut cluster = Cluster::new("a");
    cluster.call(Mkdir { path: "/d/e".into(), mode: 0o700, parents: true }).unwrap();
    let by_id = format!("/.reserved/.inodes/{}", cluster.stat("/d/e").id);
    cluster.hadoop("c", Request::Create(hadoop_create(&format!("{by_id}/f")))).unwrap();
    let id = |path: &str| cluster.view().file_info(path, false).unwrap().unwrap().attributes.id;
    assert_eq!(id("/.reserved/raw/d/e/f"), id("/d/e/f"));
    assert_eq!(id(&format!("{by_id}/..")), id("/d"));

    let admin = std::mem::replace(&mut cluster.caller, "bob".into());
    assert_eq!(kind(cluster.view().file_info(&by_id, false)), PermissionDenied);
    assert_eq!(
        kind(cluster.hadoop("", Request::Delete(delete("/.reserved/raw/x/y")))),
        PermissionDenied
    );
    cluster.caller = admin;
    assert_eq!(cluster.hadoop("", Request::Delete(delete(&by_id))), Ok(Reply::Done));
    assert_eq!(cluster.stat("/d").children, 0);
    for path in [&by_id, "/.reserved/.inodes/x", "/.reserved/.inodes/0"] {
        assert_eq!(kind(cluster.view().file_info(path, false)), NotFound);
    }
}

#[test]
fn a_bad_path_or_shape_is_refused_as_hdfs_refuses_it() {
    let mut cluster = Cluster::new("a");
    let (long_name, long_path) = (format!("/d/{}", "n".repeat(256)), "/name".repeat(1601));
    let malformed = ["f", "", "/a/../b", "/a//b", "/a:b", "/a\0", "/.reserved", "/.reserved/x"];
    let paths =
        [(&*long_name, NameTooLong), (&*long_path, Refused), ("/d/.snapshot", InvalidArgument)];
    for (path, expected) in malformed.map(|path| (path, InvalidPath)).into_iter().chain(paths) {
        let refusal = cluster.hadoop("c", Request::Create(hadoop_create(path)));
        assert_eq!(kind(refusal), expected, "{path}");
    }
    for path in [&long_name, &long_path] {
        assert_eq!(cluster.view().file_info(path, false), Ok(None));
    }
    let shapes = [
        (Create { replication: 0, ..hadoop_create("/d/f") }, Refused),
        (Create { replication: 257, ..hadoop_create("/d/f") }, Refused),
        (Create { block_size: 512, ..hadoop_create("/d/f") }, Refused),
        (Create { create: false, overwrite: true, ..hadoop_create("/d/f") }, NotFound),
    ];
    for (call, expected) in shapes {
        assert_eq!(kind(cluster.hadoop("c", Request::Create(call))), expected);
    }
    assert_eq!(cluster.stat("/").children, 0);
}

#[test]
fn only_a_file_with_an_open_block_on_a_draining_node_blocks_it() {
    let mut cluster = Cluster::new("a");
    cluster.call(create("/empty", Start::Open)).unwrap();
    let node = cluster.flush("/written", 4).1.nodes[0].id;
    for (duty, expected) in [(Duty::Serve, None), (Duty::Drain, Some("/written"))] {
        cluster.call(SetDuty { node, duty }).unwrap();
        let (files, _) = cluster.view().blocking_files(InodeId(0), "/").unwrap();
        assert!(files.iter().map(|file| &file.path).eq(expected), "{files:?}");
    }
}

#[test]
fn a_follower_that_knows_of_no_good_replica_leaves_the_block_to_the_leader() {
    let mut cluster = Cluster::new("a");
    let block = cluster.put("/f", &[1]).remove(0);
    let locate = |cluster: &Cluster| {
        let view = cluster.follower.hadoop(&cluster.caller, None, cluster.now);
        view.block_locations("/f", 0, 1).map(|mut found| found.blocks.remove(0).located)
    };
    assert_eq!(locate(&cluster), Ok(block));
    cluster.now.steady_ms += 60_000;
    assert_eq!(kind(locate(&cluster)), NotLeader);
    assert_eq!(cluster.view().block_locations("/f", 0, 1).unwrap().blocks.len(), 1);
}
