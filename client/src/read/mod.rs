//! Reading files.

mod ahead;
mod file;
mod piece;
mod reader;
mod replicas;

pub(crate) use file::OpenFile;
pub use piece::Piece;
pub use reader::FileReader;
pub(crate) use replicas::{Suspects, query, relocate};
