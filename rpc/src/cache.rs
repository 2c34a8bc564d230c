//! Calls about cache pools, and the directives that keep files in memory.

use crate::{calls, messages, mutations};

calls! {
    0x0130 => ListPools => PoolPage;
    0x0131 => ListDirectives => DirectivePage;
}

mutations! {
    0x0168 => EditCache => u64;
}

/// The pool of a directive that names none. Its first directive makes it, open to all users.
pub const DEFAULT_POOL: &str = "default";
pub const MAX_POOLS: usize = 1024;
pub const MAX_DIRECTIVES: usize = 1 << 16;
/// The memory replicas of one block.
pub const MAX_REPLICAS: u32 = 64;
/// A pool's limit, or any larger one, that means none.
pub const UNLIMITED: u64 = i64::MAX as u64;
/// A lifetime, or any longer one, that never ends.
pub const FOREVER_MS: u64 = i64::MAX as u64 / 4;

messages! {
    /// Gives the id of the directive that it adds, and otherwise zero.
    pub struct EditCache(pub Box<Edit>);

    /// Only the superuser edits pools. A directive takes write permission on its pool.
    pub enum Edit {
        AddPool(String, PoolOptions),
        ModifyPool(String, PoolOptions),
        /// Its directives go with it.
        RemovePool(String),
        AddDirective(DirectiveOptions),
        ModifyDirective(u64, DirectiveOptions),
        RemoveDirective(u64),
    }

    /// What is `None` stays as it is, or gets its default in a new pool.
    #[derive(Default)]
    pub struct PoolOptions {
        /// By default, the caller.
        pub owner: Option<String>,
        /// By default, the caller's first.
        pub group: Option<String>,
        /// By default, 0o755.
        pub mode: Option<u16>,
        /// Of the bytes of all memory replicas. By default, [`UNLIMITED`].
        pub limit_bytes: Option<u64>,
        /// By default, [`FOREVER_MS`].
        pub max_lifetime_ms: Option<u64>,
        /// For the directives that name no count. By default, 1.
        pub replicas: Option<u32>,
    }

    /// What is `None` stays as it is, or follows from the pool in a new directive.
    #[derive(Default)]
    pub struct DirectiveOptions {
        /// A file, or a directory for the files directly in it. It need not exist.
        pub path: Option<String>,
        pub pool: Option<String>,
        pub replicas: Option<u32>,
        pub expiry: Option<Expiry>,
        /// Takes the directive even if it is past its pool's limit.
        pub force: bool,
    }

    #[derive(Copy)]
    pub enum Expiry {
        AfterMs(u64),
        /// Since 1970.
        AtMs(u64),
    }

    #[derive(serde::Serialize)]
    pub struct Pool {
        pub owner: String,
        pub group: String,
        pub mode: u16,
        pub limit_bytes: Option<u64>,
        pub max_lifetime_ms: Option<u64>,
        pub replicas: u32,
    }

    #[derive(serde::Serialize)]
    pub struct Directive {
        pub path: String,
        pub pool: String,
        pub replicas: u32,
        /// An expired directive caches nothing, and stays until it is removed.
        pub expires_ms: Option<u64>,
    }

    /// Each memory replica counts in the bytes. Blocks that are being written do not.
    #[derive(Copy, Default, serde::Serialize)]
    pub struct CacheUsage {
        pub bytes_needed: u64,
        pub bytes_cached: u64,
        pub files_needed: u64,
        pub files_cached: u64,
    }

    /// Why some of a directive's blocks are not on their way to memory.
    #[derive(Copy, serde::Serialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Obstacle {
        PoolLimit,
        NoMemory,
        /// Fewer DataNodes serve than it wants replicas.
        TooFewNodes,
        /// A block has no good replica to load.
        Unreadable,
        LoadFailed,
    }

    /// In order of name.
    pub struct ListPools {
        pub after: String,
    }

    #[derive(serde::Serialize)]
    pub struct PoolEntry {
        pub name: String,
        /// `None`, and no usage, if the caller may not read the pool.
        #[serde(flatten)]
        pub pool: Option<Pool>,
        #[serde(flatten)]
        pub usage: CacheUsage,
    }

    pub struct PoolPage {
        pub entries: Vec<PoolEntry>,
        pub more: bool,
    }

    /// Each part that is given must match.
    #[derive(Default)]
    pub struct DirectiveFilter {
        /// It is an error if no directive has it.
        pub id: Option<u64>,
        pub path: Option<String>,
        pub pool: Option<String>,
    }

    /// In order of id, from the pools that the caller may read.
    pub struct ListDirectives {
        pub after: u64,
        pub filter: DirectiveFilter,
    }

    #[derive(serde::Serialize)]
    pub struct DirectiveEntry {
        pub id: u64,
        #[serde(flatten)]
        pub directive: Directive,
        pub has_expired: bool,
        /// The leader has been through its files. Until then `usage` is an estimate.
        pub is_counted: bool,
        #[serde(flatten)]
        pub usage: CacheUsage,
        pub obstacle: Option<Obstacle>,
    }

    pub struct DirectivePage {
        pub entries: Vec<DirectiveEntry>,
        pub more: bool,
    }
}

impl From<Edit> for EditCache {
    fn from(edit: Edit) -> Self {
        Self(Box::new(edit))
    }
}

impl Directive {
    pub fn has_expired(&self, wall_ms: u64) -> bool {
        self.expires_ms.is_some_and(|expires_ms| expires_ms <= wall_ms)
    }
}

impl DirectiveEntry {
    /// Whether every closed block of its files has all its memory replicas.
    pub fn is_cached(&self) -> bool {
        self.is_counted && !self.has_expired && self.usage.bytes_cached == self.usage.bytes_needed
    }
}
