//! Opens a store: replays the journals, rebuilds the free space, and starts new journals.
//!
//! The new journals begin with a checkpoint, and replace the old ones in one superblock write. So
//! the number of shards can change, and a crash during recovery changes nothing.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use ringfs_core::{NodeId, ReplicaState, Result, ensure};

use crate::device::Io;
use crate::index::Index;
use crate::journal::Journal;
use crate::layout::Record;
use crate::maintain::SLICE;
use crate::ranges::{Ranges, segment_span};
use crate::replay::replay;
use crate::shard::{Garbage, Segment, checkpoint_bytes, weigh};
use crate::superblock::{Root, Superblock};
use crate::{Note, Notes, Operation, SEGMENT, Shard, Volume};

pub(crate) struct Geometry {
    pub name: String,
    pub owner: NodeId,
    pub capacity: u64,
    /// Nothing past this address was ever claimed.
    pub written: u64,
    pub shards: u16,
}

pub(crate) async fn recover(io: &Io, geometry: Geometry, seed: u64) -> Result<Vec<Shard>> {
    let Geometry { name, owner, capacity, written, shards } = geometry;
    // What a killed process left in the device's cache must not vanish after we build on it.
    io.sync().await?;
    let mut superblock = Superblock::read(io, owner).await?;
    let roots = superblock.roots.clone();
    let Replayed { indexes, notes, chains } =
        read_journals(io, &mut superblock.roots, shards).await?;
    // The new journals may take pages that a proof covers, and a crash may make us replay again.
    if superblock.roots != roots {
        superblock.write(io).await?;
    }

    let mut shares: HashMap<u64, Arc<()>> =
        chains.into_iter().map(|it| (it, Arc::new(()))).collect();
    let mut used: Vec<Range<u64>> = vec![segment_span(0)];
    let mut holdings = Vec::new();
    for index in &indexes {
        let mut segments: HashMap<u64, Segment> = HashMap::default();
        for stored in index.scan(0..index.end()) {
            used.extend(stored.body.0);
            for (number, weight) in stored.tail.0.iter().map(weigh) {
                let share = || shares.entry(number).or_default().clone();
                let held = segments.entry(number).or_insert_with(|| retired(share));
                held.live += weight;
            }
        }
        holdings.push(segments);
    }
    used.extend(shares.keys().copied().map(segment_span));
    let (free, end) = complement(used, capacity / SEGMENT * SEGMENT)?;

    let checkpoints =
        indexes.iter().zip(&notes).map(|(index, notes)| checkpoint_bytes(index, notes));
    let volume = Arc::new(Volume::new((name, superblock), (capacity, end), free, checkpoints));
    volume.claim_reserve(io, written).await?;
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut shards, mut roots) = (Vec::new(), Vec::new());
    for (number, ((index, notes), segments)) in
        indexes.into_iter().zip(notes).zip(holdings).enumerate()
    {
        let (journal, garbage) = (Journal::new(&volume, rng.u64(..))?, Garbage::default());
        let (volume, has_proofs) = (volume.clone(), false);
        let mut shard =
            Shard { volume, number, index, notes, journal, segments, garbage, has_proofs };
        roots.push(write_checkpoint(io, &mut shard).await?);
        shards.push(shard);
    }
    io.sync().await?;
    volume.publish(io, |old| *old = roots).await?;

    let unshared = shares.into_iter().filter(|(_, share)| Arc::strong_count(share) == 1);
    volume.free(unshared.map(|(number, _)| segment_span(number)));
    volume.claim_reserve(io, written).await?;
    volume.release_leftovers(io, written).await;
    Ok(shards)
}

fn retired(share: impl FnOnce() -> Arc<()>) -> Segment {
    Segment { live: 0, retired: true, share: share() }
}

struct Replayed {
    /// Of each new shard.
    indexes: Vec<Index>,
    notes: Vec<Notes>,
    /// The segments of the old journals.
    chains: Vec<u64>,
}

async fn read_journals(io: &Io, roots: &mut [Root], shards: u16) -> Result<Replayed> {
    let mut indexes: Vec<Index> = (0..shards).map(|_| Index::default()).collect();
    let (mut chains, mut old_notes) = (Vec::new(), Vec::new());
    for root in roots {
        let mut notes = Notes::default();
        let apply = |record| match record {
            Record::Put(mut stored) => {
                if stored.replica.state == ReplicaState::Writing {
                    stored.replica.state = ReplicaState::Interrupted;
                }
                indexes[usize::from(stored.replica.block.shard(shards))].put(stored);
            }
            Record::Delete(block) => {
                indexes[usize::from(block.shard(shards))].remove(block);
                notes.add(Note::Damage(block, false));
            }
            Record::Note(note) => notes.add(note),
            Record::Proof(_) => {}
        };
        chains.extend(replay(io, root, apply).await?);
        old_notes.push(notes);
    }
    Ok(Replayed { indexes, notes: Notes::deal(&old_notes, shards), chains })
}

/// The gaps between `used` and up to `capacity`, and the end of both.
fn complement(mut used: Vec<Range<u64>>, capacity: u64) -> Result<(Ranges, u64)> {
    used.sort_unstable_by_key(|range| range.start);
    let (mut free, mut end) = (Ranges::default(), 0);
    for range in used {
        ensure!(range.start >= end, Corrupt, "its journal gives address {end} to two replicas");
        free.add(end..range.start);
        end = range.end;
    }
    free.add(end..capacity);
    Ok((free, end.max(capacity)))
}

async fn write_checkpoint(io: &Io, shard: &mut Shard) -> Result<Root> {
    let root = shard.restart()?;
    for start in (0..=shard.index.end()).step_by(16 * SLICE) {
        shard.relog(start..shard.index.end().min(start + 16 * SLICE))?;
        let frames = shard.journal.take_frames();
        let writes = frames.iter().map(|it| Operation::Write(it.at, it.encode(0, &io.pool)));
        try_join_all(writes.map(|write| io.start(write))).await?;
    }
    Ok(Root { synced: shard.journal.last, ..root })
}
