//! The bytes of the image and of the log. A change to either needs a new version.

use ringfs_core::crc::crc32c;
use ringfs_core::tiers::{Class, Policy};
use ringfs_core::{BlockId, ErrorKind, InodeId, NodeId, SessionId, Stamp, codec};
use ringfs_rpc::cache::{DirectiveOptions, Edit, EditCache};
use ringfs_rpc::name::{self, *};
use ringfs_rpc::policy::SetPolicy;
use ringfs_rpc::roster::{Duty, EditAllowList, ListEdit, SetDuty};

use super::cluster::{Cluster, config, create, delete, hadoop_create, image_of, reloaded};
use crate::state::command::{Op, Plan, Sealed};
use crate::state::hadoop::{self, Acked, RetryId};
use crate::state::{Call, Caller, Command, Request, State};

/// A namespace with something in every kind of record.
fn sample() -> Cluster {
    let mut cluster = Cluster::new("abcd");
    cluster.put("/d/one", &[1]);
    let block = cluster.put("/d/twö", &[2, 3]).remove(0);
    let corrupt = ReportCorrupt { block: block.id, stamp: block.stamp, node: block.nodes[0].id };
    cluster.leader.report_corrupt(&corrupt);
    let cached = DirectiveOptions { path: Some("/d".into()), ..DirectiveOptions::default() };
    cluster.call(EditCache::from(Edit::AddDirective(cached))).unwrap();
    cluster.put("/garbage", &[1; 70]);
    cluster.call(delete("/garbage")).unwrap();
    let (handle, block) = cluster.flush("/open", 4);
    let requests: [Request; 4] = [
        ReserveStamp { handle, block: block.id }.into(),
        Create { replication: Some(4), ..create("/wide", Start::WithBlock) }.into(),
        Truncate { path: "/d/twö".into(), len: 4 }.into(),
        delete("/missing").into(),
    ];
    let entries = (1..=4).map(|id| NodeId(id).to_string()).collect();
    let allow = EditAllowList { edit: ListEdit::Set, entries };
    let drain = SetDuty { node: NodeId(4), duty: Duty::Drain };
    for request in requests.into_iter().chain([allow.into(), drain.into()]) {
        cluster.begin(request);
        cluster.session.0 += 1;
    }
    let append = hadoop::Request::Append { path: "/d/one".into(), new_block: false };
    for request in [append, hadoop::Request::SetSafeMode(true)] {
        let call = cluster.identified("writer", request);
        cluster.send(call).unwrap();
    }
    cluster
}

#[test]
fn an_image_loads_to_the_same_image_and_is_not_read_past_its_end() {
    let image = image_of(&sample().leader);
    let followed = [&image[..], b"rest"].concat();
    let mut reader = &followed[..];
    assert!(image_of(&State::load(&config(), &mut reader, 2).unwrap()) == image);
    assert_eq!(reader, b"rest");
}

#[test]
fn any_damage_to_an_image_is_noticed() {
    let image = image_of(&sample().leader);
    let is_refused = |image: &[u8]| {
        State::load(&config(), image, 1).is_err_and(|error| error.kind == ErrorKind::Corrupt)
    };
    let starts = record_starts(&image);
    let mut rng = fastrand::Rng::with_seed(1);
    let headers = starts.iter().flat_map(|&start| (start..start + 16).step_by(3));
    for at in headers.chain([0]).chain((0..100).map(|_| rng.usize(..image.len()))) {
        let mut flipped = image.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(is_refused(&flipped) && is_refused(&image[..at]), "at {at}");
    }
    for pair in starts.windows(2) {
        assert!(is_refused(&[&image[..pair[0]], &image[pair[1]..]].concat()), "without {pair:?}");
    }
}

#[test]
fn a_large_image_loads_with_every_file_and_location() {
    let mut cluster = Cluster::new("abcd");
    let paths: Vec<String> = (0..10_000).map(|n| format!("/{}/{n}", n % 3 / 2)).collect();
    let blocks: Vec<_> = paths.iter().map(|path| cluster.put(path, &[1])).collect();
    cluster.leader = reloaded(&cluster.leader);
    assert!(paths.iter().map(|path| cluster.locate(path).blocks).eq(blocks));
}

fn record_starts(image: &[u8]) -> Vec<usize> {
    let next = |&at: &usize| {
        let len = u32::from_le_bytes(image[at + 4..at + 8].try_into().unwrap());
        (len > 0).then_some(at + 16 + len as usize)
    };
    std::iter::successors(Some(8), next).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hadoop_requests() -> impl Iterator<Item = Request> {
    use hadoop::Request::*;
    let (block, nodes) = (BlockId::new(1, 2), || vec![NodeId(3)]);
    let acked = Acked { block, stamp: Stamp(4), len: 5 };
    let (path, file) = (|| String::from("/p"), || Target::Id(InodeId(6)));
    let requests = [
        Mkdir(name::Mkdir { path: path(), mode: 7, parents: true }),
        Move { from: path(), to: "/q".into() },
        Rename { from: path(), to: "/q".into(), overwrite: true, to_trash: false },
        Delete(delete("/p")),
        SetAttributes(name::SetAttributes { path: path(), changes: Changes::default() }),
        SetReplication { path: path(), replication: 8 },
        Concat(name::Concat { target: path(), sources: vec![] }),
        Truncate(name::Truncate { path: path(), len: 9 }),
        RecoverLease(name::RecoverLease { path: path() }),
        Create(hadoop_create("/p")),
        Append { path: path(), new_block: true },
        AddBlock { file: Target::Path(path()), previous: Some(acked), exclude: nodes() },
        AbandonBlock { file: file(), block },
        Sync { file: file(), len: 10 },
        ReserveStamp { block },
        UpdatePipeline { block: acked, nodes: nodes() },
        Complete { file: file(), last: Some(acked) },
        SetSafeMode(true),
        SetPolicy(ringfs_rpc::policy::SetPolicy { path: path(), policy: None }),
        Cache(Edit::RemoveDirective(13).into()),
    ];
    let retry = Some(RetryId { client: [11; 16], call: 12 });
    let call = move |request| hadoop::Call { client: "c".into(), retry, request };
    requests.into_iter().map(move |request| Request::Hadoop(Box::new(call(request))))
}

fn commands() -> Vec<Command> {
    let (file, block, nodes) = (InodeId(1), BlockId::new(2, 3), vec![NodeId(4)]);
    let (handle, path) = (Handle { file, lease: 5 }, || String::from("/p"));
    let written = Written { block, stamp: Stamp(6), len: 7, nodes: nodes.clone() };
    let changes = Changes { owner: Some("o".into()), mode: Some(8), ..Changes::default() };
    let requests: [Request; 20] = [
        Mkdir { path: path(), mode: 9, parents: true }.into(),
        Rename { from: path(), to: "/q".into(), overwrite: true }.into(),
        delete("/p").into(),
        SetAttributes { path: path(), changes }.into(),
        Concat { target: path(), sources: vec!["/q".into()] }.into(),
        Truncate { path: path(), len: 10 }.into(),
        RecoverLease { path: path() }.into(),
        Create { replication: Some(11), ..create("/p", Start::WithBlock) }.into(),
        Append { path: path() }.into(),
        AddBlock { handle, previous: None, exclude: nodes.clone() }.into(),
        AbandonBlock { handle, block }.into(),
        ReserveStamp { handle, block }.into(),
        UpdateBlock { handle, written: written.clone() }.into(),
        Complete { handle, last: Some(written) }.into(),
        Release { handle }.into(),
        EndSession.into(),
        SetDuty { node: NodeId(24), duty: Duty::Maintenance { until_ms: 25 } }.into(),
        EditAllowList { edit: ListEdit::Add, entries: vec!["e".into()] }.into(),
        EditCache::from(Edit::RemoveDirective(27)).into(),
        SetPolicy { path: path(), policy: Some(Policy::Cold) }.into(),
    ];
    let (session, block) = (SessionId(12), Some((block, Stamp(13))));
    let plan = Plan {
        nodes: nodes.clone(),
        classes: vec![Class::Archive],
        block,
        expired_lease: Some(14),
        disks_full: true,
        usable: 23,
        host: Some([1, 2, 3, 4].into()),
        founder: Some("f".into()),
        pool_bytes: 26,
        allow_list: 28,
    };
    let ticket = Ticket { session, sequence: 16, settled: 15 };
    let call = |request| Call { caller: Caller::new("u", ["g", "h"]), ticket, request };
    let requests = requests.into_iter().chain(hadoop_requests());
    let calls = requests.map(|request| Op::Call { call: call(request), plan: plan.clone() });
    let others = [
        Op::Found { superuser: "s".into() },
        Op::Expire { session, calls: 17, forget: true },
        Op::Recover { file, lease: 18 },
        Op::Close(Sealed { file, lease: 19, fence: Stamp(20), len: 21, nodes }),
        Op::Reclaim,
    ];
    calls.chain(others).map(|op| Command { time_ms: 22, op }).collect()
}

/// A record is pinned by its header, which has its length and its checksum.
#[test]
fn commands_and_records_keep_their_bytes() {
    let image = image_of(&sample().leader);
    let commands = commands().into_iter().map(|command| hex(&codec::encode(&command)));
    let records = record_starts(&image).into_iter().map(|at| hex(&image[at..at + 16]));
    let whole = format!("{:08x}", crc32c(&image));
    let found: String = commands.chain(records).chain([whole]).map(|line| line + "\n").collect();
    assert!(found == include_str!("golden.txt"), "the bytes are now:\n{found}");
}
