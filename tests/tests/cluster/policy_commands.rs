//! `ringfs policy`, and what `stat` and `admin report` say of tiers.

use std::fs;
use std::process::{Command, Stdio};

use ringfs_core::limits::MAX_LOCATE_BLOCKS;
use ringfs_core::tiers::{Class, Policy};
use serde_json::{Value, json};

use crate::commands::objects;
use crate::harness::{Cluster, RINGFS, Setup, eventually, random_bytes, run, succeeds};
use crate::tree;

/// The blocks of code in one language, in the manual's example of an archive.
fn example(language: &str) -> Vec<&'static str> {
    let (_, rest) = include_str!("../../../docs/tiering.md").split_once("## An archive").unwrap();
    let section = rest.split("\n## ").next().unwrap();
    let blocks = section.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)).collect()
}

fn shell(cluster: &Cluster, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("ringfs() {{ \"$0\" \"$@\"; }}\n{script}"), RINGFS]);
    command.current_dir(cluster.path("")).env("RINGFS_URL", cluster.url());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    String::from_utf8(succeeds(&mut command, b"")).unwrap()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Of each replica of each block.
fn classes(cluster: &Cluster, path: &str) -> Vec<Value> {
    let stat = objects(cluster, &["stat", path]).remove(0);
    let replicas = each(&stat["blocks"]).flat_map(|block| each(&block["replicas"]));
    replicas.map(|replica| replica["class"].clone()).collect()
}

#[test]
fn the_manual_s_archive_works_as_written() {
    let mut cluster = Cluster::prepare(Setup { datanodes: 2, ..Setup::default() });
    for node in cluster.datanodes() {
        let (path, mounts) = (cluster.config_path(node), cluster.path(&format!("mnt-{node}")));
        let config = fs::read_to_string(&path).unwrap();
        let devices = example("toml")[0].replace("/mnt", mounts.to_str().unwrap());
        fs::write(path, [config.split_once("[[devices]]").unwrap().0, &devices].concat()).unwrap();
    }
    cluster.start_all().unwrap();
    let content = random_bytes(1, 300_000);
    for name in ["2025/jan.log", "2025/feb.log", "2026/jan.log"] {
        tree::write(&cluster.path(name), &content);
    }
    let [archiving, recalling] = example("sh")[..] else { panic!("the example has changed") };

    let text = shell(&cluster, archiving);
    for part in ["On archive:     4 replicas", "Policy:      cold", "(archive)", "Hit rate"] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
    assert_eq!(classes(&cluster, "/archive/2025/feb.log"), ["archive"; 2]);
    assert_eq!(classes(&cluster, "/logs/2026/jan.log"), ["nvme"; 2]);

    let text = shell(&cluster, recalling);
    for part in [
        "On nvme:        2 replicas",
        "cold          /archive/2025/feb.log (from /archive)\n",
        "all_ssd       /archive/2025/jan.log\n",
    ] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
    assert_eq!(classes(&cluster, "/archive/2025/jan.log"), ["archive"; 2]);
    assert!(cluster.cat("/archive/2025/jan.log") == content);
    eventually("the report counts the replicas of each class", || {
        let report = objects(&cluster, &["admin", "report"]).remove(0);
        let pick = |total: &Value| json!(["class", "devices", "replicas"].map(|key| &total[key]));
        each(&report["classes"]).map(pick).eq([json!(["nvme", 2, 2]), json!(["archive", 2, 4])])
    });
}

#[test]
fn policies_are_listed_inherited_and_refused_with_the_cause() {
    let cluster = Cluster::start(0);
    let listed = objects(&cluster, &["policy", "list"]);
    assert!(listed.iter().map(|it| &it["policy"]).eq(Policy::ALL.iter().map(|it| it.name())));
    cluster.ok(&["mkdir", "-p", "/a/b"]);
    cluster.put("/a/file", b"");
    assert_eq!(cluster.ok(&["policy", "get", "/a"]), "none          /a\n");
    cluster.ok(&["policy", "set", "ONE_SSD", "/a"]);
    assert_eq!(
        objects(&cluster, &["policy", "get", "/", "/a/b"]),
        [
            json!({"path": "/", "policy": null, "source": ""}),
            json!({"path": "/a/b", "policy": "one_ssd", "source": "/a"}),
        ]
    );

    let refused = run(&mut cluster.command(&["policy", "set", "tepid", "/a"]), b"");
    let message = String::from_utf8(refused.stderr).unwrap();
    assert_eq!(refused.status.code(), Some(2));
    assert!(message.contains("\"tepid\"; choose from hot, warm, cold"), "{message}");
    assert!(cluster.fails(&["policy", "set", "lazy_persist", "/a/file"]).contains("directory"));
    assert!(cluster.fails(&["policy", "set", "cold", "/missing", "/a/b"]).contains("/missing"));
    cluster.ok(&["policy", "unset", "/a"]);
    let policies = objects(&cluster, &["ls", "/a"]);
    assert!(policies.iter().map(|it| &it["policy"]).eq(&[json!("cold"), Value::Null]));
}

#[test]
fn a_wait_fails_if_the_class_is_absent_and_stat_shows_every_block() {
    let cluster = Cluster::with(Setup {
        datanode: |config| config.devices[0].class = Some(Class::Ssd),
        ..Setup::default()
    });
    let blocks = MAX_LOCATE_BLOCKS as usize + 1;
    tree::write(&cluster.path("file"), random_bytes(2, blocks * 1024));
    cluster.ok(&["put", "--block-size", "1KiB", "file", "/"]);
    assert_eq!(classes(&cluster, "/file"), vec!["ssd"; blocks]);
    cluster.ok(&["policy", "status", "--wait"]);

    cluster.ok(&["policy", "set", "cold", "/file"]);
    assert_eq!(objects(&cluster, &["policy", "status"])[0]["unable"]["blocks"], blocks);
    let message = cluster.fails(&["policy", "status", "--wait", "/file"]);
    assert!(message.contains("257 blocks") && message.contains("full or absent"), "{message}");
}
