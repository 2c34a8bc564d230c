//! Writers whose chains lose nodes, and get them back.

use std::io::Write;

use ringfs_client::blocking::{Client, FileWriter};
use ringfs_client::{CreateOptions, Duty};
use ringfs_core::config::ByteSize;
use ringfs_core::limits::MIB;

use crate::client::{assert_holds, blocks_of, connect};
use crate::client_faults::holders;
use crate::harness::{Cluster, Node, Setup, eventually, random_bytes};

/// A file that is flushed record by record.
struct Log {
    path: String,
    writer: FileWriter,
    data: Vec<u8>,
}

impl Log {
    fn start(client: &Client, path: &str) -> Self {
        Self::with(client, path, &CreateOptions::default())
    }

    fn with(client: &Client, path: &str, options: &CreateOptions) -> Self {
        let writer = client.create(path, options).unwrap();
        let mut log = Self { path: path.into(), writer, data: Vec::new() };
        log.record();
        log
    }

    fn write(&mut self, len: usize) {
        let bytes = random_bytes(self.data.len() as u64, len);
        self.writer.write_all(&bytes).unwrap();
        self.data.extend(bytes);
    }

    fn record(&mut self) {
        self.write(1000);
        self.writer.hflush().unwrap();
    }

    /// Adds records until the last one is on three nodes, none of which is `gone`.
    fn await_full_chain(&mut self, cluster: &Cluster, gone: Option<Node>) {
        eventually("the chain is full", || {
            self.record();
            let chain = holders(cluster, &self.path);
            chain.len() == 3 && gone.is_none_or(|gone| !chain.contains(&gone))
        });
    }

    fn close(self, client: &Client) {
        self.writer.close().unwrap();
        assert_holds(client, &self.path, &self.data);
    }
}

/// Strikes one node of three, while writers are about to take each kind of step.
fn every_step_survives(strike: fn(&mut Cluster, Node)) {
    let steps: [fn(&mut Log); 4] = [
        |log| log.write(12 * MIB),
        Log::record,
        |log| log.writer.hsync().unwrap(),
        |log| log.write(10),
    ];
    let mut cluster = Cluster::start(3);
    // Placement is random, so the node is at every position of some chain.
    let mut logs = Vec::new();
    for number in 0..12 {
        let client = connect(&cluster);
        let log = Log::start(&client, &format!("/{number}"));
        logs.push((client, log, steps[number % steps.len()]));
    }
    let (appender, creator) = (connect(&cluster), connect(&cluster));
    appender.write("/appended", b"first,", &CreateOptions::default()).unwrap();
    let mut appended = appender.append("/appended").unwrap();
    let mut new = creator.create("/new", &CreateOptions::default()).unwrap();

    strike(&mut cluster, Node::Data(2));
    std::thread::scope(|scope| {
        for (client, mut log, step) in logs {
            scope.spawn(move || {
                assert!(client.read(&log.path).unwrap() == log.data);
                step(&mut log);
                log.close(&client);
            });
        }
        scope.spawn(|| {
            appended.write_all(b"second").unwrap();
            appended.close().unwrap();
            assert_holds(&appender, "/appended", b"first,second");
        });
        new.write_all(b"bytes").unwrap();
        new.close().unwrap();
        assert_holds(&creator, "/new", b"bytes");
    });
}

#[test]
fn every_step_of_a_writer_survives_a_death() {
    every_step_survives(|cluster, node| cluster.kill(node));
}

#[test]
fn every_step_of_a_writer_survives_a_freeze() {
    every_step_survives(|cluster, node| cluster.freeze(node));
}

#[test]
fn a_writer_makes_do_without_a_spare_and_takes_back_a_node_that_returns() {
    let mut cluster = Cluster::start(3);
    let client = connect(&cluster);
    let mut log = Log::start(&client, "/wal");
    cluster.kill(Node::Data(1));
    eventually("the NameNode misses the node", || {
        log.record();
        client.report().unwrap().datanodes.iter().any(|node| !node.is_live)
    });
    assert_eq!(client.locate("/wal").unwrap().len(), 1);
    cluster.start_all().unwrap();
    log.await_full_chain(&cluster, None);
    log.close(&client);
}

#[test]
fn a_writer_outlives_its_whole_first_chain() {
    let mut cluster = Cluster::start(4);
    let client = connect(&cluster);
    let mut log = Log::start(&client, "/wal");
    for victim in holders(&cluster, "/wal") {
        cluster.start_all().unwrap();
        cluster.kill(victim);
        log.await_full_chain(&cluster, Some(victim));
    }
    log.close(&client);
}

#[test]
fn a_node_that_restarted_is_kept_when_the_others_die() {
    let mut cluster = Cluster::start(3);
    let client = connect(&cluster);
    let mut log = Log::start(&client, "/wal");
    let chain = holders(&cluster, "/wal");
    cluster.restart(chain[0]).unwrap();
    cluster.wait_ready().unwrap();
    chain[1..].iter().for_each(|node| cluster.kill(*node));
    log.record();
    log.close(&client);
}

#[test]
fn an_idle_writer_renews_through_a_failover_and_lets_go_of_a_dead_node() {
    let mut cluster = Cluster::with(Setup { namenodes: 3, datanodes: 4, ..Setup::default() });
    let client = connect(&cluster);
    let mut log = Log::start(&client, "/wal");
    log.write(77);
    let victim = holders(&cluster, "/wal")[1];
    let leader = cluster.leader().unwrap();
    cluster.freeze(leader);
    cluster.kill(victim);
    // The NameNode learns a block's last bytes when the block is closed.
    eventually("the block is ended", || {
        client.stat("/wal").unwrap().attributes.len == log.data.len() as u64
    });
    assert!(client.read("/wal").unwrap() == log.data);
    log.await_full_chain(&cluster, Some(victim));
    log.close(&client);
}

#[test]
fn idle_writers_let_a_drain_finish() {
    let cluster = Cluster::start(4);
    let client = connect(&cluster);
    let mut log = Log::start(&client, "/wal");
    let victim = holders(&cluster, "/wal")[0];
    let everywhere = CreateOptions { replication: Some(4), ..CreateOptions::default() };
    let mut untouched = client.create("/untouched", &everywhere).unwrap();
    let mut appenders = [0, 1, 2, 3].map(|number| {
        let path = format!("/{number}");
        client.write(&path, b"first,", &CreateOptions::default()).unwrap();
        (client.append(&path).unwrap(), path)
    });

    let node = || client.find_node(cluster.address(victim)).unwrap();
    client.set_duty(node().id, Duty::Drain).unwrap();
    eventually("the node is drained", || node().can_stop);
    log.await_full_chain(&cluster, Some(victim));
    log.close(&client);
    untouched.write_all(b"late").unwrap();
    untouched.close().unwrap();
    assert_holds(&client, "/untouched", b"late");
    appenders[0].0.write_all(b"second").unwrap();
    for (number, (writer, path)) in appenders.into_iter().enumerate() {
        writer.close().unwrap();
        assert_holds(&client, &path, if number == 0 { b"first,second" } else { b"first," });
    }
}

#[test]
fn one_full_disk_fails_only_its_node() {
    let mut cluster = Cluster::prepare(Setup { datanodes: 2, ..Setup::default() });
    let small = ByteSize::mib(256);
    cluster.edit_datanode(Node::Data(1), |config| config.devices[0].capacity = small).unwrap();
    cluster.start_all().unwrap();
    let (client, data) = (connect(&cluster), random_bytes(1, 4 * MIB));
    let mut writer = client.create("/file", &blocks_of(96 * MIB)).unwrap();
    (0..75).for_each(|_| writer.write_all(&data).unwrap());
    writer.close().unwrap();
    assert_eq!(holders(&cluster, "/file"), [Node::Data(2)]);
    let mut reader = client.open("/file").unwrap();
    let mut part = vec![0; data.len()];
    for _ in 0..75 {
        std::io::Read::read_exact(&mut reader, &mut part).unwrap();
        assert!(part == data);
    }
}

#[test]
fn a_writer_whose_only_node_fills_up_goes_on_with_a_new_block() {
    let mut cluster = Cluster::with(Setup {
        datanode: |config| config.devices[0].capacity = ByteSize::mib(256),
        ..Setup::default()
    });
    let (client, options) =
        (connect(&cluster), CreateOptions { replication: Some(1), ..blocks_of(128 * MIB) });
    let [mut stream, mut records, mut closing] =
        ["/stream", "/records", "/closing"].map(|path| Log::with(&client, path, &options));
    client.write("/filler", &vec![7; 160 * MIB], &blocks_of(8 * MIB)).unwrap();
    let spare = cluster.add(Node::Data).unwrap();
    cluster.start_all().unwrap();

    // Its block ends with bytes that were never flushed, and several packets are on their way.
    stream.write(100 * MIB);
    for _ in 0..100 {
        records.write(100_001);
        records.record();
    }
    assert_holds(&client, "/records", &records.data);
    closing.write(900_000);
    [stream, records, closing].into_iter().for_each(|log| log.close(&client));
    for path in ["/stream", "/records"] {
        let blocks = client.locate(path).unwrap();
        let nodes: Vec<_> = blocks.iter().map(|it| cluster.node_at(&it.nodes[0].address)).collect();
        assert_eq!(nodes, [Some(Node::Data(1)), Some(spare)], "{path}");
    }
}
