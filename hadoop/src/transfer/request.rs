//! Reads the request that opens each operation.

use std::ops::Range;

use ringfs_core::limits::{KIB, MAX_REPLICATION};
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, Result, Stamp, ensure, error};
use ringfs_rpc::Inbox;
use ringfs_rpc::data::NodeAddress;

use super::messages::*;
use super::{Checksum, SumKind, VERSION};
use crate::common::{self, DatanodeInfo, ExtendedBlock};
use crate::schema::Shaped;
use crate::storage::class_of;

const MAX_MESSAGE_BYTES: usize = 32 * KIB;
/// Of the status with which a client ends a read.
const MAX_STATUS_BYTES: u8 = 16;
const MAX_VARINT_BYTES: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub block: BlockId,
    /// The stamp that the client knows.
    pub stamp: Stamp,
    pub operation: Operation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Read(ReadOp),
    Write(WriteOp),
    /// Sums the first `len` bytes.
    Checksum {
        len: u64,
        kind: SumKind,
    },
    /// Copies the replica to the nodes that join a pipeline. It has at least `len` bytes.
    Transfer {
        len: u64,
        targets: Vec<NodeAddress>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReadOp {
    pub range: Range<u64>,
    pub with_sums: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WriteOp {
    pub stage: WriteStage,
    /// The stamp to write under. Some clients append without raising it.
    pub new_stamp: Stamp,
    /// The bytes that the whole pipeline is known to hold.
    pub acked: u64,
    /// A guess at the block's final length, or zero.
    pub expected_len: u64,
    pub checksum: Checksum,
    pub targets: Vec<NodeAddress>,
    /// For this node and then each target, as far as the client names them.
    pub classes: Vec<Class>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteStage {
    Create,
    Append,
    /// Goes on after a failure. The packets that were not acknowledged come again.
    Recover,
    /// Only the last packet was not acknowledged. None follows.
    RecoverClose,
}

impl Request {
    /// Takes the next whole request from `inbox`, past the status of an earlier read. `pool` is
    /// the only one that is served. After an error, nothing more can be read.
    pub fn take(inbox: &mut Inbox, pool: &str) -> Result<Option<Self>> {
        while let [len @ 1..=MAX_STATUS_BYTES, rest @ ..] = inbox.pending() {
            let Some(status) = rest.get(..usize::from(*len)) else { return Ok(None) };
            ClientReadStatus::parse(status)?;
            inbox.take_bulk(1 + status.len());
        }
        take_operation(inbox, |code, message| {
            let (block, operation) = parse(code, message)?;
            block.check_pool(pool)?;
            Ok(Self { block: block.id()?, stamp: block.stamp()?, operation })
        })
    }
}

/// Takes the version, an operation's code and its message from `inbox`, once all are there.
pub(super) fn take_operation<T>(
    inbox: &mut Inbox,
    parse: impl FnOnce(u8, &[u8]) -> Result<T>,
) -> Result<Option<T>> {
    let pending = inbox.pending();
    let seen = pending.len().min(VERSION.len());
    ensure!(pending[..seen] == VERSION[..seen], Protocol, "this is not data transfer v28");
    let [_, _, code, rest @ ..] = pending else { return Ok(None) };
    let Some(last) = rest.iter().take(MAX_VARINT_BYTES).position(|byte| *byte < 0x80) else {
        ensure!(rest.len() < MAX_VARINT_BYTES, Protocol, "a request has no valid length");
        return Ok(None);
    };
    let (len, rest) = rest.split_at(last + 1);
    let len = prost::decode_length_delimiter(len).unwrap_or(usize::MAX);
    ensure!(len <= MAX_MESSAGE_BYTES, Protocol, "a request of {len} bytes is too large");
    let Some(message) = rest.get(..len) else { return Ok(None) };

    let parsed = parse(*code, message)?;
    inbox.take_bulk(pending.len() - rest.len() + len);
    Ok(Some(parsed))
}

fn parse(code: u8, message: &[u8]) -> Result<(ExtendedBlock, Operation)> {
    Ok(match code {
        OP_READ => {
            let op = OpReadBlock::parse(message)?;
            let range = op.offset..op.offset.saturating_add(op.len);
            let read = ReadOp { range, with_sums: op.send_checksums.unwrap_or(true) };
            (op.header.base_header.block, Operation::Read(read))
        }
        OP_WRITE => {
            let op = OpWriteBlock::parse(message)?;
            let write = WriteOp::new(&op)?;
            (op.header.base_header.block, Operation::Write(write))
        }
        OP_CHECKSUM => {
            let op = OpBlockChecksum::parse(message)?;
            let kind = SumKind::new(&op.block_checksum_options.unwrap_or_default())?;
            let len = op.header.block.num_bytes();
            (op.header.block, Operation::Checksum { len, kind })
        }
        OP_TRANSFER => {
            let op = OpTransferBlock::parse(message)?;
            let block = op.header.base_header.block;
            let transfer =
                Operation::Transfer { len: block.num_bytes(), targets: nodes(&op.targets)? };
            (block, transfer)
        }
        _ => return Err(error!(Refused, "ringfs does not serve data transfer op {code}")),
    })
}

impl WriteOp {
    fn new(op: &OpWriteBlock) -> Result<Self> {
        let stage = match op.stage {
            STAGE_CREATE => WriteStage::Create,
            STAGE_APPEND => WriteStage::Append,
            STAGE_APPEND_RECOVERY | STAGE_STREAMING_RECOVERY => WriteStage::Recover,
            STAGE_CLOSE_RECOVERY => WriteStage::RecoverClose,
            other => return Err(error!(Refused, "ringfs does not serve write stage {other}")),
        };
        let block = &op.header.base_header.block;
        let others = op.target_storage_types.iter().take(op.targets.len()).copied().map(Some);
        let types = [op.storage_type].into_iter().chain(others);
        Ok(Self {
            stage,
            classes: types.map_while(|it| class_of(it?)).collect(),
            // Zero, for a new block, means the block's own.
            new_stamp: common::stamp(op.latest_generation_stamp.max(block.generation_stamp))?,
            acked: if stage == WriteStage::Create { 0 } else { op.min_bytes_rcvd },
            expected_len: block.num_bytes(),
            checksum: Checksum::new(&op.requested_checksum)?,
            targets: nodes(&op.targets)?,
        })
    }
}

fn nodes(targets: &[DatanodeInfo]) -> Result<Vec<NodeAddress>> {
    let most = usize::from(MAX_REPLICATION);
    ensure!(targets.len() < most, InvalidArgument, "a pipeline has at most {most} nodes");
    targets.iter().map(|target| target.id.node_address()).collect()
}
