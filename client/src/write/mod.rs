//! Writing files.

mod chain;
mod exclusions;
mod packet;
mod placer;
mod stream;
mod writer;

pub(crate) use exclusions::Exclusions;
pub use writer::FileWriter;
