//! The messages of central cache management, and their mapping to ours.

use ringfs_rpc::cache::{
    self, CacheUsage, DirectiveEntry, DirectiveFilter, DirectiveOptions, DirectivePage, Edit,
    Expiry, FOREVER_MS, PoolEntry, PoolOptions, PoolPage, UNLIMITED,
};

use crate::exception::{self, Exception};
use crate::schema::messages;

/// In `cache_flags`.
const FORCE: u32 = 1;

messages! {
    CacheDirectiveInfo {
        1 id: optional int64,
        2 path: optional string,
        3 replication: optional uint32,
        4 pool: optional string,
        5 expiration: optional message<CacheDirectiveInfoExpiration>,
    }

    CacheDirectiveInfoExpiration {
        1 millis: required int64,
        2 is_relative: required bool,
    }

    CacheDirectiveStats {
        1 bytes_needed: required int64,
        2 bytes_cached: required int64,
        3 files_needed: required int64,
        4 files_cached: required int64,
        5 has_expired: required bool,
    }

    CacheDirectiveEntry {
        1 info: required message<CacheDirectiveInfo>,
        2 stats: required message<CacheDirectiveStats>,
    }

    DirectiveRequest {
        1 info: required message<CacheDirectiveInfo>,
        2 cache_flags: optional uint32,
    }

    AddCacheDirectiveResponse {
        1 id: required int64,
    }

    RemoveCacheDirectiveRequest {
        1 id: required int64,
    }

    ListCacheDirectivesRequest {
        1 prev_id: required int64,
        2 filter: required message<CacheDirectiveInfo>,
    }

    ListCacheDirectivesResponse {
        1 elements: repeated message<CacheDirectiveEntry>,
        2 has_more: required bool,
    }

    CachePoolInfo {
        1 pool_name: optional string,
        2 owner_name: optional string,
        3 group_name: optional string,
        4 mode: optional int32,
        5 limit: optional int64,
        6 max_relative_expiry: optional int64,
        7 default_replication: optional uint32,
    }

    CachePoolStats {
        1 bytes_needed: required int64,
        2 bytes_cached: required int64,
        3 bytes_overlimit: required int64,
        4 files_needed: required int64,
        5 files_cached: required int64,
    }

    CachePoolEntry {
        1 info: required message<CachePoolInfo>,
        2 stats: required message<CachePoolStats>,
    }

    PoolRequest {
        1 info: required message<CachePoolInfo>,
    }

    PoolNameRequest {
        1 subject: required string,
    }

    ListCachePoolsResponse {
        1 entries: repeated message<CachePoolEntry>,
        2 has_more: required bool,
    }
}

type Outcome<T> = Result<T, Exception>;

fn invalid(message: impl Into<String>) -> Exception {
    Exception::new(exception::INVALID_REQUEST, message)
}

/// HDFS has one exception for all that is wrong with such a call itself.
pub fn refusal(error: ringfs_core::Error) -> Exception {
    use ringfs_core::ErrorKind::{AlreadyExists, InvalidArgument, InvalidPath, NotFound, Refused};
    match error.kind {
        AlreadyExists | InvalidArgument | InvalidPath | NotFound | Refused => {
            invalid(error.message)
        }
        _ => error.into(),
    }
}

fn directive_id(id: i64) -> Outcome<u64> {
    id.try_into().ok().filter(|&id| id > 0).ok_or_else(|| invalid("Invalid negative ID."))
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl DirectiveRequest {
    pub fn add(self) -> Outcome<Edit> {
        match (self.info.id, &self.info.pool) {
            (Some(_), _) => Err(Exception::new(
                exception::IO,
                "addDirective: you cannot specify an ID for this operation.",
            )),
            (None, None) => Err(invalid("No pool specified.")),
            (None, Some(_)) => Ok(Edit::AddDirective(self.options()?)),
        }
    }

    pub fn modify(self) -> Outcome<Edit> {
        let id = self.info.id.ok_or_else(|| invalid("Must supply an ID."))?;
        Ok(Edit::ModifyDirective(directive_id(id)?, self.options()?))
    }

    fn options(self) -> Outcome<DirectiveOptions> {
        let force = self.cache_flags() & FORCE != 0;
        let CacheDirectiveInfo { path, replication, pool, expiration, .. } = self.info;
        if pool.as_deref() == Some("") {
            return Err(invalid("Invalid empty pool name."));
        }
        let expiry = |it: CacheDirectiveInfoExpiration| match it.millis.try_into() {
            Ok(ms) if it.is_relative => Ok(Expiry::AfterMs(ms)),
            Ok(ms) => Ok(Expiry::AtMs(ms)),
            Err(_) => Err(invalid(format!("Cannot set a negative expiration: {}", it.millis))),
        };
        let expiry = expiration.map(expiry).transpose()?;
        Ok(DirectiveOptions { path, pool, replicas: replication, expiry, force })
    }
}

impl RemoveCacheDirectiveRequest {
    pub fn edit(self) -> Outcome<Edit> {
        directive_id(self.id).map(Edit::RemoveDirective)
    }
}

impl PoolRequest {
    /// `edit` is the variant that adds a pool, or the one that modifies it.
    pub fn edit(self, edit: fn(String, PoolOptions) -> Edit) -> Outcome<Edit> {
        let info = self.info;
        let unsigned = |number: Option<i64>, what| {
            let number = number.map(u64::try_from).transpose();
            number.map_err(|_| invalid(format!("{what} is negative.")))
        };
        let max_lifetime_ms = unsigned(info.max_relative_expiry, "Max relative expiry")?;
        if max_lifetime_ms > Some(FOREVER_MS) {
            return Err(invalid("Max relative expiry is too big."));
        }
        let options = PoolOptions {
            owner: info.owner_name,
            group: info.group_name,
            mode: info.mode.map(|mode| (mode & 0o777) as u16),
            limit_bytes: unsigned(info.limit, "Limit")?,
            max_lifetime_ms,
            replicas: info.default_replication,
        };
        Ok(edit(pool_name(info.pool_name.unwrap_or_default())?, options))
    }
}

impl PoolNameRequest {
    pub fn removal(self) -> Outcome<Edit> {
        pool_name(self.subject).map(Edit::RemovePool)
    }
}

fn pool_name(name: String) -> Outcome<String> {
    if name.is_empty() {
        return Err(Exception::new(exception::IO, "invalid empty cache pool name"));
    }
    Ok(name)
}

impl ListCacheDirectivesRequest {
    pub fn call(&self) -> Outcome<cache::ListDirectives> {
        let CacheDirectiveInfo { id, path, replication, pool, .. } = self.filter.clone();
        if replication.is_some() {
            return Err(invalid("Filtering by replication is unsupported."));
        }
        let filter = DirectiveFilter { id: id.map(|id| id.max(0) as u64), path, pool };
        Ok(cache::ListDirectives { after: self.prev_id.max(0) as u64, filter })
    }
}

impl From<DirectivePage> for ListCacheDirectivesResponse {
    fn from(page: DirectivePage) -> Self {
        let element = |DirectiveEntry { id, directive, has_expired, usage, .. }| {
            let millis = signed(directive.expires_ms.unwrap_or(FOREVER_MS));
            let info = CacheDirectiveInfo {
                id: Some(signed(id)),
                path: Some(directive.path),
                replication: Some(directive.replicas),
                pool: Some(directive.pool),
                expiration: Some(CacheDirectiveInfoExpiration { millis, is_relative: false }),
            };
            let CachePoolStats { bytes_needed, bytes_cached, files_needed, files_cached, .. } =
                stats(usage, UNLIMITED);
            let stats = CacheDirectiveStats {
                bytes_needed,
                bytes_cached,
                files_needed,
                files_cached,
                has_expired,
            };
            CacheDirectiveEntry { info, stats }
        };
        Self { elements: page.entries.into_iter().map(element).collect(), has_more: page.more }
    }
}

fn stats(usage: CacheUsage, limit: u64) -> CachePoolStats {
    CachePoolStats {
        bytes_needed: signed(usage.bytes_needed),
        bytes_cached: signed(usage.bytes_cached),
        bytes_overlimit: signed(usage.bytes_needed.saturating_sub(limit)),
        files_needed: signed(usage.files_needed),
        files_cached: signed(usage.files_cached),
    }
}

impl From<PoolPage> for ListCachePoolsResponse {
    fn from(page: PoolPage) -> Self {
        let entry = |PoolEntry { name, pool, usage }| {
            let limit = pool.as_ref().and_then(|pool| pool.limit_bytes).unwrap_or(UNLIMITED);
            let info = pool.map_or_else(CachePoolInfo::default, |pool| CachePoolInfo {
                pool_name: None,
                owner_name: Some(pool.owner),
                group_name: Some(pool.group),
                mode: Some(pool.mode.into()),
                limit: Some(signed(limit)),
                max_relative_expiry: Some(signed(pool.max_lifetime_ms.unwrap_or(FOREVER_MS))),
                default_replication: Some(pool.replicas),
            });
            let info = CachePoolInfo { pool_name: Some(name), ..info };
            CachePoolEntry { info, stats: stats(usage, limit) }
        };
        Self { entries: page.entries.into_iter().map(entry).collect(), has_more: page.more }
    }
}
