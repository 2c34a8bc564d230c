//! `admin fsck`, and the same check over HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use ringfs_client::{CreateOptions, process_user};
use ringfs_tests::flip_bit;

use super::{assert_has, connect, layout, objects, outcome};
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};

fn get(cluster: &Cluster, target: &str) -> String {
    let mut socket = TcpStream::connect(cluster.http_address(Node::Name(1)).unwrap()).unwrap();
    socket.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    reply
}

fn hdfs_fsck(cluster: &Cluster, query: &str) -> String {
    get(cluster, &format!("/fsck?ugi={}&{query}", process_user()))
}

#[track_caller]
fn assert_ends(reply: &str, end: &str) {
    assert!(reply.trim_end().ends_with(end), "{reply}");
}

#[test]
fn fsck_finds_rot_and_lost_nodes() {
    let mut cluster = Cluster::with(Setup { http: true, ..Setup::default() });
    let (client, data) = (connect(&cluster), random_bytes(1, 300_000));
    client.write("/a/rots", &data, &layout(1, 200_000)).unwrap();
    client.write("/a/thin", b"one of two", &layout(2, 4096)).unwrap();
    // More blocks than one slice takes.
    client.write("/b/long", &random_bytes(2, 1100 << 10), &layout(1, 1024)).unwrap();
    let text = cluster.ok(&["admin", "fsck"]);
    assert_has(&text, "/a/thin: needs repair");
    assert!(!text.contains("/a/rots") && text.ends_with("/: no data is missing\n"), "{text}");
    let listed = objects(&cluster, &["fsck", "/b", "--files", "--verify"]);
    assert_eq!(listed[0]["blocks"].as_array().unwrap().len(), 1100);
    assert_eq!((&listed[1]["totals"]["blocks"], listed.len()), (&1100.into(), 2));
    let address = cluster.address(Node::Data(1)).to_owned();
    assert_has(&cluster.ok(&["admin", "fsck", "/a/rots", "--locations"]), &address);
    assert_has(&cluster.fails(&["admin", "fsck", "/none"]), "no such file");
    assert_ends(&hdfs_fsck(&cluster, "path=%2F"), "'/' is HEALTHY");
    assert_ends(&hdfs_fsck(&cluster, "listcorruptfileblocks=1"), "has no CORRUPT files");

    assert!(flip_bit(&cluster.dir(Node::Data(1)), &data[512..][..32]) > 0);
    let (code, found) = outcome(&cluster, &["fsck", "/a/rots", "--verify"]);
    assert_eq!((code, &found[0]["blocks"][0]["replicas"][0]["standing"]), (1, &"corrupt".into()));
    let (code, found) = outcome(&cluster, &["fsck"]);
    let totals = &found.last().unwrap()["totals"];
    assert_eq!((code, &totals["corrupt_blocks"], &totals["files"]), (1, &1.into(), &3.into()));
    assert_ends(&hdfs_fsck(&cluster, "path=/a"), "'/a' is CORRUPT");
    let block = client.locate("/a/rots").unwrap()[0].id;
    assert_has(&hdfs_fsck(&cluster, "listcorruptfileblocks=1"), &format!("blk_{block}\t/a/rots\n"));

    cluster.kill(Node::Data(1));
    // A verification finds out before the NameNode does.
    assert_eq!(outcome(&cluster, &["fsck", "/a/thin", "--verify"]).0, 1);
    eventually("the blocks are missing", || {
        outcome(&cluster, &["fsck", "/b"]).1.last().unwrap()["totals"]["missing_blocks"] == 1100
    });
    assert_has(&hdfs_fsck(&cluster, "path=/a/thin"), "MISSING 1 blocks of total size 10 B");
}

#[test]
fn a_verification_is_not_alarmed_by_files_that_are_replaced_meanwhile() {
    let cluster = Cluster::start(1);
    let (client, options) =
        (connect(&cluster), CreateOptions { overwrite: true, ..layout(1, 4096) });
    let data = random_bytes(3, 4096);
    std::thread::scope(|scope| {
        let checks =
            scope.spawn(|| (0..20).for_each(|_| drop(objects(&cluster, &["fsck", "--verify"]))));
        for number in (0..50).cycle().take_while(|_| !checks.is_finished()) {
            client.write(&format!("/{number}"), &data, &options).unwrap();
        }
    });
}

#[test]
fn fsck_over_http_obeys_permissions_and_keeps_names_as_text() {
    let cluster = Cluster::with(Setup { http: true, ..Setup::default() });
    let client = connect(&cluster);
    client.write("/pub/<b>é\n is CORRUPT", b"bytes", &layout(1, 4096)).unwrap();
    client.mkdir_with("/closed", 0o700, false).unwrap();
    client.create_empty("/closed/secret", &CreateOptions::default()).unwrap();
    let mut writer = client.create("/pub/open", &layout(1, 4096)).unwrap();
    writer.write_all(b"flushed").unwrap();
    writer.hflush().unwrap();

    let reply = get(&cluster, "/fsck?ugi=ringfs-ann&files=1&blocks=1&racks=1&path=/pub");
    assert_has(&reply, "content-type: text/plain; charset=utf-8");
    assert_has(&reply, "x-content-type-options: nosniff");
    assert_has(
        &reply,
        "/pub/<b>é\\n is CORRUPT 5 bytes, replicated: replication=1, 1 block(s):  OK",
    );
    assert_has(&reply, &format!("Live_repl=1  [/default-rack/{}]", cluster.address(Node::Data(1))));
    assert_has(&reply, "Total files:\t1 (Files currently being written: 1)");
    assert_ends(&reply, "is HEALTHY");
    assert_has(&hdfs_fsck(&cluster, "openforwrite=1&path=/pub"), "1 block(s), OPENFORWRITE");

    let reply = get(&cluster, "/fsck?ugi=ringfs-ann&files=1");
    assert!(reply.contains("Permission denied") && !reply.contains("secret"), "{reply}");
    assert_ends(&reply, "FAILED");
    assert_ends(&hdfs_fsck(&cluster, "path=/none"), "'/none' does not exist");
    assert_has(&hdfs_fsck(&cluster, "delete=1"), "ringfs does not serve fsck -delete");
    assert_ends(&hdfs_fsck(&cluster, "delete=1&listcorruptfileblocks=1"), "Cookie:\tnone");
    assert_has(&get(&cluster, "/fsck"), "names no user");
    assert!(get(&cluster, "/jmx").starts_with("HTTP/1.0 404"));
}
