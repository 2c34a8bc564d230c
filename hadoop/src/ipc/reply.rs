//! Writes the frames that answer calls.

use prost::Message;

use super::VERSION;
use super::frame::{self, put};
use super::headers::*;
use crate::exception::{self, Exception};

/// Names one call of one client, and so addresses its reply. A retry has the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId {
    /// `None` if the client did not send the usual 16 bytes.
    pub client: Option<[u8; 16]>,
    pub number: i32,
}

impl CallId {
    pub(super) fn special(number: i32) -> Self {
        Self { client: None, number }
    }

    /// Appends the frame of a successful reply to `out`.
    pub fn reply(self, response: &impl Message, out: &mut Vec<u8>) {
        frame::write(out, &self.header(STATUS_SUCCESS), |out| put(response, out));
    }

    /// Appends a failure, after which the connection goes on.
    pub fn fail(self, exception: &Exception, out: &mut Vec<u8>) {
        let detail = match exception.class {
            exception::NO_SUCH_METHOD => ERROR_NO_SUCH_METHOD,
            exception::NO_SUCH_PROTOCOL => ERROR_NO_SUCH_PROTOCOL,
            _ => ERROR_APPLICATION,
        };
        self.throw(STATUS_ERROR, detail, exception, out);
    }

    pub(super) fn throw(self, status: i32, detail: i32, exception: &Exception, out: &mut Vec<u8>) {
        let header = RpcResponseHeader {
            exception_class_name: Some(exception.class.into()),
            error_msg: Some(exception.message.clone()),
            error_detail: Some(detail),
            ..self.header(status)
        };
        frame::write(out, &header, |_| {});
    }

    fn header(self, status: i32) -> RpcResponseHeader {
        RpcResponseHeader {
            call_id: self.number as u32,
            status,
            server_ipc_version_num: Some(VERSION.into()),
            client_id: self.client.map(Vec::from),
            ..RpcResponseHeader::default()
        }
    }
}
