//! Stated limits and defaults. `docs/semantics.md` lists them for users.

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

pub const MAX_NAME_BYTES: usize = 255;
pub const MAX_PATH_BYTES: usize = 8000;
pub const MAX_PATH_DEPTH: usize = 1000;
/// Of a user, a group, a rack or a network address.
pub const MAX_LABEL_BYTES: usize = 255;

pub const MIN_BLOCK_BYTES: u64 = KIB as u64;
pub const MAX_BLOCK_BYTES: u64 = 2 << 30;
pub const DEFAULT_BLOCK_BYTES: u64 = 128 << 20;

pub const MAX_REPLICATION: u8 = 16;
pub const DEFAULT_REPLICATION: u8 = 3;

/// The bytes under one checksum.
pub const MIN_CHUNK_BYTES: u32 = 16;
pub const MAX_CHUNK_BYTES: u32 = 64 << 10;

/// The message of a frame.
pub const MAX_BODY_BYTES: usize = 4 * MIB;
/// The message of a connection's first frame.
pub const MAX_HELLO_BYTES: usize = 4 * KIB;
/// The raw bytes that follow a frame's message.
pub const MAX_BULK_BYTES: usize = 16 * MIB;
/// The file data in one write or read of a block.
pub const MAX_PACKET_BYTES: u32 = MIB as u32;

pub const MAX_LIST_PAGE: u32 = 4096;
pub const MAX_LOCATE_BLOCKS: u32 = 256;
pub const MAX_CONCAT_SOURCES: usize = 10_000;
/// The replicas in one block report, and the deletions in one heartbeat's reply.
pub const MAX_REPORT_BATCH: usize = 16_384;

/// What one shard may have acknowledged under `lazy_persist`, and not synced.
pub const MAX_LAZY_BYTES: u64 = 256 << 20;

/// A DataNode sums up its clients' reads this often, and reports so many of the hottest blocks.
pub const HEAT_PERIOD: std::time::Duration = std::time::Duration::from_secs(2);
pub const MAX_HEAT_BLOCKS: usize = 4096;

pub const MAX_SHARDS: u16 = 256;
pub const DEFAULT_PORT: u16 = 8020;
