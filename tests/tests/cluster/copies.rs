//! `put`, `get`, `cp`, `cat` and `append`.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::Child;

use rustix::process::Signal;

use crate::harness::{Cluster, Node, eventually, is_full_run, random_bytes, run, signal, succeeds};
use crate::tree;

#[test]
fn a_tree_makes_the_round_trip_on_three_datanodes() {
    let cluster = Cluster::start(3);
    tree::make(&cluster.path("tree"), 1, if is_full_run() { 10_000 } else { 500 });
    cluster.ok(&["put", "-r", "--block-size", "2MiB", "tree", "/"]);
    cluster.ok(&["cp", "-r", "/tree", "/copy"]);
    cluster.ok(&["rm", "-r", "/tree"]);
    cluster.ok(&["get", "-r", "/copy", "back"]);
    tree::assert_same(&cluster.path("tree"), &cluster.path("back"));
    eventually("every block has three replicas", || {
        let report = cluster.report().unwrap();
        let devices = report.datanodes.iter().flat_map(|node| &node.devices);
        devices.map(|device| device.replicas).sum::<u64>() == 3 * report.blocks
    });
}

#[test]
fn names_come_back_byte_for_byte() {
    let cluster = Cluster::start(1);
    let longest = "n".repeat(255);
    let names = [
        "a b",
        " ",
        "100%",
        "%2F",
        "a+b",
        "k=v",
        "a:b",
        "日本語",
        "مرحبا",
        "🦀",
        "\u{e9}",
        "e\u{301}",
        "-",
        "*",
        "[x]",
        "{a,b}",
        "back\\slash",
        "new\nline",
        ".hidden",
        "...",
        &longest,
    ];
    for name in names {
        tree::write(&cluster.path("tree").join(name).join(name), name);
    }
    cluster.ok(&["put", "-r", "tree", "/tree"]);
    for name in names {
        assert_eq!(cluster.cat(&format!("/tree/{name}/{name}")), name.as_bytes());
        assert_eq!(cluster.ok(&["ls", &format!("/tree/{name}")]), format!("{name}\n"));
    }
    cluster.ok(&["get", "-r", "/tree", "back"]);
    tree::assert_same(&cluster.path("tree"), &cluster.path("back"));
}

#[test]
fn destinations_follow_cp() {
    let cluster = Cluster::start(1);
    for name in ["a", "b", "dir/a"] {
        tree::write(&cluster.path(name), name);
    }
    cluster.ok(&["put", "a", "/renamed"]);
    cluster.ok(&["put", "-r", "dir", "/new/"]);
    cluster.ok(&["put", "-r", "dir/", "b", "/new"]);
    cluster.ok(&["put", "-r", "dir/.", "/"]);
    let all = "/a\n/new\n/renamed\n/new/a\n/new/b\n/new/dir\n/new/dir/a\n";
    assert_eq!(cluster.ok(&["ls", "-R"]), all);

    assert!(cluster.fails(&["put", "dir", "/x"]).contains("use -r"));
    assert!(cluster.fails(&["put", "a", "b", "/renamed"]).contains("not a directory"));
    assert!(cluster.fails(&["put", "a", "/none/"]).contains("ringfs mkdir -p"));
    assert!(cluster.fails(&["put", "a", "/none/a"]).contains("ringfs mkdir -p"));
    assert!(cluster.fails(&["put", "a", "dir/a", "/new/dir"]).contains("would both be"));
    assert!(cluster.fails(&["put", "-r", "dir", "/renamed"]).contains("is a file"));
    assert!(cluster.fails(&["put", "-", "/new"]).contains("standard input has no name"));
    assert!(cluster.fails(&["cp", "-r", "/new", "/new/dir"]).contains("into itself"));
    assert!(cluster.fails(&["cp", "-f", "/a", "/"]).contains("itself"));
    assert_eq!(cluster.ok(&["ls", "-R"]), all);

    cluster.ok(&["get", "/renamed"]);
    assert_eq!(fs::read(cluster.path("renamed")).unwrap(), b"a");
    fs::create_dir(cluster.path("out")).unwrap();
    cluster.ok(&["get", "-r", "/new/dir", "/new/b", "out"]);
    cluster.ok(&["get", "-r", "/new/dir/.", "out"]);
    assert_eq!(tree::names(&cluster.path("out")), ["a", "b", "dir", "dir/a"]);
    assert!(cluster.fails(&["get", "/a", "none/a"]).contains("does not exist"));
}

#[test]
fn nothing_is_replaced_without_force() {
    let cluster = Cluster::start(1);
    tree::write(&cluster.path("local"), "local");
    cluster.put("/remote", b"remote");
    assert!(cluster.fails(&["put", "local", "/remote"]).contains("use -f"));
    assert!(cluster.fails(&["get", "/remote", "local"]).contains("use -f"));
    assert_eq!(cluster.cat("/remote"), b"remote");
    assert_eq!(fs::read(cluster.path("local")).unwrap(), b"local");

    cluster.ok(&["cp", "/remote", "/old"]);
    cluster.ok(&["put", "-f", "local", "/remote"]);
    symlink("local", cluster.path("link")).unwrap();
    cluster.ok(&["get", "-f", "/old", "link"]);
    assert_eq!(cluster.cat("/remote"), b"local");
    assert_eq!(fs::read(cluster.path("local")).unwrap(), b"remote");
    assert!(cluster.path("link").is_symlink());
}

/// Starts a `put` to `/file`, and leaves it waiting for more input, with its draft in the cluster.
fn stalled_put(cluster: &Cluster, flags: &str) -> Child {
    let mut put = cluster.command(&["put", flags, "-", "/file"]).spawn().unwrap();
    put.stdin.as_mut().unwrap().write_all(&random_bytes(1, 3 << 20)).unwrap();
    eventually("the draft exists", || cluster.ok(&["ls"]).contains(".part"));
    put
}

#[test]
fn an_interrupted_put_leaves_the_old_file() {
    let cluster = Cluster::start(1);
    cluster.put("/file", b"old");
    for (interrupt, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut put = stalled_put(&cluster, "-f");
        signal(put.id(), interrupt);
        // This also closes its input, as Ctrl-C does to a pipeline.
        assert_eq!(put.wait().unwrap().code(), Some(code));
        assert_eq!(cluster.ok(&["ls"]), "file\n");
    }
    let mut put = stalled_put(&cluster, "-f");
    put.kill().unwrap();
    put.wait().unwrap();
    assert_eq!(cluster.cat("/file"), b"old");
    cluster.ok(&["rm", "/.ringfs-*.part"]);
}

#[test]
fn a_name_that_is_taken_during_a_put_is_not_replaced() {
    let cluster = Cluster::start(1);
    let put = stalled_put(&cluster, "-q");
    cluster.put("/file", b"first");
    let output = put.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("use -f"), "{output:?}");
    assert_eq!((cluster.ok(&["ls"]), cluster.cat("/file")), ("file\n".into(), b"first".into()));
}

#[test]
fn an_interrupted_get_leaves_nothing() {
    let mut cluster = Cluster::start(2);
    // Only the last block is on the second node, so with that paused the copy stops short.
    cluster.kill(Node::Data(2));
    cluster.put("/file", &random_bytes(1, 3 << 20));
    cluster.ok(&["cp", "--block-size", "1MiB", "/file", "/split"]);
    cluster.start_all().unwrap();
    cluster.kill(Node::Data(1));
    succeeds(&mut cluster.command(&["append", "-", "/split"]), b"on the second node");
    cluster.start_all().unwrap();
    signal(cluster.pid(Node::Data(2)).unwrap(), Signal::STOP);

    let out = cluster.path("out");
    fs::create_dir(&out).unwrap();
    let mut get = cluster.command(&["get", "/split", "out"]).spawn().unwrap();
    eventually("the draft exists", || !tree::names(&out).is_empty());
    assert!(!out.join("split").exists());
    signal(get.id(), Signal::INT);
    assert_eq!(get.wait().unwrap().code(), Some(130));
    assert_eq!(tree::names(&out), [""; 0]);
}

#[test]
fn links_are_followed_and_what_cannot_be_stored_is_named() {
    let cluster = Cluster::start(1);
    let root = cluster.path("tree");
    tree::write(&root.join("dir/file"), "bytes");
    fs::set_permissions(root.join("dir/file"), Permissions::from_mode(0o700)).unwrap();
    for (link, target) in [("to-file", "dir/file"), ("to-dir", "dir"), ("lost", "x"), ("loop", ".")]
    {
        symlink(target, root.join(link)).unwrap();
    }
    cluster.ok(&["put", "-r", "--skip-links", "tree", "/plain"]);
    assert_eq!(cluster.ok(&["ls", "-R", "/plain"]), "/plain/dir\n/plain/dir/file\n");

    tree::write(&root.join(OsStr::from_bytes(b"latin-\xe9")), "");
    rustix::fs::mkfifoat(rustix::fs::CWD, root.join("fifo"), 0o600.into()).unwrap();
    let output = run(&mut cluster.command(&["put", "-r", "tree", "/all"]), b"");
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), errors.lines().count()), (Some(1), 4), "{errors}");
    for name in ["tree/lost", "tree/loop", "tree/fifo", "latin-\\xE9"] {
        assert!(errors.contains(name), "{errors}");
    }
    cluster.ok(&["get", "-r", "/all", "back"]);
    let back = cluster.path("back");
    assert_eq!(tree::names(&back), ["dir", "dir/file", "to-dir", "to-dir/file", "to-file"]);
    assert_eq!(back.join("to-file").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn pipes_work_at_both_ends() {
    let cluster = Cluster::start(1);
    let bytes = random_bytes(1, (3 << 20) + 7);
    cluster.put("/file", &bytes);
    cluster.put("/empty", b"");
    assert!(succeeds(&mut cluster.command(&["get", "/empty", "/file", "-"]), b"") == bytes);

    let fifo = cluster.path("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
    let mut get = cluster.command(&["get", "/file", "fifo"]).spawn().unwrap();
    cluster.ok(&["put", "fifo", "/through"]);
    assert!(get.wait().unwrap().success() && fifo.metadata().unwrap().file_type().is_fifo());
    assert!(cluster.cat("/through") == bytes);

    let mut cat = cluster.command(&["cat", "/file"]).spawn().unwrap();
    cat.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = cat.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(141), Vec::new()));
}

#[test]
fn append_truncate_and_checksum_agree_with_a_model() {
    let cluster = Cluster::start(3);
    let (mut model, mut rng) = (Vec::new(), fastrand::Rng::with_seed(7));
    succeeds(&mut cluster.command(&["put", "--block-size", "16KiB", "-", "/file"]), b"");
    for step in 0..if is_full_run() { 200 } else { 12 } {
        if step % 3 == 2 {
            model.truncate(rng.usize(..=model.len()));
            cluster.ok(&["truncate", &model.len().to_string(), "/file"]);
        } else {
            let more = random_bytes(step, rng.usize(..30_000));
            succeeds(&mut cluster.command(&["append", "-", "/file"]), &more);
            model.extend(more);
        }
        assert!(cluster.cat("/file") == model, "step {step}");
        let crc = ringfs_core::crc::crc32c(&model);
        assert_eq!(cluster.ok(&["checksum", "/file"]), format!("{crc:08x}  /file\n"));
    }
    cluster.fails(&["truncate", "1GiB", "/file"]);
    tree::write(&cluster.path("part"), "ab");
    cluster.fails(&["append", "part", "missing", "/new"]);
    cluster.ok(&["append", "part", "part", "/new"]);
    assert_eq!(cluster.cat("/new"), b"abab");
}
