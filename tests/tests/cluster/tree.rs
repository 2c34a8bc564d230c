//! Local trees to copy, and their comparison.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::random_bytes;

/// Writes a file, and the directories above it.
pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Makes many small files, some at the edges of sectors, packets and blocks, and an empty directory.
pub fn make(root: &Path, seed: u64, small_files: usize) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let edges = [0, 1, 511, 512, 4095, 4096, 4097, (1 << 20) - 1, 1 << 20, (5 << 20) + 1];
    for index in 0..edges.len() + small_files {
        let len = edges.get(index).copied().unwrap_or_else(|| rng.usize(..20_000));
        let dirs: PathBuf = (0..rng.usize(..4)).map(|_| format!("d{}", rng.u8(..4))).collect();
        write(&root.join(dirs).join(format!("f{index}")), random_bytes(rng.u64(..), len));
    }
    fs::create_dir_all(root.join("empty/inside")).unwrap();
}

/// Every name below `root`, with the bytes of each file.
pub fn read(root: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let (mut all, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            let content = path.is_file().then(|| fs::read(&path).unwrap());
            all.insert(path.strip_prefix(root).unwrap().to_owned(), content);
            pending.extend(path.is_dir().then_some(path));
        }
    }
    all
}

/// The names below `root`, in order.
pub fn names(root: &Path) -> Vec<String> {
    read(root).into_keys().map(|path| path.to_string_lossy().into_owned()).collect()
}

#[track_caller]
pub fn assert_same(original: &Path, copy: &Path) {
    let (original, copy) = (read(original), read(copy));
    assert_eq!(Vec::from_iter(original.keys()), Vec::from_iter(copy.keys()));
    for (name, content) in &original {
        assert!(*content == copy[name], "{name:?} differs");
    }
}
