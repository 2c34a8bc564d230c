//! Which blocks rise to a node's fast tier, and which sink from it.

mod ranking;
#[cfg(test)]
mod tests;

use ringfs_core::BlockId;

pub use self::ranking::Ranking;

/// The most moves of one plan in each direction.
pub const MAX_MOVES: usize = 256;
/// One plan moves at most this share of the tier in each direction, or else one block.
const MAX_SHARE: f64 = 0.25;

/// Old blocks that nobody reads sink while the tier is fuller than this.
const IDLE_MARK: f64 = 0.70;
/// New blocks start on the tier up to this.
const WRITE_MARK: f64 = 0.80;
/// Warm blocks rise up to this. Beyond it they must displace others.
pub const RISE_MARK: f64 = 0.90;
/// Beyond this, the coldest blocks sink to `RISE_MARK`, however hot they are.
const FULL_MARK: f64 = 0.93;
const IDLE_HEAT: f32 = 0.1;

/// The bytes of one tier of one node.
#[derive(Clone, Copy, Debug)]
pub struct Shelf {
    pub used: u64,
    pub capacity: u64,
}

impl Shelf {
    pub fn fill(self) -> f64 {
        self.used as f64 / self.capacity.max(1) as f64
    }

    /// Whether it would with `more` bytes.
    pub fn stays_under(self, share: f64, more: u64) -> bool {
        self.used.saturating_add(more) <= self.mark(share)
    }

    pub fn admits_new(self, bytes: u64) -> bool {
        self.stays_under(WRITE_MARK, bytes)
    }

    /// Whether blocks may sink although none wants to rise.
    pub fn is_crowded(self) -> bool {
        !self.stays_under(IDLE_MARK, 0)
    }

    fn mark(self, share: f64) -> u64 {
        (self.capacity as f64 * share) as u64
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Item {
    /// The lower is the older.
    pub id: BlockId,
    /// What it takes on a device.
    pub bytes: u64,
    pub is_old: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// They fit now. The hottest is first.
    pub rises: Vec<BlockId>,
    pub sinks: Vec<BlockId>,
    /// They should be offered again when this plan is done.
    pub waits: Vec<BlockId>,
}

/// Whether the difference is more than chance would give, and worth two moves.
fn displaces(hot: f32, cold: f32) -> bool {
    hot > 1.25 * cold + 2.0 * cold.sqrt() + 2.0
}

/// `risers` are blocks that are not on the shelf, and `residents` the coldest that are.
pub fn plan(
    ranking: &Ranking,
    shelf: Shelf,
    risers: Vec<Item>,
    residents: Vec<Item>,
    now_ms: u64,
) -> Plan {
    let coldest_first = |items: Vec<Item>| {
        let movable = items.into_iter().filter(|it| ranking.may_move(it.id, now_ms));
        let mut items: Vec<_> = movable.map(|it| (ranking.heat(it.id, now_ms), it)).collect();
        items.sort_by_key(|(heat, item)| (heat.to_bits(), item.id));
        items
    };
    let (risers, mut residents) = (coldest_first(risers), coldest_first(residents));
    residents.truncate(MAX_MOVES);
    let (limit, budget) = (shelf.mark(RISE_MARK), shelf.mark(MAX_SHARE));
    // What the shelf holds before any block has sunk, and when all have moved.
    let (mut before, mut after) = (shelf.used, shelf.used);
    let (mut plan, mut sunk, mut claimed) = (Plan::default(), 0, 0);
    if !shelf.stays_under(FULL_MARK, 0) {
        while after > limit && sunk < residents.len() {
            after = after.saturating_sub(residents[sunk].1.bytes);
            sunk += 1;
        }
    }
    for &(heat, riser) in risers.iter().rev().filter(|it| ranking.is_warm(it.1.id, now_ms)) {
        if claimed >= budget || plan.rises.len() == MAX_MOVES {
            plan.waits.push(riser.id);
            continue;
        }
        let (mut left, mut end) = (after.saturating_add(riser.bytes), sunk);
        while left > limit
            && let Some(&(cold, victim)) = residents.get(end)
            && ranking.is_steady(riser.id)
            && displaces(heat, cold)
        {
            (left, end) = (left.saturating_sub(victim.bytes), end + 1);
        }
        if left > limit {
            continue;
        }
        (after, sunk, claimed) = (left, end, claimed + riser.bytes);
        // The room above the mark lets a block rise while its victims sink.
        if before.saturating_add(riser.bytes) <= shelf.mark(FULL_MARK) {
            before += riser.bytes;
            plan.rises.push(riser.id);
        } else {
            plan.waits.push(riser.id);
        }
    }
    while after > shelf.mark(IDLE_MARK)
        && let Some(&(heat, idle)) = residents.get(sunk)
        && heat < IDLE_HEAT
        && idle.is_old
    {
        (after, sunk) = (after.saturating_sub(idle.bytes), sunk + 1);
    }
    plan.sinks = residents[..sunk].iter().map(|(_, item)| item.id).collect();
    plan
}
