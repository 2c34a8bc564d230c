//! Hadoop's wire formats as codecs, and their mapping to our types. Nothing here has a socket, or
//! decides anything about files.

pub mod common;
pub mod exception;
pub mod ipc;
pub mod namenode;
pub mod schema;
pub mod storage;
pub mod transfer;

pub use exception::Exception;
pub use prost::Message;
