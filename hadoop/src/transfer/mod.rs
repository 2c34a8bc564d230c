//! The serving side of Hadoop's data transfer protocol, version 28.
//!
//! A [`Request`] is the version, an operation and a message. Most are answered by one message. The
//! data of a read or a write then follows in [`Packet`]s, each of which has all its CRCs before its
//! data, while a cell has them after. [`Packer`] and [`Unpacker`] turn one into the other, and keep
//! the writer's CRCs.

mod checksum;
pub mod messages;
mod packer;
mod packet;
pub mod reply;
mod request;
pub mod short_circuit;
mod unpacker;

pub use checksum::{BlockSum, Checksum, SumKind};
pub use packer::Packer;
pub use packet::{HEARTBEAT, Packet};
pub use request::{Operation, ReadOp, Request, WriteOp, WriteStage};
pub use short_circuit::claim_token;
pub use unpacker::Unpacker;

/// The first bytes of a request.
pub const VERSION: [u8; 2] = 28u16.to_be_bytes();

/// The protocol of a DataNode's IPC calls.
pub const IPC_PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol";
