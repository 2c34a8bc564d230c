//! Hadoop's data transfer, spoken to real DataNodes by a scripted client.

mod faults;
mod reads;
mod script;
mod writes;

pub use script::Block;
