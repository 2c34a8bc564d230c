//! Backups, and the clusters that are restored from them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ringfs_client::blocking::Client;
use serde_json::Value;

use super::{assert_has, connect, layout, objects, report};
use crate::harness::{Cluster, Node, Setup, eventually, fails, random_bytes, succeeds};

fn restoring(cluster: &Cluster, file: &str) -> Command {
    let config = cluster.config_path(Node::Name(1));
    cluster.command(&["namenode", "--config", config.to_str().unwrap(), "--restore", file])
}

/// Loses every NameNode, and starts them again from a backup.
fn restore(cluster: &mut Cluster, file: &str) {
    cluster.namenodes().into_iter().for_each(|node| cluster.wipe(node).unwrap());
    succeeds(&mut restoring(cluster, file), b"");
    cluster.start_all().unwrap();
}

fn append(client: &Client, path: &str, data: &[u8]) {
    let mut writer = client.append(path).unwrap();
    writer.write_all(data).unwrap();
    writer.close().unwrap();
}

fn stored_replicas(cluster: &Cluster) -> u64 {
    let report = cluster.report().unwrap();
    report.datanodes.iter().flat_map(|node| &node.devices).map(|device| device.replicas).sum()
}

fn restores_keep_newer_data_until_it_is_released(namenodes: usize) {
    let mut cluster = Cluster::with(Setup { namenodes, datanodes: 3, ..Setup::default() });
    let (client, data, two) = (connect(&cluster), random_bytes(1, 400_000), layout(2, 1 << 20));
    client.write("/same", &data[..1000], &two).unwrap();
    client.write("/grows", &data[..150_000], &two).unwrap();
    let mut log = client.create("/log", &two).unwrap();
    for part in data[..2000].chunks(1000) {
        log.write_all(part).unwrap();
        log.hsync().unwrap();
    }
    cluster.ok(&["admin", "backup", "early"]);
    append(&client, "/grows", &data[150_000..]);
    client.write("/new", &data[..3000], &two).unwrap();
    log.write_all(&data[2000..5000]).unwrap();
    log.close().unwrap();
    cluster.ok(&["admin", "backup", "late"]);
    let mut past = client.create("/past", &two).unwrap();
    past.write_all(&data[..100]).unwrap();
    past.hsync().unwrap();
    assert_eq!(report(&cluster)["kept"], Value::Null);

    restore(&mut cluster, "early");
    let client = connect(&cluster);
    assert!(past.close().is_err());
    assert_eq!(cluster.ok(&["ls"]), "grows\nlog\nsame\n");
    eventually("the log is closed", || !client.stat("/log").unwrap().attributes.is_open);
    assert!(cluster.cat("/log") == data[..5000] && cluster.cat("/grows") == data[..150_000]);
    eventually("the newer replicas are counted", || {
        let kept = client.kept().unwrap().unwrap();
        (kept.unknown_replicas, kept.changed_replicas, kept.bytes) == (4, 2, 2 * 253_100)
    });
    assert_has(&cluster.ok(&["admin", "report"]), "4 unknown replicas and 2 changed replicas");
    assert_has(&cluster.fails(&["truncate", "10", "/grows"]), "admin release");
    append(&client, "/grows", b"another future");
    client.write("/own", b"another future", &two).unwrap();
    client.delete("/same", false).unwrap();
    // When this deletion has been obeyed, any earlier order has been too.
    client.write("/brief", b"brief", &layout(3, 4096)).unwrap();
    eventually("the brief file is stored", || stored_replicas(&cluster) >= 17);
    client.delete("/brief", false).unwrap();
    eventually("only the brief file has gone", || stored_replicas(&cluster) == 14);

    restore(&mut cluster, "late");
    let client = connect(&cluster);
    for (path, len) in [("/same", 1000), ("/grows", 400_000), ("/log", 5000), ("/new", 3000)] {
        assert!(client.read(path).unwrap() == data[..len], "{path}");
    }
    assert_eq!(objects(&cluster, &["fsck", "--verify"]).len(), 1);

    restore(&mut cluster, "early");
    let client = connect(&cluster);
    eventually("the log is closed", || !client.stat("/log").unwrap().attributes.is_open);
    assert_has(&cluster.fails(&["admin", "release"]), "--yes");
    cluster.ok(&["admin", "release", "--yes"]);
    assert_has(&cluster.fails(&["admin", "release", "--yes"]), "keeps nothing");
    eventually("the unknown replicas have gone", || stored_replicas(&cluster) == 6);
    // Repair copies only replicas that match their block.
    cluster.ok(&["setrep", "3", "/"]);
    eventually("each node has each block", || stored_replicas(&cluster) == 9);
    client.truncate("/grows", 100_000).unwrap();
    append(&client, "/grows", b"end");
    assert!(cluster.cat("/grows") == [&data[..100_000], b"end"].concat());
    objects(&cluster, &["fsck", "--verify"]);
}

#[test]
fn a_restored_sole_namenode_keeps_newer_data_until_it_is_released() {
    restores_keep_newer_data_until_it_is_released(1);
}

#[test]
fn three_restored_namenodes_keep_newer_data_until_it_is_released() {
    restores_keep_newer_data_until_it_is_released(3);
}

#[test]
fn an_old_member_does_not_mix_with_a_restored_cluster() {
    let mut cluster = Cluster::with(Setup { namenodes: 3, ..Setup::default() });
    cluster.put("/old", b"old");
    cluster.ok(&["admin", "backup", "backup"]);
    cluster.put("/lost", b"lost");
    let (third, aside) = (Node::Name(3), cluster.path("aside"));
    let data = cluster.dir(third).join("raft");
    cluster.kill(third);
    fs::rename(&data, &aside).unwrap();
    restore(&mut cluster, "backup");
    eventually("every member votes", || {
        let members = objects(&cluster, &["member", "list"]);
        members.len() == 3 && members.iter().all(|member| member["is_voter"] == true)
    });

    cluster.wipe(third).unwrap();
    fs::rename(&aside, &data).unwrap();
    cluster.restart(third).unwrap();
    eventually("the old member is turned away", || cluster.log(third).contains("restore"));
    cluster.put("/new", b"new");
    assert_eq!(cluster.ok(&["ls"]), "new\nold\n");
    assert!(data.exists());
}

#[test]
fn a_backup_replaces_nothing_by_itself_and_a_restore_refuses_damage_and_used_folders() {
    let mut cluster = Cluster::start(0);
    cluster.ok(&["mkdir", "/dir"]);
    let bytes = objects(&cluster, &["backup", "backup"])[0]["bytes"].as_u64().unwrap();
    let metadata = fs::metadata(cluster.path("backup")).unwrap();
    assert_eq!((metadata.len(), metadata.permissions().mode() & 0o777), (bytes, 0o600));
    assert_has(&cluster.fails(&["admin", "backup", "backup"]), "use -f");
    assert_has(&cluster.fails(&["admin", "backup", "-f", "cluster"]), "not a regular file");
    assert_has(&cluster.fails(&["admin", "backup", "none/backup"]), "none/backup");
    cluster.ok(&["admin", "backup", "-f", "backup"]);

    assert_has(&fails(&mut restoring(&cluster, "backup")), "in use");
    cluster.kill(Node::Name(1));
    assert_has(&fails(&mut restoring(&cluster, "backup")), "already");
    cluster.wipe(Node::Name(1)).unwrap();
    let whole = fs::read(cluster.path("backup")).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let cut = whole[..whole.len() - 1].to_vec();
    let longer = [&whole[..], b"x"].concat();
    for damaged in [flipped(3), flipped(18), flipped(whole.len() / 2), cut, longer, Vec::new()] {
        fs::write(cluster.path("damaged"), damaged).unwrap();
        assert_has(&fails(&mut restoring(&cluster, "damaged")), "damaged: ");
    }
    restore(&mut cluster, "backup");
    assert_eq!(report(&cluster)["totals"]["directories"], 2);
}

/// Collects a backup, and lets something happen after its first part.
struct Meddler<F>(Vec<u8>, Option<F>);

impl<F: FnOnce()> Write for Meddler<F> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if let Some(meddle) = self.1.take() {
            meddle();
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_backup_is_of_one_moment_or_fails() {
    let mut cluster = Cluster::with(Setup { namenodes: 3, datanodes: 0, ..Setup::default() });
    // Long names make a backup of several parts.
    let names: Vec<_> = (0..12_000).map(|number| format!("/tree/{number:0>200}")).collect();
    for names in names.chunks(2000) {
        cluster
            .ok(&[&["mkdir", "-p"][..], &names.iter().map(String::as_str).collect::<Vec<_>>()]
                .concat());
    }
    let client = connect(&cluster);
    let fail_over = || drop(cluster.ok(&["admin", "failover"]));
    let failure = client.backup(&mut Meddler(Vec::new(), Some(fail_over))).unwrap_err();
    assert_has(&failure.message, "take it again");

    let mut whole = Meddler(Vec::new(), Some(|| drop(cluster.ok(&["rm", "-r", "/tree"]))));
    assert!(client.backup(&mut whole).unwrap() > 2 << 20);
    fs::write(cluster.path("backup"), whole.0).unwrap();
    restore(&mut cluster, "backup");
    assert_eq!(connect(&cluster).list("/tree").unwrap().len(), 12_000);
}
