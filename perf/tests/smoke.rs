//! Every workload, tiny, through the real program and real nodes.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use ringfs_cli::cluster::{LocalCluster, Options};
use ringfs_client::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

const TINY: &str = "--size 8MiB --hot-size 1MiB --files 300 --duration 50ms --threads 2 --json";

/// A folder with a link to `dfsperf` alone, which therefore stands in for `ringfs`. One that lay
/// beside it might be from an older build.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::hard_link(env!("CARGO_BIN_EXE_dfsperf"), sandbox.path("dfsperf")).unwrap();
        fs::create_dir(sandbox.path("work")).unwrap();
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn output(&self, line: &str) -> Output {
        let mut command = Command::new(self.path("dfsperf"));
        command.current_dir(self.path("work")).args(line.split(' '));
        let output = command.output().unwrap();
        assert_eq!(fs::read_dir(self.path("work")).unwrap().count(), 0, "{line} left files");
        output
    }

    fn refuses(&self, line: &str, cause: &str) {
        let output = self.output(line);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && complaint.contains(cause), "{complaint}");
    }

    /// Runs a tiny workload, which must give the rows `names`.
    fn rows(&self, line: &str, names: &str) -> Vec<Value> {
        let output = self.output(&format!("{line} {TINY}"));
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        let rows: Vec<Value> = text.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
        let found: Vec<&str> = rows.iter().map(|row| row["row"].as_str().unwrap()).collect();
        assert_eq!(found.join(" "), names);
        assert!(rows.iter().all(|row| row["rate"].is_f64() && row["unit"].is_string()), "{text}");
        rows
    }
}

#[test]
fn every_load_gives_its_rows() {
    let sandbox = Sandbox::new();
    for (line, names) in [
        ("write --replication 2", "write"),
        ("read", "read-cold read-hot"),
        ("randread", "randread-cold randread-hot"),
        ("local", "read-local randread-local"),
        ("smallfiles", "small-write small-read"),
        ("meta --namenodes 3 --checkpoint 1000", "create stat open rename delete"),
        ("list", "list"),
        ("hsync --streams 2", "hsync"),
    ] {
        for row in sandbox.rows(line, names) {
            assert!(row["rate"].as_f64() > Some(0.0), "{row}");
            assert!(row["latency_us"]["p99"].as_f64() > Some(0.0), "{row}");
            assert!(row["server_cpu_s"].is_f64(), "{row}");
            assert_eq!(row["checkpoints"].is_u64(), line.contains("--checkpoint"), "{row}");
        }
    }
}

#[test]
fn scale_measures_memory_and_restarts() {
    let names = "scale-write datanode-memory namenode-memory namenode-peak-writing checkpoint \
                 namenode-peak-checkpoint restart-all-read restart-all-write \
                 restart-namenode-read restart-namenode-write";
    let rows = Sandbox::new().rows("scale", names);
    assert!(rows[2..].iter().all(|row| row["rate"].as_f64() > Some(0.0)), "{rows:?}");
}

#[test]
fn repair_gives_its_rows() {
    let names = "repair repair-small randread-alone randread-in-repair randread-p99-growth \
                 repair-beside-randread hsync-alone hsync-in-repair hsync-p99-growth \
                 repair-beside-hsync";
    let rows = Sandbox::new().rows("repair", names);
    assert!(rows[..5].iter().all(|row| row["rate"].as_f64() > Some(0.0)), "{rows:?}");
}

#[test]
fn cache_gives_its_rows() {
    let names = "hot-missed-before hot-missed-after-scan memory-at-rest memory-peak";
    let rows = Sandbox::new().rows("cache", names);
    assert!(rows[3]["rate"].as_f64() > Some(0.0), "{rows:?}");
}

#[test]
fn stalls_are_timed_during_each_kind_of_work() {
    let names = "stat-alone create-alone stat-in-checkpoint create-in-checkpoint stat-in-du \
                 create-in-du stat-in-delete create-in-delete";
    for row in Sandbox::new().rows("stalls", names) {
        assert!(row["latency_us"]["max"].as_f64() > Some(0.0), "{row}");
    }
}

#[test]
fn each_idle_client_is_connected_to_both_nodes() {
    let names = "idle-cpu idle-clients-cpu idle-clients-sockets idle-clients-memory busy-read \
                 slowest-share busy-memory-peak";
    let rows = Sandbox::new().rows("connections --streams 8", names);
    assert!(rows[2]["rate"].as_f64() >= Some(2.0 * 40.0), "{rows:?}");
}

#[test]
fn a_chart_shows_wins_and_losses() {
    let sandbox = Sandbox::new();
    let store = |row: &str| {
        let row = json!({ "row": row, "java_over_hdfs": 0.25, "native_over_hdfs": 12.0 });
        let result = json!({ "options": { "replication": 3 }, "rows": [row] });
        fs::write(sandbox.path("hdfs-write.json"), result.to_string()).unwrap();
    };
    sandbox.refuses("chart --out ..", "has no results");
    store("<b>");
    sandbox.refuses("chart --out ..", "hdfs-write.json: a comparison has no row");
    store("write");
    assert!(sandbox.output("chart --out ..").status.success());
    let svg = fs::read_to_string(sandbox.path("ratios.svg")).unwrap();
    for text in [">write, 3 replicas<", "\"end\">0.250×<", "\"start\">12.0×<"] {
        assert!(svg.contains(text), "{svg}");
    }
}

/// The names of `rows` after `prefix`, each followed by its ratio if it has one.
fn prefixed(prefix: &str, rows: &str, has_ratio: bool) -> String {
    let suffixes = &["", "-ratio"][..1 + usize::from(has_ratio)];
    let names = |row| suffixes.iter().map(move |suffix| format!("{prefix}-{row}{suffix}"));
    Vec::from_iter(rows.split(' ').flat_map(names)).join(" ")
}

#[test]
fn a_fleet_is_repaired_after_the_loss_of_a_rack() {
    let names = "fleet-write heartbeats-cpu heartbeats-stat reports-time reports-cpu reports-stat \
                 sweep-time sweep-cpu sweep-stat rack-time rack-cpu rack-stat rack-blocks \
                 rack-repair";
    let rows = Sandbox::new().rows("fleet --rack-nodes 3", names);
    // The fullest of 40 racks has at least its share of 900 replicas.
    assert!(rows[12]["rate"].as_f64() >= Some(23.0), "{rows:?}");
}

#[test]
fn sizes_compares_a_fragmented_store_with_an_empty_one() {
    let loads = "write-1B fit-1B read-1B write-100KiB fit-100KiB read-100KiB write-3MiB fit-3MiB \
                 read-3MiB write-large read-large aligned unaligned";
    let (empty, full) = (prefixed("empty", loads, false), prefixed("full", loads, true));
    let names =
        format!("{empty} empty-write-huge empty-read-huge full-at-first {full} full-at-end");
    let rows = Sandbox::new().rows("sizes", &names);
    assert!(rows[15]["rate"].as_f64() > Some(75.0), "{rows:?}");
}

#[test]
fn growth_compares_namespaces() {
    let [few, spread, many, directory] =
        [("few", false), ("spread", false), ("many", true), ("directory", true)]
            .map(|(prefix, has_ratio)| prefixed(prefix, "stat rename delete create", has_ratio));
    let names = format!("{few} {spread} {many} many-memory {directory} directory-memory");
    let rows = Sandbox::new().rows("growth", &names);
    let rate = |at: usize| rows[at]["rate"].as_f64().unwrap();
    assert!((rate(8) / rate(0) / rate(9) - 1.0).abs() < 0.02, "{rows:?}");
}

#[test]
fn shards_compares_two_with_one() {
    let loads =
        ["write", "read-cold read-hot", "randread-cold randread-hot", "small-write small-read"];
    let both = |rows| format!("{} {}", prefixed("one", rows, false), prefixed("two", rows, true));
    Sandbox::new().rows("shards", &loads.map(both).join(" "));
}

#[test]
fn a_suite_stores_what_it_prints() {
    let sandbox = Sandbox::new();
    let line = "suite startup --rounds 2 --no-fio --out ../results";
    let rows = sandbox.rows(line, "up-new up-again ls idle-memory");
    let stored = fs::read(sandbox.path("results/startup.json")).unwrap();
    let stored: Value = serde_json::from_slice(&stored).unwrap();
    assert_eq!(stored["rows"].as_array(), Some(&rows));
    assert_eq!(rows[0]["rounds"].as_array().unwrap().len(), 2);
    assert!(stored["machine"]["file_system"].is_string(), "{stored}");
}

/// A whole comparison needs Hadoop, so `tests/hadoop` runs it.
#[test]
fn a_comparison_refuses_what_it_cannot_run() {
    let sandbox = Sandbox::new();
    for (options, cause) in [
        ("scale", "possible values: write, read, read-cold"),
        ("--namenodes 3", "leave --namenodes out"),
        ("--replication 3 --datanodes 2", "needs as many DataNodes"),
        ("--dir a,b", "a plainer name"),
        ("--classpath none.jar", "Hadoop's jars are needed"),
        ("--peer seaweedfs --weed none", "cannot run SeaweedFS"),
        ("--peer seaweedfs --replication 11", "at most 10 replicas"),
    ] {
        sandbox.refuses(&format!("compare --peer hdfs {options}"), cause);
    }
}

#[test]
fn a_given_cluster_is_left_as_it_was() {
    let sandbox = Sandbox::new();
    // Not beside the program, which would then take it for a build of its own.
    let ringfs = sandbox.path("bin/ringfs");
    fs::create_dir(sandbox.path("bin")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("dfsperf"), &ringfs).unwrap();
    let cluster = LocalCluster::start(&Options::new(ringfs, sandbox.path("cluster"))).unwrap();
    let url = cluster.url();

    let rows = sandbox.rows(&format!("smallfiles --url {url}"), "small-write small-read");
    assert!(rows[0]["server_cpu_s"].is_f64(), "{rows:?}");
    for (line, cause) in
        [("write --replication 2", "the cluster has 1"), ("scale", "leave --url out")]
    {
        sandbox.refuses(&format!("{line} --url {url}"), cause);
    }
    assert_eq!(Client::connect(&url).unwrap().list("/").unwrap(), []);
}
