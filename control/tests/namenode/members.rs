//! Three NameNodes.

use ringfs_client::Client;
use ringfs_core::{ErrorKind, NodeId, SessionId};
use ringfs_rpc::Role;
use ringfs_rpc::members::ListMembers;
use ringfs_rpc::name::{Mkdir, Once, Report, Stat, Ticket};
use ringfs_rpc::node::{Heartbeat, Register};

use crate::harness::{Cluster, children, eventually, fill, user};

pub async fn leader(client: &Client) -> usize {
    client.report().await.unwrap().namenodes.iter().position(|member| member.is_leader).unwrap()
}

async fn caught_up(client: &Client, member: usize) {
    let lag = async || client.report().await.unwrap().namenodes[member].lag;
    eventually(async || lag().await.filter(|lag| *lag == 0)).await;
}

fn mkdir(path: &str) -> Once<Mkdir> {
    let ticket = Ticket { session: SessionId(1), sequence: 0, settled: 0 };
    Once { ticket, call: Mkdir { path: path.into(), mode: 0o755, parents: false } }
}

fn registration(address: String) -> Register {
    let status = Heartbeat::default();
    Register { address, rack: "/rack".into(), shards: 1, pid: 1, status }
}

#[tokio::test]
async fn a_follower_names_the_leader_and_takes_every_call() {
    let cluster = Cluster::create(3);
    let client = cluster.client().await;
    let leader = leader(&client).await;
    let follower = (leader + 1) % 3;
    let connection = cluster.dial(follower, user()).await;
    let named = async || connection.call(&ListMembers).await.ok().filter(|it| it.leader.is_some());
    let members = eventually(named).await;
    assert_eq!(members.addresses, cluster.configs[0].members);
    assert_eq!((members.leader, members.is_leader), (Some(cluster.address(leader)), false));

    // The second is a repetition, which gets the first answer.
    connection.call(&mkdir("/a")).await.unwrap();
    connection.call(&mkdir("/a")).await.unwrap();
    assert_eq!(connection.call(&Report).await.unwrap().totals.directories, 2);
    let guest = cluster.dial(follower, Role::User("guest".into())).await;
    let ticket = Ticket { session: SessionId(2), sequence: 0, settled: 0 };
    let refused = guest.call(&Once { ticket, ..mkdir("/b") }).await.unwrap_err();
    assert_eq!(refused.kind, ErrorKind::PermissionDenied);
    for number in 0..200 {
        let path = format!("/a/{number}");
        client.mkdir(&path).await.unwrap();
        connection.call(&Stat { path }).await.unwrap();
    }

    let datanode = cluster.dial(follower, Role::DataNode(NodeId(7))).await;
    let register = registration(cluster.address(follower));
    let status = register.status.clone();
    datanode.call(&register).await.unwrap();
    assert_eq!(datanode.call(&status).await.unwrap().leader, None);
    let successor = cluster.dial(follower, Role::DataNode(NodeId(7))).await;
    successor.call(&register).await.unwrap();
    assert_eq!(datanode.call(&status).await.unwrap_err().kind, ErrorKind::Unavailable);
}

#[tokio::test]
async fn calls_in_flight_outlive_their_leader_and_apply_once() {
    let mut cluster = Cluster::create(3);
    let client = cluster.client().await;
    for parent in ["/a", "/b"] {
        let old = leader(&client).await;
        let writers = (0..16).map(async |writer| {
            for number in 0..100 {
                client.mkdir(&format!("{parent}/{writer}-{number}")).await.unwrap();
            }
        });
        client.mkdir(parent).await.unwrap();
        let failure = async {
            eventually(async || (children(&client, parent).await > 50).then_some(())).await;
            cluster.stop(old);
        };
        tokio::join!(futures_util::future::join_all(writers), failure);
        assert_ne!(leader(&client).await, old);
        assert_eq!(children(&client, parent).await, 1600);
        cluster.start(old);
        caught_up(&client, old).await;
    }
}

#[tokio::test]
async fn a_leader_without_a_quorum_neither_reads_nor_writes() {
    let mut cluster = Cluster::create(3);
    let client = cluster.client().await;
    let old = leader(&client).await;
    let connection = cluster.dial(old, user()).await;
    caught_up(&client, (old + 1) % 3).await;
    cluster.stop((old + 1) % 3);
    cluster.stop((old + 2) % 3);
    let (write, read) =
        tokio::join!(connection.call(&mkdir("/a")), connection.call(&Stat { path: "/".into() }));
    assert_eq!(write.unwrap_err().kind, ErrorKind::NotLeader);
    assert_eq!(read.unwrap_err().kind, ErrorKind::NotLeader);

    cluster.start((old + 1) % 3);
    fill(&client, "/b", 10).await;
    assert_eq!(children(&client, "/b").await, 10);
}

#[tokio::test]
async fn a_member_behind_the_log_catches_up_from_a_checkpoint() {
    let mut cluster = Cluster::create(3);
    let client = cluster.client().await;
    let late = (leader(&client).await + 1) % 3;
    cluster.stop(late);
    // A checkpoint of several parts, and a segment of entries more than outlive it.
    client.mkdir("/wide").await.unwrap();
    for chunk in 0..2400 {
        let mkdir = async |number| client.mkdir(&format!("/wide/{chunk}-{number:0240}")).await;
        futures_util::future::try_join_all((0..4).map(mkdir)).await.unwrap();
    }
    client.checkpoint().await.unwrap();
    fill(&client, "/after", 10).await;
    let first = leader(&client).await;
    cluster.truncated(first).await;
    cluster.start(late);
    caught_up(&client, late).await;
    assert!(cluster.file(late, "raft/checkpoint").exists());

    // The late member gets an entry that the third lacks, so of those two only it can lead.
    let third = 3 - first - late;
    cluster.stop(third);
    client.mkdir("/last").await.unwrap();
    cluster.stop(first);
    cluster.start(third);
    for restart in [true, false] {
        assert_eq!(children(&client, "/wide").await, 9600);
        assert_eq!(children(&client, "/after").await, 10);
        if restart {
            assert_eq!(leader(&client).await, late);
            cluster.stop(late);
            cluster.start(late);
        }
    }
}

#[tokio::test]
async fn members_find_each_other_at_new_addresses() {
    let mut old = Cluster::create(3);
    let client = old.client().await;
    fill(&client, "/kept", 10).await;
    for member in 0..3 {
        caught_up(&client, member).await;
    }
    (0..3).for_each(|member| old.stop(member));
    let mut new = Cluster::plan(3);
    for member in 0..3 {
        new.configs[member].dir = old.configs[member].dir.clone();
        new.start(member);
    }
    let client = new.client().await;
    assert_eq!(children(&client, "/kept").await, 10);
    let has_moved = async || {
        let members = client.report().await.unwrap().namenodes.into_iter();
        let reached = members.filter(|member| member.lag.is_some()).map(|member| member.address);
        reached.eq(new.configs[0].members.clone()).then_some(())
    };
    eventually(has_moved).await;
}

#[tokio::test]
async fn a_member_cannot_be_added_again_under_another_address() {
    let cluster = Cluster::create(1);
    let alias = format!("127.0.0.1:0{}", cluster.configs[0].bind.port());
    let refused = cluster.client().await.add_member(&alias).await.unwrap_err();
    assert!(refused.message.contains("holds a NameNode of cluster"), "{refused}");
}

#[tokio::test]
async fn a_leader_whose_log_cannot_grow_hands_over() {
    let cluster = Cluster::create(3);
    let client = cluster.client().await;
    let old = leader(&client).await;
    let last_spare = cluster.file(old, "raft/log/000000000004.segment");
    eventually(async || last_spare.exists().then_some(())).await;
    // No segment can be created while its draft's name is taken. The names fill the first one.
    std::fs::create_dir(cluster.file(old, "raft/log/draft")).unwrap();
    let parent = format!("/{}", "n".repeat(255)).repeat(30);
    client.mkdir_all(&parent).await.unwrap();
    let paths: Vec<_> = (0..600).map(|number| format!("{parent}/{number}")).collect();
    for outcome in futures_util::future::join_all(paths.iter().map(|it| client.mkdir(it))).await {
        assert!(outcome.err().is_none_or(|refused| refused.kind == ErrorKind::NoSpace));
    }
    eventually(async || (leader(&client).await != old).then_some(())).await;
    fill(&client, "/later", 10).await;
}

#[tokio::test]
async fn a_member_that_rejoins_on_a_full_disk_waits_for_room() {
    let mut cluster = Cluster::create(3);
    let client = cluster.client().await;
    fill(&client, "/kept", 10).await;
    for member in 0..3 {
        caught_up(&client, member).await;
    }
    (0..3).for_each(|member| cluster.stop(member));
    let [data, application, identity, log] =
        ["raft", "raft-draft/application", "raft-draft/identity.new", "raft-draft/log"]
            .map(|name| cluster.file(2, name));
    std::fs::remove_dir_all(&data).unwrap();
    cluster.start(2);
    eventually(async || application.exists().then_some(())).await;
    // The last file that it writes as it joins gets ENOSPC.
    std::os::unix::fs::symlink("/dev/full", &identity).unwrap();
    (0..2).for_each(|member| cluster.start(member));
    // Each attempt makes the log anew.
    eventually(async || std::fs::write(log.join("mark"), "").ok()).await;
    eventually(async || (!log.join("mark").exists()).then_some(())).await;
    fill(&client, "/meanwhile", 10).await;
    assert!(!data.exists());

    std::fs::remove_file(&identity).unwrap();
    eventually(async || data.exists().then_some(())).await;
    let member = cluster.dial(2, user()).await;
    eventually(async || member.call(&Stat { path: "/meanwhile/9".into() }).await.ok()).await;
}

#[tokio::test]
async fn a_datanode_that_registers_with_no_leader_must_do_so_again() {
    let mut cluster = Cluster::create(3);
    caught_up(&cluster.client().await, 1).await;
    [0, 2].into_iter().for_each(|member| cluster.stop(member));
    let datanode = cluster.dial(1, Role::DataNode(NodeId(7))).await;
    let register = registration(cluster.address(1));
    datanode.call(&register).await.unwrap();
    datanode.call(&register.status).await.unwrap();
    cluster.start(0);
    let refused = eventually(async || datanode.call(&register.status).await.err()).await;
    assert!(refused.message.contains("must register"), "{refused}");
}
