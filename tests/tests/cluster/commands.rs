//! The commands that describe and change the namespace.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Cluster, random_bytes, run};
use crate::tree;

pub fn objects(cluster: &Cluster, arguments: &[&str]) -> Vec<Value> {
    let lines = cluster.ok(&[arguments, &["--json"]].concat());
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn directories_are_made_moved_and_removed() {
    let cluster = Cluster::start(0);
    assert!(cluster.fails(&["mkdir", "/a/b"]).contains("use -p"));
    cluster.ok(&["mkdir", "-p", "/a/b", "/a/b"]);
    cluster.ok(&["mkdir", "/c", "/c/d"]);
    assert!(cluster.fails(&["mkdir", "/c"]).contains("/c"));
    cluster.put("/x", b"");
    cluster.put("/y", b"");
    assert!(cluster.fails(&["mv", "/x", "/y"]).contains("use -f"));
    cluster.ok(&["mv", "-f", "/x", "/y"]);
    cluster.ok(&["mv", "/y", "/c", "/a"]);
    assert!(cluster.fails(&["mv", "/a", "/a/b"]).contains("into itself"));
    assert_eq!(cluster.ok(&["ls", "-R", "/"]), "/a\n/a/b\n/a/c\n/a/y\n/a/c/d\n");

    assert!(cluster.fails(&["rm", "/a"]).contains("use -r"));
    assert!(cluster.fails(&["rm", "-r", "/"]).contains("root"));
    cluster.fails(&["rm", "-d", "/a/c"]);
    cluster.fails(&["rm", "-r", "/a/."]);
    assert!(cluster.fails(&["rm", "/missing", "/a/y"]).contains("/missing"));
    cluster.ok(&["rm", "-fd", "/missing", "/missing*", "/a/b"]);
    assert_eq!(cluster.ok(&["ls", "/a"]), "c\n");
    cluster.ok(&["rm", "-r", "/a"]);
    assert_eq!(cluster.ok(&["ls"]), "");
}

#[test]
fn patterns_match_unless_the_name_exists() {
    let cluster = Cluster::start(0);
    for name in ["d=1/a.csv", "d=1/b.csv", "d=2/a.csv", "d=2/é.txt", "x1", "x[1]", "x[2"] {
        tree::write(&cluster.path("tree").join(name), "");
    }
    cluster.ok(&["put", "-r", "tr?e/*", "/"]);
    for (pattern, expected) in [
        ("/*/a.csv", "/d=1/a.csv /d=2/a.csv"),
        ("/d=[2-9]/?.*", "/d=2/a.csv /d=2/é.txt"),
        ("/{d=1/b,d=2/a,none}.csv", "/d=1/b.csv /d=2/a.csv"),
        ("/*/", "/d=1 /d=2"),
        ("/x[1]", "/x[1]"),
        ("/x[1-1]", "/x1"),
        ("/x[2", "/x[2"),
    ] {
        let found = cluster.ok(&["ls", "-d", pattern]);
        assert_eq!(Vec::from_iter(found.lines()).join(" "), expected, "{pattern}");
    }
    assert!(cluster.fails(&["ls", "/*.none"]).contains("nothing matches /*.none"));
    assert!(cluster.fails(&["ls", "d*"]).contains("not absolute"));
    cluster.ok(&["rm", "/*/*.csv"]);
    assert_eq!(cluster.ok(&["ls", "/d*"]), "/d=2/é.txt\n");
}

#[test]
fn a_listing_is_complete_across_pages() {
    let cluster = Cluster::start(0);
    let count = ringfs_core::limits::MAX_LIST_PAGE + 1;
    let names: Vec<_> = (0..count).map(|index| format!("{index:05}")).collect();
    names.iter().for_each(|name| tree::write(&cluster.path("wide").join(name), ""));
    cluster.ok(&["put", "-r", "wide", "/"]);
    assert_eq!(Vec::from_iter(cluster.ok(&["ls", "/wide"]).lines()), names);
}

#[test]
fn attributes_are_set_and_reported() {
    let cluster = Cluster::start(1);
    cluster.ok(&["mkdir", "-p", "/a/b"]);
    cluster.put("/a/b/file", &[7; 2048]);
    cluster.ok(&["chmod", "-R", "go=,u+X", "/a"]);
    cluster.ok(&["chmod", "1777", "/a"]);
    cluster.ok(&["chown", "-R", "ann:staff", "/a"]);
    cluster.ok(&["chown", ":data", "/a/b/file"]);
    cluster.ok(&["setrep", "2", "/a"]);

    let pick = |entry: &Value| json!(["path", "mode", "owner", "group"].map(|key| &entry[key]));
    assert_eq!(
        Vec::from_iter(objects(&cluster, &["ls", "-R"]).iter().map(pick)),
        [
            json!(["/a", 0o1777, "ann", "staff"]),
            json!(["/a/b", 0o700, "ann", "staff"]),
            json!(["/a/b/file", 0o600, "ann", "data"]),
        ]
    );
    let mut stat = objects(&cluster, &["stat", "/a/b/file"]);
    assert_eq!(stat[0].as_object_mut().unwrap().remove("blocks").unwrap()[0]["len"], 2048);
    assert_eq!(stat, objects(&cluster, &["ls", "/a/b"]));
    assert!(cluster.ok(&["stat", "/a"]).contains("1777 drwxrwxrwt"));
    let line = cluster.ok(&["ls", "-lh", "/a/b"]);
    let columns = Vec::from_iter(line.split_whitespace());
    assert_eq!(columns[..6], ["-rw-------", "2", "ann", "data", "2.0", "KiB"]);
    assert_eq!(
        objects(&cluster, &["du", "/a"]),
        [
            json!({"path": "/a", "files": 1, "directories": 2, "bytes": 2048, "replicated_bytes": 4096})
        ]
    );
}

#[test]
fn a_small_cluster_writes_what_it_can_and_says_so() {
    let cluster = Cluster::start(2);
    cluster.put("/file", b"bytes");
    let text = cluster.ok(&["admin", "report"]);
    assert!(text.contains("2 of 3 replicas") && text.contains("leader"), "{text}");
    let report = &objects(&cluster, &["admin", "report"])[0];
    assert_eq!((&report["blocks"], &report["under_replicated_blocks"]), (&json!(1), &json!(1)));
    let space = &objects(&cluster, &["df"])[0];
    let [free, capacity] = ["free_bytes", "capacity_bytes"].map(|key| space[key].as_u64().unwrap());
    assert!(0 < free && free <= capacity, "{space}");
}

/// What a command shows on a terminal.
fn on_a_terminal(mut command: Command, input: &[u8]) -> String {
    let mut screen = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: both calls take an open descriptor and no pointer. The result is checked, and then
    // has one owner.
    let terminal = unsafe {
        assert_eq!(libc::unlockpt(screen.as_raw_fd()), 0);
        let descriptor = libc::ioctl(screen.as_raw_fd(), libc::TIOCGPTPEER, flags);
        assert!(descriptor >= 0);
        File::from_raw_fd(descriptor)
    };
    command.env("TERM", "xterm").stdout(terminal.try_clone().unwrap()).stderr(terminal);
    let reader = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // The end of a terminal is an error.
        screen.read_to_end(&mut shown).unwrap_err();
        String::from_utf8(shown).unwrap()
    });
    run(&mut command, input);
    drop(command);
    reader.join().unwrap()
}

#[test]
fn a_terminal_gets_a_progress_bar_and_no_control_characters_from_names() {
    let cluster = Cluster::start(1);
    let (name, bytes) = ("/\x1b[2J\u{9b}", random_bytes(1, 1 << 20));
    assert!(on_a_terminal(cluster.command(&["put", "-", name]), &bytes).contains("/1 files"));
    assert_eq!(on_a_terminal(cluster.command(&["put", "-qf", "-", name]), &bytes), "");
    assert_eq!(run(&mut cluster.command(&["put", "-f", "-", name]), &bytes).stderr, b"");

    assert_eq!(cluster.ok(&["ls", name]), format!("{name}\n"));
    assert_eq!(on_a_terminal(cluster.command(&["ls"]), b""), "\\u{1b}[2J\\u{9b}\r\n");
    for arguments in [["ls", "--json"], ["mkdir", name]] {
        let shown = on_a_terminal(cluster.command(&arguments), b"");
        assert!(shown.contains("[2J") && !shown.trim_end().contains(char::is_control), "{shown:?}");
    }
}
