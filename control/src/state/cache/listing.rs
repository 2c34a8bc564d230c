//! Lists pools and directives, with their progress. Only the leader knows that.

use std::ops::Bound;

use ringfs_core::{Result, ensure, path};
use ringfs_rpc::cache::{
    Directive, DirectiveEntry, DirectiveFilter, DirectivePage, ListDirectives, ListPools, Pool,
    PoolEntry, PoolPage,
};

use super::catalog::{allows, canonical};
use super::ledger::Account;
use crate::state::access::READ;
use crate::state::caller::Protocol;
use crate::state::{Caller, Now, State};

const PAGE: usize = 256;

impl State {
    pub fn list_pools(&self, caller: &Caller, call: &ListPools) -> PoolPage {
        let who = self.who(caller, Protocol::Native);
        let entry = |(name, pool): (&String, &Pool)| {
            let pool = allows(who, pool, READ).then(|| pool.clone());
            let usage = pool.as_ref().map(|_| self.cache.ledger.pool(name)).unwrap_or_default();
            PoolEntry { name: name.clone(), pool, usage }
        };
        let after = (Bound::Excluded(&*call.after), Bound::Unbounded);
        let mut rest = self.stored.catalog.head.pools.range::<str, _>(after);
        let entries = rest.by_ref().take(PAGE).map(entry).collect();
        PoolPage { entries, more: rest.next().is_some() }
    }

    pub fn list_directives(
        &self,
        caller: &Caller,
        call: &ListDirectives,
        now: Now,
    ) -> Result<DirectivePage> {
        let (catalog, who) = (&self.stored.catalog, self.who(caller, Protocol::Native));
        let DirectiveFilter { id, path, pool } = &call.filter;
        path.as_deref().map_or(Ok(()), path::check)?;
        let path = path.as_deref().map(canonical);
        if let Some(id) = id {
            let exists = catalog.directives.get(id).is_some();
            ensure!(exists, NotFound, "Did not find requested id {id}");
        }
        let is_listed = |(_, it): &(&u64, &Directive)| {
            pool.as_ref().is_none_or(|pool| *pool == it.pool)
                && path.as_ref().is_none_or(|path| *path == it.path)
                && allows(who, &catalog.head.pools[&it.pool], READ)
        };
        let entry = |(&id, directive): (&u64, &Directive)| {
            let Account { usage, is_counted, obstacle } = self.cache.ledger.get(id);
            let (has_expired, directive) = (directive.has_expired(now.wall_ms), directive.clone());
            DirectiveEntry { id, directive, has_expired, is_counted, usage, obstacle }
        };
        let first = id.unwrap_or(call.after.saturating_add(1));
        let mut rest = (catalog.directives.iter_from(&first))
            .take_while(|(found, _)| id.is_none_or(|id| id == **found))
            .filter(is_listed)
            .fuse();
        let entries = rest.by_ref().take(PAGE).map(entry).collect();
        Ok(DirectivePage { entries, more: rest.next().is_some() })
    }
}
