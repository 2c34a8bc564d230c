//! `admin failover` and `admin member`.

use super::{assert_has, objects};
use crate::harness::{Cluster, Node, Setup};

fn leader(cluster: &Cluster) -> String {
    let members = objects(cluster, &["member", "list"]);
    let leader = members.iter().find(|member| member["is_leader"] == true).unwrap();
    leader["address"].as_str().unwrap().into()
}

#[test]
fn the_lead_is_handed_over_and_members_come_and_go() {
    let mut cluster = Cluster::with(Setup { namenodes: 3, ..Setup::default() });
    cluster.put("/file", b"bytes");
    let first = leader(&cluster);
    let second = objects(&cluster, &["failover"]).remove(0)["leader"].clone();
    assert!(second != *first && second == *leader(&cluster));
    assert_eq!(cluster.ok(&["admin", "failover", "--to", &first]), format!("{first} leads\n"));

    let new = cluster.add(Node::Name).unwrap();
    let address = cluster.address(new).to_owned();
    assert_has(&cluster.fails(&["admin", "failover", "--to", &address]), &address);
    assert_has(&cluster.fails(&["admin", "member", "add", "nowhere"]), "host:port");
    cluster.restart(new).unwrap();
    cluster.ok(&["admin", "member", "add", &address]);
    assert_eq!(objects(&cluster, &["member", "list"]).len(), 4);
    cluster.ok(&["admin", "failover", "--to", &address]);
    cluster.ok(&["admin", "member", "remove", &first]);
    let list = cluster.ok(&["admin", "member", "list"]);
    assert!(list.contains(&address) && !list.contains(&first), "{list}");
    assert_eq!(cluster.cat("/file"), b"bytes");
}

#[test]
fn a_sole_namenode_keeps_its_lead_and_its_place() {
    let cluster = Cluster::start(0);
    let address = cluster.address(Node::Name(1));
    cluster.fails(&["admin", "failover"]);
    cluster.fails(&["admin", "member", "remove", address]);
    assert_eq!(leader(&cluster), address);
}
