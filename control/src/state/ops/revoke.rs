//! The logged side of taking a file from its writer. The leader's side is in `recovery`.

use ringfs_core::{InodeId, Result, SessionId, Stamp};
use ringfs_rpc::name::{Handle, RecoverLease, Release};

use super::Context;
use crate::state::State;
use crate::state::access::WRITE;
use crate::state::command::Sealed;
use crate::state::leases::Lease;
use crate::state::sessions::Answer;

impl State {
    pub(in crate::state) fn recover_lease(
        &mut self,
        context: &Context,
        call: &RecoverLease,
    ) -> Result<Answer> {
        let guard = self.guard(context.who);
        let walk = guard.reach(&call.path)?;
        let slot = guard.file(&walk)?;
        if self.stored.leases.get(slot).is_some() {
            guard.check(&walk, WRITE)?;
        }
        Ok(self.close_by_recovery(slot, context.time_ms))
    }

    /// Takes a file from its writer. The answer is given when the file is closed.
    pub(in crate::state) fn close_by_recovery(&mut self, slot: u32, time_ms: u64) -> Answer {
        self.revoke(slot, time_ms);
        let file = self.stored.namespace.id(slot);
        let lease = self.stored.leases.get(slot);
        lease.map_or(Answer::Done, |lease| Answer::Closing(Handle { file, lease: lease.id }))
    }

    /// A lease that is lost already needs no release.
    pub(in crate::state) fn release(&mut self, context: &Context, call: &Release) {
        if let Ok(slot) = self.held(context, call.handle) {
            self.revoke(slot, context.time_ms);
        }
    }

    pub(in crate::state) fn revoke_all(&mut self, session: SessionId, time_ms: u64) {
        while let Some(slot) = self.stored.leases.any_held_by(session) {
            self.revoke(slot, time_ms);
        }
    }

    /// Takes a file from its writer, if it has one. A recovery that is running goes on.
    pub(super) fn revoke(&mut self, slot: u32, time_ms: u64) {
        if self.stored.leases.get(slot).is_some_and(|lease| lease.holder.is_some()) {
            self.attempt_recovery(slot, time_ms);
        }
    }

    pub(in crate::state) fn recover_again(&mut self, file: InodeId, lease: u64, time_ms: u64) {
        if let Some((slot, _)) = self.leased(file, lease) {
            self.attempt_recovery(slot, time_ms);
        }
    }

    /// Each attempt has two stamps of its own, so that nothing late from another can match them.
    fn attempt_recovery(&mut self, slot: u32, time_ms: u64) {
        match &mut self.stored.leases.revoke(slot).block {
            Some(open) => {
                open.latest = Stamp(self.stored.blocks.head.outrank(open).0.saturating_add(2));
                self.start_fencing(slot);
            }
            None => self.close_file(slot, time_ms),
        }
    }

    pub(in crate::state) fn close_recovered(&mut self, sealed: &Sealed, time_ms: u64) {
        if let Some((slot, lease)) = self.leased(sealed.file, sealed.lease)
            && let Some(open) = lease.block.as_ref().filter(|open| open.fence() == sealed.fence)
        {
            let block = open.id;
            self.close_block(slot, open.latest, sealed.len, &sealed.nodes);
            self.close_file(slot, time_ms);
            self.end_recovery(block);
        }
    }

    /// The slot of `file`, if `lease` is still on it.
    pub(in crate::state) fn leased(&self, file: InodeId, lease: u64) -> Option<(u32, &Lease)> {
        let slot = self.stored.namespace.slot(file)?;
        Some((slot, self.stored.leases.get(slot).filter(|found| found.id == lease)?))
    }

    pub(in crate::state) fn close_file(&mut self, slot: u32, time_ms: u64) {
        self.end_lease(slot);
        self.touch(slot, time_ms);
    }

    pub(super) fn end_lease(&mut self, slot: u32) {
        if let Some(open) = self.stored.leases.remove(slot).and_then(|lease| lease.block) {
            self.end_recovery(open.id);
        }
    }
}
