//! The parsers, on good bytes and on bad ones.

mod cells;
mod fuzz;
mod ipc;
mod targets;
