//! The retry cache of Hadoop's clients.

use ringfs_core::ErrorKind::*;
use ringfs_rpc::name::{Mkdir, Start};

use super::cluster::{Cluster, create, delete, hadoop_create, kind, reloaded};
use crate::state::Reply;
use crate::state::hadoop::Request;
use crate::state::hadoop::retries::{KEEP_MS, MAX_STEP_MS};

#[test]
fn a_retry_gets_its_first_answer_from_an_image_and_a_new_leader() {
    let mut cluster = Cluster::new("a");
    let requests = [
        Request::Create(hadoop_create("/f")),
        Request::Move { from: "/f".into(), to: "/g".into() },
        Request::Delete(delete("/g")),
    ];
    let calls = requests.map(|request| cluster.identified("c", request));
    let answers = calls.clone().map(|call| cluster.send(call).unwrap());
    cluster.put("/g", &[1]);
    cluster.follower = reloaded(&cluster.leader);
    cluster.fail_over();
    assert_eq!(calls.map(|call| cluster.send(call).unwrap()), answers);
    assert_eq!((cluster.stat("/g").len, cluster.report().totals.files), (1, 1));
}

#[test]
fn a_late_copy_of_a_call_undoes_no_later_one() {
    let mut cluster = Cluster::new("a");
    let append = cluster.identified("c", Request::Append { path: "/f".into(), new_block: false });
    let remove = cluster.identified("", Request::Delete(delete("/f")));
    let mkdir = Mkdir { path: "/d".into(), mode: 0o755, parents: true };
    let mkdir = cluster.identified("", Request::Mkdir(mkdir));
    let send_all = |cluster: &mut Cluster| {
        assert_eq!(kind(cluster.send(append.clone())), NotFound);
        assert_eq!(cluster.send(remove.clone()), Ok(Reply::Declined));
        assert_eq!(cluster.send(mkdir.clone()), Ok(Reply::Done));
    };
    send_all(&mut cluster);
    cluster.put("/f", &[1]);
    cluster.call(delete("/d")).unwrap();
    send_all(&mut cluster);
    assert!(!cluster.stat("/f").is_open);
    assert_eq!(cluster.stat("/").children, 1);
}

#[test]
fn an_answer_is_kept_for_ten_minutes_though_the_clock_jumps() {
    let mut cluster = Cluster::new("a");
    let first = cluster.identified("c", Request::Create(hadoop_create("/first")));
    cluster.send(first.clone()).unwrap();
    let jump = [(100 * KEEP_MS, true)].into_iter();
    let steps = (1..KEEP_MS / MAX_STEP_MS).map(|_| (MAX_STEP_MS, true));
    for (wait_ms, is_kept) in jump.chain(steps).chain([(1, false)]) {
        cluster.now.wall_ms += wait_ms;
        cluster.call(create("/f", Start::Closed)).unwrap();
        cluster.hadoop("", Request::Delete(delete("/f"))).unwrap();
        assert_eq!(cluster.send(first.clone()).is_ok(), is_kept);
    }
}
