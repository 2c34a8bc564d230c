//! Flips bits in what nodes have stored.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use fastrand::Rng;
use ringfs_cli::cluster::Node;
use ringfs_tests::{files_below, flip_bit};

use crate::ledger::{Ledger, Sharing};
use crate::world::{Verdict, World};

/// Enough to occur only in one place of one file.
const NEEDLE_BYTES: u64 = 32;

/// Damages up to `replicas` replicas of one of the ledger's blocks, and says how many it hit. With
/// `is_open`, that is a block that is being written, if there is one.
pub fn block(
    world: &World,
    ledger: &Ledger,
    is_open: bool,
    replicas: usize,
    rng: &mut Rng,
) -> Verdict<usize> {
    let mut files = ledger.files();
    files.retain(|file| file.sharing == Sharing::Published);
    rng.shuffle(&mut files);
    for file in files {
        let found = world.runtime.block_on(async {
            let reader = world.operator.open(&file.path).await.ok()?;
            let blocks = world.operator.locate(&file.path).await.ok()?;
            let block = if is_open { blocks.last() } else { rng.choice(&blocks) }?;
            let last_start = block.len.checked_sub(NEEDLE_BYTES)?;
            let offset = block.offset + rng.u64(..=last_start) / 512 * 512;
            let mut needle = [0; NEEDLE_BYTES as usize];
            let count = reader.read_at(offset, &mut needle).await.ok()?;
            let is_wanted = count == needle.len() && reader.attributes().is_open == is_open;
            is_wanted.then(|| (block.clone(), needle))
        });
        let Some((mut block, needle)) = found else { continue };
        rng.shuffle(&mut block.nodes);
        let mut hit = 0;
        for holder in block.nodes.iter().take(replicas) {
            let node =
                world.cluster.node_at(&holder.address).ok_or("an unknown node has a block")?;
            let flips = flip_bit(&world.cluster.dir(node), &needle);
            world.note(format_args!(
                "flipped {flips} bits of {} of {} on {node}",
                block.id, file.path
            ));
            hit += usize::from(flips > 0);
        }
        return Ok(hit);
    }
    Ok(0)
}

/// Flips a bit of a byte that is in use, in one of the files of a NameNode that is down.
pub fn member(world: &World, node: Node, rng: &mut Rng) -> Verdict {
    let mut paths = files_below(&world.cluster.dir(node));
    paths.retain(|path| *path != world.cluster.config_path(node) && !path.ends_with("pid"));
    rng.shuffle(&mut paths);
    for path in paths {
        let bytes = fs::read(&path)?;
        let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        if let Some(at) = rng.choice(used) {
            let file = File::options().write(true).open(&path)?;
            file.write_all_at(&[bytes[at] ^ 1 << rng.u8(..8)], at as u64)?;
            world.note(format_args!("flipped a bit of byte {at} of {}", path.display()));
            return Ok(file.sync_data()?);
        }
    }
    Ok(())
}
