//! A cluster for one test, and the `ringfs` command to drive it.

use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use ringfs_cli::cluster::Node;
use ringfs_cli::cluster::{LocalCluster, Options};
use ringfs_core::config::{ByteSize, DataNodeConfig, NameNodeConfig};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const RINGFS: &str = env!("CARGO_BIN_EXE_ringfs-under-test");
/// Only turns a hang into a failure: no test depends on how long anything takes.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The shape of a cluster. Its nodes are small, so that many tests can run at once.
pub struct Setup {
    pub namenodes: usize,
    pub datanodes: usize,
    /// Gives each NameNode a port for HTTP.
    pub http: bool,
    /// Changes the configuration of each NameNode.
    pub namenode: fn(&mut NameNodeConfig),
    /// Changes the configuration of each DataNode.
    pub datanode: fn(&mut DataNodeConfig),
}

impl Default for Setup {
    fn default() -> Self {
        Self { namenodes: 1, datanodes: 1, http: false, namenode: |_| {}, datanode: |_| {} }
    }
}

/// A [`LocalCluster`] in a scratch folder. If the test fails, it prints its nodes' logs.
pub struct Cluster {
    local: LocalCluster,
    scratch: TempDir,
}

impl Cluster {
    /// One NameNode and this many DataNodes, of two shards each.
    pub fn start(datanodes: usize) -> Self {
        Self::with(Setup { datanodes, ..Setup::default() })
    }

    pub fn with(setup: Setup) -> Self {
        let mut cluster = Self::prepare(setup);
        cluster.start_all().unwrap();
        cluster
    }

    /// Starts no node, so that single ones can be edited before `start_all`.
    pub fn prepare(setup: Setup) -> Self {
        let scratch = scratch();
        let options = Options {
            namenodes: Some(setup.namenodes),
            datanodes: Some(setup.datanodes),
            shards: Some(2),
            http_port: setup.http.then_some(0),
            ..Options::new(RINGFS, scratch.path().join("cluster"))
        };
        let cluster = Self { local: LocalCluster::prepare(&options).unwrap(), scratch };
        for node in cluster.namenodes() {
            cluster.edit_namenode(node, setup.namenode).unwrap();
        }
        cluster.edit_datanodes(|config| {
            config.shard_memory = ByteSize::mib(16);
            (setup.datanode)(config);
        });
        cluster
    }

    /// Changes each DataNode's configuration, for its next start.
    pub fn edit_datanodes(&self, change: impl Fn(&mut DataNodeConfig)) {
        for node in self.datanodes() {
            self.edit_datanode(node, &change).unwrap();
        }
    }

    /// A path in the scratch folder, where the commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// `ringfs` with these arguments, aimed at this cluster.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = ringfs(self.scratch.path(), arguments);
        command.env("RINGFS_URL", self.url());
        command
    }

    /// Runs a command that must succeed, and gives what it printed.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        String::from_utf8(succeeds(&mut self.command(arguments), b"")).unwrap()
    }

    /// Runs a command that must fail with one message, and gives that.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str]) -> String {
        fails(&mut self.command(arguments))
    }

    /// Stores a file with `ringfs put`.
    #[track_caller]
    pub fn put(&self, path: &str, content: &[u8]) {
        succeeds(&mut self.command(&["put", "-", path]), content);
    }

    /// Reads a file with `ringfs cat`.
    #[track_caller]
    pub fn cat(&self, path: &str) -> Vec<u8> {
        succeeds(&mut self.command(&["cat", path]), b"")
    }
}

impl Deref for Cluster {
    type Target = LocalCluster;

    fn deref(&self) -> &LocalCluster {
        &self.local
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut LocalCluster {
        &mut self.local
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for node in self.nodes() {
                eprintln!("--- {node}\n{}", self.log(node));
            }
        }
    }
}

/// A folder under `target`, since `/tmp` may be in memory and without direct I/O.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// `ringfs` with these arguments, run in `dir`.
pub fn ringfs(dir: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(RINGFS);
    command.args(arguments).current_dir(dir).env_remove("RINGFS_LOG").env_remove("RINGFS_URL");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs a command to its end, with `input` on its standard input.
pub fn run(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        // A command that fails may not read its input.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn succeeds(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let output = run(command, input);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} gave {}: {errors}", output.status);
    output.stdout
}

/// The message of a command that must fail with exactly one.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let output = run(command, b"");
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{command:?}: {message}");
    assert!(message.starts_with("ringfs: ") && message.lines().count() == 1, "{message}");
    message
}

/// Signals a process that the test started.
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Bytes that depend only on the seed, and do not repeat.
pub fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Whether `scripts/test --full` asks for the longer runs.
pub fn is_full_run() -> bool {
    std::env::var_os("RINGFS_FULL").is_some_and(|value| value == "1")
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
