//! Our types, as Hadoop's messages.

use ringfs_core::path;
use ringfs_core::tiers::Class;
use ringfs_rpc::name::{self, Attributes, NodeReport, Summary};
use ringfs_rpc::node::DeviceUsage;
use ringfs_rpc::roster::Duty;

use super::policies;
use super::responses::*;
use crate::common::{DatanodeId, DatanodeInfo, ExtendedBlock, Token};
use crate::storage::storage_type;

impl HdfsFileStatus {
    pub fn new(attributes: &Attributes, owner: String, group: String) -> Self {
        // Zero is the default of these fields, and a listing is the shorter for leaving it out.
        let is_file = !attributes.is_dir;
        Self {
            file_type: if is_file { FILE } else { DIRECTORY },
            path: Vec::new(),
            length: attributes.len,
            permission: FsPermission { perm: attributes.mode.into() },
            owner,
            group,
            modification_time: attributes.modified_ms,
            access_time: attributes.accessed_ms,
            block_replication: is_file.then_some(attributes.replication.into()),
            blocksize: is_file.then_some(attributes.block_size),
            locations: None,
            file_id: Some(attributes.id.0),
            children_num: Some(attributes.children.try_into().unwrap_or(i32::MAX)),
            storage_policy: attributes.policy.map(policies::id),
        }
    }
}

impl From<name::Status> for HdfsFileStatus {
    fn from(status: name::Status) -> Self {
        Self::new(&status.attributes, status.owner, status.group)
    }
}

impl LocatedBlock {
    pub fn new(pool: &str, block: &name::LocatedBlock) -> Self {
        let name::LocatedBlock { id, stamp, offset, len, nodes, classes, .. } = block;
        let locs = nodes.iter().map(DatanodeInfo::from).collect();
        let marked = nodes.iter().filter(|_| !block.cached.is_empty());
        let is_cached = marked.map(|node| block.cached.contains(&node.id)).collect();
        let b = ExtendedBlock::new(pool, *id, *stamp, *len);
        Self { is_cached, ..Self::on(b, *offset, locs, classes) }
    }

    /// A DataNode chooses its own device, so to a client each node is one storage, of the type of
    /// its replica.
    pub fn on(b: ExtendedBlock, offset: u64, locs: Vec<DatanodeInfo>, classes: &[Class]) -> Self {
        Self {
            b,
            offset,
            corrupt: false,
            block_token: Token::default(),
            is_cached: Vec::new(),
            storage_types: classes.iter().copied().map(storage_type).collect(),
            storage_ids: locs.iter().map(|node| node.id.datanode_uuid.clone()).collect(),
            locs,
        }
    }
}

impl ContentSummary {
    /// On HDFS the root always has a quota of names, which nothing can reach.
    pub fn new(path: &str, summary: Summary) -> Self {
        let is_root = path::split(path).is_none();
        Self {
            length: summary.bytes,
            file_count: summary.files,
            directory_count: summary.directories,
            quota: if is_root { i64::MAX as u64 } else { NO_QUOTA },
            space_consumed: summary.replicated_bytes,
            space_quota: NO_QUOTA,
            erasure_coding_policy: (summary.directories == 0).then(|| "Replicated".into()),
        }
    }
}

impl From<ContentSummary> for QuotaUsage {
    fn from(summary: ContentSummary) -> Self {
        Self {
            file_and_directory_count: summary.file_count + summary.directory_count,
            quota: summary.quota,
            space_consumed: summary.space_consumed,
            space_quota: summary.space_quota,
        }
    }
}

impl DatanodeInfo {
    /// `can_stop` says that no block needs the node any more.
    pub fn set_duty(&mut self, duty: Duty, can_stop: bool) {
        self.admin_state = Some(match (duty, can_stop) {
            (Duty::Serve, _) => IN_SERVICE,
            (Duty::Drain, false) => DECOMMISSIONING,
            (Duty::Drain, true) | (Duty::Retire, _) => DECOMMISSIONED,
            (Duty::Maintenance { .. }, false) => ENTERING_MAINTENANCE,
            (Duty::Maintenance { .. }, true) => IN_MAINTENANCE,
        });
    }
}

impl DatanodeStorageReport {
    pub fn new(node: &NodeReport, wall_ms: u64) -> Self {
        let total = |of: fn(&DeviceUsage) -> u64| {
            node.devices.iter().filter(|device| !device.failed).map(of).fold(0, u64::saturating_add)
        };
        let (capacity, used) = (total(|it| it.capacity_bytes), total(|it| it.used_bytes));
        let remaining = total(|it| it.free_bytes);
        let mut datanode_info = DatanodeInfo {
            id: DatanodeId::new(node.id, &node.address),
            capacity: Some(capacity),
            dfs_used: Some(used),
            remaining: Some(remaining),
            block_pool_used: Some(used),
            last_update: node.silent_ms.map(|silent_ms| wall_ms.saturating_sub(silent_ms)),
            location: None,
            non_dfs_used: Some(capacity.saturating_sub(used).saturating_sub(remaining)),
            admin_state: None,
            cache_capacity: Some(node.memory.budget_bytes),
            cache_used: Some(node.memory.pinned_bytes),
            num_blocks: Some(total(|it| it.replicas).try_into().unwrap_or(i32::MAX) as u32),
        };
        datanode_info.set_rack(&node.rack);
        let storage = |(at, device): (usize, &DeviceUsage)| {
            let storage_uuid = format!("{}-{at}", node.id);
            StorageReport {
                storage: Some(DatanodeStorage {
                    storage_uuid: storage_uuid.clone(),
                    storage_type: Some(storage_type(device.class)),
                }),
                storage_uuid,
                failed: Some(device.failed),
                capacity: Some(device.capacity_bytes),
                dfs_used: Some(device.used_bytes),
                remaining: Some(device.free_bytes),
                block_pool_used: Some(device.used_bytes),
                mount: Some(device.path.clone()),
            }
        };
        let storage_reports = node.devices.iter().enumerate().map(storage).collect();
        Self { datanode_info, storage_reports }
    }
}
