//! Several users of one cluster, over the native protocol.

use std::process::Command;

use ringfs_client::blocking::Client;
use ringfs_client::{Changes, ClientOptions, CreateOptions, ErrorKind};

use crate::harness::{Cluster, Setup};

fn connect(cluster: &Cluster, user: &str) -> Client {
    let options = ClientOptions { user: Some(user.into()), ..ClientOptions::default() };
    Client::connect_with(&cluster.url(), options).unwrap()
}

fn mode(mode: u16) -> CreateOptions {
    CreateOptions { mode, ..CreateOptions::default() }
}

#[track_caller]
fn assert_denied<T>(outcome: ringfs_core::Result<T>) {
    assert_eq!(outcome.err().map(|error| error.kind), Some(ErrorKind::PermissionDenied));
}

#[test]
fn users_are_held_to_modes_owners_and_sticky_bits_across_a_restart() {
    let mut cluster = Cluster::with(Setup { namenodes: 3, ..Setup::default() });
    let admin = Client::connect(&cluster.url()).unwrap();
    let [ann, bob] = ["ringfs-ann", "ringfs-bob"].map(|user| connect(&cluster, user));
    assert_denied(ann.mkdir("/tmp"));
    admin.mkdir_with("/tmp", 0o1777, false).unwrap();
    ann.write("/tmp/public", b"public", &mode(0o644)).unwrap();
    ann.write("/tmp/private", b"private", &mode(0o600)).unwrap();
    ann.mkdir_with("/tmp/closed", 0o700, false).unwrap();
    ann.write("/tmp/closed/f", b"hidden", &mode(0o666)).unwrap();

    for _ in 0..2 {
        assert_eq!(bob.read("/tmp/public").unwrap(), b"public");
        assert_denied(bob.read("/tmp/private"));
        assert_denied(bob.append("/tmp/public"));
        assert_denied(bob.truncate("/tmp/public", 0));
        assert_denied(bob.delete("/tmp/public", false));
        assert_denied(bob.rename("/tmp/public", "/tmp/taken", false));
        assert_denied(bob.stat("/tmp/closed/f"));
        assert_denied(bob.list("/tmp/closed"));
        assert_denied(bob.summarize("/tmp"));
        assert_denied(
            bob.set_attributes("/tmp/private", Changes { mode: Some(0o666), ..Changes::default() }),
        );
        assert_denied(ann.set_attributes(
            "/tmp/public",
            Changes { owner: Some("ringfs-bob".into()), ..Changes::default() },
        ));
        assert_eq!(admin.read("/tmp/closed/f").unwrap(), b"hidden");
        cluster.kill_all();
        cluster.start_all().unwrap();
    }
    ann.delete("/tmp/closed", true).unwrap();
    assert_eq!(admin.summarize("/tmp").unwrap().files, 2);
}

#[test]
fn a_user_has_the_groups_of_its_account_on_the_namenode() {
    let id = Command::new("id").args(["-gn", "nobody"]).output().unwrap();
    let group = String::from_utf8(id.stdout).unwrap().trim().to_owned();
    let cluster = Cluster::start(1);
    let admin = Client::connect(&cluster.url()).unwrap();
    admin.mkdir_with("/team", 0o770, false).unwrap();
    admin
        .set_attributes("/team", Changes { group: Some(group.clone()), ..Changes::default() })
        .unwrap();

    let [member, stranger] = ["nobody", "ringfs-ann"].map(|user| connect(&cluster, user));
    member.write("/team/f", b"", &mode(0o640)).unwrap();
    assert_eq!(member.stat("/team/f").unwrap().group, group);
    assert_denied(stranger.list("/team"));
    assert_denied(member.set_attributes(
        "/team/f",
        Changes { group: Some("supergroup".into()), ..Changes::default() },
    ));
}
