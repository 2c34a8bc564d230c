//! The messages that every protocol shares: blocks, DataNodes and tokens.

use ringfs_core::{BlockId, ClusterId, NodeId, Result, Stamp, ensure, error};
use ringfs_rpc::data::NodeAddress;

use crate::schema::messages;

/// The values of a checksum type.
pub const CHECKSUM_NULL: i32 = 0;
pub const CHECKSUM_CRC32: i32 = 1;
pub const CHECKSUM_CRC32C: i32 = 2;

messages! {
    /// Any message of which we use no field.
    Empty {}

    ExtendedBlock {
        1 pool_id: required string,
        2 block_id: required uint64,
        3 generation_stamp: required uint64,
        4 num_bytes: optional uint64,
    }

    DatanodeId {
        1 ip_addr: required string,
        2 host_name: required string,
        3 datanode_uuid: required string,
        4 xfer_port: required uint32,
        5 info_port: required uint32,
        6 ipc_port: required uint32,
    }

    /// Only reports fill in more than `id`.
    DatanodeInfo {
        1 id: required message<DatanodeId>,
        2 capacity: optional uint64,
        3 dfs_used: optional uint64,
        4 remaining: optional uint64,
        5 block_pool_used: optional uint64,
        6 last_update: optional uint64,
        8 location: optional string,
        9 non_dfs_used: optional uint64,
        10 admin_state: optional int32,
        11 cache_capacity: optional uint64,
        12 cache_used: optional uint64,
        17 num_blocks: optional uint32,
    }

    /// An unsecured cluster sends the default, whose fields are all empty.
    Token {
        1 identifier: required bytes,
        2 password: required bytes,
        3 kind: required string,
        4 service: required string,
    }
}

/// The name of a cluster's one block pool.
pub fn pool_id(cluster: ClusterId) -> String {
    format!("BP-{cluster}")
}

impl ExtendedBlock {
    pub fn new(pool: &str, id: BlockId, stamp: Stamp, len: u64) -> Self {
        let (block_id, generation_stamp) = (id.raw(), stamp.0.into());
        Self { pool_id: pool.into(), block_id, generation_stamp, num_bytes: Some(len) }
    }

    /// Another cluster, once at the same address, has other blocks under the same ids.
    pub fn check_pool(&self, pool: &str) -> Result<()> {
        let theirs = &self.pool_id;
        ensure!(theirs == pool, WrongPeer, "this cluster has block pool {pool}, not {theirs:.64}");
        Ok(())
    }

    pub fn id(&self) -> Result<BlockId> {
        BlockId::from_raw(self.block_id).ok_or_else(|| error!(InvalidArgument, "no block has id 0"))
    }

    pub fn stamp(&self) -> Result<Stamp> {
        stamp(self.generation_stamp)
    }
}

/// Reads one of Hadoop's generation stamps, which are wider than ours.
pub fn stamp(raw: u64) -> Result<Stamp> {
    raw.try_into().map(Stamp).map_err(|_| error!(InvalidArgument, "no block has stamp {raw}"))
}

impl DatanodeId {
    /// One port serves data transfer and IPC.
    pub fn new(id: NodeId, address: &str) -> Self {
        let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
        let port = port.parse().unwrap_or(0);
        Self {
            ip_addr: host.into(),
            host_name: host.into(),
            datanode_uuid: id.to_string(),
            xfer_port: port,
            info_port: 0,
            ipc_port: port,
        }
    }

    pub fn node(&self) -> Result<NodeId> {
        let uuid = &self.datanode_uuid;
        let id = u64::from_str_radix(uuid, 16);
        id.map(NodeId).map_err(|_| error!(InvalidArgument, "{uuid:.64} is not a DataNode's id"))
    }

    /// `host:port`, as Java writes it when it compares `firstBadLink`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.ip_addr, self.xfer_port)
    }

    pub fn node_address(&self) -> Result<NodeAddress> {
        Ok(NodeAddress { id: self.node()?, address: self.address() })
    }
}

impl DatanodeInfo {
    /// Hadoop writes a rack as a path.
    pub fn set_rack(&mut self, rack: &str) {
        self.location = Some(["/", rack.trim_start_matches('/')].concat());
    }
}

impl From<&NodeAddress> for DatanodeInfo {
    fn from(node: &NodeAddress) -> Self {
        Self { id: DatanodeId::new(node.id, &node.address), ..Self::default() }
    }
}
