//! What a NameNode answers.

use crate::common::{DatanodeInfo, ExtendedBlock, Token};
use crate::schema::messages;

/// The values of `file_type`.
pub const DIRECTORY: i32 = 1;
pub const FILE: i32 = 2;

/// The values of a NameNode's state.
pub const ACTIVE: i32 = 1;
pub const STANDBY: i32 = 2;
pub const OBSERVER: i32 = 3;

/// The values of a DataNode's `admin_state`.
pub const IN_SERVICE: i32 = 0;
pub const DECOMMISSIONING: i32 = 1;
pub const DECOMMISSIONED: i32 = 2;
pub const ENTERING_MAINTENANCE: i32 = 3;
pub const IN_MAINTENANCE: i32 = 4;

/// A quota that is not set.
pub const NO_QUOTA: u64 = u64::MAX;

messages! {
    /// Any response that is one flag, whatever Hadoop calls that field.
    FlagResponse {
        1 subject: required bool,
    }

    /// Any response that is one number.
    NumberResponse {
        1 subject: required uint64,
    }

    /// Any response that is one value of an enum.
    ChoiceResponse {
        1 subject: required int32,
    }

    /// The last page of any list that is always empty.
    EmptyPageResponse {
        2 has_more: required bool,
    }

    FsPermission {
        1 perm: required uint32,
    }

    LocatedBlock {
        1 b: required message<ExtendedBlock>,
        2 offset: required uint64,
        3 locs: repeated message<DatanodeInfo>,
        4 corrupt: required bool,
        5 block_token: required message<Token>,
        /// For each of `locs`, or empty if none is.
        6 is_cached: repeated bool,
        7 storage_types: repeated int32,
        8 storage_ids: repeated string,
    }

    LocatedBlocks {
        /// Without the block that is being written.
        1 file_length: required uint64,
        2 blocks: repeated message<LocatedBlock>,
        3 under_construction: required bool,
        4 last_block: optional message<LocatedBlock>,
        5 is_last_block_complete: required bool,
    }

    HdfsFileStatus {
        1 file_type: required int32,
        /// The name within a listed directory, and otherwise empty.
        2 path: required bytes,
        3 length: required uint64,
        4 permission: required message<FsPermission>,
        5 owner: required string,
        6 group: required string,
        7 modification_time: required uint64,
        8 access_time: required uint64,
        10 block_replication: optional uint32,
        11 blocksize: optional uint64,
        12 locations: optional message<LocatedBlocks>,
        13 file_id: optional uint64,
        14 children_num: optional int32,
        16 storage_policy: optional uint32,
    }

    /// Has no status if the path does not exist.
    StatusResponse {
        1 fs: optional message<HdfsFileStatus>,
    }

    BlockResponse {
        1 block: required message<LocatedBlock>,
    }

    AppendResponse {
        1 block: optional message<LocatedBlock>,
        2 stat: optional message<HdfsFileStatus>,
    }

    GetBlockLocationsResponse {
        1 locations: optional message<LocatedBlocks>,
    }

    DirectoryListing {
        1 partial_listing: repeated message<HdfsFileStatus>,
        /// Clients only compare it with zero.
        2 remaining_entries: required uint32,
    }

    GetListingResponse {
        1 dir_list: optional message<DirectoryListing>,
    }

    RemoteException {
        1 class_name: required string,
        2 message: optional string,
    }

    BatchedDirectoryListing {
        1 partial_listing: repeated message<HdfsFileStatus>,
        2 parent_idx: required uint32,
        3 exception: optional message<RemoteException>,
    }

    GetBatchedListingResponse {
        1 listings: repeated message<BatchedDirectoryListing>,
        2 has_more: required bool,
        /// Opaque to the client, which sends it back.
        3 start_after: required bytes,
    }

    FsServerDefaults {
        1 block_size: required uint64,
        2 bytes_per_checksum: required uint32,
        3 write_packet_size: required uint32,
        4 replication: required uint32,
        5 file_buffer_size: required uint32,
        8 checksum_type: optional int32,
        9 key_provider_uri: optional string,
        10 policy_id: optional uint32,
    }

    GetServerDefaultsResponse {
        1 server_defaults: required message<FsServerDefaults>,
    }

    ContentSummary {
        1 length: required uint64,
        2 file_count: required uint64,
        3 directory_count: required uint64,
        4 quota: required uint64,
        5 space_consumed: required uint64,
        6 space_quota: required uint64,
        12 erasure_coding_policy: optional string,
    }

    GetContentSummaryResponse {
        1 summary: required message<ContentSummary>,
    }

    QuotaUsage {
        1 file_and_directory_count: required uint64,
        2 quota: required uint64,
        3 space_consumed: required uint64,
        4 space_quota: required uint64,
    }

    GetQuotaUsageResponse {
        1 usage: required message<QuotaUsage>,
    }

    GetEnclosingRootResponse {
        1 enclosing_root_path: optional string,
    }

    AclStatus {
        1 owner: required string,
        2 group: required string,
        3 sticky: required bool,
        5 permission: optional message<FsPermission>,
    }

    GetAclStatusResponse {
        1 result: required message<AclStatus>,
    }

    StorageTypes {
        1 storage_types: repeated int32,
    }

    BlockStoragePolicy {
        1 policy_id: required uint32,
        2 name: required string,
        3 creation_policy: required message<StorageTypes>,
        4 creation_fallback_policy: optional message<StorageTypes>,
        5 replication_fallback_policy: optional message<StorageTypes>,
    }

    GetStoragePolicyResponse {
        1 storage_policy: required message<BlockStoragePolicy>,
    }

    GetStoragePoliciesResponse {
        1 policies: repeated message<BlockStoragePolicy>,
    }

    OpenFilesBatchResponse {
        1 id: required int64,
        2 path: required string,
        3 client_name: required string,
        4 client_machine: required string,
    }

    ListOpenFilesResponse {
        1 entries: repeated message<OpenFilesBatchResponse>,
        2 has_more: required bool,
        3 types: repeated int32,
    }

    CorruptFileBlocks {
        1 files: repeated string,
        2 cookie: required string,
    }

    CorruptFilesResponse {
        1 corrupt: required message<CorruptFileBlocks>,
    }

    GetFsStatsResponse {
        1 capacity: required uint64,
        2 used: required uint64,
        3 remaining: required uint64,
        4 under_replicated: required uint64,
        5 corrupt_blocks: required uint64,
        6 missing_blocks: required uint64,
    }

    GetFsReplicatedBlockStatsResponse {
        1 low_redundancy: required uint64,
        2 corrupt_blocks: required uint64,
        3 missing_blocks: required uint64,
        4 missing_repl_one_blocks: required uint64,
        5 blocks_in_future: required uint64,
        6 pending_deletion_blocks: required uint64,
    }

    GetFsEcBlockGroupStatsResponse {
        1 low_redundancy: required uint64,
        2 corrupt_blocks: required uint64,
        3 missing_blocks: required uint64,
        4 blocks_in_future: required uint64,
        5 pending_deletion_blocks: required uint64,
    }

    GetDatanodeReportResponse {
        1 di: repeated message<DatanodeInfo>,
    }

    DatanodeStorage {
        1 storage_uuid: required string,
        3 storage_type: optional int32,
    }

    StorageReport {
        1 storage_uuid: required string,
        2 failed: optional bool,
        3 capacity: optional uint64,
        4 dfs_used: optional uint64,
        5 remaining: optional uint64,
        6 block_pool_used: optional uint64,
        7 storage: optional message<DatanodeStorage>,
        9 mount: optional string,
    }

    DatanodeStorageReport {
        1 datanode_info: required message<DatanodeInfo>,
        2 storage_reports: repeated message<StorageReport>,
    }

    GetDatanodeStorageReportResponse {
        1 datanode_storage_reports: repeated message<DatanodeStorageReport>,
    }

    StorageInfo {
        1 layout_version: required uint32,
        2 namespce_id: required uint32,
        3 cluster_id: required string,
        4 c_time: required uint64,
    }

    NamespaceInfo {
        1 build_version: required string,
        2 unused: required uint32,
        3 block_pool_id: required string,
        4 storage_info: required message<StorageInfo>,
        5 software_version: required string,
    }

    VersionResponse {
        1 info: required message<NamespaceInfo>,
    }

    GetServiceStatusResponse {
        1 state: required int32,
        2 ready_to_become_active: optional bool,
        3 not_ready_reason: optional string,
    }

    GetGroupsForUserResponse {
        1 groups: repeated string,
    }
}
