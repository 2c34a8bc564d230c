//! Appends the answers to requests, and the acknowledgements of packets.

use prost::Message;
use ringfs_core::{Culprit, Error, ErrorKind};
use ringfs_rpc::data::NodeAddress;

use super::messages::*;

/// The sequence number of an acknowledgement that is about no packet in particular.
const NO_PACKET: i64 = -2;

pub fn success(out: &mut Vec<u8>) {
    put(&BlockOpResponse::default(), out);
}

pub fn checksum(sum: OpBlockChecksumResponse, out: &mut Vec<u8>) {
    put(&BlockOpResponse { checksum_response: Some(sum), ..Default::default() }, out);
}

/// Refuses a request. If one of `targets` is to blame, the client learns which.
pub fn failure(error: &Error, targets: &[NodeAddress], out: &mut Vec<u8>) {
    let response = BlockOpResponse {
        status: status(error),
        first_bad_link: culprit(error, targets).map(|at| targets[at].address.clone()),
        message: Some(error.message.clone()),
        ..Default::default()
    };
    put(&response, out);
}

/// Acknowledges packets for this node and its `targets`.
pub fn acks(seqnos: &[i64], targets: &[NodeAddress], out: &mut Vec<u8>) {
    let mut ack = PipelineAck { seqno: 0, reply: vec![STATUS_SUCCESS; 1 + targets.len()] };
    for seqno in seqnos {
        ack.seqno = *seqno;
        put(&ack, out);
    }
}

/// Ends a pipeline. The client drops the node that is to blame, which is this one by default.
pub fn failed_ack(error: &Error, targets: &[NodeAddress], out: &mut Vec<u8>) {
    let mut reply = vec![STATUS_SUCCESS; culprit(error, targets).map_or(0, |at| at + 1)];
    reply.push(status(error));
    put(&PipelineAck { seqno: NO_PACKET, reply }, out);
}

/// Ends a pipeline, and asks the client to wait for this node to come back.
pub fn restart_ack(out: &mut Vec<u8>) {
    put(&PipelineAck { seqno: NO_PACKET, reply: vec![STATUS_RESTART] }, out);
}

fn status(error: &Error) -> i32 {
    match error.kind {
        ErrorKind::Corrupt => STATUS_ERROR_CHECKSUM,
        ErrorKind::Refused => STATUS_UNSUPPORTED,
        _ => STATUS_ERROR,
    }
}

fn culprit(error: &Error, targets: &[NodeAddress]) -> Option<usize> {
    targets.iter().position(|target| error.culprit == Some(Culprit::Node(target.id)))
}

pub(super) fn put(message: &impl Message, out: &mut Vec<u8>) {
    message.encode_length_delimited(out).expect("a vector grows");
}
