//! Retries, late copies and idle sessions.

use ringfs_core::ErrorKind::*;
use ringfs_core::NodeId;
use ringfs_rpc::name::*;

use super::cluster::{Cluster, HARD_MS, create, delete, kind, reloaded};
use crate::state::sessions::MAX_UNSETTLED;
use crate::state::{Applied, Call, Reply, Request};

fn numbered(cluster: &mut Cluster, sequence: u64, settled: u64, of: impl Into<Request>) -> Call {
    let ticket = Ticket { session: cluster.session, sequence, settled };
    Call { ticket, ..cluster.ticketed(of) }
}

#[test]
fn retries_get_their_first_answers_from_a_new_leader() {
    let mut cluster = Cluster::new("abc");
    let calls = [
        numbered(&mut cluster, 2, 0, delete("/f")),
        numbered(&mut cluster, 0, 0, create("/f", Start::WithBlock)),
        numbered(
            &mut cluster,
            1,
            0,
            Rename { from: "/f".into(), to: "/g".into(), overwrite: false },
        ),
    ];
    let first = calls.clone().map(|call| cluster.send(call));
    assert_eq!(first.each_ref().map(Result::is_ok), [false, true, true]);
    cluster.follower = reloaded(&cluster.leader);
    cluster.fail_over();
    assert_eq!(calls.map(|call| cluster.send(call)), first);
    assert_eq!(cluster.report().totals.files, 1);
}

#[test]
fn a_retry_waits_until_a_new_leader_knows_the_whole_chain() {
    let mut cluster = Cluster::new("ab");
    let call = cluster.ticketed(create("/f", Start::WithBlock));
    let command = cluster.prepare(call).unwrap();
    let first = cluster.commit(command.clone());
    cluster.follower = Cluster::new("").leader;
    cluster.follower.follow();
    cluster.follower.apply(command.clone());
    cluster.fail_over();
    for id in [1, 2].map(NodeId) {
        let Applied::Reply(early) = cluster.leader.apply(command.clone()) else { panic!() };
        assert_eq!(kind(early), Unavailable);
        cluster.nodes[&id].connect(id, &mut cluster.leader, cluster.now);
    }
    assert_eq!(cluster.leader.apply(command), first);
}

#[test]
fn a_late_copy_of_a_settled_call_does_nothing() {
    let mut cluster = Cluster::new("");
    let late = cluster.ticketed(create("/f", Start::Closed));
    cluster.send(late.clone()).unwrap();
    cluster.call(delete("/f")).unwrap();
    assert_eq!(kind(cluster.send(late)), InvalidArgument);
    assert_eq!(cluster.report().totals.files, 0);
    assert_eq!(cluster.leader.stored.sessions.answers.len(), 1);
}

#[test]
fn an_ended_session_refuses_its_late_calls_and_releases_its_files() {
    let mut cluster = Cluster::new("abc");
    cluster.flush("/f", 10);
    let late = numbered(&mut cluster, 100, 100, delete("/f"));
    let end = numbered(&mut cluster, 101, 100, EndSession);
    assert_eq!([cluster.send(end.clone()), cluster.send(end)], [Ok(Reply::Done), Ok(Reply::Done)]);
    assert_eq!(kind(cluster.send(late)), InvalidArgument);
    cluster.act();
    assert_eq!((cluster.stat("/f").is_open, cluster.stat("/f").len), (false, 10));
}

#[test]
fn a_session_cannot_make_the_namenode_keep_answers_without_bound() {
    let mut cluster = Cluster::new("");
    let ahead = numbered(&mut cluster, MAX_UNSETTLED, 0, EndSession);
    let backwards = numbered(&mut cluster, 1, 2, EndSession);
    assert_eq!([ahead, backwards].map(|call| kind(cluster.send(call))), [Busy, InvalidArgument]);
}

#[test]
fn an_idle_session_is_forgotten() {
    let mut cluster = Cluster::new("");
    cluster.call(create("/f", Start::Closed)).unwrap();
    let kept = |cluster: &Cluster| {
        let sessions = &cluster.follower.stored.sessions;
        (sessions.all.len(), sessions.answers.len())
    };
    cluster.pass(HARD_MS - 1);
    assert_eq!(kept(&cluster), (1, 1));
    cluster.pass(1);
    assert_eq!(kept(&cluster), (0, 0));
}

#[test]
fn a_call_that_overtakes_the_expiry_saves_its_session() {
    let mut cluster = Cluster::new("");
    cluster.call(create("/f", Start::Open)).unwrap();
    cluster.now.steady_ms += HARD_MS;
    cluster.leader.tick(cluster.now);
    cluster.call(create("/g", Start::Closed)).unwrap();
    cluster.act();
    assert!(cluster.stat("/f").is_open);
}

#[test]
fn a_call_that_waited_for_a_recovery_does_not_act_twice() {
    let mut cluster = Cluster::new("abc");
    cluster.put("/f", &[10]);
    cluster.flush("/g", 10);
    let cut = Request::from(Truncate { path: "/f".into(), len: 5 });
    for (path, request) in [("/f", cut), ("/g", RecoverLease { path: "/g".into() }.into())] {
        let Applied::Wait { call, .. } = cluster.begin(request) else { panic!() };
        assert_eq!(cluster.act(), Some(Ok(())));
        cluster.session.0 += 1;
        cluster.call(Append { path: path.into() }).unwrap();
        assert_eq!(cluster.send(call), Ok(Reply::Done));
        assert!(cluster.stat(path).is_open);
        cluster.session.0 += 1;
    }
}
