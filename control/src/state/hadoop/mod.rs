//! Hadoop's `ClientProtocol`, in our types and on our operations.
//!
//! Each error has the kind that stands for the exception which HDFS throws in that case.

mod apply;
mod calls;
pub(super) mod paths;
mod prepare;
pub(super) mod retries;
mod view;
mod write;

pub use calls::{Acked, Call, Create, Request, RetryId, Started, session};
pub use view::{Block, Blocks, Entry, OpenFile, View};
