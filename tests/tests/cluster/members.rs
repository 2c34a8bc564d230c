//! Several NameNodes: their failures, and changes of membership.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use ringfs_client::blocking::Client;
use ringfs_client::{ClientOptions, Route};
use ringfs_core::ErrorKind;
use ringfs_rpc::name::MemberReport;
use rustix::process::Signal;

use crate::harness::{Cluster, Node, PATIENCE, Setup, eventually, signal};

fn start(namenodes: usize) -> Cluster {
    let cluster = Cluster::with(Setup { namenodes, datanodes: 0, ..Setup::default() });
    settled(&cluster);
    cluster
}

fn connect(url: &str, route: Route) -> Client {
    let options = ClientOptions { patience: PATIENCE, route, ..ClientOptions::default() };
    let mut client = None;
    eventually("a NameNode answers", || {
        client = Client::connect_with(url, options.clone()).ok();
        client.is_some()
    });
    client.unwrap()
}

fn client(cluster: &Cluster) -> Client {
    connect(&cluster.url(), Route::Leader)
}

/// A client that calls no other member.
fn pinned(cluster: &Cluster, node: Node) -> Client {
    connect(&format!("ringfs://{}", cluster.address(node)), Route::Pinned)
}

fn leader(cluster: &Cluster) -> Node {
    let members = client(cluster).report().unwrap().namenodes;
    cluster.node_at(&members.iter().find(|member| member.is_leader).unwrap().address).unwrap()
}

fn followers(cluster: &Cluster) -> Vec<Node> {
    let leader = leader(cluster);
    cluster.namenodes().into_iter().filter(|node| *node != leader).collect()
}

/// Waits until every NameNode votes, and the leader reaches it.
fn settled(cluster: &Cluster) -> Vec<MemberReport> {
    let (client, mut members) = (client(cluster), Vec::new());
    eventually("every NameNode votes", || {
        members = client.report().unwrap().namenodes;
        members.len() == cluster.namenodes().len()
            && members.iter().all(|member| member.is_voter && member.lag.is_some())
    });
    members
}

fn member_id(cluster: &Cluster, node: Node) -> u64 {
    settled(cluster).iter().find(|member| member.address == cluster.address(node)).unwrap().id
}

/// Makes one directory after another. A mkdir that is applied twice fails.
struct Writer {
    made: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
    parent: &'static str,
}

impl Writer {
    fn start(client: Client, parent: &'static str) -> Self {
        let (made, stop) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (count, stopped) = (made.clone(), stop.clone());
        client.mkdir(parent).unwrap();
        let thread = thread::spawn(move || {
            while !stopped.load(SeqCst) {
                client.mkdir(&format!("{parent}/{}", count.load(SeqCst))).unwrap();
                count.fetch_add(1, SeqCst);
            }
        });
        Self { made, stop, thread, parent }
    }

    fn goes_on(&self) {
        let goal = self.made.load(SeqCst) + 5;
        eventually("the writer goes on", || {
            assert!(!self.thread.is_finished());
            self.made.load(SeqCst) >= goal
        });
    }

    /// Checks that every running member has all that was acknowledged, and no more.
    fn finish(self, cluster: &Cluster) {
        self.goes_on();
        self.stop.store(true, SeqCst);
        self.thread.join().unwrap();
        for node in cluster.namenodes().into_iter().filter(|node| cluster.pid(*node).is_some()) {
            let found = pinned(cluster, node).stat(self.parent).unwrap().attributes.children;
            assert_eq!(found, self.made.load(SeqCst), "{node}");
        }
    }
}

#[test]
fn a_frozen_leader_is_replaced_and_wakes_with_no_stale_answer() {
    let mut cluster = start(3);
    let writer = Writer::start(client(&cluster), "/writer");
    for round in 0..2 {
        let (old, other) = (leader(&cluster), pinned(&cluster, followers(&cluster)[0]));
        let (sleeper, path) = (pinned(&cluster, old), format!("/{round}"));
        sleeper.stat("/").unwrap();
        cluster.freeze(old);
        other.mkdir(&path).unwrap();
        writer.goes_on();
        thread::scope(|scope| {
            let read = scope.spawn(|| sleeper.stat(&path));
            cluster.thaw(old);
            read.join().unwrap().unwrap();
        });
        settled(&cluster);
    }
    writer.finish(&cluster);
}

#[test]
fn five_members_outlive_two_leaders() {
    let mut cluster = start(5);
    let writer = Writer::start(client(&cluster), "/writer");
    for _ in 0..2 {
        writer.goes_on();
        let leader = leader(&cluster);
        cluster.kill(leader);
    }
    writer.finish(&cluster);
}

#[test]
fn a_handover_fails_no_call_and_a_stopping_leader_makes_one() {
    let cluster = start(3);
    let writers = [(Node::Name(1), "/one"), (Node::Name(2), "/two"), (Node::Name(3), "/three")]
        .map(|(node, parent)| Writer::start(pinned(&cluster, node), parent));
    let operator = client(&cluster);
    for node in [2, 3, 3, 1].map(Node::Name) {
        let address = cluster.address(node);
        assert_eq!(operator.failover(Some(address)).unwrap(), address);
        writers.iter().for_each(Writer::goes_on);
    }
    assert_eq!(operator.failover(Some("127.0.0.1:1")).unwrap_err().kind, ErrorKind::NotFound);
    writers.into_iter().for_each(|writer| writer.finish(&cluster));

    let mut cluster = cluster;
    let old = leader(&cluster);
    signal(cluster.pid(old).unwrap(), Signal::TERM);
    eventually("it stops", || cluster.take_exited().iter().any(|(_, status)| status.success()));
    assert_ne!(leader(&cluster), old);
}

#[test]
fn only_the_superuser_governs() {
    let cluster = start(3);
    let options = ClientOptions { user: Some("guest".into()), ..ClientOptions::default() };
    let guest = Client::connect_with(&cluster.url(), options).unwrap();
    let address = cluster.address(Node::Name(2));
    let failover = guest.failover(Some(address)).map(drop);
    for outcome in [failover, guest.add_member(address), guest.remove_member(address)] {
        assert_eq!(outcome.unwrap_err().kind, ErrorKind::PermissionDenied);
    }
}

#[test]
fn a_cluster_grows_from_one_to_five_and_shrinks_to_one() {
    let mut cluster = start(1);
    let operator = client(&cluster);
    let writer = Writer::start(client(&cluster), "/writer");
    for count in 1..5 {
        let node = cluster.add(Node::Name).unwrap();
        let address = cluster.address(node).to_owned();
        assert!(operator.add_member(&address).unwrap_err().message.contains("empty folder"));
        cluster.restart(node).unwrap();
        writer.goes_on();
        assert_eq!(operator.report().unwrap().namenodes.len(), count);
        eventually("it is admitted", || operator.add_member(&address).is_ok());
        operator.checkpoint().unwrap();
    }
    assert_eq!(settled(&cluster).len(), 5);
    for round in 0..4 {
        let node = if round % 2 == 0 { leader(&cluster) } else { followers(&cluster)[0] };
        let removed = client(&cluster).remove_member(cluster.address(node));
        assert!(removed.err().is_none_or(|repeated| repeated.kind == ErrorKind::NotFound));
        eventually("it ends", || cluster.take_exited().iter().any(|(gone, _)| *gone == node));
        let config = cluster.config_path(node);
        let said = cluster.command(&["namenode", "--config", config.to_str().unwrap()]).output();
        assert!(String::from_utf8(said.unwrap().stderr).unwrap().contains("was removed"));
        cluster.remove(node);
        writer.goes_on();
    }
    let refused = client(&cluster).remove_member(cluster.address(leader(&cluster))).unwrap_err();
    assert!(refused.message.contains("the only NameNode"), "{refused}");
    writer.finish(&cluster);
}

#[test]
fn a_removal_that_would_lose_the_quorum_is_refused() {
    let mut cluster = start(3);
    let (operator, followers) = (client(&cluster), followers(&cluster));
    let [dead, live] = [0, 1].map(|at| cluster.address(followers[at]).to_owned());
    cluster.kill(followers[0]);
    eventually("it is missed", || {
        operator.report().unwrap().namenodes.iter().any(|it| it.address == dead && it.lag.is_none())
    });
    let refused = operator.remove_member(&live).unwrap_err().message;
    assert!(refused.contains("no quorum") && refused.contains(&dead), "{refused}");
    operator.remove_member(&dead).unwrap();
    assert_eq!(operator.report().unwrap().namenodes.len(), 2);
}

fn flip(cluster: &Cluster, node: Node, file: &str) {
    let path = cluster.dir(node).join(file);
    let mut bytes = fs::read(&path).unwrap();
    bytes[20] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn wiped_and_damaged_members_rejoin_under_new_ids() {
    let mut cluster = start(3);
    let writer = Writer::start(client(&cluster), "/writer");
    let files = ["raft/identity", "raft/checkpoint", "raft/log/000000000000.segment"];
    for (round, damaged) in [None, None].into_iter().chain(files.map(Some)).enumerate() {
        let node = Node::Name(1 + round % 3);
        let old = member_id(&cluster, node);
        pinned(&cluster, node).checkpoint().unwrap();
        cluster.kill(node);
        match damaged {
            Some(file) => flip(&cluster, node, file),
            None => cluster.wipe(node).unwrap(),
        }
        if round == 0 {
            // An operator's mistake, on the member that created the cluster.
            cluster.ok(&["namenode", "--config", "cluster/namenode-1/ringfs.toml", "--init"]);
        }
        cluster.restart(node).unwrap();
        eventually("it has a new id", || member_id(&cluster, node) != old);
        let aside = cluster.dir(node).join("raft-damaged-1");
        assert_eq!(aside.exists(), damaged.is_some());
        assert!(damaged.is_none_or(|file| aside.join(&file["raft/".len()..]).exists()));
    }
    writer.finish(&cluster);
}

#[test]
fn without_a_quorum_nothing_is_discarded_or_created() {
    let mut cluster = start(3);
    client(&cluster).mkdir("/kept").unwrap();
    let [damaged, wiped, intact] = [1, 2, 3].map(Node::Name);
    cluster.kill_all();
    flip(&cluster, damaged, "raft/identity");
    let (data, saved) = (cluster.dir(wiped).join("raft"), cluster.path("saved"));
    fs::rename(&data, &saved).unwrap();
    cluster.ok(&["namenode", "--config", "cluster/namenode-2/ringfs.toml", "--init"]);
    for node in [damaged, wiped, intact] {
        cluster.restart(node).unwrap();
    }
    eventually("it says why it waits", || cluster.log(damaged).contains("waits for a quorum"));
    let patience = std::time::Duration::from_secs(1);
    let hasty = ClientOptions { patience, ..ClientOptions::default() };
    assert!(Client::connect_with(&cluster.url(), hasty).and_then(|it| it.stat("/")).is_err());
    assert!(!data.exists() && !cluster.dir(damaged).join("raft-damaged-1").exists());

    cluster.wipe(wiped).unwrap();
    fs::rename(&saved, &data).unwrap();
    cluster.restart(wiped).unwrap();
    settled(&cluster);
    pinned(&cluster, damaged).stat("/kept").unwrap();
}
