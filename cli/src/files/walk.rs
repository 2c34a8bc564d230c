//! Goes through the directories of the cluster, a page of entries at a time.

use ringfs_client::{Entry, Status};
use ringfs_core::{Result, path};

use super::shell::Shell;
use super::store::without_dot;

/// A file or a directory, as `--json` shows it.
#[derive(serde::Serialize)]
pub struct Described {
    pub path: String,
    #[serde(flatten)]
    pub status: Status,
}

pub async fn describe(shell: &Shell, path: &str) -> Result<Described> {
    Ok(Described { path: path.into(), status: shell.client.stat(without_dot(path)).await? })
}

/// Passes the entries of `root` to `visit`, and with `recursive` those of each directory below.
pub async fn walk(
    shell: &Shell,
    root: &str,
    recursive: bool,
    visit: impl AsyncFn(Vec<Described>) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![without_dot(root).to_owned()];
    while let Some(dir) = pending.pop() {
        let (mut pages, first_child) = (shell.client.list_pages(&dir), pending.len());
        while let Some(page) = shell.tolerate(pages.next_page().await)?.flatten() {
            let described = |Entry { name, attributes, owner, group }| Described {
                path: path::join(&dir, &name),
                status: Status { attributes, owner: owner.to_string(), group: group.to_string() },
            };
            let page: Vec<_> = page.into_iter().map(described).collect();
            let dirs = page.iter().filter(|entry| recursive && entry.status.attributes.is_dir);
            pending.extend(dirs.map(|entry| entry.path.clone()));
            visit(page).await?;
        }
        pending[first_child..].reverse();
    }
    Ok(())
}
