//! The groups of each user, as this host's accounts give them. A lookup can take seconds on a
//! directory server, so it runs on another thread, and only a user's first call waits for one.

use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nix::unistd::{Group, User, getgrouplist};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::state::Caller;

const KEEP: Duration = Duration::from_secs(60);
/// A full cache starts again.
const MAX_USERS: usize = 1 << 16;
const MAX_LOOKUPS: usize = 4;

#[derive(Clone)]
pub struct Groups(Arc<Cache>);

struct Cache {
    /// Each with the time of its next lookup.
    known: Mutex<HashMap<String, (Arc<Caller>, Instant)>>,
    lookups: Semaphore,
}

impl Default for Groups {
    fn default() -> Self {
        Self(Arc::new(Cache { known: Mutex::default(), lookups: Semaphore::new(MAX_LOOKUPS) }))
    }
}

impl Groups {
    /// A user that has no account here has no groups.
    pub async fn caller(&self, user: &str) -> Arc<Caller> {
        match self.cached(user) {
            Some(caller) => caller,
            None => self.clone().look_up(user.into()).await,
        }
    }

    /// Has every user's next call look its groups up again.
    pub fn forget(&self) {
        self.0.known.lock().clear();
    }

    /// An old answer serves while a new one is found.
    fn cached(&self, user: &str) -> Option<Arc<Caller>> {
        let (mut known, now) = (self.0.known.lock(), Instant::now());
        let (caller, due) = known.get_mut(user)?;
        if *due <= now {
            *due = now + KEEP;
            tokio::spawn(self.clone().look_up(user.into()));
        }
        Some(caller.clone())
    }

    async fn look_up(self, user: String) -> Arc<Caller> {
        let _turn = self.0.lookups.acquire().await;
        let name = user.clone();
        let found = tokio::task::spawn_blocking(move || groups_of(&name)).await;
        let mut known = self.0.known.lock();
        let caller = match found.unwrap_or(Err(nix::Error::ECANCELED)) {
            Ok(groups) => Arc::new(Caller::new(&user, groups.iter().map(String::as_str))),
            Err(cause) => {
                tracing::warn!("cannot find the groups of {user}: {cause}");
                // What was known stays, and a new user is looked up again on its next call.
                let old = known.get(&user).map(|(caller, _)| caller.clone());
                return old.unwrap_or_else(|| Arc::new(user.into()));
            }
        };
        if known.len() >= MAX_USERS {
            known.clear();
        }
        known.insert(user, (caller.clone(), Instant::now() + KEEP));
        caller
    }
}

fn groups_of(user: &str) -> nix::Result<Vec<String>> {
    let (Ok(name), Some(account)) = (CString::new(user), User::from_name(user)?) else {
        return Ok(Vec::new());
    };
    let groups = getgrouplist(&name, account.gid)?.into_iter().map(Group::from_gid);
    groups.filter_map(Result::transpose).map(|group| Ok(group?.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_account_has_its_groups_and_a_stranger_has_none() {
        let groups = Groups::default();
        let root = groups.caller("root").await;
        assert!(root.groups().any(|group| group == "root"));
        assert!(Arc::ptr_eq(&root, &groups.caller("root").await));
        assert_eq!(*groups.caller("no such user").await, "no such user".into());
    }
}
