//! The operator's commands.

mod backup;
mod fsck;
mod members;
mod nodes;

use ringfs_client::blocking::Client;
use ringfs_client::{ClientOptions, CreateOptions};
use serde_json::Value;

use crate::harness::{Cluster, run};

fn connect(cluster: &Cluster) -> Client {
    Client::connect(&cluster.url()).unwrap()
}

/// A user who is not the superuser.
fn stranger(cluster: &Cluster) -> Client {
    let options = ClientOptions { user: Some("ringfs-ann".into()), ..ClientOptions::default() };
    Client::connect_with(&cluster.url(), options).unwrap()
}

fn layout(replication: u8, block_size: u64) -> CreateOptions {
    let (replication, block_size) = (Some(replication), Some(block_size));
    CreateOptions { replication, block_size, ..CreateOptions::default() }
}

/// The exit code of `ringfs admin ... --json`, and the objects that it printed.
fn outcome(cluster: &Cluster, arguments: &[&str]) -> (i32, Vec<Value>) {
    let output = run(&mut cluster.command(&[&["admin"], arguments, &["--json"]].concat()), b"");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let objects = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    (output.status.code().unwrap(), objects.map(Result::unwrap).collect())
}

#[track_caller]
fn objects(cluster: &Cluster, arguments: &[&str]) -> Vec<Value> {
    let (code, objects) = outcome(cluster, arguments);
    assert_eq!(code, 0, "{arguments:?}: {objects:?}");
    objects
}

#[track_caller]
fn report(cluster: &Cluster) -> Value {
    objects(cluster, &["report"]).remove(0)
}

/// The last line on standard error of a command that must fail, perhaps after some progress.
#[track_caller]
fn last_words(cluster: &Cluster, arguments: &[&str]) -> String {
    let output = run(&mut cluster.command(arguments), b"");
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{errors}");
    errors.lines().last().unwrap().into()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
