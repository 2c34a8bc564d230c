//! The table of a NameNode's methods.

use ringfs_core::ensure;
use ringfs_core::limits::KIB;

use super::cache::*;
use super::requests::*;
use super::responses::*;
use crate::common::Empty;
use crate::exception::Exception;
use crate::ipc::Call;
use crate::schema::Shaped;

pub const CLIENT: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
const NAMENODE: &str = "org.apache.hadoop.hdfs.server.protocol.NamenodeProtocol";
pub const HA: &str = "org.apache.hadoop.ha.HAServiceProtocol";
const GROUPS: &str = "org.apache.hadoop.tools.GetUserMappingsProtocol";
const REFRESH: &str = "org.apache.hadoop.security.RefreshUserMappingsProtocol";

/// Of a request that is more than a list of paths. Decoding can make it a hundred times as large.
const MAX_REQUEST_BYTES: usize = 256 * KIB;

macro_rules! methods {
    ($($(#[$doc:meta])* $group:ident {
        $($protocol:ident $name:literal $variant:ident($request:ty) -> $response:ty;)*
    })*) => {
        /// A decoded call.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Request {
            $($group($group)),*
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Debug, PartialEq)]
            pub enum $group {
                $($variant($request)),*
            }
        )*

        /// The protocol and the name of every method that is served.
        pub const METHODS: &[(&str, &str)] = &[$($(($protocol, $name)),*),*];

        // The responses are named for the comparison with Hadoop's descriptors.
        $($(const _: &str = <$response>::NAME;)*)*

        impl Request {
            pub fn parse(call: &Call) -> Result<Self, Exception> {
                check_size(call)?;
                match call.method {
                    $($($name if call.protocol == $protocol => {
                        Ok(Self::$group($group::$variant(<$request>::parse(call.body)?)))
                    })*)*
                    _ => Err(refusal(call)),
                }
            }
        }
    };
}

methods! {
    /// A call that is answered from the state, without the log.
    Query {
        CLIENT "getFileInfo" FileInfo(PathRequest) -> StatusResponse;
        CLIENT "getBlockLocations" Blocks(GetBlockLocationsRequest) -> GetBlockLocationsResponse;
        CLIENT "getListing" Listing(GetListingRequest) -> GetListingResponse;
        CLIENT "getBatchedListing" Listings(GetBatchedListingRequest) -> GetBatchedListingResponse;
        CLIENT "getLocatedFileInfo" LocatedFileInfo(GetLocatedFileInfoRequest) -> StatusResponse;
        CLIENT "getFileLinkInfo" LinkInfo(PathRequest) -> StatusResponse;
        CLIENT "getContentSummary" Summary(PathRequest) -> GetContentSummaryResponse;
        CLIENT "getQuotaUsage" QuotaUsage(PathRequest) -> GetQuotaUsageResponse;
        CLIENT "getPreferredBlockSize" BlockSize(PathRequest) -> NumberResponse;
        CLIENT "getServerDefaults" Defaults(Empty) -> GetServerDefaultsResponse;
        CLIENT "checkAccess" Access(CheckAccessRequest) -> Empty;
        CLIENT "isFileClosed" IsClosed(PathRequest) -> FlagResponse;
        CLIENT "listOpenFiles" OpenFiles(ListOpenFilesRequest) -> ListOpenFilesResponse;
        CLIENT "renewLease" Renew(RenewLeaseRequest) -> Empty;
        CLIENT "reportBadBlocks" BadBlocks(ReportBadBlocksRequest) -> Empty;
        CLIENT "getAdditionalDatanode" Spare(GetAdditionalDatanodeRequest) -> BlockResponse;
        CLIENT "msync" Sync(Empty) -> Empty;
        CLIENT "getFsStats" Stats(Empty) -> GetFsStatsResponse;
        CLIENT "getFsReplicatedBlockStats" BlockStats(Empty) -> GetFsReplicatedBlockStatsResponse;
        CLIENT "getDatanodeReport" Nodes(ChoiceRequest) -> GetDatanodeReportResponse;
        CLIENT "getDatanodeStorageReport" Disks(ChoiceRequest) -> GetDatanodeStorageReportResponse;
        CLIENT "listCorruptFileBlocks" Corrupt(CorruptFilesRequest) -> CorruptFilesResponse;
        CLIENT "getStoragePolicy" Policy(PathRequest) -> GetStoragePolicyResponse;
        CLIENT "satisfyStoragePolicy" Satisfy(PathRequest) -> Empty;
        CLIENT "listCacheDirectives" Directives(ListCacheDirectivesRequest) -> ListCacheDirectivesResponse;
        CLIENT "listCachePools" Pools(PoolNameRequest) -> ListCachePoolsResponse;
        CLIENT "saveNamespace" Save(Empty) -> Empty;
        NAMENODE "versionRequest" Version(Empty) -> VersionResponse;
        GROUPS "getGroupsForUser" Groups(GetGroupsForUserRequest) -> GetGroupsForUserResponse;
        REFRESH "refreshUserToGroupsMappings" RefreshGroups(Empty) -> Empty;
    }

    /// A call that may go through the log.
    Change {
        CLIENT "create" Create(CreateRequest) -> StatusResponse;
        CLIENT "addBlock" AddBlock(AddBlockRequest) -> BlockResponse;
        CLIENT "complete" Complete(CompleteRequest) -> FlagResponse;
        CLIENT "mkdirs" Mkdirs(MkdirsRequest) -> FlagResponse;
        CLIENT "delete" Delete(DeleteRequest) -> FlagResponse;
        CLIENT "rename" Rename(RenameRequest) -> FlagResponse;
        CLIENT "rename2" Rename2(Rename2Request) -> Empty;
        CLIENT "setPermission" SetPermission(SetPermissionRequest) -> Empty;
        CLIENT "setOwner" SetOwner(SetOwnerRequest) -> Empty;
        CLIENT "setTimes" SetTimes(SetTimesRequest) -> Empty;
        CLIENT "setReplication" SetReplication(SetReplicationRequest) -> FlagResponse;
        CLIENT "setStoragePolicy" SetPolicy(SetStoragePolicyRequest) -> Empty;
        CLIENT "unsetStoragePolicy" UnsetPolicy(PathRequest) -> Empty;
        CLIENT "concat" Concat(ConcatRequest) -> Empty;
        CLIENT "truncate" Truncate(TruncateRequest) -> FlagResponse;
        CLIENT "recoverLease" RecoverLease(RecoverLeaseRequest) -> FlagResponse;
        CLIENT "append" Append(AppendRequest) -> AppendResponse;
        CLIENT "abandonBlock" AbandonBlock(AbandonBlockRequest) -> Empty;
        CLIENT "fsync" Fsync(FsyncRequest) -> Empty;
        CLIENT "updateBlockForPipeline" NewStamp(UpdateBlockForPipelineRequest) -> BlockResponse;
        CLIENT "updatePipeline" UpdatePipeline(UpdatePipelineRequest) -> Empty;
        CLIENT "addCachePool" AddPool(PoolRequest) -> Empty;
        CLIENT "modifyCachePool" ModifyPool(PoolRequest) -> Empty;
        CLIENT "removeCachePool" RemovePool(PoolNameRequest) -> Empty;
        CLIENT "addCacheDirective" AddDirective(DirectiveRequest) -> AddCacheDirectiveResponse;
        CLIENT "modifyCacheDirective" ModifyDirective(DirectiveRequest) -> Empty;
        CLIENT "removeCacheDirective" RemoveDirective(RemoveCacheDirectiveRequest) -> Empty;
        CLIENT "setSafeMode" SafeMode(ChoiceRequest) -> FlagResponse;
    }

    /// A call about the NameNode that takes it.
    Role {
        CLIENT "getHAServiceState" State(Empty) -> ChoiceResponse;
        HA "getServiceStatus" Status(Empty) -> GetServiceStatusResponse;
        HA "monitorHealth" Health(Empty) -> Empty;
        HA "transitionToActive" Activate(Empty) -> Empty;
        HA "transitionToStandby" StandBy(Empty) -> Empty;
        HA "transitionToObserver" Observe(Empty) -> Empty;
    }

    /// A call about a feature that ringfs lacks, which is answered once its path is checked.
    Lacking {
        CLIENT "getLinkTarget" LinkTarget(PathRequest) -> Empty;
        CLIENT "getEnclosingRoot" Root(GetEnclosingRootRequest) -> GetEnclosingRootResponse;
        CLIENT "getAclStatus" Acl(PathRequest) -> GetAclStatusResponse;
        CLIENT "getXAttrs" XAttrs(GetXAttrsRequest) -> Empty;
        CLIENT "listXAttrs" XAttrNames(PathRequest) -> Empty;
        CLIENT "getEZForPath" Zone(PathRequest) -> Empty;
        CLIENT "getErasureCodingPolicy" Coding(PathRequest) -> Empty;
        CLIENT "getSnapshotListing" Snapshots(PathRequest) -> Empty;
    }

    /// A call whose true answer is always the same, mostly since ringfs lacks the feature.
    Fixed {
        CLIENT "getDelegationToken" Token(Empty) -> Empty;
        CLIENT "getDataEncryptionKey" Key(Empty) -> Empty;
        CLIENT "getStoragePolicies" Policies(Empty) -> GetStoragePoliciesResponse;
        CLIENT "getErasureCodingPolicies" Codings(Empty) -> Empty;
        CLIENT "getErasureCodingCodecs" Codecs(Empty) -> Empty;
        CLIENT "getFsECBlockGroupStats" CodedStats(Empty) -> GetFsEcBlockGroupStatsResponse;
        CLIENT "getSnapshottableDirListing" Snapshottable(Empty) -> Empty;
        CLIENT "getSlowDatanodeReport" SlowNodes(Empty) -> Empty;
        CLIENT "listEncryptionZones" Zones(Empty) -> EmptyPageResponse;
        CLIENT "listReencryptionStatus" Reencryptions(Empty) -> EmptyPageResponse;
        CLIENT "upgradeStatus" Upgrade(Empty) -> FlagResponse;
        CLIENT "rollingUpgrade" RollingUpgrade(ChoiceRequest) -> Empty;
    }
}

/// The rest of ClientProtocol, by the feature that it needs.
pub const UNBUILT: &[(&str, &str)] = &[
    ("symbolic links", "createSymlink"),
    ("quotas", "setQuota"),
    ("ACLs", "setAcl modifyAclEntries removeAclEntries removeDefaultAcl removeAcl"),
    ("extended attributes", "setXAttr removeXAttr"),
    (
        "snapshots",
        "allowSnapshot disallowSnapshot createSnapshot deleteSnapshot renameSnapshot \
         getSnapshotDiffReport getSnapshotDiffReportListing",
    ),
    (
        "erasure coding",
        "setErasureCodingPolicy unsetErasureCodingPolicy addErasureCodingPolicies \
         removeErasureCodingPolicy enableErasureCodingPolicy disableErasureCodingPolicy \
         getECTopologyResultForPolicies",
    ),
    ("encryption zones", "createEncryptionZone reencryptEncryptionZone"),
    ("delegation tokens", "renewDelegationToken cancelDelegationToken"),
    ("inotify", "getCurrentEditLogTxid getEditsFromTxid"),
    (
        "this administrative call of HDFS",
        "rollEdits restoreFailedStorage refreshNodes finalizeUpgrade metaSave setBalancerBandwidth",
    ),
];

fn check_size(call: &Call) -> Result<(), Exception> {
    let (bytes, most) = (call.body.len(), MAX_REQUEST_BYTES);
    let fits = bytes <= most || matches!(call.method, "concat" | "getBatchedListing");
    ensure!(fits, Protocol, "malformed request: {bytes} bytes are past the limit of {most}");
    Ok(())
}

fn refusal(call: &Call) -> Exception {
    let is_named = |names: &str| names.split(' ').any(|name| name == call.method);
    match UNBUILT.iter().find(|(_, names)| call.protocol == CLIENT && is_named(names)) {
        Some((feature, _)) => Exception::unbuilt(feature),
        None => call.unknown(),
    }
}
