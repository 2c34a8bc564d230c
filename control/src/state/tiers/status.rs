//! How far the blocks of a tree are from where their policies want them.

use ringfs_core::{BlockId, Result, ensure, path};
use ringfs_rpc::policy::{Amount, PolicyStatus, Progress, StatusPage, Stock};

use super::tree::Tour;
use crate::state::access::{EXECUTE, READ};
use crate::state::caller::Protocol;
use crate::state::repair::Prospect;
use crate::state::walk::Walk;
use crate::state::{Caller, State};

const PAGE_STEPS: usize = 1024;

impl State {
    /// On the leader. The caller must be allowed to list every directory of the tree.
    pub fn policy_status(&self, caller: &Caller, call: &PolicyStatus) -> Result<StatusPage> {
        self.check_leads()?;
        path::check(&call.path)?;
        let guard = self.guard(self.who(caller, Protocol::Native));
        let top = guard.reach(&call.path)?.found()?;
        ensure!(!self.is_warming_up(), Unavailable, "the DataNodes have not registered yet");
        let (blocks, mut progress) = (&self.stored.blocks, Progress::default());
        let visit = |id: BlockId, policy| {
            let block = blocks.get(id);
            let bytes = block.len.into();
            for hint in blocks.hints(id, block) {
                progress.add_stock(Stock { class: hint.class, replicas: 1, bytes });
            }
            let amount = match self.prospect(id, policy) {
                Prospect::InPlace => &mut progress.in_place,
                Prospect::ToMove => &mut progress.to_move,
                Prospect::Unable => &mut progress.unable,
                Prospect::Open => &mut progress.open,
            };
            amount.add(Amount { blocks: 1, bytes });
        };
        let enter = |slot| guard.check(&Walk::at(slot), READ | EXECUTE);
        let tour = Tour { namespace: &self.stored.namespace, steps: PAGE_STEPS, enter, visit };
        let next = tour.run(top, call.after.as_ref())?;
        Ok(StatusPage { progress, next })
    }
}
