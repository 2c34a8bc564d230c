//! The calling side, as far as tests and fuzzers need it.

use prost::Message;
use ringfs_core::Result;

use super::frame::{self, delimited, put};
use super::headers::*;
use super::{CallId, MAGIC, VERSION};
use crate::schema::Shaped;

/// All that comes before the first call.
pub fn greeting(user: &str, with_sasl: bool) -> Vec<u8> {
    let auth = if with_sasl { AUTH_SASL } else { AUTH_NONE };
    let mut out = [&MAGIC[..], &[VERSION, 0, auth]].concat();
    if with_sasl {
        let negotiate = RpcSasl { state: SASL_NEGOTIATE };
        frame::write(&mut out, &header(CallId::special(SASL_ID)), |out| put(&negotiate, out));
    }
    let user_info = Some(UserInformation { effective_user: Some(user.into()), real_user: None });
    let context = IpcConnectionContext { user_info };
    frame::write(&mut out, &header(CallId::special(CONTEXT_ID)), |out| put(&context, out));
    out
}

pub fn ping() -> Vec<u8> {
    let mut out = Vec::new();
    frame::write(&mut out, &header(CallId::special(PING_ID)), |_| {});
    out
}

/// The frame of a call. `body` is the encoded request.
pub fn call(id: CallId, protocol: &str, method: &str, body: &[u8]) -> Vec<u8> {
    let request = RequestHeader {
        method_name: method.into(),
        declaring_class_protocol_name: protocol.into(),
        client_protocol_version: 1,
    };
    let mut out = Vec::new();
    frame::write(&mut out, &header(id), |out| {
        put(&request, out);
        prost::encoding::encode_varint(body.len() as u64, out);
        out.extend(body);
    });
    out
}

/// Splits a frame, less its length, into the header and the response, which a failure lacks.
pub fn reply(mut frame: &[u8]) -> Result<(RpcResponseHeader, &[u8])> {
    let header = RpcResponseHeader::parse(delimited(&mut frame)?)?;
    let body = if header.status == STATUS_SUCCESS { delimited(&mut frame)? } else { &[] };
    Ok((header, body))
}

fn header(id: CallId) -> impl Message {
    let client_id = id.client.map(Vec::from).unwrap_or_default();
    RpcRequestHeader { rpc_kind: Some(KIND_PROTOBUF), call_id: id.number, client_id }
}
