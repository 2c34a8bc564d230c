//! What may happen to a replica, given its state. These are pure decisions.

use ringfs_core::ReplicaState::{Finalized, Writing};
use ringfs_core::limits::{MAX_BLOCK_BYTES, MAX_PACKET_BYTES, MAX_REPLICATION};
use ringfs_core::{BlockId, Replica, Result, Stamp, ensure, error};
use ringfs_rpc::data::{Commit, Fence, Seal, Stage, Write};
use ringfs_rpc::repair::{ClosedBlock, Finding};

/// What a packet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It starts the replica, and then adds to it.
    Create,
    /// It adds what the replica lacks, which may be nothing.
    Extend,
    /// It reopens the replica under its own stamp.
    Resume,
    /// All that it asks is done.
    Repeat,
}

/// The checks that need no replica.
pub fn check_packet(call: &Write) -> Result<()> {
    call.format.check()?;
    ensure!(
        call.len <= MAX_PACKET_BYTES && call.offset <= MAX_BLOCK_BYTES - u64::from(call.len),
        InvalidArgument,
        "{} bytes at offset {} are past the limits of a packet or a block",
        call.len,
        call.offset
    );
    ensure!(
        call.downstream.len() < MAX_REPLICATION.into(),
        InvalidArgument,
        "a chain has at most {MAX_REPLICATION} nodes"
    );
    let is_empty = call.len == 0 && call.commit != Commit::Finalize;
    let is_resume = matches!(call.stage, Stage::Resume { .. });
    ensure!(is_empty || !is_resume, InvalidArgument, "a packet that resumes does nothing else");
    Ok(())
}

pub fn write(held: Option<Replica>, call: &Write) -> Result<Effect> {
    let (block, end) = (call.block, call.offset + u64::from(call.len));
    let replica = match (held, call.stage) {
        (None, Stage::Create { .. }) if call.offset == 0 => return Ok(Effect::Create),
        // The chain broke before its first packet got here.
        (None, Stage::Resume { min_len: 0, .. }) => return Ok(Effect::Create),
        (held, _) => held.ok_or_else(|| missing(block))?,
    };
    if let Stage::Resume { min_stamp, min_len } = call.stage {
        check_stamp(replica, (min_stamp..=call.stamp).contains(&replica.stamp), call.stamp)?;
        check_len(replica, min_len)?;
        // Some Hadoop clients append without raising the stamp.
        let keeps_stamp = min_stamp == call.stamp;
        ensure!(
            !keeps_stamp || replica.len == min_len,
            StaleStamp,
            "block {block} has {} bytes here, and an append expects {min_len}",
            replica.len
        );
        let is_late_copy =
            !keeps_stamp && replica.stamp == call.stamp && replica.state == Finalized;
        return Ok(if is_late_copy { Effect::Repeat } else { Effect::Resume });
    }
    check_stamp(replica, replica.stamp == call.stamp, call.stamp)?;
    ensure!(
        call.commit != Commit::Finalize || end >= replica.len,
        InvalidArgument,
        "block {block} cannot end at {end} bytes, since it has {}",
        replica.len
    );
    if replica.state == Finalized && end <= replica.len {
        return Ok(Effect::Repeat);
    }
    ensure!(
        replica.state == Writing,
        StaleStamp,
        "block {block} is closed, or was open when this DataNode stopped"
    );
    check_len(replica, call.offset)?;
    Ok(Effect::Extend)
}

/// Whether a copy of `len` bytes is to take the place of the replica. If not, that has them all.
pub fn copy(held: Option<Replica>, call: &Write, len: u64) -> Result<bool> {
    let end = call.offset + u64::from(call.len);
    let is_last = call.commit >= Commit::Sync;
    ensure!(
        is_last == (end >= len),
        InvalidArgument,
        "a copy is synced by its last packet, and by no other"
    );
    let Some(replica) = held else { return Ok(true) };
    check_stamp(replica, replica.stamp <= call.stamp, call.stamp)?;
    Ok((replica.stamp, replica.len) <= (call.stamp, len))
}

/// The replica that a closed block should have.
pub fn closed(block: ClosedBlock) -> Replica {
    Replica { block: block.id, stamp: block.stamp, len: block.len, state: Finalized }
}

/// What can be said of a replica without reading it.
pub fn vouch(held: Option<Replica>, block: ClosedBlock) -> Finding {
    match held.filter(|replica| replica.stamp >= block.stamp) {
        None => Finding::Absent,
        Some(replica) if replica == closed(block) => Finding::Intact,
        Some(it) if it.stamp > block.stamp || it.len > block.len || it.state == Writing => {
            Finding::Changed
        }
        Some(_) => Finding::Damaged,
    }
}

/// Whether an order about `block` may replace or delete the replica.
pub fn replace(held: Option<Replica>, block: ClosedBlock) -> Result<()> {
    let is_current = vouch(held, block) != Finding::Changed;
    ensure!(is_current, Busy, "block {} has been reopened or extended here", block.id);
    Ok(())
}

/// Gives the replica as the fence leaves it, or `None` if it takes no part in the recovery.
pub fn fence(held: Option<Replica>, call: &Fence) -> Result<Option<Replica>> {
    let Some(replica) = held.filter(|it| it.stamp >= call.min_stamp) else { return Ok(None) };
    check_stamp(replica, replica.stamp <= call.stamp, call.stamp)?;
    Ok(Some(Replica { stamp: call.stamp, ..replica }))
}

/// Gives the replica as the seal leaves it.
pub fn seal(held: Option<Replica>, call: &Seal) -> Result<Replica> {
    let replica = held.ok_or_else(|| missing(call.block))?;
    let sealed = Replica { block: call.block, stamp: call.stamp, len: call.len, state: Finalized };
    if replica != sealed {
        check_stamp(replica, replica.stamp == call.fence, call.fence)?;
        check_len(replica, call.len)?;
    }
    Ok(sealed)
}

/// Whether a reader that knows `stamp` may have the first `len` bytes.
pub fn read(replica: Replica, stamp: Stamp, len: u64) -> Result<()> {
    check_stamp(replica, replica.stamp >= stamp, stamp)?;
    check_len(replica, len)
}

pub fn missing(block: BlockId) -> ringfs_core::Error {
    error!(MissingReplica, "this DataNode has no replica of block {block}")
}

fn check_stamp(replica: Replica, fits: bool, asked: Stamp) -> Result<()> {
    let Replica { block, stamp, .. } = replica;
    ensure!(fits, StaleStamp, "block {block} has stamp {stamp} here, and the call has {asked}");
    Ok(())
}

fn check_len(replica: Replica, needed: u64) -> Result<()> {
    let Replica { block, len, .. } = replica;
    ensure!(len >= needed, MissingReplica, "block {block} has {len} bytes here, not {needed}");
    Ok(())
}
