//! The commands about DataNodes, and the open files that hold them up.

use std::io::{BufRead, BufReader};

use ringfs_client::{Duty, ErrorKind, ListEdit};
use ringfs_core::config::ByteSize;

use super::{assert_has, connect, last_words, layout, objects, report, stranger};
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};

#[test]
fn a_drain_names_the_open_file_that_holds_it_up_and_ends_when_its_lease_is_broken() {
    let mut cluster = Cluster::start(2);
    let (client, data) = (connect(&cluster), random_bytes(1, 40_000));
    client.write("/closed", &data, &layout(1, 4096)).unwrap();
    // While its runtime is not driven, this writer hangs, and so does not leave the node.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let writer = runtime.block_on(async {
        let client = ringfs_client::Client::connect(&cluster.url()).await.unwrap();
        let mut writer = client.create("/logs/open", &layout(1, 1 << 20)).await.unwrap();
        writer.write_all(b"flushed").await.unwrap();
        writer.hflush().await.unwrap();
        writer
    });
    let open = objects(&cluster, &["open-files"]);
    assert_eq!((open.len(), &open[0]["path"]), (1, &"/logs/open".into()));
    assert!(objects(&cluster, &["open-files", "/closed"]).is_empty());
    assert_has(&cluster.ok(&["admin", "open-files", "/logs"]), "/logs/open");
    let address = open[0]["nodes"][0]["address"].as_str().unwrap();

    assert_has(&cluster.fails(&["admin", "retire", address]), "drain");
    let words = last_words(&cluster, &["admin", "drain", address, "--timeout", "1s"]);
    assert_has(&words, "the time is up");
    assert_has(&cluster.ok(&["admin", "report"]), "draining");
    let mut drain = cluster.command(&["admin", "drain", address]).spawn().unwrap();
    let mut lines = BufReader::new(drain.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("/logs/open")));
    assert_eq!(objects(&cluster, &["open-files", "/logs", "--break"])[0]["len"], 7);
    let output = drain.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_has(&String::from_utf8(output.stdout).unwrap(), "drained, can be stopped");
    assert!(runtime.block_on(writer.close()).is_err());

    let node = cluster.node_at(address).unwrap();
    cluster.kill(node);
    assert_eq!((cluster.cat("/closed"), cluster.cat("/logs/open")), (data, b"flushed".into()));
    cluster.ok(&["admin", "retire", open[0]["nodes"][0]["id"].as_str().unwrap()]);
    assert!(!cluster.ok(&["admin", "report"]).contains(address));
}

#[test]
fn a_drain_with_nowhere_to_go_says_so_and_can_be_cancelled() {
    let cluster = Cluster::start(1);
    cluster.put("/file", b"bytes");
    let address = cluster.address(Node::Data(1));
    assert_has(&cluster.fails(&["admin", "drain", "elsewhere:1"]), "no DataNode has");
    assert_has(&last_words(&cluster, &["admin", "drain", address]), "Add a DataNode");
    assert_has(&cluster.fails(&["admin", "maintenance", address, "--end"]), "--cancel");
    assert_eq!(objects(&cluster, &["drain", address, "--cancel"])[0]["duty"], "serve");
    cluster.put("/more", b"bytes");
}

#[test]
fn maintenance_lets_a_node_stop_and_ends_on_request() {
    let mut cluster = Cluster::start(2);
    let (client, data) = (connect(&cluster), random_bytes(2, 5000));
    client.write("/file", &data, &layout(1, 1 << 20)).unwrap();
    let address = client.locate("/file").unwrap()[0].nodes[0].address.clone();
    assert_has(&cluster.fails(&["admin", "maintenance", &address, "--for", "0s"]), "--for");
    assert_has(&cluster.ok(&["admin", "maintenance", &address, "--for", "30m"]), "can be stopped");
    let node = cluster.node_at(&address).unwrap();
    cluster.kill(node);
    assert_eq!(cluster.cat("/file"), data);
    assert_has(&cluster.ok(&["admin", "report"]), "in maintenance until");
    assert_has(&cluster.fails(&["admin", "drain", &address, "--cancel"]), "--end");
    cluster.restart(node).unwrap();
    assert_has(&cluster.ok(&["admin", "maintenance", &address, "--end"]), "in service");
}

#[test]
fn the_allow_list_shuts_out_a_node_only_when_it_is_drained() {
    let cluster = Cluster::start(2);
    let [one, two] = [1, 2].map(|number| cluster.address(Node::Data(number)));
    let client = connect(&cluster);
    client.write("/file", &random_bytes(4, 20_000), &layout(1, 1024)).unwrap();
    eventually("both nodes have told of blocks", || {
        cluster.report().unwrap().datanodes.iter().all(|node| node.devices[0].replicas > 0)
    });
    assert_has(&cluster.fails(&["admin", "allow", "add", one]), two);
    assert_has(&cluster.fails(&["admin", "allow", "add", "no such thing"]), "no such thing");
    let id = client.find_node(two).unwrap().id.to_string();
    cluster.ok(&["admin", "allow", "add", one, &id]);
    assert_eq!(objects(&cluster, &["allow", "list"]).len(), 2);
    assert_has(&cluster.fails(&["admin", "allow", "remove", two]), "not on the allow-list");
    assert_has(&cluster.fails(&["admin", "allow", "remove", one, &id]), "allow clear");
    assert_has(&cluster.fails(&["admin", "allow", "remove", &id]), "drain it");
    cluster.ok(&["admin", "drain", &id]);
    cluster.ok(&["admin", "allow", "remove", &id]);
    assert_eq!(cluster.ok(&["admin", "allow", "list"]), format!("{one}\n"));
    eventually("the node is shut out", || !client.find_node(two).unwrap().is_live);
    cluster.ok(&["admin", "allow", "clear"]);
    eventually("the node is back", || client.find_node(two).unwrap().is_live);
}

#[test]
fn balance_fills_a_new_node() {
    let mut cluster = Cluster::with(Setup {
        datanode: |config| config.devices[0].capacity = ByteSize::mib(256),
        ..Setup::default()
    });
    let (client, data) = (connect(&cluster), random_bytes(3, 64 << 20));
    client.write("/file", &data, &layout(1, 2 << 20)).unwrap();
    let new = cluster.add(Node::Data).unwrap();
    cluster.start_all().unwrap();
    let replicas =
        |node: usize| report(&cluster)["datanodes"][node]["devices"][0]["replicas"].take();
    eventually("the first node has told of its blocks", || replicas(0) == 32);
    assert_eq!(objects(&cluster, &["balance", "--threshold", "5"])[0]["bytes_left"], 0);
    let blocks = client.locate("/file").unwrap();
    let moved = blocks.iter().filter(|it| it.nodes[0].address == cluster.address(new)).count();
    assert!((8..=24).contains(&moved), "{moved}");
    assert!(client.read("/file").unwrap() == data);
}

#[test]
fn only_the_superuser_operates_the_cluster() {
    let cluster = Cluster::start(1);
    let ann = stranger(&cluster);
    let node = ann.roster().unwrap().nodes[0].id;
    let outcomes = [
        ann.set_duty(node, Duty::Drain),
        ann.edit_allow_list(ListEdit::Set, &["127.0.0.1"]),
        ann.balance(10).map(drop),
        ann.open_files("/").map(drop),
        ann.backup(&mut Vec::new()).map(drop),
        ann.release_kept(),
        ann.failover(None).map(drop),
        ann.remove_member(cluster.address(Node::Name(1))),
    ];
    let kinds = outcomes.map(|outcome| outcome.unwrap_err().kind);
    assert_eq!(kinds, [ErrorKind::PermissionDenied; 8]);
}
