//! Deals new replicas to the working devices, in proportion to their free space.

use std::rc::Rc;

use ringfs_core::{Result, error};
use ringfs_nvme::Store;

use super::Replicas;

/// One device's standing, in MiB.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    free: i64,
    credit: i64,
}

impl Replicas {
    /// Looks up the free space again.
    pub(super) fn weigh_devices(&self) {
        for (share, store) in self.shares.borrow_mut().iter_mut().zip(&self.stores) {
            share.free = (store.usage().free >> 20) as i64;
        }
    }

    /// The store for a new replica of about `len` bytes. It has room for them, if any has.
    pub(super) fn place(&self, len: u64) -> Result<&Rc<Store>> {
        let mut shares = self.shares.borrow_mut();
        for least in [(len >> 20) as i64 + 1, 1, 0] {
            let (mut total, mut richest) = (0, None::<(&mut Share, _)>);
            for (share, store) in shares.iter_mut().zip(&self.stores) {
                if share.free >= least && store.volume().health().is_ok() {
                    share.credit += share.free;
                    total += share.free;
                    if richest.as_ref().is_none_or(|(best, _)| share.credit >= best.credit) {
                        richest = Some((share, store));
                    }
                }
            }
            if let Some((share, store)) = richest {
                share.credit -= total;
                return Ok(store);
            }
        }
        Err(error!(Io, "every device of this DataNode has failed"))
    }
}
