//! The rules of pools and directives.

use ringfs_core::ErrorKind::*;
use ringfs_rpc::cache::*;
use ringfs_rpc::name::{Changes, SetAttributes};

use super::{Site, at};
use crate::state::tests::cluster::{admin, kind, reloaded};
use crate::state::{Caller, Reply};

fn add(path: &str, pool: &str) -> DirectiveOptions {
    DirectiveOptions { pool: Some(pool.into()), ..at(path) }
}

fn limit(bytes: u64) -> PoolOptions {
    PoolOptions { limit_bytes: Some(bytes), ..PoolOptions::default() }
}

#[test]
fn a_pools_mode_says_who_sees_and_changes_its_directives() {
    let mut site = Site::new("a", 0);
    let (owner, group) = (Some("bob".into()), Some("staff".into()));
    let options = PoolOptions { owner, group, mode: Some(0o640), ..PoolOptions::default() };
    site.edit(Edit::AddPool("p".into(), options.clone())).unwrap();
    assert_eq!(kind(site.edit(Edit::AddPool("p".into(), options.clone()))), AlreadyExists);
    site.caller = "bob".into();
    assert_eq!(kind(site.edit(Edit::ModifyPool("p".into(), options))), PermissionDenied);
    assert_eq!(kind(site.edit(Edit::AddDirective(add("/x", "q")))), NotFound);
    assert_eq!(site.edit(Edit::AddDirective(add("/x/", "p"))), Ok(1));
    assert_eq!(site.entry(1).directive.path, "/x");

    for (caller, sees) in [(Caller::new("cy", ["staff"]), true), ("dee".into(), false)] {
        site.caller = caller;
        assert_eq!(site.directives(DirectiveFilter::default()).unwrap().len(), usize::from(sees));
        let pools = site.leader.list_pools(&site.caller, &ListPools { after: String::new() });
        assert_eq!(pools.entries[0].pool.is_some(), sees);
        let edits = [
            Edit::AddDirective(add("/y", "p")),
            Edit::ModifyDirective(1, add("/y", DEFAULT_POOL)),
            Edit::RemoveDirective(1),
            Edit::RemovePool("p".into()),
        ];
        edits.into_iter().for_each(|edit| assert_eq!(kind(site.edit(edit)), PermissionDenied));
    }
    site.caller = admin();
    site.edit(Edit::RemovePool("p".into())).unwrap();
    assert_eq!(kind(site.edit(Edit::RemoveDirective(1))), NotFound);
}

#[test]
fn the_default_pool_takes_what_its_user_may_read() {
    let mut site = Site::new("a", 0);
    site.put("/open", &[1]);
    site.put("/secret", &[1]);
    let changes = Changes { mode: Some(0o600), ..Changes::default() };
    site.call(SetAttributes { path: "/secret".into(), changes }).unwrap();
    site.caller = "bob".into();
    assert_eq!(kind(site.edit(Edit::AddDirective(at("/secret")))), PermissionDenied);
    assert!(site.leader.stored.catalog.head.pools.is_empty());
    assert_eq!(site.edit(Edit::AddDirective(at("/open"))), Ok(1));
    assert_eq!(site.entry(1).directive.pool, DEFAULT_POOL);
}

#[test]
fn bad_arguments_are_refused() {
    let mut site = Site::new("a", 0);
    let counted = |count| Edit::AddDirective(DirectiveOptions { replicas: Some(count), ..at("/") });
    let edits = [
        (counted(0), InvalidArgument),
        (counted(MAX_REPLICAS + 1), InvalidArgument),
        (Edit::AddDirective(at("relative")), InvalidPath),
        (Edit::AddDirective(DirectiveOptions::default()), InvalidArgument),
        (Edit::AddPool(String::new(), limit(1)), InvalidArgument),
        (
            Edit::AddPool("p".into(), PoolOptions { mode: Some(0o1000), ..limit(1) }),
            InvalidArgument,
        ),
        (Edit::ModifyPool("p".into(), limit(1)), NotFound),
        (Edit::ModifyDirective(1, at("/")), NotFound),
    ];
    edits.into_iter().for_each(|(edit, refusal)| assert_eq!(kind(site.edit(edit)), refusal));
    for pool in 0..MAX_POOLS {
        site.edit(Edit::AddPool(pool.to_string(), limit(1))).unwrap();
    }
    assert_eq!(kind(site.edit(Edit::AddPool("p".into(), limit(1)))), NoSpace);
    assert_eq!(kind(site.edit(Edit::AddDirective(at("/")))), NoSpace);
}

#[test]
fn a_directive_past_the_limit_is_refused_even_by_a_new_leader_but_its_retry_is_not() {
    let mut site = Site::new("ab", 1 << 20);
    site.put("/d/a", &[300, 100]);
    site.put("/d/sub/b", &[400]);
    site.edit(Edit::AddPool("p".into(), limit(700))).unwrap();
    let call = site.ticketed(EditCache::from(Edit::AddDirective(add("/d", "p"))));
    assert_eq!(site.send(call.clone()), Ok(Reply::Number(1)));
    assert_eq!(site.send(call), Ok(Reply::Number(1)));
    for _ in 0..2 {
        assert_eq!(
            site.edit(Edit::AddDirective(add("/d/sub", "p"))).unwrap_err().message,
            "Caching path /d/sub of size 400 bytes at replication 1 would exceed pool p's \
             remaining capacity of 300 bytes."
        );
        site.fail_over();
    }
    let doubled = DirectiveOptions { replicas: Some(2), ..DirectiveOptions::default() };
    assert_eq!(kind(site.edit(Edit::ModifyDirective(1, doubled))), Refused);
    site.edit(Edit::ModifyDirective(1, at("/d/a"))).unwrap();

    let forced = DirectiveOptions { force: true, ..add("/d/sub", "p") };
    assert_eq!(site.edit(Edit::AddDirective(forced)), Ok(2));
    site.settle();
    assert_eq!((site.bytes(), site.entry(2).obstacle), (400, Some(Obstacle::PoolLimit)));
    site.edit(Edit::ModifyPool("p".into(), limit(UNLIMITED))).unwrap();
    site.settle();
    assert!(site.bytes() == 800 && site.entry(2).is_cached());
}

#[test]
fn a_pool_that_outgrows_its_limit_keeps_what_it_has() {
    let mut site = Site::new("a", 1 << 20);
    let old = site.put("/d/z", &[600]).remove(0);
    site.edit(Edit::AddPool("p".into(), limit(1000))).unwrap();
    let id = site.edit(Edit::AddDirective(add("/d", "p"))).unwrap();
    site.settle();
    site.put("/d/a", &[500]);
    site.put("/d/b", &[400]);
    site.run(5000);
    let usage =
        CacheUsage { bytes_needed: 1500, bytes_cached: 1000, files_needed: 3, files_cached: 2 };
    assert_eq!((site.entry(id).usage, site.holding(old.id).len(), site.loads()), (usage, 1, 2));
    site.edit(Edit::ModifyPool("p".into(), limit(0))).unwrap();
    site.settle();
    assert_eq!(site.bytes(), 0);
}

#[test]
fn a_directive_lives_no_longer_than_its_pool_allows() {
    let mut site = Site::new("a", 1 << 20);
    site.put("/f", &[10]);
    let options = PoolOptions { max_lifetime_ms: Some(4000), ..PoolOptions::default() };
    site.edit(Edit::AddPool("p".into(), options)).unwrap();
    let lasting = |ms| DirectiveOptions { expiry: Some(Expiry::AfterMs(ms)), ..add("/f", "p") };
    for ms in [4001, FOREVER_MS, u64::MAX] {
        assert_eq!(kind(site.edit(Edit::AddDirective(lasting(ms)))), Refused);
    }
    let id = site.edit(Edit::AddDirective(add("/f", "p"))).unwrap();
    site.settle();
    assert_eq!(site.bytes(), 10);
    site.run(4000);
    assert!(site.entry(id).has_expired && site.entry(id).usage == CacheUsage::default());
    assert_eq!(site.bytes(), 0);
    site.edit(Edit::ModifyDirective(id, lasting(4000))).unwrap();
    site.settle();
    assert_eq!(site.bytes(), 10);
}

#[test]
fn an_image_keeps_pools_directives_and_ids_and_they_list_in_pages() {
    let mut site = Site::new("a", 0);
    for n in 1..=600 {
        assert_eq!(site.cache(&format!("/{n}"), 1), n);
    }
    site.edit(Edit::RemoveDirective(600)).unwrap();
    site.follower = reloaded(&site.follower);
    site.fail_over();
    assert_eq!(site.cache("/next", 1), 601);
    let (mut call, mut ids) = (ListDirectives { after: 0, filter: Default::default() }, Vec::new());
    loop {
        let page = site.leader.list_directives(&admin(), &call, site.now).unwrap();
        ids.extend(page.entries.iter().map(|entry| entry.id));
        call.after = *ids.last().unwrap();
        if !page.more {
            break;
        }
    }
    assert!(ids.into_iter().eq((1..600).chain([601])));
}
