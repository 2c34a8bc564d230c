//! Central cache management: which blocks have memory replicas, and on which nodes.
//!
//! Pools and directives are in the log. Every member hears from the DataNodes what they hold. The
//! leader compares the two in passes, and sends its orders in the replies to those reports.

mod catalog;
mod demand;
mod holdings;
mod ledger;
mod listing;
mod pass;
mod reports;
mod supply;

pub use self::catalog::{Catalog, CatalogHead, check_edit};
use self::demand::Demand;
use self::holdings::Holdings;
use self::ledger::Ledger;
use self::pass::Passes;

/// All that is outside the log.
#[derive(Default)]
pub struct Cache {
    holdings: Holdings,
    passes: Passes,
    /// Empty unless this member leads, as the next is.
    ledger: Ledger,
    demand: Demand,
}

impl Cache {
    /// Call it when this member begins or ends a time as the leader.
    pub fn change_role(&mut self, now_ms: u64) {
        let holdings = std::mem::take(&mut self.holdings);
        *self = Self { holdings, passes: Passes::since(now_ms), ..Self::default() };
    }
}
