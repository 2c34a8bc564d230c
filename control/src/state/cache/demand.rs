//! How many memory replicas the reads of each hot block call for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ringfs_core::BlockId;
use ringfs_core::limits::{HEAT_PERIOD, KIB, MAX_HEAT_BLOCKS, MAX_REPLICATION, MIB};
use ringfs_rpc::node::Heat;

const PERIOD_MS: u64 = HEAT_PERIOD.as_millis() as u64;
/// A read weighs as much as this many bytes, beside its own.
const READ_BYTES: u64 = 64 * KIB as u64;
/// The weight of one period that earns a block each replica after its first: 64 MiB a second.
const STEP: u64 = 64 * MIB as u64 * PERIOD_MS / 1000;
/// A block below this is not followed.
const FLOOR: u64 = STEP / 16;
/// A block must have been busy in so many periods, so that a burst earns nothing.
const BUSY_PERIODS: u8 = 3;

#[derive(Default)]
struct Interest {
    /// Of the running period, and the moving mean of those before.
    weight: u64,
    mean: u64,
    busy_periods: u8,
    bytes: u64,
    /// Those after the first.
    replicas: u8,
}

#[derive(Default)]
pub struct Demand {
    blocks: BTreeMap<BlockId, Interest>,
    period_end_ms: u64,
    /// Some block wants replicas.
    pub is_hot: bool,
}

/// A block that wants `replicas`, and of which `bytes` were read since it grew hot.
pub struct Hot {
    pub block: BlockId,
    pub replicas: u8,
    pub bytes: u64,
}

impl Demand {
    pub fn note(&mut self, summary: &[Heat]) {
        for heat in summary.iter().take(MAX_HEAT_BLOCKS) {
            let weight = heat.bytes.saturating_add(u64::from(heat.reads) * READ_BYTES);
            let may_add = weight >= FLOOR && self.blocks.len() < MAX_HEAT_BLOCKS;
            if may_add || self.blocks.contains_key(&heat.block) {
                let interest = self.blocks.entry(heat.block).or_default();
                interest.weight = interest.weight.saturating_add(weight);
                interest.bytes = interest.bytes.saturating_add(heat.bytes);
            }
        }
    }

    /// Ends the period if it is over. A block loses a replica at half the demand that earned it.
    pub fn tick(&mut self, now_ms: u64) {
        if now_ms < self.period_end_ms {
            return;
        }
        self.period_end_ms = now_ms + PERIOD_MS;
        self.blocks.retain(|_, it| {
            let weight = std::mem::take(&mut it.weight);
            it.busy_periods = it.busy_periods.saturating_add(u8::from(weight >= STEP));
            it.mean = it.mean - it.mean / 4 + weight / 4;
            let steps = |step: u64| (it.mean / step).min(u64::from(MAX_REPLICATION) - 1) as u8;
            if it.busy_periods >= BUSY_PERIODS {
                it.replicas = it.replicas.clamp(steps(STEP), steps(STEP / 2));
            }
            it.mean.max(weight) >= FLOOR
        });
        self.is_hot = self.blocks.values().any(|it| it.replicas > 0);
    }

    /// The hottest is last.
    pub fn hot(&self) -> Vec<Hot> {
        let mut hot = Vec::from_iter(self.blocks.iter().filter(|(_, it)| it.replicas > 0));
        hot.sort_by_key(|(block, it)| (it.mean, Reverse(**block)));
        let describe = |(&block, it): (&BlockId, &Interest)| Hot {
            block,
            replicas: 1 + it.replicas,
            bytes: it.bytes,
        };
        hot.into_iter().map(describe).collect()
    }
}
