//! The ringfs DataNode.
//!
//! Each core runs a *shard*, which owns the blocks whose ids hash to it, with their connections,
//! buffers and ring. One more thread, the *agent*, accepts connections and talks to the NameNodes.

mod agent;
mod devices;
mod gate;
mod identity;
mod local;
mod node;
mod pacer;
mod process;
pub mod replicas;
pub mod reporter;
mod runtime;
mod shard;

pub use process::run;
