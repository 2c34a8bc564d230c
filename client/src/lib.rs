//! The Rust client of ringfs.

#![warn(missing_docs)]

mod buffer;
pub mod transport;
