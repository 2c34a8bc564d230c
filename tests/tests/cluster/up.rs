//! `ringfs up`, as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::Child;

use rustix::process::Signal;

use crate::harness::{eventually, fails, ringfs, scratch, signal, succeeds};

/// A process that a failing test does not leave behind.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts `up` in `dir`, and gives its URL when it is ready.
fn up(dir: &Path, options: &[&str]) -> (Running, String) {
    let mut up = Running(ringfs(dir, &["up", "--port", "0"]).args(options).spawn().unwrap());
    let mut line = String::new();
    BufReader::new(up.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let ["ready:", url, hdfs, http] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{line}{:?}", std::io::read_to_string(up.0.stderr.take().unwrap()));
    };
    assert!(url.replace("ringfs:", "hdfs:").starts_with(hdfs), "{line}");
    TcpStream::connect(http.strip_prefix("http://").unwrap()).unwrap();
    (up, url.into())
}

fn pid(dir: &Path, node: &str) -> u32 {
    let text = fs::read_to_string(dir.join("ringfs-data").join(node).join("pid")).unwrap();
    text.trim().parse().unwrap()
}

/// An orphan may stay a zombie where nothing reaps it.
fn has_ended(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).map_or(true, |text| text.contains("zombie"))
}

#[test]
fn up_stops_its_nodes_and_reopens_their_data_and_settings() {
    let dir = scratch();
    let dir = dir.path();
    let (mut first, url) = up(dir, &["--datanodes", "2", "--shards", "1"]);
    succeeds(&mut ringfs(dir, &["put", "--url", &url, "-", "/file"]), b"bytes");
    assert!(fails(&mut ringfs(dir, &["up", "--port", "0"])).contains("running already"));
    let pids = ["namenode-1", "datanode-1", "datanode-2"].map(|node| pid(dir, node));
    signal(first.0.id(), Signal::INT);
    assert!(first.0.wait().unwrap().success() && pids.into_iter().all(has_ended));

    for (option, value) in [("--datanodes", "1"), ("--namenodes", "3")] {
        assert!(fails(&mut ringfs(dir, &["up", "--port", "0", option, value])).contains(option));
    }
    fs::rename(dir.join("ringfs-data"), dir.join("moved")).unwrap();
    let config = dir.join("moved/datanode-2/ringfs.toml");
    let text = fs::read_to_string(&config).unwrap();
    fs::write(&config, text.replace("/default-rack", "/mine")).unwrap();
    let (_second, url) = up(dir, &["--dir", "moved", "--shards", "2"]);
    assert_eq!(succeeds(&mut ringfs(dir, &["cat", "--url", &url, "/file"]), b""), b"bytes");
    let report = succeeds(&mut ringfs(dir, &["admin", "report", "--url", &url]), b"");
    assert!(String::from_utf8(report).unwrap().contains("/mine"));
}

#[test]
fn the_nodes_die_with_up() {
    let dir = scratch();
    let (up, _) = up(dir.path(), &["--shards", "1"]);
    let pids = ["namenode-1", "datanode-1"].map(|node| pid(dir.path(), node));
    drop(up);
    eventually("the nodes have ended", || pids.into_iter().all(has_ended));
}

#[test]
fn up_reports_a_death_and_the_node_can_be_started_by_hand() {
    let dir = scratch();
    let dir = dir.path();
    let (mut up, url) = up(dir, &["--shards", "1"]);
    succeeds(&mut ringfs(dir, &["put", "--url", &url, "-", "/file"]), b"bytes");
    signal(pid(dir, "datanode-1"), Signal::KILL);
    let mut lines = BufReader::new(up.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let notice = lines.find(|line| line.contains("datanode-1 exited")).unwrap();
    let (_, config) = notice.split_once("ringfs datanode --config ").unwrap();

    let by_hand = Running(ringfs(dir, &["datanode", "--config", config]).spawn().unwrap());
    eventually("the DataNode is back", || {
        let report = succeeds(&mut ringfs(dir, &["admin", "report", "--json", "--url", &url]), b"");
        let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
        report["datanodes"][0]["pid"] == by_hand.0.id()
    });
    assert_eq!(succeeds(&mut ringfs(dir, &["cat", "--url", &url, "/file"]), b""), b"bytes");
    assert!(up.0.try_wait().unwrap().is_none());
}

#[test]
fn up_never_replaces_a_lost_namenode_with_an_empty_one() {
    let dir = scratch();
    let (mut first, _) = up(dir.path(), &["--shards", "1"]);
    signal(first.0.id(), Signal::TERM);
    assert!(first.0.wait().unwrap().success());
    let namenode = dir.path().join("ringfs-data/namenode-1");
    fs::remove_dir_all(&namenode).unwrap();
    assert!(fails(&mut ringfs(dir.path(), &["up", "--port", "0"])).contains("restore namenode-1"));
    fs::create_dir(&namenode).unwrap();
    assert!(fails(&mut ringfs(dir.path(), &["up", "--port", "0"])).contains("namenode-1: "));
}
