//! Waits for directives, and says why one cannot be met.

use std::time::{Duration, Instant};

use ringfs_client::{DirectiveEntry, DirectiveFilter, Obstacle};
use ringfs_core::{Error, Result, ensure, error};

use crate::admin::status::{POLL_INTERVAL, Status};
use crate::files::Shell;
use crate::text::size;

const FIRST_POLL: Duration = Duration::from_millis(10);
/// An obstacle may pass, as memory that is being freed does.
const OBSTACLE_PATIENCE: Duration = Duration::from_secs(8);

/// Gives the directives of a pool that have these sorted ids, once they are counted, or `cached`.
pub async fn until(
    shell: &Shell,
    pool: &str,
    ids: &[u64],
    cached: bool,
) -> Result<Vec<DirectiveEntry>> {
    let id = ids.first().copied().filter(|_| ids.len() == 1);
    let filter = DirectiveFilter { id, path: None, pool: Some(pool.into()) };
    let (mut status, mut pause, mut best) = (Status::new(), FIRST_POLL, (0, Instant::now()));
    loop {
        let mut entries = shell.client.directives(filter.clone()).await?;
        entries.retain(|entry| ids.binary_search(&entry.id).is_ok());
        if !cached && entries.iter().all(|entry| entry.is_counted) {
            return Ok(entries);
        }
        ensure!(
            !cached || entries.len() == ids.len(),
            NotFound,
            "a directive was removed, or you may not read pool {pool}"
        );
        if entries.iter().all(DirectiveEntry::is_cached) {
            return Ok(entries);
        }
        let sum =
            |of: fn(&DirectiveEntry) -> u64| entries.iter().map(of).fold(0, u64::saturating_add);
        let (done, all) = (sum(|it| it.usage.bytes_cached), sum(|it| it.usage.bytes_needed));
        let failure = entries.iter().find_map(failure).filter(|_| cached);
        match failure {
            Some(failure) if done <= best.0 && best.1.elapsed() > OBSTACLE_PATIENCE => {
                return Err(failure);
            }
            Some(_) if done <= best.0 => {}
            _ => best = (done, Instant::now()),
        }
        if pause == POLL_INTERVAL {
            status.show(&format!("caching: {} of {}", size(done, true), size(all, true)));
        }
        tokio::time::sleep(pause).await;
        pause = POLL_INTERVAL.min(pause * 3 / 2);
    }
}

fn failure(entry: &DirectiveEntry) -> Option<Error> {
    let cause = match entry.obstacle {
        _ if entry.has_expired => "the directive has expired",
        None => return None,
        Some(Obstacle::PoolLimit) => "the rest is past the pool's limit",
        Some(Obstacle::NoMemory) => "no DataNode has room for the rest; raise their `cache_memory`",
        Some(Obstacle::TooFewNodes) => "too few DataNodes serve; lower --replicas",
        Some(Obstacle::Unreadable) => "a block has no good replica; see `ringfs admin fsck`",
        Some(Obstacle::LoadFailed) => "a DataNode has no room for a block, or cannot read it",
    };
    let (done, all) = (size(entry.usage.bytes_cached, true), size(entry.usage.bytes_needed, true));
    let (path, id) = (&entry.directive.path, entry.id);
    Some(error!(NoSpace, "{path}: directive {id} has cached {done} of {all}: {cause}"))
}
