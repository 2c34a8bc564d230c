//! A pass goes through the files of each directive, then the hot blocks, and then every block that
//! has memory replicas. It runs in slices, and a long one is followed by a long pause.

use foldhash::HashMap;
use ringfs_core::{BlockId, InodeId};
use ringfs_rpc::cache::{Directive, Obstacle};
use ringfs_rpc::node::Heat;

use super::demand::Hot;
use super::ledger::Account;
use crate::state::State;
use crate::state::nodes::Standing;

/// A step is one directive, one file or one block.
const SLICE_STEPS: u64 = 256;
/// The pause after a pass is a millisecond for this many of its steps, within bounds.
const STEPS_PER_PAUSE_MS: u64 = 100;
const MIN_PAUSE_MS: u64 = 100;
const MAX_PAUSE_MS: u64 = 10_000;
/// While nothing changes, the pause is this many times as long.
const IDLE_FACTOR: u64 = 6;
/// How long a new leader waits to hear what the nodes hold, before it orders loads.
const EARLY_MS: u64 = 3000;

#[derive(Default)]
enum Stage {
    #[default]
    Paused,
    /// The directive with this id is next, or the first after it.
    Next(u64),
    Files(Box<Scan>),
    Hot(Vec<Hot>),
    Trim(Option<BlockId>),
}

/// The way through the files of one directive.
struct Scan {
    id: u64,
    directive: Directive,
    /// With the last name that was visited.
    directory: Option<(InodeId, String)>,
    file: Option<FileScan>,
    account: Account,
}

struct FileScan {
    id: InodeId,
    offset: u64,
    bytes_needed: u64,
    bytes_cached: u64,
}

/// The bytes that a pool with a limit has been granted.
#[derive(Default)]
struct Grant {
    /// By the running pass.
    total: u64,
    /// By the pass before, and by this one to files that had no memory replicas.
    reserved: u64,
}

#[derive(Default)]
pub struct Passes {
    stage: Stage,
    steps: u64,
    grants: HashMap<String, Grant>,
    /// A directive lacks memory, so demand gets none.
    is_short: bool,
    ended_ms: u64,
    pause_ms: u64,
    is_urgent: bool,
    /// Something has changed since the last pass began.
    pub is_stale: bool,
    /// Nodes may hold replicas that they have not reported yet.
    pub is_early: bool,
    since_ms: u64,
    nodes_version: u64,
}

impl Passes {
    pub fn since(since_ms: u64) -> Self {
        Self { since_ms, is_urgent: true, ..Self::default() }
    }

    /// Makes the next pass begin without a pause.
    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// Call it when a directive has changed.
    pub fn restart(&mut self, id: u64) {
        if matches!(&self.stage, Stage::Files(scan) if scan.id == id) {
            self.stage = Stage::Next(id);
        }
    }

    fn is_due(&self, now_ms: u64) -> bool {
        let pause_ms = self.pause_ms * if self.is_stale { 1 } else { IDLE_FACTOR };
        self.is_urgent || self.ended_ms + pause_ms <= now_ms
    }

    /// Whether a pool has room for a file. Those that are cached already keep theirs.
    fn grant(&mut self, pool: &str, limit: u64, bytes: u64, is_new: bool) -> bool {
        let grant = self.grants.entry(pool.into()).or_default();
        let taken = if is_new { grant.total.max(grant.reserved) } else { grant.total };
        let fits = taken.saturating_add(bytes) <= limit;
        if fits {
            grant.total += bytes;
            grant.reserved += if is_new { bytes } else { 0 };
        }
        fits
    }
}

impl State {
    /// Takes the summary of a heartbeat.
    pub(in crate::state) fn note_demand(&mut self, heat: &[Heat]) {
        if self.leader.is_some() && self.nodes.serving > 1 {
            self.cache.demand.note(heat);
        }
    }

    pub(in crate::state) fn tick_cache(&mut self) {
        self.cache.demand.tick(self.now.steady_ms);
        let version = self.nodes.version;
        if std::mem::replace(&mut self.cache.passes.nodes_version, version) == version {
            return;
        }
        self.cache.passes.is_stale = true;
        // A lost node must register again, so its list can go.
        for (position, node) in (0..).zip(&self.nodes.all) {
            if node.standing == Standing::Lost {
                self.cache.holdings.forget(position);
            }
        }
    }

    /// Does one slice of a pass, and gives whether there is more.
    pub(in crate::state) fn plan_caching(&mut self) -> bool {
        let mut stage = std::mem::take(&mut self.cache.passes.stage);
        if matches!(stage, Stage::Paused) {
            let is_idle = self.stored.catalog.directives.len() == 0
                && self.cache.holdings.entries.is_empty()
                && !self.cache.demand.is_hot;
            if is_idle || !self.cache.passes.is_due(self.now.steady_ms) {
                return false;
            }
            stage = self.begin_cache_pass();
        }
        for _ in 0..SLICE_STEPS {
            self.cache.passes.steps += 1;
            stage = match stage {
                Stage::Paused => return self.cache.passes.is_urgent,
                Stage::Next(id) => self.begin_directive(id),
                Stage::Files(scan) => self.scan(scan),
                Stage::Hot(blocks) => self.supply_hot(blocks),
                Stage::Trim(from) => self.trim_next(from),
            };
        }
        self.cache.passes.stage = stage;
        true
    }

    fn begin_cache_pass(&mut self) -> Stage {
        let (passes, holdings) = (&mut self.cache.passes, &self.cache.holdings);
        passes.is_early = self.now.steady_ms < passes.since_ms + EARLY_MS
            && (0..).zip(&self.nodes.all).any(|(position, node)| {
                !node.known.is_dead && holdings.memory(position).is_none_or(|it| !it.has_reported)
            });
        (passes.is_urgent, passes.is_stale, passes.is_short) = (false, passes.is_early, false);
        passes.steps = 0;
        passes.grants.retain(|_, grant| {
            grant.reserved = std::mem::take(&mut grant.total);
            grant.reserved > 0
        });
        if self.leader.is_some() { Stage::Next(0) } else { Stage::Trim(None) }
    }

    fn begin_directive(&mut self, from: u64) -> Stage {
        let next = self.stored.catalog.directives.iter_from(&from).next();
        let Some((id, directive)) = next.map(|(&id, it)| (id, it.clone())) else {
            let is_short = self.cache.passes.is_short;
            return Stage::Hot(if is_short { Vec::new() } else { self.cache.demand.hot() });
        };
        let namespace = &self.stored.namespace;
        let slot = namespace.walk(&directive.path).inode();
        let slot = slot.filter(|_| !directive.has_expired(self.now.wall_ms));
        let account = Account { is_counted: true, ..Account::default() };
        let mut scan = Box::new(Scan { id, directive, directory: None, file: None, account });
        match slot {
            Some(slot) if namespace.is_dir(slot) => {
                scan.directory = Some((namespace.id(slot), String::new()));
            }
            Some(slot) => self.begin_file(&mut scan, slot),
            None => {}
        }
        Stage::Files(scan)
    }

    fn scan(&mut self, mut scan: Box<Scan>) -> Stage {
        if let Some(file) = scan.file.take() {
            self.scan_block(&mut scan, file);
            return Stage::Files(scan);
        }
        let namespace = &self.stored.namespace;
        let next = scan.directory.as_mut().and_then(|(id, after)| {
            let (name, slot) = namespace.entries(namespace.slot(*id)?, after).next()?;
            *after = name;
            Some(slot)
        });
        let Some(slot) = next else {
            self.cache.ledger.set(scan.id, &scan.directive.pool, scan.account);
            return Stage::Next(scan.id + 1);
        };
        if !namespace.is_dir(slot) {
            self.begin_file(&mut scan, slot);
        }
        Stage::Files(scan)
    }

    fn begin_file(&mut self, scan: &mut Scan, slot: u32) {
        let (namespace, Directive { pool, replicas, .. }) =
            (&self.stored.namespace, &scan.directive);
        let open = self.stored.leases.open_block(slot).and_then(|_| namespace.last_extent(slot));
        let len = open.map_or(namespace.len(slot), |extent| extent.offset);
        let (bytes_needed, usage) =
            (len.saturating_mul((*replicas).into()), &mut scan.account.usage);
        usage.files_needed += 1;
        usage.bytes_needed = usage.bytes_needed.saturating_add(bytes_needed);
        if let Some(limit) = self.stored.catalog.head.pools[pool].limit_bytes {
            let first = namespace.extent_at(slot, 0);
            let entry = first.and_then(|first| self.cache.holdings.entries.get(&first.block));
            let is_new = entry.is_none_or(|entry| entry.wanted_before == 0);
            if bytes_needed > 0 && !self.cache.passes.grant(pool, limit, bytes_needed, is_new) {
                scan.account.obstacle = Some(Obstacle::PoolLimit);
                return;
            }
        }
        let id = namespace.id(slot);
        scan.file = Some(FileScan { id, offset: 0, bytes_needed, bytes_cached: 0 });
    }

    /// Supplies the next block of a file, or ends the file.
    fn scan_block(&mut self, scan: &mut Scan, mut file: FileScan) {
        let (namespace, replicas) = (&self.stored.namespace, scan.directive.replicas);
        let is_within = file.offset.saturating_mul(replicas.into()) < file.bytes_needed;
        let extent = (namespace.slot(file.id).filter(|_| is_within))
            .and_then(|slot| namespace.extent_at(slot, file.offset))
            .filter(|extent| extent.offset == file.offset);
        let block = extent.and_then(|extent| self.closed(extent.block));
        let Some(block) = block.filter(|block| block.len > 0) else {
            let usage = &mut scan.account.usage;
            usage.bytes_cached += file.bytes_cached.min(file.bytes_needed);
            usage.files_cached += u64::from(file.bytes_cached >= file.bytes_needed);
            return;
        };
        let (held, obstacle) = self.supply(block, replicas as u8, false);
        self.cache.passes.is_short |= obstacle == Some(Obstacle::NoMemory);
        scan.account.obstacle = scan.account.obstacle.or(obstacle);
        file.bytes_cached += held * block.len;
        file.offset += block.len;
        scan.file = Some(file);
    }

    /// A block that was read just once is being scanned, however slowly.
    fn supply_hot(&mut self, mut blocks: Vec<Hot>) -> Stage {
        let Some(hot) = blocks.pop() else { return Stage::Trim(None) };
        if let Some(block) = self.closed(hot.block).filter(|block| hot.bytes > block.len) {
            self.supply(block, hot.replicas, true);
        }
        Stage::Hot(blocks)
    }

    fn trim_next(&mut self, after: Option<BlockId>) -> Stage {
        use std::ops::Bound::{Excluded, Unbounded};
        let rest = (after.map_or(Unbounded, Excluded), Unbounded);
        let Some((&id, _)) = self.cache.holdings.entries.range(rest).next() else {
            let passes = &mut self.cache.passes;
            passes.ended_ms = self.now.steady_ms;
            passes.pause_ms = (passes.steps / STEPS_PER_PAUSE_MS).clamp(MIN_PAUSE_MS, MAX_PAUSE_MS);
            return Stage::Paused;
        };
        if self.leader.is_some() {
            self.trim(id);
        } else {
            self.withdraw(id);
        }
        self.cache.holdings.tidy(id);
        Stage::Trim(Some(id))
    }
}
