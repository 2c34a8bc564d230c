//! Real directories, through a real ring.

use std::fs;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};
use ringfs_core::{ErrorKind, NodeId, Result};
use ringfs_nvme::{Disk, Pool, Ring, Store};

use crate::rig::{MIB, block, get, noise, put};

const OWNER: NodeId = NodeId(7);

fn with_store<T>(path: &Path, owner: NodeId, work: impl AsyncFnOnce(&Rc<Store>) -> T) -> Result<T> {
    let (disk, ring) = (Disk::open(path, owner)?, Ring::new()?);
    let shard = disk.recover(owner, 256 * MIB, 1)?.remove(0);
    let store = Store::new(shard, disk.attach(&ring), Pool::new(0));
    // The journal is polled second, so it sees what the work has just asked of it.
    match ring.block_on(select(pin!(work(&store)), pin!(store.run()))) {
        Either::Left((output, _)) => Ok(output),
        Either::Right(_) => unreachable!("the journal runs for ever"),
    }
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn blocks_of_every_size_outlive_a_reopening() {
    let dir = scratch();
    let blocks = || (0..).zip([0, 1, 4096, 130_000, 131_072, 5_000_001]);
    let write = async |store: &Rc<Store>| {
        for (number, len) in blocks() {
            put(store, block(number), &noise(number, len)).await.unwrap();
        }
    };
    with_store(dir.path(), OWNER, write).unwrap();
    for (number, len) in blocks() {
        let found = with_store(dir.path(), OWNER, async |store| get(store, block(number)).await);
        assert_eq!(found.unwrap().unwrap().unwrap().1, noise(number, len));
    }
}

#[test]
fn foreign_data_is_refused_and_left_alone() {
    for (name, kind) in [("thesis.tex", ErrorKind::AlreadyExists), ("blocks", ErrorKind::Corrupt)] {
        let dir = scratch();
        fs::write(dir.path().join(name), "mine").unwrap();
        assert_eq!(with_store(dir.path(), OWNER, async |_| ()).unwrap_err().kind, kind);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
        assert_eq!(fs::read(dir.path().join(name)).unwrap(), b"mine");
    }
}

#[test]
fn a_store_has_one_owner_and_one_user() {
    let dir = scratch();
    let first = Disk::open(dir.path(), OWNER).unwrap();
    assert_eq!(Disk::open(dir.path(), OWNER).err().unwrap().kind, ErrorKind::Busy);
    drop(first);
    let refusal = with_store(dir.path(), NodeId(8), async |_| ()).unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::WrongPeer);
}
