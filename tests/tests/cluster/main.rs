//! Tests of whole clusters of real processes. They share one binary, which is linked once.

mod client;
mod client_faults;
mod commands;
mod copies;
mod datanodes;
mod faults;
mod harness;
mod permissions;
mod restarts;
mod transfer;
mod tree;
mod up;
