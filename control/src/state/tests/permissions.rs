//! What the model leaves out: the superuser's name, the words of a refusal, and safe mode.

use ringfs_core::ErrorKind::*;
use ringfs_core::{ClusterId, LeaderId};
use ringfs_rpc::name::*;

use super::cluster::{Cluster, POOL, admin, config, create, delete, hadoop_create, kind, reloaded};
use crate::state::hadoop::Request;
use crate::state::{Genesis, Reply, State};

fn mkdir(path: &str, mode: u16) -> Mkdir {
    Mkdir { path: path.into(), mode, parents: true }
}

#[test]
fn members_agree_on_the_superuser_from_the_first_call_and_it_outlasts_the_roots_owner() {
    let member = |superuser: &str| {
        let genesis = Genesis { cluster: ClusterId(1), pool: POOL, superuser: superuser.into() };
        State::new(&config(), &genesis, 1)
    };
    let mut cluster = Cluster::new("");
    (cluster.leader, cluster.follower) = (member("first"), member("second"));
    cluster.leader.lead(LeaderId::default(), cluster.now);
    cluster.caller = "first".into();
    let changes = Changes { owner: Some("ann".into()), ..Changes::default() };
    cluster.call(SetAttributes { path: "/".into(), changes }).unwrap();
    cluster.act();
    cluster.follower = reloaded(&cluster.follower);
    cluster.fail_over();
    assert_eq!(cluster.leader.stat(&admin(), "/").unwrap().owner, "ann");
    cluster.call(mkdir("/d", 0o755)).unwrap();
    cluster.caller = "second".into();
    assert_eq!(kind(cluster.call(mkdir("/e", 0o755))), PermissionDenied);
}

#[test]
fn a_refusal_names_the_user_the_access_and_the_inode() {
    let mut cluster = Cluster::new("");
    cluster.call(mkdir("/tmp", 0o1777)).unwrap();
    cluster.call(mkdir("/tmp/closed/inner", 0o700)).unwrap();
    cluster.caller = "bob".into();
    cluster.call(mkdir("/tmp/own", 0o777)).unwrap();
    cluster.caller = admin();
    cluster.call(mkdir("/tmp/own/a/b", 0o755)).unwrap();
    cluster.caller = "bob".into();
    let (denied, closed) =
        ("Permission denied: user=bob", r#""/tmp/closed":ann:supergroup:drwx------"#);
    let sticky = r#""/tmp":ann:supergroup:drwxrwxrwt"#;
    let cases = [
        ("/tmp", format!(r#"{denied}, access=WRITE, inode="/":root:supergroup:drwxr-xr-x"#)),
        (
            "/tmp//closed/inner/x/",
            format!("{denied}, access=EXECUTE, inode={}", closed.replace("p/", "p//")),
        ),
        (
            "/tmp/closed",
            format!("Permission denied by sticky bit: user=bob, path={closed}, parent={sticky}"),
        ),
        (
            "/tmp/own",
            format!(r#"{denied}, access=ALL, inode="/tmp/own/a":ann:supergroup:drwxr-xr-x"#),
        ),
    ];
    for (path, message) in cases {
        assert_eq!(cluster.call(delete(path)).unwrap_err().message, message);
    }
}

#[test]
fn safe_mode_refuses_every_change_until_the_superuser_ends_it() {
    let mut cluster = Cluster::new("a");
    let (handle, _) = cluster.flush("/open", 5);
    let earlier = cluster.identified("c", Request::Create(hadoop_create("/f")));
    let answer = cluster.send(earlier.clone());
    cluster.hadoop("", Request::SetSafeMode(true)).unwrap();
    cluster.follower = reloaded(&cluster.leader);
    cluster.fail_over();
    cluster.pass(0);
    assert!(cluster.leader.is_in_safe_mode());
    assert_eq!(kind(cluster.call(create("/g", Start::Closed))), SafeMode);
    assert_eq!(kind(cluster.hadoop("", Request::Delete(delete("/f")))), SafeMode);
    assert_eq!(cluster.send(earlier), answer);
    cluster.call(Release { handle }).unwrap();
    cluster.act();
    assert_eq!(cluster.view().is_file_closed("/open"), Ok(true));

    cluster.caller = "bob".into();
    assert_eq!(kind(cluster.hadoop("", Request::SetSafeMode(false))), PermissionDenied);
    cluster.caller = admin();
    cluster.hadoop("", Request::SetSafeMode(false)).unwrap();
    assert_eq!(cluster.hadoop("", Request::Delete(delete("/f"))), Ok(Reply::Done));
}
