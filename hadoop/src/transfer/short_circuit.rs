//! Short circuit: the requests on a DataNode's Unix socket, and what their descriptors hold.
//!
//! A client first asks for a *segment* of shared memory, which lives as long as that connection.
//! For each block it then takes a *slot* of the segment, in which the node says whether the
//! descriptors are still good.

use ringfs_core::{CellFormat, InodeId, Result, error};
use ringfs_rpc::Inbox;
use ringfs_rpc::local::Claim;
use ringfs_rpc::repair::ClosedBlock;

use super::Checksum;
use super::messages::*;
use super::reply::put;
use super::request::take_operation;
use crate::common::Token;
use crate::schema::Shaped;

pub const SEGMENT_BYTES: usize = 8192;
pub const SLOT_BYTES: usize = 64;
/// The flags in a slot's first word. The client sets this one, and the node clears it to revoke.
pub const VALID: u64 = 1 << 63;
/// The bytes are verified and in memory, so the client may skip checksums and map them.
pub const ANCHORABLE: u64 = 1 << 62;
/// What precedes the CRCs in a block's second descriptor.
pub const HEADER_BYTES: usize = 7;

const LAYOUT_VERSION: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotId {
    pub segment: u128,
    pub index: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Is answered by [`segment`].
    Segment,
    /// Is answered by [`granted`], [`declined`] or [`paused`].
    Descriptors { block: ClosedBlock, claim: Option<Claim>, slot: Option<SlotId> },
    /// Is answered by [`released`].
    Release(SlotId),
}

impl Request {
    /// Takes the next whole request from `inbox`. After an error, nothing more can be read.
    pub fn take(inbox: &mut Inbox, pool: &str) -> Result<Option<Self>> {
        take_operation(inbox, |code, message| match code {
            OP_REQUEST_SHM => ShortCircuitShmRequest::parse(message).map(|_| Self::Segment),
            OP_REQUEST_FDS => {
                let op = OpRequestShortCircuitAccess::parse(message)?;
                let BaseHeader { block, token } = op.header;
                block.check_pool(pool)?;
                let (id, stamp, len) = (block.id()?, block.stamp()?, block.num_bytes());
                Ok(Self::Descriptors {
                    block: ClosedBlock { id, stamp, len },
                    claim: token.as_ref().and_then(claim),
                    slot: op.slot_id.as_ref().map(SlotId::new),
                })
            }
            OP_RELEASE_FDS => ReleaseShortCircuitAccessRequest::parse(message)
                .map(|op| Self::Release(SlotId::new(&op.slot_id))),
            _ => Err(error!(Refused, "ringfs does not serve op {code} on its Unix socket")),
        })
    }
}

impl SlotId {
    fn new(message: &ShortCircuitShmSlot) -> Self {
        let ShortCircuitShmId { hi, lo } = message.shm_id;
        let segment = u128::from(hi as u64) << 64 | u128::from(lo as u64);
        Self { segment, index: message.slot_idx as u32 as usize }
    }
}

/// The token of a located block, which a client hands back when it asks for descriptors.
///
/// It is not a secret. The identifier stays empty, or else some clients would start SASL.
pub fn claim_token(user: &str, file: InodeId, offset: u64) -> Token {
    let password = [&file.0.to_be_bytes(), &offset.to_be_bytes(), user.as_bytes()].concat();
    Token { password, ..Token::default() }
}

fn claim(token: &Token) -> Option<Claim> {
    let (file, rest) = token.password.split_first_chunk()?;
    let (offset, user) = rest.split_first_chunk()?;
    let (file, offset) = (InodeId(u64::from_be_bytes(*file)), u64::from_be_bytes(*offset));
    Some(Claim { user: str::from_utf8(user).ok()?.into(), file, offset })
}

pub fn header(format: CellFormat) -> [u8; HEADER_BYTES] {
    let ([a, b], [c, d, e, f]) = (LAYOUT_VERSION.to_be_bytes(), format.chunk_bytes.to_be_bytes());
    [a, b, Checksum::from(format).message().r#type as u8, c, d, e, f]
}

/// One byte with the segment's descriptor must follow.
pub fn segment(id: u128, out: &mut Vec<u8>) {
    let id = Some(ShortCircuitShmId { hi: (id >> 64) as i64, lo: id as i64 });
    put(&ShortCircuitShmResponse { status: STATUS_SUCCESS, id }, out);
}

/// A zero byte with the two descriptors must follow.
pub fn granted(out: &mut Vec<u8>) {
    answer(STATUS_SUCCESS, Some(LAYOUT_VERSION), None, out);
}

/// The client reads this block over TCP. It never uses the slot again.
pub fn declined(reason: &str, out: &mut Vec<u8>) {
    answer(STATUS_UNSUPPORTED, Some(LAYOUT_VERSION), Some(reason), out);
}

/// The client reads all blocks over TCP, by default for ten minutes.
pub fn paused(reason: &str, out: &mut Vec<u8>) {
    answer(STATUS_UNSUPPORTED, None, Some(reason), out);
}

pub fn released(out: &mut Vec<u8>) {
    put(&ReleaseShortCircuitAccessResponse { status: STATUS_SUCCESS }, out);
}

fn answer(status: i32, version: Option<u16>, reason: Option<&str>, out: &mut Vec<u8>) {
    let (short_circuit_access_version, message) = (version.map(u32::from), reason.map(Into::into));
    put(
        &BlockOpResponse { status, message, short_circuit_access_version, ..Default::default() },
        out,
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_gives_its_claim_back() {
        let token = claim_token("ann", InodeId(7), 9);
        assert!(token.identifier.is_empty());
        assert_eq!(claim(&token), Some(Claim { user: "ann".into(), file: InodeId(7), offset: 9 }));
        assert_eq!(claim(&Token::default()), None);
    }

    #[test]
    fn golden_bytes() {
        assert_eq!(header(CellFormat::default()), [0, 1, 2, 0, 0, 2, 0]);
    }
}
