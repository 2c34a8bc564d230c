//! Deals new replicas to the working devices of a class, in proportion to their free space.

use std::rc::Rc;

use ringfs_core::limits::MIB;
use ringfs_core::tiers::Class::{self, Archive, Hdd, Memory, Nvme, Ssd};
use ringfs_core::{Result, error};
use ringfs_nvme::Store;

use super::Replicas;

/// A device with less than this to spare gives way to any that has more.
const SPARE_BYTES: u64 = 4 * MIB as u64;
/// A device with fewer MiB free may fill up between two ticks.
const NEARLY_FULL: i64 = 16 << 10;

/// One device's standing, in MiB.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    free: i64,
    credit: i64,
}

/// The classes that a replica may take, best first.
fn choices(wanted: Option<Class>) -> &'static [&'static [Class]] {
    match wanted {
        None => &[&[Nvme, Ssd, Hdd], &[Archive]],
        Some(Memory | Nvme) => &[&[Nvme], &[Ssd], &[Hdd], &[Archive]],
        Some(Ssd) => &[&[Ssd], &[Nvme], &[Hdd], &[Archive]],
        Some(Hdd) => &[&[Hdd], &[Ssd], &[Nvme], &[Archive]],
        Some(Archive) => &[&[Archive], &[Hdd], &[Ssd], &[Nvme]],
    }
}

/// The free MiB that leave room to spare after `len` bytes.
fn ample(len: u64) -> i64 {
    (len.saturating_add(len / 64).saturating_add(SPARE_BYTES) >> 20) as i64
}

impl Share {
    fn weigh(&mut self, store: &Store) {
        self.free = (store.usage().free >> 20) as i64;
    }

    /// Up to date, where that matters.
    fn free(&mut self, store: &Store) -> i64 {
        if self.free < NEARLY_FULL {
            self.weigh(store);
        }
        self.free
    }
}

impl Replicas {
    /// Looks up the free space again.
    pub(super) fn weigh_devices(&self) {
        self.shares.borrow_mut().iter_mut().zip(&self.stores).for_each(|(it, at)| it.weigh(at));
    }

    /// The store for a new replica of about `len` bytes. It has room for them, if any has.
    pub(super) fn place(&self, len: u64, wanted: Option<Class>) -> Result<&Rc<Store>> {
        let found = match &self.stores[..] {
            [only] => only.volume().health().is_ok().then_some(only),
            _ => [ample(len), ample(0), 1, 0].into_iter().find_map(|it| self.deal_any(it, wanted)),
        };
        found.ok_or_else(|| error!(Io, "every device of this DataNode has failed"))
    }

    /// A store of exactly this class, with room to spare.
    pub(super) fn place_in(&self, len: u64, class: Class) -> Option<&Rc<Store>> {
        self.deal(ample(len), &[class])
    }

    /// Where a replica of `len` bytes can go on, if `store` has no room for `more`.
    pub(super) fn refuge(&self, store: &Rc<Store>, len: u64, more: u64) -> Option<&Rc<Store>> {
        let at = self.stores.iter().position(|it| Rc::ptr_eq(it, store))?;
        let is_cramped = self.shares.borrow_mut()[at].free(store) < ample(more);
        // With less, the replica would soon move again.
        let least = ample(len + more + 2 * SPARE_BYTES);
        is_cramped.then(|| self.deal_any(least, Some(store.class())))?
    }

    fn deal_any(&self, least: i64, wanted: Option<Class>) -> Option<&Rc<Store>> {
        choices(wanted).iter().find_map(|classes| self.deal(least, classes))
    }

    /// The next in turn among the stores of these classes that have `least` MiB free.
    fn deal(&self, least: i64, classes: &[Class]) -> Option<&Rc<Store>> {
        let mut shares = self.shares.borrow_mut();
        let (mut total, mut richest) = (0, None::<(&mut Share, _)>);
        for (share, store) in shares.iter_mut().zip(&self.stores) {
            let is_fit = classes.contains(&store.class()) && store.volume().health().is_ok();
            if is_fit && share.free(store) >= least {
                share.credit += share.free;
                total += share.free;
                if richest.as_ref().is_none_or(|(best, _)| share.credit >= best.credit) {
                    richest = Some((share, store));
                }
            }
        }
        let (share, store) = richest?;
        share.credit -= total;
        Some(store)
    }
}
