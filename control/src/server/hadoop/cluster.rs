//! Queries about the cluster as a whole.

use ringfs_core::limits::KIB;
use ringfs_hadoop::common::CHECKSUM_CRC32C;
use ringfs_hadoop::namenode::policies;
use ringfs_hadoop::namenode::requests::*;
use ringfs_hadoop::namenode::responses::*;

use super::Outcome;
use super::queries::Asking;

/// Hadoop's own defaults. The first two decide a file's checksum, which distcp compares.
const CHUNK_BYTES: u32 = 512;
const PACKET_BYTES: u32 = 64 * KIB as u32;
const BUFFER_BYTES: u32 = 4 * KIB as u32;

impl Asking<'_> {
    pub fn defaults(&self) -> GetServerDefaultsResponse {
        let (replication, block_size) = self.state.defaults();
        let server_defaults = FsServerDefaults {
            block_size,
            checksum_type: Some(CHECKSUM_CRC32C),
            bytes_per_checksum: CHUNK_BYTES,
            write_packet_size: PACKET_BYTES,
            replication: replication.into(),
            file_buffer_size: BUFFER_BYTES,
            key_provider_uri: Some(String::new()),
            policy_id: Some(policies::id(policies::DEFAULT)),
        };
        GetServerDefaultsResponse { server_defaults }
    }

    pub fn stats(&self) -> GetFsStatsResponse {
        let report = self.state.report(self.now);
        let mut stats = GetFsStatsResponse {
            under_replicated: report.under_replicated_blocks,
            corrupt_blocks: report.corrupt_replicas,
            missing_blocks: report.missing_blocks,
            ..GetFsStatsResponse::default()
        };
        for node in report.datanodes.iter().filter(|node| node.is_live) {
            let node = DatanodeStorageReport::new(node, self.now.wall_ms).datanode_info;
            stats.capacity = stats.capacity.saturating_add(node.capacity());
            stats.used = stats.used.saturating_add(node.dfs_used());
            stats.remaining = stats.remaining.saturating_add(node.remaining());
        }
        stats
    }

    pub fn block_stats(&self) -> GetFsReplicatedBlockStatsResponse {
        let stats = self.stats();
        GetFsReplicatedBlockStatsResponse {
            low_redundancy: stats.under_replicated,
            corrupt_blocks: stats.corrupt_blocks,
            missing_blocks: stats.missing_blocks,
            ..GetFsReplicatedBlockStatsResponse::default()
        }
    }

    pub fn nodes(&self, which: i32) -> Outcome<impl Iterator<Item = DatanodeStorageReport>> {
        self.state.check_superuser(self.caller)?;
        Ok(self.state.report(self.now).datanodes.into_iter().filter_map(move |node| {
            let mut report = DatanodeStorageReport::new(&node, self.now.wall_ms);
            let info = &mut report.datanode_info;
            info.set_duty(self.state.duty(node.id), self.state.can_stop(node.id, self.now));
            let is_wanted = match which {
                NODES_LIVE => node.is_live,
                NODES_DEAD => !node.is_live,
                NODES_DECOMMISSIONING => info.admin_state() == DECOMMISSIONING,
                NODES_ENTERING_MAINTENANCE => info.admin_state() == ENTERING_MAINTENANCE,
                NODES_IN_MAINTENANCE => info.admin_state() == IN_MAINTENANCE,
                _ => which == NODES_ALL,
            };
            is_wanted.then_some(report)
        }))
    }

    /// NNThroughputBenchmark takes the name of the block pool from here.
    pub fn version(&self) -> VersionResponse {
        let cluster_id = self.state.cluster().to_string();
        let info = NamespaceInfo {
            build_version: "ringfs".into(),
            unused: 0,
            block_pool_id: self.pool.into(),
            storage_info: StorageInfo { cluster_id, ..StorageInfo::default() },
            software_version: env!("CARGO_PKG_VERSION").into(),
        };
        VersionResponse { info }
    }
}
