//! The messages of the IPC layer itself.

use crate::schema::messages;

/// The call ids that are not calls.
pub const CONTEXT_ID: i32 = -3;
pub const PING_ID: i32 = -4;
pub const SASL_ID: i32 = -33;
/// Of a failure that belongs to no call.
pub const NO_ID: i32 = -1;

/// The last byte of the preamble.
pub const AUTH_NONE: u8 = 0;
pub const AUTH_SASL: u8 = SASL_ID as u8;

pub const KIND_PROTOBUF: i32 = 2;

pub const STATUS_SUCCESS: i32 = 0;
pub const STATUS_ERROR: i32 = 1;
pub const STATUS_FATAL: i32 = 2;

pub const ERROR_APPLICATION: i32 = 1;
pub const ERROR_NO_SUCH_METHOD: i32 = 2;
pub const ERROR_NO_SUCH_PROTOCOL: i32 = 3;
pub const FATAL_INVALID_HEADER: i32 = 12;
pub const FATAL_VERSION_MISMATCH: i32 = 14;

pub const SASL_SUCCESS: i32 = 0;
pub const SASL_NEGOTIATE: i32 = 1;

messages! {
    RpcRequestHeader {
        1 rpc_kind: optional int32,
        3 call_id: required sint32,
        4 client_id: required bytes,
    }

    RequestHeader {
        1 method_name: required string,
        2 declaring_class_protocol_name: required string,
        3 client_protocol_version: required uint64,
    }

    RpcResponseHeader {
        1 call_id: required uint32,
        2 status: required int32,
        3 server_ipc_version_num: optional uint32,
        4 exception_class_name: optional string,
        5 error_msg: optional string,
        6 error_detail: optional int32,
        7 client_id: optional bytes,
    }

    RpcSasl {
        2 state: required int32,
    }

    UserInformation {
        1 effective_user: optional string,
        2 real_user: optional string,
    }

    IpcConnectionContext {
        2 user_info: optional message<UserInformation>,
    }
}
