//! The samples of cache pools and directives.

use ringfs_rpc::cache::*;

use super::*;

pub fn add(samples: &mut Samples) {
    let text = |text: &str| Some(String::from(text));
    let usage = CacheUsage { bytes_needed: 1, bytes_cached: 2, files_needed: 3, files_cached: 4 };
    let (limit_bytes, max_lifetime_ms) = (Some(5), Some(6));
    let (owner, group) = ("o".into(), "g".into());
    let pool = Some(Pool { owner, group, mode: 7, limit_bytes, max_lifetime_ms, replicas: 8 });
    let entries = vec![PoolEntry { name: "p".into(), pool, usage }];
    samples.call(ListPools { after: "a".into() }, PoolPage { entries, more: true });

    let (path, pool) = ("/d".into(), "p".into());
    let entry = DirectiveEntry {
        id: 9,
        directive: Directive { path, pool, replicas: 10, expires_ms: Some(11) },
        has_expired: false,
        is_counted: true,
        usage,
        obstacle: Some(Obstacle::NoMemory),
    };
    let filter = DirectiveFilter { id: Some(12), path: text("/d"), pool: text("p") };
    let page = DirectivePage { entries: vec![entry], more: false };
    samples.call(ListDirectives { after: 13, filter }, page);
    use Obstacle::*;
    samples.part("Obstacle", [PoolLimit, TooFewNodes, Unreadable, LoadFailed]);

    let (owner, group, mode, replicas) = (text("o"), text("g"), Some(14), Some(15));
    let options = PoolOptions { owner, group, mode, limit_bytes, max_lifetime_ms, replicas };
    let expiring = |expiry| {
        let (path, pool) = (text("/d"), text("p"));
        DirectiveOptions { path, pool, replicas, expiry: Some(expiry), force: true }
    };
    samples.call(once(EditCache::from(Edit::RemoveDirective(16))), 17);
    let edits = [
        Edit::AddPool("p".into(), options),
        Edit::ModifyPool("q".into(), PoolOptions::default()),
        Edit::RemovePool("r".into()),
        Edit::AddDirective(expiring(Expiry::AfterMs(18))),
        Edit::ModifyDirective(19, expiring(Expiry::AtMs(20))),
    ];
    samples.part("Edit", edits);
}
