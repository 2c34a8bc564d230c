//! Writing files.

mod chain;
mod packet;
mod placer;
mod writer;

pub use writer::FileWriter;
