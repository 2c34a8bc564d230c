//! The pools and the directives, as the log builds them. The refusals have HDFS's words.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringfs_core::config::check_label;
use ringfs_core::{Result, ensure, error, path};
use ringfs_rpc::cache::{
    DEFAULT_POOL, Directive, DirectiveOptions, Edit, Expiry, FOREVER_MS, MAX_DIRECTIVES, MAX_POOLS,
    MAX_REPLICAS, Pool, PoolOptions, UNLIMITED,
};
use rkyv::{Archive, Deserialize, Serialize};

use crate::state::State;
use crate::state::access::{READ, WRITE};
use crate::state::caller::{SUPERGROUP, Who};
use crate::state::command::Plan;
use crate::state::cow::Map;
use crate::state::namespace::Namespace;
use crate::state::ops::Context;
use crate::state::sessions::Answer;

/// An estimate reads no more entries of a directory. The log depends on it.
const ESTIMATE_ENTRIES: usize = 1 << 14;

#[derive(Clone, Default, Archive, Serialize, Deserialize)]
pub struct CatalogHead {
    last_id: u64,
    pub pools: Arc<BTreeMap<String, Pool>>,
}

#[derive(Clone, Default)]
pub struct Catalog {
    pub head: CatalogHead,
    pub directives: Map<u64, Directive>,
}

impl Catalog {
    fn pool(&self, name: &str) -> Result<&Pool> {
        self.head.pools.get(name).ok_or_else(|| error!(NotFound, "Unknown pool {name}"))
    }

    fn pools_mut(&mut self) -> &mut BTreeMap<String, Pool> {
        Arc::make_mut(&mut self.head.pools)
    }

    fn check_room_for_pool(&self) -> Result<()> {
        let has_room = self.head.pools.len() < MAX_POOLS;
        ensure!(has_room, NoSpace, "the cluster has reached its limit of {MAX_POOLS} cache pools");
        Ok(())
    }

    /// A directive that the caller may change.
    fn writable(&self, who: Who, id: u64) -> Result<&Directive> {
        let found = self.directives.get(&id);
        let found = found.ok_or_else(|| error!(NotFound, "No directive with ID {id} found."))?;
        check_writer(who, &found.pool, self.pool(&found.pool)?)?;
        Ok(found)
    }
}

/// Unlike a file's owner, a pool's owner also has the rights of its group.
pub fn allows(who: Who, pool: &Pool, bit: u8) -> bool {
    let (is_owner, is_member) = (who.caller.user() == pool.owner, who.caller.is_in(&pool.group));
    let classes = [(is_owner, 6), (is_member, 3), (!is_owner && !is_member, 0)];
    who.is_super || classes.iter().any(|&(is, shift)| is && (pool.mode >> shift) as u8 & bit != 0)
}

fn check_writer(who: Who, name: &str, pool: &Pool) -> Result<()> {
    ensure!(
        allows(who, pool, WRITE),
        PermissionDenied,
        "Permission denied while accessing pool {name}: user {} does not have WRITE permissions.",
        who.caller.user()
    );
    Ok(())
}

/// The one spelling of a path.
pub fn canonical(path: &str) -> String {
    format!("/{}", path::names(path).collect::<Vec<_>>().join("/"))
}

/// Checks the arguments alone.
pub fn check_edit(edit: &Edit) -> Result<()> {
    let label = |what, it: &Option<String>| it.as_ref().map_or(Ok(()), |it| check_label(what, it));
    let replicas = match edit {
        Edit::AddPool(name, options) | Edit::ModifyPool(name, options) => {
            check_label("pool name", name)?;
            label("owner", &options.owner).and(label("group", &options.group))?;
            let mode = options.mode.unwrap_or(0);
            ensure!(mode <= 0o777, InvalidArgument, "mode {mode:o} has bits outside 777");
            options.replicas
        }
        Edit::AddDirective(options) | Edit::ModifyDirective(_, options) => {
            label("pool name", &options.pool)?;
            options.path.as_deref().map_or(Ok(()), path::check)?;
            options.replicas
        }
        Edit::RemovePool(name) => return check_label("pool name", name),
        Edit::RemoveDirective(_) => None,
    };
    let count = replicas.unwrap_or(1);
    ensure!(
        (1..=MAX_REPLICAS).contains(&count),
        InvalidArgument,
        "Invalid replication factor {count}: a block can have 1 to {MAX_REPLICAS} memory replicas"
    );
    Ok(())
}

fn new_pool(owner: &str, group: &str, mode: u16) -> Pool {
    let (owner, group) = (owner.into(), group.into());
    Pool { owner, group, mode, limit_bytes: None, max_lifetime_ms: None, replicas: 1 }
}

fn changed(pool: Pool, options: &PoolOptions) -> Pool {
    let bound = |new: Option<u64>, none, old| new.map_or(old, |it| (it < none).then_some(it));
    Pool {
        owner: options.owner.clone().unwrap_or(pool.owner),
        group: options.group.clone().unwrap_or(pool.group),
        mode: options.mode.unwrap_or(pool.mode),
        limit_bytes: bound(options.limit_bytes, UNLIMITED, pool.limit_bytes),
        max_lifetime_ms: bound(options.max_lifetime_ms, FOREVER_MS, pool.max_lifetime_ms),
        replicas: options.replicas.unwrap_or(pool.replicas),
    }
}

/// When a directive ends. `old` is the directive before the change.
fn expires_ms(
    expiry: Option<Expiry>,
    old: Option<&Directive>,
    pool: &Pool,
    now_ms: u64,
) -> Result<Option<u64>> {
    let end_ms = match (expiry, old) {
        (Some(Expiry::AfterMs(ms)), _) => Some(now_ms.saturating_add(ms)),
        (Some(Expiry::AtMs(ms)), _) => Some(ms),
        (None, Some(old)) => old.expires_ms,
        (None, None) => pool.max_lifetime_ms.map(|ms| now_ms.saturating_add(ms)),
    };
    let end_ms = end_ms.filter(|&ms| ms < FOREVER_MS);
    if let Some(most_ms) = pool.max_lifetime_ms {
        let left_ms = end_ms.map(|ms| ms.saturating_sub(now_ms));
        ensure!(
            left_ms.is_some_and(|ms| ms <= most_ms),
            Refused,
            "Expiration {} exceeds the max relative expiration time of {most_ms} ms.",
            left_ms.map_or("never".into(), |ms| format!("in {ms} ms"))
        );
    }
    Ok(end_ms)
}

/// The bytes of the files that a path covers. It is too low for a directory that has very many
/// entries and bytes in subdirectories; the pool's limit then stops the caching itself.
pub fn estimate(namespace: &Namespace, path: &str) -> u64 {
    let Some(slot) = namespace.walk(path).inode() else { return 0 };
    let summary = namespace.summary(slot);
    if summary.directories <= 1 {
        return summary.bytes;
    }
    namespace.slots_in(slot).take(ESTIMATE_ENTRIES).map(|child| namespace.len(child)).sum()
}

impl State {
    /// `pool_bytes` is what the other directives of the pool needed when the call was prepared.
    pub(in crate::state) fn edit_cache(
        &mut self,
        context: &Context,
        edit: &Edit,
        pool_bytes: u64,
    ) -> Result<Answer> {
        let (who, mut added) = (context.who, 0);
        if matches!(edit, Edit::AddPool(..) | Edit::ModifyPool(..) | Edit::RemovePool(_)) {
            self.check_superuser(who.caller)?;
        }
        let catalog = &mut self.stored.catalog;
        match edit {
            Edit::AddPool(name, options) => {
                let is_new = !catalog.head.pools.contains_key(name);
                ensure!(is_new, AlreadyExists, "Cache pool {name} already exists.");
                catalog.check_room_for_pool()?;
                let group = who.caller.groups().next().unwrap_or(SUPERGROUP);
                let pool = changed(new_pool(who.caller.user(), group, 0o755), options);
                catalog.pools_mut().insert(name.clone(), pool);
            }
            Edit::ModifyPool(name, options) => {
                let pool = catalog.pools_mut().get_mut(name);
                let pool =
                    pool.ok_or_else(|| error!(NotFound, "Cache pool {name} does not exist."))?;
                *pool = changed(pool.clone(), options);
            }
            Edit::RemovePool(name) => {
                let existed = catalog.pools_mut().remove(name).is_some();
                ensure!(existed, NotFound, "Cannot remove non-existent cache pool {name}");
                let members = catalog.directives.iter().filter(|(_, it)| it.pool == *name);
                for id in members.map(|(&id, _)| id).collect::<Vec<_>>() {
                    self.set_directive(id, None);
                }
            }
            Edit::AddDirective(options) => {
                ensure!(
                    catalog.directives.len() < MAX_DIRECTIVES,
                    NoSpace,
                    "the cluster has reached its limit of {MAX_DIRECTIVES} cache directives"
                );
                added = catalog.head.last_id + 1;
                self.put_directive(context, added, options, pool_bytes)?;
                self.stored.catalog.head.last_id = added;
            }
            Edit::ModifyDirective(id, options) => {
                catalog.writable(who, *id)?;
                self.put_directive(context, *id, options, pool_bytes)?;
            }
            Edit::RemoveDirective(id) => {
                catalog.writable(who, *id)?;
                self.set_directive(*id, None);
            }
        }
        self.cache.passes.hurry();
        Ok(Answer::Number(added))
    }

    /// Adds the directive `id`, or changes it.
    fn put_directive(
        &mut self,
        context: &Context,
        id: u64,
        options: &DirectiveOptions,
        pool_bytes: u64,
    ) -> Result<()> {
        let (catalog, who) = (&self.stored.catalog, context.who);
        let old = catalog.directives.get(&id);
        let named = options.pool.as_deref().or(old.map(|old| &*old.pool));
        let name = named.unwrap_or(DEFAULT_POOL);
        let founds_pool = name == DEFAULT_POOL && !catalog.head.pools.contains_key(name);
        let pool = if founds_pool {
            catalog.check_room_for_pool()?;
            new_pool(&self.stored.superuser, SUPERGROUP, 0o777)
        } else {
            catalog.pool(name)?.clone()
        };
        check_writer(who, name, &pool)?;
        let path = options.path.as_deref().map(canonical).or(old.map(|old| old.path.clone()));
        let path = path.ok_or_else(|| error!(InvalidArgument, "No path specified."))?;
        // No operator has chosen this pool's users, and a directive shows the size of its files.
        if name == DEFAULT_POOL {
            self.guard(who).check(&self.guard(who).reach(&path)?, READ)?;
        }
        let replicas = options.replicas.or(old.map(|old| old.replicas)).unwrap_or(pool.replicas);
        let expires_ms = expires_ms(options.expiry, old, &pool, context.time_ms)?;

        let grows = old.is_none_or(|old| {
            let was_idle = old.has_expired(context.time_ms) && options.expiry.is_some();
            was_idle || old.pool != name || old.path != path || old.replicas < replicas
        });
        if let Some(limit) = pool.limit_bytes.filter(|_| grows && !options.force) {
            let (bytes, left) =
                (estimate(&self.stored.namespace, &path), limit.saturating_sub(pool_bytes));
            ensure!(
                pool_bytes <= limit && bytes.saturating_mul(replicas.into()) <= left,
                Refused,
                "Caching path {path} of size {bytes} bytes at replication {replicas} would exceed \
                 pool {name}'s remaining capacity of {left} bytes."
            );
        }
        let directive = Directive { path, pool: name.into(), replicas, expires_ms };
        if founds_pool {
            self.stored.catalog.pools_mut().insert(DEFAULT_POOL.into(), pool);
        }
        self.set_directive(id, Some(directive));
        Ok(())
    }

    /// The one place where a directive changes.
    fn set_directive(&mut self, id: u64, directive: Option<Directive>) {
        self.stored.catalog.directives.remove(&id);
        self.cache.ledger.remove(id);
        self.cache.passes.restart(id);
        let Some(directive) = directive else { return };
        if self.leader.is_some() {
            let bytes = estimate(&self.stored.namespace, &directive.path);
            self.cache.ledger.guess(id, &directive, bytes);
        }
        self.stored.catalog.directives.insert(&id, directive);
    }

    /// Gives `None` while a new leader still counts what the pool needs.
    pub(in crate::state) fn plan_cache(&self, edit: &Edit) -> Option<Plan> {
        let (catalog, ledger) = (&self.stored.catalog, &self.cache.ledger);
        let (id, options) = match edit {
            Edit::AddDirective(options) => (0, options),
            Edit::ModifyDirective(id, options) => (*id, options),
            _ => return Some(Plan::default()),
        };
        let old = catalog.directives.get(&id).map(|old| &*old.pool);
        let name = options.pool.as_deref().or(old).unwrap_or(DEFAULT_POOL);
        let has_limit = catalog.pool(name).is_ok_and(|pool| pool.limit_bytes.is_some());
        if has_limit && ledger.len() < catalog.directives.len() {
            return None;
        }
        let own = if old == Some(name) { ledger.get(id).usage.bytes_needed } else { 0 };
        let pool_bytes = ledger.pool(name).bytes_needed.saturating_sub(own);
        Some(Plan { pool_bytes, ..Plan::default() })
    }
}
