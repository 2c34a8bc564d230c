//! Nodes that die, come back, or belong elsewhere.

use std::fs;

use crate::harness::{Cluster, Node, Setup, eventually, fails, is_full_run, random_bytes};
use crate::tree;

/// Fetches `/tree`, and compares it with the local `tree`.
#[track_caller]
fn assert_tree_is_intact(cluster: &Cluster) {
    cluster.ok(&["get", "-r", "/tree", "back"]);
    tree::assert_same(&cluster.path("tree"), &cluster.path("back"));
    fs::remove_dir_all(cluster.path("back")).unwrap();
}

#[test]
fn files_survive_kill_9_and_other_shard_counts() {
    let mut cluster = Cluster::start(3);
    for (round, shards) in [3, 1, 2].into_iter().enumerate() {
        let part = format!("tree/{round}");
        tree::make(&cluster.path(&part), round as u64, 100);
        cluster.ok(&["mkdir", "-p", "/tree"]);
        cluster.ok(&["put", "-r", "--block-size", "2MiB", &part, "/tree"]);
        cluster.kill_all();
        cluster.edit_datanodes(|config| config.shards = Some(shards));
        cluster.start_all().unwrap();
        assert!(cluster.report().unwrap().datanodes.iter().all(|node| node.shards == shards));
        assert_tree_is_intact(&cluster);
    }
    cluster.stop().unwrap();
    cluster.start_all().unwrap();
    assert_tree_is_intact(&cluster);
}

#[test]
fn a_crash_during_a_copy_leaves_only_whole_files() {
    let mut cluster = Cluster::start(3);
    tree::make(&cluster.path("tree"), 1, 1000);
    let original = tree::read(&cluster.path("tree"));
    for round in 0..if is_full_run() { 10 } else { 2 } {
        let files = |cluster: &Cluster| cluster.report().unwrap().totals.files;
        let (before, copy) = (files(&cluster), format!("/{round}"));
        let mut put = cluster.command(&["put", "-r", "tree", &copy]).spawn().unwrap();
        eventually("the copy is under way", || files(&cluster) > before + 200);
        cluster.kill_all();
        put.kill().unwrap();
        put.wait().unwrap();
        cluster.start_all().unwrap();

        let drafts = ["", "/*", "/*/*", "/*/*/*"].map(|dirs| format!("{copy}{dirs}/.ringfs-*"));
        drafts.iter().for_each(|pattern| drop(cluster.ok(&["rm", "-f", pattern])));
        cluster.ok(&["get", "-r", &copy, "."]);
        let found = tree::read(&cluster.path(&copy[1..]));
        assert!(found.values().flatten().count() > 0);
        found.iter().for_each(|(name, content)| assert!(original[name] == *content, "{name:?}"));
    }
}

#[test]
fn any_one_of_three_datanodes_has_every_byte() {
    let mut cluster = Cluster::start(3);
    tree::make(&cluster.path("tree"), 1, 50);
    cluster.ok(&["put", "-r", "tree", "/"]);
    for survivor in 1..=3 {
        (1..=3)
            .filter(|&other| other != survivor)
            .for_each(|other| cluster.kill(Node::Data(other)));
        assert_tree_is_intact(&cluster);
        cluster.start_all().unwrap();
    }
}

#[test]
fn three_namenodes_carry_a_copy_through_the_loss_of_their_leader() {
    let mut cluster = Cluster::with(Setup { namenodes: 3, ..Setup::default() });
    cluster.ok(&["mkdir", "/tree"]);
    for round in 0..if is_full_run() { 6 } else { 2 } {
        let report = cluster.report().unwrap();
        assert_eq!(report.namenodes.len(), 3);
        let leader =
            cluster.nodes().into_iter().find(|&node| cluster.pid(node) == Some(report.pid));
        let part = format!("tree/{round}");
        tree::make(&cluster.path(&part), round, 500);
        let put = cluster.command(&["put", "-r", &part, "/tree"]).spawn().unwrap();
        eventually("the copy is under way", || {
            cluster.report().is_ok_and(|now| now.totals.files > report.totals.files)
        });
        cluster.kill(leader.unwrap());
        let output = put.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_tree_is_intact(&cluster);
        cluster.start_all().unwrap();
    }
    for number in 1..=3 {
        let url = format!("ringfs://{}", cluster.address(Node::Name(number)));
        cluster.ok(&["mkdir", "--url", &url, &format!("/through-{number}")]);
    }
    cluster.kill_all();
    cluster.start_all().unwrap();
    assert_eq!(cluster.ok(&["ls"]), "through-1\nthrough-2\nthrough-3\ntree\n");
    assert_tree_is_intact(&cluster);
}

#[test]
fn a_datanode_of_another_cluster_is_refused_and_deletes_nothing() {
    let (mut home, other) = (Cluster::start(1), Cluster::start(0));
    let bytes = random_bytes(1, 2 << 20);
    home.put("/file", &bytes);
    let home_id = home.report().unwrap().cluster.to_string();

    home.edit_datanodes(|config| config.namenodes = vec![other.address(Node::Name(1)).into()]);
    home.restart(Node::Data(1)).unwrap();
    eventually("the DataNode says why", || home.log(Node::Data(1)).contains(&home_id));
    assert!(other.report().unwrap().datanodes.is_empty());

    home.edit_datanodes(|config| config.namenodes = vec![home.address(Node::Name(1)).into()]);
    home.restart(Node::Data(1)).unwrap();
    home.wait_ready().unwrap();
    assert!(home.cat("/file") == bytes);
}

#[test]
fn a_folder_serves_one_process() {
    let cluster = Cluster::start(1);
    cluster.put("/file", b"bytes");
    for node in cluster.nodes() {
        let text = fs::read_to_string(cluster.config_path(node)).unwrap();
        let second = cluster.dir(node).join("second.toml");
        fs::write(&second, text.replace(cluster.address(node), "127.0.0.1:0")).unwrap();
        let mut command = cluster.command(&[node.command(), "--config"]);
        assert!(fails(command.arg(second)).contains(&node.to_string()));
        let pid = fs::read_to_string(cluster.dir(node).join("pid")).unwrap();
        assert_eq!(pid.trim().parse().ok(), cluster.pid(node));
    }
    assert_eq!(cluster.cat("/file"), b"bytes");
}

#[test]
fn only_init_creates_a_cluster_and_only_once() {
    let mut cluster = Cluster::start(0);
    cluster.ok(&["mkdir", "/kept"]);
    cluster.stop().unwrap();
    cluster.fails(&["namenode", "--config", "cluster/namenode-1/ringfs.toml", "--init"]);
    cluster.start_all().unwrap();
    assert_eq!(cluster.ok(&["ls"]), "kept\n");

    fs::write(cluster.path("new.toml"), "dir = 'new'\nbind = '127.0.0.1:0'").unwrap();
    assert!(cluster.fails(&["namenode", "--config", "new.toml"]).contains("--init"));
    let said = cluster.ok(&["namenode", "--config", "new.toml", "--init"]);
    assert!(said.starts_with("created cluster "), "{said}");
}
