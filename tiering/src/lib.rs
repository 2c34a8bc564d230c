//! What a DataNode keeps on which tier. These are synchronous decisions, with no I/O and no clock.

mod allowance;
pub mod auto;
pub mod cache;

pub use allowance::Allowance;
