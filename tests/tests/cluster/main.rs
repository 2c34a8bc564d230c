//! Tests of whole clusters of real processes. They share one binary, which is linked once.

mod admin;
mod classes;
mod client;
mod client_faults;
mod client_namenodes;
mod client_writers;
mod commands;
mod copies;
mod datanodes;
mod directives;
mod disks;
mod faults;
mod harness;
mod local;
mod members;
mod memory;
mod permissions;
mod policies;
mod policy_commands;
mod repair;
mod restarts;
mod transfer;
mod tree;
mod up;
