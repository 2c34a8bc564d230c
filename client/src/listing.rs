//! The entries of a directory, a page at a time.

use std::sync::Arc;

use ringfs_core::limits::MAX_LIST_PAGE;
use ringfs_core::{Result, error};
use ringfs_rpc::name::{Attributes, List, ListEntry};

use crate::Client;

/// A file or a directory within a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its last name, without the path.
    pub name: String,
    /// Its kind, length, mode and times.
    pub attributes: Attributes,
    /// The user that owns it.
    pub owner: Arc<str>,
    /// The group that owns it.
    pub group: Arc<str>,
}

/// A listing under way, from [`Client::list_pages`]. Each page is consistent in itself, and an
/// entry that exists throughout appears exactly once.
#[derive(Debug)]
pub struct Pages {
    client: Client,
    next: Option<List>,
}

impl Pages {
    pub(crate) fn new(client: Client, path: &str) -> Self {
        let next = List { path: path.into(), after: String::new(), limit: MAX_LIST_PAGE };
        Self { client, next: Some(next) }
    }

    /// The next entries, or `None` after the last. After an error, it tries the same page again.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Entry>>> {
        let Some(call) = &mut self.next else { return Ok(None) };
        let listing = self.client.look(call).await?;
        let principals: Vec<Arc<str>> = listing.principals.into_iter().map(Arc::from).collect();
        let principal = |index: u16| {
            let found = principals.get(usize::from(index)).cloned();
            found.ok_or_else(|| error!(Protocol, "a listing names an owner that it lacks"))
        };
        let mut page = Vec::with_capacity(listing.entries.len());
        for ListEntry { name, attributes, owner, group } in listing.entries {
            let (owner, group) = (principal(owner)?, principal(group)?);
            page.push(Entry { name, attributes, owner, group });
        }
        match page.last() {
            Some(last) if listing.more => call.after.clone_from(&last.name),
            _ => self.next = None,
        }
        Ok((!page.is_empty()).then_some(page))
    }
}
