//! The mutations. Each checks all that can refuse it before it changes anything.

mod attributes;
mod concat;
mod create;
mod delete;
mod rename;
mod reopen;
mod revoke;
mod write;

use ringfs_rpc::name::Ticket;

pub use self::rename::Renaming;
pub use self::write::{MAX_WRITER_STAMP, check_placed};
use super::State;
use super::caller::Who;
use super::namespace::Change;

/// Who makes a call, and when.
pub struct Context<'a> {
    pub who: Who<'a>,
    pub ticket: Ticket,
    pub time_ms: u64,
}

impl State {
    pub(super) fn touch(&mut self, slot: u32, time_ms: u64) {
        let change = Change::Date { modified_ms: Some(time_ms), accessed_ms: None };
        self.stored.namespace.change(slot, change);
    }
}
