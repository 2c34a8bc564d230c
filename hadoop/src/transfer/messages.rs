//! The messages of data transfer and of ClientDatanodeProtocol.

use crate::common::{DatanodeInfo, ExtendedBlock, Token};
use crate::schema::messages;

pub const OP_WRITE: u8 = 80;
pub const OP_READ: u8 = 81;
pub const OP_CHECKSUM: u8 = 85;
pub const OP_TRANSFER: u8 = 86;
pub const OP_REQUEST_FDS: u8 = 87;
pub const OP_RELEASE_FDS: u8 = 88;
pub const OP_REQUEST_SHM: u8 = 89;

pub const STATUS_SUCCESS: i32 = 0;
pub const STATUS_ERROR: i32 = 1;
pub const STATUS_ERROR_CHECKSUM: i32 = 2;
pub const STATUS_UNSUPPORTED: i32 = 7;
pub const STATUS_RESTART: i32 = 8;

pub const STAGE_APPEND: i32 = 0;
pub const STAGE_APPEND_RECOVERY: i32 = 1;
pub const STAGE_STREAMING_RECOVERY: i32 = 3;
pub const STAGE_CLOSE_RECOVERY: i32 = 5;
pub const STAGE_CREATE: i32 = 6;

pub const SUM_MD5_OF_CRCS: i32 = 1;
pub const SUM_COMPOSITE: i32 = 2;

messages! {
    BaseHeader {
        1 block: required message<ExtendedBlock>,
        2 token: optional message<Token>,
    }

    ClientOperationHeader {
        1 base_header: required message<BaseHeader>,
    }

    Checksum {
        1 r#type: required int32,
        2 bytes_per_checksum: required uint32,
    }

    OpReadBlock {
        1 header: required message<ClientOperationHeader>,
        2 offset: required uint64,
        3 len: required uint64,
        /// True if absent.
        4 send_checksums: optional bool,
    }

    OpWriteBlock {
        1 header: required message<ClientOperationHeader>,
        /// The pipeline after the node that is called.
        2 targets: repeated message<DatanodeInfo>,
        4 stage: required int32,
        /// What the whole pipeline has acknowledged.
        6 min_bytes_rcvd: required uint64,
        8 latest_generation_stamp: required uint64,
        9 requested_checksum: required message<Checksum>,
        /// What the NameNode chose for this node, and for each of `targets`.
        11 storage_type: optional int32,
        12 target_storage_types: repeated int32,
    }

    OpTransferBlock {
        1 header: required message<ClientOperationHeader>,
        2 targets: repeated message<DatanodeInfo>,
    }

    BlockChecksumOptions {
        1 block_checksum_type: optional int32,
        2 stripe_length: optional uint64,
    }

    OpBlockChecksum {
        1 header: required message<BaseHeader>,
        2 block_checksum_options: optional message<BlockChecksumOptions>,
    }

    OpBlockChecksumResponse {
        1 bytes_per_crc: required uint32,
        2 crc_per_block: required uint64,
        3 block_checksum: required bytes,
        4 crc_type: optional int32,
        5 block_checksum_options: optional message<BlockChecksumOptions>,
    }

    ReadOpChecksumInfo {
        1 checksum: required message<Checksum>,
        2 chunk_offset: required uint64,
    }

    BlockOpResponse {
        1 status: required int32,
        2 first_bad_link: optional string,
        3 checksum_response: optional message<OpBlockChecksumResponse>,
        4 read_op_checksum_info: optional message<ReadOpChecksumInfo>,
        5 message: optional string,
        6 short_circuit_access_version: optional uint32,
    }

    ShortCircuitShmId {
        1 hi: required int64,
        2 lo: required int64,
    }

    ShortCircuitShmSlot {
        1 shm_id: required message<ShortCircuitShmId>,
        2 slot_idx: required int32,
    }

    ShortCircuitShmRequest {
        1 client_name: required string,
    }

    ShortCircuitShmResponse {
        1 status: required int32,
        3 id: optional message<ShortCircuitShmId>,
    }

    OpRequestShortCircuitAccess {
        1 header: required message<BaseHeader>,
        2 max_version: required uint32,
        3 slot_id: optional message<ShortCircuitShmSlot>,
    }

    ReleaseShortCircuitAccessRequest {
        1 slot_id: required message<ShortCircuitShmSlot>,
    }

    ReleaseShortCircuitAccessResponse {
        1 status: required int32,
    }

    ClientReadStatus {
        1 status: required int32,
    }

    PacketHeader {
        1 offset_in_block: required sfixed64,
        2 seqno: required sfixed64,
        3 last_packet_in_block: required bool,
        4 data_len: required sfixed32,
        5 sync_block: optional bool,
    }

    PipelineAck {
        1 seqno: required sint64,
        /// A status for each position, up to the first that failed.
        2 reply: repeated int32,
    }

    GetReplicaVisibleLengthRequest {
        1 block: required message<ExtendedBlock>,
    }

    GetReplicaVisibleLengthResponse {
        1 length: required uint64,
    }
}
