//! Reading files.

mod ahead;
mod file;
mod hedge;
mod piece;
mod query;
mod race;
mod reader;
mod renewal;
mod replicas;
pub(crate) mod suspects;

pub(crate) use file::OpenFile;
pub(crate) use hedge::Hedging;
pub use piece::Piece;
pub use reader::FileReader;
pub(crate) use replicas::{query, relocate};
