//! What the leader last found of each directive, and the sums of each pool.

use foldhash::HashMap;
use ringfs_rpc::cache::{CacheUsage, Directive, Obstacle};

#[derive(Clone, Copy, Default)]
pub struct Account {
    pub usage: CacheUsage,
    pub is_counted: bool,
    pub obstacle: Option<Obstacle>,
}

#[derive(Default)]
pub struct Ledger {
    /// Each with the name of its pool.
    accounts: HashMap<u64, (String, Account)>,
    pools: HashMap<String, CacheUsage>,
}

fn combine(a: CacheUsage, b: CacheUsage, with: fn(u64, u64) -> u64) -> CacheUsage {
    CacheUsage {
        bytes_needed: with(a.bytes_needed, b.bytes_needed),
        bytes_cached: with(a.bytes_cached, b.bytes_cached),
        files_needed: with(a.files_needed, b.files_needed),
        files_cached: with(a.files_cached, b.files_cached),
    }
}

impl Ledger {
    pub fn len(&self) -> usize {
        self.accounts.len()
    }

    pub fn get(&self, id: u64) -> Account {
        self.accounts.get(&id).map(|(_, account)| *account).unwrap_or_default()
    }

    pub fn pool(&self, name: &str) -> CacheUsage {
        self.pools.get(name).copied().unwrap_or_default()
    }

    /// Charges a directive whose files have about this many bytes.
    pub fn guess(&mut self, id: u64, directive: &Directive, bytes: u64) {
        let bytes_needed = bytes.saturating_mul(directive.replicas.into());
        let usage = CacheUsage { bytes_needed, ..CacheUsage::default() };
        self.set(id, &directive.pool, Account { usage, ..Account::default() });
    }

    pub fn set(&mut self, id: u64, pool: &str, account: Account) {
        self.remove(id);
        let sum = self.pools.entry(pool.into()).or_default();
        *sum = combine(*sum, account.usage, u64::wrapping_add);
        self.accounts.insert(id, (pool.into(), account));
    }

    pub fn remove(&mut self, id: u64) {
        let Some((pool, account)) = self.accounts.remove(&id) else { return };
        let rest = combine(self.pool(&pool), account.usage, u64::wrapping_sub);
        if rest == CacheUsage::default() {
            self.pools.remove(&pool);
        } else {
            self.pools.insert(pool, rest);
        }
    }
}
