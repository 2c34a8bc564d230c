//! The client against scripted servers.

mod namenodes;
mod replicas;
mod server;
