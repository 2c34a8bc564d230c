//! Random changes and faults, after which the memory holds just what the directives ask for.

use std::collections::BTreeMap;

use fastrand::Rng;
use ringfs_core::{NodeId, path};
use ringfs_rpc::cache::{DirectiveFilter, Edit};
use ringfs_rpc::name::{List, Rename, Truncate};

use super::Site;
use crate::state::tests::cluster::{admin, delete, ids};

const DIRECTORIES: [&str; 3] = ["/a", "/b", "/a/sub"];

fn any_path(rng: &mut Rng) -> String {
    let directory = DIRECTORIES[rng.usize(..3)];
    if rng.u8(..4) == 0 { directory.into() } else { format!("{directory}/{}", rng.u8(..4)) }
}

fn step(site: &mut Site, rng: &mut Rng) {
    let path = any_path(rng);
    let is_free = site.leader.stat(&admin(), &path).is_err() && !DIRECTORIES.contains(&&*path);
    let is_blocked =
        |it: &&str| site.leader.stat(&admin(), it).is_ok_and(|it| !it.attributes.is_dir);
    // Most of these calls may be refused, which is a case too.
    match rng.u8(..16) {
        0..5 if is_free && !DIRECTORIES.iter().any(is_blocked) => {
            drop(site.put(&path, &Vec::from_iter((0..rng.u8(..4)).map(|_| rng.u64(1..200)))));
        }
        5 => drop(site.call(delete(&path))),
        6 => drop(site.call(Rename { from: path, to: any_path(rng), overwrite: true })),
        7 => drop(site.call(Truncate { path, len: rng.u64(..200) })),
        8 | 9 if !DIRECTORIES.iter().any(is_blocked) => drop(site.cache(&path, rng.u32(1..=4))),
        10 => drop(site.edit(Edit::RemoveDirective(rng.u64(1..12)))),
        11 => site.restart(NodeId(rng.u64(1..=4))),
        12 => site.fail_over(),
        13 => site.exchange(),
        _ => site.run(250),
    }
}

/// The files at or directly in a path.
fn covered(site: &Site, path: &str) -> Vec<String> {
    let call = List { path: path.into(), after: String::new(), limit: 100 };
    match (site.leader.stat(&admin(), path), site.leader.list(&admin(), &call)) {
        (Err(_), _) => Vec::new(),
        (Ok(_), Err(_)) => vec![path.into()],
        (Ok(_), Ok(listing)) => (listing.entries.into_iter())
            .filter(|entry| !entry.attributes.is_dir)
            .map(|entry| path::join(path, &entry.name))
            .collect(),
    }
}

#[test]
fn memory_comes_to_hold_exactly_what_is_asked_for() {
    let mut checked = 0;
    for seed in 0..40 {
        let (mut site, mut rng) = (Site::new("aabb", 1 << 20), Rng::with_seed(seed));
        for _ in 0..4 {
            (0..40).for_each(|_| step(&mut site, &mut rng));
            site.run(5000);
            let mut wanted = BTreeMap::new();
            for entry in site.directives(DirectiveFilter::default()).unwrap() {
                let files = covered(&site, &entry.directive.path);
                assert!(entry.is_cached(), "seed {seed}: {entry:?}");
                assert_eq!(entry.usage.files_cached, files.len() as u64, "seed {seed}");
                for block in files.iter().flat_map(|file| site.locate(file).blocks) {
                    let (count, _) = wanted.entry(block.id).or_insert((0, block));
                    *count = entry.directive.replicas.max(*count);
                }
            }
            for (id, (count, block)) in &wanted {
                let mut first = ids(block)[..*count as usize].to_vec();
                first.sort();
                assert_eq!(first, site.holding(*id), "seed {seed}");
                assert!(first.iter().all(|it| site.memories[it].held[id].stamp == block.stamp));
            }
            let bytes = wanted.values().map(|(count, block)| u64::from(*count) * block.len);
            assert_eq!(site.bytes(), bytes.sum::<u64>(), "seed {seed}");
            checked += wanted.len();
        }
    }
    assert!(checked > 200, "only {checked} blocks were cached");
}
