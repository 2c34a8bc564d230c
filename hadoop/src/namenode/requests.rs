//! What clients send to a NameNode.

use super::responses::{FsPermission, LocatedBlock};
use crate::common::{DatanodeId, DatanodeInfo, ExtendedBlock};
use crate::schema::messages;

/// The bits of `create_flag`, and of an append's `flag`.
pub const CREATE: u32 = 1;
pub const OVERWRITE: u32 = 2;
pub const LAZY_PERSIST: u32 = 16;
pub const NEW_BLOCK: u32 = 32;

/// The values of a DataNode report's `type`.
pub const NODES_ALL: i32 = 1;
pub const NODES_LIVE: i32 = 2;
pub const NODES_DEAD: i32 = 3;
pub const NODES_DECOMMISSIONING: i32 = 4;
pub const NODES_ENTERING_MAINTENANCE: i32 = 5;
pub const NODES_IN_MAINTENANCE: i32 = 6;

pub const SAFE_MODE_LEAVE: i32 = 1;
pub const SAFE_MODE_ENTER: i32 = 2;
pub const SAFE_MODE_GET: i32 = 3;
pub const SAFE_MODE_FORCE_EXIT: i32 = 4;

pub const UPGRADE_QUERY: i32 = 1;

pub const OPEN_FILES_ALL: i32 = 1;

messages! {
    /// Any request of which we read only the path, whatever Hadoop calls that field.
    PathRequest {
        1 subject: required string,
    }

    /// Any request that is one value of an enum.
    ChoiceRequest {
        1 subject: required int32,
    }

    GetLocatedFileInfoRequest {
        1 src: optional string,
        2 need_block_token: optional bool,
    }

    GetEnclosingRootRequest {
        1 filename: optional string,
    }

    GetBlockLocationsRequest {
        1 src: required string,
        2 offset: required uint64,
        3 length: required uint64,
    }

    GetListingRequest {
        1 src: required string,
        2 start_after: required bytes,
        3 need_location: required bool,
    }

    GetBatchedListingRequest {
        1 paths: repeated string,
        2 start_after: required bytes,
        3 need_location: required bool,
    }

    CheckAccessRequest {
        1 path: required string,
        2 mode: required int32,
    }

    GetXAttrsRequest {
        1 src: required string,
        2 x_attrs: repeated message<XAttr>,
    }

    XAttr {
        2 name: required string,
    }

    ListOpenFilesRequest {
        1 id: required int64,
        2 types: repeated int32,
        3 path: optional string,
    }

    CorruptFilesRequest {
        1 path: required string,
        2 cookie: optional string,
    }

    RenewLeaseRequest {
        1 client_name: required string,
    }

    ReportBadBlocksRequest {
        1 blocks: repeated message<LocatedBlock>,
    }

    GetGroupsForUserRequest {
        1 user: required string,
    }

    MkdirsRequest {
        1 src: required string,
        2 masked: required message<FsPermission>,
        3 create_parent: required bool,
    }

    DeleteRequest {
        1 src: required string,
        2 recursive: required bool,
    }

    RenameRequest {
        1 src: required string,
        2 dst: required string,
    }

    Rename2Request {
        1 src: required string,
        2 dst: required string,
        3 overwrite_dest: required bool,
        4 move_to_trash: optional bool,
    }

    SetPermissionRequest {
        1 src: required string,
        2 permission: required message<FsPermission>,
    }

    SetOwnerRequest {
        1 src: required string,
        2 username: optional string,
        3 groupname: optional string,
    }

    /// A time of -1 stays as it is.
    SetTimesRequest {
        1 src: required string,
        2 mtime: required uint64,
        3 atime: required uint64,
    }

    SetReplicationRequest {
        1 src: required string,
        2 replication: required uint32,
    }

    SetStoragePolicyRequest {
        1 src: required string,
        2 policy_name: required string,
    }

    ConcatRequest {
        1 trg: required string,
        2 srcs: repeated string,
    }

    TruncateRequest {
        1 src: required string,
        2 new_length: required uint64,
        3 client_name: required string,
    }

    RecoverLeaseRequest {
        1 src: required string,
        2 client_name: required string,
    }

    CreateRequest {
        1 src: required string,
        2 masked: required message<FsPermission>,
        3 client_name: required string,
        4 create_flag: required uint32,
        5 create_parent: required bool,
        6 replication: required uint32,
        7 block_size: required uint64,
        10 ec_policy_name: optional string,
        11 storage_policy: optional string,
    }

    AppendRequest {
        1 src: required string,
        2 client_name: required string,
        3 flag: optional uint32,
    }

    AddBlockRequest {
        1 src: required string,
        2 client_name: required string,
        3 previous: optional message<ExtendedBlock>,
        4 exclude_nodes: repeated message<DatanodeInfo>,
        5 file_id: optional uint64,
    }

    AbandonBlockRequest {
        1 b: required message<ExtendedBlock>,
        2 src: required string,
        3 holder: required string,
        4 file_id: optional uint64,
    }

    GetAdditionalDatanodeRequest {
        1 src: required string,
        2 blk: required message<ExtendedBlock>,
        3 existings: repeated message<DatanodeInfo>,
        4 excludes: repeated message<DatanodeInfo>,
        5 num_additional_nodes: required uint32,
        6 client_name: required string,
        8 file_id: optional uint64,
    }

    UpdateBlockForPipelineRequest {
        1 block: required message<ExtendedBlock>,
        2 client_name: required string,
    }

    UpdatePipelineRequest {
        1 client_name: required string,
        2 old_block: required message<ExtendedBlock>,
        3 new_block: required message<ExtendedBlock>,
        4 new_nodes: repeated message<DatanodeId>,
    }

    FsyncRequest {
        1 src: required string,
        2 client: required string,
        3 last_block_length: optional sint64,
        4 file_id: optional uint64,
    }

    CompleteRequest {
        1 src: required string,
        2 client_name: required string,
        3 last: optional message<ExtendedBlock>,
        4 file_id: optional uint64,
    }
}
