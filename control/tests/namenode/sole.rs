//! One NameNode: its folder, its restarts and its checkpoints.

use std::fs;

use ringfs_control::{init, is_initialized};
use ringfs_core::ErrorKind;
use ringfs_core::config::NameNodeConfig;

use crate::harness::{CLUSTER, Cluster, FIRST_SEGMENT, children, eventually, fill, refusal};

#[tokio::test]
async fn only_init_creates_a_cluster_and_only_once() {
    let cluster = Cluster::plan(1);
    let config = &cluster.configs[0];
    assert!(refusal(config).contains("`ringfs namenode --config FILE --init`"));
    assert!(!is_initialized(config));
    init(config, CLUSTER).unwrap();
    assert!(is_initialized(config));
    assert_eq!(init(config, CLUSTER).unwrap_err().kind, ErrorKind::AlreadyExists);
}

#[tokio::test]
async fn a_wrong_list_of_members_is_refused() {
    let mut config = Cluster::plan(3).configs[0].clone();
    let dir = tempfile::tempdir().unwrap();
    config.dir = dir.path().into();
    let with = |order: &[usize]| NameNodeConfig {
        members: order.iter().map(|&at| config.members[at].clone()).collect(),
        ..config.clone()
    };
    assert!(init(&with(&[1, 2]), CLUSTER).unwrap_err().message.contains("lacks this NameNode"));
    assert!(init(&with(&[0, 1, 1]), CLUSTER).unwrap_err().message.contains("twice"));
    assert!(refusal(&with(&[1, 2])).contains("lacks this NameNode"));
}

#[tokio::test]
async fn a_busy_folder_or_port_names_its_cure() {
    let cluster = Cluster::create(1);
    cluster.client().await.stat("/").await.unwrap();
    let pid = format!("(pid {}); stop it", std::process::id());
    assert!(refusal(&cluster.configs[0]).contains(&pid));

    let rival = NameNodeConfig { dir: cluster.file(0, "rival"), ..cluster.configs[0].clone() };
    init(&rival, CLUSTER).unwrap();
    assert!(refusal(&rival).contains("the port is in use; stop the program"));
}

#[tokio::test]
async fn changes_outlive_restarts_with_and_without_a_checkpoint() {
    let mut cluster = Cluster::create(1);
    let client = cluster.client().await;
    for (round, parent) in ["/a", "/b", "/c", "/d"].into_iter().enumerate() {
        // More calls than one connection may have in flight.
        fill(&client, parent, 5000).await;
        if round % 2 == 1 {
            client.checkpoint().await.unwrap();
            client.mkdir(&format!("{parent}/0/late")).await.unwrap();
        }
        cluster.stop(0);
        cluster.start(0);
        let directories = 1 + (round + 1) * 5001 + round.div_ceil(2);
        assert_eq!(client.summarize("/").await.unwrap().directories, directories as u64);
    }
}

#[tokio::test]
async fn a_long_log_is_checkpointed_and_truncated_by_itself() {
    let mut cluster = Cluster::create(1);
    let client = cluster.client().await;
    let parent = format!("/{}", "n".repeat(255)).repeat(30);
    client.mkdir_all(&parent).await.unwrap();
    fill(&client, &format!("{parent}/wide"), 5000).await;
    cluster.truncated(0).await;
    cluster.stop(0);
    cluster.start(0);
    assert_eq!(children(&client, &format!("{parent}/wide")).await, 5000);
}

#[tokio::test]
async fn damaged_files_refuse_the_start() {
    let mut cluster = Cluster::create(1);
    let client = cluster.client().await;
    fill(&client, "/a", 100).await;
    client.checkpoint().await.unwrap();
    cluster.stop(0);
    for (name, offset) in [
        ("raft/identity", 20),
        ("raft/checkpoint", 20),
        ("raft/checkpoint", 400),
        (FIRST_SEGMENT, 30),
    ] {
        let path = cluster.file(0, name);
        let good = fs::read(&path).unwrap();
        let mut bad = good.clone();
        bad[offset] ^= 1;
        for bytes in [&bad[..], &good[..offset]] {
            fs::write(&path, bytes).unwrap();
            let message = refusal(&cluster.configs[0]);
            assert!(message.contains(name), "{message}");
        }
        fs::write(&path, good).unwrap();
    }
    cluster.start(0);
    assert_eq!(children(&client, "/a").await, 100);
}

#[tokio::test]
async fn a_log_that_cannot_grow_refuses_new_names_and_allows_deletes() {
    let mut cluster = Cluster::create(1);
    let client = cluster.client().await;
    fill(&client, "/old", 10).await;
    let last_spare = cluster.file(0, "raft/log/000000000004.segment");
    eventually(async || last_spare.exists().then_some(())).await;
    cluster.stop(0);

    // A spare is due, and cannot be created while its draft's name is taken.
    let blocker = cluster.file(0, "raft/log/draft");
    fs::remove_file(last_spare).unwrap();
    fs::create_dir(&blocker).unwrap();
    cluster.start(0);
    let refused = eventually(async || client.mkdir_all("/new").await.err()).await;
    assert_eq!(refused.kind, ErrorKind::NoSpace);
    assert!(refused.message.contains("the NameNode's log cannot grow"), "{refused}");
    client.delete("/old/0", false).await.unwrap();
    assert_eq!(children(&client, "/old").await, 9);

    fs::remove_dir(&blocker).unwrap();
    eventually(async || client.mkdir("/later").await.ok()).await;
}
