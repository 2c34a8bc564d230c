//! The protocols on a NameNode's port: ClientProtocol, and a few calls of others.

pub mod cache;
mod convert;
mod listing;
mod methods;
pub mod policies;
pub mod requests;
pub mod responses;

pub use listing::{PageBatch, PageEncoder};
pub use methods::{CLIENT, Change, Fixed, HA, Lacking, METHODS, Query, Request, Role, UNBUILT};
