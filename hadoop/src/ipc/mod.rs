//! The serving side of Hadoop's IPC, version 9.
//!
//! A connection opens with a seven-byte preamble, and frames follow. The first settle SASL and name
//! the user; the rest are calls, whose replies may leave in any order.

pub mod caller;
mod frame;
pub mod headers;
mod reply;
mod server;

pub use reply::CallId;
pub use server::{Call, Server};

/// The first bytes of a connection.
pub const MAGIC: &[u8; 4] = b"hrpc";
pub const VERSION: u8 = 9;
