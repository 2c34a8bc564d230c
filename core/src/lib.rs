//! The vocabulary that every ringfs crate shares. Nothing here does I/O.

pub mod cells;
pub mod codec;
pub mod config;
pub mod crc;
mod error;
mod ids;
pub mod limits;
pub mod path;
mod planar;
mod replica;
pub mod text;
pub mod tiers;

pub use cells::CellFormat;
pub use error::{Culprit, Error, ErrorKind, Result};
pub use ids::{BlockId, ClusterId, InodeId, LeaderId, NodeId, SessionId, Stamp};
pub use replica::{Replica, ReplicaState};
