//! Multiplexed connections on Tokio, for programs that speak the native protocol themselves.

mod connection;
mod driver;
mod pool;
mod pulse;

pub use connection::{Connection, dial, is_here};
pub use pool::DataNodes;
