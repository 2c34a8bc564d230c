//! Tells writers when another chain would serve them better.

use ringfs_core::{NodeId, SessionId};
use ringfs_rpc::name::Advice;

use super::{Now, State, placement};

const MAX_ADVICE: usize = 256;
const MAX_SPARES: usize = 4;

impl State {
    /// On the leader: the open blocks of a session that had better end.
    pub fn advice(&self, session: SessionId, now: Now) -> Vec<Advice> {
        let held = self.stored.leases.held_by(session);
        held.filter_map(|slot| self.advise(slot, now.steady_ms)).take(MAX_ADVICE).collect()
    }

    fn advise(&self, slot: u32, now_ms: u64) -> Option<Advice> {
        let open = self.stored.leases.open_block(slot)?;
        let block = self.stored.blocks.get(open.id);
        let chain = open.chain.iter().filter_map(|&id| Some(&self.nodes[self.nodes.position(id)?]));
        let live = chain.clone().filter(|node| node.is_live(now_ms)).count();
        let usable = || placement::usable(&self.nodes, now_ms).map(|node| node.known.id);
        let must_leave = chain.clone().any(|node| !node.is_on_duty) && usable().next().is_some();
        let wanted = if live < block.replication().into() { MAX_SPARES } else { 0 };
        let spares: Vec<NodeId> =
            usable().filter(|id| !open.chain.contains(id)).take(wanted).collect();
        let file = self.stored.namespace.id(slot);
        ((must_leave || !spares.is_empty()) && (live > 0 || block.len == 0)).then_some(Advice {
            file,
            block: open.id,
            must_leave,
            spares,
        })
    }
}
