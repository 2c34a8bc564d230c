//! Turns the bytes of a connection into calls.

use ringfs_core::config::check_label;
use ringfs_core::limits::KIB;
use ringfs_core::{Result, ensure, error};
use ringfs_rpc::Inbox;

use super::frame::{LENGTH_BYTES, delimited};
use super::headers::*;
use super::{CallId, MAGIC, VERSION};
use crate::exception::{self, Exception};
use crate::schema::Shaped;

const PREAMBLE_BYTES: usize = 7;
/// Of a frame that comes before the user is named.
const MAX_GREETING_BYTES: usize = 8 * KIB;
/// Of the name of a protocol or a method, which a refusal repeats.
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Preamble,
    Sasl,
    Context,
    Calls,
}

/// The state of one connection.
pub struct Server {
    phase: Phase,
    max_frame_bytes: usize,
    user: String,
    /// The headers of the latest call. They are reused, so that a call allocates nothing.
    header: RpcRequestHeader,
    request: RequestHeader,
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub id: CallId,
    pub user: &'a str,
    pub protocol: &'a str,
    pub method: &'a str,
    /// The encoded request.
    pub body: &'a [u8],
}

impl Call<'_> {
    /// The answer to a call that is not served.
    pub fn unknown(&self) -> Exception {
        let message = format!("ringfs does not serve {} of {}", self.method, self.protocol);
        Exception::new(exception::NO_SUCH_METHOD, message)
    }
}

impl Server {
    /// A frame of more than `max_frame_bytes` ends the connection.
    pub fn new(max_frame_bytes: usize) -> Self {
        let (user, header, request) = Default::default();
        Self { phase: Phase::Preamble, max_frame_bytes, user, header, request }
    }

    /// Whether the caller has finished its handshake, for which a driver allows little time.
    pub fn is_established(&self) -> bool {
        self.phase == Phase::Calls
    }

    /// The next whole call in `inbox`, which has the connection's bytes from the first on.
    ///
    /// The handshake's answers are appended to `out`. After an error, send `out`, which tells the
    /// caller why, and close the connection.
    pub fn next<'a>(
        &'a mut self,
        inbox: &'a mut Inbox,
        out: &mut Vec<u8>,
    ) -> Result<Option<Call<'a>>> {
        let found = self.find_call(inbox, out).inspect_err(|cause| {
            let (class, detail) = match self.phase {
                Phase::Preamble => (exception::VERSION_MISMATCH, FATAL_VERSION_MISMATCH),
                _ => (exception::RPC_SERVER, FATAL_INVALID_HEADER),
            };
            let exception = Exception::new(class, &cause.message);
            CallId::special(NO_ID).throw(STATUS_FATAL, detail, &exception, out);
        })?;
        Ok(found.map(|(frame_len, body)| Call {
            id: CallId {
                client: self.header.client_id[..].try_into().ok(),
                number: self.header.call_id,
            },
            user: &self.user,
            protocol: &self.request.declaring_class_protocol_name,
            method: &self.request.method_name,
            body: &inbox.take_bulk(frame_len)[body],
        }))
    }

    /// Consumes all that comes before a call. Gives the size of its frame, and where its body is.
    fn find_call(
        &mut self,
        inbox: &mut Inbox,
        out: &mut Vec<u8>,
    ) -> Result<Option<(usize, std::ops::Range<usize>)>> {
        if self.phase == Phase::Preamble {
            let Some(preamble) = inbox.pending().first_chunk() else { return Ok(None) };
            self.phase = after_preamble(preamble)?;
            inbox.take_bulk(PREAMBLE_BYTES);
        }
        loop {
            let Some((len, rest)) = inbox.pending().split_first_chunk() else { return Ok(None) };
            let len = u32::from_be_bytes(*len) as usize;
            let most =
                if self.is_established() { self.max_frame_bytes } else { MAX_GREETING_BYTES };
            ensure!(len <= most, Protocol, "a frame of {len} bytes is past the limit of {most}");
            let Some(mut rest) = rest.get(..len) else { return Ok(None) };
            let frame_len = LENGTH_BYTES + len;
            if let Some(body) = self.read_frame(&mut rest, out)? {
                let end = frame_len - rest.len();
                return Ok(Some((frame_len, end - body.len()..end)));
            }
            inbox.take_bulk(frame_len);
        }
    }

    /// Gives the body of a call, and handles any other frame.
    fn read_frame<'a>(
        &mut self,
        frame: &mut &'a [u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>> {
        reread(&mut self.header, delimited(frame)?)?;
        match (self.header.call_id, self.phase) {
            (0.., Phase::Calls) => {
                let is_protobuf = self.header.rpc_kind == Some(KIND_PROTOBUF);
                ensure!(is_protobuf, Protocol, "only protobuf calls are served");
                reread(&mut self.request, delimited(frame)?)?;
                let RequestHeader { method_name, declaring_class_protocol_name, .. } =
                    &self.request;
                let longest = method_name.len().max(declaring_class_protocol_name.len());
                ensure!(longest <= MAX_NAME_BYTES, Protocol, "the method's name is too long");
                return delimited(frame).map(Some);
            }
            (PING_ID, _) => {}
            (SASL_ID, Phase::Sasl) => {
                // Success at once tells the client to go on without authentication.
                if RpcSasl::parse(delimited(frame)?)?.state == SASL_NEGOTIATE {
                    CallId::special(SASL_ID).reply(&RpcSasl { state: SASL_SUCCESS }, out);
                }
                self.phase = Phase::Context;
            }
            (CONTEXT_ID, Phase::Context) => {
                let names = IpcConnectionContext::parse(delimited(frame)?)?.user_info;
                let user = names.and_then(|names| names.effective_user.or(names.real_user));
                self.user = user.unwrap_or_default();
                check_label("user name", &self.user)?;
                self.phase = Phase::Calls;
            }
            (id, _) => return Err(error!(Protocol, "call {id} is out of place")),
        }
        Ok(None)
    }
}

fn after_preamble(preamble: &[u8; PREAMBLE_BYTES]) -> Result<Phase> {
    let [magic @ .., version, _service_class, auth] = preamble;
    ensure!(magic == MAGIC, Protocol, "the caller does not speak Hadoop's IPC");
    ensure!(*version == VERSION, Protocol, "the caller has IPC version {version}, not {VERSION}");
    match *auth {
        AUTH_NONE => Ok(Phase::Context),
        AUTH_SASL => Ok(Phase::Sasl),
        _ => Err(error!(Protocol, "authentication protocol {auth} is unknown")),
    }
}

fn reread<M: Shaped>(message: &mut M, bytes: &[u8]) -> Result<()> {
    message.clear();
    message.merge(bytes).map_err(|cause| error!(Protocol, "malformed {}: {cause}", M::NAME))
}
